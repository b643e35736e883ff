#include "decoders/import.h"
#include "fuzz.h"
#include "lower.h"

using namespace insitu;

/// The parts of a split model are the same bytes again.
void fuzz(std::string_view bytes) {
  auto file = decoders::File::holding(Bytes::holding(std::string(bytes)));
  const decoders::Files files{true, "fuzz", file, [&](const std::string&) { return file; }};
  decoders::declarations_of(files);
  lower_now_and_then(decoders::import_decoder(files, {}), bytes);
}

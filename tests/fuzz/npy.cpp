#include "cli/npy.h"

#include "fuzz.h"

void fuzz(std::string_view bytes) {
  using namespace insitu::cli;
  if (bytes.starts_with("PK")) {
    format_npz(parse_npz(bytes, "fuzz"));
  } else {
    format_npy(parse_npy(bytes, "fuzz"));
  }
}

#include "fuzz.h"
#include "lower.h"
#include "onnx/import.h"
#include "onnx/rewrite.h"

void fuzz(std::string_view bytes) {
  insitu::onnx::without_weights(std::ssize(bytes), [&](int64_t offset, int64_t count) {
    return insitu::Bytes{bytes.substr(offset, count)};
  });
  lower_and_explain(insitu::import_onnx(insitu::Bytes::holding(std::string(bytes)), {}, "fuzz"),
                    bytes.size() % 4 != 0);
}

#include "fuzz.h"
#include "lower.h"
#include "onnx/import.h"

void fuzz(std::string_view bytes) {
  lower_and_explain(insitu::import_onnx_bytes(std::as_bytes(std::span(bytes))),
                    bytes.size() % 4 != 0);
}

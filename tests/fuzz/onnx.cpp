#include "fuzz.h"
#include "onnx/import.h"

void fuzz(std::string_view bytes) { insitu::import_onnx_bytes(std::as_bytes(std::span(bytes))); }

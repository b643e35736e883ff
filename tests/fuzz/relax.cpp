#include "fuzz.h"
#include "lower.h"
#include "tvm/rewrite.h"

void fuzz(std::string_view bytes) {
  if (bytes.size() % 4 == 0) {
    insitu::rewrite_relax(bytes, "fuzz", {}, {.passes = {"legalize", "inplace"}});
  } else {
    const insitu::ModelSource source{.name = "fuzz",
                                     .bytes = insitu::Bytes::holding(std::string(bytes))};
    lower_and_explain(insitu::read_graph(source, {}), bytes.size() % 4 != 1);
  }
}

#include "fuzz.h"
#include "lower.h"
#include "relax/import.h"
#include "relax/rewrite.h"

void fuzz(std::string_view bytes) {
  if (bytes.size() % 4 == 0) {
    insitu::rewrite_relax(bytes, "fuzz", {}, {.passes = {"legalize", "inplace"}});
  } else {
    lower_and_explain(insitu::import_relax(bytes, "fuzz", {}), bytes.size() % 4 != 1);
  }
}

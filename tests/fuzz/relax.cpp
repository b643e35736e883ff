#include "fuzz.h"
#include "relax/import.h"

void fuzz(std::string_view bytes) { insitu::import_relax(bytes, "fuzz", {}); }

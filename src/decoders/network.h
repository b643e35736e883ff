#pragma once

#include "decoders/model.h"
#include "graph/graph.h"
#include "graph/import_options.h"
#include "runtime/model_interface.h"

namespace insitu::decoders {

/// The ports of the graph that `build_network` gives.
ModelInterface interface_of(const Settings& settings);

/// The one definition of a decoder, for every architecture and both formats.
Graph build_network(const Model& model, const ImportOptions& options);

}  // namespace insitu::decoders

#include "driver/bundle.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "driver/bundle_header.h"
#include "driver/pipeline.h"
#include "runtime/program_table.h"

namespace insitu {
namespace {

bool is_c_identifier(const std::string& name) {
  return !name.empty() && std::isdigit(name[0] & 0xff) == 0 &&
         std::all_of(name.begin(), name.end(),
                     [](char c) { return std::isalnum(c & 0xff) != 0 || c == '_'; });
}

}  // namespace

void write_bundle(Graph graph, const CompileOptions& options, const std::string& folder,
                  const std::string& name) {
  if (!is_c_identifier(name)) fail("a bundle's name must be a C identifier, not '{}'", name);
  if (!options.cpus.empty()) fail("a bundle has code for one CPU; for several, use an artifact");
  if (options.sanitize) fail("a bundle cannot be sanitized; use an artifact");
  if (!graph.carried.empty()) fail("a bundle cannot carry state; use an artifact");
  for_each_node(graph.body, [](const Node& node) {
    const auto* call = std::get_if<BuiltinCall>(&node.op);
    if (call == nullptr || call->builtin != Builtin::SuppressBoxes) return;
    fail_at(node.place,
            "{} needs the runtime library, so it cannot be in a bundle; use an artifact",
            node.label);
  });
  const Program program = compile_graph(std::move(graph), options, name + "_");
  const std::string header = bundle_header(program, name);

  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail_at({.file = folder}, "cannot make the folder: {}", error.message());
  const std::string stem = folder + "/" + name;
  // All three are written before any replaces an older one.
  AtomicFile weights_file(stem + ".weights");
  AtomicFile object_file(stem + ".o");
  AtomicFile header_file(stem + ".h");
  write_weights(program.constants, [&](std::string_view piece) { weights_file.write(piece); });
  object_file.write(program.code.view);
  header_file.write(header);
  for (AtomicFile* file : {&weights_file, &object_file, &header_file}) file->commit();
}

}  // namespace insitu

#include "driver/source.h"

#include <array>

#include "python/bindings.h"

namespace insitu::python {
namespace {

Bytes copy_of(const nb::bytes& bytes) {
  return Bytes::holding(std::string(bytes.c_str(), bytes.size()));
}

std::vector<Tensor> tensors_from(const nb::list& arrays) {
  std::vector<Tensor> tensors;
  for (const nb::handle array : arrays) tensors.push_back(tensor_from(array));
  return tensors;
}

ModelSource source_from_python(const nb::bytes& bytes, nb::handle name, const nb::list& constants) {
  ModelSource source = source_from_bytes(copy_of(bytes), from_str(name));
  source.constants = tensors_from(constants);
  return source;
}

nb::tuple fields_of(const ModelSource& source) {
  nb::list constants;
  for (const Tensor& constant : source.constants) constants.append(to_array(constant));
  return nb::make_tuple(static_cast<int>(source.format), to_str(source.name),
                        nb::bytes(source.bytes.view.data(), source.bytes.view.size()), constants,
                        to_str(source.path), to_str(source.stamp));
}

void construct_source(ModelSource* self, uint8_t format, nb::handle name, const nb::bytes& bytes,
                      const nb::list& constants, nb::handle path, nb::handle stamp) {
  new (self) ModelSource{static_cast<ModelSource::Format>(format),
                         from_str(name),
                         copy_of(bytes),
                         tensors_from(constants),
                         from_str(path),
                         from_str(stamp)};
}

nb::list external_files_of(const ModelSource& source) {
  nb::list files;
  if (source.format != ModelSource::Format::Onnx) return files;
  for (const std::string& file : declared_interface(source).external_files) {
    files.append(to_str(file));
  }
  return files;
}

nb::list listed_outputs_of(const ModelSource& source) {
  nb::list names;
  if (source.format != ModelSource::Format::Onnx) return names;
  for (const std::string& name : declared_interface(source).listed_outputs)
    names.append(to_str(name));
  return names;
}

nb::tuple metadata_of(const ModelSource& source) {
  const OnnxInterface declared =
      source.format == ModelSource::Format::Onnx ? declared_interface(source) : OnnxInterface();
  nb::dict custom;
  for (const auto& [key, value] : declared.metadata) custom[to_str(key)] = to_str(value);
  return nb::make_tuple(to_str(declared.producer), to_str(declared.graph_name),
                        to_str(declared.domain), to_str(declared.description), declared.version,
                        custom);
}

const char* format_name_of(const ModelSource& source) {
  return std::array{"onnx", "relax", "artifact"}.at(static_cast<size_t>(source.format));
}

}  // namespace

void bind_source(nb::module_& module) {
  nb::class_<ModelSource>(module, "Source")
      .def("__init__", construct_source)
      .def_static("open", [](nb::handle path) { return open_source(from_str(path)); })
      .def_static("from_bytes", source_from_python)
      .def_prop_ro("format", format_name_of)
      .def("fields", fields_of)
      .def("external_files", external_files_of)
      .def("listed_outputs", listed_outputs_of)
      .def("metadata", metadata_of);
}

}  // namespace insitu::python

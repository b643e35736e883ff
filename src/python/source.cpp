#include "driver/source.h"

#include <array>

#include "onnx/narrow.h"
#include "python/bindings.h"

namespace insitu::python {
namespace {

/// The deleter of a `bytes` object's contents, which any thread may run.
struct BytesObject {
  nb::handle object;

  void operator()(void* /*unused*/) const {
    const nb::gil_scoped_acquire gil;
    object.dec_ref();
  }
};

/// Shares the object, which cannot change, so that a model's weights are not held once more.
Bytes shared_bytes(const nb::bytes& bytes) {
  return {{bytes.c_str(), bytes.size()},
          std::shared_ptr<void>(bytes.ptr(), BytesObject{bytes.inc_ref()})};
}

nb::bytes to_bytes(const Bytes& bytes) {
  if (const auto* shared = std::get_deleter<BytesObject>(bytes.owner))
    return nb::borrow<nb::bytes>(shared->object);
  return nb::bytes(bytes.view.data(), bytes.view.size());
}

std::vector<Tensor> tensors_from(const nb::list& arrays) {
  std::vector<Tensor> tensors;
  for (const nb::handle array : arrays) tensors.push_back(tensor_from(array));
  return tensors;
}

ModelSource source_from_python(const nb::bytes& bytes, nb::handle name, const nb::list& constants) {
  ModelSource source = source_from_bytes(shared_bytes(bytes), from_str(name));
  source.constants = tensors_from(constants);
  return source;
}

nb::tuple fields_of(const ModelSource& source) {
  nb::list constants;
  for (const Tensor& constant : source.constants) constants.append(to_array(constant));
  return nb::make_tuple(static_cast<int>(source.format), to_str(source.name),
                        to_bytes(source.bytes), constants, to_str(source.path),
                        to_str(source.stamp));
}

void construct_source(ModelSource* self, uint8_t format, nb::handle name, const nb::bytes& bytes,
                      const nb::list& constants, nb::handle path, nb::handle stamp) {
  new (self) ModelSource{static_cast<ModelSource::Format>(format),
                         from_str(name),
                         shared_bytes(bytes),
                         tensors_from(constants),
                         from_str(path),
                         from_str(stamp)};
}

ModelSource with_feed(ModelSource source, const nb::tuple& rows) {
  for (const nb::handle row : rows) {
    auto& ranks = source.feed[from_str(row[0])];
    if (row[1].is_none()) continue;
    ranks.emplace();
    for (const nb::handle rank : row[1]) ranks->push_back(nb::cast<int64_t>(rank));
  }
  return source;
}

nb::object dtype_name(int64_t element_type) {
  if (const auto* narrow = onnx::find_narrow_type(element_type)) return to_str(narrow->numpy_name);
  const std::optional<DType> dtype = onnx::dtype_of(element_type);
  return dtype ? nb::object(to_str(to_string(*dtype))) : nb::none();
}

/// Rows of name, kind, dtype and shape, with None for what is not declared.
nb::list rows_of(const std::vector<onnx::ValueInfo>& values) {
  nb::list rows;
  for (const onnx::ValueInfo& value : values) {
    nb::list shape;
    for (const onnx::Dimension& size : value.shape.value_or(std::vector<onnx::Dimension>())) {
      shape.append(size.value          ? nb::cast(*size.value)
                   : size.name.empty() ? nb::none()
                                       : nb::object(to_str(size.name)));
    }
    rows.append(nb::make_tuple(to_str(value.name), to_str(value.kind),
                               dtype_name(value.element_type),
                               value.shape ? nb::object(nb::tuple(shape)) : nb::none()));
  }
  return rows;
}

nb::tuple interface_of(const ModelSource& source) {
  const OnnxInterface declared =
      source.format == ModelSource::Format::Onnx ? declared_interface(source) : OnnxInterface();
  nb::list files;
  for (const std::string& file : declared.external_files) files.append(to_str(file));
  nb::dict custom;
  for (const auto& [key, value] : declared.metadata) custom[to_str(key)] = to_str(value);
  return nb::make_tuple(
      rows_of(declared.listed_inputs), rows_of(declared.overridable),
      rows_of(declared.listed_outputs), files,
      nb::make_tuple(to_str(declared.producer), to_str(declared.graph_name),
                     to_str(declared.domain), to_str(declared.description), declared.version,
                     custom, to_str(declared.graph_description)));
}

const char* format_name_of(const ModelSource& source) {
  return std::array{"onnx", "relax", "artifact", "tape"}.at(static_cast<size_t>(source.format));
}

}  // namespace

void bind_source(nb::module_& module) {
  nb::class_<ModelSource>(module, "Source")
      .def("__init__", construct_source)
      .def_static("open", [](nb::handle path) { return open_source(from_str(path)); })
      .def_static("from_bytes", source_from_python)
      .def_prop_ro("format", format_name_of)
      .def("fields", fields_of)
      .def("with_feed", with_feed)
      .def("interface", interface_of);
}

}  // namespace insitu::python

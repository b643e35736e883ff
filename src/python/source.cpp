#include <algorithm>
#include <array>

#include "decoders/gguf_file.h"
#include "python/bindings.h"
#include "runtime/artifact.h"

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

/// Reads an `insitu._source.Extras`, or None.
OpenOptions open_options_from(nb::handle extras) {
  if (extras.is_none()) return {};
  OpenOptions options{nb::cast<bool>(extras.attr("mmap")), from_str(extras.attr("data_folder"))};
  for (const nb::handle row : extras.attr("data_files"))
    options.data_files[from_str(row[0])] = shared_bytes(nb::cast<nb::bytes>(row[1]));
  for (const nb::handle row : extras.attr("initializers"))
    options.initializers[from_str(row[0])] = {tensor_from(row[1]), nb::cast<bool>(row[2])};
  return options;
}

PinnedSource open_from_python(nb::handle python_path, nb::handle extras) {
  const std::string path = from_str(python_path);
  if (path.find('\0') != std::string::npos)
    fail(ErrorCode::NoSuchFile, "a path cannot hold a null character");
  const OpenOptions options = open_options_from(extras);
  return without_gil([&] { return PinnedSource::open(path, options); });
}

PinnedSource source_from_python(const nb::bytes& data, nb::handle python_name,
                                const nb::list& arrays, nb::handle extras) {
  const Bytes bytes = shared_bytes(data);
  const std::string name = from_str(python_name);
  const std::vector<Tensor> constants = tensors_from(arrays);
  const OpenOptions options = open_options_from(extras);
  return without_gil([&] { return PinnedSource::of_bytes(bytes, name, constants, options); });
}

/// Rows of name, kind, dtype and shape, with None for what is not declared.
nb::list rows_of(const std::vector<ModelInterface::Value>& values) {
  nb::list rows;
  for (const ModelInterface::Value& value : values) {
    nb::list shape;
    for (const auto& [extent, name] : value.shape)
      shape.append(extent >= 0    ? nb::cast(extent)
                   : name.empty() ? nb::none()
                                  : nb::object(to_str(name)));
    rows.append(nb::make_tuple(to_str(value.name), to_str(value.kind),
                               value.dtype.empty() ? nb::none() : nb::object(to_str(value.dtype)),
                               value.has_shape ? nb::object(nb::tuple(shape)) : nb::none()));
  }
  return rows;
}

std::vector<ModelInterface::Value> values_from(nb::handle rows) {
  std::vector<ModelInterface::Value> values;
  for (const nb::handle row : rows) {
    ModelInterface::Value value{from_str(row[0]), from_str(row[1]),
                                row[2].is_none() ? "" : from_str(row[2]), !row[3].is_none()};
    for (const nb::handle size : value.has_shape ? nb::object(row[3]) : nb::tuple()) {
      value.shape.push_back({nb::isinstance<nb::int_>(size) ? nb::cast<int64_t>(size) : -1,
                             nb::isinstance<nb::str>(size) ? from_str(size) : ""});
    }
    values.push_back(std::move(value));
  }
  return values;
}

nb::tuple interface_fields(const PinnedSource& source) {
  const ModelInterface& declared = source.interface();
  nb::dict custom;
  for (const auto& [key, value] : declared.metadata) custom[to_str(key)] = to_str(value);
  return nb::make_tuple(
      rows_of(declared.inputs), rows_of(declared.overridable), rows_of(declared.outputs),
      nb::make_tuple(to_str(declared.producer), to_str(declared.graph_name),
                     to_str(declared.domain), to_str(declared.description), declared.version,
                     custom, to_str(declared.graph_description)));
}

ModelInterface interface_from(nb::handle fields) {
  const nb::object about = fields[3];
  ModelInterface interface{values_from(fields[0]), values_from(fields[1]),
                           values_from(fields[2]), from_str(about[0]),
                           from_str(about[1]),     from_str(about[2]),
                           from_str(about[3]),     nb::cast<int64_t>(about[4])};
  for (const auto [key, value] : nb::cast<nb::dict>(about[5]))
    interface.metadata.push_back({from_str(key), from_str(value)});
  if (nb::len(about) > 6) interface.graph_description = from_str(about[6]);
  return interface;
}

template <typename Items>
nb::bytes bytes_of_items(const Items& items) {
  return nb::bytes(items.data(), std::span(items).size_bytes());
}

/// A file as a pickle has it: its bytes, or else its path, size, digest and checksums.
nb::object file_field(const PinnedFile& file, bool embeds) {
  const PinnedFile::Record* record = file.record();
  try {
    // Another process could not find a file that has lost its name.
    if (record == nullptr || embeds || !file.is_in_place())
      return to_bytes(without_gil([&] { return file.read(0, file.size()); }));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::SourceGone) throw;
  }
  return nb::make_tuple(to_str(record->path), record->size, bytes_of_items(record->digest),
                        bytes_of_items(record->checksums));
}

PinnedFile file_from(nb::handle field) {
  if (nb::isinstance<nb::bytes>(field))
    return PinnedFile(shared_bytes(nb::borrow<nb::bytes>(field)));
  PinnedFile::Record record{from_str(field[0]), nb::cast<int64_t>(field[1])};
  const auto digest = nb::cast<nb::bytes>(field[2]);
  const auto checksums = nb::cast<nb::bytes>(field[3]);
  std::copy_n(digest.c_str(), std::min(digest.size(), sizeof(Digest)), record.digest.begin());
  record.checksums.resize(checksums.size() / sizeof(uint64_t));
  std::ranges::copy_n(checksums.c_str(), std::span(record.checksums).size_bytes(),
                      reinterpret_cast<char*>(record.checksums.data()));
  return PinnedFile(std::move(record));
}

/// The arguments of `restore_source`. Large files are only named, unless `whole`.
nb::tuple fields_of(const PinnedSource& source, bool whole) {
  constexpr int64_t kMostEmbeddedBytes = 16 << 20;
  const PinnedSource::Parts& parts = source.parts();
  int64_t size = parts.file.size();
  for (const auto& [location, file] : parts.external) size += file.size();
  const bool embeds = whole || size <= kMostEmbeddedBytes;
  nb::dict external;
  for (const auto& [location, file] : parts.external)
    external[to_str(location)] = file_field(file, embeds);
  nb::list constants;
  for (const Tensor& constant : parts.constants) constants.append(to_array(constant));
  const nb::object file = parts.format == PinnedSource::Format::Artifact
                              ? artifact_bytes(parts.interface, addresses_of(parts.variants))
                              : file_field(parts.file, embeds);
  return nb::make_tuple(static_cast<int>(parts.format), to_str(parts.name), file, external,
                        constants, interface_fields(source));
}

PinnedSource restore_source(uint8_t number, nb::handle name, nb::handle file,
                            const nb::dict& external, const nb::list& constants,
                            nb::handle interface) {
  const auto format = static_cast<PinnedSource::Format>(number);
  if (format == PinnedSource::Format::Artifact)
    return source_from_python(nb::cast<nb::bytes>(file), name, {}, nb::none());
  PinnedSource::Parts parts{format, from_str(name),          file_from(file),
                            {},     tensors_from(constants), interface_from(interface)};
  for (const auto [location, field] : external)
    parts.external.emplace(from_str(location), file_from(field));
  return PinnedSource(std::move(parts));
}

void write_onnx(const PinnedSource& source, nb::handle python_path, nb::handle python_data_name) {
  const std::string path = from_str(python_path);
  const std::string data_name = from_str(python_data_name);
  without_gil([&] { source.write_onnx(path, data_name); });
}

const char* format_name_of(const PinnedSource& source) {
  return std::array{"onnx", "relax", "artifact", "tape", "checkpoint", "gguf"}.at(
      static_cast<size_t>(source.format()));
}

nb::object to_python(const decoders::Json& value) {
  if (value.is_string()) return to_str(value.get_ref<const std::string&>());
  if (value.is_boolean()) return nb::cast(value.get<bool>());
  if (value.is_number_unsigned()) return nb::cast(value.get<uint64_t>());
  if (value.is_number_integer()) return nb::cast(value.get<int64_t>());
  if (value.is_number_float()) return nb::cast(value.get<double>());
  nb::list items;
  for (const decoders::Json& item : value) items.append(to_python(item));
  return items;
}

nb::dict gguf_metadata(nb::handle python_path) {
  const std::string path = from_str(nb::module_::import_("os").attr("fsdecode")(python_path));
  if (path.find('\0') != std::string::npos)
    fail(ErrorCode::NoSuchFile, "a path cannot hold a null character");
  const decoders::Json values = without_gil([&] { return decoders::metadata(path); });
  nb::dict result;
  for (const auto& [key, value] : values.items()) result[to_str(key)] = to_python(value);
  return result;
}

nb::str generation_settings(const PinnedSource& source) {
  return to_str(without_gil([&] { return source.generation_settings(); }));
}

}  // namespace

nb::object artifact_bytes(const ModelInterface& interface,
                          std::span<const Program* const> variants) {
  std::string bytes;
  const CpuVariants only(variants.begin(), variants.end());
  write_artifact(interface, {&only, 1}, [&](std::string_view piece) { bytes += piece; });
  return nb::bytes(bytes.data(), bytes.size());
}

void bind_source(nb::module_& module) {
  using nb::arg;
  nb::class_<PinnedSource>(module, "Source")
      .def_static("open", open_from_python, arg(), arg("extras").none() = nb::none())
      .def_static("from_bytes", source_from_python, arg(), arg(), arg(),
                  arg("extras").none() = nb::none())
      .def_static("restore", restore_source)
      .def_prop_ro("format", format_name_of)
      .def("fields", fields_of)
      .def("interface", interface_fields)
      .def("generation_settings", generation_settings)
      .def("write_onnx", write_onnx);
  module.def("gguf_metadata", gguf_metadata);
  module.def("stamp_of", [](nb::handle path) { return to_str(stamp_of(from_str(path))); });
}

}  // namespace insitu::python

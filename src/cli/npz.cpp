#include <zip.h>

#include <array>
#include <list>
#include <memory>

#include "cli/npy.h"
#include "support/error.h"

namespace insitu::cli {
namespace {

using ZipSource = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;
using ZipArchive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

ZipSource zip_source_over(std::string_view bytes) {
  ZipSource source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr),
                   zip_source_free);
  if (!source) throw std::bad_alloc();
  return source;
}

ZipArchive open_zip(const ZipSource& source, int flags) {
  zip_error_t ignored;
  zip_error_init(&ignored);
  ZipArchive archive(zip_open_from_source(source.get(), flags, &ignored), zip_discard);
  zip_error_fini(&ignored);
  if (archive) zip_source_keep(source.get());
  return archive;
}

/// Grows with what really comes out, not with the size that the archive claims.
std::string read_zip_entry(zip_t* archive, zip_uint64_t index, const Place& place) {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> entry(zip_fopen_index(archive, index, 0),
                                                                 zip_fclose);
  if (!entry) fail_at(place, "cannot read the array: {}", zip_strerror(archive));
  std::string bytes;
  std::array<char, 1 << 16> buffer{};
  while (const zip_int64_t count = zip_fread(entry.get(), buffer.data(), buffer.size())) {
    if (count < 0) fail_at(place, "the array is damaged: {}", zip_file_strerror(entry.get()));
    bytes.append(buffer.data(), count);
  }
  return bytes;
}

std::string contents_of(zip_source_t* source) {
  zip_stat_t status;
  ensure(zip_source_stat(source, &status) == 0 && zip_source_open(source) == 0,
         "an archive in memory can be opened");
  std::string bytes(status.size, '\0');
  ensure(zip_source_read(source, bytes.data(), bytes.size()) == std::ssize(bytes),
         "an archive in memory can be read");
  zip_source_close(source);
  return bytes;
}

}  // namespace

NamedTensors parse_npz(std::string_view bytes, const std::string& file) {
  const Place place{.file = file};
  if (bytes.empty()) fail_at(place, "the file is empty");
  if (bytes.starts_with("\x93NUMPY")) fail_at(place, "this is one array; use --input NAME=FILE");
  if (!bytes.starts_with("PK")) fail_at(place, "this is not an .npz archive");
  const ZipSource source = zip_source_over(bytes);
  const ZipArchive archive = open_zip(source, ZIP_RDONLY);
  if (!archive) fail_at(place, "the .npz archive is cut short or damaged");

  NamedTensors tensors;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    const char* spelt = zip_get_name(archive.get(), i, ZIP_FL_ENC_RAW);
    std::string name = spelt != nullptr ? spelt : "";
    if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;
    const Place entry{.file = fmt::format("{}({})", file, name)};
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    tensors.emplace_back(name, parse_npy(read_zip_entry(archive.get(), i, entry), entry.file));
  }
  return tensors;
}

std::string format_npz(const NamedTensors& tensors) {
  // libzip writes nothing at all for an archive with no entry.
  if (tensors.empty()) return std::string("PK\x05\x06") + std::string(18, '\0');
  std::list<std::string> arrays;
  const ZipSource written = zip_source_over({});
  ZipArchive archive = open_zip(written, ZIP_TRUNCATE);
  if (!archive) throw std::bad_alloc();
  for (const auto& [name, tensor] : tensors) {
    ZipSource source = zip_source_over(arrays.emplace_back(format_npy(tensor)));
    if (name.find('\0') != std::string::npos) fail("output '{}' cannot be named in an .npz", name);
    const zip_int64_t index =
        zip_file_add(archive.get(), (name + ".npy").c_str(), source.get(), ZIP_FL_ENC_GUESS);
    if (index < 0) fail("cannot store output '{}': {}", name, zip_strerror(archive.get()));
    zip_source_keep(source.get());
    zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0);
    constexpr zip_uint16_t kFirstDosDate = 0x21;  // A fixed date keeps the bytes reproducible.
    zip_file_set_dostime(archive.get(), index, 0, kFirstDosDate, 0);
  }
  zip_t* closing = archive.release();
  if (zip_close(closing) != 0) {
    archive.reset(closing);
    fail("cannot write the archive: {}", zip_strerror(closing));
  }
  return contents_of(written.get());
}

}  // namespace insitu::cli

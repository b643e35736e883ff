#include "onnx/external_file.h"

#include <algorithm>
#include <vector>

#include "support/error.h"

namespace insitu::onnx {
namespace {

namespace fs = std::filesystem;

bool is_beneath(const fs::path& file, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first ==
         folder.end();
}

/// Where a Hugging Face cache keeps the files that `folder` links to, if that is in a snapshot:
///
///   CACHE/models--a--b/snapshots/REVISION/x -> CACHE/models--a--b/blobs/ETAG ->
///   CACHE/blobs/12/HASH
///
/// The paths are left unresolved, so a store that is itself a link has no real file beneath it.
std::vector<fs::path> blob_stores(fs::path folder) {
  std::vector<fs::path> stores;
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    const fs::path repository = folder.parent_path();
    if (folder.filename() != "snapshots" ||
        repository.filename().string().find("--") == std::string::npos) {
      continue;
    }
    stores.push_back(repository / "blobs");
    const fs::path shared = repository.parent_path() / "blobs";
    std::error_code unreadable;
    if (fs::exists(shared / ".huggingface-shared-blobs", unreadable)) stores.push_back(shared);
  }
  return stores;
}

}  // namespace

fs::path find_external_file(const fs::path& folder, const fs::path& target_folder,
                            const std::string& location) {
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      location.find('\0') != std::string::npos) {
    fail("external data '{}' is not beneath the model's folder", location);
  }
  std::vector<fs::path> allowed = blob_stores(folder);
  allowed.insert(allowed.end(), {folder, target_folder});
  for (const fs::path& base : {folder, target_folder}) {
    std::error_code error;
    fs::path file = fs::canonical(base / relative, error);
    if (error) continue;
    if (std::ranges::any_of(allowed,
                            [&](const fs::path& root) { return is_beneath(file, root); })) {
      return file;
    }
    fail("external data '{}' is a link to somewhere not beneath the model's folder", location);
  }
  fail("the external data file '{}' is missing; it belongs in {}", location, folder.string());
}

}  // namespace insitu::onnx

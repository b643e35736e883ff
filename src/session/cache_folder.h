#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "session/digest.h"
#include "support/file.h"

/// Where the cache is, whether it can be trusted, and how large it may grow. Functions that cannot
/// do their work throw an Error that says why.
namespace insitu {

enum class CacheUse : uint8_t { Default, Always, Never };

/// The absolute path of `given`, or else of the folder that the environment chooses. It is empty if
/// no cache is to be used.
std::string choose_cache_folder(CacheUse use, const std::string& given = "");

/// Makes the folder if need be. Entries are native code, so nobody else may be able to add one.
void require_private_folder(const std::string& folder);

/// The name of a file of the cache. `kind` is "code" or "weights".
std::string cache_file_name(const Digest& digest, std::string_view kind);

/// Opens a regular file, and marks it as used.
InputFile open_cache_file(const std::string& path);
/// Replaces a file whole or not at all.
void write_cache_file(const std::string& path, std::string_view contents);

/// The sizes of an entry's files, by their names.
using EntryFiles = std::map<std::string, int64_t>;

/// Fails unless the bound and the disk have room for the entry.
void require_room(const std::string& folder, const EntryFiles& entry);

/// Removes the files that were used longest ago until the rest fit, but none of the entry's.
void trim_cache(const std::string& folder, const EntryFiles& entry);

}  // namespace insitu

// Packs each NAME.CAPACITY.csv of a folder. The columns are id, lower, upper and size.

#include "memory/packing.h"

#include <fmt/core.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <set>

#include "support/error.h"

namespace {

using insitu::memory::Packing;
using insitu::memory::PackItem;

constexpr int64_t kDefaultSteps = 20'000'000'000;

std::vector<PackItem> read_items(const std::filesystem::path& path) {
  std::ifstream file(path);
  std::vector<PackItem> items;
  std::string line;
  std::getline(file, line);
  while (std::getline(file, line)) {
    PackItem item;
    int fields = std::sscanf(line.c_str(), "%*[^,],%" SCNd64 ",%" SCNd64 ",%" SCNd64, &item.start,
                             &item.end, &item.bytes);
    if (fields != 3 || item.bytes <= 0 || item.start >= item.end) {
      insitu::fail("{}: '{}' is no buffer", path.string(), line);
    }
    items.push_back(item);
  }
  return items;
}

void validate(const std::vector<PackItem>& items, const Packing& packing) {
  const auto& at = packing.offsets;
  for (size_t a = 0; a < items.size(); ++a) {
    insitu::ensure(at[a] >= 0 && at[a] + items[a].bytes <= packing.bytes, "each buffer is inside");
    for (size_t b = 0; b < a; ++b) {
      bool together = items[a].start < items[b].end && items[b].start < items[a].end;
      bool overlap = at[a] < at[b] + items[b].bytes && at[b] < at[a] + items[a].bytes;
      insitu::ensure(!together || !overlap, "buffers that are alive together are disjoint");
    }
  }
}

void pack_folder(const std::filesystem::path& folder, int64_t steps) {
  std::set<std::filesystem::path> paths;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == ".csv") paths.insert(entry.path());
  }
  size_t fitted = 0;
  fmt::print("{:<16} {:>7} {:>7} {:>7} {:>7}\n", "problem", "buffers", "greedy", "search", "CPU s");
  for (const auto& path : paths) {
    std::vector<PackItem> items = read_items(path);
    int64_t capacity = std::stoll(path.stem().extension().string().substr(1));
    int64_t greedy = insitu::memory::pack(items, {capacity, 0}).bytes;
    std::clock_t start = std::clock();
    Packing packing = insitu::memory::pack(items, {capacity, steps});
    double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    validate(items, packing);
    fitted += static_cast<size_t>(packing.bytes <= capacity);
    auto ratio = [&](int64_t bytes) {
      return static_cast<double>(bytes) / static_cast<double>(capacity);
    };
    fmt::print("{:<16} {:>7} {:>7.3f} {:>7.3f} {:>7.2f}\n", path.stem().string(), items.size(),
               ratio(greedy), ratio(packing.bytes), seconds);
  }
  fmt::print("{} of {} fit; sizes are multiples of the capacity\n", fitted, paths.size());
}

}  // namespace

int main(int count, char** arguments) {
  try {
    if (count < 2) insitu::fail("usage: packing_bench FOLDER [STEPS]");
    pack_folder(arguments[1], count > 2 ? std::stoll(arguments[2]) : kDefaultSteps);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

#include "runtime/artifact_directory.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <unordered_map>

#include "runtime/constant_pool.h"

namespace insitu {
namespace {

void expect_sound_directory(bool holds) {
  if (!holds)
    fail(ErrorCode::InvalidFile, "the artifact is damaged: its directory is inconsistent");
}

}  // namespace

std::string encode_directory(const ArtifactDirectory& directory) {
  std::string bytes;
  const auto put_number = [&](uint64_t number) {
    bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
  };
  const auto put_text = [&](std::string_view text) {
    put_number(text.size());
    bytes += text;
  };
  put_number(directory.constants.size());
  for (const auto& [size, checksum] : directory.constants) {
    put_number(size);
    put_number(checksum);
  }
  put_number(directory.sections.size());
  for (const auto& [cpu, constants, table] : directory.sections) {
    for (const std::string_view text : {cpu.triple, cpu.name, cpu.features}) put_text(text);
    put_number(constants.size());
    std::ranges::for_each(constants, put_number);
    put_text(table);
  }
  return bytes;
}

ArtifactDirectory decode_directory(std::string_view bytes) {
  const auto take = [&](size_t count) {
    expect_sound_directory(count <= bytes.size());
    return std::exchange(bytes, bytes.substr(count)).substr(0, count);
  };
  const auto number = [&] {
    int64_t value = 0;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  };
  ArtifactDirectory directory;
  for (int64_t count = number(); count > 0; --count) {
    directory.constants.push_back({number(), static_cast<uint64_t>(number())});
    expect_sound_directory(directory.constants.back().size >= 0);
  }
  for (int64_t count = number(); count > 0; --count) {
    ArtifactDirectory::Section& section = directory.sections.emplace_back();
    section.cpu = {take(number()), take(number()), take(number())};
    std::vector<bool> is_used(directory.constants.size());
    for (int64_t uses = number(); uses > 0; --uses) {
      const size_t position = section.constants.emplace_back(number());
      expect_sound_directory(position < is_used.size() && !is_used[position]);
      is_used[position] = true;
    }
    section.table = take(number());
  }
  expect_sound_directory(bytes.empty() && !directory.sections.empty());
  return directory;
}

std::vector<Bytes> share_constants(std::span<const EncodedPrograms> encoded,
                                   std::span<ArtifactDirectory::Section> sections) {
  struct Shared {
    Bytes bytes;
    std::vector<size_t> users;
  };
  std::vector<Shared> shared;
  std::unordered_map<std::string_view, std::vector<int64_t>, SampleHash> numbers;
  for (size_t cpu = 0; cpu < encoded.size(); ++cpu) {
    // Equal constants that one table brings stay apart, as its plans have them.
    std::unordered_map<const std::vector<int64_t>*, size_t> uses;
    for (const Bytes& constant : encoded[cpu].constants) {
      std::vector<int64_t>& equal = numbers[constant.view];
      const size_t use = uses[&equal]++;
      if (use == equal.size()) {
        equal.push_back(std::ssize(shared));
        shared.push_back({constant});
      }
      shared[equal[use]].users.push_back(cpu);
      sections[cpu].constants.push_back(equal[use]);
    }
  }

  std::vector<int64_t> order(shared.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order,
                           [&](int64_t a, int64_t b) { return shared[a].users < shared[b].users; });
  std::vector<Bytes> constants;
  std::vector<int64_t> positions(shared.size());
  for (const int64_t number : order) {
    positions[number] = std::ssize(constants);
    constants.push_back(shared[number].bytes);
  }
  for (ArtifactDirectory::Section& section : sections) {
    for (int64_t& constant : section.constants) constant = positions[constant];
  }
  return constants;
}

}  // namespace insitu

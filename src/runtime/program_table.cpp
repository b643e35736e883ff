#include "runtime/program_table.h"

#include <algorithm>
#include <array>
#include <concepts>
#include <cstring>
#include <tuple>
#include <unordered_map>

#include "runtime/abi.h"
#include "runtime/constant_pool.h"
#include "support/arithmetic.h"

namespace insitu {
namespace {

/// The stored fields of a record, in order. A change here needs a new kArtifactVersion.
template <typename Record>
auto stored_fields(Record& r) {
  using T = std::remove_const_t<Record>;
  if constexpr (std::same_as<T, Formula>) {
    return std::tie(r.postfix);
  } else if constexpr (std::same_as<T, Place>) {
    return std::tie(r.file, r.line, r.column, r.node);
  } else if constexpr (std::same_as<T, Program::Dimension>) {
    return std::tie(r.extent, r.size, r.text);
  } else if constexpr (std::same_as<T, Program::Port>) {
    return std::tie(r.name, r.dtype, r.shape, r.donated, r.carry, r.known, r.known_bytes);
  } else if constexpr (std::same_as<T, Program::Size>) {
    return std::tie(r.name, r.from_input, r.at_most, r.typical);
  } else if constexpr (std::same_as<T, Program::Layout>) {
    return std::tie(r.offset, r.strides);
  } else if constexpr (std::same_as<T, Program::Carry>) {
    return std::tie(r.input, r.output, r.bytes, r.before, r.after, r.shape_after);
  } else if constexpr (std::same_as<T, Program::Fault>) {
    return std::tie(r.text, r.place, r.assumed, r.code, r.sizes);
  } else if constexpr (std::same_as<T, ModelInterface::Dimension>) {
    return std::tie(r.extent, r.name);
  } else if constexpr (std::same_as<T, ModelInterface::Value>) {
    return std::tie(r.name, r.kind, r.dtype, r.has_shape, r.shape);
  } else if constexpr (std::same_as<T, ModelInterface::Property>) {
    return std::tie(r.key, r.value);
  } else if constexpr (std::same_as<T, ModelInterface>) {
    return std::tie(r.inputs, r.overridable, r.outputs, r.producer, r.graph_name, r.domain,
                    r.description, r.version, r.metadata, r.graph_description);
  } else if constexpr (std::same_as<T, Program::Step>) {
    return std::tie(r.name, r.label, r.flops, r.bytes, r.sources, r.join);
  } else if constexpr (std::same_as<T, Program::Join>) {
    return std::tie(r.rows, r.tensors, r.forms, r.most_rows);
  } else if constexpr (std::same_as<T, Program::Join::Tensor>) {
    return std::tie(r.is_shared, r.dtype, r.row_shape, r.offset, r.strides);
  } else if constexpr (std::same_as<T, Program::Join::Form>) {
    return std::tie(r.rows, r.tiles, r.scratch_bytes);
  } else if constexpr (std::same_as<T, Program::Value>) {
    return std::tie(r.name, r.dtype, r.rank);
  } else {
    return std::tie(r.triple, r.cpu, r.features, r.signature.inputs, r.signature.outputs, r.sizes,
                    r.carries, r.faults, r.steps, r.values, r.sanitize, r.builtins,
                    r.allocation_slots, r.code, r.description);
  }
}

/// What follows a program's other fields from version 4 on.
auto batch_fields(auto& program) {
  return std::tie(program.joins, program.sure_step, program.extends_state);
}

void expect_whole(bool holds) {
  if (!holds) fail(ErrorCode::InvalidFile, "the artifact is damaged: its tables are inconsistent");
}

struct TableWriter {
  std::string bytes;

  void put(const std::string& text) { put(Bytes{text}); }
  void put(const Bytes& blob) {
    put(blob.view.size());
    bytes += blob.view;
  }
  template <typename T>
  void put(const std::vector<T>& items) {
    put(items.size());
    for (const T& item : items) put(item);
  }
  template <typename T>
  void put(const T& item) {
    if constexpr (std::is_scalar_v<T>) {
      const auto number = static_cast<int64_t>(item);
      bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
    } else {
      std::apply([&](const auto&... field) { (put(field), ...); }, stored_fields(item));
    }
  }
};

struct TableReader {
  std::string_view rest;
  uint32_t version = 0;

  std::string_view take(size_t count) {
    expect_whole(count <= rest.size());
    const std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(count);
    return taken;
  }
  int64_t number() {
    int64_t value = 0;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  void get(std::string& text) { text = take(number()); }
  void get(Bytes& blob) { blob = Bytes::holding(std::string(take(number()))); }
  void get(DType& dtype) {
    const int64_t code = number();
    expect_whole(code >= 0 && code <= static_cast<int64_t>(DType::F64));
    dtype = static_cast<DType>(code);
  }
  void get(ErrorCode& code) {
    const int64_t stored = number();
    expect_whole(stored > 0 && stored <= static_cast<int64_t>(ErrorCode::Internal));
    code = static_cast<ErrorCode>(stored);
  }
  void get(Program::Fault& fault) {
    get(fault.text);
    get(fault.place);
    get(fault.assumed);
    if (version >= 3) {
      get(fault.code);
      get(fault.sizes);
    } else if (fault.text.ends_with("an index is out of range: {0}, in a dimension of {1}")) {
      fault.code = ErrorCode::InvalidArgument;
    }
  }
  void get(Program::Step& step) {
    get(step.name);
    get(step.label);
    get(step.flops);
    get(step.bytes);
    if (version >= 2) get(step.sources);
    if (version >= 4) get(step.join);
  }
  template <typename T>
  void get(std::vector<T>& items) {
    for (int64_t count = number(); count > 0; --count) get(items.emplace_back());
  }
  template <typename T>
  void get(T& item) {
    if constexpr (std::is_scalar_v<T>) {
      item = static_cast<T>(number());
    } else {
      std::apply([&](auto&... field) { (get(field), ...); }, stored_fields(item));
    }
  }
};

void check_ports(const Program& program, const std::vector<Program::Port>& ports, bool inputs) {
  for (const Program::Port& port : ports) {
    expect_whole(port.carry < std::ssize(program.carries));
    int64_t bytes = size_of(port.dtype);
    for (const Program::Dimension& dimension : port.shape) {
      expect_whole(dimension.size < std::ssize(program.sizes));
      expect_whole(!inputs || dimension.extent >= 0 || dimension.size >= 0);
      if (port.known) bytes = checked_multiply(bytes, dimension.extent);
    }
    expect_whole(!port.known || bytes == std::ssize(port.known_bytes));
  }
}

void check_positions(const Program& program) {
  const auto& [inputs, outputs] = program.signature;
  check_ports(program, inputs, true);
  check_ports(program, outputs, false);
  for (const Program::Carry& carry : program.carries) {
    expect_whole(static_cast<size_t>(carry.input) < inputs.size() &&
                 static_cast<size_t>(carry.output) < outputs.size());
    const size_t rank = inputs[carry.input].shape.size();
    expect_whole(outputs[carry.output].shape.size() == rank && carry.shape_after.size() == rank &&
                 carry.before.strides.size() == rank && carry.after.strides.size() == rank);
  }
  for (const Program::Fault& fault : program.faults) {
    for (const size_t size : fault.sizes) expect_whole(size < program.sizes.size());
  }
  for (const Program::Step& step : program.steps)
    expect_whole(step.join < std::ssize(program.joins));
  for (const Program::Join& join : program.joins)
    expect_whole(!join.tensors.empty() && !join.forms.empty() && join.most_rows > 0);
  expect_whole(program.allocation_slots >= 0 &&
               program.allocation_slots <= std::ssize(outputs) + std::ssize(program.code.view));
}

/// A caller may give any variant the first one's inputs by position, and its state.
void check_same_interface(const Program& first, const Program& variant) {
  const auto same = [](const Program::Port& a, const Program::Port& b) {
    return a.name == b.name && a.carry == b.carry;
  };
  expect_whole(std::ranges::equal(first.signature.inputs, variant.signature.inputs, same) &&
               first.carries.size() == variant.carries.size());
}

}  // namespace

EncodedPrograms encode_programs(const ModelInterface& interface,
                                std::span<const Program* const> programs) {
  TableWriter writer;
  writer.put(interface);
  std::vector<Bytes> constants;
  std::unordered_map<std::string_view, std::vector<int64_t>, SampleHash> positions;
  for (const Program* program : programs) {
    writer.put(*program);
    std::apply([&](const auto&... field) { (writer.put(field), ...); }, batch_fields(*program));
    writer.put(program->constants.size());
    // Equal constants of one program stay apart, as its plan has them.
    std::unordered_map<const std::vector<int64_t>*, size_t> uses;
    for (const Bytes& constant : program->constants) {
      std::vector<int64_t>& equal = positions[constant.view];
      if (const size_t use = uses[&equal]++; use < equal.size()) {
        writer.put(-1 - equal[use]);
        continue;
      }
      writer.put(constant.view.size());
      equal.push_back(std::ssize(constants));
      constants.push_back(constant);
    }
    writer.put(program->most_threads);
  }
  return {std::move(writer.bytes), std::move(constants)};
}

void write_weights(std::span<const Bytes> constants,
                   const std::function<void(std::string_view)>& write) {
  constexpr std::array<char, abi::kArenaAlignment> kZeros{};
  for (const Bytes& constant : constants) {
    write(constant.view);
    write({kZeros.data(), padded_size(constant) - constant.view.size()});
  }
}

CompiledModel decode_programs(std::string_view table, uint32_t version,
                              const std::function<Bytes(int64_t size)>& next_constant) {
  TableReader reader{table, version};
  CompiledModel model;
  if (version >= 3) reader.get(model.interface);
  std::vector<Program>& programs = model.variants;
  std::vector<Bytes> constants;
  while (programs.empty() || !reader.rest.empty()) {
    Program& program = programs.emplace_back();
    reader.get(program);
    if (version >= 4)
      std::apply([&](auto&... field) { (reader.get(field), ...); }, batch_fields(program));
    for (int64_t count = reader.number(); count > 0; --count) {
      const int64_t length = reader.number();
      if (length < 0) {
        expect_whole(-1 - length < std::ssize(constants));
        program.constants.push_back(constants[-1 - length]);
        continue;
      }
      program.constants.push_back(constants.emplace_back(next_constant(length)));
      expect_whole(std::ssize(constants.back().view) == length);
    }
    if (version >= 4) reader.get(program.most_threads);
    expect_whole(program.most_threads > 0);
    check_positions(program);
    // Format 1 has no mutated inputs, and its carried ones ignore being donated.
    for (Program::Port& input : program.signature.inputs)
      input.donated = input.donated && (version >= 2 || input.carry < 0);
    check_same_interface(programs[0], program);
  }
  return model;
}

}  // namespace insitu

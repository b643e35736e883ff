#include <algorithm>
#include <set>

#include "plan/facts.h"
#include "plan/reasons.h"
#include "report/description.h"
#include "report/report.h"

namespace insitu {
namespace {

/// Fitted on the benchmark's models: the code that starts a piece, and that of a piece or a stage.
constexpr int64_t kCodeBytesForLaunch = 200;
constexpr int64_t kCodeBytesForNest = 2000;

const char* kind_name(Storage::Kind kind) {
  constexpr const char* kNames[] = {"input", "output", "constant", "arena", "heap"};
  return kNames[static_cast<size_t>(kind)];
}

/// The operands that a piece loads, itself or through the stages.
ValueIds operands_of_piece(const Node& node, const Piece& piece) {
  const Kernel& kernel = *node.kernel();
  if (kernel.pieces.size() == 1) return node.operands;
  ValueIds operands;
  bool reads_stages = false;
  auto gather = [&](const Scalar& body) {
    visit(body, [&](const Scalar& scalar) {
      if (!scalar->is_load()) return;
      reads_stages |= scalar->source.kind == Source::Kind::Local;
      if (scalar->source.kind != Source::Kind::Operand) return;
      operands.push_back(node.operands[scalar->source.number]);
    });
  };
  gather(piece.body);
  for (const LookupAxis& lookup : piece.lookups) gather(lookup.position);
  for (size_t i = 0; reads_stages && i < kernel.locals.size(); ++i) gather(kernel.locals[i].body);
  return operands;
}

class Describer {
 public:
  explicit Describer(const Plan& plan)
      : plan_(plan),
        graph_(plan.graph),
        facts_(plan.graph),
        defined_at_(graph_.values.size(), -1),
        is_result_(graph_.values.size()) {}

  Description describe() {
    for (const Symbol& symbol : graph_.symbols) {
      out_.sizes.push_back(
          {symbol.size, graph_.typical(symbol.size), symbol.origin == Symbol::Origin::Input});
    }
    std::set<std::string> names;
    for (StorageId id : plan_.storages.ids()) {
      const Storage& storage = plan_.storages[id];
      std::string name = storage_name(plan_, id);
      while (!names.insert(name).second) name += "'";  // An output may have an input's name.
      out_.storages.push_back({name, kind_name(storage.kind), storage.bytes});
      for (StorageId lower : storage.below) out_.storages.back().below.push_back(lower.number);
      for (const auto& [lower, distance] : storage.overlaps)
        out_.storages.back().overlaps.push_back({static_cast<size_t>(lower.number), distance});
      if (storage.kind == Storage::Kind::Heap)
        out_.storages.back().after = graph_.symbols[storage.number].size.name();
    }
    for (const Carry& carry : graph_.carried)
      out_.storages[plan_.regions[graph_.body.parameters[carry.input]].storage.number].is_state =
          true;
    for (ValueId result : graph_.body.results) is_result_[result] = 1;
    out_.formats = plan_.formats;
    out_.steps.emplace_back("start");
    walk(graph_.body);
    return std::move(out_);
  }

 private:
  int64_t now() const { return std::ssize(out_.steps) - 1; }
  std::string name_of(ValueId value) const {
    return value.valid() && !plan_.decisions[value].added ? graph_.values[value].name : "";
  }

  void touch(StorageId id) {
    Description::Storage& storage = out_.storages[id.number];
    if (storage.first_step < 0) storage.first_step = now();
    storage.last_step = now();
  }

  void use(ValueId value) {
    if (defined_at_[value] < 0) add_value(value, nullptr);
    touch(plan_.regions[value].storage);
    if (!graph_.values[value].constant && open_loops_ > 0) loop_reads_.push_back(value);
  }

  void add_value(ValueId id, const Node* node) {
    const Value& value = graph_.values[id];
    const Region& region = plan_.regions[id];
    const Decision& decision = plan_.decisions[id];
    defined_at_[id] = now();
    touch(region.storage);
    Description::Value out{.name = value.name,
                           .dtype = std::string(to_string(value.type.dtype)),
                           .shape = value.type.shape,
                           .storage = static_cast<size_t>(region.storage.number),
                           .offset = region.offset,
                           .strides = region.strides,
                           .step = now(),
                           .view_of = name_of(decision.view_of),
                           .overwrites = name_of(decision.overwrites),
                           .placed_in = name_of(decision.placed_in),
                           .is_constant = value.constant.has_value(),
                           .overlaps = name_of(decision.overlaps)};
    if (node != nullptr) out.nodes = node->sources;
    if (const KernelPlan& kernel = plan_.kernels[id];
        std::ranges::count(kernel.erased, false) > 0) {
      out.is_joined = kernel.join != nullptr;
      out.in_batch = describe_join(kernel);
    }
    out.why = describe_value(plan_, id, node, [&](const Index& size) {
      if (size.is_constant()) return to_string(size);
      out.why_sizes.push_back(size);
      return std::string(1, Description::kSizeMark);
    });
    out_.values.push_back(std::move(out));
    if (node != nullptr && !decision.added && is_result_[id] == 0) {
      Index bytes = value.type.byte_count();
      out_.no_reuse_bytes = out_.no_reuse_bytes + facts_.largest(bytes).value_or(bytes);
    }
  }

  void count_code(const Kernel& kernel, const KernelPlan& planned) {
    auto pieces = std::ranges::count(planned.erased, false);
    out_.code_bytes += kCodeBytesForLaunch * pieces;
    if (pieces > 0 && compiled_.insert(planned.schedule.get()).second)
      out_.code_bytes += kCodeBytesForNest * (pieces + std::ssize(kernel.locals));
  }

  void add_kernel(const Node& node) {
    ValueId result = node.results[0];
    const auto& scratch = plan_.kernels[result].scratch;
    if (scratch) out_.storages[scratch->number].scratch_of = graph_.values[result].name;
    count_code(*node.kernel(), plan_.kernels[result]);
    for (const Piece& piece : node.kernel()->pieces) {
      out_.steps.push_back(node.label);
      for (ValueId operand : operands_of_piece(node, piece)) use(operand);
      touch(plan_.regions[result].storage);
      if (scratch) touch(*scratch);
    }
  }

  void add_other(const Node& node) {
    out_.steps.push_back(node.label);
    for (ValueId operand : node.operands) use(operand);
    bool is_loop = std::holds_alternative<Loop>(node.op);
    int64_t start = now();
    size_t first_read = loop_reads_.size();
    open_loops_ += static_cast<int>(is_loop);
    for (const Block* block : node.blocks()) {
      out_.steps.push_back(node.label);
      walk(*block);
    }
    open_loops_ -= static_cast<int>(is_loop);
    for (size_t i = first_read; is_loop && i < loop_reads_.size(); ++i) {
      if (defined_at_[loop_reads_[i]] <= start) touch(plan_.regions[loop_reads_[i]].storage);
    }
  }

  void walk(const Block& block) {
    for (ValueId parameter : block.parameters) add_value(parameter, nullptr);
    for (const Node& node : block.nodes) {
      if (std::holds_alternative<Require>(node.op)) continue;
      node.kernel() != nullptr ? add_kernel(node) : add_other(node);
      for (ValueId result : node.results) add_value(result, &node);
    }
    out_.steps.emplace_back("end");
    for (ValueId result : block.results) use(result);
  }

  const Plan& plan_;
  const Graph& graph_;
  SizeFacts facts_;
  Description out_;
  IdVector<ValueId, int64_t> defined_at_;
  IdVector<ValueId, uint8_t> is_result_;
  std::set<const tile::Schedule*> compiled_;  ///< Equal kernels share their code.
  ValueIds loop_reads_;
  int open_loops_ = 0;
};

}  // namespace

Description description_of(const Plan& plan) { return Describer(plan).describe(); }

std::string describe(const Plan& plan) { return write_description(description_of(plan)); }

}  // namespace insitu

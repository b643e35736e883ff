#include "loops/lower.h"

#include <algorithm>
#include <set>
#include <utility>

#include "loops/instruments.h"
#include "loops/task.h"
#include "plan/facts.h"
#include "support/parallel.h"

namespace insitu {
namespace loops {
namespace {

bool may_fail(const Kernel& kernel) {
  bool looks_up = std::any_of(kernel.pieces.begin(), kernel.pieces.end(),
                              [](const Piece& piece) { return !piece.lookups.empty(); });
  for_each_body(kernel, [&](const Scalar& body) {
    visit(body, [&](const Scalar& node) { looks_up = looks_up || node->op == ScalarOp::Lookup; });
  });
  return looks_up;
}

/// Counts the arithmetic of reductions, and one operation for any other point.
Index count_flops(const Indices& axes, const Scalar& body) {
  Index each = 0;
  Scalar previous;
  visit(usual_path(body), [&](const Scalar& node) {
    if (node->op != ScalarOp::Reduce) return;
    bool encloses = false;
    visit(node, [&](const Scalar& inner) { encloses = encloses || inner.get() == previous.get(); });
    Index steps = product(extents_of(node->indices));
    each = encloses ? each * steps : each + steps * (node->args[0]->is_product() ? 2 : 1);
    previous = node;
  });
  return product(extents_of(axes)) * (each == 0 ? 1 : each);
}

/// The operands that a piece may read, and then the result. A concat's piece reads one of many.
std::vector<Source> tensors_of(const Kernel& kernel, const Piece& piece) {
  std::set<Source> read;
  auto add = [&](const Scalar& body) {
    visit(body, [&](const Scalar& node) {
      if (node->is_load() && node->source.kind == Source::Kind::Operand) read.insert(node->source);
    });
  };
  add(piece.body);
  for (const LookupAxis& lookup : piece.lookups) add(lookup.position);
  for (const Stage& stage : kernel.locals) add(stage.body);
  std::vector<Source> tensors(read.begin(), read.end());
  tensors.push_back(Source::result());
  return tensors;
}

/// The tiles of each launch, in order.
std::vector<tile::Range> launches_of(const KernelPlan& planned, const Index& tiles) {
  if (!planned.waves) return {{0, tiles}};
  const Index& counter = planned.schedule->pieces[0].counters[planned.waves->counter];
  const int64_t total = tiles.constant_term();
  const int64_t each = total / counter.extent().constant_term() * planned.waves->steps;
  std::vector<tile::Range> launches;
  for (int64_t first = 0; first < total; first += each)
    launches.push_back({first, std::min(each, total - first)});
  if (planned.waves->are_reversed) std::ranges::reverse(launches);
  return launches;
}

/// Writes one of the two entries.
class EntryWriter {
 public:
  EntryWriter(const char* name, const Plan& plan, const LowerOptions& options,
              std::vector<TaskRequest>& requests, Lowered& lowered)
      : plan_(plan),
        graph_(plan.graph),
        options_(options),
        requests_(requests),
        lowered_(lowered),
        frame_(name, {kPointer}, plan.graph.symbols),
        writer_(frame_.writer()),
        storage_(plan, frame_),
        instruments_(plan, options, frame_, storage_) {}

  Function prepare() {
    for (const Node& node : graph_.body.nodes) {
      if (is_checked_early(node)) require(node);
    }
    writer_.store(storage_.arena_bytes(),
                  frame_.read_field(kPointer, offsetof(abi::Context, extents)));
    store_extents(false);
    return finish();
  }

  Function run() {
    size_t most_words = 0;
    for_each_node(graph_.body, [&](const Node& node) {
      const auto* call = std::get_if<BuiltinCall>(&node.op);
      const Join* join =
          node.kernel() != nullptr ? plan_.kernels[node.results[0]].join.get() : nullptr;
      most_words = std::max(most_words, abi::kFirstTensor + 2 * (node.operands.size() + 1) +
                                            (join != nullptr ? join->forms.size() : 0) +
                                            (call != nullptr ? call->parameters.size() : 0));
    });
    words_ = writer_.slot(static_cast<int64_t>(8 * most_words + 8));
    for (ValueId input : graph_.body.parameters) {
      instruments_.adopt(input);
      instruments_.show(input);
    }
    for (ValueId value : graph_.values.ids()) {
      if (!graph_.values[value].constant) continue;
      instruments_.adopt(value);
      instruments_.show(value);
    }
    const SizeFacts facts(graph_);
    for (const Node& node : graph_.body.nodes) {
      if (!is_checked_early(node)) step(node);
      if (can_fail(graph_, node, facts)) lowered_.sure_step = lowered_.steps.size();
    }
    for (ValueId output : graph_.body.results) instruments_.load_all(output);
    store_extents(true);
    lowered_.allocation_slots = storage_.allocation_slots();
    return finish();
  }

 private:
  Register fault_so_far() { return frame_.read_field(kInteger, offsetof(abi::Context, fault)); }

  Function finish() {
    writer_.effect(Op::Return, kInteger, {fault_so_far()});
    return writer_.finish();
  }

  bool is_checked_early(const Node& node) const {
    const auto* required = std::get_if<Require>(&node.op);
    return required != nullptr && !storage_.depends_on_data(required->left) &&
           !storage_.depends_on_data(required->right);
  }

  void store_extents(bool late) {
    Register extents = frame_.read_field(kPointer, offsetof(abi::Context, extents));
    size_t position = 1;
    for (ValueId output : graph_.body.results) {
      for (const Index& size : graph_.type(output).shape) {
        bool unknown = storage_.depends_on_data(size);
        if (unknown || !late)
          writer_.store(frame_.value(unknown && !late ? -1 : size), frame_.word(extents, position));
        ++position;
      }
    }
  }

  Register add_fault(FaultMessage fault) {
    lowered_.faults.push_back(std::move(fault));
    return writer_.integer(std::ssize(lowered_.faults));
  }

  void fail_if(Register condition, Register number, Register left, Register right) {
    writer_.branch(condition, [&] {
      frame_.fault(number, left, right);
      writer_.effect(Op::Return, kInteger, {number});
    });
  }

  void stop_on_fault() {
    Register fault = fault_so_far();
    writer_.branch(~equal(fault, writer_.integer(0)),
                   [&] { writer_.effect(Op::Return, kInteger, {fault}); });
  }

  void require(const Node& node) {
    const auto& required = std::get<Require>(node.op);
    bool exact = required.relation == Require::Relation::Equal;
    Register left = frame_.value(required.left);
    Register right = frame_.value(required.right);
    std::string text = required.message + (exact ? ": {0} is not {1}" : ": {0} is more than {1}");
    FaultMessage fault{.text = text, .place = node.place, .assumed = required.assumed};
    collect_sizes(required.left, fault.sizes);
    collect_sizes(required.right, fault.sizes);
    fail_if(exact ? ~equal(left, right) : less(right, left), add_fault(fault), left, right);
  }

  /// A late arena waits for the requirements that follow its size, which may refuse a wild one.
  void allocate_for(const Node& node) {
    if (std::holds_alternative<Require>(node.op) || std::holds_alternative<BindSize>(node.op))
      return;
    for (const Index& size : std::exchange(newly_bound_, {})) {
      if (storage_.allocate_late_arena(size)) stop_on_fault();
    }
    for (ValueId result : node.results) {
      StorageId storage = plan_.regions[result].storage;
      if (storage.valid() && storage_.allocate_output(storage)) stop_on_fault();
    }
  }

  void step(const Node& node) {
    allocate_for(node);
    if (node.kernel() != nullptr) {
      kernel(node);
    } else if (const auto* call = std::get_if<BuiltinCall>(&node.op)) {
      builtin(node, *call);
    } else if (const auto* bound = std::get_if<BindSize>(&node.op)) {
      bind_size(node, bound->size);
    } else if (const auto* choice = std::get_if<If>(&node.op)) {
      writer_.branch(
          scalar(node.operands[0]), [&] { block(choice->then_block, node.results); },
          [&] { block(choice->else_block, node.results); });
    } else if (const auto* repeated = std::get_if<Loop>(&node.op)) {
      loop(node, *repeated);
    } else if (const auto* unknown = std::get_if<UnknownCall>(&node.op)) {
      fail_at(node.place, "cannot run a call of the external function '{}'", unknown->callee);
    } else {
      require(node);
    }
    if (options_.sanitize) stop_on_fault();
    for (ValueId result : node.results) instruments_.show(result);
  }

  Register scalar(ValueId value) {
    instruments_.load_all(value);
    return writer_.load({graph_.type(value).dtype}, storage_.address(value));
  }

  void block(const insitu::Block& inner, const ValueIds& destinations) {
    for (const Node& node : inner.nodes) step(node);
    newly_bound_.clear();
    instruments_.rename(destinations, inner.results);
  }

  void loop(const Node& node, const Loop& repeated) {
    const ValueIds& carried = repeated.body.parameters;
    instruments_.rename(carried, {node.operands.begin() + 1, node.operands.end()});
    writer_.loop(writer_.integer(0), scalar(node.operands[0]), [&](Register trip) {
      writer_.branch(~scalar(carried[0]), [&] { writer_.effect(Op::Break, kInteger, {}); });
      writer_.store(trip, frame_.size_address(repeated.trip));
      newly_bound_.push_back(repeated.trip);
      block(repeated.body, carried);
    });
    instruments_.rename(node.results, carried);
  }

  void bind_size(const Node& node, const Index& size) {
    Register value = scalar(node.operands[0]);
    Register zero = writer_.integer(0);
    fail_if(less(value, zero), add_fault({node.label + ": a size is negative: {0}", node.place}),
            value, zero);
    for (const Symbol& symbol : graph_.symbols) {
      if (symbol.size != size) continue;
      // Without a limit, a size read from data could overflow the count of a tensor's bytes.
      Register most = frame_.value(symbol.bound.value_or(kLargestSize));
      fail_if(less(most, value),
              add_fault({node.label + ": a size is {0}, and may be at most {1}", node.place}),
              value, most);
    }
    writer_.store(value, frame_.size_address(size));
    newly_bound_.push_back(size);
  }

  void builtin(const Node& node, const BuiltinCall& call) {
    std::vector<Register> words;
    for (const Index& parameter : call.parameters) words.push_back(frame_.value(parameter));
    for (ValueId operand : node.operands) words.push_back(storage_.address(operand));
    words.push_back(storage_.address(node.results[0]));
    pass(words);
    Index bytes = graph_.type(node.results[0]).byte_count();
    for (ValueId operand : node.operands) bytes = bytes + graph_.type(operand).byte_count();
    lowered_.steps.push_back({node.results[0], node.label, 0, bytes});
    writer_.effect(Op::Call, kInteger,
                   {frame_.read_field(kPointer, offsetof(abi::Context, builtin)), frame_.context(),
                    writer_.integer(static_cast<int64_t>(call.builtin) | std::ssize(lowered_.steps)
                                                                             << abi::kBuiltinBits),
                    words_, frame_.word(words_, call.parameters.size())});
    stop_on_fault();
    instruments_.store_all(node.results[0]);
    for (ValueId operand : node.operands) instruments_.load_all(operand);
  }

  void pass(const std::vector<Register>& words) {
    for (size_t i = 0; i < words.size(); ++i) {
      if (words[i]) writer_.store(words[i], frame_.word(words_, i));
    }
  }

  void kernel(const Node& node) {
    const Kernel& kernel = *node.kernel();
    const KernelPlan& planned = plan_.kernels[node.results[0]];
    const bool fallible = may_fail(kernel);
    const auto sizes = std::make_shared<const Indices>(sizes_of(planned.schedule->kernel));
    instruments_.define(node.results[0]);
    if (planned.scratch) instruments_.use_scratch(*planned.scratch);
    for (size_t piece = 0; piece < kernel.pieces.size(); ++piece) {
      if (planned.erased[piece]) {
        instruments_.forward(node, kernel.pieces[piece]);
      } else {
        launch(node, planned, piece, fallible, sizes);
      }
    }
  }

  void launch(const Node& node, const KernelPlan& planned, size_t piece, bool fallible,
              const std::shared_ptr<const Indices>& sizes) {
    const Kernel& kernel = *node.kernel();
    Index tiles = planned.schedule->tile_count(piece);
    if (tiles == 0) return;
    std::vector<Register> words(abi::kFirstTensor);
    if (fallible)
      words[abi::kLookupFault] =
          add_fault({node.label + ": an index is out of range: {0}, in a dimension of {1}",
                     node.place, ErrorCode::InvalidArgument});
    if (planned.scratch) words[abi::kScratch] = storage_.address(*planned.scratch);
    TaskRequest request{.schedule = planned.schedule.get(),
                        .piece = piece,
                        .tensors = tensors_of(kernel, kernel.pieces[piece]),
                        .sizes = sizes,
                        .in_waves = planned.waves.has_value(),
                        .watches_scratch = options_.sanitize};
    ValueIds tensors;
    for (Source source : request.tensors)
      tensors.push_back(source == Source::result() ? node.results[0]
                                                   : node.operands[source.number]);
    for (ValueId tensor : tensors) {
      words.push_back(storage_.address(tensor));
      request.strides.push_back(plan_.regions[tensor].strides);
      request.watched.push_back(instruments_.watches(tensor));
    }
    for (size_t i = 0; i < tensors.size() && options_.sanitize; ++i)
      words.push_back(writer_.integer(tensors[i].number));
    if (planned.join) add_joined_tasks(*planned.join, request, words);
    pass(words);
    const std::vector<tile::Range> launches = launches_of(planned, tiles);
    for (const auto& [first, count] : launches) {
      if (planned.waves) writer_.store(frame_.value(first), frame_.word(words_, abi::kFirstTile));
      writer_.effect(Op::Call, kInteger,
                     {frame_.read_field(kPointer, offsetof(abi::Context, launch)), frame_.context(),
                      writer_.pure(Op::TaskAddress, kPointer, {}, task(request)), words_,
                      frame_.value(count), writer_.integer(std::ssize(lowered_.steps))});
    }
    StepInfo& step = lowered_.steps.emplace_back(describe(node, kernel.pieces[piece]));
    if (planned.join) step.joined_tensors = request.tensors;
    // A profile counts these for each launch.
    step.flops = floor_div(step.flops, std::ssize(launches));
    step.bytes = floor_div(step.bytes, std::ssize(launches));
    if (fallible) stop_on_fault();
  }

  /// A joined task reads rows that lie end to end, and shared operands as the call's own task does.
  void add_joined_tasks(const Join& join, const TaskRequest& own, std::vector<Register>& words) {
    TaskRequest request = own;
    request.sizes = std::make_shared<const Indices>(Indices{joined_rows()});
    request.is_joined = true;
    for (size_t i = 0; i < own.tensors.size(); ++i) {
      if (join.split_of(own.tensors[i]).is_shared) continue;
      const TensorType type = join.kernel.type_of(own.tensors[i]);
      request.strides[i] = row_major_strides(type.shape);
      for (Index& stride : request.strides[i]) stride = stride * size_of(type.dtype);
    }
    for (const Join::Form& form : join.forms) {
      request.schedule = form.schedule.get();
      words.push_back(writer_.pure(Op::TaskAddress, kPointer, {}, task(request)));
    }
  }

  static StepInfo describe(const Node& node, const Piece& piece) {
    const Kernel& kernel = *node.kernel();
    StepInfo step{node.results[0], node.label, count_flops(piece.axes, piece.body)};
    for (const Stage& stage : kernel.locals)
      step.flops = step.flops + count_flops(stage.axes, stage.body);
    step.bytes = product(extents_of(piece.axes)) * size_of(kernel.result.dtype);
    if (kernel.pieces.size() > 1) {  // Such a piece reads about as much as it writes.
      step.bytes = step.bytes * 2;
      return step;
    }
    for (const TensorType& operand : kernel.operands)
      step.bytes = step.bytes + operand.byte_count();
    return step;
  }

  /// The number of the task for this request. Equal requests share one.
  int64_t task(const TaskRequest& request) {
    auto [entry, fresh] = tasks_.try_emplace(
        {request.schedule, request.piece, request.strides, request.watched, request.in_waves},
        requests_.size());
    if (fresh) requests_.push_back(request);
    return entry->second;
  }

  static constexpr int64_t kLargestSize = int64_t{1} << 40;

  const Plan& plan_;
  const Graph& graph_;
  const LowerOptions& options_;
  std::vector<TaskRequest>& requests_;
  Lowered& lowered_;
  Frame frame_;
  Writer& writer_;
  StorageMap storage_;
  Instruments instruments_;
  Indices newly_bound_;  ///< The sizes whose late arenas are still to be allocated.
  Register words_;       ///< The arguments of the step in hand.
  std::map<std::tuple<const tile::Schedule*, size_t, std::vector<Indices>, std::vector<bool>, bool>,
           int64_t>
      tasks_;
};

}  // namespace
}  // namespace loops

Lowered lower(const Plan& plan, const LowerOptions& options) {
  constexpr size_t kTasksForThread = 4;
  auto module = std::make_shared<loops::Module>();
  Lowered lowered{module};
  std::vector<loops::TaskRequest> requests;
  module->entries.push_back(
      loops::EntryWriter(abi::kPrepareSymbol, plan, options, requests, lowered).prepare());
  module->entries.push_back(
      loops::EntryWriter(abi::kRunSymbol, plan, options, requests, lowered).run());
  module->tasks.resize(requests.size());
  const std::vector<Symbol> rows = {{joined_rows()}};
  in_parallel(requests.size(), kTasksForThread, [&](size_t i) {
    module->tasks[i] = loops::lower_task(
        requests[i], requests[i].is_joined ? rows : plan.graph.symbols, fmt::format("task{}", i));
  });
  return lowered;
}

}  // namespace insitu

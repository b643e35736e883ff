#include "graph/builder.h"

#include <algorithm>
#include <cctype>
#include <deque>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "graph/evaluator.h"
#include "graph/interpreter.h"
#include "graph/typical_sizes.h"
#include "index/facts.h"
#include "support/suggest.h"

namespace insitu {

struct OpenBlock {
  Block block;
  std::set<std::tuple<Require::Relation, Index, Index>> required;
  size_t facts_before = 0;
};

struct DraftValue {
  Value value;        ///< Its name is the user's, or empty, until the graph is finished.
  std::string label;  ///< What its name is made from, if the user gives none.
  size_t depth = 0;   ///< Its block, among those that are open.
  std::optional<size_t> node;
};

namespace {

/// "R.nn.relu" gives "relu".
std::string name_stem(const std::string& label) {
  std::string stem;
  for (const unsigned char letter : label.substr(label.rfind('.') + 1)) {
    stem += std::isalnum(letter) != 0 ? static_cast<char>(std::tolower(letter)) : '_';
  }
  return stem.empty() ? "value" : stem;
}

/// The user's names are dealt out first, so that no made-up name can take one.
void settle_names(std::deque<DraftValue>& drafts, const ValueIds& inputs) {
  std::unordered_set<std::string> taken;
  std::vector<bool> settled(drafts.size());
  const auto claim = [&](size_t i) {
    const std::string& name = drafts[i].value.name;
    settled[i] = settled[i] || (!name.empty() && taken.insert(name).second);
  };
  for (const ValueId input : inputs) claim(input.number);
  for (size_t i = 0; i < drafts.size(); ++i) claim(i);
  std::unordered_map<std::string, int> last_suffix;
  for (size_t i = 0; i < drafts.size(); ++i) {
    std::string& name = drafts[i].value.name;
    const std::string stem = name.empty() ? name_stem(drafts[i].label) : name;
    while (!settled[i]) {
      name = fmt::format("{}_{}", stem, ++last_suffix[stem]);
      claim(i);
    }
  }
}

bool has_no_points(const Piece& piece) {
  return std::any_of(piece.axes.begin(), piece.axes.end(),
                     [](const Index& axis) { return provably_at_most(axis.extent(), 0); });
}

void require_within_limits(Builder& builder, const TensorType& type, std::string_view what) {
  constexpr size_t kMostRank = 64;
  if (type.rank() > kMostRank)
    builder.fail("{} has rank {}, over the limit of {}", what, type.rank(), kMostRank);
  try {
    type.byte_count();
  } catch (const Error&) {
    builder.fail("{} of type {} is too large", what, to_string(type));
  }
}

/// A network halves an image many times, so one of the usual size would end as a few points.
constexpr int64_t kTypicalImageSide = 256;

/// The height and the width, if the type is that of images with channels first or last.
Indices sides_of_image(const TensorType& type) {
  constexpr int64_t kMostChannels = 4;
  if (type.rank() != 4) return {};
  for (const size_t channels : {1, 3}) {
    Indices sides(type.shape.begin() + 1, type.shape.end());
    sides.erase(sides.begin() + static_cast<int>(channels - 1));
    if (provably_at_most(type.shape[channels], kMostChannels) && sides[0].is_size() &&
        sides[1].is_size())
      return sides;
  }
  return {};
}

}  // namespace

struct Builder::State {
  ImportOptions options;
  std::string label;
  Place place;
  std::deque<DraftValue> values;
  std::deque<OpenBlock> open{1};
  std::vector<Symbol> symbols;
  Facts facts;                                  ///< What the open blocks have required.
  std::set<std::string> input_sizes;            ///< Those that the options fix too.
  std::map<std::string, ValueId> size_sources;  ///< The scalar that each Data symbol is bound to.
  Evaluator evaluator{{.value = [this](ValueId id) -> const Value& { return draft(id).value; },
                       .definition = [this](ValueId id) { return definition(id); }}};

  DraftValue& draft(ValueId id) { return values.at(id.number); }

  ValueId add_value(TensorType type, std::optional<size_t> node = {}) {
    values.push_back({{.type = std::move(type)}, label, open.size() - 1, node});
    return {static_cast<int32_t>(values.size() - 1)};
  }

  Node* definition(ValueId id) {
    const DraftValue& found = draft(id);
    return found.node ? &open[found.depth].block.nodes[*found.node] : nullptr;
  }

  Index add_symbol(std::string_view stem, Symbol symbol) {
    std::optional<int64_t> at_most = symbol.bound ? symbol.bound->as_constant() : std::nullopt;
    std::string name = fmt::format("{}#{}", stem, symbols.size());
    while (input_sizes.contains(name)) name += '\'';
    symbol.size = Index::size(name, at_most);
    symbol.typical = std::min(symbol.typical, at_most.value_or(symbol.typical));
    symbols.push_back(symbol);
    return symbol.size;
  }

  /// The value, and all that it is computed from.
  std::set<ValueId> values_behind(ValueId value) {
    std::set<ValueId> seen;
    for (ValueIds stack{value}; !stack.empty();) {
      const ValueId next = stack.back();
      stack.pop_back();
      const Node* node = seen.insert(next).second ? definition(next) : nullptr;
      if (node != nullptr) append_reads(*node, stack);
    }
    return seen;
  }

  /// Appends what a node reads, itself or in its blocks, and the sources of the sizes it uses.
  void append_reads(const Node& root, ValueIds& reads) const {
    const auto append = [&](const Node& node) {
      reads.insert(reads.end(), node.operands.begin(), node.operands.end());
      for (const Block* block : node.blocks()) {
        reads.insert(reads.end(), block->results.begin(), block->results.end());
      }
      if (node.kernel() == nullptr || size_sources.empty()) return;
      for (const Index& size : sizes_of(*node.kernel())) {
        const auto source = size_sources.find(size.name());
        if (source != size_sources.end()) reads.push_back(source->second);
      }
    };
    append(root);
    for (const Block* block : root.blocks()) for_each_node(*block, append);
  }
};

Builder::Builder(ImportOptions options) : state_(std::make_unique<State>()) {
  state_->options = std::move(options);
}

Builder::~Builder() = default;

void Builder::set_origin(std::string label, Place place) {
  state_->label = std::move(label);
  state_->place = std::move(place);
}

Error Builder::error(const std::string& message, ErrorCode code) const {
  return Error(state_->label.empty() ? message : state_->label + ": " + message, state_->place,
               code);
}

Index Builder::input_size(const std::string& name) {
  const ImportOptions& options = state_->options;
  state_->input_sizes.insert(name);
  std::optional<int64_t> at_most;
  if (const auto bound = options.max_dims.find(name); bound != options.max_dims.end()) {
    at_most = bound->second;
    if (*at_most < 0) insitu::fail("the bound of size '{}' is negative: {}", name, *at_most);
  }
  if (const auto fixed = options.dims.find(name); fixed != options.dims.end()) {
    if (fixed->second < 0) insitu::fail("size '{}' is negative: {}", name, fixed->second);
    if (at_most && fixed->second > *at_most) {
      insitu::fail("size '{}' is {}, over its bound of {}", name, fixed->second, *at_most);
    }
    return fixed->second;
  }
  for (const Symbol& symbol : state_->symbols) {
    if (symbol.size.name() != name) continue;
    if (symbol.origin != Symbol::Origin::Input) fail("the name of the size '{}' is taken", name);
    return symbol.size;
  }
  Symbol symbol{.size = Index::size(name, at_most)};
  symbol.typical = std::min(symbol.typical, at_most.value_or(symbol.typical));
  state_->symbols.push_back(symbol);
  return symbol.size;
}

ValueId Builder::input(const std::string& name, TensorType type) {
  ValueIds& inputs = state_->open.front().block.parameters;
  for (const ValueId other : inputs) {
    if (state_->draft(other).value.name == name) fail("two inputs are named '{}'", name);
  }
  for (const Index& size : type.shape) {
    if (provably_less(size, 0)) fail("input '{}' has a negative dimension", name);
  }
  require_within_limits(*this, type, fmt::format("input '{}'", name));
  // The first of several dimensions is nearly always a batch, and that is most often 1. One that
  // repeats is a length, as in attention's mask.
  for (Symbol& symbol : state_->symbols) {
    if (type.rank() >= 2 && symbol.size == type.shape[0] &&
        std::ranges::count(type.shape, symbol.size) == 1) {
      symbol.typical = std::min<int64_t>(symbol.typical, 1);
    }
  }
  for (const Index& side : sides_of_image(type)) {
    for (Symbol& symbol : state_->symbols) {
      if (symbol.size == side && symbol.typical > 1)
        symbol.typical =
            std::min(kTypicalImageSide, side.as_atom()->at_most.value_or(kTypicalImageSide));
    }
  }
  const ValueId value = state_->add_value(std::move(type));
  set_name(value, name);
  inputs.push_back(value);

  const auto known = state_->options.known_inputs.find(name);
  if (known == state_->options.known_inputs.end()) return value;
  const ValueId fixed = constant(known->second.clone());
  if (dtype(fixed) != dtype(value) || rank(fixed) != rank(value)) {
    fail("input '{}' must be {}, not {}", name, to_string(this->type(value)),
         to_string(this->type(fixed)));
  }
  for (size_t d = 0; d < rank(value); ++d) {
    require_equal(shape(fixed)[d], shape(value)[d],
                  fmt::format("dimension {} of input '{}' does not fit", d, name));
  }
  return fixed;
}

ValueId Builder::constant(const Tensor& tensor) {
  const ValueId value =
      state_->add_value({tensor.dtype, Indices(tensor.shape.begin(), tensor.shape.end())});
  DraftValue& draft = state_->draft(value);
  draft.value.constant = tensor.is_dense() ? tensor : tensor.clone();
  draft.label = "constant";
  return value;
}

void Builder::set_name(ValueId value, const std::string& name) {
  std::string& current = state_->draft(value).value.name;
  if (current.empty()) current = name;
}

const TensorType& Builder::type(ValueId value) const { return state_->draft(value).value.type; }

// Until `assemble` numbers a kernel's operands, a load names its value by id.
Scalar Builder::at(ValueId value, Indices indices) const {
  ensure(indices.size() == rank(value), "an element has an index for each dimension");
  return load(Source::operand(value.number), dtype(value), std::move(indices));
}

Scalar Builder::bytes_at(ValueId value, DType dtype, const Index& first_byte) const {
  ensure(static_cast<size_t>(value.number) < state_->values.size(), "the value exists");
  return load_bytes(Source::operand(value.number), dtype, first_byte);
}

ValueId Builder::compute(const Indices& shape, const std::function<Scalar(const Indices&)>& body) {
  for (const Index& size : shape) {
    if (provably_less(size, 0)) fail("the shape {} has a negative dimension", to_string(shape));
  }
  const Indices axes = make_axes(shape);
  const Scalar element = body(axes);
  return assemble({element.dtype(), shape}, {{.axes = axes, .write = axes, .body = element}});
}

ValueId Builder::assemble(TensorType type, std::vector<Piece> pieces) {
  require_within_limits(*this, type, "a result");
  std::erase_if(pieces, has_no_points);
  Kernel kernel{.result = type, .pieces = std::move(pieces)};
  ValueIds operands;
  std::unordered_map<int32_t, size_t> positions;
  const auto number_operand = [&](const Scalar& node) {
    if (!node->is_load() || node->source.kind != Source::Kind::Operand) return node;
    const auto [entry, is_new] = positions.try_emplace(node->source.number, operands.size());
    if (is_new) {
      operands.push_back({node->source.number});
      kernel.operands.push_back(this->type(operands.back()));
    }
    ScalarNode numbered = *node;
    numbered.source = Source::operand(entry->second);
    return Scalar(std::move(numbered));
  };
  rewrite_bodies(kernel, number_operand);
  return add({.op = std::move(kernel), .operands = std::move(operands)}, {std::move(type)})[0];
}

ValueIds Builder::add(Node node, const std::vector<TensorType>& result_types) {
  std::vector<Node>& nodes = state_->open.back().block.nodes;
  node.label = state_->label;
  node.place = state_->place;
  node.sources = {node.place.line > 0 ? fmt::format("{}:{}", node.label, node.place.line)
                                      : node.place.node};
  node.results.clear();
  for (const TensorType& type : result_types) {
    node.results.push_back(state_->add_value(type, nodes.size()));
  }
  nodes.push_back(std::move(node));
  return nodes.back().results;
}

Node* Builder::definition(ValueId value) { return state_->definition(value); }

void Builder::require(Require requirement) {
  const Index& left = requirement.left;
  const Index& right = requirement.right;
  const bool equal = requirement.relation == Require::Relation::Equal;
  if (left == right) return;
  if (provably_at_most(left, right) && (!equal || provably_at_most(right, left))) return;
  if (provably_less(right, left) || (equal && provably_less(left, right))) {
    throw error(describe_failure(requirement, left, right));
  }
  const std::tuple key{requirement.relation, left, right};
  for (const OpenBlock& open : state_->open) {
    if (open.required.contains(key)) return;
  }
  state_->open.back().required.insert(key);
  state_->facts.assume_at_most(left, right);
  if (equal) state_->facts.assume_at_most(right, left);
  add({.op = std::move(requirement)}, {});
}

void Builder::require_equal(const Index& left, const Index& right, std::string message) {
  require({Require::Relation::Equal, left, right, std::move(message)});
}

void Builder::require_at_most(const Index& left, const Index& right, std::string message) {
  require({Require::Relation::AtMost, left, right, std::move(message)});
}

bool Builder::is_required_equal(const Index& a, const Index& b) const {
  return a == b ||
         std::any_of(state_->open.begin(), state_->open.end(), [&](const OpenBlock& open) {
           return open.required.contains({Require::Relation::Equal, a, b}) ||
                  open.required.contains({Require::Relation::Equal, b, a});
         });
}

bool Builder::guess(const Index& condition, bool usual) {
  if (condition.is_constant()) return condition != 0;
  ImportOptions& options = state_->options;
  const auto [entry, is_new] = options.assumed.try_emplace(identity_of(condition), usual ? 1 : 0);
  if (is_new && options.guesses != nullptr) options.guesses->push_back({entry->first, usual});
  require({Require::Relation::Equal, condition, entry->second, kOtherBranch, true});
  return entry->second != 0;
}

Index Builder::bind_size(ValueId scalar, std::optional<Index> bound, int64_t typical) {
  ensure(type(scalar) == TensorType{DType::I64, {}}, "a size is bound to an int64 scalar");
  Index size = state_->add_symbol(
      "size", {.origin = Symbol::Origin::Data, .bound = std::move(bound), .typical = typical});
  state_->size_sources[size.name()] = scalar;
  add({.op = BindSize{size}, .operands = {scalar}}, {});
  const std::map<Identity, int64_t>& assumed = state_->options.assumed;
  if (const auto value = assumed.find(identity_of(size)); value != assumed.end()) {
    require({Require::Relation::Equal, size, value->second,
             "a size or a condition that decides the model's structure changes within a call",
             true});
    return value->second;
  }
  return provably_at_most(size, 0) ? 0 : size;
}

Index Builder::trip_size() { return state_->add_symbol("trip", {.origin = Symbol::Origin::Trip}); }

ValueIds Builder::begin_block(const std::vector<TensorType>& parameter_types) {
  ValueIds& parameters = state_->open.emplace_back().block.parameters;
  state_->open.back().facts_before = state_->facts.mark();
  for (const TensorType& type : parameter_types) parameters.push_back(state_->add_value(type));
  return parameters;
}

Block Builder::end_block(ValueIds results) {
  ensure(state_->open.size() > 1, "a block is open");
  Block block = std::move(state_->open.back().block);
  state_->facts.rewind(state_->open.back().facts_before);
  state_->open.pop_back();
  for (const Node& node : block.nodes) {
    for (const ValueId result : node.results) state_->draft(result).node.reset();
  }
  block.results = std::move(results);
  return block;
}

std::optional<Tensor> Builder::try_constant(ValueId value) {
  return state_->evaluator.constant(value);
}

std::optional<Indices> Builder::try_elements(ValueId value) {
  std::optional<Indices> elements = state_->evaluator.elements(value);
  for (const ExactWhile& condition : state_->evaluator.take_conditions()) {
    require({Require::Relation::AtMost, condition.value, condition.limit,
             "arithmetic on sizes would wrap, round or divide by zero", true});
  }
  // Exporters spell a division that truncates with maxima, which would make each later size a
  // tangle.
  for (size_t i = 0; elements && i < elements->size(); ++i)
    elements->at(i) = state_->facts.simplified(elements->at(i));
  return elements;
}

std::vector<std::string> Builder::inputs_behind(ValueId value) {
  const std::set<ValueId> seen = state_->values_behind(value);
  std::vector<std::string> names;
  for (const ValueId input : state_->open.front().block.parameters) {
    if (seen.contains(input)) names.push_back(state_->draft(input).value.name);
  }
  return names;
}

std::string Builder::remedy_for(const Index& size) {
  return remedy_for(compute({}, [&](const Indices&) { return index_value(size); }));
}

std::string Builder::remedy_for(ValueId value) {
  if (!inputs_behind(value).empty()) return "";
  std::map<std::string, int64_t> dims;
  for (const ValueId source : state_->values_behind(value)) {
    const Node* node = definition(source);
    if (node == nullptr || node->kernel() == nullptr) continue;
    for (const Index& size : sizes_of(*node->kernel())) {
      if (state_->input_sizes.contains(size.name())) dims[size.name()] = -1;
    }
  }
  return dims.empty() ? "" : "; compile with " + spell_dims(dims);
}

Graph Builder::finish(ValueIds outputs, std::vector<std::string> names) {
  ensure(state_->open.size() == 1, "every block is ended");
  for (const auto* sizes : {&state_->options.dims, &state_->options.max_dims}) {
    for (const auto& [name, extent] : *sizes) {
      if (state_->input_sizes.contains(name)) continue;
      const std::vector<std::string> known(state_->input_sizes.begin(), state_->input_sizes.end());
      insitu::fail("the model has no symbolic size named '{}'; it has {}", name, list_names(known));
    }
  }
  Graph graph;
  graph.body = std::move(state_->open.front().block);
  graph.body.results = std::move(outputs);
  graph.output_names = std::move(names);
  graph.symbols = std::move(state_->symbols);
  settle_names(state_->values, graph.body.parameters);
  for (DraftValue& draft : state_->values) graph.values.add(std::move(draft.value));
  verify(graph);
  settle_typical_sizes(graph);
  return graph;
}

}  // namespace insitu

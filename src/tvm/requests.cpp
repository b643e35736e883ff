#include "tvm/requests.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "graph/identity_copy.h"
#include "relax/import.h"
#include "support/suggest.h"
#include "tvm/optimizations.h"
#include "tvm/possible_views.h"

namespace insitu {
namespace tvm {
namespace {

struct ByteRange {
  Index begin;
  Index end;
};

/// Why a storage may not be written, whoever reads it.
enum class Protection : uint8_t { None, Input, Constant, External };

struct Read {
  size_t time = 0;
  const Node* node = nullptr;  ///< Null if the value is a result of its block.
  bool is_returned = false;
};

/// A use of a value, in one of its homes, by a node that has been passed.
struct PastRead {
  size_t time = 0;
  const Node* node = nullptr;
  ValueId value;
  Home home;
  bool is_write = false;
};

struct Period {
  size_t begin = 0;
  size_t end = 0;
};

/// What one piece of a kernel writes, in one home of its destination.
struct Write {
  const Piece* piece = nullptr;
  std::optional<Index> position;
  ByteSet bytes;
};

struct OperandLoad {
  Scalar load;
  bool is_repeated = false;  ///< It is under a reduction.
};

std::vector<OperandLoad> operand_loads(const Piece& piece) {
  std::vector<OperandLoad> loads;
  const auto is_operand = [](const Scalar& node) {
    return node->is_load() && node->source.kind == Source::Kind::Operand;
  };
  const auto gather = [&](const Scalar& node) {
    if (is_operand(node)) loads.push_back({node});
    if (node->op != ScalarOp::Reduce) return;
    visit(node, [&](const Scalar& inner) {
      if (is_operand(inner)) loads.push_back({inner, true});
    });
  };
  visit(piece.body, gather);
  for (const LookupAxis& looked_up : piece.lookups) visit(looked_up.position, gather);
  return loads;
}

ValueId source_of(const Node& node, const Scalar& load) {
  return node.operands[static_cast<size_t>(load->source.number)];
}

/// Walks a graph in order, and knows where each value so far may be and who has yet to read it.
class WriteJudge {
 public:
  using Candidates = std::function<ValueIds(const Node&)>;

  /// Whether TVM's fusion, merging and folding are allowed for. They must be, given candidates.
  enum class Optimizations : uint8_t { Ignored, Considered };

  WriteJudge(const Graph& graph, Optimizations optimizations, Candidates candidates = {})
      : graph_(graph),
        facts_(graph),
        moves_(graph),
        candidates_(std::move(candidates)),
        homes_(graph.values.size()),
        tenants_(graph.values.size()),
        reads_(graph.values.size()),
        protection_(graph.values.size()),
        past_reads_(graph.values.size()) {
    if (optimizations == Optimizations::Ignored) return;
    shared_ = foldable_or_mergeable(graph);
    dependences_.emplace(graph);
  }

  struct Findings {
    std::map<ValueId, ValueId> destinations;  ///< Those chosen, by result.
    std::vector<Caveat> caveats;
  };

  Findings run() {
    note_reads(graph_.body);
    now_ = 0;
    for (const ValueId value : graph_.values.ids()) {
      if (graph_.values[value].constant) settle_protected(value, Protection::Constant);
    }
    for (const ValueId input : graph_.body.parameters) settle_protected(input, Protection::Input);
    for (const ValueId input : graph_.donated) protection_[input] = Protection::None;
    walk(graph_.body);
    return std::move(findings_);
  }

 private:
  void note_reads(const Block& block) {
    const size_t begin = now_;
    for (const Node& node : block.nodes) {
      for (const ValueId operand : node.operands) reads_[operand].push_back({now_, &node});
      ++now_;
      for (const Block* inner : node.blocks()) note_reads(*inner);
    }
    for (const ValueId result : block.results)
      reads_[result].push_back({now_, nullptr, &block == &graph_.body});
    periods_[&block] = {begin, ++now_};
  }

  void settle(ValueId value, Homes homes) {
    for (const Home& home : homes) {
      ValueIds& tenants = tenants_[home.owner];
      if (tenants.empty() || tenants.back() != value) tenants.push_back(value);
    }
    homes_[value] = std::move(homes);
  }

  void settle_protected(ValueId value, Protection protection) {
    settle(value, {own_home(graph_, value)});
    protection_[value] = protection;
  }

  void walk(const Block& block) {
    for (const Node& node : block.nodes) {
      if (const auto* branch = std::get_if<If>(&node.op)) {
        walk_branches(node, *branch);
      } else if (std::holds_alternative<Loop>(node.op)) {
        protect_all_of(node);
        now_ = periods_.at(node.blocks()[0]).end;
      } else {
        step(node);
        note_past_reads(node);
        ++now_;
      }
    }
    ++now_;
  }

  void walk_branches(const Node& node, const If& branch) {
    note_past_reads(node);
    ++now_;
    not_taken_.push_back(periods_.at(&branch.else_block));
    walk(branch.then_block);
    not_taken_.back() = periods_.at(&branch.then_block);
    walk(branch.else_block);
    not_taken_.pop_back();
    for (size_t i = 0; i < node.results.size(); ++i) {
      Homes homes = homes_[branch.then_block.results[i]];
      for (const Home& home : homes_[branch.else_block.results[i]]) {
        if (std::count(homes.begin(), homes.end(), home) == 0) homes.push_back(home);
      }
      settle(node.results[i], std::move(homes));
    }
  }

  /// What is not looked into may keep its arguments, and may give back anything.
  void protect_all_of(const Node& node) {
    const auto protect_operands = [&](const Node& reader) {
      for (const ValueId operand : reader.operands) {
        for (const Home& home : homes_[operand]) {
          if (protection_[home.owner] == Protection::None)
            protection_[home.owner] = Protection::External;
        }
      }
    };
    protect_operands(node);
    for (const Block* block : node.blocks()) for_each_node(*block, protect_operands);
    const bool is_constant = node.label == kOmittedConstant;
    for (const ValueId result : node.results)
      settle_protected(result, is_constant ? Protection::Constant : Protection::External);
  }

  /// The kernels of one call stay in order. Two calls of an inlined function have one place too,
  /// so after a write at that place, the kernels that follow are not taken to be of its call.
  void note_call(const Node& node) {
    const std::pair site(node.place.line, node.place.column);
    const bool continues = site == std::exchange(site_, site);
    if (!continues || site_has_written_) call_began_ = now_;
    site_has_written_ = (continues && site_has_written_) || node.requested_destination;
  }

  void step(const Node& node) {
    note_call(node);
    if (node.requested_destination) {
      const ValueId destination = *node.requested_destination;
      if (const std::string objections = objections_to(node, destination); !objections.empty()) {
        throw UnsafeError(
            fmt::format("{} may not overwrite {}{}", node.label, name(destination), objections),
            node.place);
      }
      if (const std::string risk = dependences_ ? risk_to(node, destination) : ""; !risk.empty()) {
        findings_.caveats.push_back(
            {fmt::format("{} may overwrite {} only as long as nothing is fused or merged\n  {}",
                         node.label, name(destination), risk),
             node.place});
      }
      return overwrite(node, destination);
    }
    if (std::holds_alternative<UnknownCall>(node.op)) return protect_all_of(node);
    if (node.results.empty()) return;
    const std::vector<Move> moves = moves_.moves_of(node);
    Homes homes = homes_of_result(graph_, node, moves, homes_);
    // A view costs less than a write, and a result that nothing needs costs nothing.
    const bool is_fresh = homes == Homes{own_home(graph_, node.results[0])};
    const bool is_wanted =
        candidates_ && is_fresh && node.kernel() != nullptr && dependences_->matters(node);
    for (const ValueId candidate : is_wanted ? candidates_(node) : ValueIds()) {
      if (graph_.type(candidate) != node.kernel()->result ||
          !objections_to(node, candidate).empty() || !risk_to(node, candidate).empty())
        continue;
      findings_.destinations[node.results[0]] = candidate;
      return overwrite(node, candidate);
    }
    settle(node.results[0], std::move(homes));
  }

  void overwrite(const Node& node, ValueId destination) {
    settle(node.results[0], homes_[destination]);
    if (!dependences_) return;
    for (const Home& home : homes_[destination]) {
      std::vector<PastRead>& reads = past_reads_[home.owner];
      // Whatever must follow this write then follows the reads before it too.
      const ByteSet bytes = bytes_touched(graph_, home, graph_.type(destination));
      if (home.is_exact && bytes.run == graph_.type(home.owner).byte_count() &&
          not_taken_.empty()) {
        std::erase_if(reads, [&](const PastRead& read) {
          return dependences_->first_unordered({read.node}, node) == nullptr;
        });
      }
      reads.push_back({now_, &node, destination, home, true});
    }
  }

  void note_past_reads(const Node& node) {
    if (!dependences_ || !dependences_->matters(node)) return;
    for (const ValueId operand : node.operands) {
      for (const Home& home : homes_[operand]) {
        if (protection_[home.owner] == Protection::None)
          past_reads_[home.owner].push_back({now_, &node, operand, home});
      }
    }
  }

  /// How TVM's optimisations could break a write that is safe as it stands, or "".
  std::string risk_to(const Node& node, ValueId destination) const {
    for (const Home& home : homes_[destination]) {
      const std::vector<Write> writes = writes_of(node, destination, home);
      if (writes.empty()) continue;
      if (shared_[home.owner]) {
        return fmt::format("{} may be folded to a constant, or merged with an equal value",
                           name(home.owner));
      }
      std::vector<const Node*> readers;
      for (const PastRead& read : past_reads_[home.owner]) {
        const bool is_own = node.requested_destination && read.time >= call_began_;
        if (!is_own && is_taken(read.time) && overlaps(read, writes)) readers.push_back(read.node);
      }
      if (const Node* reader = dependences_->first_unordered(readers, node)) {
        return fmt::format("{} uses those bytes at line {}, and fusion may move it after the write",
                           reader->label, reader->place.line);
      }
    }
    return {};
  }

  bool overlaps(const PastRead& read, const std::vector<Write>& writes) const {
    for (const ByteSet& bytes :
         bytes_read(read.is_write ? nullptr : read.node, read.value, read.home)) {
      for (const Write& write : writes) {
        if (may_overlap(bytes, write.bytes, facts_)) return true;
      }
    }
    return false;
  }

  const std::string& name(ValueId value) const { return graph_.values[value].name; }

  /// A line for each reason against the write, in the first home that has any.
  std::string objections_to(const Node& node, ValueId destination) {
    for (const Home& home : homes_[destination]) {
      const std::vector<Write> writes = writes_of(node, destination, home);
      if (writes.empty()) continue;
      std::string lines;
      for (const std::string& line :
           {later_read(destination, home, writes), ownership(destination, home),
            own_hazard(node, destination, home, writes)}) {
        if (!line.empty()) lines += "\n  " + line;
      }
      if (!lines.empty()) return lines;
    }
    return {};
  }

  std::vector<Write> writes_of(const Node& node, ValueId destination, const Home& home) const {
    const TensorType& type = graph_.type(destination);
    if (node.kernel() == nullptr) return {{nullptr, {}, bytes_touched(graph_, home, type)}};
    std::vector<Write> writes;
    for (const Piece& piece : node.kernel()->pieces) {
      if (writes.empty() && is_identity_copy(node, piece, destination)) continue;
      const auto position = home.is_exact
                                ? std::optional(home.offset + dot(piece.write, home.strides))
                                : std::nullopt;
      writes.push_back(
          {&piece, position, bytes_touched(graph_, home, type, position, size_of(type.dtype))});
    }
    return writes;
  }

  std::string ownership(ValueId destination, const Home& home) const {
    const std::string subject =
        home.owner == destination
            ? name(destination) + " is"
            : fmt::format("{} may be a view of {}, which is", name(destination), name(home.owner));
    switch (protection_[home.owner]) {
      case Protection::Input:
        return subject + " an input that was not donated: the caller reads it afterwards";
      case Protection::Constant:
        return subject + " a constant: the next call reads it again";
      case Protection::External:
        return subject + " an argument or a result of an external call, which may alias anything";

      case Protection::None:
        break;
    }
    if (!home.is_exact)
      return home.may_repeat ? subject + " laid out in a way that is not known here" : "";
    if (is_injective(bytes_touched(graph_, home, graph_.type(destination)), facts_)) return {};
    return subject + " smaller: several of its elements would share bytes";
  }

  /// The bytes of `value` that `reader` reads in one of its homes.
  std::vector<ByteSet> bytes_read(const Node* reader, ValueId value, const Home& home) const {
    const TensorType& type = graph_.type(value);
    if (reader == nullptr || reader->kernel() == nullptr || !reader->kernel()->locals.empty()) {
      return {bytes_touched(graph_, home, type)};
    }
    std::vector<ByteSet> bytes;
    for (const Piece& piece : reader->kernel()->pieces) {
      for (const auto& [load, is_repeated] : operand_loads(piece)) {
        if (source_of(*reader, load) != value) continue;
        bytes.push_back(bytes_touched(graph_, home, type, position_in(home, type, load),
                                      size_of(load.dtype())));
      }
    }
    return bytes;
  }

  /// Whether that time is outside the branches that are not taken on the way to this node.
  bool is_taken(size_t time) const {
    return std::none_of(not_taken_.begin(), not_taken_.end(), [&](const Period& period) {
      return period.begin <= time && time < period.end;
    });
  }

  std::string later_read(ValueId destination, const Home& home, const std::vector<Write>& writes) {
    ValueIds& tenants = tenants_[home.owner];
    std::erase_if(tenants, [&](ValueId value) {
      return reads_[value].empty() || reads_[value].back().time <= now_;
    });
    for (const ValueId tenant : tenants) {
      const std::vector<Read>& reads = reads_[tenant];
      const auto first = std::partition_point(reads.begin(), reads.end(),
                                              [&](const Read& read) { return read.time <= now_; });
      for (auto read = first; read != reads.end(); ++read) {
        const auto bytes =
            is_taken(read->time) ? damage(*read, tenant, home.owner, writes) : std::nullopt;
        if (bytes) return describe_damage(destination, tenant, home.owner, *bytes, *read);
      }
    }
    return {};
  }

  std::optional<ByteRange> damage(const Read& read, ValueId tenant, ValueId owner,
                                  const std::vector<Write>& writes) const {
    for (const Home& home : homes_[tenant]) {
      if (home.owner != owner) continue;
      for (const ByteSet& bytes : bytes_read(read.node, tenant, home)) {
        for (const Write& write : writes) {
          if (!may_overlap(bytes, write.bytes, facts_)) continue;
          return ByteRange{max(bytes.offset, write.bytes.offset), min(bytes.end, write.bytes.end)};
        }
      }
    }
    return {};
  }

  std::string describe_damage(ValueId destination, ValueId damaged, ValueId owner,
                              const ByteRange& bytes, const Read& read) const {
    std::string reader = read.is_returned ? "the function returns" : "a branch gives as its value";
    if (read.node != nullptr)
      reader = fmt::format("{} reads at line {}", read.node->label, read.node->place.line);
    if (damaged == destination)
      return fmt::format("the write damages {}, which {}", name(damaged), reader);
    return fmt::format("{} shares bytes [{}, {}) of {} with {}, which {}", name(destination),
                       to_string(bytes.begin), to_string(bytes.end), name(owner), name(damaged),
                       reader);
  }

  /// A kernel may read the bytes that it writes only in the iteration that writes them.
  std::string own_hazard(const Node& node, ValueId destination, const Home& home,
                         const std::vector<Write>& writes) const {
    for (size_t done = 0; done < writes.size() && node.kernel() != nullptr; ++done) {
      for (const OperandLoad& read : operand_loads(*writes[done].piece)) {
        const ValueId source = source_of(node, read.load);
        for (const Home& other : source == destination ? Homes{home} : homes_[source]) {
          if (other.owner != home.owner || !is_overtaken(read, source, other, source == destination,
                                                         std::span(writes).first(done + 1)))
            continue;
          return fmt::format(
              "{} itself, at line {}, reads elements of {} that it may have overwritten already",
              node.label, node.place.line, name(source));
        }
      }
    }
    return {};
  }

  /// `writes` are those of the earlier pieces, and then that of the load's own.
  bool is_overtaken(const OperandLoad& read, ValueId value, const Home& home, bool is_destination,
                    std::span<const Write> writes) const {
    const TensorType& source = graph_.type(value);
    const std::optional<Index> position = position_in(home, source, read.load);
    const ByteSet bytes = bytes_touched(graph_, home, source, position, size_of(read.load.dtype()));
    const Write& own = writes.back();
    const bool is_same_element = position && own.position
                                     ? same_position(*position, *own.position)
                                     : is_destination && read.load->op == ScalarOp::Load &&
                                           read.load->indices == own.piece->write;
    const bool in_step = is_same_element && !read.is_repeated &&
                         size_of(read.load.dtype()) == size_of(own.piece->body.dtype()) &&
                         own.piece->sequential.empty() && own.piece->lookups.empty();
    return std::any_of(writes.begin(), writes.end() - (in_step ? 1 : 0),
                       [&](const Write& write) { return may_overlap(bytes, write.bytes, facts_); });
  }

  const Graph& graph_;
  SizeFacts facts_;
  MoveFinder moves_;
  Candidates candidates_;
  IdVector<ValueId, Homes> homes_;
  IdVector<ValueId, ValueIds> tenants_;  ///< By owner: the values that may be in its storage.
  IdVector<ValueId, std::vector<Read>> reads_;
  IdVector<ValueId, Protection> protection_;
  // These three are filled only if TVM's optimisations are considered.
  IdVector<ValueId, std::vector<PastRead>> past_reads_;  ///< By owner.
  IdVector<ValueId, bool> shared_;                       ///< Storages that may be folded or merged.
  std::optional<Dependences> dependences_;
  std::unordered_map<const Block*, Period> periods_;
  std::vector<Period> not_taken_;
  Findings findings_;
  std::pair<int, int> site_;
  bool site_has_written_ = false;
  size_t call_began_ = 0;
  size_t now_ = 0;
};

}  // namespace
}  // namespace tvm

void donate_inputs(Graph& graph, const std::vector<std::string>& names) {
  std::vector<std::string> inputs;
  for (const ValueId input : graph.body.parameters) inputs.push_back(graph.values[input].name);
  for (const std::string& name : names) {
    const auto found = std::find(inputs.begin(), inputs.end(), name);
    if (found == inputs.end())
      fail("there is no input '{}' to donate{}", name, did_you_mean(name, inputs));
    const ValueId input = graph.body.parameters[static_cast<size_t>(found - inputs.begin())];
    if (std::count(graph.donated.begin(), graph.donated.end(), input) == 0)
      graph.donated.push_back(input);
  }
}

size_t check_requests(const Graph& graph) {
  // One call may be several kernels.
  std::set<std::pair<int, int>> calls;
  for_each_node(graph.body, [&](const Node& node) {
    if (node.requested_destination) calls.emplace(node.place.line, node.place.column);
  });
  if (!calls.empty()) tvm::WriteJudge(graph, tvm::WriteJudge::Optimizations::Ignored).run();
  return calls.size();
}

std::vector<Caveat> find_caveats(const Graph& graph) {
  return tvm::WriteJudge(graph, tvm::WriteJudge::Optimizations::Considered).run().caveats;
}

void request_safe_writes(Graph& graph, const std::function<ValueIds(const Node&)>& candidates) {
  const std::map<ValueId, ValueId> chosen =
      tvm::WriteJudge(graph, tvm::WriteJudge::Optimizations::Considered, candidates)
          .run()
          .destinations;
  for_each_node(graph.body, [&](Node& node) {
    const auto found = node.results.empty() ? chosen.end() : chosen.find(node.results[0]);
    if (found != chosen.end()) node.requested_destination = found->second;
  });
}

}  // namespace insitu

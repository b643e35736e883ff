#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "graph/builder.h"
#include "relax/annotation.h"
#include "relax/operator_table.h"
#include "relax/sizes.h"

namespace insitu::relax {

/// How the text of a function relates to its graph, for passes that edit the text.
struct Trace {
  struct Call {
    std::vector<std::pair<const Expr*, Object>> arguments;
    Object result;
    bool is_replaceable = false;  ///< It calls an operator or R.call_tir.
  };
  /// Each expression of the function itself that computes tensors.
  std::unordered_map<const Expr*, Call> calls;
  /// The text's name for each size of the graph that has one.
  std::map<std::string, std::string> size_names;
};

/// The function `name`. If that is "main" and there is none, the only public function.
const Function& entry_function(const Module& module, const std::string& name);

/// Reads one function into a graph, inlining its calls and flattening its tuples.
class Reader {
 public:
  Reader(const Module& module, const ImportOptions& options, const std::vector<Tensor>& constants,
         Trace* trace = nullptr);

  Graph read(const Function& function);

 private:
  /// The names of one call of a function.
  struct InlinedCall {
    const Function* function = nullptr;
    std::unordered_map<std::string, Object> variables;
    /// What each assignment replaced, so that a block can take its own back.
    std::vector<std::pair<std::string, std::optional<Object>>> shadowed;
    std::map<std::string, Index> sizes;
    std::unordered_set<std::string> left_in_dataflow;
  };

  /// A match_cast or a parameter is checked when the program runs; a binding's annotation only
  /// must not contradict what is known.
  enum class Strictness : uint8_t { Checked, Described };

  // reader.cpp: functions and statements.
  Object run_body(const Function& function);
  void run(const Statement& statement);
  void run_assignment(const Statement& statement, std::string_view suffix = {});
  void run_dataflow(const Statement& statement);
  void run_if(const Statement& statement);
  std::pair<Block, Object> run_branch(const Statements& body, std::string_view suffix);
  ValueId condition_of(const Expr& expr);
  void bind(const Expr& target, const Object& value, std::string_view suffix);
  Object named(const Object& value, const std::string& name, bool copy_if_named);
  void set_variable(const std::string& name, Object value);
  void forget_since(size_t mark);
  void collect_outputs(const Object& value, ValueIds& outputs);

  // read_types.cpp: annotations.
  Object make_input(const Annotation& type, const std::string& name);
  Indices input_dimensions(const Annotation& type, const std::string& name);
  void learn_sizes(const Annotation& type, const Object& value, bool as_new = false);
  void check(const Annotation& type, const Object& value, const std::string& what, Strictness);
  void check_dimensions(const Annotation& type, const Indices& actual, const std::string& what,
                        Strictness strictness);
  std::optional<Indices> dimensions_in(const Object& value) const;
  Indices dimensions_of(const Annotation& type);
  Object match_cast(const Expr& call);
  SizeLookup size_lookup() const;

  // read_expressions.cpp
  Object evaluate(const Expr& expr);
  Object dispatch(const Expr& expr);
  Object evaluate_name(const std::string& name);
  Object evaluate_global(const Statement& global);
  Object attribute_of(const Object& base, std::string_view attribute);
  Object evaluate_subscript(const Expr& expr);
  Object evaluate_operator(const Expr& expr);
  Object evaluate_lambda(const Expr& lambda);
  Object metadata_constant(const Expr& expr);
  /// `type` is the R.Tensor or T.Buffer that is declared for the value, in case it is omitted.
  Object evaluate_as(const Expr& expr, const Expr& type);
  bool holds_variable(std::string_view dotted) const;

  // read_calls.cpp
  Object evaluate_call(const Expr& call);
  std::vector<GivenArgument> evaluate_arguments(const Expr& call);
  Object call_operator(const Expr& site, const std::string& name, std::vector<GivenArgument> given);
  Object call_function(const Expr& call, const Function& function);
  Object call_loops(const Expr& call, bool in_place);
  Object call_unknown(const Expr& call);
  Object unknown_result(const Annotation& type, const Node& call);
  std::vector<int64_t> inplace_indices(const Expr& call, size_t position);
  Object traced(const Expr& expr, Object result, bool is_replaceable);
  void trace_argument(const Expr& site, const Expr& argument, const Object& value);

  void set_origin(std::string label, Position at);
  InlinedCall& frame() { return frames_.back(); }
  const InlinedCall& frame() const { return frames_.back(); }

  const Module& module_;
  const std::vector<Tensor>& constants_;
  Trace* trace_;
  Builder builder_;
  std::unordered_map<std::string_view, const Function*> functions_;
  std::vector<InlinedCall> frames_;
  std::unordered_set<int32_t> named_;
  std::unordered_set<int32_t> opaque_;  ///< Results of external calls whose type is not known.
  std::map<std::string, std::vector<Tensor>> metadata_;
  std::map<const Statement*, Object> globals_;
  int depth_ = 0;
  int64_t steps_ = 0;
  int64_t inlined_calls_ = 0;
};

}  // namespace insitu::relax

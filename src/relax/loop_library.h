#pragma once

#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "relax/syntax.h"
#include "relax/tir/writer.h"

namespace insitu::relax {

/// Hands out identifiers that are not yet in use.
class NamePool {
 public:
  NamePool();
  void reserve(const std::string& name) { taken_.insert(name); }
  /// As close to `wish` as is allowed.
  std::string fresh(std::string_view wish);

 private:
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, size_t> suffixes_;
};

/// An expression or a statement that is printed just as it is given.
Expr verbatim(std::string text);
Statement verbatim_statement(std::string text);

/// How a Relax function spells a tensor, and a symbolic size.
struct Spelling {
  std::function<std::string(ValueId)> tensor;
  std::map<std::string, std::string> sizes;
  std::string module = "cls";

  std::string size(const Index& index) const;
  /// R.Tensor(...). In a signature, sizes are in quotes.
  std::string type(const TensorType& type, bool in_signature = false) const;
};

/// The loop-level functions that are added to a module, each written once.
class LoopLibrary {
 public:
  explicit LoopLibrary(const Module& module);

  /// The R.call_tir, or R.call_tir_inplace, that computes a group.
  /// `type` spells its out_ty, unless it is empty.
  std::string call(const Graph& graph, const KernelGroup& group, const Spelling& spelling,
                   std::string type = {});
  /// Adds the functions and their type variables, in a form that is only good for printing.
  void add_to(Module& module) const;

 private:
  NamePool names_;
  std::unordered_map<std::string, std::string> by_definition_;
  Statements functions_;
  size_t size_count_ = 0;
};

}  // namespace insitu::relax

#pragma once

#include <map>

#include "transform/editor.h"

namespace insitu {

/// Makes the tensors that a rewritten kernel reads. Those that follow from constants are folded,
/// and equal ones are made once.
class DerivedValues {
 public:
  explicit DerivedValues(Editor& editor) : editor_(editor) {}

  /// New nodes serve `reader`, and are appended to `before`, as in Editor::expand_kernels.
  void start(const Node& reader, std::vector<Node>& before);
  /// A load, at `axes`, of the tensor that holds `body` for each of their values. A body that is a
  /// load already comes back as it is. A stage is never shared, so that it can join its reader.
  Scalar load(const Indices& axes, const Scalar& body, const char* suffix,
              Node::Purpose purpose = Node::Purpose::None);
  /// The same, but a load is copied too.
  Scalar copy(const Indices& axes, const Scalar& body, const char* suffix, Node::Purpose purpose);

 private:
  Editor& editor_;
  const Node* reader_ = nullptr;
  std::vector<Node>* before_ = nullptr;
  std::map<Identity, ValueId> made_;
};

}  // namespace insitu

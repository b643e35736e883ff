#include "relax/annotation.h"

#include "relax/expression_parser.h"
#include "relax/literals.h"

namespace insitu::relax {
namespace {

constexpr int64_t kMaxAnnotatedRank = 64;

void read_dimensions(Annotation& type, const Expr* shape, const Expr* rank, const Module& module) {
  if (const auto given = rank != nullptr ? integer_literal(*rank) : std::nullopt) {
    if (*given > kMaxAnnotatedRank) fail("a rank is at most {}", kMaxAnnotatedRank);
    if (*given >= 0) type.rank = static_cast<size_t>(*given);
  }
  if (shape == nullptr) return;
  shape = &resolve_global(*shape, module);
  if (shape->callee() == "R.shape" && shape->items.size() == 2) shape = &shape->items[1];
  type.shape = shape;
  if (!shape->is_sequence()) return;
  if (type.rank && *type.rank != shape->items.size()) fail("ndim does not match the shape");
  type.rank = shape->items.size();
}

Annotation read_tensor_type(const Expr& expr, const Module& module) {
  Annotation type{Annotation::Kind::Tensor};
  for (const Expr& item : expr.items) {
    const bool known = item.text == "shape" || item.text == "dtype" || item.text == "ndim" ||
                       item.text == "vdevice";
    if (item.kind == Expr::Kind::Keyword && !known)
      fail("R.Tensor has no argument '{}'", item.text);
  }
  const Expr* shape = expr.argument(0, "shape");
  const Expr* dtype = expr.argument(1, "dtype");
  if (shape != nullptr && dtype == nullptr && shape->kind == Expr::Kind::String) {
    std::swap(shape, dtype);
  }
  const bool unset = dtype == nullptr || (dtype->kind == Expr::Kind::String &&
                                          (dtype->text.empty() || dtype->text == "void"));
  if (!unset) type.dtype = dtype_literal(*dtype, module);
  read_dimensions(type, shape, expr.argument(3, "ndim"), module);
  return type;
}

/// `budget` stops aliases that mention themselves.
Annotation read_type(const Expr& written, const Module& module, int& budget) {
  const Expr& expr = resolve_global(written, module);
  if (&expr != &written && --budget < 0) fail("this type is defined through too many others");
  const bool call = expr.kind == Expr::Kind::Call;
  const std::string_view name = call ? expr.callee() : expr.text;
  Annotation type;
  if (name == "R.Tensor") return read_tensor_type(expr, module);
  if (name == "R.Tuple" || expr.is_sequence()) {
    type.kind = Annotation::Kind::Tuple;
    const bool listed = call && expr.items.size() == 2 && expr.items[1].is_sequence();
    const std::vector<Expr>& items = listed ? expr.items[1].items : expr.items;
    for (size_t i = call && !listed ? 1 : 0; i < items.size(); ++i) {
      type.fields.push_back(read_type(items[i], module, budget));
    }
  } else if (name == "R.Shape") {
    type.kind = Annotation::Kind::Shape;
    read_dimensions(type, expr.argument(0, "values"), expr.argument(1, "ndim"), module);
  } else if (name == "R.Prim" || dtype_constructor(name)) {
    const Expr* dtype = expr.argument(0, "dtype");
    type.kind = Annotation::Kind::Number;
    type.dtype = dtype != nullptr ? dtype_literal(*dtype, module)
                                  : dtype_constructor(name).value_or(DType::I64);
    type.shape = expr.argument(1, "value");
  } else if (expr && name != "R.Object" && name != "R.Any" && name != "R.Callable" &&
             name != "None") {
    fail("expected a type such as R.Tensor((2, 3), \"float32\"){}{}",
         name.empty() ? "" : ", found ", name);
  }
  return type;
}

}  // namespace

Annotation read_annotation(const Expr& expr, const Module& module) {
  int budget = kMaxNesting;
  return located(module, expr.at, [&] { return read_type(expr, module, budget); });
}

}  // namespace insitu::relax

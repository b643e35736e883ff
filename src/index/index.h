#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace insitu {

struct AtomNode;
using Atom = std::shared_ptr<const AtomNode>;

/// A coefficient times a sorted, non-empty product of atoms.
struct Term {
  int64_t coefficient = 1;
  std::vector<Atom> atoms;
};

/// An immutable integer expression over symbolic sizes and loop axes: a size, a stride or an index.
///
/// It is always a simplified sum of products, so `==` is structural: true means equal at every
/// size, and false means only that this is not evident. Overflow throws Error.
class Index {
 public:
  Index(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  Index(int64_t constant, std::vector<Term> terms);
  explicit Index(const Atom& atom);

  /// A size of zero or more. Sizes are the same if their names are.
  static Index size(std::string name, std::optional<int64_t> at_most = {});
  /// A size of the compiler's own, which is none of a program's, whatever their names are.
  static Index own_size(std::string name, std::optional<int64_t> at_most = {});
  /// A new variable that ranges over [0, extent). `extent` must hold no axis.
  static Index axis(const Index& extent);

  int64_t constant_term() const { return constant_; }
  std::span<const Term> terms() const;
  bool is_constant() const { return terms_ == nullptr; }
  std::optional<int64_t> as_constant() const;
  /// The atom that this consists of, or null.
  const AtomNode* as_atom() const;
  bool is_axis() const;
  bool is_size() const;
  /// Of an axis.
  const Index& extent() const;
  /// Of a size.
  const std::string& name() const;

  /// Whether `variable`, an axis or a size, occurs here. The extents of axes are not searched.
  bool uses(const Index& variable) const;
  bool uses_axes() const;

  friend bool operator==(const Index& a, const Index& b);
  /// An arbitrary but reproducible order, for maps. It is not "less than": see `provably_less`.
  friend bool operator<(const Index& a, const Index& b);

 private:
  int64_t constant_ = 0;
  std::shared_ptr<const std::vector<Term>> terms_;
};

using Indices = std::vector<Index>;

enum class AtomKind : uint8_t { Size, Axis, FloorDiv, Mod, Min, Max };

struct AtomNode {
  AtomKind kind = AtomKind::Size;
  std::string name;                ///< Size.
  std::optional<int64_t> at_most;  ///< Size.
  bool is_own = false;             ///< Size: see Index::own_size.
  int64_t id = 0;                  ///< Axis: unique, and rising in the order of creation.
  Index left;                      ///< An axis's extent, or the first argument.
  Index right;
  bool uses_axes = false;
};

Index operator+(const Index& a, const Index& b);
Index operator-(const Index& a, const Index& b);
Index operator-(const Index& a);
Index operator*(const Index& a, const Index& b);
/// Rounds down. A symbolic divisor is taken to be positive; evaluating x / 0 gives 0.
Index floor_div(const Index& a, const Index& b);
Index ceil_div(const Index& a, const Index& b);
/// a - b * floor_div(a, b).
Index mod(const Index& a, const Index& b);
Index min(const Index& a, const Index& b);
Index max(const Index& a, const Index& b);
/// The polynomial q with q * b == a, if there is one.
std::optional<Index> exact_div(const Index& a, const Index& b);

/// True only if it holds for every value of every size and axis. False is always a safe answer.
bool provably_nonnegative(const Index& a);
inline bool provably_less(const Index& a, const Index& b) {
  return provably_nonnegative(b - a - 1);
}
inline bool provably_at_most(const Index& a, const Index& b) { return provably_nonnegative(b - a); }

/// Gives the replacement for an axis or a size, or nothing to keep it.
using Replacer = std::function<std::optional<Index>(const Index& variable)>;
/// An axis may only be replaced by something that stays within its extent wherever it is used.
/// An axis that is kept keeps its extent, even if a size in that extent is replaced.
Index substitute(const Index& a, const Replacer& replacer);
Index substitute(const Index& a, const Indices& variables, const Indices& replacements);

int64_t evaluate(const Index& a, const std::function<int64_t(const AtomNode& variable)>& value_of);

/// Each axis, or each size, that occurs in `a`, appended to `found` unless it is there already.
void collect_axes(const Index& a, Indices& found);
void collect_sizes(const Index& a, Indices& found);

/// `offset` plus the sum of each axis times its stride; neither holds one of those axes.
struct Affine {
  Index offset;
  Indices strides;
};
std::optional<Affine> as_affine(const Index& a, const Indices& axes);

Index product(const Indices& factors);
/// A new axis for each dimension.
Indices make_axes(const Indices& shape);
Indices extents_of(const Indices& axes);
/// In elements.
Indices row_major_strides(const Indices& shape);
/// The sum of each index times its stride, with quotients and remainders joined again.
Index dot(const Indices& indices, const Indices& strides);
/// The row-major position of an element, and the inverse.
Index linearize(const Indices& indices, const Indices& shape);
Indices delinearize(const Index& position, const Indices& shape);

/// `name_axis` spells an axis; without it they are spelt by id.
std::string to_string(const Index& a,
                      const std::function<std::string(const AtomNode&)>& name_axis = {});
/// "[2, n]".
std::string to_string(const Indices& list);

}  // namespace insitu

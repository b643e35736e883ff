#pragma once

#include <map>
#include <optional>

#include "transform/editor.h"

namespace insitu {

/// The number scale * (code - zero) - offset.
struct Quantized {
  Scalar code;    ///< An integer that fits a byte, signed or not.
  Scalar zero;    ///< An int32, or a float32 if it may be no whole number.
  Scalar scale;   ///< A float32, or null for 1.
  Scalar offset;  ///< A float32, or null for 0. Only `decode_with_offset` gives one.

  Quantized at(const Indices& axes, const Indices& indices) const;
  /// The same number, with `amount` added to both its code and its zero.
  Quantized shifted(int64_t amount) const;
};

/// Reads values back through the kernels that convert, centre, scale and pad them.
class Decoder {
 public:
  explicit Decoder(Editor& editor) : editor_(editor) {}

  /// Call it on each kernel node, in order.
  void learn(const Node& node);
  /// Whether the value is a constant, or is worked out element by element from constants.
  bool is_weight(ValueId value) const;
  /// The same expression over constants, in place of the weights that are worked out from them.
  Scalar expand_weights(const Scalar& x) const;
  /// An element of a float or an int32, if it has this form.
  std::optional<Quantized> decode(const Scalar& x) const;
  /// An element of a float32 weight, if it is a scaled number less an offset.
  std::optional<Quantized> decode_with_offset(const Scalar& x) const;

 private:
  struct Definition {
    Piece piece;
    bool is_weight = false;
  };

  const Definition* definition_of(const Scalar& load) const;
  std::optional<Quantized> decode_padding(const Scalar& x) const;
  std::optional<Quantized> decode_product(const Scalar& x) const;
  std::optional<Quantized> decode_difference(const Scalar& x) const;

  Editor& editor_;
  std::map<ValueId, Definition> definitions_;
};

/// `function` of `x`. Padding with a constant stays that, so that it can still be tiled apart.
Scalar through_padding(const Scalar& x, const std::function<Scalar(const Scalar&)>& function);

}  // namespace insitu

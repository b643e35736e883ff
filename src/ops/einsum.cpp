#include <algorithm>
#include <cctype>
#include <map>

#include "ops/formulas.h"
#include "ops/linear_algebra.h"

namespace insitu::ops {
namespace {

/// A letter for each dimension. Those of an ellipsis are negative, and -1 is its last.
using Labels = std::vector<int>;

struct Labelled {
  ValueId value;
  Labels labels;
};

constexpr std::string_view kEllipsis = "...";

size_t letter_count(std::string_view term) {
  return term.size() - (term.find(kEllipsis) == std::string_view::npos ? 0 : kEllipsis.size());
}

Labels parse_term(const Builder& builder, std::string_view term, size_t ellipsis_rank) {
  Labels labels;
  const size_t ellipsis = term.find(kEllipsis);
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == ellipsis) {
      for (int label = -static_cast<int>(ellipsis_rank); label < 0; ++label)
        labels.push_back(label);
      i += kEllipsis.size() - 1;
    } else if (std::isalpha(static_cast<unsigned char>(term[i])) != 0) {
      labels.push_back(term[i]);
    } else {
      builder.fail("the term '{}' may hold only letters and one ellipsis", term);
    }
  }
  return labels;
}

std::vector<Labelled> label_operands(const Builder& builder, std::string_view terms,
                                     const ValueIds& operands) {
  const size_t count = std::count(terms.begin(), terms.end(), ',') + 1;
  if (count != operands.size()) {
    builder.fail("the equation has {} terms for {} operands", count, operands.size());
  }
  std::vector<Labelled> labelled;
  for (const ValueId operand : operands) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const size_t rank = builder.rank(operand);
    labelled.push_back(
        {operand, parse_term(builder, term, rank - std::min(rank, letter_count(term)))});
    if (labelled.back().labels.size() != rank) {
      builder.fail("the term '{}' does not fit {}", term, to_string(builder.type(operand)));
    }
  }
  return labelled;
}

Labels result_labels(const Builder& builder, const std::optional<std::string>& term,
                     const std::vector<Labelled>& operands) {
  std::map<int, int> uses;
  for (const Labelled& operand : operands) {
    for (const int label : operand.labels) ++uses[label];
  }
  Labels labels;
  if (!term) {
    for (const auto& [label, count] : uses) {
      if (label < 0 || count == 1) labels.push_back(label);
    }
    return labels;
  }
  labels = parse_term(builder, *term, std::distance(uses.begin(), uses.lower_bound(0)));
  for (const int label : labels) {
    if (uses.erase(label) == 0) {
      builder.fail("the result's '{}' is repeated, or in no operand", static_cast<char>(label));
    }
  }
  return labels;
}

/// The product of one or two factors, summed over each label that is not `kept`.
Labelled contract(Builder& builder, const std::vector<Labelled>& factors, const Labels& kept) {
  std::map<int, Index> sizes;
  for (const Labelled& factor : factors) {
    for (size_t d = 0; d < factor.labels.size(); ++d) {
      Index& size = sizes.try_emplace(factor.labels[d], 1).first->second;
      size = broadcast_shapes(builder, {size}, {builder.shape(factor.value)[d]})[0];
    }
  }
  Labels order = kept;
  Indices shape;
  Indices summed;
  for (const int label : kept) shape.push_back(sizes.extract(label).mapped());
  for (const auto& [label, size] : sizes) {
    order.push_back(label);
    summed.push_back(size);
  }
  const ValueId value = builder.compute(shape, [&](const Indices& i) {
    const auto reader = [&](const Labelled& factor) {
      return [&](const Indices& k) {
        const Indices all = joined(i, k);
        Indices own;
        for (const int label : factor.labels) {
          own.push_back(all[std::find(order.begin(), order.end(), label) - order.begin()]);
        }
        return broadcast_at(builder, factor.value, own);
      };
    };
    if (factors.size() == 2) return sum_of_products(summed, reader(factors[0]), reader(factors[1]));
    return reduce(for_dtype(ScalarOp::Add, builder.dtype(factors[0].value)), summed,
                  reader(factors[0]));
  });
  return {value, kept};
}

/// The labels of operands [0, next) that a later operand or the result has too.
Labels still_needed(const std::vector<Labelled>& operands, size_t next, Labels later) {
  for (size_t i = next; i < operands.size(); ++i) {
    later.insert(later.end(), operands[i].labels.begin(), operands[i].labels.end());
  }
  Labels needed;
  for (size_t i = 0; i < next; ++i) {
    for (const int label : operands[i].labels) {
      if (std::erase(later, label) > 0) needed.push_back(label);
    }
  }
  return needed;
}

}  // namespace

ValueId einsum(Builder& builder, std::string_view equation, const ValueIds& operands) {
  require_same_dtype(builder, operands);
  std::string text(equation);
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  const std::vector<Labelled> terms = label_operands(builder, text.substr(0, arrow), operands);
  const Labels result = result_labels(
      builder, arrow == std::string::npos ? std::nullopt : std::optional(text.substr(arrow + 2)),
      terms);
  if (terms.size() == 1) return contract(builder, terms, result).value;
  Labelled partial = terms[0];
  for (size_t next = 2; next < terms.size(); ++next) {
    partial = contract(builder, {partial, terms[next - 1]}, still_needed(terms, next, result));
  }
  return contract(builder, {partial, terms.back()}, result).value;
}

}  // namespace insitu::ops

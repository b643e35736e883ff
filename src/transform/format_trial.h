#pragma once

#include <vector>

#include "graph/formats.h"
#include "index/index.h"

namespace insitu {

/// Asks for code that has each product in several formats, of which an input picks one at each
/// call. A search can then try any mix of formats without compiling again.
struct FormatTrial {
  /// The input's name. It holds a ProductFormat for each of `products`, and is filled up to
  /// `kMostProducts` bytes. Any further product stays float32.
  static constexpr const char* kInput = "insitu.formats";
  static constexpr int64_t kMostProducts = 1 << 14;
  /// Those beside float32, from the most exact to the least.
  static constexpr std::array kFormats = {ProductFormat::Int16, ProductFormat::Int8};

  /// One kernel's work. See WeightProduct.
  struct Use {
    Index rows;
    int64_t typical_rows = 0;
    int64_t depth = 0;
    int64_t columns_for_row = 0;
    int64_t columns = 0;
    bool is_dense_3x3 = false;
  };
  struct Product {
    FormatChoice choice;
    std::vector<Use> uses;
  };

  std::vector<Product> products;  ///< Each compile appends those that are new.
};

}  // namespace insitu

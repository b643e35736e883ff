#pragma once

#include "transform/optimize.h"

/// The pure passes, each in the file of its name. Leaving a kernel as it is is always correct.
namespace insitu::passes {

/// Folds constants, and reads through copies to their sources.
///
///   t = copy a[j, i];  c = t[i, j] * (2 + 1)   =>   c = a[j, i] * 3
///
/// A large copy of a constant stays, so that `pack` reads the original. So does a widening of
/// weights, for `narrow_products`.
void simplify(Graph& graph, const OptimizeOptions& options);

/// Keeps one of each set of equal constants, and of equal kernels with equal operands.
///
///   a = exp x;  b = exp x;  c = a + b   =>   a = exp x;  c = a + a
void merge(Graph& graph, const OptimizeOptions& options);

/// Computes only the position that is read, as where a classifier takes a transformer's first
/// token.
///
///   y[i, j] = sum(x[i, k] * w[k, j]);  z[j] = y[0, j]   =>   y[0, j] = sum(x[0, k] * w[k, j])
void skip_unread(Graph& graph, const OptimizeOptions& options);

/// Rounds the weights of products and embeddings, as the options `precision` and `weight_bits` ask.
///
///   w = constant   =>   w = (codes[j, k] - 8) * scales[k / 32, j]
void round_weights(Graph& graph, const OptimizeOptions& options);

/// Lets products and lookups read narrow numbers as they are stored, and multiplies quantised
/// operands as integers. Then it folds the widenings that are left.
///
///   sum((x - z) * s * (w * t))   =>   (sum(x * w) - z * sum(w)) * (s * t)
void narrow_products(Graph& graph, const OptimizeOptions& options);

/// Dequantises in each reader, and quantises each part of a join, so that no float lies between.
///
///   f = x * s;  y = round(concat(f, g) / t)   =>   y = concat(round(x * s / t), round(g / t))
void keep_bytes(Graph& graph, const OptimizeOptions& options);

/// Where much of a convolution meets only padding, computes each tap over just the data.
///
///   y[i] = sum(padded[i + 12 t, c] * w[t, c])   =>   y[i] = y0[i - 12] + y1[i] + y2[i]
void skip_padding(Graph& graph, const OptimizeOptions& options);

/// Moves an expression into its only reader, where no element is then computed twice.
///
///   s = sum(a[i, k] * b[k, j]);  r = max(s[i, j], 0)   =>   r = max(sum(a[i, k] * b[k, j]), 0)
void fuse(Graph& graph, const OptimizeOptions& options);

/// Moves the scale by which a product is quantised again into the constants of its epilogue.
///
///   round((sum * s[j] + b[j]) * 4)   =>   round(sum * s4[j] + b4[j])
void fold_requantization(Graph& graph, const OptimizeOptions& options);

/// Scales a product in place of a factor that is stored anyway, as a cache of keys is.
///
///   t = k * c;  s = sum(q[i, d] * t[j, d])   =>   s = sum(q[i, d] * k[j, d]) * c
void hoist_scales(Graph& graph, const OptimizeOptions& options);

/// Moves a product with weights ahead of the linear steps that make its data, where that leaves
/// less to multiply: ahead of an enlargement, into each part of a concat, and into earlier weights.
///
///   u[i, c] = x[i / 2, c];  y = sum[c](u[i, c] * w[c, o])   =>   p = sum[c](x * w);  y = p[i / 2,
///   o]
void project_first(Graph& graph, const OptimizeOptions& options);

/// Gives heads that share their keys and values an axis of their own, so that they are the rows of
/// one register tile, which loads each key once.
///
///   s[h, j] = sum(q[h, d] * k[h / 3, j, d])   =>   s[g, m, j] = sum(q[3 g + m, d] * k[g, j, d])
void split_heads(Graph& graph, const OptimizeOptions& options);

/// Divides a product with a softmax by the softmax's total afterwards, which saves a pass and
/// lets the softmax run along with the product.
///
///   sum(e[i, k] / t[i] * v[k, j])   =>   sum(e[i, k] * v[k, j]) / t[i]
///
/// The powers e are divided by their count, so that the product stays as finite as it was.
void defer_division(Graph& graph, const OptimizeOptions& options);

/// Pools the data of a pointwise convolution or a matrix product, in place of its results.
///
///   sum[r](sum[c](x[2 i + r, c] * w[c, o]))   =>   p[i, c] = sum[r](x[2 i + r, c]);  sum[c](p * w)
void pool_first(Graph& graph, const OptimizeOptions& options);

/// Orders each value's dimensions, and each reduction's axes, so that loops run along memory.
///
///   y[n, o, h, w] = sum(x[n, c, h + r, w + s] * ...)   =>   y[n, h, w, o] = sum(x[n, h + r, w + s,
///   c] * ...)
void layout(Graph& graph, const OptimizeOptions& options);

/// Multiplies data and weights as integers, where the options ask for that. Each column of the
/// weights has a step of its own, and so has each row of the data, which the call works out.
///
///   sum(x[i, k] * w[k, j])   =>   s = step(x[i]);  q = round(x / s);  sum(q * codes) * t[j] * s[i]
void integer_products(Graph& graph, const OptimizeOptions& options);

/// Reduces in two steps where one would leave threads or lanes idle.
///
///   m[c] = sum(x[h, w, c])   =>   p[h, c] = sum(x[h, w, c]);  m[c] = sum(p[h, c])
void split_reductions(Graph& graph, const OptimizeOptions& options);

/// Computes 3x3 convolutions on tiles, with a quarter to a half of the multiplications.
///
///   y = conv(x, w)   =>   v = B' x B;  m = sum(v * (G w G'));  y = A' m A
///
/// A tile of floats that holds a NaN, an infinity or an outlier falls back on the direct sum.
/// Transformed weights are larger, so they are stored only while all stay within 1.5 times the
/// model's, or within 2 MiB more. Each call transforms the others. Bytes are always transformed by
/// the call, exactly, where the CPU multiplies them as int16.
void winograd(Graph& graph, const OptimizeOptions& options);

/// Cuts a sum of narrow products into the fields that one instruction takes, and gives the data the
/// type that it needs.
///
///   sum[k < 64](x[k] * w[k])   =>   sum[k < 16, f < 4](x[4 k + f] * w[4 k + f])
void dot_products(Graph& graph, const OptimizeOptions& options);

/// Copies the operand that a register tile loads as vectors into panels, in the order of use.
///
///   sum(a[i, k] * w[k, j])   =>   sum(a[i, k] * p[j / 16, k, j % 16])
///
/// Weights are copied now; other operands get a kernel that copies them.
void pack(Graph& graph, const OptimizeOptions& options);

/// Computes only the slice that is read, where a size that comes from data chooses it.
///
///   y[e, j] = sum(x[k] * w[e, k, j]);  z[j] = y[n, j]   =>   y[0, j] = sum(x[k] * w[n, k, j])
///
/// It follows `pack`, so that the weights of all of a mixture's experts are packed by then.
void crop(Graph& graph, const OptimizeOptions& options);

/// Scales the weights of a product by a power of two, if any is subnormal. Some CPUs take a hundred
/// times as long to multiply by such a number, and weight decay leaves many in trained models.
///
///   sum(x * w)   =>   s = sum(x * (w * 2^40));  s * 2^-40, or else sum(x * w) if s is not finite
void scale_weights(Graph& graph, const OptimizeOptions& options);

}  // namespace insitu::passes

#pragma once

#include <stdexcept>

#include "support/error.h"
#include "tile/program.h"

/// The tile checker's proofs about one statement, which need no knowledge of those before it.
namespace insitu::check {

struct Unproved : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename... Args>
void prove(bool holds, fmt::format_string<Args...> claim, Args&&... args) {
  if (!holds) throw Unproved(fmt::vformat(claim, fmt::make_format_args(args...)));
}

/// Whether `outer` holds all of `inner` that is within a dimension of this extent.
bool covers(const tile::Range& outer, const tile::Range& inner, const Index& dimension);
/// Whether the window holds each element of the stage that the load may read, while `axes` are at
/// these `values`.
bool holds_load(const tile::Box& window, const Stage& stage, const ScalarNode& load,
                const Indices& axes, const Indices& values);
/// For each range, an index that takes every value in it.
Indices any_point(const tile::Box& box, const Indices& axes);

/// Each axis has one loop, and those of sequential axes are plain and in order. The lanes and the
/// register tile are ones that lowering can write, and each dot product gives its sum exactly.
void check_nest(const tile::LoopNest& nest, const Piece& piece, const tile::Box& box);
/// The leaves stay among the piece's points, cover them, and take the right side of a guard.
void check_leaves(const std::vector<tile::Leaf>& leaves, const Piece& piece, const tile::Box& box);

/// For each stage, the position of the axis that all of its readers index with exactly `axis`.
std::vector<std::optional<size_t>> follow_axis(const Kernel& kernel, const Index& axis);

}  // namespace insitu::check

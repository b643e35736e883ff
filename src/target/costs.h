#pragma once

#include <string_view>

namespace insitu {

/// What the cost model knows of a CPU's speed. Times are in cycles of one core, and bandwidths in
/// bytes a cycle. bench/hardware/fit.py measures the first group and fits the second, on generated
/// layers. The defaults serve any CPU that has no row of its own in target/cpus.cpp.
struct Costs {
  double vector_ports = 2;  ///< The vector operations that can start in each cycle.
  double load_ports = 2;
  double product_latency = 4;
  double loop_exit_cycles = 16;  ///< A mispredicted branch, as at the end of a reduction.
  /// What a core gets from the shared cache and from memory, if it does nothing but wait for them.
  double shared_cache_limit = 17;
  double memory_limit = 3;

  /// Loads are never quite free, even where the arithmetic is the limit. They cost more where a
  /// product and its addition are two instructions.
  double cycles_beside_load = 0.05;
  double cycles_beside_load_in_pairs = 0.3;
  /// What a fetch costs beside arithmetic, which hides most of it: from the private cache, from the
  /// shared one, and of bytes that are new to a thread.
  double private_cache_bandwidth = 48;
  double shared_cache_bandwidth = 64;
  double first_fetch_bandwidth = 16;
  /// The share of a core's time in which it can fetch at the limits above without waiting.
  double hidden_fetch_share = 0.125;
  /// A tile starts to lose what it fetched once it touches this share of the private cache.
  double usable_cache_share = 0.6;
  double tile_cycles = 200;     ///< Starting a tile.
  double wake_cycles = 1500;    ///< Waking the other threads.
  double launch_cycles = 2000;  ///< One more kernel.
  /// Threads never run at quite one pace, so this share of a tile is spent waiting for the last.
  double trailing_share = 0.15;
  double keys_in_chunk = 128;  ///< Of attention, whose scores a tile holds for one chunk.
  /// In multiply-adds: transforming an element for Winograd's method, fetching a weight from
  /// memory, and transforming a weight in the call.
  double transform_cost = 14;
  double weight_fetch_cost = 14;
  double weight_transform_cost = 4;
  /// What each multiply-add of Winograd's small products costs, and each of a direct convolution.
  double transformed_product_factor = 1.15;
  double direct_product_factor = 0.85;

  /// Applies settings such as "tile_cycles=300,load_ports=3". Throws Error for any other text.
  void change(std::string_view settings);
};

}  // namespace insitu

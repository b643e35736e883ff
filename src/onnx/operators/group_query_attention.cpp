#include "onnx/operators/heads.h"
#include "onnx/table.h"
#include "onnx/values.h"
#include "ops/attention.h"
#include "ops/creation.h"
#include "ops/indexing.h"
#include "ops/movement.h"

// The attention of every decoder that onnxruntime-genai exports for a CPU.
namespace insitu::onnx {
namespace {

class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(Call& call)
      : call_(call), builder_(call.builder()), window_(call.integer("local_window_size", -1)) {
    const int64_t query_heads = call.positive("num_heads");
    const int64_t key_heads = call.positive("kv_num_heads");
    if (call.has_input(1)) {
      for (size_t i = 0; i < 3; ++i)
        heads_.push_back(
            split_heads(builder_, call.float_input(i), i == 0 ? query_heads : key_heads));
    } else {
      const ValueId packed =
          split_heads(builder_, call.float_input(0), query_heads + 2 * key_heads);
      heads_ = ops::split(builder_, packed, 1, {query_heads, key_heads, key_heads});
    }
    queries_ = builder_.shape(heads_[0])[2];
    fresh_ = builder_.shape(heads_[1])[2];
    has_past_ = call.has_input(3) || call.has_input(4);
    if (has_past_) past_ = builder_.shape(call.input(3, 4))[2];
  }

  Items import() {
    read_unused_options();
    if (!call_.flag("sliding_window_cache")) return with_whole_cache();
    if (window_ <= 0 || !has_past_)
      call_.fail("sliding_window_cache needs a local_window_size and a past");
    builder_.require_equal(fresh_, queries_, "the key must be as long as the query");
    const bool is_carried = call_.surroundings().has_state() && past_.is_size();
    return is_carried ? with_sliding_state() : with_window_buffer();
  }

 private:
  /// Exporters write out the attributes that they leave at their defaults.
  void read_unused_options() {
    call_.require_default("qk_output", 0);
    for (const char* name : {"k_quant_type", "v_quant_type"}) call_.choice(name, {"NONE"});
    // These concern only a quantised cache, and inputs that are refused.
    for (const char* name :
         {"kv_cache_bit_width", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"}) {
      call_.ignore(name);
    }
    // Without `do_rotary`, the tables and the positions are allowed, and have no effect.
    for (const size_t position : {7, 8, 9}) call_.item(position);
    call_.ignore("rotary_interleaved");
  }

  /// The cache holds the whole text.
  Items with_whole_cache() {
    // A layer that shares another's cache brings no keys: those of its queries are there already.
    builder_.require_equal(min(fresh_, max(queries_ - fresh_, fresh_ - queries_)), 0,
                           "the key must be as long as the query, or empty");
    const Index total = past_ + fresh_;
    require_unpadded(equal(stated_total(), index_value(total)),
                     "padded batches, and caches with room to spare, are not supported");
    builder_.require_at_most(queries_, total, "each query must have its own key");
    rotate(index_value(total - queries_));
    for (size_t i = 1; has_past_ && i < 3; ++i)
      heads_[i] = ops::concat(builder_, {call_.input(i + 2), heads_[i]}, 2);
    return {attend(heads_[1], heads_[2], call_.optional_input(10)), heads_[1], heads_[2]};
  }

  /// The cache starts empty, and grows until it holds a window.
  Items with_sliding_state() {
    const Scalar earlier = stated_total() - index_value(queries_);
    require_unpadded(equal(min(earlier, index_value(window_)), index_value(past_)),
                     "the batch must have no padding, and the state must hold its last window");
    rotate(earlier);
    const ops::ExtendedCache keys = ops::extend_cache(builder_, call_.input(3), heads_[1], window_);
    const ops::ExtendedCache values =
        ops::extend_cache(builder_, call_.input(4), heads_[2], window_);
    for (const ValueId whole : {keys.whole, values.whole}) call_.surroundings().keep_rounded(whole);
    return {attend(keys.whole, values.whole, resident_bias(past_ + fresh_)), keys.kept,
            values.kept};
  }

  /// The cache is a buffer that starts with the latest keys. When it is full, all of them go at
  /// once that the next query does not see.
  Items with_window_buffer() {
    builder_.require_at_most(window_, past_, "the cache must have room for a window");
    const Scalar earlier = stated_total() - index_value(queries_);
    require_unpadded(less_equal(index_value(0), earlier), "padded batches are not supported");
    rotate(earlier);
    const auto resident = [&](const Scalar& total) {
      const Scalar evicted = index_value(past_ - window_ + 1);
      const Scalar rounds = max(total - index_value(window_), index_value(0)) / evicted;
      return as_size(builder_, total - evicted * rounds, past_);
    };
    const Index before = resident(earlier);
    const Index after = resident(stated_total());
    builder_.require_at_most(before, past_, "the resident keys must fit the cache");
    builder_.require_at_most(after, before + fresh_, "a step adds only its own keys");
    Items presents;
    for (size_t i = 1; i < 3; ++i) {
      const Indices& shape = builder_.shape(call_.input(i + 2, 4));
      ops::same_size(builder_, shape[2], past_, "the lengths of the two caches");
      const ValueId held = ops::crop(builder_, call_.input(i + 2),
                                     {{0, shape[0]}, {0, shape[1]}, {0, before}, {0, shape[3]}});
      heads_[i] = ops::concat(builder_, {held, heads_[i]}, 2);
      const Indices buffer = ops::replaced(builder_.shape(heads_[i]), 2, past_);
      presents.emplace_back(builder_.compute(buffer, [&](const Indices& at) {
        const Index row = before + fresh_ - after + at[2];
        return guard(in_range(row, 0, before + fresh_),
                     builder_.at(heads_[i], ops::replaced(at, 2, row)),
                     number(builder_.dtype(held), 0));
      }));
    }
    return {attend(heads_[1], heads_[2], resident_bias(before + fresh_)), presents[0], presents[1]};
  }

  Scalar stated_total() { return cast(DType::I64, call_.scalar(6)); }

  /// Each call fails unless `condition` holds and every entry of the batch has the stated length.
  void require_unpadded(const Scalar& condition, const char* message) {
    const ValueId lasts = call_.integer_input(5);
    const Scalar short_entries =
        reduce(ScalarOp::Add, builder_.shape(lasts), [&](const Indices& i) {
          const Scalar length = cast(DType::I64, builder_.at(lasts, i)) + index_value(1);
          return cast(DType::I64, ~equal(length, stated_total()));
        });
    const Scalar wrong = min(short_entries + cast(DType::I64, ~condition), index_value(1));
    builder_.require_equal(as_size(builder_, wrong, 1), 0, message);
  }

  /// The columns of the bias for the last `keys` positions of the text.
  std::optional<ValueId> resident_bias(const Index& keys) {
    if (!call_.has_input(10)) return std::nullopt;
    const Indices& shape = builder_.shape(call_.input(10, 4));
    const Index total = as_size(builder_, stated_total());
    builder_.require_at_most(keys, total, "the cache cannot be longer than the text");
    builder_.require_at_most(total, shape[3], "the bias needs a column for each position");
    return ops::crop(builder_, call_.input(10),
                     {{0, shape[0]}, {0, shape[1]}, {0, shape[2]}, {total - keys, keys}});
  }

  /// The rotary positions of the queries, which come after `earlier` tokens.
  ValueId query_positions(const Scalar& earlier) {
    if (!call_.has_input(9)) return positions_from(builder_, earlier, queries_);
    const ValueId given = call_.input(9, 2);
    builder_.require_at_most(queries_, builder_.shape(given)[1], "each query needs a position");
    // Of a first prompt's positions, the operator is defined to read only the first.
    return builder_.compute({builder_.shape(given)[0], queries_}, [&](const Indices& i) {
      return select(equal(earlier, index_value(0)),
                    cast(DType::I64, builder_.at(given, {0, 0})) + index_value(i[1]),
                    cast(DType::I64, builder_.at(given, i)));
    });
  }

  void rotate(const Scalar& earlier) {
    if (!call_.flag("do_rotary")) return;
    const ValueId positions = query_positions(earlier);
    const ValueId cosines = ops::take(builder_, call_.input(7, 2), positions, 0);
    const ValueId sines = ops::take(builder_, call_.input(8, 2), positions, 0);
    for (size_t i = 0; i < 2; ++i) {
      const auto leading = [&](ValueId angles) {
        if (i == 0 || fresh_ == queries_) return angles;
        return ops::slice(builder_, angles, {{1, 0, fresh_}});
      };
      heads_[i] = rotate_pairs(builder_, heads_[i], leading(cosines), leading(sines),
                               call_.flag("rotary_interleaved"));
    }
  }

  /// The queries are at the last positions of the keys.
  ValueId attend(ValueId keys, ValueId values, std::optional<ValueId> bias) {
    ops::Attention options{.softcap = call_.real("softcap", 0),
                           .mask = bias,
                           .sinks = call_.optional_input(11),
                           .zero_masked_rows = true};
    if (const double scale = call_.real("scale", 0); scale != 0) options.scale = scale;
    if (call_.flag("causal", true)) {
      options.causal_offset = builder_.shape(keys)[2] - queries_;
    } else if (window_ >= 0) {
      call_.fail("a local_window_size needs causal attention");
    }
    if (window_ >= 0) options.window = window_;
    if (call_.integer("smooth_softmax", 0) == 1 && !options.sinks)
      options.sinks = ops::full(builder_, {builder_.shape(heads_[0])[1]}, number(DType::F32, 0));
    return merge_heads(builder_, ops::attention(builder_, heads_[0], keys, values, options).result);
  }

  Call& call_;
  Builder& builder_;
  int64_t window_;  ///< Negative for none.
  ValueIds heads_;  ///< The query, the key and the value.
  Index queries_;
  Index fresh_;  ///< How many keys the call brings.
  bool has_past_ = false;
  Index past_;  ///< The length of the cache that it is given.
};

}  // namespace

void add_group_query_attention(OperatorTable& table) {
  table
      .add("com.microsoft.GroupQueryAttention",
           [](Call& call) { return GroupQueryAttention(call).import(); })
      .limits =
      "A call with a padded batch fails, and so does one whose cache has room to spare, unless "
      "that is a `sliding_window_cache`. No quantised cache, no norms and no `qk_output`.";
}

}  // namespace insitu::onnx

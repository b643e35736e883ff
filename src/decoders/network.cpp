#include "decoders/network.h"

#include <cmath>
#include <cstring>

#include "decoders/weights.h"
#include "ops/attention.h"
#include "ops/elementwise.h"
#include "ops/heads.h"
#include "ops/linear_algebra.h"
#include "ops/mixture.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/quantization.h"
#include "ops/reduction.h"

namespace insitu::decoders {
namespace {

/// A product with blocks of codes rounds its data to bytes, with a scale for each so many.
constexpr int64_t kDataBlock = 32;

/// A part of a decoder, by its name in each format.
struct Part {
  const char* checkpoint;
  const char* gguf;
};

constexpr Part kEmbeddings{"model.embed_tokens", "token_embd"};
constexpr Part kLastNorm{"model.norm", "output_norm"};
constexpr Part kOutput{"lm_head", "output"};
// The rest belong to a layer.
constexpr Part kAttentionNorm{"input_layernorm", "attn_norm"};
constexpr Part kQuery{"self_attn.q_proj", "attn_q"};
constexpr Part kKey{"self_attn.k_proj", "attn_k"};
constexpr Part kValue{"self_attn.v_proj", "attn_v"};
constexpr Part kQueryKeyValue{"self_attn.qkv_proj", "attn_qkv"};
constexpr Part kQueryNorm{"self_attn.q_norm", "attn_q_norm"};
constexpr Part kKeyNorm{"self_attn.k_norm", "attn_k_norm"};
constexpr Part kAttentionOutput{"self_attn.o_proj", "attn_output"};
constexpr Part kFeedForwardNorm{"post_attention_layernorm", "ffn_norm"};
constexpr Part kGate{"mlp.gate_proj", "ffn_gate"};
constexpr Part kUp{"mlp.up_proj", "ffn_up"};
constexpr Part kGateAndUp{"mlp.gate_up_proj", "ffn_up"};
constexpr Part kDown{"mlp.down_proj", "ffn_down"};
constexpr Part kGemmaAfterAttention{"post_attention_layernorm", "post_attention_norm"};
constexpr Part kGemmaBeforeFeedForward{"pre_feedforward_layernorm", "ffn_norm"};
constexpr Part kGemmaAfterFeedForward{"post_feedforward_layernorm", "post_ffw_norm"};
constexpr Part kRouter{"mlp.gate", "ffn_gate_inp"};
// A checkpoint has these within "mlp.experts".
constexpr Part kExpertGates{"gate_proj", "ffn_gate_exps"};
constexpr Part kExpertUps{"up_proj", "ffn_up_exps"};
constexpr Part kExpertGatesAndUps{"gate_up_proj", "ffn_gate_up_exps"};
constexpr Part kExpertDowns{"down_proj", "ffn_down_exps"};

/// A window that holds the model's longest text hides nothing.
std::optional<int64_t> window_of(const Settings& settings, size_t layer) {
  const std::optional<int64_t> window = settings.layers[layer].window;
  return window && *window < settings.positions ? window : std::nullopt;
}

/// The first layer whose cache keeps the whole text, so that its length gives the positions.
std::optional<size_t> first_whole_cache(const Settings& settings) {
  for (size_t layer = 0; layer < settings.layers.size(); ++layer) {
    if (!window_of(settings, layer)) return layer;
  }
  return std::nullopt;
}

/// The cosines and the sines for each new token: [batch or 1, sequence, pairs].
struct Angles {
  ValueId cosines;
  ValueId sines;
};

class NetworkBuilder {
 public:
  NetworkBuilder(const Model& model, const ImportOptions& options)
      : settings_(model.settings),
        architecture_(*settings_.architecture),
        is_gguf_(model.is_gguf),
        builder_(options),
        weights_(builder_, model.tensors) {}

  Graph build() {
    const ModelInterface interface = interface_of(settings_);
    for (const ModelInterface::Value& port : interface.inputs) inputs_.push_back(input(port));
    // Of two tied matrices, a checkpoint may have kept either.
    const bool keeps_output = settings_.ties_embeddings && !is_gguf_ &&
                              !weights_.has(name_of(kEmbeddings)) && weights_.has(name_of(kOutput));
    const Part& embeddings = keeps_output ? kOutput : kEmbeddings;
    enter(embeddings, "embedding");
    const Weight table = weights_.get(name_of(embeddings), {settings_.vocabulary, settings_.width});
    ValueId x = embed(table.value);
    builder_.set_origin("rotary", {});
    const ValueId places = positions();
    const Angles angles = angles_of(settings_.rotary, places);
    const Angles local =
        settings_.local_rotary ? angles_of(*settings_.local_rotary, places) : angles;
    for (size_t number = 0; number < settings_.layers.size(); ++number) {
      prefix_ = fmt::format("{}.{}.", is_gguf_ ? "blk" : "model.layers", number);
      x = layer(x, number, settings_.layers[number].window ? local : angles);
    }
    prefix_.clear();
    outputs_.insert(outputs_.begin(), logits(x, table));
    weights_.require_all_used();
    std::vector<std::string> names;
    for (const ModelInterface::Value& port : interface.outputs) names.push_back(port.name);
    return builder_.finish(outputs_, names);
  }

 private:
  std::string stem_of(const Part& part) const {
    return prefix_ + (is_gguf_ ? part.gguf : part.checkpoint);
  }
  std::string name_of(const Part& part) const { return stem_of(part) + ".weight"; }
  void enter(const Part& part, const char* label) {
    builder_.set_origin(label, {.node = stem_of(part)});
  }

  ValueId input(const ModelInterface::Value& port) {
    TensorType type{*dtype_named(port.dtype)};
    for (const auto& [extent, name] : port.shape)
      type.shape.push_back(name.empty() ? Index(extent) : builder_.input_size(name));
    return builder_.input(port.name, type);
  }

  ValueId vector_of(const std::string& name, int64_t length) {
    return ops::cast(builder_, weights_.get(name, {length}).value, DType::F32);
  }

  ValueId constant_of(const std::vector<float>& numbers) {
    const Tensor tensor = Tensor::allocate(DType::F32, {std::ssize(numbers)});
    std::memcpy(tensor.data, numbers.data(), tensor.byte_count());
    return builder_.constant(tensor);
  }

  ValueId add(ValueId a, ValueId b) { return ops::binary(builder_, ScalarOp::Add, a, b); }

  ValueId embed(ValueId table) {
    const Indices shape = ops::joined(builder_.shape(inputs_[0]), {settings_.width});
    const ValueId rows = builder_.compute(shape, [&](const Indices& i) {
      return lookup(builder_.at(inputs_[0], {i[0], i[1]}), settings_.vocabulary,
                    [&](const Index& row) { return ops::widen(builder_.at(table, {row, i[2]})); });
    });
    if (!architecture_.has_gemma_norms) return rows;
    const Scalar gain = number(DType::F32, std::sqrt(static_cast<double>(settings_.width)));
    return ops::elementwise(builder_, rows, [&](const Scalar& x) { return x * gain; });
  }

  /// Of the new tokens: int64[batch or 1, sequence].
  ValueId positions() {
    const std::optional<size_t> layer = first_whole_cache(settings_);
    if (!layer) return inputs_.back();
    const Index past = builder_.shape(inputs_[2 * *layer + 1])[2];
    return builder_.compute({1, builder_.shape(inputs_[0])[1]},
                            [&](const Indices& i) { return index_value(past + i[1]); });
  }

  /// Each call works out its own angles, so no table grows with the model's longest text.
  Angles angles_of(const Rotary& rotary, ValueId positions) {
    const ValueId usual = constant_of(rotary.frequencies);
    std::optional<ValueId> for_long;
    ValueId last;
    if (!rotary.long_frequencies.empty()) {
      for_long = constant_of(rotary.long_frequencies);
      last = ops::reduce(builder_, ScalarOp::Max, positions, {{1}});
    }
    const Indices shape = ops::joined(builder_.shape(positions), builder_.shape(usual));
    const auto wave = [&](ScalarOp op) {
      return builder_.compute(shape, [&](const Indices& i) {
        Scalar frequency = builder_.at(usual, {i[2]});
        if (for_long) {
          frequency = select(less(builder_.at(last, {i[0]}), index_value(rotary.switch_length)),
                             frequency, builder_.at(*for_long, {i[2]}));
        }
        const Scalar angle = cast(DType::F32, builder_.at(positions, {i[0], i[1]})) * frequency;
        return unary(op, angle) * number(DType::F32, rotary.gain);
      });
    };
    return {wave(ScalarOp::Cos), wave(ScalarOp::Sin)};
  }

  ValueId norm(ValueId x, const Part& part) {
    enter(part, "rms_norm");
    ValueId gains = vector_of(name_of(part), builder_.shape(x).back().constant_term());
    if (architecture_.has_gemma_norms && !is_gguf_)
      gains =
          ops::elementwise(builder_, gains, [](const Scalar& g) { return g + ops::like(g, 1); });
    return ops::rms_norm(builder_, x, {-1}, {.scale = gains, .epsilon = settings_.epsilon});
  }

  ValueId data_for(ValueId x, const Weight& matrix) {
    return matrix.has_blocks ? ops::rounded_to_bytes(builder_, x, kDataBlock) : x;
  }

  ValueId multiply(ValueId x, const Weight& matrix) {
    return ops::matmul(builder_, data_for(x, matrix), matrix.value,
                       {.transpose_b = true, .dtype = DType::F32});
  }

  ValueId linear(ValueId x, const Part& part, int64_t width, bool has_bias) {
    enter(part, "linear");
    const ValueId y =
        multiply(x, weights_.get(name_of(part), {width, builder_.shape(x).back().constant_term()}));
    const std::string bias = stem_of(part) + ".bias";
    return (is_gguf_ ? weights_.has(bias) : has_bias) ? add(y, vector_of(bias, width)) : y;
  }

  /// The query, the key and the value, each as [batch, heads, sequence, depth].
  ValueIds project_heads(ValueId x) {
    const bool has_bias = settings_.has_attention_bias || architecture_.has_qkv_bias;
    const auto heads = [&](const Part& part, int64_t count) {
      return ops::split_heads(builder_, linear(x, part, count * settings_.head_depth, has_bias),
                              count);
    };
    const int64_t queries = settings_.heads;
    const int64_t keys = settings_.key_heads;
    if (weights_.has(name_of(kQueryKeyValue)))
      return ops::split(builder_, heads(kQueryKeyValue, queries + 2 * keys), 1,
                        {queries, keys, keys});
    return {heads(kQuery, queries), heads(kKey, keys), heads(kValue, keys)};
  }

  ValueId attend(ValueId x, size_t number, const Angles& angles) {
    ValueIds heads = project_heads(x);
    if (architecture_.normalizes_heads) {
      heads[0] = norm(heads[0], kQueryNorm);
      heads[1] = norm(heads[1], kKeyNorm);
    }
    enter({"self_attn", "attn"}, "attention");
    for (const size_t i : {0, 1}) {
      heads[i] = ops::rotate_pairs(builder_, heads[i], angles.cosines, angles.sines,
                                   is_gguf_ && architecture_.gguf_interleaves);
    }
    const std::optional<int64_t> window = window_of(settings_, number);
    for (const size_t i : {1, 2}) {
      const ops::ExtendedCache cache =
          ops::extend_cache(builder_, inputs_[2 * number + i], heads[i], window);
      heads[i] = cache.whole;
      outputs_.push_back(cache.kept);
    }
    const ops::Attention options{.scale = settings_.score_scale,
                                 .softcap = settings_.score_cap,
                                 .causal_offset = builder_.shape(inputs_[2 * number + 1])[2],
                                 .window = window};
    const ValueId seen = ops::attention(builder_, heads[0], heads[1], heads[2], options).result;
    return linear(ops::merge_heads(builder_, seen), kAttentionOutput, settings_.width,
                  settings_.has_attention_bias);
  }

  ValueId gated(ValueId gate, ValueId up) {
    return ops::elementwise(builder_, gate, up, [&](const Scalar& g, const Scalar& u) {
      return settings_.activation(g) * u;
    });
  }

  ValueId feed_forward(ValueId x) {
    const int64_t hidden = settings_.hidden;
    const bool has_bias = settings_.has_feed_forward_bias;
    const ValueIds halves =
        architecture_.joins_gate_and_up
            ? ops::split(builder_, linear(x, kGateAndUp, 2 * hidden, has_bias), -1,
                         {hidden, hidden})
            : ValueIds{linear(x, kGate, hidden, has_bias), linear(x, kUp, hidden, has_bias)};
    return linear(gated(halves[0], halves[1]), kDown, settings_.width, has_bias);
  }

  /// A matrix for each expert. A checkpoint may have them in one tensor, or each in its own.
  Weight expert_matrices(const Part& part, int64_t rows, int64_t columns) {
    const int64_t count = settings_.experts.count;
    const std::string whole = name_of_experts(part);
    if (is_gguf_ || weights_.has(whole)) return weights_.get(whole, {count, rows, columns});
    const auto name = [&](int64_t expert) {
      return fmt::format("{}mlp.experts.{}.{}.weight", prefix_, expert, part.checkpoint);
    };
    return weights_.stack(count, name, {rows, columns});
  }

  std::string name_of_experts(const Part& part) const {
    return is_gguf_ ? name_of(part) : prefix_ + "mlp.experts." + part.checkpoint;
  }

  ValueId mixture(ValueId x) {
    const Settings::Experts& experts = settings_.experts;
    const int64_t hidden = experts.hidden;
    const Indices& shape = builder_.shape(x);
    const ValueId tokens = ops::reshape(builder_, x, {shape[0] * shape[1], shape[2]});
    const ValueId scores = linear(tokens, kRouter, experts.count, false);
    enter({"mlp.experts", "ffn_exps"}, "mixture");
    const std::vector<Weight> firsts =
        weights_.has(name_of_experts(kExpertGatesAndUps))
            ? std::vector{expert_matrices(kExpertGatesAndUps, 2 * hidden, settings_.width)}
            : std::vector{expert_matrices(kExpertGates, hidden, settings_.width),
                          expert_matrices(kExpertUps, hidden, settings_.width)};
    const Weight downs = expert_matrices(kExpertDowns, settings_.width, hidden);
    const auto expert = [&](const Index& number, ValueId rows) {
      const auto times = [&](ValueId data, const Weight& matrices) {
        return ops::expert_product(builder_, data_for(data, matrices), matrices.value, number);
      };
      ValueIds halves;
      for (const Weight& matrices : firsts) halves.push_back(times(rows, matrices));
      if (halves.size() == 1) halves = ops::split(builder_, halves[0], -1, {hidden, hidden});
      return times(gated(halves[0], halves[1]), downs);
    };
    const ops::Routing routing = ops::route(builder_, scores, experts.chosen, experts.normalizes);
    return ops::reshape(builder_, ops::mixture(builder_, tokens, routing, experts.count, expert),
                        shape);
  }

  ValueId layer(ValueId x, size_t number, const Angles& angles) {
    const bool is_gemma = architecture_.has_gemma_norms;
    const ValueId seen = attend(norm(x, kAttentionNorm), number, angles);
    x = add(x, is_gemma ? norm(seen, kGemmaAfterAttention) : seen);
    const ValueId normed = norm(x, is_gemma ? kGemmaBeforeFeedForward : kFeedForwardNorm);
    const ValueId fed =
        settings_.layers[number].has_experts ? mixture(normed) : feed_forward(normed);
    return add(x, is_gemma ? norm(fed, kGemmaAfterFeedForward) : fed);
  }

  ValueId logits(ValueId x, const Weight& table) {
    x = norm(x, kLastNorm);
    enter(kOutput, "linear");
    x = settings_.ties_embeddings && !weights_.has(name_of(kOutput))
            ? multiply(x, table)
            : linear(x, kOutput, settings_.vocabulary, false);
    if (settings_.logit_cap == 0) return x;
    const Scalar cap = number(DType::F32, settings_.logit_cap);
    return ops::elementwise(
        builder_, x, [&](const Scalar& logit) { return cap * unary(ScalarOp::Tanh, logit / cap); });
  }

  const Settings& settings_;
  const Architecture& architecture_;
  bool is_gguf_;
  Builder builder_;
  Weights weights_;
  std::string prefix_;  ///< Of the names of the current layer's tensors.
  ValueIds inputs_;     ///< In the order of `interface_of`, as the outputs will be.
  ValueIds outputs_;
};

}  // namespace

ModelInterface interface_of(const Settings& settings) {
  using Shape = std::vector<ModelInterface::Dimension>;
  const auto port = [](std::string name, const char* dtype, Shape shape) {
    return ModelInterface::Value{std::move(name), "tensor", dtype, true, std::move(shape)};
  };
  const ModelInterface::Dimension batch{.name = "batch_size"};
  const ModelInterface::Dimension count{.name = "sequence_length"};
  const auto cache = [&](const char* length) {
    return Shape{batch, {settings.key_heads}, {.name = length}, {settings.head_depth}};
  };
  ModelInterface interface{
      .inputs = {port("input_ids", "int64", {batch, count})},
      .outputs = {port("logits", "float32", {batch, count, {settings.vocabulary}})},
      .graph_name = std::string(settings.architecture->model_type)};
  for (size_t layer = 0; layer < settings.layers.size(); ++layer) {
    const bool slides = window_of(settings, layer).has_value();
    for (const char* part : {"key", "value"}) {
      interface.inputs.push_back(
          port(fmt::format("past_key_values.{}.{}", layer, part), "float32",
               cache(slides ? "past_window_length" : "past_sequence_length")));
      interface.outputs.push_back(port(fmt::format("present.{}.{}", layer, part), "float32",
                                       cache(slides ? "window_length" : "total_sequence_length")));
    }
  }
  if (!first_whole_cache(settings))
    interface.inputs.push_back(port("position_ids", "int64", {batch, count}));
  return interface;
}

Graph build_network(const Model& model, const ImportOptions& options) {
  return NetworkBuilder(model, options).build();
}

}  // namespace insitu::decoders

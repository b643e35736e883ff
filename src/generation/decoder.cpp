#include "generation/decoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "generation/feeding.h"
#include "support/text.h"

namespace insitu::generation {
namespace {

/// Bounds the working memory of a prompt, and how long it holds up the steps of other texts.
constexpr int64_t kChunkTokens = 128;
constexpr int64_t kDefaultMaxLength = 2048;
/// The input by which a merged decoder is told whether it has caches.
constexpr const char* kBranch = "use_cache_branch";

using Declared = ModelInterface::Value;

bool declares(const PinnedSource& source, const std::string& input) {
  return std::ranges::count(source.interface().inputs, input, &Declared::name) > 0;
}

/// Each cache with its next value, where an export gives their names with "%d" for the layer.
std::vector<std::pair<std::string, std::string>> named_caches(
    const std::map<std::string, std::string>& ports, const PinnedSource& source) {
  std::vector<std::pair<std::string, std::string>> pairs;
  for (const auto& [role, pattern] : ports) {
    if (!role.starts_with("past_") || !role.ends_with("names")) continue;
    const auto next = ports.find("present_" + role.substr(role.find('_') + 1));
    for (size_t layer = 0; next != ports.end() && layer < source.interface().inputs.size();
         ++layer) {
      std::pair names(pattern, next->second);
      replace_all(names.first, "%d", std::to_string(layer));
      replace_all(names.second, "%d", std::to_string(layer));
      if (declares(source, names.first) && std::ranges::count(pairs, names) == 0)
        pairs.push_back(names);
    }
  }
  return pairs;
}

/// A cache for the branch of a merged decoder that reads none.
Tensor unused_cache(const Program::Port& port, const Program::Signature& signature,
                    const Tensors& context) {
  std::vector<int64_t> shape;
  for (const Program::Dimension& dimension : port.shape) {
    shape.push_back(shape.empty() ? 1 : std::max<int64_t>(dimension.extent, 0));
    // The keys of the encoder are as long as its states, by the name of their size.
    for (const Program::Port& other : signature.inputs) {
      if (shape.size() > 1 && dimension.extent < 0 && context.contains(other.name) &&
          other.shape.size() > 1 && other.shape[1].text == dimension.text) {
        shape.back() = context.at(other.name).shape[1];
      }
    }
  }
  return counting(port.dtype, shape, 0, 0);
}

Tensor row_of(Tensor tensor, int64_t row) {
  if (tensor.shape.empty() || tensor.shape[0] == 1) return tensor;
  tensor.data += row * tensor.strides[0];
  tensor.shape[0] = 1;
  return tensor;
}

}  // namespace

Decoder::Decoder(Export files, DecoderOptions options, Programs programs)
    : files_(std::move(files)), options_(std::move(options)) {
  nlohmann::json config = nlohmann::json::parse(files_.config);
  for (const auto& [role, name] : config["ports"].items()) {
    if (name.is_string()) ports_[role] = name;
  }
  logits_ = ports_.contains("logits") ? ports_["logits"] : "logits";
  switches_ = config.value("switches", switches_);
  const bool is_limited = config["positions"].is_number();
  const int64_t positions = is_limited ? config["positions"].get<int64_t>() : kDefaultMaxLength;
  max_length_ = options_.max_length.value_or(positions);
  if (is_limited) max_length_ = std::min(max_length_, positions);
  if (max_length_ < 2) {
    fail(ErrorCode::InvalidArgument, "a max_length of {} has no room for a prompt and a token",
         max_length_);
  }

  const bool is_merged = declares(files_.step, kBranch);
  CompileOptions step = step_options(!is_merged && !files_.first);
  if (options_.compile.state_dtype.empty() && config["state_dtype"].is_string())
    step.state_dtype = config["state_dtype"];
  CompileOptions first = options_.compile;
  first.state_dtype.clear();
  if (files_.encoder) encoder_ = compile(*files_.encoder, first, std::move(programs[2]));
  first.last_position = {logits_};
  if (is_merged) {
    first.import.known_inputs[kBranch] = counting(DType::Bool, {1}, 0, 0);
    step.import.known_inputs[kBranch] = counting(DType::Bool, {1}, 1, 0);
  }
  if (is_merged || files_.first)
    first_ = compile(files_.first.value_or(files_.step), first, std::move(programs[1]));
  step_ = compile(files_.step, step, std::move(programs[0]));

  const auto& [inputs, outputs] = step_->signature();
  const std::vector<Program::Dimension>& logits =
      outputs[find_port(outputs, logits_, "output")].shape;
  vocabulary_ = logits.empty() ? -1 : logits.back().extent;
  if (vocabulary_ < 1) fail("the decoder's output '{}' has no fixed count of tokens", logits_);
  for (const Program::Port& input : inputs) {
    if (is_token_role(role_of(input.name))) chunk_ = input.shape[1].extent == 1 ? 1 : kChunkTokens;
  }
}

std::unique_ptr<Session> Decoder::compile(const PinnedSource& source, CompileOptions options,
                                          std::vector<Program> programs) const {
  if (programs.empty())
    return std::make_unique<Session>(source, std::move(options), options_.cache);
  return std::make_unique<Session>(source, std::move(options), std::move(programs));
}

CompileOptions Decoder::step_options(bool reads_prompts) const {
  const std::vector<Declared>& inputs = files_.step.interface().inputs;
  const auto tokens = std::ranges::find_if(inputs, [&](const Declared& input) {
    return is_token_role(role_of(input.name)) && input.shape.size() == 2;
  });
  if (tokens == inputs.end())
    fail("the decoder has no input 'input_ids' of shape [batch, sequence]");
  CompileOptions options = options_.compile;
  options.carry = named_caches(ports_, files_.step);
  options.carry_caches = true;
  options.last_position = {logits_};
  options.ragged = true;
  // A decoder that was traced with one token may have no causal mask.
  for (const auto& [extent, name] : std::span(tokens->shape).first(reads_prompts ? 1 : 2)) {
    if (!name.empty()) options.import.dims.try_emplace(name, 1);
  }
  for (const Declared& input : inputs) {
    const auto mentions = [&](const char* word) {
      return input.name.find(word) != std::string::npos;
    };
    const bool is_named = std::ranges::any_of(
        options.carry, [&](const auto& pair) { return pair.first == input.name; });
    const bool is_cache =
        is_named || (input.name.starts_with("past") && !mentions("encoder") && !mentions("cross"));
    // A text's last token is never read, so each step has a row of a table of positions.
    if (is_cache && input.shape.size() > 2 && !input.shape.rbegin()[1].name.empty())
      options.import.max_dims.try_emplace(input.shape.rbegin()[1].name, max_length_ - 1);
  }
  return options;
}

std::string Decoder::role_of(const std::string& port) const {
  const auto found =
      std::ranges::find_if(ports_, [&](const auto& pair) { return pair.second == port; });
  return found == ports_.end() ? port : found->first;
}

std::vector<std::shared_ptr<const Tensors>> Decoder::encode(const std::optional<Tensors>& inputs,
                                                            size_t count) const {
  if (!encoder_) {
    if (inputs)
      fail(ErrorCode::InvalidArgument, "the model has no encoder, so it takes no encoder_inputs");
    return {count, std::make_shared<const Tensors>()};
  }
  const std::vector<Program::Port>& ports = encoder_->signature().inputs;
  if (!inputs) {
    fail(ErrorCode::MissingInput,
         "the model has an encoder, so it needs encoder_inputs: a dict of ['{}']",
         fmt::join(names_of(ports), "', '"));
  }
  Tensors given = *inputs;
  for (const Program::Port& port : ports) {
    if (port.name == "attention_mask" && given.contains("input_ids"))
      given.try_emplace(port.name, counting(port.dtype, given["input_ids"].shape, 1, 0));
    if (given.contains(port.name) && is_float(given[port.name].dtype) == is_float(port.dtype))
      given[port.name] = converted(given[port.name], port.dtype);
  }
  size_t rows = 1;
  for (const auto& [name, tensor] : given) {
    if (tensor.shape.empty() || tensor.shape[0] == 1) continue;
    rows = tensor.shape[0];
    if (rows != count)
      fail(ErrorCode::InvalidArgument, "encoder_inputs have {} rows, but there are {} prompts",
           rows, count);
  }
  // Each row is a call of its own, so that no text depends on another's sound or words.
  std::vector<std::shared_ptr<const Tensors>> contexts;
  for (size_t row = 0; row < rows; ++row) {
    Tensors own;
    for (const auto& [name, tensor] : given) own[name] = row_of(tensor, static_cast<int64_t>(row));
    BatchedCall call;
    call.variant =
        encoder_->run(as_arguments(own), call.outputs,
                      {.poison = options_.poison, .flush_subnormals = options_.flush_subnormals});
    Tensors context = as_inputs(call);
    if (own.contains("attention_mask"))
      context["encoder_attention_mask"] = own["attention_mask"].clone();
    contexts.push_back(std::make_shared<const Tensors>(std::move(context)));
  }
  contexts.resize(count, contexts[0]);
  return contexts;
}

int64_t Decoder::last_switch(int64_t length) const {
  const auto next = switches_.lower_bound(length);
  return next == switches_.begin() ? 0 : *std::prev(next);
}

int64_t Decoder::next_count(int64_t read, int64_t length) const {
  if (first_) return read == 0 ? length : 1;
  // No call may take the text for shorter than its last switch.
  const int64_t count = (std::max<int64_t>(last_switch(length) - read, 0) / chunk_ + 1) * chunk_;
  if (count > 1 && chunk_ == 1) {
    fail(ErrorCode::Unsupported,
         "a text of over {} tokens must be read in one call, but the decoder takes one token at a "
         "time; give a max_length of no more than that",
         count - 1);
  }
  return std::min(count, length - read);
}

int Decoder::group_of(const Read& read) const {
  if (first_ && read.cursor->length == 0) return 2;
  return read.tokens.size() > 1 ? 1 : 0;
}

Tensors Decoder::feed(const Session& session, const Read& read, int64_t position) const {
  const Tensors& context = *read.cursor->context;
  Tensors inputs;
  for (const Program::Port& port : session.signature().inputs) {
    if (port.carry >= 0) continue;
    std::optional<Tensor> tensor;
    if (context.contains(port.name)) {
      tensor = converted(context.at(port.name), port.dtype);
    } else if (port.name == kBranch) {
      tensor = counting(port.dtype, {1}, &session == step_.get() ? 1 : 0, 0);
    } else if (&session == first_.get() && port.name.starts_with("past")) {
      tensor = unused_cache(port, session.signature(), context);
    } else {
      tensor = input_for(role_of(port.name), port, read.tokens, position);
    }
    if (!tensor) {
      fail(ErrorCode::Unsupported, "the decoder has the input '{}', which generation cannot supply",
           port.name);
    }
    inputs[port.name] = std::move(*tensor);
  }
  return inputs;
}

Cursor Decoder::with_caches(const Tensors& encoded, const BatchedCall& call) const {
  Tensors given = as_inputs(call);
  given.insert(encoded.begin(), encoded.end());
  Tensors caches;
  Tensors context;
  for (const Program::Port& port : step_->signature().inputs) {
    if (!given.contains(port.name)) continue;
    const Tensor& tensor = given[port.name];
    // The state narrows a cache itself, and refuses a value that does not fit.
    const bool narrows =
        port.carry >= 0 && size_of(port.dtype) < size_of(tensor.dtype) && is_float(tensor.dtype);
    (port.carry >= 0 ? caches : context)[port.name] =
        narrows ? tensor : converted(tensor, port.dtype);
  }
  auto state = std::make_shared<State>(step_->executable());
  state->restore(as_arguments(caches));
  return {.state = state, .context = std::make_shared<const Tensors>(std::move(context))};
}

void Decoder::read(std::span<Read> reads) const {
  const bool starts = first_ && reads[0].cursor->length == 0;
  Session& session = starts ? *first_ : *step_;
  std::vector<Tensors> inputs;
  std::vector<std::vector<Argument>> arguments;
  std::vector<BatchedCall> calls;
  inputs.reserve(reads.size());
  int64_t position = 0;
  for (const Read& each : reads) {
    Cursor& cursor = *each.cursor;
    if (!starts && !cursor.state) cursor.state = std::make_shared<State>(step_->executable());
    position = each.follows ? position + 1 : cursor.length;
    arguments.push_back(as_arguments(inputs.emplace_back(feed(session, each, position))));
    calls.push_back({arguments.back(),
                     {.state = cursor.state.get(),
                      .poison = options_.poison,
                      .flush_subnormals = options_.flush_subnormals},
                     each.follows});
  }
  if (!starts) session.run_many(calls);
  std::vector<Cursor> started;
  // A text makes only one first call, so joined kernels would not repay their compile.
  for (size_t i = 0; starts && i < calls.size(); ++i) {
    try {
      calls[i].variant = session.run(calls[i].arguments, calls[i].outputs, calls[i].options);
      started.push_back(with_caches(*reads[i].cursor->context, calls[i]));
    } catch (const Error& error) {
      throw BatchError(i, error);
    }
  }
  for (size_t i = 0; i < reads.size(); ++i) {
    const Program& program = calls[i].variant->program();
    Cursor& cursor = *reads[i].cursor;
    if (starts) cursor = std::move(started[i]);
    cursor.length += std::ssize(reads[i].tokens);
    cursor.takes_drafts = !starts && reads[i].tokens.size() == 1 && program.extends_state;
    reads[i].logits = converted(
        calls[i].outputs[find_port(program.signature.outputs, logits_, "output")], DType::F32);
    if (reads[i].logits.element_count() != vocabulary_)
      fail("the decoder's output '{}' is not [batch, sequence, tokens]", logits_);
  }
}

}  // namespace insitu::generation

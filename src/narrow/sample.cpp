#include "narrow/sample.h"

#include <map>

namespace insitu::narrow {

std::vector<Argument> Sample::arguments() const {
  std::vector<Argument> all;
  for (const auto& [input, tensor] : inputs) all.push_back(Argument::of(input, tensor));
  return all;
}

Digest Sample::digest() const {
  Hasher hasher;
  for (const auto& [input, tensor] : std::map<std::string, Tensor>(inputs.begin(), inputs.end())) {
    hasher.add(input, tensor.dtype, tensor.shape,
               digest_of_contents({reinterpret_cast<const char*>(tensor.data),
                                   static_cast<size_t>(tensor.byte_count())}));
  }
  hasher.add(feed);
  return hasher.finish();
}

SampleResult run_sample(Session& model, const Sample& sample, CallOptions options) {
  // The model may write over an input that is donated.
  Sample copy = sample;
  for (auto& [input, tensor] : copy.inputs) tensor = tensor.clone();
  std::vector<Argument> arguments = copy.arguments();
  for (Argument& argument : arguments) argument.writable = true;
  options.random_state = RandomState();
  SampleResult result;
  result.variant = model.run(arguments, result.outputs, options, sample.feed);
  return result;
}

Error fault_of_sample(const Sample& sample, const Error& error) {
  return Error(fmt::format("{}: {}", sample.name, error.message()), error.place(), error.code());
}

}  // namespace insitu::narrow

#include "tape/import.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "ops/block.h"
#include "ops/branch.h"
#include "ops/loop.h"
#include "support/interruption.h"
#include "tape/item.h"

namespace insitu {
namespace {

using tape::Item;

/// Removes the text up to `separator` from `rest`, and gives it.
std::string_view take_until(std::string_view& rest, char separator) {
  const std::string_view taken = rest.substr(0, rest.find(separator));
  rest.remove_prefix(std::min(rest.size(), taken.size() + 1));
  return taken;
}

int64_t parse_number(std::string_view digits, int base = 10) {
  int64_t number = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, number, base);
  ensure(stop == end && error == std::errc(), "a tape's number fits 64 bits");
  return number;
}

std::string unescape(std::string_view word) {
  std::string text(take_until(word, '%'));
  while (!word.empty()) {
    const std::string_view part = take_until(word, '%');
    text += static_cast<char>(parse_number(part.substr(0, 2), 16));
    text += part.substr(2);
  }
  return text;
}

class Player {
 public:
  Player(std::string_view text, std::span<const Tensor> constants, const ImportOptions& options)
      : rest_(text), constants_(constants), builder_(options) {}

  Graph play() {
    play_block();
    Graph graph = builder_.finish(outputs_, output_names_);
    const ValueIds& inputs = graph.body.parameters;
    for (const auto& [input, output] : mutations_) {
      const size_t position = std::ranges::find(inputs, input) - inputs.begin();
      graph.carried.push_back({position, output});
      graph.donated.push_back(input);
    }
    for (Symbol& symbol : graph.symbols) {
      const auto typical = typical_.find(symbol.size.name());
      if (typical == typical_.end()) continue;
      symbol.typical =
          std::min(typical->second, symbol.size.as_atom()->at_most.value_or(typical->second));
    }
    return graph;
  }

 private:
  /// Gives the values that the block's `yield` names. `parameters` are what its `enter` gives.
  ValueIds play_block(const Item& parameters = {}) {
    while (!rest_.empty()) {
      std::string_view line = take_until(rest_, '\n');
      const std::string_view name = take_until(line, ' ');
      const Item arguments = parse_list(line);
      const size_t position = results_.size();
      results_.emplace_back();
      if (name == "yield") return arguments.values();
      Item result = name == "enter" ? parameters : call(name, arguments);
      results_[position] = std::move(result);
    }
    return {};
  }

  Item parse_list(std::string_view& line) const {
    std::vector<Item> items;
    while (!line.empty()) {
      const std::string_view word = take_until(line, ' ');
      if (word == "]") break;
      items.push_back(word == "[" ? parse_list(line) : parse_word(word));
    }
    return items;
  }

  Item parse_word(std::string_view word) const {
    if (word == "_") return {};
    if (word.starts_with('%')) return results_.at(parse_number(word.substr(1)));
    if (word.starts_with('\'')) return Item(unescape(word.substr(1)));
    if (word.starts_with('#')) return Item(std::bit_cast<double>(parse_number(word.substr(1))));
    return Index(parse_number(word));
  }

  Item call(std::string_view name, const Item& a) {
    const auto& functions = tape::functions();
    if (const auto found = functions.find(name); found != functions.end())
      return found->second(builder_, a);
    if (name == "constant") {
      ensure(static_cast<size_t>(a[0].integer()) < constants_.size(), "a tape has its constants");
      return builder_.constant(constants_[a[0].integer()]);
    }
    if (name == "size") {
      typical_[a[0].text()] = a[1].integer();
      return builder_.input_size(a[0].text());
    }
    if (name == "loop") return play_loop(a[0].index(), a[1].values());
    if (name == "branch") return play_branch(a[0].value());
    if (name == "origin") {
      allow_interruption();
      builder_.set_origin(a[0].text(),
                          {.file = a[1].text(), .line = static_cast<int>(a[2].integer())});
      return {};
    }
    if (name == "mutate") {
      mutations_.emplace_back(a[2].value(), outputs_.size());
    } else if (name != "output") {
      fail("the model was read by another version of insitu, which has '{}'", name);
    }
    output_names_.push_back(a[0].text());
    outputs_.push_back(a[1].value());
    return {};
  }

  Item play_loop(const Index& trips, const ValueIds& initial) {
    return ops::counted_loop(builder_, trips, initial,
                             [&](const Index& trip, const ValueIds& carried) {
                               return play_block(std::vector<Item>{trip, carried});
                             });
  }

  Item play_branch(ValueId condition) {
    const std::string_view start = rest_;
    const size_t count = results_.size();
    const auto both = [&] {
      rest_ = start;
      results_.resize(count);
      If branches;
      for (Block* block : {&branches.then_block, &branches.else_block})
        *block = ops::build_block(builder_, {}, [&](const ValueIds&) { return play_block(); });
      return branches;
    };
    return ops::add_branches(builder_, condition, both(), both);
  }

  std::string_view rest_;
  std::span<const Tensor> constants_;
  Builder builder_;
  std::vector<Item> results_;  ///< By line.
  std::map<std::string, int64_t> typical_;
  ValueIds outputs_;
  std::vector<std::string> output_names_;
  std::vector<std::pair<ValueId, size_t>>
      mutations_;  ///< An input, and the output that it becomes.
};

}  // namespace

Graph import_tape(std::string_view text, std::span<const Tensor> constants,
                  const ImportOptions& options) {
  return Player(text, constants, options).play();
}

}  // namespace insitu

#include <algorithm>
#include <nlohmann/json.hpp>

#include "report/description.h"
#include "report/page.h"
#include "report/report.h"
#include "runtime/abi.h"
#include "support/arithmetic.h"
#include "support/suggest.h"

namespace insitu {
namespace {

using Json = nlohmann::json;

constexpr int kReportVersion = 1;

std::string spell_bytes(int64_t bytes) {
  if (bytes < 1 << 20) return fmt::format("{} bytes", bytes);
  return fmt::format("{} bytes ({:.2f} MiB)", bytes, static_cast<double>(bytes) / (1 << 20));
}

/// A description at one set of sizes.
class Report {
 public:
  Report(const Description& description, const ExplainOptions& options)
      : description_(description), options_(options) {
    choose_sizes();
    lay_out();
  }

  std::string text() const {
    std::string out = fmt::format(
        "arena          {}\nlower bound    {}, at step {} ({})\nwithout reuse  {}\n"
        "weights        {}\nat             {} thread{}",
        spell_bytes(arena_), spell_bytes(bound_), peak_step_,
        printable(description_.steps.at(peak_step_)), spell_bytes(at(description_.no_reuse_bytes)),
        spell_bytes(weights_), options_.threads, options_.threads == 1 ? "" : "s");
    for (const Description::Size& size : description_.sizes) {
      if (size.is_input)
        out += fmt::format(", {} = {}", printable(size.size.name()), at(size.size));
    }
    out += "\n";
    for (const Description::Value& value : description_.values) {
      if (value.is_constant) continue;
      out += fmt::format("\n{}: {}{} in {}, offset {}, strides {}\n  {}\n", printable(value.name),
                         value.dtype, spell_list(value.shape),
                         printable(description_.storages[value.storage].name), at(value.offset),
                         spell_list(value.strides), printable(why(value)));
    }
    return out;
  }

  Json json() const {
    Json out = {{"version", kReportVersion},
                {"title", options_.title},
                {"arena_bytes", arena_},
                {"lower_bound_bytes", bound_},
                {"no_reuse_bytes", at(description_.no_reuse_bytes)},
                {"weight_bytes", weights_},
                {"peak_step", peak_step_},
                {"threads", options_.threads},
                {"steps", description_.steps},
                {"sizes", Json::object()},
                {"storages", Json::array()},
                {"values", Json::object()}};
    for (const Description::Size& size : description_.sizes) {
      if (size.is_input) out["sizes"][size.size.name()] = at(size.size);
    }
    for (size_t id = 0; id < description_.storages.size(); ++id) {
      out["storages"].push_back(json_of_storage(id));
    }
    for (const Description::Value& value : description_.values) {
      out["values"][value.name] = json_of_value(value);
    }
    return out;
  }

 private:
  void choose_sizes() {
    std::vector<std::string> names;
    for (const Description::Size& size : description_.sizes) {
      const std::string& name = size.size.name();
      auto given = options_.at.find(name);
      auto most = size.size.as_atom()->at_most;
      int64_t value = given != options_.at.end() ? given->second : size.typical;
      if (value < 0) fail("the size '{}' cannot be {}", printable(name), value);
      if (given != options_.at.end() && most && value > *most) {
        fail("the size '{}' is {}, over its bound of {}", printable(name), value, *most);
      }
      sizes_[name] = value;
      names.push_back(name);
    }
    for (const auto& [name, value] : options_.at) {
      if (sizes_.contains(name)) continue;
      fail("the model has no symbolic size '{}'{}", printable(name), did_you_mean(name, names));
    }
    sizes_[thread_count().name()] = options_.threads;
  }

  int64_t at(const Index& size) const {
    return evaluate(size, [&](const AtomNode& variable) {
      auto found = sizes_.find(variable.name);
      if (found == sizes_.end()) fail("the memory plan mentions an unknown size");
      return found->second;
    });
  }

  std::vector<int64_t> at(const Indices& sizes) const {
    std::vector<int64_t> values;
    for (const Index& size : sizes) values.push_back(at(size));
    return values;
  }

  std::string spell_list(const Indices& sizes) const {
    std::vector<int64_t> values = at(sizes);
    return to_string(Indices(values.begin(), values.end()));
  }

  void lay_out() {
    std::vector<int64_t> changes(description_.steps.size() + 1);
    std::vector<int64_t> ends;
    for (const Description::Storage& storage : description_.storages) {
      int64_t bytes = std::max<int64_t>(at(storage.bytes), 0);
      int64_t offset = 0;
      for (size_t lower : storage.below) offset = std::max(offset, ends[lower]);
      offsets_.push_back(offset);
      if (storage.kind == "constant") weights_ = checked_add(weights_, bytes);
      bytes = round_up(bytes, abi::kArenaAlignment);
      ends.push_back(checked_add(offset, bytes));
      if (storage.kind != "arena") continue;
      arena_ = std::max(arena_, ends.back());
      if (storage.first_step < 0) continue;
      changes[storage.first_step] = checked_add(changes[storage.first_step], bytes);
      changes[storage.last_step + 1] = checked_add(changes[storage.last_step + 1], -bytes);
    }
    int64_t live = 0;
    for (size_t step = 0; step < description_.steps.size(); ++step) {
      live = checked_add(live, changes[step]);
      if (live <= bound_) continue;
      bound_ = live;
      peak_step_ = step;
    }
  }

  std::string why(const Description::Value& value) const {
    std::string text;
    size_t next = 0;
    for (char c : value.why) {
      if (c == Description::kSizeMark && next < value.why_sizes.size()) {
        text += std::to_string(at(value.why_sizes[next++]));
      } else {
        text += c;
      }
    }
    return text;
  }

  Json json_of_storage(size_t id) const {
    const Description::Storage& storage = description_.storages[id];
    Json out = {{"name", storage.name},
                {"kind", storage.kind},
                {"bytes", at(storage.bytes)},
                {"offset", offsets_[id]},
                {"first_step", storage.first_step},
                {"last_step", storage.last_step}};
    if (!storage.scratch_of.empty()) out["scratch_of"] = storage.scratch_of;
    return out;
  }

  Json json_of_value(const Description::Value& value) const {
    Json out = {{"dtype", value.dtype},
                {"shape", at(value.shape)},
                {"storage", description_.storages[value.storage].name},
                {"offset", at(value.offset)},
                {"strides", at(value.strides)},
                {"step", value.step},
                {"why", why(value)}};
    if (!value.view_of.empty()) out["view_of"] = value.view_of;
    if (!value.overwrites.empty()) out["overwrites"] = value.overwrites;
    if (!value.placed_in.empty()) out["placed_in"] = value.placed_in;
    return out;
  }

  const Description& description_;
  const ExplainOptions& options_;
  std::map<std::string, int64_t> sizes_;
  std::vector<int64_t> offsets_;
  int64_t arena_ = 0;
  int64_t bound_ = 0;
  int64_t weights_ = 0;
  size_t peak_step_ = 0;
};

}  // namespace

std::string explain(std::string_view description, const ExplainOptions& options) {
  Description described = read_description(description);
  Report report(described, options);
  if (options.format == ExplainOptions::Format::Text) return report.text();
  bool is_page = options.format == ExplainOptions::Format::Html;
  std::string json =
      report.json().dump(is_page ? -1 : 1, ' ', true, Json::error_handler_t::replace);
  return is_page ? render_page(json) : json + "\n";
}

}  // namespace insitu

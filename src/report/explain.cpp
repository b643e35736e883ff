#include <algorithm>
#include <nlohmann/json.hpp>

#include "report/description.h"
#include "report/page.h"
#include "report/report.h"
#include "report/usage.h"
#include "support/suggest.h"

namespace insitu {
namespace {

using Json = nlohmann::json;

constexpr int kReportVersion = 1;

std::string spell_bytes(int64_t bytes) {
  if (bytes < 1 << 20) return fmt::format("{} bytes", bytes);
  return fmt::format("{} bytes ({:.2f} MiB)", bytes, static_cast<double>(bytes) / (1 << 20));
}

std::string spell_formats(const FormatChoices& formats) {
  const bool was_searched = formats.max_error > 0;
  std::string out;
  if (was_searched) {
    const bool is_narrow = std::ranges::any_of(formats.products, [](const FormatChoice& product) {
      return product.format != ProductFormat::Float32;
    });
    out = fmt::format("{:15}{:g}: ", "max error", formats.max_error);
    out += is_narrow ? fmt::format("at most {:.2g} on the {} samples kept for judging\n",
                                   formats.error, formats.judged_samples)
                     : "no narrower format is both faster and within it, so all is float32\n";
  }
  if (formats.products.empty()) return out;
  out += fmt::format("\nformat   {}product\n", was_searched ? "share of the error  " : "");
  for (const FormatChoice& product : formats.products) {
    out += fmt::format("{:9}{}{}\n", name_of_format(product.format),
                       was_searched ? fmt::format("{:17.1f}%  ", 100 * product.error_share) : "",
                       printable(product.node));
  }
  return out;
}

void add_formats(Json& out, const FormatChoices& formats) {
  const bool was_searched = formats.max_error > 0;
  out["products"] = Json::array();
  for (const FormatChoice& product : formats.products) {
    Json row = {{"node", product.node}, {"format", name_of_format(product.format)}};
    if (was_searched) row["error_share"] = product.error_share;
    out["products"].push_back(std::move(row));
  }
  if (!was_searched) return;
  out["max_error"] = formats.max_error;
  out["error"] = formats.error;
}

/// A description at one set of sizes.
class Report {
 public:
  Report(const Description& description, const ExplainOptions& options)
      : description_(description),
        options_(options),
        usage_(description, options.at, options.threads) {}

  std::string text() const {
    std::string out = summary() + spell_formats(description_.formats);
    for (const Description::Value& value : description_.values) {
      if (value.is_constant) continue;
      out += fmt::format("\n{}: {}{} in {}, offset {}, strides {}\n  {}\n", printable(value.name),
                         value.dtype, spell_list(value.shape),
                         printable(description_.storages[value.storage].name), at(value.offset),
                         spell_list(value.strides), printable(why(value)));
      if (!value.in_batch.empty()) out += fmt::format("  in a batch, {}\n", value.in_batch);
    }
    return out;
  }

  Json json() const {
    Json out = {{"version", kReportVersion},
                {"title", options_.title},
                {"arena_bytes", usage_.arena_bytes()},
                {"lower_bound_bytes", usage_.arenas()[0].bound},
                {"no_reuse_bytes", at(description_.no_reuse_bytes)},
                {"weight_bytes", usage_.weight_bytes()},
                {"late_bytes", usage_.late_bytes()},
                {"state_bytes", usage_.state_bytes()},
                {"output_bytes", usage_.output_bytes()},
                {"code_bytes", description_.code_bytes},
                {"call_bytes", usage_.call_bytes()},
                {"total_bytes", usage_.total_bytes()},
                {"peak_step", usage_.arenas()[0].peak_step},
                {"threads", options_.threads},
                {"steps", description_.steps},
                {"sizes", Json::object()},
                {"data_sizes", Json::object()},
                {"late_arenas", Json::array()},
                {"storages", Json::array()},
                {"values", Json::object()}};
    add_formats(out, description_.formats);
    for (const Description::Size& size : description_.sizes) {
      out[size.is_input ? "sizes" : "data_sizes"][size.size.name()] = at(size.size);
    }
    for (const Usage::Arena& late : late_arenas()) {
      out["late_arenas"].push_back({{"after", late.after},
                                    {"bytes", late.bytes},
                                    {"formula", to_string(late.formula)},
                                    {"lower_bound_bytes", late.bound},
                                    {"peak_step", late.peak_step}});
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
  int64_t at(const Index& size) const { return usage_.at(size); }
  std::vector<int64_t> at(const Indices& sizes) const { return usage_.at(sizes); }

  std::string spell_list(const Indices& sizes) const {
    std::vector<int64_t> values = at(sizes);
    return to_string(Indices(values.begin(), values.end()));
  }

  std::string summary() const {
    const Usage::Arena& arena = usage_.arenas()[0];
    std::string out;
    auto line = [&](const char* title, const std::string& text) {
      out += fmt::format("{:15}{}\n", title, text);
    };
    line("arena", spell_bytes(arena.bytes));
    line("lower bound",
         fmt::format("{}, at step {} ({})", spell_bytes(arena.bound), arena.peak_step,
                     printable(description_.steps.at(arena.peak_step))));
    line("without reuse", spell_bytes(at(description_.no_reuse_bytes)));
    for (const Usage::Arena& late : late_arenas()) {
      line("late arena", fmt::format("{}, once {} is known: {}", spell_bytes(late.bytes),
                                     printable(late.after), printable(to_string(late.formula))));
    }
    line("weights", spell_bytes(usage_.weight_bytes()));
    if (usage_.state_bytes() > 0) line("state", spell_bytes(usage_.state_bytes()));
    line("outputs", spell_bytes(usage_.output_bytes()));
    line("code", "about " + spell_bytes(description_.code_bytes));
    line("total", spell_bytes(usage_.total_bytes()));
    std::string sizes =
        fmt::format("{} thread{}", options_.threads, options_.threads == 1 ? "" : "s");
    for (const Description::Size& size : description_.sizes) {
      if (size.is_input ||
          std::ranges::count(late_arenas(), size.size.name(), &Usage::Arena::after) > 0)
        sizes += fmt::format(", {} = {}", printable(size.size.name()), at(size.size));
    }
    const auto& values = description_.values;
    if (const auto kernels =
            std::ssize(values) - std::ranges::count(values, "", &Description::Value::in_batch)) {
      line("in a batch",
           fmt::format("{} of {} kernels are joined",
                       std::ranges::count(values, true, &Description::Value::is_joined), kernels));
    }
    line("at", sizes);
    return out;
  }

  std::span<const Usage::Arena> late_arenas() const {
    return std::span(usage_.arenas()).subspan(1);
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
                {"offset", usage_.offset(id)},
                {"first_step", storage.first_step},
                {"last_step", storage.last_step}};
    if (!storage.scratch_of.empty()) out["scratch_of"] = storage.scratch_of;
    if (!storage.after.empty()) out["after"] = storage.after;
    if (storage.is_state) out["carried"] = true;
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
    if (!value.overlaps.empty()) out["overlaps"] = value.overlaps;
    if (!value.nodes.empty()) out["nodes"] = value.nodes;
    if (!value.in_batch.empty())
      out.update({{"joined", value.is_joined}, {"in_batch", value.in_batch}});
    return out;
  }

  const Description& description_;
  const ExplainOptions& options_;
  Usage usage_;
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

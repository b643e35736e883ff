#include <algorithm>

#include "plan/reasons.h"
#include "report/report.h"

namespace insitu {
namespace {

class PlanPrinter {
 public:
  explicit PlanPrinter(const Plan& plan) : plan_(plan) {}

  std::string print() {
    for (StorageId id : plan_.storages.ids()) print_storage(id);
    text_ += "\n";
    print_block(plan_.graph.body, "");
    return std::move(text_);
  }

 private:
  void print_storage(StorageId id) {
    const Storage& storage = plan_.storages[id];
    text_ += fmt::format("storage {}: {} bytes", storage_name(plan_, id), to_string(storage.bytes));
    for (size_t i = 0; i < storage.below.size(); ++i) {
      text_ += (i == 0 ? ", above " : ", ") + storage_name(plan_, storage.below[i]);
    }
    for (const auto& [lower, distance] : storage.overlaps)
      text_ += fmt::format(", from byte {} of {}", distance, storage_name(plan_, lower));
    text_ += "\n";
  }

  std::string names(const ValueIds& values) const {
    std::string list;
    for (ValueId value : values)
      list += (list.empty() ? "" : ", ") + plan_.graph.values[value].name;
    return list;
  }

  void print_regions(const ValueIds& values, const std::string& indent) {
    for (ValueId value : values) {
      const Region& region = plan_.regions[value];
      text_ += fmt::format("{}{}: {} at {} + {}, strides {}\n", indent, names({value}),
                           to_string(plan_.graph.type(value)), storage_name(plan_, region.storage),
                           to_string(region.offset), to_string(region.strides));
    }
  }

  std::string remarks(const Node& node) const {
    if (const auto* bind = std::get_if<BindSize>(&node.op)) return ", binds " + bind->size.name();
    if (const auto* require = std::get_if<Require>(&node.op)) {
      return fmt::format(
          ", requires {} {} {}", to_string(require->left),
          require->relation == Require::Relation::Equal ? "==" : "<=", to_string(require->right));
    }
    if (node.kernel() == nullptr) return "";
    const KernelPlan& kernel = plan_.kernels[node.results[0]];
    auto erased = std::count(kernel.erased.begin(), kernel.erased.end(), true);
    if (erased == std::ssize(kernel.erased)) return ", erased";
    std::string text;
    if (erased > 0) text = fmt::format(", {} of {} pieces erased", erased, kernel.erased.size());
    if (kernel.waves) {
      text += fmt::format(", in waves of {} steps of t{}{}", kernel.waves->steps,
                          kernel.waves->counter, kernel.waves->are_reversed ? ", last first" : "");
    }
    return kernel.scratch ? text + ", scratch in " + storage_name(plan_, *kernel.scratch) : text;
  }

  void print_block(const Block& block, const std::string& indent) {
    print_regions(block.parameters, indent);
    for (const Node& node : block.nodes) {
      text_ += fmt::format("{}{}{}{}({}){}\n", indent, names(node.results),
                           node.results.empty() ? "" : " = ", node.label, names(node.operands),
                           remarks(node));
      print_regions(node.results, indent + "  # ");
      for (const Block* inner : node.blocks()) {
        text_ += indent + "{\n";
        print_block(*inner, indent + "  ");
        text_ += indent + "}\n";
      }
    }
    text_ += fmt::format("{}yield {}\n", indent, names(block.results));
  }

  const Plan& plan_;
  std::string text_;
};

}  // namespace

std::string to_string(const Plan& plan) { return PlanPrinter(plan).print(); }

std::string print_tiles(const Plan& plan) {
  std::string text;
  for_each_node(plan.graph.body, [&](const Node& node) {
    if (node.kernel() == nullptr) return;
    const KernelPlan& planned = plan.kernels[node.results[0]];
    if (std::ranges::count(planned.erased, false) == 0) return;
    text += fmt::format("{}{} = {}", text.empty() ? "" : "\n",
                        plan.graph.values[node.results[0]].name, to_string(*planned.schedule));
    for (size_t i = 0; planned.join && i < planned.join->forms.size(); ++i) {
      const auto& [rows, schedule] = planned.join->forms[i];
      text += fmt::format("joined, for about {} rows: {}", rows, to_string(*schedule));
    }
  });
  return text;
}

}  // namespace insitu

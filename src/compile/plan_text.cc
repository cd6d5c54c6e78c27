#include <fmt/ranges.h>

#include <array>

#include "compile/plan.h"

namespace fuselage {

std::string text_of(const Plan& plan) {
  constexpr std::array kKinds = {"input", "output", "slot", "constant", "fault"};
  std::string text;
  for (size_t i = 0; i < plan.sizes.ranges.size(); ++i)
    text += fmt::format("symbol s{} from {} to {}\n", i, plan.sizes.ranges[i].lowest,
                        plan.sizes.ranges[i].highest);
  for (Size at = 0; at < std::ssize(plan.sizes.entries); ++at) {
    if (plan.sizes.entries[at].operation == SizeTable::Operation::Guard)
      text += "guard " + plan.sizes.text(at) + "\n";
  }
  for (size_t at = 0; at < plan.steps.size(); ++at) {
    const Step& step = plan.steps[at];
    text += fmt::format("step {}: {}, {} groups,", at, step.name, plan.sizes.text(step.workgroups));
    for (const Resource& resource : step.bindings)
      text += fmt::format(" {}{}", kKinds.at(static_cast<size_t>(resource.kind)), resource.index);
    if (step.repeats) text += fmt::format(", {} times", plan.sizes.text(step.turns));
    if (!step.after.empty()) text += fmt::format(", after {}", fmt::join(step.after, " "));
    if (plan.sizes.text(step.when) != "1") text += ", when " + plan.sizes.text(step.when);
    text += ", from";
    for (const int origin : step.origins) text += " " + plan.origins[origin].op;
    text += "\n";
  }
  return text;
}

}  // namespace fuselage

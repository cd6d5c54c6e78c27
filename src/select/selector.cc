#include "select/selector.h"

#include <algorithm>

namespace fuselage {

size_t Selector::position(std::string_view setting, std::vector<std::string> candidates,
                          size_t preferred) {
  if (const auto forced = forced_.find(setting); forced != forced_.end()) {
    const auto found = std::ranges::find(candidates, forced->second);
    if (found != candidates.end()) preferred = found - candidates.begin();
  }
  choices.push_back(
      {graph.origin(), std::string(setting), candidates.at(preferred), std::move(candidates)});
  return preferred;
}

std::string Selector::name(std::string_view setting, std::vector<std::string> candidates,
                           std::string_view preferred) {
  const size_t at = std::ranges::find(candidates, preferred) - candidates.begin();
  position(setting, std::move(candidates), at);
  return choices.back().chosen;
}

int64_t Selector::number(std::string_view setting, const std::vector<int64_t>& candidates,
                         int64_t preferred) {
  std::vector<std::string> names;
  for (const int64_t candidate : candidates) names.push_back(std::to_string(candidate));
  return candidates[position(setting, std::move(names),
                             std::ranges::find(candidates, preferred) - candidates.begin())];
}

int64_t Selector::power_of_two(std::string_view setting, int64_t most, int64_t preferred) {
  std::vector<int64_t> powers;
  for (int64_t power = 1; power <= most; power *= 2) powers.push_back(power);
  return number(setting, powers, preferred);
}

Value Selector::use(Value node, KernelPtr kernel) {
  graph.assign(node, std::move(kernel));
  return node;
}

}  // namespace fuselage

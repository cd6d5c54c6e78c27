#include "compile/slots.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

namespace fuselage {

std::vector<int> assign_slots(std::span<const Lifetime> tensors) {
  std::vector<int> slots;
  std::vector<int64_t> sizes;
  std::set<std::pair<int64_t, int>> idle;  // by size
  std::multimap<int, int> busy;            // by last step
  for (const Lifetime& tensor : tensors) {
    for (; !busy.empty() && busy.begin()->first < tensor.first; busy.erase(busy.begin()))
      idle.emplace(sizes[busy.begin()->second], busy.begin()->second);
    if (idle.empty()) {
      idle.emplace(0, static_cast<int>(sizes.size()));
      sizes.push_back(0);
    }
    // The nearest in size, preferring one that is large enough.
    auto best = idle.lower_bound({tensor.bytes, 0});
    if (best == idle.end()) --best;
    const int slot = idle.extract(best).value().second;
    sizes[slot] = std::max(sizes[slot], tensor.bytes);
    busy.emplace(tensor.last, slot);
    slots.push_back(slot);
  }

  std::vector<int> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int slot) { return sizes[slot]; });
  std::vector<int> rank(order.size());
  for (int at = 0; at < std::ssize(order); ++at) rank[order[at]] = at;
  for (int& slot : slots) slot = rank[slot];
  return slots;
}

}  // namespace fuselage

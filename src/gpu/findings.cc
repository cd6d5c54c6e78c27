#include "gpu/findings.h"

namespace fuselage::gpu {

Findings::Findings(const Adapter& adapter, FaultInjector& faults)
    : adapter_(adapter),
      faults_(faults),
      disk_(DiskCache::chosen_folder(adapter.kind != AdapterKind::Software)) {}

bool Findings::trusts(Family family, std::string_view name, const std::function<bool()>& check) {
  if (adapter_.only_described()) return true;
  const auto index = static_cast<size_t>(family);
  const Hash subject = Hash().add(kFamilyNames[index]).add(name);
  std::unique_lock table(mutex_);
  std::mutex& checking = checking_[subject];
  table.unlock();
  const std::scoped_lock lock(checking);
  if (failed_[index]) return false;
  // A failure is not stored: it may have had a passing cause, and it should warn again.
  const auto injected = static_cast<Fault>(static_cast<size_t>(Fault::WrongMatrices) + index);
  const bool known = !recall(subject).empty();
  if (!(known || check()) || faults_.fires(injected)) failed_[index] = true;
  if (!known && !failed_[index]) remember(subject, "passed");
  return !failed_[index];
}

std::vector<std::string> Findings::distrusted() const {
  std::vector<std::string> names;
  for (size_t index = 0; index < failed_.size(); ++index) {
    if (failed_[index]) names.emplace_back(kFamilyNames[index]);
  }
  return names;
}

std::string Findings::recall(const Hash& subject) {
  const std::scoped_lock lock(mutex_);
  std::string& text = known_[subject];
  if (text.empty()) {
    const std::vector<char> stored = disk_.load(cache_key(adapter_).add(subject));
    text.assign(stored.begin(), stored.end());
  }
  return text;
}

void Findings::remember(const Hash& subject, std::string text) {
  const std::scoped_lock lock(mutex_);
  disk_.store(cache_key(adapter_).add(subject), text);
  known_[subject] = std::move(text);
}

}  // namespace fuselage::gpu

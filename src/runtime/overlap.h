// Finds the dispatches that need not wait for those before them. It goes by buffers and not by a
// plan's tensors, since those take turns in the buffers and a caller may pass one twice.
#pragma once

#include <algorithm>
#include <vector>

#include "gpu/device.h"

namespace fuselage {

class Overlap {
 public:
  // Whether a dispatch can join those under way. If not, it is the only one from now on.
  bool admit(std::span<const gpu::Binding> bindings, std::span<const gpu::Access> accesses) {
    bool joins = !written_.empty() && written_.size() < kMostUnderWay;
    for (size_t at = 0; at < bindings.size() && joins; ++at) {
      const uint64_t buffer = bindings[at].buffer->id;
      joins = std::ranges::count(written_, buffer) == 0 &&
              (accesses[at] != gpu::Access::Write || std::ranges::count(read_, buffer) == 0);
    }
    if (!joins) clear();
    for (size_t at = 0; at < bindings.size(); ++at)
      (accesses[at] == gpu::Access::Write ? written_ : read_).push_back(bindings[at].buffer->id);
    return joins;
  }

  // The next dispatch waits for all.
  void clear() {
    written_.clear();
    read_.clear();
  }

 private:
  static constexpr size_t kMostUnderWay = 8;

  std::vector<uint64_t> written_;
  std::vector<uint64_t> read_;
};

}  // namespace fuselage

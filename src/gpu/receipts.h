// On Direct3D 12 and Metal, work that the system has killed can look finished. So each batch of
// dispatches ends with one that counts it, and the count comes back with everything that is read.
#pragma once

#include <mutex>
#include <vector>

#include "gpu/device.h"
#include "gpu/handle.h"

namespace fuselage::gpu {

class Receipts {
 public:
  explicit Receipts(const FbDevice* device);

  // Puts the counting dispatch after the last of the others, and gives whether there was one.
  bool append_to(std::vector<FbCommand>& commands) const;
  const Buffer& count() const { return count_; }

  std::mutex order;     // held while submitting, so that `issued` follows the queue's order
  uint32_t issued = 0;  // it wraps, as the count does

 private:
  Handle<FbBuffer, fb_buffer_release> buffer_;
  Handle<FbPipeline, fb_pipeline_release> pipeline_;
  Handle<FbBindGroup, fb_bind_group_release> bindings_;
  Buffer count_{.capacity = 16};
};

}  // namespace fuselage::gpu

#pragma once

#include <functional>
#include <memory>
#include <span>

#include "ep/capability.h"
#include "ep/options.h"
#include "ep/ort.h"
#include "ep/report.h"
#include "ep/run_tracker.h"
#include "ep/spill_file.h"
#include "ep/supplied_weights.h"
#include "gpu/device_table.h"

namespace fuselage::ep {

// The execution provider of one session, on one device.
class Provider : public OrtEp {
 public:
  using AllocatorMaker = std::function<OrtAllocator*(const OrtMemoryInfo*)>;

  Provider(gpu::DeviceTable& devices, size_t device_id, Options options,
           AllocatorMaker make_allocator, const OrtSessionOptions* session, Logger logger);
  ~Provider();
  Provider(const Provider&) = delete;
  Provider& operator=(const Provider&) = delete;

 private:
  void fill_function_table();
  void claim(const OrtGraph* graph, OrtEpGraphSupportInfo* support);
  void compile(std::span<const OrtGraph*> graphs, const OrtNode** fused_nodes,
               OrtNodeComputeInfo** compiled);

  Options options_;
  AllocatorMaker make_allocator_;
  Logger logger_;
  std::shared_ptr<gpu::Device> device_;
  Owned<OrtKernelRegistry> kernels_;
  Report report_;
  RunTracker runs_;
  SuppliedWeights supplied_;
  std::shared_ptr<SpillFile> spilled_weights_;
  Claim claim_;                           // of the graph last claimed
  std::set<std::string> checked_inputs_;  // ONNX Runtime holds these to their declared shapes
};

}  // namespace fuselage::ep

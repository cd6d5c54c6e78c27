#pragma once

#include <span>
#include <vector>

#include "ep/ort.h"
#include "gpu/adapter.h"

namespace fuselage::ep {

// Presents adapters to ONNX Runtime, and owns what its OrtEpDevices point to.
class EpDevices {
 public:
  // Fills `devices` with one entry for each adapter, as far as they fit, and gives the count.
  size_t create(OrtEpFactory* factory, std::span<const gpu::Adapter> adapters,
                std::span<const OrtHardwareDevice* const> hardware,
                std::span<OrtEpDevice*> devices);

  // The logical id in the metadata of one of those devices.
  static size_t id_in(const OrtKeyValuePairs* metadata);

 private:
  const OrtHardwareDevice* create_hardware(const gpu::Adapter& adapter);

  std::vector<Owned<OrtHardwareDevice>> hardware_;
  std::vector<Owned<OrtMemoryInfo>> memory_;
};

}  // namespace fuselage::ep

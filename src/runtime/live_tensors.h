#pragma once

#include <unordered_map>

#include "onnx/trace.h"
#include "runtime/storage.h"

namespace fuselage {

size_t bytes_of(const Tensor& tensor);

// The tensors that are alive between the stretches of one run, by value.
class LiveTensors : public onnx::Tensors {
 public:
  struct Entry {
    Tensor tensor;
    std::shared_ptr<Storage> owned;
    std::optional<std::vector<int64_t>> contents;
  };
  std::unordered_map<int, Entry> entries;

  DType dtype(int value) const override { return entries.at(value).tensor.dtype; }
  const std::vector<int64_t>& shape(int value) const override {
    return entries.at(value).tensor.shape;
  }

  const std::vector<int64_t>& contents(int value) override;

  // Thrown for the contents of a tensor that is only declared.
  struct NeedsInputs : std::exception {};
};

}  // namespace fuselage

// A small model that the provider runs for itself, to check or time a device.
#pragma once

#include "runtime/program.h"

namespace fuselage {

class Experiment {
 public:
  Experiment(std::shared_ptr<gpu::Device> device, ProgramOptions options);

  // These three give a value. A negative size is open, and the same one throughout.
  int input(DType dtype, const std::vector<int64_t>& shape);
  int weight(DType dtype, std::vector<int64_t> shape, std::vector<std::byte> bytes);
  // `node` lacks only its ports. The last input gives the result's type, unless `dtype` does.
  int add(onnx::Node node, std::initializer_list<int> inputs, DType dtype = DType::Undefined);
  void output(int value) { model_.outputs.push_back(value); }

  // Gives the outputs' elements. Floats only, each of which its type must hold exactly.
  std::vector<std::vector<float>> compute(const std::vector<std::vector<float>>& inputs);
  // Gives each dispatch's time, with `size` for the open one. Needs the option `profile`.
  std::vector<ProfiledDispatch> time(int64_t size);

 private:
  using Storages = std::vector<std::unique_ptr<Storage>>;

  std::vector<Tensor> allocate_inputs(int64_t size, Storages& storages) const;
  std::vector<ProfiledDispatch> run(std::span<const Tensor> inputs, Storages& outputs);

  std::shared_ptr<gpu::Device> device_;
  ProgramOptions options_;
  onnx::Model model_;
  std::unique_ptr<Program> program_;
};

std::vector<std::byte> encode_floats(DType dtype, std::span<const float> elements);

}  // namespace fuselage

#include "runtime/experiment.h"

#include <bit>
#include <cstring>
#include <numeric>

namespace fuselage {
namespace {

uint16_t exact_half(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return value == 0 ? 0
                    : static_cast<uint16_t>((bits >> 16 & 0x8000) |
                                            (((bits & 0x7fffffff) >> 13) - (112 << 10)));
}

std::vector<float> read_floats(DType dtype, Storage& storage) {
  std::vector<float> elements(storage.size() * 8 / bit_width(dtype));
  if (dtype == DType::F32) {
    storage.read(std::as_writable_bytes(std::span(elements)));
    return elements;
  }
  std::vector<uint16_t> halves(elements.size());
  storage.read(std::as_writable_bytes(std::span(halves)));
  for (size_t i = 0; i < halves.size(); ++i) elements[i] = half_to_float(halves[i]);
  return elements;
}

size_t bytes_for(DType dtype, std::span<const int64_t> shape) {
  return byte_size(dtype,
                   std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
}

}  // namespace

std::vector<std::byte> encode_floats(DType dtype, std::span<const float> elements) {
  std::vector<uint16_t> halves;
  for (const float element : elements) halves.push_back(exact_half(element));
  const auto bytes =
      dtype == DType::F32 ? std::as_bytes(elements) : std::as_bytes(std::span(halves));
  return {bytes.begin(), bytes.end()};
}

Experiment::Experiment(std::shared_ptr<gpu::Device> device, ProgramOptions options)
    : device_(std::move(device)), options_(std::move(options)) {
  options_.trust_driver = true;
}

int Experiment::input(DType dtype, const std::vector<int64_t>& shape) {
  std::vector<onnx::DeclaredDim> declared;
  for (const int64_t size : shape) declared.push_back({size, size < 0 ? "size" : ""});
  model_.values.push_back({.dtype = dtype, .shape = declared});
  return model_.inputs.emplace_back(std::ssize(model_.values) - 1);
}

int Experiment::weight(DType dtype, std::vector<int64_t> shape, std::vector<std::byte> bytes) {
  model_.values.push_back(
      {.dtype = dtype, .weight = onnx::make_weight(dtype, std::move(shape), std::move(bytes))});
  return static_cast<int>(model_.values.size()) - 1;
}

int Experiment::add(onnx::Node node, std::initializer_list<int> inputs, DType dtype) {
  for (const int input : inputs) node.inputs.push_back({input, model_.values[input].dtype});
  if (dtype == DType::Undefined) dtype = node.inputs.back().dtype;
  node.outputs.push_back({static_cast<int>(model_.values.size()), dtype});
  model_.values.push_back({.dtype = dtype});
  return model_.nodes.emplace_back(std::move(node)).outputs[0].value;
}

std::vector<Tensor> Experiment::allocate_inputs(int64_t size, Storages& storages) const {
  std::vector<Tensor> tensors;
  for (const int input : model_.inputs) {
    const onnx::ValueInfo& info = model_.values[input];
    Tensor& tensor = tensors.emplace_back(Tensor{info.dtype});
    for (const onnx::DeclaredDim& dim : *info.shape)
      tensor.shape.push_back(dim.size < 0 ? size : dim.size);
    storages.push_back(std::make_unique<Storage>(device_, bytes_for(info.dtype, tensor.shape)));
    tensor.storage = storages.back().get();
  }
  return tensors;
}

std::vector<ProfiledDispatch> Experiment::run(std::span<const Tensor> inputs, Storages& outputs) {
  if (!program_)
    program_ =
        std::make_unique<Program>(model_, device_, options_, std::make_shared<ProgramCounters>());
  outputs.resize(model_.outputs.size());
  const auto work = program_->run(inputs, [&](size_t index, std::span<const int64_t> shape) {
    const size_t bytes = bytes_for(model_.values[model_.outputs[index]].dtype, shape);
    return (outputs[index] = std::make_unique<Storage>(device_, bytes)).get();
  });
  work->finish();
  return std::move(work->profile);
}

std::vector<std::vector<float>> Experiment::compute(const std::vector<std::vector<float>>& inputs) {
  Storages storages;
  const std::vector<Tensor> tensors = allocate_inputs(0, storages);
  for (size_t i = 0; i < inputs.size(); ++i)
    storages[i]->write(encode_floats(tensors[i].dtype, inputs[i]));
  Storages outputs;
  run(tensors, outputs);
  std::vector<std::vector<float>> results;
  for (size_t i = 0; i < outputs.size(); ++i)
    results.push_back(read_floats(model_.values[model_.outputs[i]].dtype, *outputs[i]));
  return results;
}

std::vector<ProfiledDispatch> Experiment::time(int64_t size) {
  Storages inputs;
  Storages outputs;
  return run(allocate_inputs(size, inputs), outputs);
}

}  // namespace fuselage

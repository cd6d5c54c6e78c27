#include "runtime/matrix_check.h"

#include <bit>
#include <cmath>

#include "base/error.h"
#include "runtime/program.h"

namespace fuselage {
namespace {

// Several slabs of depth and several blocks of keys, so that sums are carried round a loop.
constexpr int kRows = 32;
constexpr int kDepth = 16;
constexpr int kKeys = 288;

enum Values : uint8_t { kQueries, kKeyColumns, kValueRows, kScores, kWeights, kAttended, kProduct };

// Quarters from -1 to 1, which f16 holds exactly.
float sample(int tensor, int index) {
  return static_cast<float>((index * (index % 13 + 3) + tensor) % 9 - 4) / 4;
}

uint16_t exact_half(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return value == 0 ? 0
                    : static_cast<uint16_t>((bits >> 16 & 0x8000) |
                                            (((bits & 0x7fffffff) >> 13) - (112 << 10)));
}

onnx::Model build_model() {
  onnx::Model model;
  model.values.resize(kProduct + 1, {.dtype = DType::F16});
  const auto add = [&](const char* op, std::initializer_list<int> inputs, int output) {
    onnx::Node& node =
        model.nodes.emplace_back(onnx::Node{.name = "matrix check", .op = op, .version = 13});
    for (const int input : inputs) node.inputs.push_back({input, DType::F16});
    node.outputs.push_back({output, DType::F16});
  };
  add("MatMul", {kQueries, kKeyColumns}, kScores);
  add("Softmax", {kScores}, kWeights);
  add("MatMul", {kWeights, kValueRows}, kAttended);
  add("MatMul", {kKeyColumns, kValueRows}, kProduct);
  // Declared, so that only the kernels for these sizes are compiled.
  model.values[kQueries].shape = {{{kRows}, {kDepth}}};
  model.values[kKeyColumns].shape = {{{kDepth}, {kKeys}}};
  model.values[kValueRows].shape = {{{kKeys}, {kDepth}}};
  model.inputs = {kQueries, kKeyColumns, kValueRows};
  model.outputs = {kAttended, kProduct};
  return model;
}

// Element [row, column] of output 0 (attention) or 1 (product).
double expected(size_t output, int row, int column) {
  double sum = 0;
  double total = 0;
  for (int key = 0; key < kKeys; ++key) {
    double score = 0;
    for (int d = 0; output == 0 && d < kDepth; ++d) {
      score += sample(kQueries, row * kDepth + d) * sample(kKeyColumns, d * kKeys + key);
    }
    const double weight = output == 0 ? std::exp(score) : sample(kKeyColumns, row * kKeys + key);
    sum += weight * sample(kValueRows, key * kDepth + column);
    total += weight;
  }
  return output == 0 ? sum / total : sum;
}

}  // namespace

bool matrix_units_work(const std::shared_ptr<gpu::Device>& device, const Target& target) {
  std::vector<Tensor> inputs = {
      {DType::F16, {kRows, kDepth}}, {DType::F16, {kDepth, kKeys}}, {DType::F16, {kKeys, kDepth}}};
  std::vector<std::unique_ptr<Storage>> storage;
  for (Tensor& input : inputs) {
    std::vector<uint16_t> halves(input.shape[0] * input.shape[1]);
    for (int i = 0; i < std::ssize(halves); ++i)
      halves[i] = exact_half(sample(static_cast<int>(storage.size()), i));
    input.storage =
        storage.emplace_back(std::make_unique<Storage>(device, 2 * halves.size())).get();
    input.storage->write(std::as_bytes(std::span(halves)));
  }
  Storage attended(device, size_t{2} * kRows * kDepth);
  Storage product(device, size_t{2} * kDepth * kDepth);
  const auto output_at = [&](size_t index, std::span<const int64_t>) {
    return index == 0 ? &attended : &product;
  };
  try {
    Program program(build_model(), device, {.compiler = {target}, .trust_matrix_units = true},
                    std::make_shared<ProgramCounters>());
    program.run(inputs, output_at)->finish();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Internal) throw;
    return false;  // The driver refused the shader.
  }
  for (size_t output = 0; output < 2; ++output) {
    std::vector<uint16_t> halves(output_at(output, {})->size() / 2);
    output_at(output, {})->read(std::as_writable_bytes(std::span(halves)));
    for (int i = 0; i < std::ssize(halves); ++i) {
      const double wanted = expected(output, i / kDepth, i % kDepth);
      if (!(std::abs(half_to_float(halves[i]) - wanted) <= 3e-3 * (1 + std::abs(wanted))))
        return false;
    }
  }
  return true;
}

}  // namespace fuselage

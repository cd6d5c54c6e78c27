#include "runtime/driver_checks.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "runtime/experiment.h"
#include "select/tiles.h"

namespace fuselage {
namespace {

using gpu::Family;
using Numbers = std::vector<float>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Quarters from -1 to 1, which f16 holds exactly.
Numbers samples(int count, int seed) {
  Numbers numbers;
  for (int i = 0; i < count; ++i)
    numbers.push_back(static_cast<float>((i * (i % 13 + 3) + seed) % 9 - 4) / 4);
  return numbers;
}

Numbers product_of(const Numbers& a, const Numbers& b, size_t depth) {
  const size_t columns = b.size() / depth;
  Numbers result(a.size() / depth * columns);
  for (size_t at = 0; at < result.size(); ++at) {
    for (size_t k = 0; k < depth; ++k)
      result[at] += a[at / columns * depth + k] * b[k * columns + at % columns];
  }
  return result;
}

Numbers softmax_of(Numbers x, size_t length) {
  for (size_t start = 0; start < x.size(); start += length) {
    const auto row = std::span(x).subspan(start, length);
    double total = 0;
    for (float& element : row) total += element = std::exp(element);
    for (float& element : row) element /= static_cast<float>(total);
  }
  return x;
}

// `floor` is the size of result below which the error is absolute.
bool agree(const Numbers& actual, const Numbers& wanted, double tolerance, double floor) {
  return std::ranges::equal(actual, wanted, [&](double a, double b) {
    return std::abs(a - b) <= tolerance * (floor + std::abs(b));
  });
}

onnx::Node operation(const char* op) { return {.name = "driver check", .op = op, .version = 13}; }

// These have several slabs of depth or blocks of keys, so that sums are carried round a loop.
bool products_work(Experiment& e) {
  constexpr int kSide = 16;
  constexpr int kDepth = 288;
  e.output(e.add(operation("MatMul"),
                 {e.input(DType::F16, {kSide, kDepth}), e.input(DType::F16, {kDepth, kSide})}));
  const Numbers a = samples(kSide * kDepth, 1);
  const Numbers b = samples(kSide * kDepth, 2);
  return agree(e.compute({a, b})[0], product_of(a, b, kDepth), 3e-3, 1);
}

bool attention_works(Experiment& e) {
  constexpr int kRows = 32;
  constexpr int kDepth = 16;
  constexpr int kKeys = 288;
  const int queries = e.input(DType::F16, {kRows, kDepth});
  const int keys = e.input(DType::F16, {kDepth, kKeys});
  const int values = e.input(DType::F16, {kKeys, kDepth});
  const int shares = e.add(operation("Softmax"), {e.add(operation("MatMul"), {queries, keys})});
  e.output(e.add(operation("MatMul"), {shares, values}));
  const Numbers q = samples(kRows * kDepth, 0);
  const Numbers k = samples(kDepth * kKeys, 1);
  const Numbers v = samples(kKeys * kDepth, 2);
  return agree(e.compute({q, k, v})[0],
               product_of(softmax_of(product_of(q, k, kDepth), kKeys), v, kKeys), 3e-3, 1);
}

bool direct_products_work(Experiment& e) {
  constexpr int kRows = 16;
  constexpr int kSide = 384;
  const Numbers a = samples(kRows * kSide, 0);
  const Numbers b = samples(kSide * kSide, 1);
  e.output(e.add(operation("MatMul"),
                 {e.input(DType::F16, {kRows, kSide}),
                  e.weight(DType::F16, {kSide, kSide}, encode_floats(DType::F16, b))}));
  return agree(e.compute({a})[0], product_of(a, b, kSide), 3e-3, 1);
}

// Each third has a part in the result, which a lane that held other elements would spoil.
bool thirds_work(Experiment& e) {
  constexpr int kSide = 32;
  constexpr int kDepth = 160;
  e.output(e.add(operation("MatMul"),
                 {e.input(DType::F32, {kSide, kDepth}), e.input(DType::F32, {kDepth, kSide})}));
  Numbers a = samples(kSide * kDepth, 0);
  Numbers b = samples(kSide * kDepth, 1);
  for (float& element : a) element /= 3;
  for (float& element : b) element /= 7;
  return agree(e.compute({a, b})[0], product_of(a, b, kDepth), 4e-6, 0.5);
}

// A tile of that form, which the small sizes of a check might not get.
ForcedChoices forcing(TileForm form, TermKind terms, const Target& target) {
  ForcedChoices forced;
  for (const TileCandidate& tile : tile_candidates(terms, target, {})) {
    if (tile.tiling.form == form) forced["product.tile"] = tile.tiling.text();
  }
  return forced;
}

bool softmax_works(Experiment& e, DType dtype, int length) {
  constexpr int kRows = 5;
  e.output(e.add(operation("Softmax"), {e.input(dtype, {kRows, length})}));
  const Numbers x = samples(kRows * length, 0);
  return agree(e.compute({x})[0], softmax_of(x, length), dtype == DType::F16 ? 2e-3 : 1e-4, 0);
}

bool byte_dots_work(Experiment& e) {
  constexpr int kDepth = 512;
  constexpr int kColumns = 16;
  constexpr int kBlock = 32;
  const Numbers x = samples(kDepth, 0);
  std::vector<std::byte> codes(kDepth * kColumns / 2);
  Numbers weights(size_t{kDepth} * kColumns);
  for (int at = 0; at < kDepth * kColumns; ++at) {
    const int code = at * (at % 7 + 1) / 3 % 16;
    codes[at / 2] |= static_cast<std::byte>(code << at % 2 * 4);
    weights[at % kDepth * kColumns + at / kDepth] = static_cast<float>(code - 8) / 16;
  }
  const Numbers scales(kColumns * kDepth / kBlock, 1.0F / 16);
  onnx::Node node{.domain = "com.microsoft", .op = "MatMulNBits", .version = 1};
  for (const auto& [name, number] : {std::pair{"K", kDepth},
                                     {"N", kColumns},
                                     {"bits", 4},
                                     {"block_size", kBlock},
                                     {"accuracy_level", 4}})
    node.attributes[name] = int64_t{number};
  e.output(e.add(node, {e.input(DType::F16, {1, kDepth}),
                        e.weight(DType::U8, {kColumns, kDepth / kBlock, kBlock / 2}, codes),
                        e.weight(DType::F16, {kColumns, kDepth / kBlock},
                                 encode_floats(DType::F16, scales))}));
  return agree(e.compute({x})[0], product_of(x, weights, kDepth), 3e-3, 1);
}

// A softmax over scores that are masked by a constant, by infinities, and where they are NaN.
bool infinities_work(Experiment& e) {
  constexpr int kLength = 12;
  const int scores = e.input(DType::F32, {2, kLength});
  const int mask = e.weight(DType::F32, {}, encode_floats(DType::F32, Numbers{-kInfinity}));
  const int unknown = e.add(operation("IsNaN"), {scores}, DType::Bool);
  e.output(e.add(operation("Softmax"), {e.add(operation("Where"), {unknown, mask, scores})}));
  Numbers x = samples(2 * kLength, 0);
  x[0] = x[5] = x[kLength] = -kInfinity;
  const Numbers wanted = softmax_of(x, kLength);
  x[0] = x[kLength] = std::numeric_limits<float>::quiet_NaN();
  return agree(e.compute({x})[0], wanted, 1e-4, 0);
}

// Several subgroups share a row.
bool subgroups_work(Experiment& e) { return softmax_works(e, DType::F32, 1200); }
// Threads store halves of words.
bool halves_work(Experiment& e) { return softmax_works(e, DType::F16, 7); }

struct Check {
  Family family;
  std::vector<std::string_view> marks;  // a shader that needs it has one of these in its text
  bool (*works)(Experiment&);
};

std::vector<Check> all_checks() {
  return {{Family::Matrices, {"fn octet_of"}, products_work},
          {Family::Matrices, {"fn put_line"}, attention_works},
          {Family::Fragments, {"fn staged_at", "fn weight_pair"}, direct_products_work},
          {Family::Fragments, {"fn faded"}, attention_works},
          {Family::Thirds, {"fn thirds_of"}, thirds_work},
          {Family::Subgroups, {"subgroup"}, subgroups_work},
          {Family::ByteDots, {"dot4I8Packed"}, byte_dots_work},
          {Family::Halves, {"f16(", "<f16>"}, halves_work},
          {Family::Infinities, {"hidden_bits("}, infinities_work}};
}

bool is_needed(const Check& check, std::span<const Plan> plans) {
  for (const Plan& plan : plans) {
    for (const gpu::PipelineSource& shader : plan.shaders) {
      for (const std::string_view mark : check.marks) {
        if (shader.wgsl.find(mark) != std::string::npos) return true;
      }
    }
  }
  return false;
}

bool passes(const Check& check, const std::shared_ptr<gpu::Device>& device, Target target) {
  // So that the fault of one family is not put down to another.
  if (check.family == Family::Halves || check.family == Family::Infinities)
    do_without(Family::Subgroups, target);
  if (check.family == Family::Matrices) do_without(Family::Fragments, target);
  const ForcedChoices forced = check.family == Family::Thirds
                                   ? forcing(TileForm::Thirds, TermKind::ManyFloats, target)
                                   : forcing(TileForm::Direct, TermKind::ArrangedHalves, target);
  Experiment experiment(device, {.compiler = {.target = target, .forced = forced}});
  try {
    return check.works(experiment);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Internal) throw;
  }
  return false;  // The driver refused the shader.
}

}  // namespace

DriverChecks::DriverChecks(std::span<const Plan> plans, const std::shared_ptr<gpu::Device>& device,
                           const Target& target) {
  for (const Check& check : all_checks()) {
    if (!is_needed(check, plans)) continue;
    verdicts_.emplace(check.family, std::async(std::launch::async, [check, device, target] {
                        return device->findings().trusts(check.family, check.marks.front(), [&] {
                          return passes(check, device, target);
                        });
                      }));
  }
}

std::vector<Family> DriverChecks::failures() {
  std::vector<Family> failed;
  for (auto& [family, verdict] : verdicts_) {
    if (!verdict.get() && std::ranges::count(failed, family) == 0) failed.push_back(family);
  }
  return failed;
}

bool do_without(Family family, Target& target) {
  const Hash before = target.hash();
  if (family == Family::Infinities) target.assumes_finite = true;
  if (family == Family::Fragments) target.fragments = Fragments::Opaque;
  if (family == Family::Thirds) target.bfloat16_thirds = false;
  if (family == Family::Halves) target.f16 = false;
  if (family == Family::Subgroups) target.subgroup_size = 0;
  if (family == Family::ByteDots || !target.f16) target.byte_dots = false;
  if (family == Family::Matrices || !target.f16 || target.subgroup_size == 0)
    target.matrix_tile = 0;
  return target.hash() != before;
}

}  // namespace fuselage

#include "primitives/random.h"

#include <numbers>

#include "graph/math.h"

namespace fuselage {
namespace {

constexpr Function kThreefry{"threefry", Type::U32, 40, nullptr};

using Draw = std::function<Expr(int)>;

// `formula` may ask for any number of independent uniform draws, by number.
Value noise(Graph& graph, const Shape& shape, const NoiseKey& key, Expr (*formula)(const Draw&)) {
  const auto element = [&](const Index& i) {
    return formula([&](int draw) {
      const Expr bits =
          call(kThreefry, {cast(Type::U32, flatten(i, shape)), Expr::literal(Type::U32, draw),
                           Expr::literal(Type::U32, key.seed), cast(Type::U32, key.stream)});
      return cast(Type::F32, bits >> 8) * 0x1p-24;
    });
  };
  return graph.apply(std::make_shared<Noise>(), DType::F32, shape, {Operand(shape, element)});
}

}  // namespace

Value uniform_noise(Graph& graph, const Shape& shape, const NoiseKey& key) {
  return noise(graph, shape, key, [](const Draw& draw) { return draw(0); });
}

Value normal_noise(Graph& graph, const Shape& shape, const NoiseKey& key) {
  // Box and Muller. A GPU's logarithm can have the wrong sign just below 1.
  return noise(graph, shape, key, [](const Draw& draw) {
    return sqrt(abs(log(1.0F - draw(0))) * 2.0F) * cos(draw(1) * (2 * std::numbers::pi));
  });
}

}  // namespace fuselage

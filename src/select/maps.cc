// Selection for stored maps. It follows scheduling, since it depends on how tensors lie in memory.
#include <algorithm>

#include "kernels/map/blocks.h"
#include "select/selector.h"

namespace fuselage {
namespace {

constexpr int64_t kSectorBits = 256;  // what memory delivers at least
constexpr int64_t kMinBlockedSide = 8;
constexpr int64_t kBlocksToFill = 128;  // for each compute unit
constexpr int64_t kMaxBlockCode = 2000;
constexpr int kThreadsInStep = 32;

// A map as it lies in memory, cut after the axis along which its source is contiguous.
struct Crossing {
  Dim height;
  Dim row_length;
  int64_t stride;  // of the source, along a row
};

std::optional<Crossing> find_crossing(const Node& map, const Expr& fetch, std::vector<int> order) {
  std::erase_if(order, [&](int axis) { return map.shape[axis].is(1); });
  if (order.empty() || !fetch.defined()) return {};
  Crossing crossing{1, 1, stride_along(fetch, order.back())};
  if (crossing.stride * bit_width(fetch->node->dtype) < kSectorBits) return {};
  for (; !order.empty() && stride_along(fetch, order.back()) != 1; order.pop_back())
    crossing.row_length = crossing.row_length * map.shape[order.back()];
  for (const int axis : order) crossing.height = crossing.height * map.shape[axis];
  const auto is_narrow = [](const Dim& side) { return side.typical() < kMinBlockedSide; };
  if (is_narrow(crossing.height) || is_narrow(crossing.row_length)) return {};
  return crossing;
}

int vector_along(const Dim& length, int most) {
  while (!length.surely_multiple_of(most)) most /= 2;
  return most;
}

// The threads that run in step touch the fewest cache lines if they spread along the side whose
// vectors are shorter.
int threads_abreast(int read_vector, int written_vector) {
  int abreast = 1;
  while (abreast * abreast * written_vector < kThreadsInStep * read_vector) abreast *= 2;
  return abreast;
}

void select_map(Value map, const MemoryMap& memory, Selector& s) {
  const Expr body = memory.resolve(map->operands[0].body);
  const std::optional<Crossing> crossing =
      find_crossing(*map.node(), dominant_fetch(body), memory.order(*map.node()));
  if (!crossing) return;
  const int bits = bit_width(map.dtype());
  int64_t code = 0;
  visit(body, [&](const Expr& part) { code += part.type() == Type::Index ? 0 : 1; });

  std::vector<int64_t> edges = {1};
  int64_t preferred = 1;
  for (const int edge : {4, 8}) {
    // Threads that share a word would have to write it atomically.
    const bool owns_words = vector_along(crossing->row_length, edge) * bits >= 32 ||
                            (map.dtype() == DType::F16 && s.target.f16);
    if (!owns_words || (edge > 4 && bits > 16)) continue;
    edges.push_back(edge);
    const bool fills = map.size().typical() >= edge * edge * kBlocksToFill * s.target.compute_units;
    // Where sizes vary, small blocks lose little on a small tensor and gain much on a large one.
    if (code * edge * edge <= kMaxBlockCode && (fills || (edge == 4 && !map.size().is_constant())))
      preferred = edge;
  }
  const auto edge = static_cast<int>(s.number("map.block", edges, preferred));
  if (edge == 1) return;
  const int columns = vector_along(crossing->row_length, edge);
  const int read_vector =
      std::min(vector_along(crossing->height, edge), vector_along(crossing->stride, edge));
  const int64_t most = power_below(crossing->row_length.typical() / columns).hint();
  const auto abreast =
      static_cast<int>(s.number("map.abreast", {1, 2, 4, 8, 16},
                                std::min<int64_t>(threads_abreast(read_vector, columns), most)));
  s.use(map, block_map_kernel({crossing->row_length, edge, columns, abreast}));
}

}  // namespace

std::vector<Choice> select_maps(Graph& graph, std::span<const Cluster> clusters,
                                const MemoryMap& memory, const Target& target,
                                const ForcedChoices& forced) {
  const Rates unused;
  Selector selector(graph, target, unused, forced);
  for (const Cluster& cluster : clusters) {
    // A map of constants runs only once.
    if (cluster.root->kind != Node::Kind::Map || cluster.root->constant) continue;
    graph.set_origin(cluster.root->origin);
    select_map(Value(cluster.root), memory, selector);
  }
  return std::move(selector.choices);
}

}  // namespace fuselage

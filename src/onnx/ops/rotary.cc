// Rotary position embeddings.
#include "onnx/ops/heads.h"

namespace fuselage::onnx {
namespace {

Dim rotated_width(const Node& node, Value x) {
  const int64_t given = node.integer("rotary_embedding_dim", 0);
  return given > 0 ? given : x.dim(3);
}

Value rotary_embedding(Lowering& c) {
  const Value input = c.input(0);
  const Value x =
      input.rank() == 4 ? input : split_heads(input, c.node.integer("num_heads", 0), "the input");
  const Dim width = rotated_width(c.node, x);
  const bool interleaved = c.node.flag("interleaved");
  const Shape tokens = {x.dim(0), x.dim(2)};
  Value result;
  if (c.has_input(3)) {
    require_broadcast(c.input(3), tokens, "position_ids");
    result = rotate_by_position(x, width, interleaved, c.input(1), c.input(2), [&](const Index& i) {
      return c.input(3).broadcast_at({i[0], i[2]});
    });
  } else {
    require_broadcast(c.input(1), join(tokens, {width / 2}), "the cosine cache");
    require_shape(c.input(2), c.input(1).shape(), "the sine cache");
    result = rotate(x, width, interleaved, [&](const Index& i) {
      const Index at = {i[0], i[2], i[3]};
      return std::pair(c.input(1).broadcast_at(at), c.input(2).broadcast_at(at));
    });
  }
  return input.rank() == 4 ? result : join_heads(result);
}

Value microsoft_heads(Lowering& c) {
  const Value input = c.input(0);
  if (input.rank() == 4) return input;
  int64_t heads = c.node.integer("num_heads", 0);
  if (heads == 0) {
    require(c.node.integer("rotary_embedding_dim", 0) == 0 && c.input(2).dim(-1) > 0,
            "num_heads is needed to find the head size");
    heads = (input.dim(-1) / (2 * c.input(2).dim(-1))).pin();
  }
  return split_heads(input, heads, "the input");
}

Value microsoft_rotate(Lowering& c, Value x, Value cosines, Value sines, const Body& position) {
  const Value result = rotate_by_position(x, rotated_width(c.node, x), c.node.flag("interleaved"),
                                          cosines, sines, position);
  return c.input(0).rank() == 4 ? result : join_heads(result);
}

Value microsoft_rotary_embedding(Lowering& c) {
  const Value x = microsoft_heads(c);
  const Value positions = c.input(1);
  const bool is_offset = positions.rank() < 2;
  if (!is_offset) require_shape(positions, {x.dim(0), x.dim(2)}, "position_ids");
  return microsoft_rotate(c, x, c.input(2), c.input(3), [&](const Index& i) {
    return is_offset ? c.scalar(1) + i[2] : positions.at({i[0], i[2]});
  });
}

// Each pair takes its position in time, height or width.
Value multimodal_rotary_embedding(Lowering& c) {
  const Value x = microsoft_heads(c);
  require_shape(c.input(1), {3, x.dim(0), x.dim(2)}, "position_ids");
  const std::vector<int64_t> sizes = c.node.integers("mrope_section");
  require(
      sizes.size() == 3 && 2 * (Dim(sizes[0]) + sizes[1] + sizes[2]) == rotated_width(c.node, x),
      "mrope_section must be three sizes that add up to half the rotated width");
  const auto scaled = [&](size_t table) {
    return elementwise(c.input(table).dtype(), {c.input(table)},
                       [&](const auto& v) { return v[0] * c.node.real("scale", 1.0F); });
  };
  return microsoft_rotate(c, x, scaled(2), scaled(3), [&](const Index& i) {
    const Expr& pair = i[3];
    Expr stream = select(pair < sizes[0], 0, select(pair < sizes[0] + sizes[1], 1, 2));
    if (c.node.flag("mrope_layout"))
      stream = select(pair / 3 < select(equal(pair % 3, 1), sizes[1], sizes[2]), pair % 3, 0);
    return c.input(1).at({stream, i[0], i[2]});
  });
}

}  // namespace

void add_rotary(OperatorTable& t) {
  t.add_value("MRotaryEmbedding", multimodal_rotary_embedding, kMicrosoft)
      .ports(4)
      .reads("interleaved? mrope_layout? mrope_section num_heads rotary_embedding_dim scale")
      .ignores("is_packed_batching");
  t.add_value("RotaryEmbedding", rotary_embedding)
      .opsets(1, 23)
      .ports(4)
      .reads("interleaved? num_heads rotary_embedding_dim");
  t.add_value("RotaryEmbedding", microsoft_rotary_embedding, kMicrosoft)
      .ports(4)
      .reads("interleaved? num_heads rotary_embedding_dim")
      .ignores("is_packed_batching scale");
}

}  // namespace fuselage::onnx

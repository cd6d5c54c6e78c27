// Rotary position embeddings.
#include "onnx/ops/heads.h"

namespace fuselage::onnx {
namespace {

Value rotary_embedding(Lowering& c) {
  const Value input = c.input(0);
  const Value x =
      input.rank() == 4 ? input : split_heads(input, c.node.integer("num_heads", 0), "the input");
  const int64_t given = c.node.integer("rotary_embedding_dim", 0);
  const Dim width = given > 0 ? given : x.dim(3);
  const bool interleaved = c.node.integer("interleaved", 0) != 0;
  const Shape tokens = {x.dim(0), x.dim(2)};
  Value result;
  if (c.has_input(3)) {
    require_broadcast(c.input(3), tokens, "position_ids");
    result = rotate_by_position(x, width, interleaved, c.input(1), c.input(2),
                                [&](const Expr& batch, const Expr& token) {
                                  return c.input(3).broadcast_at({batch, token});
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

Value microsoft_rotary_embedding(Lowering& c) {
  const Value input = c.input(0);
  const Value positions = c.input(1);
  const int64_t given = c.node.integer("rotary_embedding_dim", 0);
  int64_t heads = c.node.integer("num_heads", 0);
  if (heads == 0 && input.rank() != 4) {
    require(given == 0 && c.input(2).dim(-1) > 0, "num_heads is needed to find the head size");
    heads = (input.dim(-1) / (2 * c.input(2).dim(-1))).pin();
  }
  const Value x = input.rank() == 4 ? input : split_heads(input, heads, "the input");
  const bool is_offset = positions.rank() < 2;
  if (!is_offset) require_shape(positions, {x.dim(0), x.dim(2)}, "position_ids");
  const Value result =
      rotate_by_position(x, given > 0 ? given : x.dim(3), c.node.integer("interleaved", 0) != 0,
                         c.input(2), c.input(3), [&](const Expr& batch, const Expr& token) {
                           return is_offset ? c.scalar(1) + token : positions.at({batch, token});
                         });
  return input.rank() == 4 ? result : join_heads(result);
}

}  // namespace

void add_rotary(OperatorTable& t) {
  t.add_value("RotaryEmbedding", rotary_embedding);
  t.add_value("RotaryEmbedding", microsoft_rotary_embedding, kMicrosoft);
}

}  // namespace fuselage::onnx

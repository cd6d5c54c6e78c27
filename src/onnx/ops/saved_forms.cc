// The nodes that ONNX Runtime writes into a model that it has optimised for another GPU provider.
#include "onnx/ops/named_activation.h"

namespace fuselage::onnx {
namespace {

constexpr std::string_view kChannelsLast = "com.ms.internal.nhwc";

// ONNX's operator `name`, under the channels-last domain.
Operator& add_copy(OperatorTable& table, const std::string& name) {
  const Operator& plain = table.entries().at({"", name});
  Operator& entry = table.add(name, nullptr, kChannelsLast) = plain;
  entry.domain = kChannelsLast;
  return entry;
}

// Only the first input and the first output have their channels last; weights keep ONNX's order.
void add_channels_last(OperatorTable& table, const std::string& name) {
  Operator& entry = add_copy(table, name);
  entry.output_count = 1;
  take_fused_activation(entry);
  entry.lower = [plain = entry.lower](Lowering& c) {
    require(c.input(0).rank() >= 2, "the input must have a batch and a channel axis");
    c.inputs[0] = move_axis(c.input(0), -1, 1);
    plain(c);
    Value y = c.outputs.at(0);
    if (c.node.has("activation")) {
      y = elementwise(y.dtype(), {y}, [&](const auto& v) {
        return fused_activation(c.node)(cast(Type::F32, v[0]));
      });
    }
    c.set(0, move_axis(y, 1, -1));
  };
}

}  // namespace

void add_saved_forms(OperatorTable& t) {
  for (const char* name :
       {"AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "DepthToSpace",
        "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", "GridSample", "InstanceNormalization",
        "LRN", "LpPool", "MaxPool", "QLinearConv", "SpaceToDepth"}) {
    add_channels_last(t, name);
  }
  add_copy(t, "Resize");  // Its scales and sizes are saved in the new order too.
  // The copies around what that provider left to the CPU. ONNX Runtime adds those that we need.
  for (const char* name : {"MemcpyFromHost", "MemcpyToHost"})
    t.add_value(name, [](Lowering& c) { return c.input(0); });
}

}  // namespace fuselage::onnx

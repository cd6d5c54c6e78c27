#include "ep/provider.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "ep/compiled_node.h"
#include "ep/control_flow.h"
#include "ep/graph_reader.h"
#include "gpu/fork.h"

namespace fuselage::ep {
namespace {

Provider& provider(OrtEp* self) { return *static_cast<Provider*>(self); }

CompiledNode::Ports ports_of(const OrtNode* fused_node, const onnx::Model& model,
                             const Claim& claim) {
  CompiledNode::Ports ports;
  const std::vector<const OrtValueInfo*> inputs = inputs_of(fused_node);
  // Constants that were not dropped are among the node's inputs, and not the model's.
  for (size_t i = 0; i < inputs.size() && ports.inputs.size() < model.inputs.size(); ++i) {
    if (name_of(inputs[i]) == model.values[model.inputs[ports.inputs.size()]].name)
      ports.inputs.push_back(i);
  }
  for (const OrtValueInfo* output : outputs_of(fused_node))
    ports.host_outputs.push_back(claim.host_values.contains(name_of(output)));
  return ports;
}

}  // namespace

Provider::Provider(gpu::DeviceTable& devices, size_t device_id, Options options,
                   AllocatorMaker make_allocator, const OrtSessionOptions* session, Logger logger)
    : OrtEp{},
      options_(std::move(options)),
      make_allocator_(std::move(make_allocator)),
      logger_(logger),
      device_(devices.open(device_id, options_.backend)),
      kernels_(create_kernel_registry()),
      report_(options_.report_file, devices.adapters()[device_id].through(options_.backend),
              device_id, device_),
      supplied_(session) {
  options_.program.compiler.target = restrict_target(device_->target(), options_);
  apply_tuning(options_.tuning, device_, options_.program.compiler);
  report_.set_tuning(options_.program.compiler.rates);
  options_.program.warn = [logger](const std::string& message) { logger.warn(message); };
  options_.program.check_cancelled = [this] { runs_.check_cancelled(); };
  fill_function_table();
}

Provider::~Provider() {
  if (!options_.keep_buffers) device_->trim();
}

void Provider::fill_function_table() {
  ort_version_supported = kApiVersion;
  GetName = [](const OrtEp*) noexcept { return kEpName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
    return guarded([&] { provider(self).claim(graph, support); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused_nodes, size_t count,
               OrtNodeComputeInfo** compiled, OrtNode**) noexcept {
    return guarded([&] { provider(self).compile({graphs, count}, fused_nodes, compiled); });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** compiled, size_t count) noexcept {
    if (gpu::gpu_is_inherited()) return;
    for (size_t i = 0; i < count; ++i) delete static_cast<CompiledNode*>(compiled[i]);
  };
  GetKernelRegistry = [](OrtEp* self, const OrtKernelRegistry** registry) noexcept -> OrtStatus* {
    *registry = provider(self).kernels_.get();
    return nullptr;
  };
  CreateAllocator = [](OrtEp* self, const OrtMemoryInfo* memory, OrtAllocator** made) noexcept {
    return guarded([&] { *made = provider(self).make_allocator_(memory); });
  };
  OnRunStart = [](OrtEp* self, const OrtRunOptions* options) noexcept {
    return guarded([&] {
      gpu::refuse_inherited_gpu();
      provider(self).runs_.begin(options);
    });
  };
  OnRunEnd = [](OrtEp* self, const OrtRunOptions*, bool) noexcept {
    return guarded([&] { provider(self).report_.add_run(provider(self).runs_.end()); });
  };
  IsConcurrentRunSupported = [](OrtEp*, bool* supported) noexcept -> OrtStatus* {
    *supported = true;
    return nullptr;
  };
}

void Provider::claim(const OrtGraph* graph, OrtEpGraphSupportInfo* support) {
  // A graph is compiled right after it is claimed, as views that have forgotten their parent.
  options_.program.conditional = get<const OrtNode*>(api().Graph_GetParentNode, graph) != nullptr;
  checked_inputs_.clear();
  for (const OrtValueInfo* input :
       get_all<OrtValueInfo>(api().Graph_GetNumInputs, api().Graph_GetInputs, graph)) {
    if (!options_.program.conditional && get<bool>(api().ValueInfo_IsRequiredGraphInput, input))
      checked_inputs_.insert(name_of(input));
  }
  claim_ = claim_nodes(graph, support, options_.cpu_nodes, supplied_);
  for (const auto& [node, op, reason] : claim_.declined) {
    logger_.info(fmt::format("{} node \"{}\" is not claimed: {}", op, node, reason));
  }
  report_.set_declined(graph_key(graph), claim_.declined);
}

void Provider::compile(std::span<const OrtGraph*> graphs, const OrtNode** fused_nodes,
                       OrtNodeComputeInfo** compiled) {
  if (!claim_.refusal.empty()) fail(ErrorKind::Unsupported, "{}", claim_.refusal);
  std::vector<std::unique_ptr<CompiledNode>> nodes;
  for (size_t i = 0; i < graphs.size(); ++i) {
    WeightReader weights(graphs[i], supplied_);
    onnx::Model model = GraphReader::read_model(graphs[i], fused_nodes[i], weights);
    const size_t node_count = model.nodes.size();
    CompiledNode::Ports ports = ports_of(fused_nodes[i], model, claim_);
    nodes.push_back(std::make_unique<CompiledNode>(std::move(model), device_, options_.program,
                                                   report_.program_counters(), runs_,
                                                   std::move(ports)));
    const bool shapes_are_certain = std::ranges::all_of(
        inputs_of(fused_nodes[i]),
        [&](const OrtValueInfo* input) { return checked_inputs_.contains(name_of(input)); });
    // A later plan may want the weights in another layout.
    if (!shapes_are_certain || !nodes.back()->program().fully_planned())
      weights.keep_borrowed(spilled_weights_);
    report_.add_partition(node_count);
  }
  for (size_t i = 0; i < nodes.size(); ++i) compiled[i] = nodes[i].release();
}

}  // namespace fuselage::ep

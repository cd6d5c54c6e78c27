#include "ep/provider.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "ep/graph_reader.h"
#include "ep/profiler.h"
#include "gpu/fork.h"

namespace fuselage::ep {
namespace {

Provider& provider(OrtEp* self) { return *static_cast<Provider*>(self); }

CompiledNode::Ports ports_of(const OrtNode* fused_node, const onnx::Model& model,
                             const Claim& claim) {
  // Constants that were not dropped are among the node's inputs, and may not be among the model's.
  std::map<std::string, size_t> positions;
  for (const OrtValueInfo* input : inputs_of(fused_node))
    positions.emplace(name_of(input), positions.size());
  CompiledNode::Ports ports;
  for (const int input : model.inputs)
    ports.inputs.push_back(positions.at(model.values[input].name));
  for (const OrtValueInfo* output : outputs_of(fused_node))
    ports.host_outputs.push_back(claim.host_values.contains(name_of(output)));
  return ports;
}

// ONNX Runtime leaves out those outputs of an EPContext node that nothing reads any more.
void match_outputs(Container& container, const OrtNode* fused_node) {
  onnx::Model& model = container.model;
  std::map<std::string, int> by_name;
  for (const int output : model.outputs) by_name[model.values[output].name] = output;
  std::vector<int> outputs;
  for (const OrtValueInfo* output : outputs_of(fused_node))
    outputs.push_back(by_name.at(name_of(output)));
  if (std::exchange(model.outputs, outputs) != outputs) container.plans.clear();
}

}  // namespace

Provider::Provider(std::shared_ptr<gpu::DeviceTable> devices, std::span<const size_t> device_ids,
                   Options options, AllocatorMaker make_allocator, const OrtSessionOptions* session,
                   Logger logger)
    : OrtEp{},
      logger_(logger),
      options_(with_hooks(std::move(options))),
      make_allocator_(std::move(make_allocator)),
      gpus_(std::move(devices), device_ids, options_),
      kernels_(create_kernel_registry()),
      report_(options_.report_file, gpus_.open(0).adapter, device_ids.front(),
              gpus_.open(0).device),
      supplied_(session) {
  report_.set_tuning(gpus_.open(0).program.compiler.rates);
  adapters_.tidy_with(gpus_.open(0).device->janitor());
  fill_function_table();
}

Options Provider::with_hooks(Options options) {
  options.program.warn = [this](const std::string& message) { logger_.warn(message); };
  options.program.check_cancelled = [this] { runs_.check_cancelled(); };
  return options;
}

void Provider::fill_function_table() {
  ort_version_supported = api_version();
  GetName = [](const OrtEp*) noexcept { return kEpName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
    return guarded([&] { provider(self).claim(graph, support); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused_nodes, size_t count,
               OrtNodeComputeInfo** compiled, OrtNode** context_nodes) noexcept {
    return guarded(
        [&] { provider(self).compile({graphs, count}, fused_nodes, compiled, context_nodes); });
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
    return guarded([&] {
      *made = provider(self).make_allocator_(
          memory, provider(self).gpus_.allowance_on(device_id_of(memory)));
    });
  };
  OnRunStart = [](OrtEp* self, const OrtRunOptions* options) noexcept {
    return guarded([&] {
      gpu::refuse_inherited_gpu();
      provider(self).runs_.begin(options);
      Profiler::forget_current();
      AdapterCache::current() = &provider(self).adapters_;
    });
  };
  OnRunEnd = [](OrtEp* self, const OrtRunOptions*, bool) noexcept {
    AdapterCache::current() = nullptr;
    return guarded([&] { provider(self).report_.add_run(provider(self).runs_.end()); });
  };
  CreateProfiler = [](OrtEp*, OrtEpProfilerImpl** profiler) noexcept {
    return guarded([&] { *profiler = new Profiler; });
  };
  IsConcurrentRunSupported = [](OrtEp*, bool* supported) noexcept -> OrtStatus* {
    *supported = true;
    return nullptr;
  };
}

void Provider::claim(const OrtGraph* graph, OrtEpGraphSupportInfo* support) {
  // A graph is compiled right after it is claimed, as views that have forgotten their parent.
  in_subgraph_ = get<const OrtNode*>(api().Graph_GetParentNode, graph) != nullptr;
  loop_ = LoopControl::of(graph);
  checked_inputs_.clear();
  for (const OrtValueInfo* input : inputs_of(graph)) {
    if (!in_subgraph_ && get<bool>(api().ValueInfo_IsRequiredGraphInput, input))
      checked_inputs_.insert(name_of(input));
  }
  if (!in_subgraph_) adapters_.learn_inputs(graph);
  claim_ = claim_nodes(graph, support, options_, supplied_, spreader_);
  if (options_.context.write && !in_subgraph_) subgraph_weights_ = subgraph_weights_of(graph);
  for (const auto& [id, node, op, reason] : claim_.declined) {
    logger_.info(fmt::format("{} node \"{}\" is not claimed: {}", op, node, reason));
  }
  if (claim_.bytes_without_room > 0 && !std::exchange(warned_of_room_, true)) {
    logger_.warn(fmt::format(
        "{:.1f} MiB of the model's weights do not fit in {}, so their nodes run on the CPU. If it "
        "lacks one of their operators, ONNX Runtime will refuse the model.",
        static_cast<double>(claim_.bytes_without_room) / (1 << 20),
        options_.memory_limit > 0 ? "the GPU memory that gpuMemoryLimit or gpu_mem_limit allows"
                                  : "the driver's budget of GPU memory"));
  }
  report_.set_declined(graph_key(graph), claim_.declined, claim_.taken);
}

void Provider::compile(std::span<const OrtGraph*> graphs, const OrtNode** fused_nodes,
                       OrtNodeComputeInfo** compiled, OrtNode** context_nodes) {
  if (!claim_.refusal.empty()) fail(ErrorKind::Unsupported, "{}", claim_.refusal);
  std::optional<ContextWriter> writer;
  if (options_.context.write && !graphs.empty()) {
    // ONNX Runtime would forget the nodes of the first time.
    require(!std::exchange(wrote_context_, true),
            "ONNX Runtime expands a function of this model too late for it to be compiled; expand "
            "it first, by saving the model from a CPU session with optimized_model_filepath");
    writer.emplace(options_.context, graphs.front(), subgraph_weights_);
  }
  std::vector<Partition> partitions;
  partitions.reserve(graphs.size());
  for (size_t i = 0; i < graphs.size(); ++i)
    partitions.push_back(compile_partition(graphs[i], fused_nodes[i], writer ? &*writer : nullptr));
  if (writer) writer->finish();
  for (size_t i = 0; i < partitions.size(); ++i) {
    compiled[i] = partitions[i].compiled.release();
    if (writer) context_nodes[i] = partitions[i].context_node.release();
  }
}

Provider::Partition Provider::compile_partition(const OrtGraph* graph, const OrtNode* fused_node,
                                                ContextWriter* writer) {
  const OrtNode* first = nodes_of(graph).at(0);
  size_t rank = 0;
  for (const OrtValueInfo* output : outputs_of(first)) {
    if (const auto later = claim_.later_gpus.find(name_of(output));
        later != claim_.later_gpus.end())
      rank = later->second;
  }
  SessionGpu& gpu = gpus_.open(rank);
  gpu.program.conditional = in_subgraph_;

  WeightReader weights(graph, supplied_);
  Container source;
  HashMap<int64_t> promised;
  if (is_context_node(first)) {
    source = read_context_node(first, graph, options_.context, weights);
    match_outputs(source, fused_node);
    if (writer != nullptr) source.plans.clear();
    promised[seal_of(first).checksum] = weight_bytes_of(first);
  } else {
    source.model = GraphReader::read_model(graph, fused_node, weights);
    loop_.mark(source.model);
    for (const auto& [identity, weight] : weights_of(source.model))
      promised[identity] = weight->bytes();
  }
  gpu.promises.push_back(gpu.weights->promise(std::move(promised)));
  const size_t node_count = source.model.nodes.size();
  CompiledNode::Ports ports = ports_of(fused_node, source.model, claim_);
  Partition partition{std::make_unique<CompiledNode>(
      writer != nullptr ? onnx::Model(source.model) : std::move(source.model), source.plans, gpu,
      report_.program_counters(), runs_, std::move(ports))};
  Program& program = partition.compiled->program();
  if (writer != nullptr) {
    if (const auto refusal = rehearse(program, gpu.device, options_.example_sizes)) {
      logger_.warn(
          fmt::format("The compiled model will plan in its first Run, since it refuses the "
                      "sizes that were tried; give others with exampleSizes. {}",
                      *refusal));
    }
    source.plans = program.store_plans(*gpu.device);
    partition.context_node = writer->write(fused_node, source);
  }
  const bool shapes_are_certain = std::ranges::all_of(
      inputs_of(fused_node),
      [&](const OrtValueInfo* input) { return checked_inputs_.contains(name_of(input)); });
  // A later plan may want the weights in another layout.
  if (!shapes_are_certain || !program.fully_planned()) weights.keep_borrowed(spilled_weights_);
  report_.add_partition(node_count, gpu.id);
  return partition;
}

}  // namespace fuselage::ep

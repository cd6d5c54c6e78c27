#include "ep/control_flow.h"

#include <algorithm>
#include <climits>

#include "base/error.h"
#include "ep/memory.h"
#include "ep/transpose.h"
#include "ep/weights.h"

namespace fuselage::ep {
namespace {

void copy_input_to_output(OrtKernelContext* context) {
  const auto* input = get<const OrtValue*>(api().KernelContext_GetInput, context, size_t{0});
  const std::vector<int64_t> shape = type_of(input).shape;
  const auto* output =
      get<OrtValue*>(api().KernelContext_GetOutput, context, size_t{0}, shape.data(), shape.size());
  const Copy copy{locate(input), locate(output)};
  copy_all({&copy, 1});
}

OrtStatus* ORT_API_CALL create_memcpy(void*, const OrtKernelInfo*, OrtKernelImpl** out) noexcept {
  return guarded([&] {
    auto* kernel = new OrtKernelImpl{};
    kernel->ort_version_supported = ORT_API_VERSION;
    kernel->Compute = [](OrtKernelImpl*, OrtKernelContext* context) noexcept {
      return guarded([&] { copy_input_to_output(context); });
    };
    kernel->Release = [](OrtKernelImpl* self) noexcept { delete self; };
    *out = kernel;
  });
}

OrtStatus* ORT_API_CALL create_if(void*, const OrtKernelInfo* info, OrtKernelImpl** out) noexcept {
  return ep_api().CreateIfKernel(info, out);
}

void concatenate(std::span<const OrtValue* const> parts, const Location& whole) {
  std::vector<Copy> copies;
  size_t filled = 0;
  for (const OrtValue* part : parts) {
    const Location source = locate(part);
    require(source.bytes * parts.size() == whole.bytes,
            "a Loop's scan output changed size between iterations");
    copies.push_back(
        {source,
         {.storage = whole.storage, .offset = whole.offset + filled, .bytes = source.bytes}});
    filled += source.bytes;
  }
  copy_all(copies);
}

// The helpers have no state, so one of each serves every kernel.
OrtStatus* ORT_API_CALL create_loop(void*, const OrtKernelInfo* info,
                                    OrtKernelImpl** out) noexcept {
  static OrtLoopKernelHelper helper{
      .ort_version_supported = ORT_API_VERSION,
      .Release = [](OrtLoopKernelHelper*) noexcept {},
      .ConcatOutput =
          [](OrtLoopKernelHelper*, void*, const OrtValue* const* parts, size_t count, void* output,
             size_t bytes) noexcept {
            return guarded([&] { concatenate({parts, count}, locate_on_device(output, bytes)); });
          }};
  return ep_api().CreateLoopKernel(info, &helper, out);
}

OrtStatus* ORT_API_CALL create_scan(void*, const OrtKernelInfo* info,
                                    OrtKernelImpl** out) noexcept {
  static OrtScanKernelHelper helper{
      .ort_version_supported = ORT_API_VERSION,
      .Release = [](OrtScanKernelHelper*) noexcept {},
      .Transpose =
          [](OrtScanKernelHelper*, const size_t* permutation, size_t rank, const OrtValue* input,
             OrtSyncStream*, OrtValue* output) noexcept {
            return guarded([&] { transpose(input, {permutation, rank}, output); });
          }};
  return ep_api().CreateScanKernel(info, &helper, out);
}

struct Kernel {
  const char* op;
  int first_version;
  OrtKernelCreateFunc create;
  const char* type_parameter;
  size_t host_inputs = 0;  // the leading inputs, which ONNX Runtime reads itself
  bool host_output = false;
};

constexpr Kernel kKernels[] = {
    {"MemcpyFromHost", 1, create_memcpy, "T", 1},
    {"MemcpyToHost", 1, create_memcpy, "T", 0, true},
    {"If", 1, create_if, "V", 1},
    {"Loop", 1, create_loop, "V", 2},
    {"Scan", 9, create_scan, "V"},
};

// Strings, sequences and optionals cannot live in a buffer.
std::vector<const OrtDataType*> storable_types() {
  std::vector<const OrtDataType*> types;
  for (const DType type : {DType::F32, DType::F16, DType::BF16, DType::F64, DType::Bool, DType::I8,
                           DType::U8, DType::I16, DType::U16, DType::I32, DType::U32, DType::I64,
                           DType::U64, DType::I4, DType::U4}) {
    types.push_back(get<const OrtDataType*>(ep_api().GetTensorDataType,
                                            static_cast<ONNXTensorElementDataType>(type)));
  }
  return types;
}

Owned<OrtKernelDef> define(const Kernel& kernel, std::span<const OrtDataType* const> types) {
  const OrtEpApi& ort = ep_api();
  const Owned<OrtKernelDefBuilder> owner(get<OrtKernelDefBuilder*>(ort.CreateKernelDefBuilder),
                                         ort.ReleaseKernelDefBuilder);
  OrtKernelDefBuilder* builder = owner.get();
  check(ort.KernelDefBuilder_SetOperatorType(builder, kernel.op));
  check(ort.KernelDefBuilder_SetDomain(builder, ""));
  // INT_MAX would mean the first version alone.
  check(ort.KernelDefBuilder_SetSinceVersion(builder, kernel.first_version, INT_MAX - 1));
  check(ort.KernelDefBuilder_SetExecutionProvider(builder, kEpName));
  check(ort.KernelDefBuilder_AddTypeConstraint(builder, kernel.type_parameter, types.data(),
                                               types.size()));
  for (size_t input = 0; input < kernel.host_inputs; ++input) {
    check(ort.KernelDefBuilder_SetInputMemType(builder, input, OrtMemTypeCPUInput));
  }
  if (kernel.host_output) {
    check(ort.KernelDefBuilder_SetOutputMemType(builder, 0, OrtMemTypeCPUOutput));
  }
  return {get<OrtKernelDef*>(ort.KernelDefBuilder_Build, builder), ort.ReleaseKernelDef};
}

}  // namespace

bool is_control_flow(const onnx::Node& node) {
  return node.domain.empty() && (node.op == "If" || node.op == "Loop" || node.op == "Scan");
}

std::optional<std::string> claim_control_flow(const OrtNode* node, OrtEpGraphSupportInfo* support) {
  if (!get<const OrtKernelDef*>(ep_api().EpGraphSupportInfo_LookUpKernel, support, node)) {
    return "only numeric tensors can pass through control flow, and Scan needs opset 9 or later";
  }
  check(ep_api().EpGraphSupportInfo_AddSingleNode(support, node));
  return std::nullopt;
}

Owned<OrtKernelRegistry> create_kernel_registry() {
  Owned<OrtKernelRegistry> registry(get<OrtKernelRegistry*>(ep_api().CreateKernelRegistry),
                                    ep_api().ReleaseKernelRegistry);
  const std::vector<const OrtDataType*> types = storable_types();
  for (const Kernel& kernel : kKernels) {
    check(ep_api().KernelRegistry_AddKernel(registry.get(), define(kernel, types).get(),
                                            kernel.create, nullptr));
  }
  return registry;
}

}  // namespace fuselage::ep

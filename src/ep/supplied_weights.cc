#include "ep/supplied_weights.h"

#include <cstring>

#include "base/error.h"
#include "ep/helper_session.h"
#include "ep/weights.h"

namespace fuselage::ep {
namespace {

Owned<OrtSessionOptions> clone(const OrtSessionOptions* options) {
  return {get<OrtSessionOptions*>(api().CloneSessionOptions, options), api().ReleaseSessionOptions};
}

// AddInitializer takes only a tensor that does not own its memory.
Owned<OrtValue> borrowing_tensor() {
  static float element = 0;
  const Owned<OrtMemoryInfo> host(
      get<OrtMemoryInfo*>(api().CreateCpuMemoryInfo, OrtDeviceAllocator, OrtMemTypeDefault),
      api().ReleaseMemoryInfo);
  return {get<OrtValue*>(api().CreateTensorWithDataAsOrtValue, host.get(), &element, sizeof element,
                         nullptr, size_t{0}, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT),
          api().ReleaseValue};
}

// Undoes what is meant for the host's model alone.
void detach_from_model(OrtSessionOptions* options) {
  check(api().SetOptimizedModelFilePath(options, ORT_TSTR("")));
  check(api().DisableProfiling(options));
  const Owned<OrtKeyValuePairs> pairs(
      get<OrtKeyValuePairs*>(api().GetSessionOptionsConfigEntries, options),
      api().ReleaseKeyValuePairs);
  const StringMap entries = to_map(pairs.get());
  for (const auto& [key, value] :
       {std::pair("session.load_model_format", "ONNX"), std::pair("ep.context_enable", "0")}) {
    const auto entry = entries.find(key);
    if (entry != entries.end() && entry->second != value)
      check(api().AddSessionConfigEntry(options, key, value));
  }
}

// A session keeps the model's value unless the supplied one lies on the device that needs it.
bool was_passed_over(const Owned<OrtValue>& value) {
  return type_of(value.get()).shape == std::vector<int64_t>{0};
}

}  // namespace

SuppliedWeights::SuppliedWeights(const OrtSessionOptions* options)
    : options_(clone(options)), placeholder_(borrowing_tensor()), scratch_(clone(options)) {}

bool SuppliedWeights::has(const std::string& name) {
  const auto [entry, added] = known_.try_emplace(name);
  if (added) {
    // A name cannot be added twice.
    const Owned<OrtStatus> refusal(
        api().AddInitializer(scratch_.get(), name.c_str(), placeholder_.get()),
        api().ReleaseStatus);
    entry->second = refusal && std::strstr(api().GetErrorMessage(refusal.get()), "already");
  }
  return entry->second;
}

std::optional<std::string> SuppliedWeights::why_unusable(const std::string& name, DType dtype,
                                                         bool compiled) {
  if (!has(name) || (compiled && readable_)) return std::nullopt;
  try {
    const bool on_host = !was_passed_over(fetch(name, dtype, false));
    readable_ = true;
    if (compiled || !on_host) return std::nullopt;
    return fmt::format("ONNX Runtime gives the value added for \"{}\" only to CPU nodes", name);
  } catch (const Error& error) {
    return fmt::format("the value added for \"{}\" cannot be read: {}", name, error.what());
  }
}

// A session with the host's options replaces the empty initializer of that name too.
Owned<OrtValue> SuppliedWeights::fetch(const std::string& name, DType dtype,
                                       bool from_device) const {
  const HelperModel model{.dtype = dtype,
                          .input = name,
                          .input_is_weight = true,
                          .op = from_device ? "MemcpyToHost" : "",
                          .output = from_device ? name + "_on_host" : name};
  const Owned<OrtSessionOptions> options = clone(options_.get());
  detach_from_model(options.get());
  check(api().DisableCpuMemArena(options.get()));
  const Owned<OrtSession> session = open_helper(model, options.get());
  const char* const output_name = model.output.c_str();
  return {get<OrtValue*>(api().Run, session.get(), nullptr, nullptr, nullptr, size_t{0},
                         &output_name, size_t{1}),
          api().ReleaseValue};
}

Owned<OrtValue> SuppliedWeights::read(const std::string& name, DType dtype) const {
  Owned<OrtValue> value = fetch(name, dtype, false);
  if (was_passed_over(value)) value = fetch(name, dtype, true);
  return value;
}

}  // namespace fuselage::ep

#include "ep/options.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <limits>
#include <optional>
#include <tuple>

#include "base/error.h"
#include "ep/ort.h"

namespace fuselage::ep {
namespace {

constexpr std::string_view kPrefix = "ep.webgpuexecutionprovider.";
constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();

using Choices = std::initializer_list<std::string_view>;

// Hands out each entry once, so that what is left over is unknown.
class Reader {
 public:
  explicit Reader(const std::map<std::string, std::string, std::less<>>& configuration) {
    for (const auto& [key, value] : configuration) {
      if (key.starts_with(kPrefix)) entries_[key.substr(kPrefix.size())] = value;
    }
  }

  std::optional<std::string> text(const std::string& key) {
    auto entry = entries_.extract(key);
    return entry ? std::optional(std::move(entry.mapped())) : std::nullopt;
  }

  // Hands the entry out if it has this value.
  bool skip(const std::string& key, std::string_view value) {
    return entries_.contains(key) && entries_[key] == value && text(key);
  }

  // Empty where the option is not set.
  std::string choice(const std::string& key, Choices allowed) {
    const std::optional<std::string> value = text(key);
    if (value) check_choice(key, *value, allowed);
    return value.value_or("");
  }

  bool flag(const std::string& key, bool fallback = false) {
    const std::string value = choice(key, {"0", "1"});
    return value.empty() ? fallback : value == "1";
  }

  // Zero where the option is not set.
  int64_t integer(const std::string& key, int64_t lowest, int64_t highest = kUnbounded) {
    const std::optional<std::string> value = text(key);
    if (!value) return 0;
    int64_t number = 0;
    const char* const end = value->data() + value->size();
    const auto [stop, error] = std::from_chars(value->data(), end, number);
    require(error == std::errc() && stop == end && number >= lowest && number <= highest,
            "WebGPU option {} is \"{}\"; it must be an integer from {} {}", key, *value, lowest,
            highest == kUnbounded ? "up" : fmt::format("to {}", highest));
    return number;
  }

  std::set<std::string> list(const std::string& key, char separator, Choices allowed = {}) {
    const std::string value = text(key).value_or("");
    std::set<std::string> items;
    for (size_t start = 0; start < value.size();) {
      const size_t end = std::min(value.find(separator, start), value.size());
      std::string item = value.substr(start, end - start);
      start = end + 1;
      if (item.ends_with('\r')) item.pop_back();
      if (item.empty()) continue;
      if (allowed.size() > 0) check_choice(key, item, allowed);
      items.insert(std::move(item));
    }
    return items;
  }

  std::filesystem::path path(const std::string& key) {
    return path_from_utf8(text(key).value_or(""));
  }

  std::vector<std::string> unread_keys() const {
    std::vector<std::string> keys;
    for (const auto& entry : entries_) keys.push_back(entry.first);
    return keys;
  }

 private:
  static void check_choice(const std::string& key, const std::string& value, Choices allowed) {
    if (std::ranges::find(allowed, value) != allowed.end()) return;
    fail(ErrorKind::InvalidArgument, "WebGPU option {} is \"{}\"; the allowed values are {}", key,
         value, fmt::format("{}", fmt::join(allowed.begin(), allowed.end(), ", ")));
  }

  std::map<std::string, std::string> entries_;
};

void refuse_unsupported(Reader& reader) {
  for (const char* key : {"webgpuInstance", "webgpuDevice", "dawnProcTable"}) {
    require(reader.text(key).value_or("0") == "0",
            "WebGPU option {} points to a Dawn object, and this provider does not use Dawn", key);
  }
  require(reader.text("deviceId").value_or("0") == "0",
          "WebGPU option deviceId must be 0; to choose a GPU, pass its entry from get_ep_devices() "
          "to add_provider_for_devices()");
}

// Microsoft's provider needs these to be fast. Here they have nothing to switch.
void accept_without_effect(Reader& reader) {
  for (const char* key : {"enableGraphCapture", "enableInt64", "enablePIXCapture"}) {
    reader.flag(key);
  }
  reader.choice("preferredLayout", {"NCHW", "NHWC"});
  reader.integer("sessionBufferPoolGenerations", 0);
  for (const std::string kind : {"storage", "uniform", "queryResolve", "default"}) {
    reader.choice(kind + "BufferCacheMode", {"disabled", "lazyRelease", "simple", "bucket"});
  }
}

ForcedChoices read_forced_choices(Reader& reader) {
  ForcedChoices forced;
  for (const std::string& item : reader.list("forceChoices", ',')) {
    const size_t sign = item.find('=');
    require(sign != std::string::npos,
            "WebGPU option forceChoices has \"{}\"; each item must be setting=candidate", item);
    forced[item.substr(0, sign)] = item.substr(sign + 1);
  }
  return forced;
}

ExampleSizes read_example_sizes(Reader& reader) {
  ExampleSizes sizes;
  for (const std::string& item : reader.list("exampleSizes", ',')) {
    const size_t sign = item.rfind('=');
    const char* const end = item.data() + item.size();
    int32_t size = -1;
    const bool whole =
        sign != std::string::npos && std::from_chars(&item[sign + 1], end, size).ptr == end;
    require(whole && size >= 0,
            "WebGPU option exampleSizes has \"{}\"; each item must be name=size", item);
    sizes[item.substr(0, sign)] = size;
  }
  return sizes;
}

int64_t read_memory_limit(Reader& reader) {
  // Programs written for CUDA say "no limit" with the largest 64-bit number.
  constexpr int64_t kNoLimit = int64_t{1} << 60;
  int64_t limit = kNoLimit;
  for (const char* key : {"gpuMemoryLimit", "gpu_mem_limit"}) {
    if (reader.skip(key, "18446744073709551615")) continue;
    if (const int64_t bytes = reader.integer(key, 0); bytes > 0) limit = std::min(limit, bytes);
  }
  return limit == kNoLimit ? 0 : limit;
}

ContextOptions read_context_options(StringMap configuration) {
  return {.write = configuration["ep.context_enable"] == "1",
          .embed = configuration["ep.context_embed_mode"] == "1",
          .model_path = path_from_utf8(configuration["ep.context_file_path"]),
          .name_prefix = configuration["ep.context_node_name_prefix"]};
}

ProgramOptions read_program_options(Reader& reader) {
  ProgramOptions program;
  program.compiler.checks = reader.flag("checkCompiler");
  program.compiler.forced = read_forced_choices(reader);
  program.compiler.fusion = reader.flag("enableFusion", true);
  program.poison = reader.flag("poisonBuffers");
  program.profile = reader.flag("profile");
  program.checked_shaders = reader.flag("checkShaders");
  program.checked_shaders |= reader.flag("enableRobustness");
  program.checked_shaders |=
      reader.choice("validationMode", {"disabled", "wgpuOnly", "basic", "full"}) == "full";
  program.max_pending_dispatches =
      static_cast<int>(reader.integer("maxNumPendingDispatches", 1, 4096));
  program.rotary_cache_offset = reader.integer("multiRotaryCacheConcatOffset", 0, INT32_MAX);
  const std::string cache_bits = reader.choice("kvCacheQuantizationBits", {"0", "4", "8"});
  program.cache_bits = cache_bits.empty() ? 0 : std::stoi(cache_bits);
  program.dump_directory = reader.path("dumpDirectory");
  return program;
}

}  // namespace

Options parse_options(const std::map<std::string, std::string, std::less<>>& configuration) {
  Reader reader(configuration);
  refuse_unsupported(reader);
  accept_without_effect(reader);
  Options options;
  options.program = read_program_options(reader);
  options.device_id = reader.text("device_id").value_or("");
  options.low_power =
      reader.choice("powerPreference", {"high-performance", "low-power"}) == "low-power";
  const std::string backend = reader.choice("dawnBackendType", {"D3D12", "Vulkan"});
  if (!backend.empty()) options.backend = backend == "D3D12" ? "dx12" : "vulkan";
  options.cpu_nodes = reader.list("forceCpuNodeNames", '\n');
  options.program.keep_buffers = reader.flag("preserveDevice");
  options.memory_limit = read_memory_limit(reader);
  options.context = read_context_options(configuration);
  options.program.keep_plans = options.context.write;
  options.example_sizes = read_example_sizes(reader);
  options.disabled_features = reader.list(
      "disableFeatures", ',', {"f16", "i64", "subgroups", "matrices", "fragments", "immediates"});
  options.imitated_backend = reader.choice("imitateBackend", {"D3D12", "Metal", "NVIDIA"});
  options.f16_products = reader.flag("enableF16Products");
  options.minimum_limits = reader.flag("minimumLimits");
  options.max_storage_buffers = reader.integer("maxStorageBuffers", 4);
  options.max_binding_bytes = reader.integer("maxStorageBufferBindingSize", 256);
  options.compute_units = static_cast<int>(reader.integer("assumeComputeUnits", 1, 4096));
  if (const std::string tune = reader.choice("tune", {"0", "1", "again"}); !tune.empty())
    options.tuning = tune == "0" ? Tuning::Never : tune == "1" ? Tuning::IfMissing : Tuning::Again;
  options.report_file = reader.path("reportFile");
  options.unknown_keys = reader.unread_keys();
  return options;
}

Target restrict_target(Target target, const Options& options) {
  const auto lower = []<typename T>(T& limit, int64_t value) {
    if (value > 0 && value < limit) limit = static_cast<T>(value);
  };
  target.f16_products = options.f16_products;
  if (options.compute_units > 0) {
    target.compute_units = options.compute_units;
    target.units_guessed = true;
  }
  const std::set<std::string>& disabled = options.disabled_features;
  if (disabled.contains("f16")) target.f16 = target.byte_dots = false;
  if (disabled.contains("i64")) target.i64 = false;
  if (disabled.contains("subgroups")) target.subgroup_size = 0;
  if (disabled.contains("immediates")) target.max_immediate_bytes = 0;
  if (options.imitated_backend == "Metal") {
    target.scalar_tiles = target.assumes_finite = true;
    target.byte_dots = false;
    target.patience = 0;
  } else if (options.imitated_backend == "D3D12") {
    if (target.subgroup_size > 4) target.subgroup_size /= 2;
    target.wider_subgroups = true;
    target.float_atomics = false;
    target.patience = 0;
  } else if (options.imitated_backend == "NVIDIA") {
    if (target.fragments == Fragments::Opaque && target.subgroup_size <= 32)
      target.fragments = Fragments::Imitated;
    target.bfloat16_thirds |= target.fragments == Fragments::Imitated;
    target.patience = 2;  // so that workgroups give up often, on any device
  }
  if (options.imitated_backend == "Metal" || disabled.contains("fragments"))
    target.fragments = Fragments::Opaque;
  if (disabled.contains("matrices") || !target.f16 || target.subgroup_size == 0 ||
      target.wider_subgroups) {
    target.matrix_tile = 0;
  }
  if (options.minimum_limits) {
    const Target minimum;
    constexpr int kMinimumImmediateBytes = 64;
    lower(target.max_storage_buffers, minimum.max_storage_buffers);
    lower(target.max_workgroup_bytes, minimum.max_workgroup_bytes);
    lower(target.max_workgroup_threads, minimum.max_workgroup_threads);
    lower(target.max_immediate_bytes, kMinimumImmediateBytes);
    lower(target.max_binding_bytes, minimum.max_binding_bytes);
    lower(target.max_buffer_bytes, minimum.max_buffer_bytes);
  }
  lower(target.max_storage_buffers, options.max_storage_buffers);
  lower(target.max_binding_bytes,
        static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(options.max_binding_bytes))));
  return target;
}

std::vector<size_t> rank_devices(std::span<const gpu::Adapter> adapters,
                                 std::span<const size_t> candidates, const Options& options) {
  require(!candidates.empty(), "no WebGPU device was given");
  for (const size_t id : candidates) {
    require(id < adapters.size(), "there is no WebGPU device {}: this machine has {}", id,
            adapters.size());
  }
  std::vector<size_t> ranked(candidates.begin(), candidates.end());
  std::ranges::sort(ranked, {}, [&](size_t id) {
    const gpu::Adapter& adapter = adapters[id].through(options.backend);
    return std::tuple(std::to_string(id) != options.device_id,
                      adapter.kind == gpu::AdapterKind::Software,
                      !options.backend.empty() && adapter.backend != options.backend,
                      options.low_power && adapter.kind != gpu::AdapterKind::Integrated, id);
  });
  ranked.erase(std::ranges::unique(ranked).begin(), ranked.end());
  return ranked;
}

}  // namespace fuselage::ep

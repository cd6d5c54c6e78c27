#include "ep/context_node.h"

#include <algorithm>
#include <climits>
#include <sstream>
#include <utility>

#include "base/error.h"
#include "ep/graph_reader.h"

namespace fuselage::ep {
namespace {

constexpr const char* kContextDomain = "com.microsoft";
constexpr const char* kContextOp = "EPContext";
constexpr const char* kContextSource = "Fuselage";

template <typename T>
T attribute_or(const OrtNode* node, std::string_view name, T fallback) {
  const std::optional<onnx::Attribute> attribute = attribute_of(node, name);
  return attribute && std::holds_alternative<T>(*attribute) ? std::get<T>(*attribute) : fallback;
}

// The attribute `notes`: numbers in hexadecimal, of which the last two may be missing.
struct Notes {
  uint64_t offset = 0;
  Hash checksum;
  uint64_t weight_bytes = 0;
  uint64_t spare_inputs = 0;

  static Notes of(const OrtNode* node) {
    Notes notes;
    std::istringstream text(attribute_or<std::string>(node, "notes", ""));
    text.imbue(std::locale::classic());
    text >> std::hex >> notes.offset >> notes.checksum.low >> notes.checksum.high >>
        notes.weight_bytes >> notes.spare_inputs;
    return notes;
  }

  std::string text() const {
    return fmt::format("{:x} {:016x} {:016x} {:x} {:x}", offset, checksum.low, checksum.high,
                       weight_bytes, spare_inputs);
  }
};

onnx::ReadBytes open_context(const OrtNode* node, const std::filesystem::path& model, uint64_t size,
                             WeightReader& weights) {
  if (attribute_or<int64_t>(node, "embed_mode", 1) != 0) {
    std::vector<std::byte> bytes = bytes_of_string_attribute(node, "ep_cache_context");
    require(bytes.size() == size, "it is damaged: it has {} bytes, not {}", bytes.size(), size);
    return weights.borrow(std::move(bytes));
  }
  const auto name = attribute_or<std::string>(node, "ep_cache_context", "");
  require(!model.empty(),
          "it needs the file \"{}\"; for a model in memory, set ep.context_file_path to the path "
          "that the model would have beside that file",
          name);
  const std::shared_ptr<DataFile> file = weights.open(path_from_utf8(name), model);
  require(file != nullptr, "the file \"{}\" is not in the folder of \"{}\"", name, utf8_of(model));
  const uint64_t start = Notes::of(node).offset;
  require(file->holds(start, size),
          "\"{}\" is damaged, or belongs to another model: it is cut short", name);
  return
      [file, start](size_t offset, std::span<std::byte> into) { file->read(start + offset, into); };
}

void rename_ports(onnx::Model& model, std::span<const int> values,
                  const std::vector<const OrtValueInfo*>& ports) {
  require(values.size() == ports.size(), "the node has {} inputs or outputs where it had {}",
          ports.size(), values.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    onnx::ValueInfo& value = model.values[values[i]];
    value.name = name_of(ports[i]);
    require(ports[i] != nullptr && dtype_of(ports[i]) == value.dtype,
            "\"{}\" is not of the type that it was compiled for, {}", value.name,
            name_of(value.dtype));
  }
}

class NodeBuilder {
 public:
  void add(const char* name, int64_t value) { add(name, &value, 1, ORT_OP_ATTR_INT); }
  void add(const char* name, std::string_view text) {
    add(name, text.data(), static_cast<int>(text.size()), ORT_OP_ATTR_STRING);
  }

  Owned<OrtNode> build(const char* name, const onnx::Model& model,
                       const std::set<std::string>& spare_inputs) {
    const auto names_of = [&](const std::vector<int>& values) {
      std::vector<const char*> names;
      names.reserve(values.size());
      for (const int value : values) names.push_back(model.values[value].name.c_str());
      return names;
    };
    std::vector<const char*> inputs = names_of(model.inputs);
    for (const std::string& spare : spare_inputs) inputs.push_back(spare.c_str());
    const std::vector<const char*> outputs = names_of(model.outputs);
    std::vector<OrtOpAttr*> attributes;
    attributes.reserve(attributes_.size());
    for (Owned<OrtOpAttr>& attribute : attributes_) attributes.push_back(attribute.release());
    const OrtModelEditorApi* editor = api().GetModelEditorApi();
    require(editor != nullptr, "this build of ONNX Runtime cannot write compiled models");
    return {get<OrtNode*>(editor->CreateNode, kContextOp, kContextDomain, name, inputs.data(),
                          inputs.size(), outputs.data(), outputs.size(), attributes.data(),
                          attributes.size()),
            api().ReleaseNode};
  }

 private:
  void add(const char* name, const void* data, int count, OrtOpAttrType type) {
    attributes_.emplace_back(get<OrtOpAttr*>(api().CreateOpAttr, name, data, count, type),
                             api().ReleaseOpAttr);
  }

  std::vector<Owned<OrtOpAttr>> attributes_;
};

}  // namespace

bool is_context_node(const OrtNode* node) {
  return std::string_view(get<const char*>(api().Node_GetOperatorType, node)) == kContextOp &&
         std::string_view(get<const char*>(api().Node_GetDomain, node)) == kContextDomain &&
         attribute_or<std::string>(node, "source", "") == kContextSource;
}

ContainerSeal seal_of(const OrtNode* node) {
  return {static_cast<uint64_t>(attribute_or<int64_t>(node, "max_size", 0)),
          Notes::of(node).checksum};
}

int64_t weight_bytes_of(const OrtNode* node) {
  return static_cast<int64_t>(std::min(Notes::of(node).weight_bytes, uint64_t{1} << 48));
}

std::vector<const OrtValueInfo*> real_inputs_of(const OrtNode* node) {
  std::vector<const OrtValueInfo*> inputs = inputs_of(node);
  inputs.resize(inputs.size() - std::min<uint64_t>(inputs.size(), Notes::of(node).spare_inputs));
  return inputs;
}

bool keeps_constants(const OrtNode* node) {
  return std::ranges::any_of(real_inputs_of(node), is_constant);
}

std::set<std::string> subgraph_weights_of(const OrtGraph* graph) {
  std::set<std::string> names;
  for (const OrtNode* node : nodes_of(graph)) {
    for (const OrtValueInfo* outer : implicit_inputs_of(node)) {
      if (is_constant(outer) || is_overridable(outer)) names.insert(name_of(outer));
    }
  }
  return names;
}

Container read_context_node(const OrtNode* node, const OrtGraph* graph,
                            const ContextOptions& options, WeightReader& weights) {
  try {
    const std::filesystem::path model = model_path_of(graph);
    const ContainerSeal seal = seal_of(node);
    Container container = read_container(
        open_context(node, model.empty() ? options.model_path : model, seal.bytes, weights), seal);
    rename_ports(container.model, container.model.inputs, real_inputs_of(node));
    rename_ports(container.model, container.model.outputs, outputs_of(node));
    return container;
  } catch (const Error& error) {
    fail(error.kind(), "cannot load the compiled model: {}", error.what());
  }
}

ContextWriter::ContextWriter(const ContextOptions& options, const OrtGraph* graph,
                             std::set<std::string> subgraph_weights)
    : options_(options), subgraph_weights_(std::move(subgraph_weights)) {
  if (options.embed) return;
  path_ = options.model_path.empty() ? model_path_of(graph) : options.model_path;
  require(!path_.empty(),
          "a model that is compiled in memory needs ep.context_file_path, beside which its data "
          "goes, or ep.context_embed_mode=1");
  if (path_.extension() == ".onnx") path_.replace_extension();
  path_ += "_webgpu.bin";
  (unfinished_ = path_) += ".part";
  file_.open(unfinished_, std::ios::binary);
  require(file_.is_open(), "cannot write \"{}\"", utf8_of(path_));
}

ContextWriter::~ContextWriter() {
  file_.close();
  std::error_code ignored;
  std::filesystem::remove(unfinished_, ignored);
}

Owned<OrtNode> ContextWriter::write(const OrtNode* fused_node, const Container& container) {
  constexpr size_t kMostEmbedded = INT_MAX - (1 << 20);
  std::string embedded;
  const ContainerSeal seal = write_container(container, [&](std::span<const std::byte> bytes) {
    const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    if (!options_.embed) {
      file_ << text;
      return;
    }
    require(embedded.size() + text.size() < kMostEmbedded,
            "an ONNX file holds at most 2 GiB; compile this model with ep.context_embed_mode=0");
    embedded += text;
  });
  const auto* name = get<const char*>(api().Node_GetName, fused_node);
  NodeBuilder node;
  node.add("source", kContextSource);
  node.add("ep_sdk_version", FUSELAGE_VERSION);
  node.add("partition_name", options_.name_prefix + name);
  node.add("main_context", 1);
  node.add("embed_mode", static_cast<int64_t>(options_.embed));
  node.add("ep_cache_context", options_.embed ? std::move(embedded) : utf8_of(path_.filename()));
  node.add("max_size", static_cast<int64_t>(seal.bytes));
  const std::set<std::string> spare_inputs = std::exchange(subgraph_weights_, {});
  Notes notes{file_bytes_, seal.checksum, 0, spare_inputs.size()};
  for (const auto& weight : weights_of(container.model))
    notes.weight_bytes += weight.second->bytes();
  node.add("notes", notes.text());
  if (!options_.embed) file_bytes_ += seal.bytes;
  return node.build(name, container.model, spare_inputs);
}

void ContextWriter::finish() {
  if (options_.embed) return;
  file_.close();
  std::error_code error;
  if (file_) std::filesystem::rename(unfinished_, path_, error);
  require(file_ && !error, "cannot write \"{}\": {}", utf8_of(path_),
          error ? error.message() : "the disk may be full");
}

}  // namespace fuselage::ep

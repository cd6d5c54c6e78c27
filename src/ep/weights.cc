#include "ep/weights.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/error.h"
#include "ep/memory.h"

namespace fuselage::ep {
namespace fs = std::filesystem;
namespace {

// Smaller ones, which lowerings may read in every trace, stay in memory.
constexpr size_t kLeastSpilledBytes = size_t{64} << 10;

bool is_inside(const fs::path& file, const fs::path& directory) {
  return !directory.empty() && std::ranges::mismatch(directory, file).in1 == directory.end();
}

}  // namespace

struct WeightReader::Loan {
  void read(size_t offset, std::span<std::byte> into) const {
    require(offset + into.size() <= size && (spill || bytes != nullptr || into.empty()),
            "a weight is shorter than its shape, or is no longer in memory");
    if (spill) return spill->read(start + offset, into);
    // GCC 12 compiles std::ranges::copy of these spans to a loop over bytes.
    std::copy_n(bytes + offset, into.size(), into.data());
  }

  const std::byte* bytes;
  size_t size;
  std::vector<std::byte> copy;
  std::shared_ptr<SpillFile> spill;
  size_t start = 0;
};

TensorType type_of(const OrtValue* tensor) {
  ONNXTensorElementDataType element{};
  const int64_t* dims = nullptr;
  size_t rank = 0;
  check(api().GetTensorElementTypeAndShapeDataReference(tensor, &element, &dims, &rank));
  return {static_cast<DType>(element), {dims, dims + rank}};
}

std::shared_ptr<onnx::Weight> copy_weight(const OrtValue* tensor) {
  TensorType type = type_of(tensor);
  if (type.dtype == DType::String) fail(ErrorKind::Unsupported, "string tensors are not supported");
  const Location source = locate(tensor);
  std::vector<std::byte> bytes(source.bytes);
  const Copy copy{source, {.host = bytes.data(), .bytes = bytes.size()}};
  copy_all({&copy, 1});
  return onnx::make_weight(type.dtype, std::move(type.shape), std::move(bytes));
}

fs::path model_path_of(const OrtGraph* graph) {
  const auto* path = get<const ORTCHAR_T*>(api().Graph_GetModelPath, graph);
  return path ? path : fs::path();
}

WeightReader::WeightReader(const OrtGraph* graph, SuppliedWeights& supplied)
    : supplied_(supplied), model_path_(model_path_of(graph)) {}

onnx::ReadBytes WeightReader::borrow(std::vector<std::byte> bytes) {
  const std::vector<std::byte>& kept = adopted_.emplace_back(std::move(bytes));
  loans_.push_back(std::make_shared<Loan>(Loan{kept.data(), kept.size()}));
  return std::bind_front(&Loan::read, loans_.back());
}

std::shared_ptr<onnx::Weight> WeightReader::read(const OrtValueInfo* initializer,
                                                 const onnx::ValueInfo& declared) {
  if (supplied_.has(declared.name))
    return borrow(fetched_.emplace_back(supplied_.read(declared.name, declared.dtype)).get());
  const Owned<OrtExternalInitializerInfo> external(
      get<OrtExternalInitializerInfo*>(api().ValueInfo_GetExternalInitializerInfo, initializer),
      api().ReleaseExternalInitializerInfo);
  if (external) {
    if (auto weight = read_lazily(external.get(), declared)) return weight;
  }
  const auto* tensor = get<const OrtValue*>(api().ValueInfo_GetInitializerValue, initializer);
  require(tensor != nullptr, "initializer \"{}\" has no value", declared.name);
  return borrow(tensor);
}

std::shared_ptr<onnx::Weight> WeightReader::borrow(const OrtValue* tensor) {
  TensorType type = type_of(tensor);
  if (type.dtype == DType::String) return copy_weight(tensor);
  const Location source = locate(tensor);
  if (source.host == nullptr) return copy_weight(tensor);
  loans_.push_back(std::make_shared<Loan>(Loan{source.host, source.bytes}));
  return std::make_shared<onnx::Weight>(
      onnx::Weight{type.dtype, std::move(type.shape), std::bind_front(&Loan::read, loans_.back()),
                   false, hash_of(std::span<const std::byte>(source.host, source.bytes))});
}

void WeightReader::keep_borrowed(std::shared_ptr<SpillFile>& spill) {
  for (const std::shared_ptr<Loan>& loan : loans_) {
    if (loan.use_count() == 1) continue;  // No weight reads it any more.
    const std::span bytes(std::exchange(loan->bytes, nullptr), loan->size);
    if (bytes.size() >= kLeastSpilledBytes) {
      if (!spill) spill = std::make_shared<SpillFile>();
      if (const std::optional<size_t> start = spill->append(bytes)) {
        loan->spill = spill;
        loan->start = *start;
        continue;
      }
    }
    loan->copy.assign(bytes.begin(), bytes.end());
    loan->bytes = loan->copy.data();
  }
  loans_.clear();
}

WeightReader::~WeightReader() {
  for (const std::shared_ptr<Loan>& loan : loans_) loan->bytes = nullptr;
}

// Gives null for anything unusual, which ONNX Runtime then loads or rejects by its own rules.
std::shared_ptr<onnx::Weight> WeightReader::read_lazily(const OrtExternalInitializerInfo* external,
                                                        const onnx::ValueInfo& declared) {
  if (!declared.shape || bit_width(declared.dtype) == 0) return nullptr;
  auto weight = std::make_shared<onnx::Weight>();
  weight->dtype = declared.dtype;
  weight->external = true;
  int64_t elements = 1;
  for (const onnx::DeclaredDim& dim : *declared.shape) {
    if (dim.size <= 0 || dim.size > (int64_t{1} << 48) / elements) return nullptr;
    weight->shape.push_back(dim.size);
    elements *= dim.size;
  }
  const auto start = static_cast<uint64_t>(api().ExternalInitializerInfo_GetFileOffset(external));
  const auto size = static_cast<size_t>(byte_size(declared.dtype, elements));
  const size_t stated = api().ExternalInitializerInfo_GetByteSize(external);  // 0 if left out
  if (stated != 0 && stated != size) return nullptr;
  const std::shared_ptr<DataFile> file =
      open(api().ExternalInitializerInfo_GetFilePath(external), model_path_);
  if (!file || !file->holds(start, size)) return nullptr;
  weight->identity = file->identity_of(start, size);
  weight->read = [file, start, size, name = declared.name](size_t offset,
                                                           std::span<std::byte> bytes) {
    require(offset <= size && bytes.size() <= size - offset,
            "cannot read initializer \"{}\" from its external data file", name);
    file->read(start + offset, bytes);
  };
  return weight;
}

std::shared_ptr<DataFile> WeightReader::open(const fs::path& relative, const fs::path& model) {
  const auto [entry, added] = files_.try_emplace(relative);
  if (!added || model.empty() || relative.has_root_path()) return entry->second;
  std::error_code ignored;  // a failure gives an empty path, which is inside nothing
  const fs::path directory = fs::absolute(model, ignored).parent_path();
  const fs::path file = fs::canonical(directory / relative, ignored);
  // Model caches link both files into one folder elsewhere.
  if (is_inside(file, fs::canonical(directory, ignored)) ||
      is_inside(file, fs::canonical(model, ignored).parent_path())) {
    entry->second = std::make_shared<DataFile>(file);
  }
  return entry->second;
}

}  // namespace fuselage::ep

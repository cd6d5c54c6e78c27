// Initializers and tensor attributes in a form that outlives ONNX Runtime's graph.
#pragma once

#include <filesystem>
#include <map>
#include <memory>

#include "ep/ort.h"
#include "ep/spill_file.h"
#include "ep/supplied_weights.h"
#include "onnx/model.h"

namespace fuselage::ep {

struct TensorType {
  DType dtype = DType::Undefined;
  std::vector<int64_t> shape;
};

TensorType type_of(const OrtValue* tensor);
std::shared_ptr<onnx::Weight> copy_weight(const OrtValue* tensor);

class WeightReader {
 public:
  WeightReader(const OrtGraph* graph, SuppliedWeights& supplied);
  ~WeightReader();
  WeightReader(const WeightReader&) = delete;
  WeightReader& operator=(const WeightReader&) = delete;

  // External data stays in its file, which is kept open. Anything else is borrowed from ONNX
  // Runtime, and can be read only while this reader lives, unless `keep_borrowed` is called.
  std::shared_ptr<onnx::Weight> read(const OrtValueInfo* initializer,
                                     const onnx::ValueInfo& declared);
  // Large ones go to `spill`, which is made if it is null.
  void keep_borrowed(std::shared_ptr<SpillFile>& spill);

 private:
  class File;
  struct Loan;

  std::shared_ptr<onnx::Weight> borrow(const OrtValue* tensor);
  std::shared_ptr<onnx::Weight> read_lazily(const OrtExternalInitializerInfo* external,
                                            const onnx::ValueInfo& declared);
  std::shared_ptr<File> open(const std::filesystem::path& relative);

  SuppliedWeights& supplied_;
  std::filesystem::path model_path_;
  std::map<std::filesystem::path, std::shared_ptr<File>> files_;
  std::vector<Owned<OrtValue>> fetched_;
  std::vector<std::shared_ptr<Loan>> loans_;
};

}  // namespace fuselage::ep

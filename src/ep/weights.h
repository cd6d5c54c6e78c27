// Initializers and tensor attributes in a form that outlives ONNX Runtime's graph.
#pragma once

#include <filesystem>
#include <map>
#include <memory>

#include "ep/ort.h"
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
  explicit WeightReader(const OrtGraph* graph);

  // External data stays in its file, which is kept open; anything else is copied.
  std::shared_ptr<onnx::Weight> read(const OrtValueInfo* initializer,
                                     const onnx::ValueInfo& declared);

 private:
  class File;

  std::shared_ptr<onnx::Weight> read_lazily(const OrtExternalInitializerInfo* external,
                                            const onnx::ValueInfo& declared);
  std::shared_ptr<File> open(const std::filesystem::path& relative);

  std::filesystem::path model_path_;
  std::map<std::filesystem::path, std::shared_ptr<File>> files_;
};

}  // namespace fuselage::ep

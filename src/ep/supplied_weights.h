#pragma once

#include <map>
#include <optional>
#include <string>

#include "ep/ort.h"
#include "onnx/model.h"

namespace fuselage::ep {

// The values that SessionOptions::AddInitializer puts in place of a model's own. ONNX Runtime hands
// them to its kernels, but shows a plugin the model's.
class SuppliedWeights {
 public:
  explicit SuppliedWeights(const OrtSessionOptions* options);

  bool has(const std::string& name);
  // Why a node here would not get the supplied value of this input, if there is one. A value that
  // is not `compiled` into a partition is passed by ONNX Runtime in each Run.
  std::optional<std::string> why_unusable(const std::string& name, DType dtype, bool compiled);
  Owned<OrtValue> read(const std::string& name, DType dtype) const;

 private:
  Owned<OrtValue> fetch(const std::string& name, DType dtype, bool from_device) const;

  Owned<OrtSessionOptions> options_;
  Owned<OrtValue> placeholder_;
  Owned<OrtSessionOptions> scratch_;  // gains each name that `has` is asked for
  std::map<std::string, bool> known_;
  bool readable_ = false;  // what prevents reading lies in the options, so one success settles it
};

}  // namespace fuselage::ep

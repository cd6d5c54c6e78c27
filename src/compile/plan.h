// A stretch of a model as a list of dispatches. It is plain data: running it takes the weights that
// it names, and neither the model nor a graph.
#pragma once

#include "gpu/device.h"
#include "graph/size_table.h"
#include "onnx/trace.h"

namespace fuselage {

// What a step binds.
struct Resource {
  enum class Kind : uint8_t { Input, Output, Slot, Constant, Fault };

  Kind kind;
  int index;  // a model value for an input; otherwise into the plan's list of that kind
  int page = 0;
  int caller = -1;  // for an input or output: its position in the plan's `callers`
};

struct Step {
  std::string name;
  int shader = 0;
  std::vector<Resource> bindings;
  std::vector<Size> parameters;
  int64_t uniform_offset = -1;  // where its parameters lie, if they are not immediates
  Size workgroups = 0;
  Size when = 0;           // 0 in the runs that leave it out for another variant
  Size work = 0;           // as Kernel::work
  Size turns = 0;          // how often it is dispatched
  bool repeats = false;    // whether its first parameter numbers those turns
  bool divisible = false;  // whether its first parameter numbers its first workgroup
  bool matrix_units = false;
  // Whether it only copies an input to an output, and so can be left out if they are one buffer.
  bool plain_copy = false;
  std::vector<int> origins;
  std::vector<int> after;  // the earlier steps whose results it reads or updates
};

// It has one of a weight, a table and a setup step.
struct PlanConstant {
  Hash key;  // the same wherever the bytes are, in any plan of any session
  int64_t bytes = 0;
  std::optional<Hash> weight;
  std::vector<std::byte> table;
  std::optional<Step> setup;  // computes it from earlier constants
  bool resident = false;      // read in every run, not just by a setup step
};

struct PlanOutput {
  int value;
  int output;  // which of the model's it is, or -1
  DType dtype;
  std::vector<Size> shape;
  std::optional<std::vector<Size>> from_sizes;  // its elements, where no step computes them
};

struct Plan {
  std::vector<onnx::Probe> probes;  // where the symbols come from
  SizeTable sizes;
  std::vector<onnx::Origin> origins;
  uint64_t end = 0;  // these three are as in onnx::Trace
  bool last = false;
  std::vector<int> kept;

  std::vector<gpu::PipelineSource> shaders;
  std::vector<Step> steps;
  std::vector<PlanConstant> constants;
  std::vector<PlanOutput> outputs;
  std::vector<Resource> callers;         // the inputs and outputs that steps bind
  std::vector<std::vector<Size>> slots;  // the byte sizes of the tensors that take turns in each
  int64_t uniform_bytes = 0;
  bool reports_faults = false;
};

std::string text_of(const Plan& plan);

// For the same build of the library. Bytes that are cut short or damaged are an error.
std::vector<std::byte> to_bytes(const Plan& plan);
Plan plan_from_bytes(std::span<const std::byte> bytes);

}  // namespace fuselage

// A stretch of a model as a list of dispatches. Building one needs no GPU.
#pragma once

#include "gpu/device.h"
#include "kernels/writer.h"
#include "onnx/trace.h"

namespace fuselage {

struct Place {
  enum class Kind : uint8_t { Input, Output, Slot, Constant, Fault };
  Kind kind;
  int index;  // a model value for an input; otherwise into the plan's list of that kind
  int window = 0;
  int caller = -1;  // for an input or output: its position in the plan's `callers`
};

struct Step {
  std::string name;
  gpu::PipelineSource source;
  std::vector<Place> bindings;
  std::vector<Dim> parameters;
  int64_t uniform_offset = -1;  // where its parameters lie, if they are not immediates
  Dim groups;
  bool matrix_units = false;
  std::vector<int> origins;
  // Whether it only copies an input to an output, and so can be left out if they are one buffer.
  bool plain_copy = false;
};

struct PlanConstant {
  Hash key;
  int64_t bytes;
  ConstantReader reader;      // for a weight as the model has it
  std::optional<Step> setup;  // for one computed from earlier constants
  bool resident = false;      // read in every run, not just by a setup step
};

struct PlanOutput {
  int value;
  DType dtype;
  Shape shape;
  std::optional<std::vector<Dim>> from_sizes;
};

struct Plan {
  std::shared_ptr<const ShapeEnv> env;
  std::vector<onnx::Probe> probes;
  size_t end = 0;
  std::vector<Step> steps;
  std::vector<PlanConstant> constants;
  std::vector<PlanOutput> outputs;
  std::vector<Place> callers;           // the inputs and outputs that steps bind
  std::vector<std::vector<Dim>> slots;  // the byte sizes of the tensors that take turns in each
  int64_t uniform_bytes = 0;
  bool reports_faults = false;
};

// Runs the passes and generates the shaders. `graph_text`, if given, receives the final graph.
Plan build_plan(onnx::Trace& trace, const onnx::Tracer& tracer, bool fusion,
                std::string* graph_text);
std::string text_of(const Plan& plan, const onnx::Tracer& tracer);

}  // namespace fuselage

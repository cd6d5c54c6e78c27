#include "onnx/trace.h"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "onnx/twin_weights.h"

namespace fuselage::onnx {

// The state of one call of Tracer::trace.
class Stretch {
 public:
  Stretch(Tracer& tracer, Tensors& tensors, Trace& trace)
      : tracer_(tracer),
        tensors_(tensors),
        trace_(trace),
        host_([this](const fuselage::Node& input) { return read_contents(input); }) {}

  void lower(size_t start) {
    for (trace_.end = start; trace_.end < tracer_.steps_.size(); ++trace_.end) {
      const Tracer::Step& step = tracer_.steps_[trace_.end];
      trace_.graph.set_origin(static_cast<int>(trace_.end));
      try {
        naming(*step.node, [&] { lower_step(step); });
      } catch (const NeedsGpuResult&) {
        require(trace_.end > start, "{}: it needs too large a tensor as a size",
                step.node->label());
        break;
      }
    }
    for (size_t at = start; at < trace_.end; ++at) {
      for (const int value : tracer_.steps_[at].outputs) {
        if (value < 0 || !(tracer_.is_output_[value] || tracer_.is_read_from(value, trace_.end)))
          continue;
        naming(*tracer_.steps_[at].node, [&] {
          trace_.results.push_back({value, values_.at(value), host_.from_sizes(values_.at(value))});
        });
      }
    }
  }

 private:
  static void naming(const Node& node, const std::function<void()>& action) {
    try {
      action();
    } catch (const Error& error) {
      fail(error.kind(), "{}: {}", node.label(), error.what());
    } catch (const std::logic_error& error) {
      fail(ErrorKind::InvalidArgument, "{}: its inputs or attributes do not fit ({})", node.label(),
           error.what());
    }
  }

  // A tensor that is never stored may have any number of elements, but a coordinate has 32 bits.
  static void require_short_axes(Value x) {
    if (!x || x.empty() || x->kind != fuselage::Node::Kind::Map) return;
    for (const Dim& dim : x.shape())
      require(dim <= kMaxElements, "an axis has {} elements; the limit is {}", dim.hint(),
              kMaxElements);
  }

  void lower_step(const Tracer::Step& step) {
    Lowering context{*step.node, trace_.graph, host_, tracer_.options_};
    context.run_identity = [this] { return run_identity(); };
    for (const Port& port : step.node->inputs) context.inputs.push_back(value_of(port.value));
    if (!step.entry->shapes_only) std::ranges::for_each(context.inputs, require_short_axes);
    for (const int value : step.measured) context.measured.push_back(value_of(value));
    (step.measures ? step.entry->measure : step.entry->lower)(context);
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      if (step.outputs[i] < 0) continue;
      require(i < context.outputs.size() && context.outputs[i],
              "output {} is not available with these inputs", i);
      Value output = context.outputs[i];
      const DType declared = step.measures ? output.dtype() : step.node->outputs[i].dtype;
      if (output.dtype() != declared) {
        output = elementwise(declared, {output}, [](const auto& x) { return x[0]; });
      }
      values_[step.outputs[i]] = output;
    }
  }

  RunIdentity run_identity() {
    const int value = tracer_.run_identity_value();
    const std::vector<int64_t>& numbers = tensors_.shape(value);
    trace_.probes.push_back({value, false, numbers.size()});
    return {trace_.env->symbol(numbers[0], 0), trace_.env->symbol(numbers[1], 0)};
  }

  Value value_of(int value) {
    if (value < 0) return {};
    if (const auto found = values_.find(value); found != values_.end()) return found->second;
    const ValueInfo& info = tracer_.model_.values[value];
    if (const auto twin = tracer_.twin_of_.find(value); twin != tracer_.twin_of_.end())
      return reshape(value_of(twin->second),
                     {info.weight->shape.begin(), info.weight->shape.end()});
    if (info.weight) return values_[value] = constant_of(trace_.graph, *info.weight);

    const std::vector<int64_t>& sizes = tensors_.shape(value);
    trace_.probes.push_back({value, false, sizes.size()});
    Shape shape;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      std::string name =
          info.shape && info.shape->size() == sizes.size() ? (*info.shape)[axis].name : "";
      if (name.starts_with("unk__")) name.clear();
      // Sizes of 0 and 1 change too much, broadcasting for one, to be worth a symbol.
      shape.push_back(number({value, false, axis}, sizes[axis], 2, name));
    }
    return values_[value] = trace_.graph.input(value, tensors_.dtype(value), std::move(shape));
  }

  std::vector<Expr> read_contents(const fuselage::Node& input) {
    const std::vector<int64_t>& contents = tensors_.contents(input.input);
    trace_.probes.push_back({input.input, true, contents.size()});
    const Type type = compute_type(input.dtype);
    std::vector<Expr> elements;
    for (const int64_t element : contents) {
      if (type == Type::F32) {
        trace_.env->pinned_symbol(element);
        elements.emplace_back(std::bit_cast<double>(element));
        continue;
      }
      const Dim dim = number({input.input, true, elements.size()}, element, 0, "");
      elements.push_back(dim.is_constant() ? Expr::literal(type, element) : cast(type, dim));
    }
    return elements;
  }

  // Numbers with one name, or that have changed alike, share a symbol, so that they cancel.
  Dim number(const std::tuple<int, bool, size_t>& place, int64_t value, int64_t lowest,
             const std::string& name) {
    Tracer::History& history =
        tracer_.history_.try_emplace(place, Tracer::History{value, false}).first->second;
    history.varies |= history.first != value;
    if (name.empty() && !history.varies) return trace_.env->pinned_symbol(value);
    const Dim own = trace_.env->symbol(value, lowest);
    const Dim& shared =
        shared_.try_emplace({name, name.empty() ? history.first : 0, value}, own).first->second;
    return shared == own ? shared : own;
  }

  Tracer& tracer_;
  Tensors& tensors_;
  Trace& trace_;
  HostEvaluator host_;
  std::unordered_map<int, Value> values_;
  std::map<std::tuple<std::string, int64_t, int64_t>, Dim> shared_;
};

Tracer::Tracer(Model model, LoweringOptions options) : model_(std::move(model)), options_(options) {
  for (Node& node : model_.nodes) {
    const Operator* entry = operator_table().find(node);
    if (entry == nullptr) fail(ErrorKind::Unsupported, "{} is not implemented", node.label());
    node.readable = &entry->attributes_read;
    Step step{&node, entry, false, {}, {}};
    for (int i = 0; i < entry->measured_count; ++i) {
      step.measured.push_back(static_cast<int>(model_.values.size()));
      model_.values.emplace_back();
    }
    if (entry->measure) steps_.push_back({&node, entry, true, {}, step.measured});
    for (const Port& port : node.outputs) step.outputs.push_back(port.value);
    steps_.push_back(std::move(step));
  }
  model_.values.emplace_back();
  last_reader_.assign(model_.values.size(), -1);
  last_reader_[run_identity_value()] = std::ssize(steps_);
  twin_of_ = join_twin_weights(model_);
  is_output_.resize(model_.values.size());
  for (const int value : model_.outputs) is_output_[value] = true;
  for (int64_t at = 0; at < std::ssize(steps_); ++at) {
    for (const int value : steps_[at].measured) last_reader_[value] = at;
    for (const Port& port : steps_[at].node->inputs) {
      if (port.value >= 0) last_reader_[port.value] = at;
    }
  }
}

std::unique_ptr<Trace> Tracer::trace(size_t start, Tensors& tensors, const Target& target) {
  auto trace = std::make_unique<Trace>(target);
  Stretch(*this, tensors, *trace).lower(start);
  return trace;
}

}  // namespace fuselage::onnx

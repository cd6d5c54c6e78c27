#include "kernels/codegen/emit.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "graph/bindings.h"
#include "graph/math.h"
#include "kernels/codegen/words.h"

namespace fuselage {
namespace {

// Those functions of functions.wgsl that `code` calls, directly or not.
std::string library_for(std::string code, const TemplateValues& values) {
  const std::string library = render(embedded_shader("functions.wgsl"), values);
  std::string used;
  // A function calls only those above it, so one pass from the bottom finds them all.
  for (size_t end = library.size(), start;
       (start = library.rfind("\nfn ", end - 1)) != std::string::npos; end = start) {
    const std::string definition = library.substr(start, end - start);
    if (code.find(definition.substr(4, definition.find('(') - 3)) != std::string::npos) {
      used.insert(0, definition);
      code += definition;
    }
    if (start == 0) break;
  }
  return used;
}

std::string gather_lanes(Type type, std::span<const std::string> lanes, const Target& target) {
  if (lanes.size() == 1) return lanes[0];
  std::vector<std::string> parts(lanes.begin(), lanes.end());
  if (lanes.size() > 4) {
    parts.clear();
    for (size_t at = 0; at < lanes.size(); at += 4)
      parts.push_back(gather_lanes(type, lanes.subspan(at, 4), target));
  }
  return fmt::format("{}({})", wgsl_type(type, static_cast<int>(lanes.size()), target),
                     fmt::join(parts, ", "));
}

// The reads that `expr` computes with, as opposed to those that only give addresses.
void collect_words(const Expr& expr, HashMap<bool>& seen, std::vector<Expr>& words) {
  if (!seen.try_emplace(expr->hash).second) return;
  if (expr->op == Op::Words) return words.push_back(expr);
  for (const Expr& arg : expr->args) collect_words(arg, seen, words);
}

Expr combined(Combine combine, const Expr& old, const Expr& value) {
  if (old.type() == Type::Bool) {
    return combine == Combine::Add || combine == Combine::Max ? old | value : old & value;
  }
  if (combine == Combine::Add) return old + value;
  if (combine == Combine::Multiply) return old * value;
  return combine == Combine::Min ? minimum(old, value) : maximum(old, value);
}

class Emitter {
 public:
  Emitter(Draft draft, std::span<const Node* const> outputs, const Target& target)
      : draft_(std::move(draft)), shader_(std::move(draft_.shader)), target_(target) {
    for (const Node* node : outputs) outputs_.push_back({node});
  }

  Shader finish();

 private:
  struct Source {
    const Node* node;
    int binding;
    int pages;
  };
  enum class OutputForm : uint8_t { Words, Halves, Atomic, Sums, Shared };
  struct Output {
    const Node* node;
    OutputForm form = OutputForm::Words;
    Source source{};
  };

  const Source& bind(const Node& node);
  void bind_sources();
  void bind_output(size_t index);
  Expr unpack(const Expr& expr) const;
  void print_store(const Accessor& accessor, std::span<const Element> run, Printer& printer) const;
  void start_reads(const Accessor& accessor, Printer& printer) const;
  std::vector<Expr> choose_held(const Accessor& accessor, std::span<const Expr> results) const;
  std::string print_fetches(const Accessor& accessor, std::span<const Expr> held,
                            const std::string& parameters, Printer& rest);
  std::string print_accessor(const Accessor& accessor);
  std::string print_declarations();

  Draft draft_;
  Shader shader_;
  const Target& target_;
  std::vector<Source> sources_;
  std::vector<BoundArray> arrays_;  // per binding
  std::vector<Output> outputs_;
  mutable HashTable<Expr> unpacked_;
  bool reports_faults_ = false;
};

const Emitter::Source& Emitter::bind(const Node& node) {
  const auto found = std::ranges::find(sources_, &node, &Source::node);
  if (found != sources_.end()) return *found;
  sources_.push_back({&node, static_cast<int>(arrays_.size()), page_count(node, target_)});
  for (int page = 0; page < sources_.back().pages; ++page) {
    shader_.bindings.push_back({&node, page, false});
    arrays_.emplace_back();
  }
  return sources_.back();
}

void Emitter::bind_sources() {
  const auto note = [&](const Expr& fetch) {
    if (fetch->op != Op::Fetch) return;
    const Source& source = bind(*fetch->node);
    const int words =
        std::min(arrays_[source.binding].words, widest_vector(fetch->node->dtype, fetch->args[0]));
    std::fill_n(arrays_.begin() + source.binding, source.pages, BoundArray{words});
  };
  for (const Accessor& accessor : draft_.accessors) {
    for (const Expr& result : accessor.results) visit_reads(result, note);
    for (const auto& [address, value, mask] : accessor.stores) {
      for (const Expr& part : {address, value, mask}) visit_reads(part, note);
    }
  }
}

void Emitter::bind_output(size_t index) {
  Output& output = outputs_[index];
  const DType dtype = output.node->dtype;
  int bits = 128;
  bool combines = false;
  bool adds = false;
  for (const Accessor& accessor : draft_.accessors) {
    if (accessor.stores.empty() || accessor.output != index) continue;
    bits = std::min(bits, accessor.run * bit_width(dtype));
    combines |= accessor.combine != Combine::Replace;
    adds |= accessor.atomic_add;
  }
  if (bits < 32 || combines) {
    if (index > 0) fail(ErrorKind::Internal, "an update inside a kernel must write whole words");
    const bool halves = dtype == DType::F16 && target_.f16 && !combines;
    output.form = adds ? OutputForm::Sums : halves ? OutputForm::Halves : OutputForm::Atomic;
    for (Accessor& accessor : draft_.accessors) {
      if (accessor.output == index) accessor.run = 1;
    }
  }
  if (draft_.shares_result && index == 0) output.form = OutputForm::Shared;
  output.source = bind(*output.node);
  for (int page = 0; page < output.source.pages; ++page) {
    const int binding = output.source.binding + page;
    shader_.bindings[binding].writes = true;
    arrays_[binding].words =
        std::min(arrays_[binding].words, output.form == OutputForm::Words ? bits / 32 : 1);
    arrays_[binding].atomic =
        output.form == OutputForm::Atomic || output.form == OutputForm::Shared;
  }
}

Expr Emitter::unpack(const Expr& expr) const {
  return rewrite_reads(
      expr,
      [&](const Expr& part) {
        if (part->op != Op::Fetch) return part;
        const Source& source = *std::ranges::find(sources_, part->node, &Source::node);
        return unpack_fetch(part, source.binding, source.pages, arrays_[source.binding].words,
                            target_);
      },
      unpacked_);
}

void Emitter::print_store(const Accessor& accessor, std::span<const Element> run,
                          Printer& printer) const {
  const Output& output = outputs_[accessor.output];
  const DType dtype = output.node->dtype;
  const int bits = bit_width(dtype);
  const int words = arrays_[output.source.binding].words;
  const int unit_bits = output.form == OutputForm::Halves ? 16 : 32 * words;
  const Expr address = unpack(run[0].address);
  const Expr unit = bits > unit_bits ? address * (bits / unit_bits) : address / (unit_bits / bits);
  std::vector<Expr> values;
  for (const Element& element : run) values.push_back(unpack(element.value));

  const auto write = [&](const Expr& position, const std::string& before,
                         const std::string& after) {
    const int64_t page_size = target_.max_binding_bytes * 8 / unit_bits;
    for (int page = 0; page < output.source.pages; ++page) {
      const Expr at = position - page * page_size;
      const Expr mask =
          unpack(run[0].mask) & (output.source.pages == 1 ? Expr(true) : in_range(at, page_size));
      const std::string place =
          fmt::format("b{}[u32({})]", output.source.binding + page, printer.value(at));
      printer.statement(
          fmt::format("if ({}) {{ {}{}{} }}", printer.value(mask), before, place, after));
    }
  };
  if (output.form == OutputForm::Halves) {
    write(unit, "", fmt::format(" = {};", printer.value(cast(Type::F16, values[0]))));
    return;
  }
  if (output.form == OutputForm::Sums) {
    write(unit, "atomicAdd(&", fmt::format(", {});", printer.value(values[0])));
    return;
  }
  if (output.form == OutputForm::Shared) {
    write(unit, "atomicStore(&",
          fmt::format(", {});", printer.value(pack_elements(dtype, values)[0])));
    return;
  }
  if (output.form == OutputForm::Words) {
    std::vector<std::string> packed;
    for (const Expr& word : pack_elements(dtype, values)) packed.push_back(printer.value(word));
    for (size_t at = 0; at < packed.size(); at += words) {
      write(unit + at / words, "",
            fmt::format(" = {};",
                        gather_lanes(Type::U32, std::span(packed).subspan(at, words), target_)));
    }
    return;
  }
  if (bits == 64) fail(ErrorKind::Internal, "64-bit elements cannot be combined atomically");
  // Other threads own the rest of the word, or combine into the same element.
  const Expr shift = address % (32 / bits) * bits;
  const Expr field = Expr::literal(Type::U32, (int64_t{1} << bits) - 1) << shift;
  const Expr old = Expr::arg(0, Type::U32);
  Expr value = Expr::arg(1, values[0].type());
  if (accessor.combine != Combine::Replace) {
    value =
        narrow(dtype, combined(accessor.combine,
                               decode_word(dtype, old, Expr::arg(2, Type::Index), target_), value));
  }
  const Expr updated = (old & !Expr::arg(3, Type::U32)) | pack_elements(dtype, {&value, 1})[0]
                                                              << Expr::arg(2, Type::Index);
  Printer inner =
      printer.nested({"old", printer.value(values[0]), printer.value(shift), printer.value(field)});
  const std::string result = inner.value(updated);
  write(unit, "let word = &",
        fmt::format(
            "; loop {{\n  let old = atomicLoad(word);\n{0}  if "
            "({1} == old || atomicCompareExchangeWeak(word, old, {1}).exchanged) {{ break; }} }}",
            inner.body(), result));
}

// A driver moves no read ahead of an atomic operation, so each would wait for memory in turn.
void Emitter::start_reads(const Accessor& accessor, Printer& printer) const {
  for (const auto& [address, value, mask] : accessor.stores) {
    for (const Expr& whole : {address, value, mask}) {
      visit(unpack(whole), [&](const Expr& part) {
        if (part->op == Op::Words) printer.value(part);
      });
    }
  }
}

std::vector<Expr> Emitter::choose_held(const Accessor& accessor,
                                       std::span<const Expr> results) const {
  std::vector<Expr> reads;
  HashMap<bool> seen;
  for (const Expr& result : results) collect_words(result, seen, reads);
  for (const Element& element : accessor.stores) collect_words(unpack(element.value), seen, reads);
  std::erase_if(reads, uses_arg);
  // Those that vary with more coordinates are less likely to be in a cache.
  std::ranges::stable_sort(reads, std::greater(),
                           [](const Expr& read) { return std::popcount(read->args[0]->vars); });
  int room = accessor.max_held_words.value_or(0);
  const size_t left_out = std::erase_if(
      reads, [&](const Expr& read) { return (room -= arrays_[read->integer].words) < 0; });
  if (!results.empty() && (reads.empty() || left_out > 0)) return {results.begin(), results.end()};
  if (reads.empty()) reads.emplace_back(0);  // WGSL has no empty structures
  return reads;
}

std::string Emitter::print_fetches(const Accessor& accessor, std::span<const Expr> held,
                                   const std::string& parameters, Printer& rest) {
  Printer printer(target_, draft_.parameters, arrays_, {});
  std::string fields;
  std::vector<std::string> values;
  for (const Expr& part : held) {
    const std::string type = part->op == Op::Words ? wgsl_words(arrays_[part->integer].words)
                                                   : wgsl_type(part.type(), 1, target_);
    fields += fmt::format(" w{}: {},", values.size(), type);
    if (part->op != Op::Literal) rest.assume(part, fmt::format("words.w{}", values.size()));
    values.push_back(printer.value(part));
  }
  reports_faults_ |= printer.reports_faults();
  return fmt::format(
      "\nstruct Words_{0} {{{1} }}\n\nfn fetch_{0}({2}) -> Words_{0} {{\n{3}  return "
      "Words_{0}({4});\n}}\n",
      accessor.name, fields, parameters, printer.body(), fmt::join(values, ", "));
}

std::string Emitter::print_accessor(const Accessor& accessor) {
  const Signature& signature = accessor.signature;
  std::vector<std::string> parameters;
  for (size_t i = 0; i < signature.extents.size(); ++i)
    parameters.push_back(fmt::format("i{}: u32", i));
  std::vector<std::string> lanes;
  for (int lane = 0; lane < signature.width; ++lane) {
    lanes.push_back(signature.width == 1  ? "value"
                    : signature.width > 4 ? fmt::format("value[{}][{}]", lane / 4, lane % 4)
                                          : fmt::format("value[{}]", lane));
  }
  Printer printer(target_, draft_.parameters, arrays_, std::move(lanes));
  std::vector<Expr> values;
  for (const Expr& result : accessor.results) values.push_back(unpack(result));
  if (accessor.packs_results) values = pack_elements(DType::F16, values);
  const std::string fetches =
      accessor.max_held_words ? print_fetches(accessor, choose_held(accessor, values),
                                              fmt::to_string(fmt::join(parameters, ", ")), printer)
                              : "";
  if (signature.width > 0)
    parameters.push_back("value: " + wgsl_type(signature.type, signature.width, target_));
  if (accessor.max_held_words) parameters.push_back("words: Words_" + accessor.name);
  if (accessor.atomic_add) start_reads(accessor, printer);
  for (size_t at = 0; at < accessor.stores.size(); at += accessor.run) {
    print_store(accessor, std::span(accessor.stores).subspan(at, accessor.run), printer);
  }
  std::string returns;
  if (!values.empty()) {
    std::vector<std::string> results;
    for (const Expr& value : values) results.push_back(printer.value(value));
    const Type type = values[0].type();
    returns = " -> " + wgsl_type(type, static_cast<int>(results.size()), target_);
    printer.statement(fmt::format("return {};", gather_lanes(type, results, target_)));
  }
  reports_faults_ |= printer.reports_faults();
  return fmt::format("{}\nfn {}({}){} {{\n{}}}\n", fetches, accessor.name,
                     fmt::join(parameters, ", "), returns, printer.body());
}

std::string Emitter::print_declarations() {
  std::string text = target_.f16 ? "enable f16;\n" : "";
  if (shader_.matrix_units) text += "enable wgpu_cooperative_matrix;\n";
  const auto declare = [&](size_t binding, const std::string& declaration) {
    text += fmt::format("@group(0) @binding({}) var{};\n", binding, declaration);
  };
  for (size_t i = 0; i < shader_.bindings.size(); ++i) {
    const bool writes = shader_.bindings[i].writes;
    const OutputForm form =
        shader_.bindings[i].node == outputs_[0].node ? outputs_[0].form : OutputForm::Words;
    std::string element = wgsl_words(arrays_[i].words);
    if (form == OutputForm::Halves) element = "f16";
    if (arrays_[i].atomic) element = "atomic<u32>";
    if (form == OutputForm::Sums)
      element =
          fmt::format("atomic<{}>", wgsl_type(compute_type(outputs_[0].node->dtype), target_));
    declare(
        i, fmt::format("<storage, {}> b{}: array<{}>", writes ? "read_write" : "read", i, element));
  }
  if (reports_faults_) {
    declare(shader_.bindings.size(), "<storage, read_write> fault: atomic<u32>");
    shader_.bindings.push_back({nullptr, 0, true});
  }
  shader_.parameters = draft_.parameters.values();
  shader_.origin_parameters = draft_.parameters.origins();
  return text;
}

Shader Emitter::finish() {
  bind_sources();
  for (size_t index = 0; index < outputs_.size(); ++index) bind_output(index);
  std::string code;
  for (const Accessor& accessor : draft_.accessors) code += print_accessor(accessor);
  code += without_aliases(render(embedded_shader(draft_.file), draft_.values));
  shader_.wgsl = print_declarations() + library_for(code, draft_.values) + code;
  if (std::ssize(shader_.bindings) > target_.max_storage_buffers) {
    fail(ErrorKind::Unsupported,
         "it needs {} storage bindings of at most {} bytes; the device has {}",
         shader_.bindings.size(), target_.max_binding_bytes, target_.max_storage_buffers);
  }
  return std::move(shader_);
}

}  // namespace

Shader emit(Draft draft, std::span<const Node* const> outputs, const Target& target) {
  return Emitter(std::move(draft), outputs, target).finish();
}

}  // namespace fuselage

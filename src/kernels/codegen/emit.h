// Binds the tensors that a kernel reads and writes, and prints its WGSL.
#pragma once

#include <deque>

#include "kernels/codegen/printer.h"
#include "kernels/codegen/shader.h"
#include "kernels/codegen/template.h"
#include "primitives/scatter.h"

namespace fuselage {

// An accessor's parameters: one u32 below each extent, then perhaps `value`, with `width` lanes.
struct Signature {
  Shape extents;
  Type type = Type::F32;
  int width = 0;

  Expr value(int lane) const { return Expr::arg(lane, type); }
};

struct Element {
  Expr address;  // in elements, in the order in which the node lies in memory
  Expr value;
  Expr mask = true;
};

// A WGSL function, made of expressions, that a template calls.
struct Accessor {
  std::string name;
  Signature signature;
  std::vector<Expr> results;
  std::vector<Element> stores;
  bool packs_results = false;
  std::optional<int> max_held_words;  // if its fetches are split off
  int run = 1;                        // consecutive elements in each store
  Combine combine = Combine::Replace;
  bool atomic_add = false;
  size_t output = 0;
};

struct Draft {
  Shader shader;     // still without text, bindings and parameters
  std::string file;  // its template
  TemplateValues values;
  Parameters parameters;
  std::deque<Accessor> accessors;
  bool shares_result = false;  // see KernelWriter::share_result
};

// `outputs` are the tensors that Accessor::output counts.
Shader emit(Draft draft, std::span<const Node* const> outputs, const Target& target);

}  // namespace fuselage

// EPContext nodes, which stand for partitions in a compiled model.
#pragma once

#include <fstream>

#include "ep/container.h"
#include "ep/options.h"
#include "ep/weights.h"

namespace fuselage::ep {

// Whether it is an EPContext node that Fuselage wrote.
bool is_context_node(const OrtNode* node);
ContainerSeal seal_of(const OrtNode* node);
int64_t weight_bytes_of(const OrtNode* node);
// Its inputs, less those that are there only so that ONNX Runtime keeps the weights of subgraphs.
std::vector<const OrtValueInfo*> real_inputs_of(const OrtNode* node);
// Whether ONNX Runtime must go on passing it constants, which then include those spare inputs.
bool keeps_constants(const OrtNode* node);
// The model's inputs and outputs get the names that the node's have.
Container read_context_node(const OrtNode* node, const OrtGraph* graph,
                            const ContextOptions& options, WeightReader& weights);

// The main graph's initializers that its subgraphs read.
std::set<std::string> subgraph_weights_of(const OrtGraph* graph);

class ContextWriter {
 public:
  ContextWriter(const ContextOptions& options, const OrtGraph* graph,
                std::set<std::string> subgraph_weights);
  ~ContextWriter();
  ContextWriter(const ContextWriter&) = delete;
  ContextWriter& operator=(const ContextWriter&) = delete;

  Owned<OrtNode> write(const OrtNode* fused_node, const Container& container);
  // Until then, an earlier file of the same name is untouched.
  void finish();

 private:
  const ContextOptions& options_;
  std::filesystem::path path_;  // empty if the bytes are embedded
  std::filesystem::path unfinished_;
  std::set<std::string> subgraph_weights_;  // that no node lists yet
  std::ofstream file_;
  uint64_t file_bytes_ = 0;
};

}  // namespace fuselage::ep

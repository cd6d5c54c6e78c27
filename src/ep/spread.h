// Decides which GPU holds each node's weights, and which nodes no GPU has room for.
#pragma once

#include <map>
#include <tuple>

#include "ep/host_readers.h"
#include "ep/session_gpus.h"
#include "ep/weights.h"

namespace fuselage::ep {

struct NodeWeight {
  std::string name;
  int64_t bytes;
  std::function<Hash()> identity;  // the first call may read every byte
  bool repacked = false;           // whether it may be on the GPU in two layouts while it is loaded
  bool passed = false;  // whether ONNX Runtime holds it, always on the first GPU, and passes it in
};

// `reader` must outlive them.
std::vector<NodeWeight> weights_of(const OrtNode* node, WeightReader& reader);

// It serves all the graphs of a session, however often each is offered.
class Spreader {
 public:
  explicit Spreader(SessionGpus& gpus) : gpus_(gpus) {}

  // Fills the GPUs one after another, in the nodes' order, so that tensors seldom change places.
  // `weights` are each node's. Gives the bytes of those that are left to the CPU.
  int64_t spread(std::span<PlacedNode> nodes, std::span<const std::vector<NodeWeight>> weights);

 private:
  using Weights = std::map<std::tuple<std::string, int64_t, bool>, const NodeWeight*>;
  struct Room {
    int64_t whole;
    int64_t left;
    int64_t headroom;
    int64_t repacking;        // the most that loading any of those taken needs beside them
    HashMap<int64_t> shared;  // other sessions' weights, which cost nothing
    std::set<Weights::key_type> taken;
  };

  static Weights passed_among(Weights weights);
  Room& room_on(size_t gpu);
  int64_t cost_on(size_t gpu, const Weights& weights);
  bool has_room(size_t gpu, const Weights& weights);
  std::optional<size_t> first_with_room(size_t from, const Weights& weights, int64_t repacking);
  void take(size_t gpu, const Weights& weights);

  SessionGpus& gpus_;
  std::map<size_t, Room> rooms_;
  bool is_tight_ = false;  // whether sharing is worth finding out about
};

}  // namespace fuselage::ep

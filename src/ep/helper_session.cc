#include "ep/helper_session.h"

namespace fuselage::ep {
namespace {

std::string varint(size_t value) {
  std::string bytes;
  for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

// Protocol buffer fields, numbered as in onnx.proto.
std::string integer_field(size_t number, size_t value) {
  return varint(number << 3) + varint(value);
}

std::string text_field(size_t number, const std::string& text) {
  return varint(number << 3 | 2) + varint(text.size()) + text;
}

std::string serialize(const HelperModel& model) {
  constexpr size_t kIrVersion = 10;
  constexpr size_t kOpset = 21;
  const auto dtype = static_cast<size_t>(model.dtype);
  const std::string type = text_field(2, text_field(1, integer_field(1, dtype)));
  std::string graph = text_field(2, "helper") + text_field(12, text_field(1, model.output) + type);
  graph += model.input_is_weight ? text_field(5, integer_field(1, 0) + integer_field(2, dtype) +
                                                     text_field(8, model.input))
                                 : text_field(11, text_field(1, model.input) + type);
  if (!model.op.empty()) {
    graph += text_field(
        1, text_field(1, model.input) + text_field(2, model.output) + text_field(4, model.op));
  }
  return integer_field(1, kIrVersion) + text_field(7, graph) +
         text_field(8, integer_field(2, kOpset));
}

}  // namespace

Owned<OrtSession> open_helper(const HelperModel& model, OrtSessionOptions* options) {
  // This gives the host's environment, which outlives the host's session and so this one.
  const Owned<OrtEnv> env(get<OrtEnv*>(api().CreateEnv, ORT_LOGGING_LEVEL_WARNING, "fuselage"),
                          api().ReleaseEnv);
  check(api().SetIntraOpNumThreads(options, 1));
  check(api().SetSessionExecutionMode(options, ORT_SEQUENTIAL));
  check(api().SetSessionGraphOptimizationLevel(options, ORT_DISABLE_ALL));
  check(api().SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_FATAL));
  const std::string bytes = serialize(model);
  return {get<OrtSession*>(api().CreateSessionFromArray, env.get(), bytes.data(), bytes.size(),
                           options),
          api().ReleaseSession};
}

}  // namespace fuselage::ep

#include "ep/terminate_probe.h"

#include <string_view>

#include "base/error.h"

namespace fuselage::ep {
namespace {

// The session's profile grows with each use.
constexpr int kUsesOfASession = 4096;

#ifdef _WIN32
constexpr const ORTCHAR_T* kNowhere = L"NUL\\?";
#else
constexpr const ORTCHAR_T* kNowhere = "/dev/null/";
#endif

// Protocol buffer fields, with lengths and values below 128.
std::string text_field(int number, const std::string& text) {
  return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(text.size())} + text;
}

std::string integer_field(int number, char value) {
  return {static_cast<char>(number << 3), value};
}

// y = Identity(x), for floats.
std::string identity_model() {
  const std::string type = text_field(2, text_field(1, integer_field(1, 1)));
  const std::string node = text_field(1, "x") + text_field(2, "y") + text_field(4, "Identity");
  const std::string graph = text_field(1, node) + text_field(2, "terminate_probe") +
                            text_field(11, text_field(1, "x") + type) +
                            text_field(12, text_field(1, "y") + type);
  return integer_field(1, 8) + text_field(7, graph) + text_field(8, integer_field(2, 13));
}

Owned<OrtSession> open_identity() {
  // This gives the host's environment, which outlives the host's session and so this one.
  const Owned<OrtEnv> env(get<OrtEnv*>(api().CreateEnv, ORT_LOGGING_LEVEL_WARNING, "fuselage"),
                          api().ReleaseEnv);
  const Owned<OrtSessionOptions> options(get<OrtSessionOptions*>(api().CreateSessionOptions),
                                         api().ReleaseSessionOptions);
  check(api().SetIntraOpNumThreads(options.get(), 1));
  check(api().SetSessionGraphOptimizationLevel(options.get(), ORT_DISABLE_ALL));
  check(api().SetSessionLogSeverityLevel(options.get(), ORT_LOGGING_LEVEL_FATAL));
  // A session that is profiled ignores a RunOptions that asks for a profile file of each Run.
  check(api().EnableProfiling(options.get(), kNowhere));
  const std::string model = identity_model();
  return {get<OrtSession*>(api().CreateSessionFromArray, env.get(), model.data(), model.size(),
                           options.get()),
          api().ReleaseSession};
}

Owned<OrtValue> empty_tensor() {
  constexpr int64_t kSize = 0;
  return {get<OrtValue*>(api().CreateTensorAsOrtValue,
                         get<OrtAllocator*>(api().GetAllocatorWithDefaultOptions), &kSize,
                         size_t{1}, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT),
          api().ReleaseValue};
}

}  // namespace

// It runs with a binding, because a plain Run would add the options' LoRA adapters as inputs.
class TerminateProbe::Session {
 public:
  Session() {
    check(api().BindInput(binding_.get(), "x", empty_tensor().get()));
    check(api().BindOutput(binding_.get(), "y", empty_tensor().get()));
  }

  void run(const OrtRunOptions* options) {
    check(api().RunWithBinding(session_.get(), options, binding_.get()));
  }

 private:
  Owned<OrtSession> session_ = open_identity();
  Owned<OrtIoBinding> binding_{get<OrtIoBinding*>(api().CreateIoBinding, session_.get()),
                               api().ReleaseIoBinding};
};

TerminateProbe::TerminateProbe() = default;
TerminateProbe::~TerminateProbe() = default;

bool TerminateProbe::is_set(const OrtRunOptions* options) {
  try {
    if (uses_ == 0) session_ = std::make_unique<Session>();
    uses_ = (uses_ + 1) % kUsesOfASession;
    session_->run(options);
    return false;
  } catch (const Error& error) {
    return std::string_view(error.what()).find("terminate flag") != std::string_view::npos;
  }
}

}  // namespace fuselage::ep

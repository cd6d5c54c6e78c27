#include "ep/terminate_probe.h"

#include <string_view>

#include "base/error.h"
#include "ep/helper_session.h"

namespace fuselage::ep {
namespace {

// The session's profile grows with each use.
constexpr int kUsesOfASession = 4096;

#ifdef _WIN32
constexpr const ORTCHAR_T* kNowhere = L"NUL\\?";
#else
constexpr const ORTCHAR_T* kNowhere = "/dev/null/";
#endif

Owned<OrtSession> open_identity() {
  const Owned<OrtSessionOptions> options(get<OrtSessionOptions*>(api().CreateSessionOptions),
                                         api().ReleaseSessionOptions);
  // A session that is profiled ignores a RunOptions that asks for a profile file of each Run.
  check(api().EnableProfiling(options.get(), kNowhere));
  return open_helper({.input = "x", .op = "Identity", .output = "y"}, options.get());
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

// Runs the plugin and Microsoft's built-in provider in one process. Takes PLUGIN MODEL.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <iostream>
#include <string>

namespace {

void run(const char* label, Ort::Session& session, const Ort::Value& x) {
  const char* const input = "x";
  const char* const output = "y";
  const auto outputs = session.Run(Ort::RunOptions(), &input, &x, 1, &output, 1);
  const auto* y = outputs[0].GetTensorData<float>();
  std::cout << label << ' ' << y[0] << ' ' << y[1] << ' ' << y[2] << '\n';
}

Ort::SessionOptions without_cpu() {
  Ort::SessionOptions options;
  options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
  return options;
}

}  // namespace

int main(int, char** argv) {
  Ort::Env env;
  env.RegisterExecutionProviderLibrary("fuselage", argv[1]);
  const auto devices = env.GetEpDevices();
  const auto gpu = std::find_if(devices.begin(), devices.end(), [](const auto& device) {
    return std::string(device.EpVendor()) == "Fuselage";
  });
  if (gpu == devices.end()) return 1;
  Ort::SessionOptions our_options = without_cpu();
  our_options.AppendExecutionProvider_V2(env, {*gpu}, Ort::KeyValuePairs());
  Ort::Session ours(env, argv[2], our_options);
  Ort::SessionOptions built_in_options = without_cpu();
  built_in_options.AppendExecutionProvider("WebGPU");
  Ort::Session built_in(env, argv[2], built_in_options);

  float values[] = {1, 2, 3, 4};
  const int64_t shape[] = {1, 4};
  const auto host = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  const Ort::Value x = Ort::Value::CreateTensor<float>(host, values, 4, shape, 2);
  run("ours", ours, x);
  run("built-in", built_in, x);

  // A copy through the environment must reach the plugin, not the built-in provider.
  OrtAllocator* allocator = env.GetSharedAllocator(gpu->GetMemoryInfo(OrtDeviceMemoryType_DEFAULT));
  const Ort::Value on_gpu = Ort::Value::CreateTensor<float>(allocator, shape, 2);
  const OrtValue* source = x;
  OrtValue* target = on_gpu;
  Ort::ThrowOnError(Ort::GetApi().CopyTensors(env, &source, &target, nullptr, 1));
  run("ours, from a GPU tensor", ours, on_gpu);
}

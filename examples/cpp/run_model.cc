// Runs a model with one input, x, of shape [1, N] and one output, y, on the best GPU.
#include <onnxruntime_cxx_api.h>

#include <filesystem>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

// By vendor: a runtime with Microsoft's provider built in lists that under the same name.
Ort::ConstEpDevice best_gpu(const Ort::Env& env) {
  for (const Ort::ConstEpDevice& device : env.GetEpDevices()) {
    if (std::string(device.EpVendor()) == "Fuselage") return device;
  }
  throw std::runtime_error("no GPU was found");
}

void run(const std::filesystem::path& plugin, const std::filesystem::path& model,
         std::vector<float> x) {
  Ort::Env env;
  env.RegisterExecutionProviderLibrary("webgpu", plugin.native());
  Ort::SessionOptions options;
  options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
  options.AppendExecutionProvider_V2(env, {best_gpu(env)}, Ort::KeyValuePairs());
  Ort::Session session(env, model.c_str(), options);

  const auto host = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  const int64_t shape[] = {1, static_cast<int64_t>(x.size())};
  const Ort::Value input = Ort::Value::CreateTensor<float>(host, x.data(), x.size(), shape, 2);
  const char* const input_name = "x";
  const char* const output_name = "y";
  const auto outputs = session.Run(Ort::RunOptions(), &input_name, &input, 1, &output_name, 1);

  const size_t count = outputs[0].GetTensorTypeAndShapeInfo().GetElementCount();
  for (size_t i = 0; i < count; ++i) std::cout << outputs[0].GetTensorData<float>()[i] << ' ';
  std::cout << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) {
    std::cerr << "usage: run_model MODEL NUMBER...\n";
    return 2;
  }
  try {
    std::vector<float> x;
    for (int i = 2; i < argc; ++i) x.push_back(std::stof(argv[i]));
    run(std::filesystem::absolute(argv[0]).replace_filename(PLUGIN_NAME), argv[1], x);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

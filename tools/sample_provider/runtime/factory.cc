// The library's entry points, and the factory that offers the provider on the CPU device.
#include "runtime.h"

namespace {

void refuse_unknown_bug() {
  // The build script defines BUG_NAMES from bugs.toml.
  for (const char* name : {"", BUG_NAMES})
    if (bug(name)) return;
  throw std::runtime_error("SAMPLE_PROVIDER_BUG names no bug in bugs.toml: " + chosen_bug());
}

OrtStatus* offer_cpu(OrtEpFactory* factory, const OrtHardwareDevice* const* devices, size_t count,
                     OrtEpDevice** offered, size_t room, size_t* offered_count) noexcept {
  *offered_count = 0;
  for (size_t i = 0; i < count && room > 0; i++) {
    if (api->HardwareDevice_Type(devices[i]) != OrtHardwareDeviceType_CPU) continue;
    *offered_count = 1;
    return api->GetEpApi()->CreateEpDevice(factory, devices[i], nullptr, nullptr, offered);
  }
  return nullptr;
}

OrtEpFactory* create_factory() {
  OrtEpFactory* factory = new OrtEpFactory{api_version};
  factory->GetName = [](const OrtEpFactory*) noexcept { return provider_name; };
  factory->GetVendor = [](const OrtEpFactory*) noexcept { return "epcheck"; };
  factory->GetVendorId = [](const OrtEpFactory*) noexcept { return 0u; };
  factory->GetVersion = [](const OrtEpFactory*) noexcept { return "1.0.0"; };
  factory->GetSupportedDevices = offer_cpu;
  factory->CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*,
                         const OrtKeyValuePairs* const*, size_t, const OrtSessionOptions* options,
                         const OrtLogger* logger, OrtEp** provider) noexcept {
    return guarded([&] { *provider = create_provider(options, logger); });
  };
  factory->ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { release_provider(provider); };
  // The provider works in host memory, so it has no allocator, data transfer or stream.
  factory->CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                                OrtAllocator** allocator) noexcept -> OrtStatus* {
    *allocator = nullptr;
    return nullptr;
  };
  factory->ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
  factory->CreateDataTransfer = [](OrtEpFactory*,
                                   OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
    *transfer = nullptr;
    return nullptr;
  };
  factory->IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  return factory;
}

}  // namespace

#pragma GCC visibility push(default)

extern "C" OrtStatus* CreateEpFactories(const char*, const OrtApiBase* base, const OrtLogger*,
                                        OrtEpFactory** factories, size_t room, size_t* count) {
  api = base->GetApi(api_version);
  if (!api) return base->GetApi(1)->CreateStatus(ORT_FAIL, "it needs ONNX Runtime 1.23 or newer");
  return guarded([&] {
    refuse_unknown_bug();
    require(room > 0, "there is no room for a factory");
    factories[0] = create_factory();
    *count = 1;
  });
}

extern "C" OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete factory;
  return nullptr;
}

#pragma GCC visibility pop

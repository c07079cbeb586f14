// Linked in place of the CUDA device on macOS.
#include "base/error.h"
#include "device/cuda_hooks.h"
#include "device/device.h"

namespace mg {
namespace {
constexpr const char* kReason = "there is no CUDA on macOS";
}

DeviceProbe probe_cuda() { return {{}, kReason}; }
void set_package_folders(const std::vector<std::string>& /*folders*/) {}
std::unique_ptr<Device> make_absent_gpu(int /*architecture*/, std::string& /*listing*/) {
  fail(ErrorKind::Device, kReason);
}

}  // namespace mg

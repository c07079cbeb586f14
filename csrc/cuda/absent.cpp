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
std::string compile_cuda_kernels(const Graph& /*graph*/) { fail(ErrorKind::Device, kReason); }
std::string compile_cuda_model(const Graph& /*graph*/, int /*architecture*/) {
  fail(ErrorKind::Device, kReason);
}

}  // namespace mg

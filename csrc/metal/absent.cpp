// Linked in place of the Metal device off macOS.
#include "base/error.h"
#include "device/device.h"
#include "metal/objects/interop.h"

namespace mg {
namespace {

constexpr const char* kReason = "this build has no Metal device: it needs macOS 15 or later";

}  // namespace

DeviceProbe probe_metal() { return {{}, kReason}; }

namespace metal {

Adopted adopt(Device&, std::span<void* const>, const AdoptOptions&) { fail(ErrorKind::Device, kReason); }
std::shared_ptr<void> object_for(const TensorData&, ObjectKind) { fail(ErrorKind::Device, kReason); }
PackageOrder write_package(Device&, const Graph&, const std::string&) { fail(ErrorKind::Device, kReason); }
std::vector<double> run_package(Device&, const std::string&, std::span<const TensorData>,
                                std::span<const TensorData>, int) {
  fail(ErrorKind::Device, kReason);
}
void trim(Device&) { fail(ErrorKind::Device, kReason); }

}  // namespace metal
}  // namespace mg

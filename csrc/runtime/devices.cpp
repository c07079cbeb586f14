#include "runtime/devices.h"

#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>

#include "base/error.h"
#include "base/host.h"

namespace mg {
namespace {

struct Family {
  std::string_view name;
  DeviceProbe (*probe)();
  std::once_flag once;
  const DeviceProbe* found = nullptr;  // never destroyed: threads may still be running at exit
  std::atomic<bool> passed_over{false};

  const DeviceProbe& look() {
    bool first = false;
    std::call_once(once, [&] {
      found = new DeviceProbe(probe());
      first = true;
    });
    if (first && found->failed) warn(found->why_absent);
    return *found;
  }
};

// Best first.
std::array<Family, 3> families{{{"metal", probe_metal}, {"cuda", probe_cuda}, {"cpu", probe_cpu}}};

}  // namespace

std::vector<Device*> available_devices() {
  std::vector<Device*> devices;
  for (const bool complete : {true, false}) {
    for (Family& family : families) {
      const DeviceProbe& found = family.look();
      if (found.why_incomplete.empty() == complete)
        devices.insert(devices.end(), found.devices.begin(), found.devices.end());
    }
  }
  return devices;
}

Device& find_device(std::string_view name) {
  for (Family& family : families) {
    if (name.substr(0, name.find(':')) != family.name) continue;
    const DeviceProbe& found = family.look();
    if (found.devices.empty())
      fail(ErrorKind::Device, "the device '", name, "' is not available: ", found.why_absent);
    // Numbers are the driver's, so there may be gaps. The device numbered 0 has the bare name.
    std::string present;
    for (Device* device : found.devices) {
      const std::string numbered = device->name() == family.name ? str(family.name, ":0") : device->name();
      if (name == family.name || name == numbered) return *device;
      present += str(present.empty() ? "'" : ", '", numbered, "'");
    }
    fail(ErrorKind::Device, "the device '", name, "' is not available: this machine has ", present,
         found.why_absent.empty() ? "" : "; ", found.why_absent);
  }
  fail(ErrorKind::Device, "there is no device named '", name,
       "'; the names are 'metal', 'cuda', 'cuda:N' and 'cpu'");
}

Device& default_device() {
  if (const char* name = std::getenv("MPSGRAPH_DEVICE"); name && *name) {
    try {
      return find_device(name);
    } catch (const Error& error) {
      fail(error.kind(), "MPSGRAPH_DEVICE: ", error.message());
    }
  }
  for (Family& family : families) {
    const DeviceProbe& found = family.look();
    if (found.devices.empty()) continue;
    if (found.why_incomplete.empty()) return *found.devices[0];
    if (!family.passed_over.exchange(true))
      warn(str(family.name, " is not the default device: ", found.why_incomplete));
  }
  return cpu_device();
}

Device& cpu_device() {
  static Device& device = find_device("cpu");
  return device;
}

Device& device_of(const Buffer& buffer) { return buffer.device() ? *buffer.device() : cpu_device(); }

}  // namespace mg

#include "runtime/devices.h"

#include "bindings/docstrings.h"
#include "bindings/python_host.h"
#include "device/small_feeds.h"
#include "memory/stats.h"
#include "runtime/command_buffer.h"
#include "runtime/in_flight_work.h"

namespace mg::bindings {
namespace {

struct DeviceObject {
  Device* device;
};

// Starting a GPU takes a while, and may warn, which needs the GIL on whichever thread got there first.
template <class Find>
auto without_gil(Find&& find) {
  const GilRelease release;
  return find();
}

py::object list_devices() {
  py::list devices;
  for (Device* device : without_gil(available_devices)) devices.append(device_to_python(*device));
  return devices;
}

py::object get_stats() {
  release_command_buffers(false);
  release_abandoned(false);
  release_left_references();
  const Stats now = stats();
  py::dict counters;
  counters["bytes_copied"] = now.bytes_copied;
  counters["bytes_allocated"] = now.bytes_allocated;
  counters["bytes_pooled"] = pooled_host_bytes();
  counters["compilations"] = now.compilations;
  counters["small_feed_bytes"] = small_feed_bytes();
  return counters;
}

bool equals(const DeviceObject& self, py::handle other) {
  if (PyUnicode_Check(other.ptr())) return py::str(self.device->name()).equal(other);
  return py::isinstance<DeviceObject>(other) && other.cast<DeviceObject>().device == self.device;
}

}  // namespace

Device& device_from_python(py::handle object) {
  if (object.is_none()) return *without_gil([] { return &default_device(); });
  if (py::isinstance<DeviceObject>(object)) return *object.cast<DeviceObject>().device;
  if (!PyUnicode_Check(object.ptr())) {
    fail(ErrorKind::DType, "device: expected a Device or its name, not ", type_name(object));
  }
  const std::string name = text_from_python(object);
  return *without_gil([&] { return &find_device(name); });
}

py::object device_to_python(Device& device) { return py::cast(DeviceObject{&device}); }

void bind_devices(py::module_& module) {
  using Self = const DeviceObject&;
  const auto get_name = +[](Self self) { return self.device->name(); };
  py::class_<DeviceObject> type(module, "Device", py::is_final(), doc::kDevice);
  type.attr("__module__") = "mpsgraph";
  type.def(py::init([](py::handle name) { return DeviceObject{&device_from_python(name)}; }), py::arg("name"))
      .def_property_readonly("name", get_name, doc::kDeviceName)
      .def_property_readonly(
          "description", +[](Self self) { return self.device->description(); }, doc::kDeviceDescription)
      .def("__str__", get_name)
      .def(
          "__repr__", +[](Self self) { return str("Device('", self.device->name(), "')"); })
      .def("__eq__", equals)
      .def(
          "__hash__", +[](Self self) { return py::hash(py::str(self.device->name())); })
      .def(
          "__reduce__", +[](Self self) -> py::object {
            return py::make_tuple(py::type::of<DeviceObject>(), py::make_tuple(self.device->name()));
          });
  module.def("devices", list_devices, doc::kDevices);
  module.def(
      "default_device", +[] { return device_to_python(device_from_python(py::none())); },
      doc::kDefaultDevice);
  module.def("stats", get_stats, doc::kStats);
}

}  // namespace mg::bindings

// Python's `Buffer`.
#include "bindings/docstrings.h"
#include "bindings/interop.h"
#include "memory/mapped_file.h"
#include "runtime/devices.h"
#include "runtime/transfer.h"

namespace mg::bindings {
namespace {

using py::arg;
using py::handle;
using py::object;

PyTypeObject* buffer_type;

BufferPtr alias_or_fail(const BufferPtr& buffer, handle device) {
  Device* target = optional_device(device);
  if (!target) return buffer;
  const GilRelease release;
  BufferPtr alias = alias_on(*target, buffer);
  if (!alias) fail(ErrorKind::Unsupported, target->name(), " cannot address this memory without a copy");
  return alias;
}

BufferPtr new_buffer(handle nbytes, handle device) {
  const int64_t size = int_from_python(nbytes, "nbytes");
  Device& target = device_from_python(device);
  const GilRelease release;
  return allocate_zeroed(target, size);
}

BufferPtr buffer_from_address(handle pointer, handle nbytes, handle owner, bool readonly, handle device) {
  const int64_t address = int_from_python(pointer, "ptr");
  const int64_t size = int_from_python(nbytes, "nbytes");
  if (size < 0 || size > kMaxElements) fail(ErrorKind::Shape, "a buffer cannot have ", size, " bytes");
  if (address < 0 || (address == 0 && size > 0)) fail(ErrorKind::Bounds, address, " is not an address");
  return alias_or_fail(wrap_host(reinterpret_cast<void*>(address), size, readonly, share_reference(owner)),
                       device);
}

int get_buffer_bytes(PyObject* self, Py_buffer* view, int flags) {
  const BufferPtr buffer = as_buffer(self);
  if (buffer)
    return export_buffer(self, TensorData::dense(buffer, DType::UInt8, {buffer->size()}), view, flags);
  PyErr_SetString(PyExc_BufferError, "the Buffer is not initialised");
  return -1;
}

object reduce_buffer(handle self) {
  const object bytes = tensor_data_to_python(convert_from_python(self, std::nullopt, nullptr, std::nullopt));
  return py::make_tuple(py::module_::import("operator").attr("attrgetter")("buffer"), py::make_tuple(bytes));
}

}  // namespace

BufferPtr as_buffer(handle object) {
  if (!Py_IS_TYPE(object.ptr(), buffer_type)) return nullptr;
  const auto slot = reinterpret_cast<py::detail::instance*>(object.ptr())->get_value_and_holder();
  return slot.holder_constructed() ? slot.holder<BufferPtr>() : nullptr;
}

void bind_buffer(py::module_& module) {
  const py::custom_type_setup buffer_protocol([](PyHeapTypeObject* type) {
    type->as_buffer = {get_buffer_bytes, release_exported_buffer};
    type->ht_type.tp_as_buffer = &type->as_buffer;
  });
  py::class_<Buffer, BufferPtr> type(module, "Buffer", py::is_final(), buffer_protocol, doc::kBuffer);
  buffer_type = reinterpret_cast<PyTypeObject*>(type.ptr());
  type.attr("__module__") = "mpsgraph";
  using Self = const Buffer&;
  type.def(py::init(&new_buffer), arg("nbytes"), arg("device") = py::none())
      .def_static(
          "wrap",
          +[](handle source, handle device) {
            return alias_or_fail(bytes_from_python(source, "Buffer.wrap"), device);
          },
          arg("obj"), arg("device") = py::none(), doc::kBufferWrap)
      .def_static("from_address", buffer_from_address, arg("ptr"), arg("nbytes"), py::kw_only(), arg("owner"),
                  arg("readonly") = false, arg("device") = py::none(), doc::kBufferFromAddress)
      .def_property_readonly(
          "nbytes", +[](Self self) { return self.size(); }, doc::kBufferNbytes)
      .def_property_readonly(
          "host_visible", +[](Self self) { return self.host_visible(); }, doc::kBufferHostVisible)
      .def_property_readonly(
          "readonly", +[](Self self) { return self.readonly(); }, doc::kBufferReadonly)
      .def_property_readonly(
          "device", +[](Self self) { return device_to_python(device_of(self)); }, doc::kBufferDevice)
      .def("__reduce__", reduce_buffer)
      .def(
          "__len__", +[](Self self) { return self.size(); })
      .def(
          "__repr__",
          +[](Self self) { return str("Buffer(", self.size(), ", device='", device_of(self).name(), "')"); });

  module.def(
      "map_file", +[](handle path) {
        return map_file(py::module_::import("os").attr("fsencode")(path).cast<std::string>());
      });
  module.def(
      "release_pages",
      +[](Buffer& buffer, int64_t offset, int64_t size) { buffer.release_pages(offset, size); });
}

}  // namespace mg::bindings

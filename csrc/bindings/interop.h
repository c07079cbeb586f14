// Sharing memory with NumPy, the buffer protocol and DLPack.
#pragma once

#include <optional>

#include "bindings/python_host.h"

namespace mg {
class CommandBuffer;
}

namespace mg::bindings {

std::shared_ptr<CommandBuffer> command_buffer_from_python(py::handle object);

// Null unless the object is a `TensorData`, or a `Buffer`.
const TensorData* as_tensor_data(py::handle object);
BufferPtr as_buffer(py::handle object);
// Raises unless the object is a `TensorData`.
const TensorData& data_of(py::handle self);

py::object dtype_to_numpy(DType dtype);
// Empty for a NumPy dtype that we lack. Byte order is ignored.
std::optional<DType> dtype_from_numpy(py::handle descriptor);

// Gives a view with no buffer one over the host bytes that it touches around `first`, its element 0.
void borrow_host_memory(TensorData& view, void* first, bool readonly, py::handle owner);
// Whether the memory is writable, or is a read-only view of a Python object that may be.
bool may_change(const Buffer& buffer);
// The bytes of a `Buffer`, or of any contiguous object that `view_from_python` or the buffer protocol can
// read.
BufferPtr bytes_from_python(py::handle object, const char* what);
// What `TensorData(...)` means. A null device leaves the data where it is.
TensorData convert_from_python(py::handle object, std::optional<DType> dtype, Device* device,
                               std::optional<bool> copy);

// `host_readable`, releasing the GIL if it has to wait.
TensorData read_on_host(const TensorData& data);
// A NumPy view where the host can see the memory, else a counted copy.
py::object to_numpy(const TensorData& data);
// The slots of the buffer protocol, for an object that shows `data`.
int export_buffer(PyObject* exporter, const TensorData& data, Py_buffer* view, int flags) noexcept;
void release_exported_buffer(PyObject* exporter, Py_buffer* view) noexcept;

// PyTorch negates some tensors, such as `z.conj().imag`, by a flag that their capsules do not carry.
bool is_lazily_negated(py::handle object);
// From a capsule or an object with `__dlpack__`. Empty for a dtype that we lack, and if lazily negated.
std::optional<TensorData> import_dlpack(py::handle object);
// Unless it `waits`, the consumer must wait by other means for the work that writes the data.
py::object export_dlpack(const TensorData& data, py::handle max_version, py::handle dl_device,
                         std::optional<bool> copy, bool waits);
py::tuple dlpack_device(const TensorData& data);

// Runs slow work on a tensor without the GIL. Taking the GIL back can cost more than a small copy does.
template <class Work>
auto without_gil_if_slow(const TensorData& data, Work&& work, const Device* target = nullptr) {
  std::optional<GilRelease> release;
  const bool on_gpu = data.buffer->device() || (target && !target->is_host());
  if (on_gpu || data.nbytes() > 65536 || data.buffer->has_pending_work()) release.emplace();
  return work();
}

}  // namespace mg::bindings

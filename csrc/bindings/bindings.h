// What the parts of the extension module offer each other. `bind_*` run in the order they are declared.
#pragma once

#include <pybind11/pybind11.h>

#include <memory>

#include "base/dtype.h"
#include "device/device.h"
#include "ir/graph.h"
#include "memory/tensor_data.h"

namespace mg::bindings {

namespace py = pybind11;

void bind_errors(py::module_& module);
void bind_dtypes(py::module_& module);
void bind_devices(py::module_& module);
void bind_buffer(py::module_& module);
void bind_tensor_data(py::module_& module);
void bind_tensor_factories(py::module_& module);
void bind_commands(py::module_& module);
void bind_graph(py::module_& module);
void bind_formats(py::module_& module);
void bind_executable(py::module_& module);
void bind_metal(py::module_& module);
void bind_sentences(py::module_& module);

// Use this, never pybind11's `gil_scoped_release`, which aborts the process when a daemon thread is still in
// its scope as the interpreter exits.
class GilRelease {
 public:
  GilRelease() : state_(let_go()) {}
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
  ~GilRelease() { take_back(state_); }

 private:
  static PyThreadState* let_go();
  [[gnu::noinline]] static void take_back(PyThreadState* state);

  PyThreadState* state_;
};

// Whatever a `dtype=` argument may be.
DType dtype_from_python(py::handle object);
py::object dtype_to_python(DType dtype);

// Whatever a `device=` argument may be; None is the default device.
Device& device_from_python(py::handle object);
// The same, but null for None.
inline Device* optional_device(py::handle object) {
  return object.is_none() ? nullptr : &device_from_python(object);
}
py::object device_to_python(Device& device);

// A view of a `TensorData`, a NumPy array, or a DLPack or buffer-protocol object, which it keeps alive and
// may release on any thread. Empty when there is no such view: a list, a foreign dtype, a swapped byte order.
std::optional<TensorData> view_from_python(py::handle object);
py::object tensor_data_to_python(TensorData data);

// Python's `_core.Graph` holds a `std::shared_ptr<Graph>`, and is used only under the GIL.

}  // namespace mg::bindings

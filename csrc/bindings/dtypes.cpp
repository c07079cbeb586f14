#include <pybind11/numpy.h>

#include <cstring>

#include "bindings/docstrings.h"
#include "bindings/interop.h"

namespace mg::bindings {
namespace {

struct DTypeObject {
  DType dtype;
};

// One object per dtype, so that `is` works. Never released.
std::array<PyObject*, kAllDTypes.size()> dtype_objects;
std::array<PyObject*, kAllDTypes.size()> numpy_dtypes;

DType dtype_from_text(const std::string& text) {
  if (text == "i8" || text == "i1") {
    fail(ErrorKind::DType, "dtype '", text, "' is ambiguous: MLIR and NumPy read it differently; write ",
         text == "i8" ? "'int8' or 'int64'" : "'bool' or 'int8'");
  }
  if (const std::optional<DType> dtype = dtype_from_name(text)) return *dtype;
  if (const std::optional<DType> dtype = dtype_from_mlir_name(text)) return *dtype;
  std::string names;
  for (const DType dtype : kAllDTypes) names += str(names.empty() ? "" : ", ", dtype);
  fail(ErrorKind::DType, "unknown dtype '", text, "'; the dtypes are ", names);
}

// Ours, a NumPy dtype, or a scalar type such as `np.float32`.
std::optional<DType> dtype_from_object(py::handle object) {
  for (size_t i = 0; i < dtype_objects.size(); ++i) {
    if (dtype_objects[i] == object.ptr()) return kAllDTypes[i];
  }
  if (py::isinstance<py::dtype>(object)) return dtype_from_numpy(object);
  if (!PyType_Check(object.ptr())) return std::nullopt;
  try {
    return dtype_from_numpy(py::dtype::from_args(py::reinterpret_borrow<py::object>(object)));
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_TypeError) && !error.matches(PyExc_ValueError)) throw;
    return std::nullopt;
  }
}

}  // namespace

std::optional<DType> dtype_from_numpy(py::handle descriptor) {
  const auto* fields = py::detail::array_descriptor2_proxy(descriptor.ptr());
  constexpr int kFirstUserType = 256;
  if (fields->type_num >= kFirstUserType) {
    const char* scalar = reinterpret_cast<PyTypeObject*>(fields->typeobj)->tp_name;
    return std::strcmp(scalar, "ml_dtypes.bfloat16") == 0 ? std::optional(DType::BFloat16) : std::nullopt;
  }
  for (const DType dtype : kAllDTypes) {
    const char kind = is_float(dtype)            ? 'f'
                      : is_signed_integer(dtype) ? 'i'
                      : dtype == DType::Bool     ? 'b'
                                                 : 'u';
    if (kind == fields->kind && itemsize(dtype) == fields->elsize) return dtype;
  }
  return std::nullopt;
}

py::object dtype_to_numpy(DType dtype) {
  PyObject*& cached = numpy_dtypes[static_cast<size_t>(dtype)];
  if (!cached) {
    const py::object source = dtype == DType::BFloat16
                                  ? py::object(py::module_::import("ml_dtypes").attr("bfloat16"))
                                  : py::object(py::str(to_string(dtype)));
    cached = py::dtype::from_args(source).release().ptr();
  }
  return py::reinterpret_borrow<py::object>(cached);
}

DType dtype_from_python(py::handle object) {
  if (PyUnicode_Check(object.ptr())) return dtype_from_text(text_from_python(object));
  if (const std::optional<DType> dtype = dtype_from_object(object)) return *dtype;
  fail(ErrorKind::DType, std::string(py::repr(object)).substr(0, 200), " is not a dtype that mpsgraph has");
}

py::object dtype_to_python(DType dtype) {
  return py::reinterpret_borrow<py::object>(dtype_objects[static_cast<size_t>(dtype)]);
}

void bind_dtypes(py::module_& module) {
  using Self = const DTypeObject&;
  const auto get_name = +[](Self self) { return to_string(self.dtype); };
  const auto get_numpy = +[](Self self) { return dtype_to_numpy(self.dtype); };
  py::class_<DTypeObject> type(module, "DType", py::is_final(), doc::kDType);
  type.attr("__module__") = "mpsgraph";
  type.def_property_readonly("name", get_name, doc::kDTypeName)
      .def_property_readonly(
          "itemsize", +[](Self self) { return itemsize(self.dtype); }, doc::kDTypeItemsize)
      // NumPy looks for these two, so that it takes our dtypes wherever it takes its own.
      .def_property_readonly("dtype", get_numpy, doc::kDTypeDtype)
      .def_property_readonly("__numpy_dtype__", get_numpy)
      .def(
          "__str__", +[](Self self) { return std::string(mlir_name(self.dtype)); })
      .def(
          "__repr__", +[](Self self) { return str("mpsgraph.", self.dtype); })
      .def("__reduce__", get_name)
      .def(
          "__eq__", +[](Self self, py::handle other) { return dtype_from_object(other) == self.dtype; })
      .def("__hash__", +[](Self self) { return static_cast<int64_t>(self.dtype); });
  for (const DType dtype : kAllDTypes) {
    const py::handle object = py::cast(DTypeObject{dtype}).release();
    dtype_objects[static_cast<size_t>(dtype)] = object.ptr();
    module.attr(to_string(dtype).c_str()) = object;
  }
  module.def(
      "dtype", +[](py::handle object) { return dtype_to_python(dtype_from_python(object)); },
      py::arg("dtype"), py::pos_only(), doc::kDtype);
}

}  // namespace mg::bindings

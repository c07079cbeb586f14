// Python's `TensorData`: the type, its views, and reading it on the host.
#include <Python.h>
#include <structmember.h>

#include <array>

#include "bindings/docstrings.h"
#include "bindings/interop.h"
#include "memory/stats.h"
#include "runtime/devices.h"
#include "runtime/transfer.h"

namespace mg::bindings {
namespace {

using py::arg;
using py::handle;
using py::object;

PyTypeObject* tensor_data_type;

// Every run makes one per result, so it is a plain Python object: pybind11's instances cost several times
// more.
struct TensorDataObject {
  PyObject head;
  PyObject* weak_references;
  alignas(TensorData) std::byte storage[sizeof(TensorData)];
};

TensorData* stored_in(PyObject* self) {
  return reinterpret_cast<TensorData*>(reinterpret_cast<TensorDataObject*>(self)->storage);
}

PyObject* new_tensor_data(PyTypeObject* /*type*/, PyObject* args, PyObject* keywords) {
  static std::array<const char*, 5> names = {"obj", "dtype", "device", "copy", nullptr};
  PyObject* source = nullptr;
  PyObject* dtype = Py_None;
  PyObject* device = Py_None;
  PyObject* copy = Py_None;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|O$OO:TensorData", const_cast<char**>(names.data()),
                                   &source, &dtype, &device, &copy)) {
    return nullptr;
  }
  try {
    const auto wanted = dtype == Py_None ? std::nullopt : std::optional(dtype_from_python(dtype));
    TensorData data =
        convert_from_python(source, wanted, optional_device(device), optional_bool_from_python(copy));
    return tensor_data_to_python(std::move(data)).release().ptr();
  } catch (...) {
    set_python_error();
    return nullptr;
  }
}

void delete_tensor_data(PyObject* self) {
  if (reinterpret_cast<TensorDataObject*>(self)->weak_references) PyObject_ClearWeakRefs(self);
  PyTypeObject* type = Py_TYPE(self);
  std::destroy_at(stored_in(self));
  PyObject_Free(self);
  Py_DECREF(type);
}

int get_tensor_bytes(PyObject* self, Py_buffer* view, int flags) {
  return export_buffer(self, *stored_in(self), view, flags);
}

object make_tensor_data_type() {
  static std::array<PyMemberDef, 2> members = {
      {{"__weaklistoffset__", T_PYSSIZET, offsetof(TensorDataObject, weak_references), READONLY, nullptr},
       {}}};
  // Python reads the signature from the docstring's first line, and copies the text.
  std::string described =
      str("TensorData(obj, dtype=None, *, device=None, copy=None)\n--\n\n", doc::kTensorData);
  std::array<PyType_Slot, 7> slots = {
      {{Py_tp_new, reinterpret_cast<void*>(new_tensor_data)},
       {Py_tp_dealloc, reinterpret_cast<void*>(delete_tensor_data)},
       {Py_tp_members, members.data()},
       {Py_tp_doc, described.data()},
       {Py_bf_getbuffer, reinterpret_cast<void*>(get_tensor_bytes)},
       {Py_bf_releasebuffer, reinterpret_cast<void*>(release_exported_buffer)},
       {}}};
  PyType_Spec spec = {"mpsgraph.TensorData", sizeof(TensorDataObject), 0, Py_TPFLAGS_DEFAULT, slots.data()};
  tensor_data_type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
  if (!tensor_data_type) throw py::error_already_set();
  return py::reinterpret_borrow<object>(reinterpret_cast<PyObject*>(tensor_data_type));
}

template <class Function, class... Extra>
void def_method(const char* name, Function* function, const Extra&... extra) {
  const handle type(reinterpret_cast<PyObject*>(tensor_data_type));
  type.attr(name) = py::cpp_function(function, py::name(name), py::is_method(type), extra...);
}

void def_property(const char* name, object (*get)(handle), const char* doc) {
  const handle property(reinterpret_cast<PyObject*>(&PyProperty_Type));
  handle(reinterpret_cast<PyObject*>(tensor_data_type)).attr(name) =
      property(py::cpp_function(get), py::none(), py::none(), doc);
}

object get_item(handle self, handle key) {
  const py::tuple items =
      PyTuple_Check(key.ptr()) ? py::reinterpret_borrow<py::tuple>(key) : py::tuple(py::make_tuple(key));
  TensorData view = plain_view(data_of(self));
  size_t ellipses = 0;
  size_t indexed = 0;
  for (const handle item : items) {
    ellipses += item.ptr() == Py_Ellipsis;
    indexed += item.ptr() != Py_Ellipsis && !item.is_none();
  }
  if (ellipses > 1) fail(ErrorKind::Bounds, "an index can have only one ellipsis");
  if (indexed > view.rank()) fail(ErrorKind::Bounds, indexed, " indices are too many for shape ", view.shape);
  const size_t skipped = view.rank() - indexed;
  size_t axis = 0;
  for (const handle item : items) {
    if (item.ptr() == Py_Ellipsis) {
      axis += skipped;
    } else if (item.is_none()) {
      view = with_unit_axis(view, axis++);
    } else if (PySlice_Check(item.ptr())) {
      Py_ssize_t start = 0;
      Py_ssize_t stop = 0;
      Py_ssize_t step = 0;
      if (PySlice_Unpack(item.ptr(), &start, &stop, &step) != 0) {
        const py::error_already_set error;
        fail(error.matches(PyExc_TypeError) ? ErrorKind::DType : ErrorKind::Shape,
             std::string(py::str(error.value())));
      }
      const Py_ssize_t count = PySlice_AdjustIndices(view.shape[axis], &start, &stop, step);
      view = sliced(view, axis++, start, count, step);
    } else {
      const Py_ssize_t index = PyNumber_AsSsize_t(item.ptr(), nullptr);
      if (PyErr_Occurred() || PyBool_Check(item.ptr())) {
        PyErr_Clear();
        fail(ErrorKind::Bounds, "a TensorData takes integers, slices, ... and None as indices, not ",
             type_name(item), "; index .numpy() for the rest");
      }
      view = selected(view, axis, index);
    }
  }
  return tensor_data_to_python(std::move(view));
}

object transpose(handle self, handle axes) {
  const TensorData& data = data_of(self);
  Ints order;
  for (size_t axis = data.rank(); axis-- > 0;) order.push_back(static_cast<int64_t>(axis));
  return tensor_data_to_python(transposed(data, axes.is_none() ? order : ints_from_python(axes, "axes")));
}

object reshape_tensor(handle self, handle shape, handle copy) {
  const TensorData& data = data_of(self);
  const Shape extents = ints_from_python(shape, "shape");
  // NumPy's `reshape(6, 1)` would otherwise pass for a copy of shape [6].
  if (PyLong_Check(shape.ptr()) && PyLong_CheckExact(copy.ptr()))
    fail(ErrorKind::DType, "reshape: give the shape as one tuple, and `copy` as True or False");
  const std::optional<bool> copying = optional_bool_from_python(copy);
  if (copying != true && data.is_dense()) return tensor_data_to_python(reshape(data, extents, copying));
  return tensor_data_to_python(without_gil_if_slow(data, [&] { return reshape(data, extents, copying); }));
}

object to_device(handle self, handle device) {
  Device& target = device_from_python(device);
  if (target.owns(*data_of(self).buffer)) return py::reinterpret_borrow<object>(self);
  return tensor_data_to_python(convert_from_python(self, std::nullopt, &target, std::nullopt));
}

object to_array(handle self, handle dtype, handle copy) {
  const TensorData& data = data_of(self);
  const std::optional<bool> copying = optional_bool_from_python(copy);
  const bool visible = data.buffer->host_visible();
  if (!visible && copying == false) fail_needs_copy("the host cannot see this memory");
  object array = to_numpy(data);
  if (!dtype.is_none() && !dtype.equal(object(array.attr("dtype")))) {
    if (copying == false) fail_needs_copy(str(data.dtype, " has to be converted"));
    array = array.attr("astype")(dtype);
  } else if (copying == true && visible) {
    array = array.attr("copy")();
  } else {
    return array;
  }
  count_copy(array.attr("nbytes").cast<int64_t>());
  return array;
}

object item(handle self) {
  const TensorData& data = data_of(self);
  if (data.count() != 1)
    fail(ErrorKind::Shape, "only a tensor of one element is a scalar, not one of shape ", data.shape);
  return to_numpy(data).attr("item")();
}

object length(handle self) {
  const TensorData& data = data_of(self);
  if (data.rank() == 0) fail(ErrorKind::DType, "a tensor of rank 0 has no length");
  return py::int_(data.shape[0]);
}

object iterate(handle self) {
  const py::module_ builtins = py::module_::import("builtins");
  return builtins.attr("map")(self.attr("__getitem__"), builtins.attr("range")(length(self)));
}

// Whether the host can read the bytes with no wait, no copy and no error.
bool is_at_hand(Buffer& buffer) {
  const EventPtr write = buffer.pending_write();
  if (!buffer.host_visible() || (write && !write->done())) return false;
  try {
    buffer.wait_for_write();
    return true;
  } catch (const Error&) {
    return false;
  }
}

object represent(handle self) {
  const TensorData& data = data_of(self);
  std::string text = "TensorData(";
  if (is_at_hand(*data.buffer)) {
    const object format = py::module_::import("numpy").attr("array2string");
    text += format(to_numpy(data), arg("separator") = ", ", arg("prefix") = text).cast<std::string>() + ", ";
  }
  return py::str(str(text, "shape=", std::string(py::repr(ints_to_python(data.shape))),
                     ", dtype=", data.dtype, ", device='", device_of(*data.buffer).name(), "')"));
}

// Through NumPy, which can send the bytes out of band.
object reduce(handle self) {
  const TensorData& data = data_of(self);
  const py::dict keywords(arg("device") = device_of(*data.buffer).name());
  return py::make_tuple(py::module_::import("copyreg").attr("__newobj_ex__"),
                        py::make_tuple(py::type::handle_of(self), py::make_tuple(to_numpy(data)), keywords));
}

void bind_tensor_members() {
  def_property(
      "shape", [](handle self) -> object { return ints_to_python(data_of(self).shape); },
      doc::kTensorDataShape);
  def_property(
      "strides", [](handle self) -> object { return ints_to_python(data_of(self).strides); },
      doc::kTensorDataStrides);
  def_property(
      "offset", [](handle self) -> object { return py::int_(data_of(self).offset); }, doc::kTensorDataOffset);
  def_property(
      "dtype", [](handle self) { return dtype_to_python(data_of(self).dtype); }, doc::kTensorDataDtype);
  def_property(
      "device", [](handle self) { return device_to_python(device_of(*data_of(self).buffer)); },
      doc::kTensorDataDevice);
  def_property("buffer", [](handle self) { return py::cast(data_of(self).buffer); }, doc::kTensorDataBuffer);
  def_property(
      "ndim", [](handle self) -> object { return py::int_(data_of(self).rank()); }, doc::kTensorDataNdim);
  def_property(
      "size", [](handle self) -> object { return py::int_(data_of(self).count()); }, doc::kTensorDataSize);
  def_property(
      "nbytes", [](handle self) -> object { return py::int_(data_of(self).nbytes()); },
      doc::kTensorDataNbytes);

  def_method("numpy", +[](handle self) { return to_numpy(data_of(self)); }, doc::kTensorDataNumpy);
  def_method("item", item, doc::kTensorDataItem);
  def_method(
      "tolist", +[](handle self) { return to_numpy(data_of(self)).attr("tolist")(); },
      doc::kTensorDataTolist);
  def_method("to", to_device, arg("device"), doc::kTensorDataTo);
  def_method("transpose", transpose, arg("axes") = py::none(), doc::kTensorDataTranspose);
  def_method("reshape", reshape_tensor, arg("shape"), arg("copy") = py::none(), doc::kTensorDataReshape);
  def_method("__getitem__", get_item, doc::kTensorDataGetitem);
  def_method("__len__", length);
  def_method("__iter__", iterate);
  def_method("__bool__", +[](handle self) -> object { return py::bool_(item(self)); });
  def_method("__int__", +[](handle self) { return item(self).attr("__int__")(); });
  def_method("__float__", +[](handle self) -> object { return py::float_(item(self)); });
  def_method("__repr__", represent);
  def_method("__reduce__", reduce);
  def_method("__array__", to_array, arg("dtype") = py::none(), arg("copy") = py::none());
  def_method(
      "_dlpack_at_once", +[](handle self) {
        return export_dlpack(data_of(self), py::none(), py::none(), std::nullopt, /*waits=*/false);
      });
  def_method("__dlpack_device__", +[](handle self) -> object { return dlpack_device(data_of(self)); });
  def_method(
      "__dlpack__",
      +[](handle self, handle /*stream*/, handle max_version, handle dl_device, handle copy) {
        return export_dlpack(data_of(self), max_version, dl_device, optional_bool_from_python(copy),
                             /*waits=*/true);
      },
      py::kw_only(), arg("stream") = py::none(), arg("max_version") = py::none(),
      arg("dl_device") = py::none(), arg("copy") = py::none());
}

}  // namespace

const TensorData* as_tensor_data(handle object) {
  return Py_IS_TYPE(object.ptr(), tensor_data_type) ? stored_in(object.ptr()) : nullptr;
}

object tensor_data_to_python(TensorData data) {
  release_left_references();
  TensorDataObject* self = PyObject_New(TensorDataObject, tensor_data_type);
  if (!self) throw py::error_already_set();
  self->weak_references = nullptr;
  new (self->storage) TensorData(std::move(data));
  return py::reinterpret_steal<object>(&self->head);
}

const TensorData& data_of(handle self) {
  const TensorData* data = as_tensor_data(self);
  if (!data) fail(ErrorKind::DType, "expected a TensorData, not ", type_name(self));
  return *data;
}

void bind_tensor_data(py::module_& module) {
  module.attr("TensorData") = make_tensor_data_type();
  bind_tensor_members();
}

}  // namespace mg::bindings

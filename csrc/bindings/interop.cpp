#include "bindings/interop.h"

#include <pybind11/numpy.h>

#include <algorithm>
#include <cstring>

#include "memory/stats.h"
#include "runtime/devices.h"
#include "runtime/transfer.h"

namespace mg::bindings {
namespace {

using NumPy = py::detail::npy_api;

class PythonBuffer final : public Buffer {
 public:
  PythonBuffer(std::byte* address, int64_t size, bool readonly, py::handle owner)
      : Buffer(nullptr, address, size, readonly), owner_(owner.inc_ref().ptr()) {}
  ~PythonBuffer() override { release_reference(owner_); }

  PyObject* owner() const { return owner_; }

 private:
  PyObject* owner_;
};

py::object numpy_attribute(const char* name) { return py::module_::import("numpy").attr(name); }

// The buffer of ours that an array or memoryview came from, if any.
BufferPtr buffer_behind(PyObject* object) {
  while (object) {
    if (const TensorData* data = as_tensor_data(object)) return data->buffer;
    if (PyMemoryView_Check(object)) {
      object = PyMemoryView_GET_BUFFER(object)->obj;
    } else if (NumPy::get().PyArray_Check_(object)) {
      object = py::detail::array_proxy(object)->base;
    } else {
      return as_buffer(object);
    }
  }
  return nullptr;
}

// Memory that went out from a buffer comes back as that buffer, with its pending work, GPU handle or file.
void attach_memory(TensorData& view, void* first, bool readonly, py::handle owner) {
  check_shape(view.shape);
  BufferPtr known = buffer_behind(owner.ptr());
  if (known && known->host_visible() && known->readonly() == readonly) {
    view.offset = static_cast<std::byte*>(first) - known->address();
    const auto [begin, end] = view.byte_range();
    if (begin >= 0 && end <= known->size()) {
      view.buffer = std::move(known);
      return;
    }
  }
  borrow_host_memory(view, first, readonly, owner);
}

std::optional<TensorData> view_of_array(py::handle object) {
  const auto* array = py::detail::array_proxy(object.ptr());
  const std::optional<DType> dtype = dtype_from_numpy(array->descr);
  std::optional<TensorData> view;
  if (!dtype || py::detail::array_descriptor_proxy(array->descr)->byteorder == '>') return view;
  view.emplace();
  view->dtype = *dtype;
  for (int axis = 0; axis < array->nd; ++axis) {
    view->shape.push_back(array->dimensions[axis]);
    view->strides.push_back(array->strides[axis]);
  }
  attach_memory(*view, array->data, !(array->flags & NumPy::NPY_ARRAY_WRITEABLE_), object);
  return view;
}

// The struct module's codes, by dtype. It has none for bfloat16.
constexpr std::array<const char*, kAllDTypes.size()> kFormats = {"?", "b", "h", "i",     "l", "B", "H",
                                                                 "I", "L", "e", nullptr, "f", "d"};

std::optional<DType> dtype_from_format(std::string_view format, int64_t size) {
  if (format.starts_with('@') || format.starts_with('=') || format.starts_with('<')) format.remove_prefix(1);
  if (format.size() != 1) return std::nullopt;
  const auto among = [&](std::string_view codes) { return codes.find(format[0]) != std::string_view::npos; };
  for (const DType dtype : kAllDTypes) {
    const bool same_kind = is_float(dtype)              ? among("efd")
                           : is_signed_integer(dtype)   ? among("bhilqn")
                           : is_unsigned_integer(dtype) ? among("BHILQNc")
                                                        : among("?");
    if (same_kind && itemsize(dtype) == size) return dtype;
  }
  return std::nullopt;
}

// Unlike its exporter, a memoryview stops the memory from being resized or closed.
py::object pin(py::handle object) {
  auto memory = py::reinterpret_steal<py::object>(PyMemoryView_FromObject(object.ptr()));
  if (!memory)
    fail_exchange(str("cannot borrow a ", type_name(object), ": ", py::error_already_set().what()));
  return memory;
}

std::optional<TensorData> view_of_exporter(py::handle object) {
  const py::object memory = pin(object);
  const Py_buffer& source = *PyMemoryView_GET_BUFFER(memory.ptr());
  const std::optional<DType> dtype = dtype_from_format(source.format ? source.format : "B", source.itemsize);
  if (!dtype || source.suboffsets) return std::nullopt;
  TensorData view{nullptr, *dtype, Shape(source.shape, source.shape + source.ndim),
                  Ints(source.strides, source.strides + source.ndim)};
  attach_memory(view, source.buf, source.readonly, memory);
  return view;
}

// Follows a read-only view back to the object that owns the memory.
bool has_writer_behind(PyObject* object) {
  while (object) {
    if (const TensorData* data = as_tensor_data(object)) return may_change(*data->buffer);
    if (const BufferPtr buffer = as_buffer(object)) return may_change(*buffer);
    if (PyMemoryView_Check(object)) {
      if (!PyMemoryView_GET_BUFFER(object)->readonly) return true;
      object = PyMemoryView_GET_BUFFER(object)->obj;
    } else if (NumPy::get().PyArray_Check_(object)) {
      if (py::detail::array_proxy(object)->flags & NumPy::NPY_ARRAY_WRITEABLE_) return true;
      object = py::detail::array_proxy(object)->base;
      // An array that only this view holds, as `np.arange(6).reshape(2, 3)` leaves one, has no writer.
      const bool is_array = object && NumPy::get().PyArray_Check_(object);
      if (is_array && Py_REFCNT(object) == 1 && !py::detail::array_proxy(object)->base) return false;
    } else {
      // A capsule, or the holder of an array interface, does not tell what is behind it.
      return !PyObject_CheckBuffer(object) || !PyMemoryView_GET_BUFFER(pin(object).ptr())->readonly;
    }
  }
  return false;
}

// Calls `numpy.asarray`, turning its complaints into ours.
py::object as_array(py::handle object, const py::object& dtype) {
  try {
    return numpy_attribute("asarray")(object, dtype);
  } catch (const py::error_already_set& error) {
    if (error.matches(PyExc_MemoryError)) fail(ErrorKind::OutOfMemory, std::string(py::str(error.value())));
    const bool bad_value = error.matches(PyExc_ValueError);
    if (!bad_value && !error.matches(PyExc_TypeError) && !error.matches(PyExc_OverflowError)) throw;
    const std::string reason = py::str(error.value());
    fail(bad_value && reason.find("sequence") != std::string::npos ? ErrorKind::Shape : ErrorKind::DType,
         "cannot make a tensor from this ", type_name(object), ": ", reason);
  }
}

bool is_plain_python(py::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()) || PyFloat_CheckExact(object.ptr()) ||
         PyLong_Check(object.ptr());
}

TensorData converted(py::handle object, DType dtype) {
  TensorData result = view_of_array(as_array(object, dtype_to_numpy(dtype))).value();
  count_copy(result.nbytes());
  return result;
}

// For what has no view as it stands. `fresh` says whether the result is already a copy.
TensorData view_through_numpy(py::handle object, std::optional<DType> dtype, bool& fresh) {
  const py::object array = as_array(object, py::none());
  const py::object found = array.attr("dtype");
  const std::optional<DType> own = dtype_from_numpy(found);
  if (!own) {
    fail(ErrorKind::DType, "cannot make a tensor from this ", type_name(object), ": its elements are ",
         std::string(py::str(found)), ", which mpsgraph does not have");
  }
  fresh = true;
  if (is_plain_python(object)) {
    const DType wanted = dtype.value_or(own == DType::Float64 ? DType::Float32 : *own);
    // NumPy checks an integer's range only when it reads the list itself.
    return converted(is_integer(wanted) && wanted != own ? object : py::handle(array), wanted);
  }
  std::optional<TensorData> view = view_of_array(array);
  if (!view) return converted(array, dtype.value_or(*own));
  fresh = false;
  return *std::move(view);
}

}  // namespace

void borrow_host_memory(TensorData& view, void* first, bool readonly, py::handle owner) {
  view.offset = 0;
  const auto [begin, end] = view.byte_range();
  view.offset = -begin;
  view.buffer =
      std::make_shared<PythonBuffer>(static_cast<std::byte*>(first) + begin, end - begin, readonly, owner);
}

bool may_change(const Buffer& buffer) {
  const auto* borrowed = dynamic_cast<const PythonBuffer*>(&buffer);
  return !buffer.readonly() || (borrowed && has_writer_behind(borrowed->owner()));
}

std::optional<TensorData> view_from_python(py::handle object) {
  release_left_references();
  if (const TensorData* data = as_tensor_data(object)) return *data;
  if (NumPy::get().PyArray_Check_(object.ptr())) return view_of_array(object);
  if (is_plain_python(object)) return std::nullopt;
  if (BufferPtr buffer = as_buffer(object)) return TensorData::dense(buffer, DType::UInt8, {buffer->size()});
  // Some NumPy scalars show raw bytes through the buffer protocol.
  if (py::isinstance(object, numpy_attribute("generic"))) return view_of_array(as_array(object, py::none()));
  if (PyCapsule_CheckExact(object.ptr()) || py::hasattr(object, "__dlpack__")) return import_dlpack(object);
  return PyObject_CheckBuffer(object.ptr()) ? view_of_exporter(object) : std::nullopt;
}

BufferPtr bytes_from_python(py::handle object, const char* what) {
  if (BufferPtr buffer = as_buffer(object)) return buffer;
  std::optional<TensorData> view = view_from_python(object);
  if (!view && PyObject_CheckBuffer(object.ptr())) {
    const py::object memory = pin(object);
    const Py_buffer& source = *PyMemoryView_GET_BUFFER(memory.ptr());
    // Writing over references would crash the interpreter.
    if (source.format && std::strchr(source.format, 'O'))
      fail(ErrorKind::DType, what, ": this holds Python objects");
    view = TensorData{nullptr, DType::UInt8, {source.len}, {1}};
    if (!PyBuffer_IsContiguous(&source, 'C')) fail(ErrorKind::Shape, what, ": the memory is not contiguous");
    attach_memory(*view, source.buf, source.readonly, memory);
  }
  if (!view)
    fail(ErrorKind::DType, what, ": expected an object that exposes its memory, not ", type_name(object));
  if (!view->is_dense()) {
    fail(ErrorKind::Shape, what, ": the memory is not contiguous (shape ", view->shape, ", strides ",
         view->strides, ")");
  }
  if (view->nbytes() == view->buffer->size()) return view->buffer;
  if (!view->buffer->host_visible())
    fail(ErrorKind::Unsupported, what, ": this is only a part of a GPU buffer");
  read_on_host(*view);
  return wrap_host(view->address(), view->nbytes(), view->buffer->readonly(), view->buffer);
}

TensorData convert_from_python(py::handle object, std::optional<DType> dtype, Device* device,
                               std::optional<bool> copy) {
  std::optional<TensorData> view = view_from_python(object);
  bool fresh = false;
  if (!view && is_lazily_negated(object)) {
    if (copy == false) fail_needs_copy("PyTorch has yet to negate this tensor's memory");
    view = view_from_python(object.attr("resolve_neg")());
    if (view) count_copy(view->nbytes());
    fresh = view.has_value();
  }
  if (!view) view = view_through_numpy(object, dtype, fresh);
  if (fresh && copy == false) fail_needs_copy(str("this ", type_name(object), " has to be converted"));
  Device& target = device ? *device : device_of(*view->buffer);
  if (dtype && dtype != view->dtype) {
    if (copy == false) fail_needs_copy(str(view->dtype, " has to be converted to ", *dtype));
    view = converted(to_numpy(*view), *dtype);
    fresh = true;
  }
  const bool must_copy = copy == true && !fresh;
  if (!must_copy && target.owns(*view->buffer)) return *std::move(view);
  if (copy != false) {
    return without_gil_if_slow(
        *view, [&] { return must_copy ? copy_to(target, *view) : move_to(target, *view); }, &target);
  }
  TensorData alias = plain_view(*view);
  alias.buffer = without_gil_if_slow(*view, [&] { return alias_on(target, view->buffer); }, &target);
  if (!alias.buffer) fail_needs_copy(str(target.name(), " cannot address this memory"));
  return alias;
}

TensorData read_on_host(const TensorData& data) {
  if (data.buffer->host_visible() && !data.buffer->has_pending_work()) return data;
  const GilRelease release;
  return host_readable(data);
}

py::object to_numpy(const TensorData& data) {
  const TensorData host = read_on_host(data);
  const NumPy& numpy = NumPy::get();
  // Given no address, NumPy would allocate.
  static std::max_align_t nothing;
  void* first = host.buffer->address() ? static_cast<void*>(host.address()) : &nothing;
  auto array = py::reinterpret_steal<py::object>(numpy.PyArray_NewFromDescr_(
      numpy.PyArray_Type_, dtype_to_numpy(host.dtype).release().ptr(), static_cast<int>(host.rank()),
      reinterpret_cast<const Py_intptr_t*>(host.shape.data()),
      reinterpret_cast<const Py_intptr_t*>(host.strides.data()), first,
      host.buffer->readonly() ? 0 : NumPy::NPY_ARRAY_WRITEABLE_, nullptr));
  if (!array || numpy.PyArray_SetBaseObject_(array.ptr(), tensor_data_to_python(host).release().ptr()) != 0) {
    throw py::error_already_set();
  }
  return array;
}

int export_buffer(PyObject* exporter, const TensorData& data, Py_buffer* view, int flags) noexcept {
  const auto asks = [&](int flag) { return (flags & flag) == flag; };
  view->obj = nullptr;
  try {
    const char* format = kFormats[static_cast<size_t>(data.dtype)];
    if (!data.buffer->host_visible())
      fail_exchange("the host cannot see this memory; copy it with .to('cpu')");
    if (asks(PyBUF_WRITABLE) && data.buffer->readonly()) fail_exchange("the memory is read-only");
    if (asks(PyBUF_FORMAT) && !format) fail_exchange("the buffer protocol has no bfloat16; use .numpy()");
    read_on_host(data);
    auto layout = std::make_unique<std::array<Py_ssize_t, 2 * kMaxRank>>();
    *view = {};
    view->buf = data.address();
    view->len = data.nbytes();
    view->itemsize = itemsize(data.dtype);
    view->readonly = data.buffer->readonly();
    view->ndim = static_cast<int>(data.rank());
    view->format = asks(PyBUF_FORMAT) ? const_cast<char*>(format) : nullptr;
    view->shape = layout->data();
    view->strides = layout->data() + kMaxRank;
    std::copy(data.shape.begin(), data.shape.end(), view->shape);
    std::copy(data.strides.begin(), data.strides.end(), view->strides);
    const char order = !asks(PyBUF_STRIDES) || asks(PyBUF_C_CONTIGUOUS) ? 'C'
                       : asks(PyBUF_F_CONTIGUOUS)                       ? 'F'
                       : asks(PyBUF_ANY_CONTIGUOUS)                     ? 'A'
                                                                        : '\0';
    if (order && !PyBuffer_IsContiguous(view, order)) fail_exchange("the tensor is not contiguous");
    if (!asks(PyBUF_STRIDES) || data.rank() == 0) view->strides = nullptr;
    if (!asks(PyBUF_ND) || data.rank() == 0) view->shape = nullptr;
    if (!asks(PyBUF_ND)) view->ndim = 1;
    view->internal = layout.release();
    view->obj = Py_NewRef(exporter);
    return 0;
  } catch (...) {
    set_python_error();
    return -1;
  }
}

void release_exported_buffer(PyObject* /*exporter*/, Py_buffer* view) noexcept {
  delete static_cast<std::array<Py_ssize_t, 2 * kMaxRank>*>(view->internal);
}

}  // namespace mg::bindings

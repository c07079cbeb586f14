// DLPack in both directions, with versioned and unversioned capsules.
#include <algorithm>

#include "bindings/interop.h"
#include "runtime/devices.h"
#include "runtime/transfer.h"

namespace mg::bindings {
namespace {

// The C structures of DLPack 1.0.
enum DLDeviceType : int32_t { kDLCPU = 1, kDLCUDA = 2, kDLCUDAHost = 3, kDLMetal = 8 };
enum DLTypeCode : uint8_t { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLBool = 6 };
constexpr uint64_t kReadOnly = 1;
constexpr uint64_t kIsCopied = 2;

struct DLDevice {
  int32_t type;
  int32_t id;
  bool operator==(const DLDevice&) const = default;
};
struct DLDataType {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
  bool operator==(const DLDataType&) const = default;
};
struct DLTensor {
  void* data;
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t* shape;
  int64_t* strides;  // in elements
  uint64_t byte_offset;
};
struct Unversioned {
  static constexpr const char* kName = "dltensor";
  static constexpr const char* kUsedName = "used_dltensor";
  DLTensor tensor;
  void* context;
  void (*deleter)(Unversioned*);
};
struct Versioned {
  static constexpr const char* kName = "dltensor_versioned";
  static constexpr const char* kUsedName = "used_dltensor_versioned";
  uint32_t major;
  uint32_t minor;
  void* context;
  void (*deleter)(Versioned*);
  uint64_t flags;
  DLTensor tensor;
};

DLDataType to_dlpack(DType dtype) {
  const DLTypeCode code = dtype == DType::Bool       ? kDLBool
                          : dtype == DType::BFloat16 ? kDLBfloat
                          : is_float(dtype)          ? kDLFloat
                          : is_signed_integer(dtype) ? kDLInt
                                                     : kDLUInt;
  return {code, static_cast<uint8_t>(itemsize(dtype) * 8), 1};
}

DLDevice to_dlpack(Device& device) {
  if (device.is_host()) return {kDLCPU, 0};
  const std::string name = device.name();
  if (name == "metal") return {kDLMetal, 0};
  return {kDLCUDA, name == "cuda" ? 0 : std::stoi(name.substr(name.find(':') + 1))};
}

// A capsule's destructor. A consumer takes the tensor over by renaming the capsule.
template <class Managed>
void delete_unless_taken(PyObject* capsule) {
  if (!PyCapsule_IsValid(capsule, Managed::kName)) return;
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName));
  const py::error_scope keep_current_error;
  if (managed->deleter) managed->deleter(managed);
}

template <class Managed>
py::object make_capsule(Managed* managed) {
  PyObject* capsule = PyCapsule_New(managed, Managed::kName, delete_unless_taken<Managed>);
  if (!capsule) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(capsule);
}

std::optional<TensorData> view_of(const DLTensor& tensor, bool readonly, py::handle owner) {
  const auto* dtype = std::find_if(kAllDTypes.begin(), kAllDTypes.end(),
                                   [&](DType candidate) { return to_dlpack(candidate) == tensor.dtype; });
  if (dtype == kAllDTypes.end()) return std::nullopt;
  TensorData view{nullptr, *dtype, Shape(tensor.shape, tensor.shape + std::max(tensor.ndim, 0))};
  check_shape(view.shape);
  view.strides = dense_strides(view.shape, itemsize(*dtype));
  for (size_t axis = 0; tensor.strides && axis < view.rank(); ++axis) {
    if (view.shape[axis] > 1) view.strides[axis] = tensor.strides[axis] * itemsize(*dtype);
  }
  if (!tensor.data && view.count() > 0) fail_exchange("DLPack: the tensor has no memory");
  switch (tensor.device.type) {
    case kDLCPU:
    case kDLCUDAHost:
      borrow_host_memory(view, static_cast<std::byte*>(tensor.data) + tensor.byte_offset, readonly, owner);
      return view;
    case kDLMetal: {
      Device& metal = device_from_python(py::str("metal"));
      if (view.count() == 0) return metal.allocate_tensor(view.dtype, view.shape);
      // A buffer object, not an address: the offset must travel separately.
      view.buffer = metal.import_handle(tensor.data, readonly, share_reference(owner));
      view.offset = static_cast<int64_t>(tensor.byte_offset);
      check_view(view);
      return view;
    }
    case kDLCUDA: {
      Device& cuda = find_device(str("cuda:", tensor.device.id));
      if (view.count() == 0) return cuda.allocate_tensor(view.dtype, view.shape);
      std::byte* first = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
      view.buffer = cuda.import_handle(first, readonly, share_reference(owner));
      view.offset = first - view.buffer->address();
      check_view(view);
      return view;
    }
    default:
      fail(ErrorKind::Unsupported, "DLPack: cannot use memory of device type ", tensor.device.type,
           "; move the tensor to the CPU first");
  }
}

template <class Managed>
std::optional<TensorData> take(py::handle capsule) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::kName));
  bool readonly = false;
  if constexpr (std::is_same_v<Managed, Versioned>) {
    if (managed->major != 1) fail_exchange(str("DLPack: version ", managed->major, " is not known"));
    readonly = managed->flags & kReadOnly;
  }
  // The producer's deleter may take the GIL, so a capsule of our own calls it when that is safe.
  const py::object owner = make_capsule(managed);
  PyCapsule_SetName(capsule.ptr(), Managed::kUsedName);
  return view_of(managed->tensor, readonly, owner);
}

// PyTorch hands over only tensors on its current GPU, so this makes a tensor's own current while it lives.
class TorchDeviceScope {
 public:
  TorchDeviceScope(py::handle producer, py::handle ordinal) {
    const py::object torch = py::module_::import("sys").attr("modules").attr("get")("torch");
    if (torch.is_none() || !py::isinstance(producer, torch.attr("Tensor"))) return;
    const py::object scope = torch.attr("cuda").attr("device")(ordinal);
    scope.attr("__enter__")();
    scope_ = scope;
  }
  TorchDeviceScope(const TorchDeviceScope&) = delete;
  TorchDeviceScope& operator=(const TorchDeviceScope&) = delete;
  ~TorchDeviceScope() {
    if (!scope_) return;
    PyObject* result = PyObject_CallMethod(scope_.ptr(), "__exit__", "OOO", Py_None, Py_None, Py_None);
    if (!result) PyErr_WriteUnraisable(scope_.ptr());
    Py_XDECREF(result);
  }

 private:
  py::object scope_;
};

py::object ask_for_capsule(py::handle producer) {
  try {
    const py::object locate = py::getattr(producer, "__dlpack_device__", py::none());
    const py::object where = locate.is_none() ? locate : locate();
    py::dict options;
    std::optional<TorchDeviceScope> scope;
    if (!where.is_none() && py::int_(kDLCUDA + 0).equal(py::object(where[py::int_(0)]))) {
      // Our CUDA streams wait for the legacy default stream, which DLPack numbers 1.
      options["stream"] = 1;
      scope.emplace(producer, py::object(where[py::int_(1)]));
    }
    try {
      return producer.attr("__dlpack__")(py::arg("max_version") = py::make_tuple(1, 0), **options);
    } catch (const py::error_already_set& error) {
      if (!error.matches(PyExc_TypeError)) throw;
      return producer.attr("__dlpack__")(**options);
    }
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) throw;
    fail_exchange(str("DLPack: this ", type_name(producer),
                      " was not handed over: ", std::string(py::str(error.value()))));
  }
}

// Consumers count strides in elements, and those on Metal take no negative ones.
bool is_expressible(const TensorData& data, DLDevice device) {
  const bool forwards =
      std::all_of(data.strides.begin(), data.strides.end(), [](int64_t stride) { return stride >= 0; });
  return data.is_aligned() && (forwards || device.type != kDLMetal);
}

template <class Managed>
py::object give(const TensorData& data, DLDevice device, uint64_t flags) {
  struct Export {
    Managed managed;
    TensorData data;
  };
  auto exported = std::make_unique<Export>(Export{{}, data});
  for (int64_t& stride : exported->data.strides) stride /= itemsize(data.dtype);
  Managed& managed = exported->managed;
  managed.tensor = {data.address(),
                    device,
                    static_cast<int32_t>(data.rank()),
                    to_dlpack(data.dtype),
                    exported->data.shape.data(),
                    exported->data.strides.data(),
                    0};
  if (device.type == kDLMetal) {
    const NativeHandle handle = data.buffer->native_handle();
    managed.tensor.data = handle.object;
    managed.tensor.byte_offset = handle.offset + data.offset;
  }
  managed.context = exported.get();
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->context); };
  if constexpr (std::is_same_v<Managed, Versioned>) {
    managed.major = 1;
    managed.flags = flags;
  }
  py::object capsule = make_capsule(&managed);
  std::ignore = exported.release();
  return capsule;
}

}  // namespace

bool is_lazily_negated(py::handle object) {
  return py::hasattr(object, "resolve_neg") && object.attr("is_neg")().is(py::handle(Py_True));
}

std::optional<TensorData> import_dlpack(py::handle object) {
  if (is_lazily_negated(object)) return std::nullopt;
  const py::object capsule = PyCapsule_CheckExact(object.ptr()) ? py::reinterpret_borrow<py::object>(object)
                                                                : ask_for_capsule(object);
  if (PyCapsule_IsValid(capsule.ptr(), Versioned::kName)) return take<Versioned>(capsule);
  if (PyCapsule_IsValid(capsule.ptr(), Unversioned::kName)) return take<Unversioned>(capsule);
  fail_exchange("DLPack: this is not a tensor's capsule, or it has been used already");
}

py::object export_dlpack(const TensorData& data, py::handle max_version, py::handle dl_device,
                         std::optional<bool> copy, bool waits) {
  Device& home = device_of(*data.buffer);
  Device* target = &home;
  if (!dl_device.is_none()) {
    const Ints asked = ints_from_python(dl_device, "dl_device");
    const DLDevice own = to_dlpack(home);
    if (asked == Ints{kDLCPU, 0}) {
      target = &cpu_device();
    } else if (asked != Ints{own.type, own.id}) {
      fail_exchange(str("DLPack: cannot hand a tensor on ", home.name(), " to device ", asked));
    }
  }
  const DLDevice device = to_dlpack(*target);
  const Ints version = max_version.is_none() ? Ints{} : ints_from_python(max_version, "max_version");
  const bool versioned = !version.empty() && version[0] >= 1;

  const bool shareable = is_expressible(data, device) && (target == &home || data.buffer->host_visible());
  if (!shareable && copy == false)
    fail_exchange("DLPack: copy=False, but this tensor cannot be shared as it is");
  const bool copied = !shareable || copy == true;
  const TensorData shared = without_gil_if_slow(data, [&] {
    // Finished data is ready on whichever stream the consumer uses.
    if (waits) data.buffer->wait_for_write();
    return copied ? copy_to(*target, data) : data;
  });
  const bool readonly = shared.buffer->readonly();
  if (versioned)
    return give<Versioned>(shared, device, (readonly ? kReadOnly : 0) | (copied ? kIsCopied : 0));
  if (readonly) fail_exchange("DLPack: read-only memory needs max_version=(1, 0) or later, or copy=True");
  return give<Unversioned>(shared, device, 0);
}

py::tuple dlpack_device(const TensorData& data) {
  const DLDevice device = to_dlpack(device_of(*data.buffer));
  return py::make_tuple(device.type, device.id);
}

}  // namespace mg::bindings

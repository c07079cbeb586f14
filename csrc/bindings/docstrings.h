// Written by scripts/generate from python/mpsgraph/_core.pyi. Do not edit.
// clang-format off
#pragma once

namespace mg::bindings::doc {

inline constexpr const char* kError =
    "The base of every error that mpsgraph raises.";
inline constexpr const char* kShapeError =
    "A shape, an axis or a layout does not fit.";
inline constexpr const char* kDTypeError =
    "A dtype or the Python type of an argument does not fit, or an option is unknown.";
inline constexpr const char* kBoundsError =
    "An index or a view is out of range. Every device checks indices.";
inline constexpr const char* kFormatError =
    "A file or text is missing, damaged or of an unknown kind.";
inline constexpr const char* kUnsupportedError =
    "The importer or the device cannot do this. The message lists all that it lacks for the model.";
inline constexpr const char* kOutOfMemoryError =
    "Memory could not be allocated.";
inline constexpr const char* kDeviceError =
    "A device is absent or has failed.";
inline constexpr const char* kCopyError =
    "A copy was forbidden, but is needed.";
inline constexpr const char* kExchangeError =
    "Memory cannot be shared in the way that was asked for.";
inline constexpr const char* kDType =
    "The type of a tensor's elements. NumPy takes one wherever it takes a dtype of its own.";
inline constexpr const char* kDTypeName =
    "The name as NumPy spells it, such as `float32`. `str(dtype)` gives MLIR's, such as `f32`.";
inline constexpr const char* kDTypeItemsize =
    "The bytes in one element.";
inline constexpr const char* kDTypeDtype =
    "The NumPy dtype. For bfloat16 it comes from `ml_dtypes`.";
inline constexpr const char* kDtype =
    "The `DType` for a NumPy dtype, a name such as `float32`, or an MLIR name such as `f32`.";
inline constexpr const char* kDevice =
    "A place to run: `metal`, `cuda`, `cuda:1` or `cpu`. None stands for the default device.\n"
    "\n"
    "If this machine lacks the device, a `DeviceError` says why.";
inline constexpr const char* kDeviceName =
    "The name that selects this device. A device compares equal to its name.";
inline constexpr const char* kDeviceDescription =
    "The hardware, in words.";
inline constexpr const char* kDeviceCommandBuffer =
    "A new `CommandBuffer`.\n"
    "\n"
    "With `metal4` it takes reshapes only, and needs macOS 27 and a Metal 4 GPU. Devices other than Metal\n"
    "ignore the flag.";
inline constexpr const char* kDevices =
    "The devices of this machine, best first.";
inline constexpr const char* kDefaultDevice =
    "The device that `MPSGRAPH_DEVICE` names, or else the best one.";
inline constexpr const char* kStats =
    "A dict of counters for the whole process.\n"
    "\n"
    "- `bytes_copied`: the bytes of all counted copies since it started.\n"
    "- `bytes_allocated`: the bytes in live buffers.\n"
    "- `bytes_pooled`: the freed host memory that is kept for reuse.\n"
    "- `compilations`: how often it has called a GPU's compiler (MPSGraph's, Metal's or NVRTC).\n"
    "- `small_feed_bytes`: the bytes of feeds under one page that Metal has copied in place of sharing them.";
inline constexpr const char* kBuffer =
    "A run of bytes on a device. A new one is zeroed; on Metal it is a shared `MTLBuffer`.";
inline constexpr const char* kBufferWrap =
    "Borrows an object's contiguous memory, and keeps the object alive. It never copies.";
inline constexpr const char* kBufferFromAddress =
    "Borrows the host memory at an address, and keeps `owner` alive. It never copies.";
inline constexpr const char* kBufferNbytes =
    "The size in bytes, which `len(buffer)` gives too.";
inline constexpr const char* kBufferDevice =
    "The device that holds the memory.";
inline constexpr const char* kBufferHostVisible =
    "Whether the CPU can read the memory where it is, as `memoryview(buffer)` needs.";
inline constexpr const char* kBufferReadonly =
    "Whether writing is forbidden, through every view and export.";
inline constexpr const char* kTensorData =
    "A strided view of a `Buffer`, made from a NumPy array, DLPack, the buffer protocol or lists.\n"
    "\n"
    "It borrows the memory if it can, and otherwise copies. `copy=True` always copies, and `copy=False` raises\n"
    "instead of copying.";
inline constexpr const char* kTensorDataEmpty =
    "A new dense tensor whose elements are not initialised.";
inline constexpr const char* kTensorDataZeros =
    "A new dense tensor of zeros.";
inline constexpr const char* kTensorDataFromBytes =
    "A new tensor that holds a copy of row-major bytes.";
inline constexpr const char* kTensorDataFromBuffer =
    "A view of a buffer. `offset` and `strides` are in bytes; `row_bytes` is the stride of axis -2.";
inline constexpr const char* kTensorDataFromMatrix =
    "A view of a buffer that is laid out as an `MPSMatrix`.\n"
    "\n"
    "Several `matrices` make a leading axis. A higher `rank` adds leading axes of extent 1.";
inline constexpr const char* kTensorDataFromVector =
    "A view of a buffer that is laid out as an `MPSVector`.\n"
    "\n"
    "Several `vectors` make a leading axis. A higher `rank` adds leading axes of extent 1.";
inline constexpr const char* kTensorDataFromImages =
    "Copies HWC arrays or Pillow images into one NHWC batch.\n"
    "\n"
    "`dtype` is float32 by default. When it is a float, uint8 and uint16 pixels are scaled to run from 0 to\n"
    "1.";
inline constexpr const char* kTensorDataShape =
    "The extent of each axis.";
inline constexpr const char* kTensorDataStrides =
    "The distance between neighbours along each axis, in bytes.";
inline constexpr const char* kTensorDataOffset =
    "Where the first element lies in `buffer`, in bytes.";
inline constexpr const char* kTensorDataDtype =
    "The type of the elements.";
inline constexpr const char* kTensorDataDevice =
    "The device that holds the memory.";
inline constexpr const char* kTensorDataBuffer =
    "The `Buffer` that this is a view of.";
inline constexpr const char* kTensorDataNdim =
    "The number of axes.";
inline constexpr const char* kTensorDataSize =
    "The number of elements.";
inline constexpr const char* kTensorDataNbytes =
    "The bytes in all the elements, without padding.";
inline constexpr const char* kTensorDataNumpy =
    "Waits for pending writes, then gives a NumPy view if the CPU can see the memory, else a copy.";
inline constexpr const char* kTensorDataItem =
    "The only element, as a Python scalar.";
inline constexpr const char* kTensorDataTolist =
    "The elements, as nested lists.";
inline constexpr const char* kTensorDataTo =
    "The tensor on a device: a view if that device can address the memory, else a copy.";
inline constexpr const char* kTensorDataTranspose =
    "A view with the axes in this order, or by default reversed.";
inline constexpr const char* kTensorDataReshape =
    "A view if strides can express the shape, else a copy. One extent may be -1.\n"
    "\n"
    "`copy=True` always copies, and `copy=False` raises instead of copying.";
inline constexpr const char* kTensorDataGetitem =
    "A view that is chosen by integers, slices, `...` and None, as in NumPy.";
inline constexpr const char* kFromDlpack =
    "A `TensorData` that shares the memory of another library's tensor. The options are `TensorData`'s.";
inline constexpr const char* kComputeEncoder =
    "Takes the reshapes of an `NDArrayIdentity` for its command buffer, until that is committed.";
inline constexpr const char* kCommandBuffer =
    "Runs and reshapes that go to a device together, and run in order once they are committed.\n"
    "\n"
    "`Device.command_buffer` makes one. At the end of a `with` block it commits and waits; an exception inside\n"
    "the block discards the work.";
inline constexpr const char* kCommandBufferDevice =
    "The device that runs the work.";
inline constexpr const char* kCommandBufferComputeEncoder =
    "A `ComputeEncoder`, to pass to `NDArrayIdentity.reshape` as `encoder`.";
inline constexpr const char* kCommandBufferCommit =
    "Starts the work. Its errors come from `wait`.";
inline constexpr const char* kCommandBufferWait =
    "Waits for committed work, and raises its first error.";
inline constexpr const char* kNDArrayIdentity =
    "Reshapes as Apple's `MPSNDArrayIdentity` does, on any device.";
inline constexpr const char* kNDArrayIdentityDevice =
    "The device that reshapes.";
inline constexpr const char* kNDArrayIdentityReshape =
    "Gives `source` another shape. `dimension_sizes` is the shape with its innermost axis first.\n"
    "\n"
    "Without `out` it never copies: the result is a view if the source is C-contiguous or only axes of\n"
    "extent 1 change, and otherwise None.\n"
    "\n"
    "With `out` it copies into that, and returns it. `out` may have any strides, but may not overlap the\n"
    "source. The copy is added to the command buffer or encoder if there is one, and is otherwise made at\n"
    "once.";
inline constexpr const char* kExecutableDevice =
    "The device that it was compiled for.";
inline constexpr const char* kExecutableRun =
    "Runs on a dict of arrays, and returns a dict of finished `TensorData`.\n"
    "\n"
    "`out` maps the names of any outputs to arrays that receive them.";
inline constexpr const char* kExecutableEncode =
    "Adds a run to a command buffer, and returns its results as `run` does.\n"
    "\n"
    "They can be fed to later work at once, and read after the commit. The feeds and `out` are borrowed\n"
    "until the work ends.";
inline constexpr const char* kExecutableCall =
    "Runs on inputs by position or by name. Returns a tensor, a list or a dict, as was compiled.";

}  // namespace mg::bindings::doc

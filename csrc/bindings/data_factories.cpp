// The other ways to make a `TensorData`: its static methods, and `from_dlpack`.
#include "bindings/docstrings.h"
#include "bindings/interop.h"
#include "memory/stats.h"
#include "runtime/transfer.h"

namespace mg::bindings {
namespace {

using py::arg;
using py::handle;
using py::object;

template <class Function, class... Extra>
void def_static(handle type, const char* name, Function* function, const Extra&... extra) {
  type.attr(name) = py::staticmethod(py::cpp_function(function, py::name(name), py::scope(type), extra...));
}

template <bool kZeroed>
object allocate_tensor(handle shape, handle dtype, handle device) {
  const Shape extents = ints_from_python(shape, "shape");
  const DType type = dtype_from_python(dtype);
  Device& target = device_from_python(device);
  return tensor_data_to_python([&] {
    const GilRelease release;
    return kZeroed ? zeros(target, type, extents) : target.allocate_tensor(type, extents);
  }());
}

object tensor_from_bytes(handle data, handle shape, handle dtype, handle device) {
  const BufferPtr buffer = bytes_from_python(data, "from_bytes");
  const TensorData bytes = read_on_host(TensorData::dense(buffer, DType::UInt8, {buffer->size()}));
  const Shape extents = ints_from_python(shape, "shape");
  const DType type = dtype_from_python(dtype);
  Device& target = device_from_python(device);
  return tensor_data_to_python(without_gil_if_slow(
      bytes,
      [&] {
        return from_bytes(target, {bytes.address(), static_cast<size_t>(buffer->size())}, type, extents);
      },
      &target));
}

object tensor_from_buffer(handle buffer, handle shape, handle dtype, handle offset, handle row_bytes,
                          handle strides) {
  return tensor_data_to_python(from_buffer(
      bytes_from_python(buffer, "from_buffer"), dtype_from_python(dtype), ints_from_python(shape, "shape"),
      int_from_python(offset, "offset"), optional_int_from_python(row_bytes, "row_bytes"),
      strides.is_none() ? std::nullopt : std::optional(ints_from_python(strides, "strides"))));
}

object tensor_from_matrix(handle buffer, handle rows, handle columns, handle dtype, handle row_bytes,
                          handle matrices, handle matrix_bytes, handle rank) {
  const MatrixLayout layout{int_from_python(rows, "rows"),
                            int_from_python(columns, "columns"),
                            optional_int_from_python(row_bytes, "row_bytes"),
                            int_from_python(matrices, "matrices"),
                            optional_int_from_python(matrix_bytes, "matrix_bytes"),
                            optional_int_from_python(rank, "rank")};
  return tensor_data_to_python(
      from_matrix(bytes_from_python(buffer, "from_matrix"), dtype_from_python(dtype), layout));
}

object tensor_from_vector(handle buffer, handle length, handle dtype, handle vectors, handle vector_bytes,
                          handle rank) {
  const VectorLayout layout{int_from_python(length, "length"), int_from_python(vectors, "vectors"),
                            optional_int_from_python(vector_bytes, "vector_bytes"),
                            optional_int_from_python(rank, "rank")};
  return tensor_data_to_python(
      from_vector(bytes_from_python(buffer, "from_vector"), dtype_from_python(dtype), layout));
}

object tensor_from_images(handle images, handle dtype, handle device) {
  return py::module_::import("mpsgraph._images").attr("from_images")(images, dtype, device);
}

// None if the device has no image type of its own.
object through_native_images(handle pixels, handle device) {
  const TensorData& batch = data_of(pixels);
  Device& target = device_from_python(device);
  std::optional<TensorData> result = [&] {
    const GilRelease release;  // however small the images, a GPU is waited for
    return target.from_images(batch);
  }();
  if (!result) return py::none();
  count_copy(result->nbytes());
  return tensor_data_to_python(*std::move(result));
}

object from_dlpack(handle source, handle device, handle copy) {
  if (!PyCapsule_CheckExact(source.ptr()) && !py::hasattr(source, "__dlpack__")) {
    fail(ErrorKind::DType, "from_dlpack: a ", type_name(source), " has no __dlpack__");
  }
  std::optional<TensorData> view = view_from_python(source);
  if (!view && !is_lazily_negated(source))
    fail(ErrorKind::DType, "from_dlpack: mpsgraph does not have the dtype of this ", type_name(source));
  const object shared =
      view ? tensor_data_to_python(*std::move(view)) : py::reinterpret_borrow<object>(source);
  return tensor_data_to_python(
      convert_from_python(shared, std::nullopt, optional_device(device), optional_bool_from_python(copy)));
}

}  // namespace

void bind_tensor_factories(py::module_& module) {
  const object type = module.attr("TensorData");
  const py::none none;
  def_static(type, "empty", allocate_tensor<false>, arg("shape"), arg("dtype"), arg("device") = none,
             doc::kTensorDataEmpty);
  def_static(type, "zeros", allocate_tensor<true>, arg("shape"), arg("dtype"), arg("device") = none,
             doc::kTensorDataZeros);
  def_static(type, "from_bytes", tensor_from_bytes, arg("data"), arg("shape"), arg("dtype"),
             arg("device") = none, doc::kTensorDataFromBytes);
  def_static(type, "from_buffer", tensor_from_buffer, arg("buffer"), arg("shape"), arg("dtype"),
             py::kw_only(), arg("offset") = 0, arg("row_bytes") = none, arg("strides") = none,
             doc::kTensorDataFromBuffer);
  def_static(type, "from_matrix", tensor_from_matrix, arg("buffer"), arg("rows"), arg("columns"),
             arg("dtype"), py::kw_only(), arg("row_bytes") = none, arg("matrices") = 1,
             arg("matrix_bytes") = none, arg("rank") = none, doc::kTensorDataFromMatrix);
  def_static(type, "from_vector", tensor_from_vector, arg("buffer"), arg("length"), arg("dtype"),
             py::kw_only(), arg("vectors") = 1, arg("vector_bytes") = none, arg("rank") = none,
             doc::kTensorDataFromVector);
  def_static(type, "from_images", tensor_from_images, arg("images"),
             arg("dtype") = dtype_to_python(DType::Float32), arg("device") = none,
             doc::kTensorDataFromImages);
  module.def("from_dlpack", from_dlpack, arg("obj"), py::kw_only(), arg("device") = none, arg("copy") = none,
             doc::kFromDlpack);
  module.def("count_copy", count_copy);
  module.def("through_native_images", through_native_images);
}

}  // namespace mg::bindings

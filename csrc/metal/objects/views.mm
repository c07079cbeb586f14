#include "metal/objects/views.h"

#include <algorithm>
#include <numeric>

#include "ir/block_formats.h"
#include "metal/objects/buffers.h"
#include "metal/workarounds/workarounds.h"

namespace mg::metal {
namespace {

constexpr const char* kTensorData = "an MPSGraphTensorData";

// How many elements lie from the view's first to its last.
int64_t span_of(const TensorData& view) {
  const auto [first, end] = view.byte_range();
  return (end - first) / itemsize(view.dtype);
}

// In elements. A unit axis gets the stride that it would have if it were packed against the next.
Ints element_strides(const TensorData& view) {
  Ints strides(view.rank(), 1);
  int64_t packed = 1;
  for (size_t axis = view.rank(); axis-- > 0;) {
    strides[axis] = view.shape[axis] == 1 ? packed : view.strides[axis] / itemsize(view.dtype);
    packed = strides[axis] * view.shape[axis];
  }
  return strides;
}

MPSNDArray* packed_array(const TensorData& view, const Shape& shape, MPSDataType type) {
  MPSNDArrayDescriptor* descriptor = [MPSNDArrayDescriptor descriptorWithDataType:type shape:to_mps(shape)];
  descriptor.preferPackedRows = YES;  // or MPS would choose a row pitch of its own
  return made([[MPSNDArray alloc] initWithBuffer:buffer_of(view).object()
                                          offset:offset_in_object(view)
                                      descriptor:descriptor],
              "an MPSNDArray");
}

MPSGraphTensorData* packed_data(const TensorData& view, const Shape& shape, MPSDataType type) {
  if (offset_in_object(view) != 0) return to_tensor_data(packed_array(view, shape, type));
  return made([[MPSGraphTensorData alloc] initWithMTLBuffer:buffer_of(view).object()
                                                      shape:to_mps(shape)
                                                   dataType:type],
              kTensorData);
}

// Axis i of the array is axis `axes[i]` of the result.
MPSNDArray* restore_axes(MPSNDArray* array, Ints axes) {
  if (std::is_sorted(axes.begin(), axes.end())) return array;
  MPSNDArrayDescriptor* descriptor = made([array descriptor], "an MPSNDArrayDescriptor");
  const auto last = static_cast<int64_t>(axes.size()) - 1;  // descriptors count from the innermost axis
  for (int64_t i = 0; i <= last; ++i) {
    while (axes[i] != i) {
      const int64_t home = axes[i];
      [descriptor transposeDimension:last - i withDimension:last - home];
      std::swap(axes[i], axes[home]);
    }
  }
  return made([array arrayViewWithDescriptor:descriptor], "a transposed MPSNDArray");
}

// A strided view takes only strides that fall from left to right and end in 1.
MPSNDArray* strided_array(const TensorData& view) {
  const Ints strides = element_strides(view);
  Ints axes(view.rank(), 0);
  std::iota(axes.begin(), axes.end(), 0);
  std::sort(axes.begin(), axes.end(),
            [&](int64_t a, int64_t b) { return std::pair(strides[b], a) < std::pair(strides[a], b); });
  Shape shape;
  Ints falling;
  for (const int64_t axis : axes) {
    shape.push_back(view.shape[axis]);
    falling.push_back(strides[axis]);
  }
  Shape extended = shape;
  if (falling.back() != 1) {
    extended.push_back(1);
    falling.push_back(1);
  }
  MPSNDArray* storage = packed_array(view, {span_of(view)}, to_mps(view.dtype));
  MPSNDArray* array = made([storage arrayViewWithShape:to_numbers(extended) strides:to_numbers(falling)],
                           "a strided MPSNDArray");
  if (extended != shape) {
    MPSNDArrayIdentity* identity = [[MPSNDArrayIdentity alloc] initWithDevice:array.device];
    array = made([identity reshapeWithCommandBuffer:nil
                                        sourceArray:array
                                              shape:to_numbers(shape)
                                   destinationArray:nil],
                 "a reshaped MPSNDArray");
  }
  return restore_axes(array, axes);
}

// Nil unless only the rows are padded, from the start of a buffer that has room for the last row's padding.
MPSGraphTensorData* with_row_bytes(const TensorData& view) {
  if (view.rank() == 0 || offset_in_object(view) != 0) return nil;
  const Ints strides = element_strides(view);
  Shape padded = view.shape;
  for (size_t axis = 0; axis + 1 < view.rank(); ++axis) {
    if (view.shape[axis] > 1) padded.back() = strides[axis];
  }
  const Ints expected = dense_strides(padded);
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] > 1 && strides[axis] != expected[axis]) return nil;
  }
  id<MTLBuffer> buffer = buffer_of(view).object();
  const int64_t item = itemsize(view.dtype);
  if (!fits_array(element_count(padded), view.dtype) ||
      element_count(padded) * item > static_cast<int64_t>(buffer.length)) {
    return nil;
  }
  return made([[MPSGraphTensorData alloc] initWithMTLBuffer:buffer
                                                      shape:to_mps(view.shape)
                                                   dataType:to_mps(view.dtype)
                                                   rowBytes:padded.back() * item],
              kTensorData);
}

// The extent and the stride in bytes of an axis counted from the innermost, which may be beyond the rank.
std::pair<NSUInteger, NSUInteger> from_innermost(const TensorData& view, size_t dimension) {
  TensorData padded = view;
  while (padded.rank() <= dimension) {
    padded.shape.insert(padded.shape.begin(), 1);
    padded.strides.insert(padded.strides.begin(), 0);
  }
  const size_t axis = padded.rank() - 1 - dimension;
  return {padded.shape[axis], element_strides(padded)[axis] * itemsize(view.dtype)};
}

MPSGraphTensorData* through_matrix(const TensorData& view, std::optional<size_t> rank) {
  const auto [rows, row_bytes] = from_innermost(view, 1);
  const auto [matrices, matrix_bytes] = from_innermost(view, 2);
  if (matrix_bytes % row_bytes != 0 || matrix_bytes < rows * row_bytes) return nil;
  MPSMatrixDescriptor* descriptor = [MPSMatrixDescriptor matrixDescriptorWithRows:rows
                                                                          columns:view.shape.back()
                                                                         matrices:matrices
                                                                         rowBytes:row_bytes
                                                                      matrixBytes:matrix_bytes
                                                                         dataType:to_mps(view.dtype)];
  MPSMatrix* matrix = [[MPSMatrix alloc] initWithBuffer:buffer_of(view).object()
                                                 offset:offset_in_object(view)
                                             descriptor:descriptor];
  return to_tensor_data(made(matrix, "an MPSMatrix"), rank);
}

MPSGraphTensorData* through_vector(const TensorData& view, std::optional<size_t> rank) {
  const auto [vectors, vector_bytes] = from_innermost(view, 1);
  MPSVectorDescriptor* descriptor = [MPSVectorDescriptor vectorDescriptorWithLength:view.shape.back()
                                                                            vectors:vectors
                                                                        vectorBytes:vector_bytes
                                                                           dataType:to_mps(view.dtype)];
  MPSVector* vector = [[MPSVector alloc] initWithBuffer:buffer_of(view).object()
                                                 offset:offset_in_object(view)
                                             descriptor:descriptor];
  return to_tensor_data(made(vector, "an MPSVector"), rank);
}

}  // namespace

bool is_expressible(const TensorData& view) {
  if (view.dtype == DType::Float64 || view.count() == 0 || !view.is_aligned()) return false;
  if (offset_in_object(view) % itemsize(view.dtype) != 0) return false;
  if (view.is_dense()) return fits_array(view.count(), view.dtype);
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] <= 0) return false;
  }
  return view.rank() < kMaxRank && fits_array(span_of(view), view.dtype) && !may_overlap_itself(view);
}

MPSNDArray* to_array(const TensorData& view) {
  return view.is_dense() ? packed_array(view, view.shape, to_mps(view.dtype)) : strided_array(view);
}

MPSGraphTensorData* to_tensor_data(MPSNDArray* array) {
  return made([[MPSGraphTensorData alloc] initWithMPSNDArray:array], kTensorData);
}

MPSGraphTensorData* to_tensor_data(const TensorData& view) {
  if (const auto* own = dynamic_cast<const MetalView*>(view.native.get()); own && own->aliases()) {
    return own->data();
  }
  return view.is_dense() ? packed_data(view, view.shape, to_mps(view.dtype)) : to_tensor_data(to_array(view));
}

std::shared_ptr<NativeView> make_code_view(const TensorData& bytes, std::string_view format) {
  const Shape shape{bytes.shape[0], block_format(format).elements_in(bytes.shape[1])};
  return std::make_shared<MetalView>(packed_data(bytes, shape, code_type(format)), true);
}

NSArray<MPSGraphTensorData*>* bind_all(std::span<const TensorData> views) {
  NSMutableArray<MPSGraphTensorData*>* bound = [NSMutableArray arrayWithCapacity:views.size()];
  for (const TensorData& view : views) [bound addObject:to_tensor_data(view)];
  return bound;
}

MPSGraphTensorData* to_tensor_data(MPSMatrix* matrix, std::optional<size_t> rank) {
  return made(rank ? [[MPSGraphTensorData alloc] initWithMPSMatrix:matrix rank:*rank]
                   : [[MPSGraphTensorData alloc] initWithMPSMatrix:matrix],
              kTensorData);
}

MPSGraphTensorData* to_tensor_data(MPSVector* vector, std::optional<size_t> rank) {
  return made(rank ? [[MPSGraphTensorData alloc] initWithMPSVector:vector rank:*rank]
                   : [[MPSGraphTensorData alloc] initWithMPSVector:vector],
              kTensorData);
}

std::shared_ptr<NativeView> make_native_view(const TensorData& view, ViewForm form) {
  if (!is_expressible(view)) return nullptr;
  if (form == ViewForm::Buffer || form == ViewForm::RowBytes) {
    MPSGraphTensorData* data = form == ViewForm::RowBytes ? with_row_bytes(view) : nil;
    return std::make_shared<MetalView>(data ? data : to_tensor_data(view), true);
  }
  std::optional<size_t> rank;
  if (form == ViewForm::MatrixWithRank || form == ViewForm::VectorWithRank) rank = view.rank();
  const bool is_matrix = form == ViewForm::Matrix || form == ViewForm::MatrixWithRank;
  MPSGraphTensorData* data = is_matrix ? through_matrix(view, rank) : through_vector(view, rank);
  return data ? std::make_shared<MetalView>(data, false) : nullptr;
}

}  // namespace mg::metal

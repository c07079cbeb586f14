#include "metal/objects/tensors.h"

#include <vector>

#include "metal/objects/buffers.h"

#define MG_SINCE_MACOS_26 __attribute__((availability(macos, introduced = 26.0)))

namespace mg::metal {
namespace {

#if __MAC_OS_X_VERSION_MAX_ALLOWED >= 260000
MG_SINCE_MACOS_26 DType dtype_of(id<MTLTensor> tensor) {
  switch (tensor.dataType) {
    case MTLTensorDataTypeFloat32:
      return DType::Float32;
    case MTLTensorDataTypeFloat16:
      return DType::Float16;
    case MTLTensorDataTypeBFloat16:
      return DType::BFloat16;
    case MTLTensorDataTypeInt8:
      return DType::Int8;
    case MTLTensorDataTypeUInt8:
      return DType::UInt8;
    case MTLTensorDataTypeInt16:
      return DType::Int16;
    case MTLTensorDataTypeUInt16:
      return DType::UInt16;
    case MTLTensorDataTypeInt32:
      return DType::Int32;
    case MTLTensorDataTypeUInt32:
      return DType::UInt32;
    default:
      fail(ErrorKind::DType, "there is no dtype for MTLTensorDataType ", int64_t{tensor.dataType});
  }
}

// Metal's extents and strides start at the innermost axis, and its strides count elements.
MG_SINCE_MACOS_26 Ints from_extents(MTLTensorExtents* extents, int64_t unit = 1) {
  Ints values;
  for (NSUInteger i = extents.rank; i-- > 0;) values.push_back([extents extentAtDimensionIndex:i] * unit);
  return values;
}

MG_SINCE_MACOS_26 MTLTensorExtents* to_extents(const Ints& values) {
  std::vector<NSInteger> reversed;
  for (size_t i = values.size(); i-- > 0;) reversed.push_back(values[i]);
  return made([[MTLTensorExtents alloc] initWithRank:reversed.size() values:reversed.data()],
              "tensor extents");
}

MG_SINCE_MACOS_26 MTLTensorDescriptor* describe_floats(const Shape& shape) {
  MTLTensorDescriptor* descriptor = [MTLTensorDescriptor new];
  descriptor.dimensions = to_extents(shape);
  descriptor.dataType = MTLTensorDataTypeFloat32;
  descriptor.usage = MTLTensorUsageMachineLearning | MTLTensorUsageCompute;
  return descriptor;
}

MG_SINCE_MACOS_26 id<MTLTensor> allocate_floats(id<MTLDevice> device, const Shape& shape) {
  return made([device newTensorWithDescriptor:describe_floats(shape) error:nil], "an MTLTensor");
}

MG_SINCE_MACOS_26 MPSGraphTensorData* data_of(id<MTLTensor> tensor) {
  if (!(tensor.usage & MTLTensorUsageMachineLearning)) return nil;
  return made([[MPSGraphTensorData alloc] initWithMTLTensor:tensor], "an MPSGraphTensorData");
}
#endif

}  // namespace

std::optional<TensorLayout> layout_of_tensor([[maybe_unused]] id object) {
#if __MAC_OS_X_VERSION_MAX_ALLOWED >= 260000
  if (@available(macOS 26.0, *)) {
    if (![object conformsToProtocol:@protocol(MTLTensor)]) return std::nullopt;
    id<MTLTensor> tensor = object;
    const DType dtype = dtype_of(tensor);
    return TensorLayout{dtype,
                        from_extents(tensor.dimensions),
                        tensor.buffer,
                        from_extents(tensor.strides, itemsize(dtype)),
                        static_cast<int64_t>(tensor.bufferOffset),
                        data_of(tensor)};
  }
#endif
  return std::nullopt;
}

bool tensor_data_starts_innermost([[maybe_unused]] id<MTLDevice> device) {
#if __MAC_OS_X_VERSION_MAX_ALLOWED >= 260000
  if (@available(macOS 26.0, *)) {
    const Shape shape{2, 16};
    return from_numbers(data_of(allocate_floats(device, shape)).shape) != shape;
  }
#endif
  return false;
}

id new_tensor([[maybe_unused]] const TensorData& view, [[maybe_unused]] bool over_buffer) {
#if __MAC_OS_X_VERSION_MAX_ALLOWED >= 260000
  if (@available(macOS 26.0, *)) {
    id<MTLBuffer> buffer = buffer_of(view).object();
    const Ints strides = dense_strides(view.shape);
    if (over_buffer) {
      MTLTensorDescriptor* descriptor = describe_floats(view.shape);
      descriptor.strides = to_extents(strides);
      return made([buffer newTensorWithDescriptor:descriptor offset:0 error:nil], "an MTLTensor");
    }
    id<MTLTensor> tensor = allocate_floats(buffer.device, view.shape);
    [tensor replaceSliceOrigin:to_extents(Ints(view.rank(), 0))
               sliceDimensions:to_extents(view.shape)
                     withBytes:view.address()
                       strides:to_extents(strides)];
    return tensor;
  }
#endif
  fail(ErrorKind::Unsupported, "MTLTensors need macOS 26, and a build made with its SDK");
}

}  // namespace mg::metal

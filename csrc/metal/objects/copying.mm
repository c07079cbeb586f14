// The initialisers whose storage is Apple's own, from which we copy into a shared buffer.
#include "metal/device.h"
#include "metal/graph/segment.h"
#include "metal/objects/views.h"
#include "metal/workarounds/workarounds.h"

namespace mg::metal {
namespace {

// A texture array has at most this width and height, and 2048 slices of four channels.
constexpr int64_t kMaxImageExtent = 16384;
constexpr int64_t kMaxImageChannels = 4 * 2048;

MPSImageFeatureChannelFormat channel_format(DType dtype) {
  if (dtype == DType::UInt8) return MPSImageFeatureChannelFormatUnorm8;
  return dtype == DType::UInt16 ? MPSImageFeatureChannelFormatUnorm16 : MPSImageFeatureChannelFormatFloat32;
}

}  // namespace

std::shared_ptr<Segment> MetalDevice::copier_for(DType dtype, const Shape& shape) {
  const TensorType type{dtype, to_dims(shape)};
  const std::lock_guard lock(copier_mutex_);
  if (!copier_ || copier_type_ != type) {
    Graph graph;
    graph.set_outputs({{"copy", graph.add_input("source", type)}});
    copier_ = std::make_shared<Segment>(device_, apply_workarounds(graph, {}));
    copier_type_ = type;
  }
  return copier_;
}

// Through a graph, which is ordered on our queue. Nothing says when `mpsndarray` finishes a copy of its own.
TensorData MetalDevice::copy_out(MPSGraphTensorData* data) {
  require_same(data.device.metalDevice);
  TensorData copy = allocate_tensor(from_mps(data.dataType), from_numbers(data.shape));
  if (copy.count() == 0) return copy;
  if (copy.rank() == 0) fail(ErrorKind::Shape, "cannot copy tensor data of rank 0; give it the shape [1]");
  const std::shared_ptr<Segment> copier = copier_for(copy.dtype, copy.shape);
  const Queue::Task task = [&](Encoder& encoder) {
    encoder.will_use_anything();
    copier->encode(encoder, @[ data ], @[ to_tensor_data(copy) ]);
  };
  run_and_wait(queue_, task, {&copy, 1});
  return copy;
}

std::optional<TensorData> MetalDevice::from_bytes(const TensorData& bytes) {
  if (bytes.dtype == DType::Float64 || !fits_array(bytes.count(), bytes.dtype)) return std::nullopt;
  TensorData copy = allocate_tensor(bytes.dtype, bytes.shape);
  guarded([&] {
    NSData* source = [NSData dataWithBytesNoCopy:bytes.address() length:bytes.nbytes() freeWhenDone:NO];
    MPSGraphTensorData* data =
        [[MPSGraphTensorData alloc] initWithDevice:[MPSGraphDevice deviceWithMTLDevice:device_]
                                              data:source
                                             shape:to_mps(bytes.shape)
                                          dataType:to_mps(bytes.dtype)];
    [made([data mpsndarray], "an MPSGraphTensorData") readBytes:copy.address() strideBytes:nullptr];
  });
  return copy;
}

std::optional<TensorData> MetalDevice::from_images(const TensorData& pixels) {
  const Shape& shape = pixels.shape;
  if (std::max(shape[1], shape[2]) > kMaxImageExtent || shape[3] > kMaxImageChannels ||
      !fits_array(pixels.count(), DType::Float32)) {
    return std::nullopt;
  }
  return guarded([&]() -> std::optional<TensorData> {
    MPSImageDescriptor* descriptor =
        [MPSImageDescriptor imageDescriptorWithChannelFormat:channel_format(pixels.dtype)
                                                       width:shape[2]
                                                      height:shape[1]
                                             featureChannels:shape[3]];
    NSMutableArray<MPSImage*>* images = [NSMutableArray array];
    for (int64_t i = 0; i < shape[0]; ++i) {
      MPSImage* image =
          made([[MPSImage alloc] initWithDevice:device_ imageDescriptor:descriptor], "an MPSImage");
      [image writeBytes:pixels.address() + i * (pixels.nbytes() / shape[0])
             dataLayout:MPSDataLayoutHeightxWidthxFeatureChannels
             imageIndex:0];
      [images addObject:image];
    }
    MPSGraphTensorData* data =
        made([[MPSGraphTensorData alloc] initWithMPSImageBatch:images], "an image batch");
    if (from_numbers(data.shape) != shape || data.dataType != MPSDataTypeFloat32) return std::nullopt;
    return copy_out(data);
  });
}

}  // namespace mg::metal

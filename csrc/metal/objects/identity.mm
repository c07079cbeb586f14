#include "metal/objects/identity.h"

#include <algorithm>
#include <vector>

#include "metal/objects/buffers.h"
#include "metal/objects/views.h"

namespace mg::metal {
namespace {

using Target = ReshapeForm::Target;

MPSNDArrayIdentity* new_identity(id<MTLDevice> device) {
  return made([[MPSNDArrayIdentity alloc] initWithDevice:device], "an MPSNDArrayIdentity");
}

// The header does not give the order of `dimensionSizes`, and a wrong guess would abort, so we ask.
bool sizes_start_innermost(id<MTLDevice> device) {
  MPSNDArrayDescriptor* descriptor = [MPSNDArrayDescriptor descriptorWithDataType:MPSDataTypeFloat32
                                                                            shape:to_mps(Shape{32})];
  MPSNDArray* row = made([[MPSNDArray alloc] initWithDevice:device descriptor:descriptor], "an MPSNDArray");
  NSUInteger sizes[] = {4, 8};
  MPSNDArray* matrix = made([new_identity(device) reshapeWithCommandBuffer:nil
                                                               sourceArray:row
                                                            dimensionCount:2
                                                            dimensionSizes:sizes
                                                          destinationArray:nil],
                            "a reshaped MPSNDArray");
  return [matrix lengthOfDimension:0] == sizes[0];
}

// The arguments of one reshape, and the selector that each way of calling it takes.
class Reshape {
 public:
  Reshape(const TensorData& source, const Shape& shape, bool by_sizes)
      : source_(to_array(source)), identity_(new_identity(source_.device)), shape_(to_mps(shape)) {
    if (!by_sizes) return;
    for (const int64_t extent : at_least_rank_one(shape)) sizes_.push_back(extent);
    if (sizes_start_innermost(source_.device)) std::reverse(sizes_.begin(), sizes_.end());
  }

  NSArray* objects() const { return @[ source_, identity_ ]; }

  MPSNDArray* on_command_buffer(id<MTLCommandBuffer> commands, MPSNDArray* destination) {
    if (sizes_.empty()) {
      return [identity_ reshapeWithCommandBuffer:commands
                                     sourceArray:source_
                                           shape:shape_
                                destinationArray:destination];
    }
    return [identity_ reshapeWithCommandBuffer:commands
                                   sourceArray:source_
                                dimensionCount:sizes_.size()
                                dimensionSizes:sizes_.data()
                              destinationArray:destination];
  }

  MPSNDArray* on_encoder(id<MTLComputeCommandEncoder> encoder, id<MTLCommandBuffer> commands,
                         MPSNDArray* destination) {
    if (sizes_.empty()) {
      return [identity_ reshapeWithCommandEncoder:encoder
                                    commandBuffer:commands
                                      sourceArray:source_
                                            shape:shape_
                                 destinationArray:destination];
    }
    return [identity_ reshapeWithCommandEncoder:encoder
                                  commandBuffer:commands
                                    sourceArray:source_
                                 dimensionCount:sizes_.size()
                                 dimensionSizes:sizes_.data()
                               destinationArray:destination];
  }

  MPSNDArray* on_host() {
#if __MAC_OS_X_VERSION_MAX_ALLOWED >= 270000
    if (@available(macOS 27.0, *)) {
      if (sizes_.empty()) return [identity_ reshapeWithSourceArray:source_ shape:shape_];
    }
#endif
    return on_command_buffer(nil, nil);
  }

  void on_metal4([[maybe_unused]] id encoder, [[maybe_unused]] MPSNDArray* destination) {
#if __MAC_OS_X_VERSION_MAX_ALLOWED >= 270000
    if (@available(macOS 27.0, *)) {
      if (sizes_.empty()) {
        [identity_ reshapeWithMTL4CommandEncoder:encoder
                                     sourceArray:source_
                                           shape:shape_
                                destinationArray:destination];
      } else {
        [identity_ reshapeWithMTL4CommandEncoder:encoder
                                     sourceArray:source_
                                  dimensionCount:sizes_.size()
                                  dimensionSizes:sizes_.data()
                                destinationArray:destination];
      }
    }
#endif
  }

 private:
  MPSNDArray* source_;
  MPSNDArrayIdentity* identity_;
  MPSShape* shape_;
  std::vector<NSUInteger> sizes_;  // empty for the forms that take a shape
};

}  // namespace

std::shared_ptr<NativeView> reshape_as_view(const TensorData& source, const Shape& shape, ReshapeForm form) {
  if (!is_expressible(source)) return nullptr;
  Reshape reshape(source, shape, form.dimension_sizes);
  // A view encodes nothing, so it needs no real command buffer or encoder. Metal 4 has no form for one.
  MPSNDArray* view = form.target == Target::CommandBuffer ? reshape.on_command_buffer(nil, nil)
                     : form.target == Target::Encoder     ? reshape.on_encoder(nil, nil, nil)
                                                          : reshape.on_host();
  return view ? std::make_shared<MetalView>(to_tensor_data(view), true) : nullptr;
}

void encode_reshape(Encoder& encoder, const TensorData& source, const TensorData& destination,
                    ReshapeForm form) {
  Reshape reshape(source, destination.shape, form.dimension_sizes);
  MPSNDArray* target = to_array(destination);
  const auto keep_arrays = [&] { encoder.keep(@[ reshape.objects(), target ]); };
  if (form.target == Target::Metal4Encoder) {
    return encoder.encode_on_metal4(@[ buffer_of(source).object(), buffer_of(destination).object() ],
                                    [&](id metal4) {
                                      keep_arrays();
                                      reshape.on_metal4(metal4, target);
                                    });
  }
  keep_arrays();
  MPSCommandBuffer* commands = encoder.commands();
  constexpr const char* kWhat = "what a reshape needs";
  if (form.target != Target::Encoder) {
    made(reshape.on_command_buffer(commands, target), kWhat);
    return;
  }
  id<MTLComputeCommandEncoder> compute = made([commands computeCommandEncoder], "a compute encoder");
  encode_then_end(compute, [&] { made(reshape.on_encoder(compute, commands, target), kWhat); });
}

std::string why_no_metal4_reshape([[maybe_unused]] id<MTLDevice> device) {
#if __MAC_OS_X_VERSION_MAX_ALLOWED >= 270000
  if (@available(macOS 27.0, *)) {
    if ([device supportsFamily:MTLGPUFamilyMetal4]) return {};
    return to_text(device.name) + " is not a Metal 4 GPU";
  }
  return "Metal 4 reshapes need macOS 27";
#else
  return "Metal 4 reshapes need macOS 27, and this build was made with an older SDK";
#endif
}

}  // namespace mg::metal

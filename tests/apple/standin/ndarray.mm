// MPSNDArray, its descriptor and the identity kernel. Apple counts dimensions from the innermost axis.
#include <algorithm>
#include <numeric>

#include "device.h"
#include "metal4.h"
#include "view.h"

using namespace standin;

@implementation MPSNDArrayDescriptor {
 @public
  // Slices and `_whole` refer to the axes before any transpose. Result axis i is axis `_order[i]` of those.
  Extents _whole, _starts, _lengths, _order;
}

+ (instancetype)descriptorWithType:(MPSDataType)type extents:(const Extents&)extents {
  require(extents.size() <= 16, "an array has more than 16 dimensions");
  MPSNDArrayDescriptor* descriptor = [self new];
  descriptor.dataType = type;
  descriptor->_whole = descriptor->_lengths = extents;
  descriptor->_starts = descriptor->_order = Extents(extents.size());
  std::iota(descriptor->_order.begin(), descriptor->_order.end(), 0);
  return descriptor;
}

+ (instancetype)descriptorWithDataType:(MPSDataType)type shape:(MPSShape*)shape {
  enter(_cmd);
  return [self descriptorWithType:type extents:extents_of(shape)];
}

- (size_t)axisOf:(NSUInteger)dimension {
  require(dimension < _whole.size(), "a descriptor has no such dimension");
  return _whole.size() - 1 - dimension;
}

- (NSUInteger)lengthOfDimension:(NSUInteger)dimension {
  return dimension < _whole.size() ? _whole[[self axisOf:dimension]] : 1;
}

- (void)sliceDimension:(NSUInteger)dimension withSubrange:(MPSDimensionSlice)range {
  enter(_cmd);
  const size_t axis = [self axisOf:dimension];
  const auto extent = static_cast<NSUInteger>(_whole[axis]);
  require(range.start < extent && range.length <= extent - range.start, "a slice is outside its dimension");
  _starts[axis] = static_cast<int64_t>(range.start);
  _lengths[axis] = static_cast<int64_t>(range.length);
}

- (void)transposeDimension:(NSUInteger)first withDimension:(NSUInteger)second {
  enter(_cmd);
  std::swap(_order[[self axisOf:first]], _order[[self axisOf:second]]);
}

- (View)appliedTo:(const View&)whole {
  View view = whole;
  if (whole.nibbles != MPSDataTypeInvalid) {
    require(_lengths == _whole && std::ranges::is_sorted(_order), "a view of 4-bit codes is not modelled");
    return view;
  }
  for (size_t i = 0; i < _order.size(); ++i) {
    view.offset += _starts[i] * whole.strides[i];
    view.shape[i] = _lengths[_order[i]];
    view.strides[i] = whole.strides[_order[i]];
  }
  view.check();
  return view;
}
@end

namespace {

Extents host_strides(const NSInteger* strides, size_t rank) {
  return strides ? Extents(std::make_reverse_iterator(strides + rank), std::make_reverse_iterator(strides))
                 : Extents{};
}

}  // namespace

@implementation MPSNDArray {
  View _view;
  bool _wrapsUserBuffer;
}

- (instancetype)initWithView:(const View&)view wrapsUserBuffer:(bool)wraps parent:(MPSNDArray*)parent {
  if (!view.buffer || allocation_fails()) return nil;
  self = [super init];
  _view = view;
  _wrapsUserBuffer = wraps;
  _parent = parent;
  return self;
}

- (instancetype)initWithDevice:(id<MTLDevice>)device descriptor:(MPSNDArrayDescriptor*)descriptor {
  enter(_cmd);
  require(device != nil && descriptor != nil, "a device or descriptor is nil");
  const View whole = View::allocate(descriptor->_whole, descriptor.dataType, descriptor.preferPackedRows);
  return whole.buffer ? [self initWithView:[descriptor appliedTo:whole] wrapsUserBuffer:false parent:nil]
                      : nil;
}

- (instancetype)initWithBuffer:(id<MTLBuffer>)buffer
                        offset:(NSUInteger)offset
                    descriptor:(MPSNDArrayDescriptor*)descriptor {
  enter(_cmd);
  require(descriptor != nil, "a descriptor is nil");
  const int64_t row_bytes =
      descriptor.preferPackedRows ? 0 : default_row_bytes(descriptor->_whole, descriptor.dataType);
  const View whole =
      View::rows(buffer, static_cast<int64_t>(offset), descriptor->_whole, descriptor.dataType, row_bytes);
  return [self initWithView:[descriptor appliedTo:whole] wrapsUserBuffer:true parent:nil];
}

- (const View&)view {
  return _view;
}
- (MPSDataType)dataType {
  return _view.type;
}
- (id<MTLDevice>)device {
  return [StandinDevice shared];
}

- (NSUInteger)lengthOfDimension:(NSUInteger)dimension {
  return dimension < _view.shape.size() ? _view.shape[_view.shape.size() - 1 - dimension] : 1;
}

- (id<MTLBuffer>)userBuffer {
  enter(_cmd);
  return _wrapsUserBuffer ? _view.buffer : nil;
}

- (MPSNDArrayDescriptor*)descriptor {
  enter(_cmd);
  return [MPSNDArrayDescriptor descriptorWithType:_view.type extents:_view.shape];
}

- (MPSNDArray*)alias:(const View&)view {
  return [[MPSNDArray alloc] initWithView:view wrapsUserBuffer:_wrapsUserBuffer parent:self];
}

- (View)viewFor:(MPSNDArrayDescriptor*)descriptor {
  require(descriptor != nil && descriptor.dataType == _view.type && descriptor->_whole == _view.shape,
          "a view's descriptor is nil, or changes the type or shape (not modelled)");
  return [descriptor appliedTo:_view];
}

- (MPSNDArray*)arrayViewWithDescriptor:(MPSNDArrayDescriptor*)descriptor {
  enter(_cmd);
  return [self alias:[self viewFor:descriptor]];
}

- (MPSNDArray*)viewWithExtents:(const Extents&)shape strides:(Extents)strides {
  require(strides.size() == shape.size() && !shape.empty(), "a view needs one stride for each dimension");
  require(std::ranges::min(strides) >= 0, "a negative stride");
  Extents moving = strides;
  std::erase(moving, 0);
  if (!_view.dense() || strides.back() != 1 || !std::ranges::is_sorted(moving, std::greater())) return nil;
  for (int64_t& stride : strides) stride *= element_size(_view.type);
  const View view{_view.buffer, _view.offset, shape, std::move(strides), _view.type};
  view.check();
  require(view.span() <= _view.span(), "a strided view reaches past the end of its array");
  return [self alias:view];
}

- (MPSNDArray*)arrayViewWithShape:(MPSShape*)shape strides:(MPSShape*)strides {
  enter(_cmd);
  return [self viewWithExtents:shape ? extents_of(shape) : _view.shape strides:extents_of(strides)];
}

// Neither of these waits for the GPU.
- (void)readBytes:(void*)bytes strideBytes:(NSInteger*)strides {
  enter(_cmd);
  _view.read(bytes, host_strides(strides, _view.shape.size()));
}

- (void)writeBytes:(void*)bytes strideBytes:(NSInteger*)strides {
  enter(_cmd);
  _view.write(bytes, host_strides(strides, _view.shape.size()));
}
@end

@implementation MPSKernel
- (id<MTLDevice>)device {
  return [StandinDevice shared];
}
- (id)copyWithZone:(NSZone*)zone {
  return self;
}
@end
@implementation MPSNDArrayMultiaryBase
@end
@implementation MPSNDArrayMultiaryKernel
@end
@implementation MPSNDArrayUnaryKernel
@end

namespace {

Extents identity_sizes(const NSUInteger* sizes, NSUInteger count) {
  Extents shape = innermost_first(sizes, count);
  if (other_reading("identity_sizes_outermost_first")) std::ranges::reverse(shape);
  return shape;
}

const View& reshape_source(MPSNDArray* source, const Extents& shape) {
  require(source != nil, "a source array is nil");
  if (std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()) != [source view].count())
    violation("cannot reshape " + describe([source view].shape) + " to " + describe(shape));
  return [source view];
}

// A view or nil; it never falls back to a copy.
MPSNDArray* reshaped_view(MPSNDArray* source, const Extents& shape) {
  const View& from = reshape_source(source, shape);
  if (from.dense()) return [source alias:View::rows(from.buffer, from.offset, shape, from.type)];
  const bool drops_trailing_axes =
      shape.size() <= from.shape.size() && std::equal(shape.begin(), shape.end(), from.shape.begin());
  if (!drops_trailing_axes && other_reading("reshape_rarely_aliases")) return nil;
  View view{from.buffer, from.offset, shape, Extents(shape.size(), element_size(from.type)), from.type};
  for (size_t i = 0, j = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    while (from.shape[j] == 1) ++j;
    if (from.shape[j] != shape[i]) return nil;
    view.strides[i] = from.strides[j++];
  }
  view.check();
  return [source alias:view];
}

const View& reshape_destination(MPSNDArray* destination, const View& from, const Extents& shape) {
  require(destination != nil, "a destination array is nil");
  const View& to = [destination view];
  require(to.shape == shape && to.type == from.type, "the destination's shape or type does not match");
  require(!to.repeats_elements() && !to.overlaps(from), "the destination overlaps itself or the source");
  return to;
}

MPSNDArray* reshape(id<MTLComputeCommandEncoder> encoder, id<MTLCommandBuffer> command_buffer,
                    MPSNDArray* source, const Extents& shape, MPSNDArray* destination) {
  if (!destination) return reshaped_view(source, shape);
  require(command_buffer != nil, "a reshape into a destination needs a command buffer");
  const View from = reshape_source(source, shape);
  const View to = reshape_destination(destination, from, shape);
  const Pass pass{[=] { from.copy_to(to); }, {from.buffer}, {to.buffer}};
  if (encoder)
    [static_cast<StandinEncoder*>(encoder) encode:pass on:command_buffer];
  else
    [root_of(command_buffer) encode:pass];
  return destination;
}

void reshape4(id<MTL4ComputeCommandEncoder> encoder, MPSNDArray* source, const Extents& shape,
              MPSNDArray* destination) {
  require(encoder != nil, "an encoder is nil");
  const View& from = reshape_source(source, shape);
  [static_cast<StandinEncoder4*>(encoder) copy:from
                                            to:reshape_destination(destination, from, shape)
                                         stage:MTLStageDispatch];
}

}  // namespace

@implementation MPSNDArrayIdentity
STANDIN_HIDES_NEWER_SELECTORS

- (instancetype)initWithDevice:(id<MTLDevice>)device {
  enter(_cmd);
  require(device != nil, "a device is nil");
  return allocation_fails() ? nil : [super init];
}

- (MPSNDArray*)reshapeWithCommandBuffer:(id<MTLCommandBuffer>)commandBuffer
                            sourceArray:(MPSNDArray*)source
                                  shape:(MPSShape*)shape
                       destinationArray:(MPSNDArray*)destination {
  enter(_cmd);
  return reshape(nil, commandBuffer, source, extents_of(shape), destination);
}

- (MPSNDArray*)reshapeWithCommandBuffer:(id<MTLCommandBuffer>)commandBuffer
                            sourceArray:(MPSNDArray*)source
                         dimensionCount:(NSUInteger)count
                         dimensionSizes:(NSUInteger*)sizes
                       destinationArray:(MPSNDArray*)destination {
  enter(_cmd);
  return reshape(nil, commandBuffer, source, identity_sizes(sizes, count), destination);
}

- (MPSNDArray*)reshapeWithCommandEncoder:(id<MTLComputeCommandEncoder>)encoder
                           commandBuffer:(id<MTLCommandBuffer>)commandBuffer
                             sourceArray:(MPSNDArray*)source
                                   shape:(MPSShape*)shape
                        destinationArray:(MPSNDArray*)destination {
  enter(_cmd);
  return reshape(encoder, commandBuffer, source, extents_of(shape), destination);
}

- (MPSNDArray*)reshapeWithCommandEncoder:(id<MTLComputeCommandEncoder>)encoder
                           commandBuffer:(id<MTLCommandBuffer>)commandBuffer
                             sourceArray:(MPSNDArray*)source
                          dimensionCount:(NSUInteger)count
                          dimensionSizes:(NSUInteger*)sizes
                        destinationArray:(MPSNDArray*)destination {
  enter(_cmd);
  return reshape(encoder, commandBuffer, source, identity_sizes(sizes, count), destination);
}

- (MPSNDArray*)reshapeWithSourceArray:(MPSNDArray*)source shape:(MPSShape*)shape {
  enter(_cmd);
  return reshaped_view(source, extents_of(shape));
}

- (void)reshapeWithMTL4CommandEncoder:(id<MTL4ComputeCommandEncoder>)encoder
                          sourceArray:(MPSNDArray*)source
                                shape:(MPSShape*)shape
                     destinationArray:(MPSNDArray*)destination {
  enter(_cmd);
  reshape4(encoder, source, extents_of(shape), destination);
}

- (void)reshapeWithMTL4CommandEncoder:(id<MTL4ComputeCommandEncoder>)encoder
                          sourceArray:(MPSNDArray*)source
                       dimensionCount:(NSUInteger)count
                       dimensionSizes:(NSUInteger*)sizes
                     destinationArray:(MPSNDArray*)destination {
  enter(_cmd);
  reshape4(encoder, source, identity_sizes(sizes, count), destination);
}
@end

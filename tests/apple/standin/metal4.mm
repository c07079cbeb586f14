#include "metal4.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

using namespace standin;

namespace {

// Shared with recorded work, which must not keep the objects themselves alive.
struct Residency {
  std::mutex mutex;
  std::vector<id> committed;

  void assign(std::vector<id> allocations) {
    const std::lock_guard lock(mutex);
    committed.swap(allocations);
  }
  bool holds(id allocation) {
    const std::lock_guard lock(mutex);
    return std::ranges::find(committed, allocation) != committed.end();
  }
};

struct Copy {
  View source, destination;
  MTLStages stage;
  int encoder;
  MTLStages ordered_in_encoder = 0;  // Stages of the open encoder that a barrier holds back for this copy.
  MTLStages ordered_later = 0;       // The same for every later encoder.
};

struct Recording {
  std::vector<Copy> copies;
  std::vector<std::shared_ptr<Residency>> residencies;
  std::shared_ptr<std::atomic<int>> allocator_resets;
  int resets_at_start = 0;

  void run() const {
    require(*allocator_resets == resets_at_start,
            "a command allocator was reset or released with work in flight");
    for (const Copy& copy : copies) {
      for (const View* view : {&copy.source, &copy.destination})
        require(std::ranges::any_of(residencies, [&](const auto& set) { return set->holds(view->buffer); }),
                "Metal 4 work uses a buffer that is in no live, committed residency set");
      copy.source.copy_to(copy.destination);
    }
  }
};

}  // namespace

@implementation MTLResidencySetDescriptor
- (id)copyWithZone:(NSZone*)zone {
  return self;
}
@end

@implementation StandinResidencySet {
  std::vector<id> _staged;
 @public
  std::shared_ptr<Residency> _residency;
}

- (instancetype)init {
  self = [super init];
  _residency = std::make_shared<Residency>();
  return self;
}

- (void)dealloc {
  _residency->assign({});
}

- (void)addAllocation:(id<MTLAllocation>)allocation {
  enter(_cmd);
  require(allocation != nil, "an allocation is nil");
  _staged.push_back(allocation);
}

- (void)removeAllocation:(id<MTLAllocation>)allocation {
  enter(_cmd);
  require(std::erase(_staged, allocation) > 0, "an allocation is not in the residency set");
}

- (void)commit {
  _residency->assign(_staged);
}

- (void)requestResidency {
  enter(_cmd);
  require(std::ranges::all_of(_staged, [&](id allocation) { return _residency->holds(allocation); }),
          "residency is requested for allocations that are not committed");
}
@end

@implementation StandinAllocator {
 @public
  std::shared_ptr<std::atomic<int>> _resets;
}

- (instancetype)init {
  self = [super init];
  _resets = std::make_shared<std::atomic<int>>(0);
  return self;
}

- (void)dealloc {
  ++*_resets;
}
- (void)reset {
  ++*_resets;
}
@end

@interface StandinEncoder4 ()
- (instancetype)initWithCommandBuffer:(StandinCommandBuffer4*)commandBuffer;
@end

@implementation StandinCommandBuffer4 {
 @public
  Recording _recording;
  int _encoders;
  bool _begun, _ended, _encoderOpen;
}

- (void)beginCommandBufferWithAllocator:(id<MTL4CommandAllocator>)allocator {
  enter(_cmd);
  require(allocator != nil && !_begun, "a Metal 4 command buffer was begun twice, or without an allocator");
  const auto& resets = static_cast<StandinAllocator*>(allocator)->_resets;
  _recording = {{}, {}, resets, *resets};
  _begun = true;
  _ended = false;
}

- (void)useResidencySet:(id<MTLResidencySet>)set {
  enter(_cmd);
  require(_begun && set != nil, "useResidencySet needs a set and a command buffer that has begun");
  _recording.residencies.push_back(static_cast<StandinResidencySet*>(set)->_residency);
}

- (id<MTL4ComputeCommandEncoder>)computeCommandEncoder {
  enter(_cmd);
  require(_begun && !_encoderOpen,
          "the command buffer has not begun, or an encoder is already encoding to it");
  if (allocation_fails()) return nil;
  _encoderOpen = true;
  ++_encoders;
  for (Copy& copy : _recording.copies) copy.ordered_in_encoder = copy.ordered_later;
  return [[StandinEncoder4 alloc] initWithCommandBuffer:self];
}

- (void)endCommandBuffer {
  enter(_cmd);
  require(_begun && !_encoderOpen, "the command buffer has not begun, or an encoder is still encoding to it");
  _begun = false;
  _ended = true;
}
@end

@implementation StandinEncoder4 {
  StandinCommandBuffer4* _commandBuffer;  // nil once encoding has ended
}

- (instancetype)initWithCommandBuffer:(StandinCommandBuffer4*)commandBuffer {
  self = [super init];
  _commandBuffer = commandBuffer;
  return self;
}

- (void)dealloc {
  if (_commandBuffer) report("a command encoder was released without endEncoding");
}

- (std::vector<Copy>&)copies {
  require(_commandBuffer != nil, "the encoder has ended");
  return _commandBuffer->_recording.copies;
}

- (void)copy:(const View&)source to:(const View&)destination stage:(MTLStages)stage {
  for (const Copy& earlier : [self copies]) {
    const bool conflict = earlier.destination.overlaps(source) || earlier.destination.overlaps(destination) ||
                          earlier.source.overlaps(destination);
    require(!conflict || (earlier.ordered_in_encoder & stage) != 0,
            "Metal 4 work depends on earlier work with no barrier between their stages");
  }
  [self copies].push_back({source, destination, stage, _commandBuffer->_encoders});
}

- (void)copyFromBuffer:(id<MTLBuffer>)source
          sourceOffset:(NSUInteger)sourceOffset
              toBuffer:(id<MTLBuffer>)destination
     destinationOffset:(NSUInteger)destinationOffset
                  size:(NSUInteger)size {
  enter(_cmd);
  [self copy:View::bytes(source, sourceOffset, size)
          to:View::bytes(destination, destinationOffset, size)
       stage:MTLStageBlit];
}

- (void)barrierAfterEncoderStages:(MTLStages)after
              beforeEncoderStages:(MTLStages)before
                visibilityOptions:(MTL4VisibilityOptions)visibility {
  enter(_cmd);
  require(((after | before) & ~(MTLStageDispatch | MTLStageBlit)) == 0,
          "a compute encoder has no such stage");
  for (Copy& copy : [self copies])
    if (visibility && (copy.stage & after) && copy.encoder == _commandBuffer->_encoders)
      copy.ordered_in_encoder |= before;
}

- (void)barrierAfterQueueStages:(MTLStages)after
                   beforeStages:(MTLStages)before
              visibilityOptions:(MTL4VisibilityOptions)visibility {
  enter(_cmd);
  for (Copy& copy : [self copies])
    if (visibility && (copy.stage & after) && copy.encoder < _commandBuffer->_encoders)
      copy.ordered_in_encoder |= before;
}

- (void)barrierAfterStages:(MTLStages)after
         beforeQueueStages:(MTLStages)before
         visibilityOptions:(MTL4VisibilityOptions)visibility {
  enter(_cmd);
  for (Copy& copy : [self copies])
    if (visibility && (copy.stage & after)) copy.ordered_later |= before;
}

- (void)endEncoding {
  enter(_cmd);
  require(_commandBuffer != nil, "endEncoding has already been called");
  _commandBuffer->_encoderOpen = false;
  _commandBuffer = nil;
}
@end

@interface StandinFeedback : NSObject <MTL4CommitFeedback>
@property(nonatomic) NSError* error;
@end

@implementation StandinFeedback
@end

@implementation MTL4CommitOptions {
 @public
  std::vector<MTL4CommitFeedbackHandler> _handlers;
}

- (void)addFeedbackHandler:(MTL4CommitFeedbackHandler)handler {
  enter(_cmd);
  _handlers.push_back([handler copy]);
}
@end

@implementation StandinQueue4 {
  Timeline _timeline;
}

- (void)commit:(const id<MTL4CommandBuffer>*)commandBuffers count:(NSUInteger)count {
  [self commit:commandBuffers count:count options:[MTL4CommitOptions new]];
}

- (void)commit:(const id<MTL4CommandBuffer>*)commandBuffers
         count:(NSUInteger)count
       options:(MTL4CommitOptions*)options {
  enter(_cmd);
  require(options != nil, "commit options are nil");
  std::vector<Recording> recordings;
  for (NSUInteger i = 0; i < count; ++i) {
    auto* commandBuffer = static_cast<StandinCommandBuffer4*>(commandBuffers[i]);
    require(commandBuffer && std::exchange(commandBuffer->_ended, false),
            "a Metal 4 command buffer was committed twice, or before endCommandBuffer");
    recordings.push_back(std::move(commandBuffer->_recording));
  }
  add("commits");
  _timeline.post(
      [recordings = std::move(recordings), handlers = std::exchange(options->_handlers, {})]() mutable {
        StandinFeedback* feedback = [StandinFeedback new];
        if (due("failing_command_buffer")) feedback.error = command_buffer_error();
        for (const Recording& recording : std::exchange(recordings, {}))
          if (!feedback.error) feedback.error = attempt([&] { recording.run(); });
        for (MTL4CommitFeedbackHandler handler : handlers) handler(feedback);
      });
}

- (void)signalEvent:(id<MTLEvent>)event value:(uint64_t)value {
  enter(_cmd);
  require(event != nil, "an event is nil");
  _timeline.post([=] { static_cast<StandinEvent*>(event).signaledValue = value; });
}

- (void)waitForEvent:(id<MTLEvent>)event value:(uint64_t)value {
  enter(_cmd);
  require(event != nil, "an event is nil");
  _timeline.post([=] { attempt([&] { [static_cast<StandinEvent*>(event) blockUntil:value]; }); });
}
@end

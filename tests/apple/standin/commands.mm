// Queues, command buffers and encoders. Work runs only after a commit, and on the queue's own thread.
// Command buffers end in turn, but their work runs as far out of order as hazards and waits allow.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>
#include <optional>
#include <semaphore>
#include <set>
#include <thread>
#include <utility>

#include "device.h"
#include "kernels.h"
#include "view.h"

using namespace standin;
using namespace std::chrono_literals;

struct Timeline::Shared {
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Work> tasks;
  bool closed = false;

  Work next() {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return closed || !tasks.empty(); });
    if (tasks.empty()) return nullptr;
    Work task = std::move(tasks.front());
    tasks.pop_front();
    return task;
  }
};

Timeline::Timeline() : shared_(std::make_shared<Shared>()) {
  std::thread([shared = shared_] {
    while (Work task = shared->next()) {
      std::this_thread::sleep_for(100us);  // A caller that forgets to wait loses the race.
      wait_while_paused();
      @autoreleasepool {
        std::exchange(task, nullptr)();
      }
      add("busy_tasks", -1);
    }
  }).detach();
}

Timeline::~Timeline() {
  const std::lock_guard lock(shared_->mutex);
  shared_->closed = true;
  shared_->changed.notify_one();
}

void Timeline::post(Work task) {
  add("busy_tasks");
  const std::lock_guard lock(shared_->mutex);
  shared_->tasks.push_back(std::move(task));
  shared_->changed.notify_one();
}

NSError* standin::command_buffer_error() {
  return [NSError errorWithDomain:@"MTLCommandBufferErrorDomain"
                             code:get("error_code") != 0 ? get("error_code") : MTLCommandBufferErrorInternal
                         userInfo:@{NSLocalizedDescriptionKey : @"The stand-in failed this work"}];
}

NSError* standin::attempt(const Work& work) {
  try {
    work();
    return nil;
  } catch (const Violation&) {
    return command_buffer_error();
  }
}

namespace {
struct Command {
  enum Kind : uint8_t { kPass, kWait, kSignal } kind;
  Pass pass;
  StandinEvent* event = nil;
  uint64_t value = 0;
};
}  // namespace

@interface StandinCommandBuffer ()
- (instancetype)initWithQueue:(StandinQueue*)queue;
- (void)append:(Pass)pass;
- (void)closeEncoder;
@end

@interface StandinEncoder ()
- (instancetype)initWithCommandBuffer:(StandinCommandBuffer*)commandBuffer;
@end

@implementation StandinQueue {
 @public
  Timeline _timeline;
  std::optional<std::counting_semaphore<>> _slots;
  std::mutex _mutex;
  std::deque<StandinCommandBuffer*> _committed;
  std::vector<id<MTLResidencySet>> _residencySets;
}
@synthesize label = _label;

- (instancetype)initWithCapacity:(NSUInteger)capacity {
  self = [super init];
  _slots.emplace(capacity);
  return self;
}

- (id<MTLDevice>)device {
  return [StandinDevice shared];
}

- (void)addResidencySet:(id<MTLResidencySet>)set {
  enter(_cmd);
  require(set != nil && _residencySets.size() < 32, "a residency set is nil, or a queue has more than 32");
  _residencySets.push_back(set);
}

// As Metal's does, this blocks while the queue is full of unfinished command buffers.
- (id<MTLCommandBuffer>)commandBuffer {
  enter(_cmd);
  if (allocation_fails()) return nil;
  require(_slots->try_acquire_for(120s), "deadlock: the queue is full of command buffers that never finish");
  return [[StandinCommandBuffer alloc] initWithQueue:self];
}
@end

@implementation StandinCommandBuffer {
  StandinQueue* _queue;
  std::vector<Command> _commands;
  NSError* _failure;
  std::vector<MTLCommandBufferHandler> _handlers;
  std::atomic<MTLCommandBufferStatus> _status;
  std::atomic<bool> _finished;
  bool _encoderOpen;
}
@synthesize label = _label, error = _error;

- (instancetype)initWithQueue:(StandinQueue*)queue {
  self = [super init];
  _queue = queue;
  return self;
}

- (void)dealloc {
  if (_status == MTLCommandBufferStatusNotEnqueued) _queue->_slots->release();
}

- (id<MTLDevice>)device {
  return [StandinDevice shared];
}
- (id<MTLCommandQueue>)commandQueue {
  return _queue;
}
- (MTLCommandBufferStatus)status {
  return _status;
}

- (void)requireIdle {
  require(_status == MTLCommandBufferStatusNotEnqueued, "the command buffer is already committed");
  require(!_encoderOpen, "a command encoder is already encoding to this command buffer");
}

- (void)append:(Pass)pass {
  _commands.push_back({Command::kPass, std::move(pass)});
}

- (void)encode:(Pass)pass {
  [self requireIdle];
  [self append:std::move(pass)];
}

- (id)openEncoder:(Class)kind selector:(SEL)selector {
  enter(selector);
  [self requireIdle];
  if (allocation_fails()) return nil;
  _encoderOpen = true;
  return [static_cast<StandinEncoder*>([kind alloc]) initWithCommandBuffer:self];
}

- (void)closeEncoder {
  _encoderOpen = false;
}
- (id<MTLBlitCommandEncoder>)blitCommandEncoder {
  return [self openEncoder:[StandinEncoder class] selector:_cmd];
}
- (id<MTLComputeCommandEncoder>)computeCommandEncoder {
  return [self openEncoder:[StandinComputeEncoder class] selector:_cmd];
}

- (void)encodeWaitForEvent:(id<MTLEvent>)event value:(uint64_t)value {
  enter(_cmd);
  [self requireIdle];
  require(event != nil, "an event is nil");
  _commands.push_back({Command::kWait, {}, static_cast<StandinEvent*>(event), value});
}

- (void)encodeSignalEvent:(id<MTLEvent>)event value:(uint64_t)value {
  enter(_cmd);
  [self requireIdle];
  require(event != nil, "an event is nil");
  _commands.push_back({Command::kSignal, {}, static_cast<StandinEvent*>(event), value});
}

- (void)addCompletedHandler:(MTLCommandBufferHandler)handler {
  enter(_cmd);
  require(_status == MTLCommandBufferStatusNotEnqueued, "a completed handler was provided after commit");
  _handlers.push_back([handler copy]);
}

- (void)commit {
  enter(_cmd);
  [self requireIdle];
  _status = MTLCommandBufferStatusCommitted;
  add("commits");
  // A command buffer that fails never reaches its later commands, signals included.
  const bool has_work = std::ranges::count(_commands, Command::kPass, &Command::kind) > 0;
  if (has_work && due("failing_command_buffer")) {
    _failure = command_buffer_error();
    _commands.clear();
  }
  const std::lock_guard lock(_queue->_mutex);
  _queue->_committed.push_back(self);
  _queue->_timeline.post([self] { [self execute]; });
}

// The queue's last command that nothing holds back, and the command buffer that it is in; or nil.
- (std::pair<StandinCommandBuffer*, size_t>)lastReady {
  const std::lock_guard lock(_queue->_mutex);
  std::pair<StandinCommandBuffer*, size_t> ready;
  std::set<id> used, written;
  for (StandinCommandBuffer* list : _queue->_committed) {
    bool waiting = false;
    for (size_t i = 0; i < list->_commands.size(); ++i) {
      const auto& [kind, pass, event, value] = list->_commands[i];
      const bool held = waiting || (kind == Command::kWait && event.signaledValue < value) ||
                        (kind == Command::kSignal && i > 0) ||
                        std::ranges::any_of(pass.reads, [&](id each) { return written.contains(each); }) ||
                        std::ranges::any_of(pass.writes, [&](id each) { return used.contains(each); });
      if (!held) ready = {list, i};
      waiting |= kind == Command::kWait;
      used.insert(pass.reads.begin(), pass.reads.end());
      used.insert(pass.writes.begin(), pass.writes.end());
      written.insert(pass.writes.begin(), pass.writes.end());
    }
  }
  return ready;
}

- (void)perform:(size_t)index {
  const Command command = std::move(_commands[index]);
  _commands.erase(_commands.begin() + static_cast<ptrdiff_t>(index));
  if (command.kind == Command::kSignal) command.event.signaledValue = command.value;
  if (command.kind == Command::kPass) _failure = attempt(command.pass.work);
  if (_failure) _commands.clear();
}

- (void)execute {
  @autoreleasepool {
    _status = MTLCommandBufferStatusScheduled;
    while (!_commands.empty()) {
      if (const auto [list, index] = [self lastReady]; list) {
        [list perform:index];
      } else {  // Only a wait can hold back the queue's first command.
        _failure = attempt([&] { [_commands[0].event blockUntil:_commands[0].value]; });
        if (_failure) _commands.clear();
      }
    }
    {
      const std::lock_guard lock(_queue->_mutex);
      _queue->_committed.pop_front();
    }
    _error = _failure;
    _status = _error ? MTLCommandBufferStatusError : MTLCommandBufferStatusCompleted;
    _queue->_slots->release();
    for (MTLCommandBufferHandler handler : std::exchange(_handlers, {})) handler(self);
  }
  _finished = true;
  _finished.notify_all();
}

- (void)waitUntilCompleted {
  enter(_cmd);
  require(_status != MTLCommandBufferStatusNotEnqueued,
          "deadlock: waiting for an uncommitted command buffer");
  add("host_waits");
  _finished.wait(false);
}
@end

@implementation StandinEncoder {
  StandinCommandBuffer* _commandBuffer;  // nil once encoding has ended
}

- (instancetype)initWithCommandBuffer:(StandinCommandBuffer*)commandBuffer {
  self = [super init];
  _commandBuffer = commandBuffer;
  return self;
}

- (void)dealloc {
  if (_commandBuffer) report("a command encoder was released without endEncoding");
}

- (void)encode:(Pass)pass {
  require(_commandBuffer != nil, "the encoder has ended");
  [_commandBuffer append:std::move(pass)];
}

- (void)encode:(Pass)pass on:(id<MTLCommandBuffer>)commandBuffer {
  require(_commandBuffer != nil, "the encoder has ended");
  require(root_of(commandBuffer) == _commandBuffer, "the encoder belongs to another command buffer");
  [_commandBuffer append:std::move(pass)];
}

- (void)endEncoding {
  enter(_cmd);
  require(_commandBuffer != nil, "endEncoding has already been called");
  [_commandBuffer closeEncoder];
  _commandBuffer = nil;
}

- (void)copyFromBuffer:(id<MTLBuffer>)source
          sourceOffset:(NSUInteger)sourceOffset
              toBuffer:(id<MTLBuffer>)destination
     destinationOffset:(NSUInteger)destinationOffset
                  size:(NSUInteger)size {
  enter(_cmd);
  require((sourceOffset | destinationOffset) % 4 == 0, "blit offsets must be multiples of 4");
  const View from = View::bytes(source, sourceOffset, size);
  const View to = View::bytes(destination, destinationOffset, size);
  require(!from.overlaps(to), "a blit's source and destination overlap");
  const bool lost = size > UINT32_MAX;  // A 4 GB blit fails without an error.
  const Work work = [=] {
    // Pieces that are equal are left alone, so that a test of huge, untouched buffers takes no memory.
    constexpr NSUInteger kPiece = 1 << 20;
    for (NSUInteger done = 0; done < size && !lost; done += kPiece) {
      const NSUInteger count = std::min(kPiece, size - done);
      if (std::memcmp(to.data() + done, from.data() + done, count) != 0)
        std::memcpy(to.data() + done, from.data() + done, count);
    }
  };
  [self encode:Pass {
    work, {source}, { destination }
  }
            on:_commandBuffer];
}
@end

StandinCommandBuffer* standin::root_of(id<MTLCommandBuffer> command_buffer) {
  require(command_buffer != nil, "a command buffer is nil");
  const bool wrapped = [command_buffer isKindOfClass:[MPSCommandBuffer class]];
  return static_cast<StandinCommandBuffer*>(
      wrapped ? static_cast<MPSCommandBuffer*>(command_buffer).rootCommandBuffer : command_buffer);
}

@implementation MPSCommandBuffer {
  id<MTLCommandBuffer> _root;
}
@synthesize label = _label;

+ (instancetype)commandBufferFromCommandQueue:(id<MTLCommandQueue>)queue {
  enter(_cmd);
  require(queue != nil, "a command queue is nil");
  id<MTLCommandBuffer> root = [queue commandBuffer];
  return root ? [self commandBufferWithCommandBuffer:root] : nil;
}

+ (instancetype)commandBufferWithCommandBuffer:(id<MTLCommandBuffer>)commandBuffer {
  enter(_cmd);
  MPSCommandBuffer* wrapper = [self new];
  wrapper->_root = root_of(commandBuffer);
  return wrapper;
}

- (void)commitAndContinue {
  enter(_cmd);
  auto* queue = static_cast<StandinQueue*>(_root.commandQueue);
  [_root commit];
  add("commits", -1);
  add("continued_commits");
  require(queue->_slots->try_acquire_for(120s), "deadlock: no room in the queue to continue");
  _root = [[StandinCommandBuffer alloc] initWithQueue:queue];
}

- (id<MTLCommandBuffer>)commandBuffer {
  return _root;
}
- (id<MTLCommandBuffer>)rootCommandBuffer {
  return _root;
}
- (id<MTLDevice>)device {
  return _root.device;
}
- (id<MTLCommandQueue>)commandQueue {
  return _root.commandQueue;
}
- (MTLCommandBufferStatus)status {
  return _root.status;
}
- (NSError*)error {
  return _root.error;
}
- (void)commit {
  [_root commit];
}
- (void)addCompletedHandler:(MTLCommandBufferHandler)handler {
  [_root addCompletedHandler:handler];
}
- (void)waitUntilCompleted {
  [_root waitUntilCompleted];
}
- (id<MTLBlitCommandEncoder>)blitCommandEncoder {
  return [_root blitCommandEncoder];
}
- (id<MTLComputeCommandEncoder>)computeCommandEncoder {
  return [_root computeCommandEncoder];
}
- (void)encodeWaitForEvent:(id<MTLEvent>)event value:(uint64_t)value {
  [_root encodeWaitForEvent:event value:value];
}
- (void)encodeSignalEvent:(id<MTLEvent>)event value:(uint64_t)value {
  [_root encodeSignalEvent:event value:value];
}
@end

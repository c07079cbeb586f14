#include "metal/queue.h"

#include <algorithm>
#include <atomic>

namespace mg::metal {

// Ends when every command buffer of a submission has, with the first error of any. Its methods run in
// completion handlers.
class Completion final : public Event {
 public:
  void begin_part() noexcept { ++parts_; }
  void end_part() noexcept {
    if (--parts_ > 0) return;
    const std::lock_guard lock(mutex_);
    finish(error_);
  }

  void note(std::exception_ptr error) noexcept {
    const std::lock_guard lock(mutex_);
    if (!error_) error_ = std::move(error);
  }
  void note(NSError* error, NSInteger out_of_memory = MTLCommandBufferErrorOutOfMemory) noexcept {
    if (!error) return;
    try {
      guarded([&] {
        fail(error.code == out_of_memory ? ErrorKind::OutOfMemory : ErrorKind::Device,
             "a Metal command buffer failed: ", to_text(error.localizedDescription));
      });
    } catch (...) {
      note(std::current_exception());
    }
  }

 protected:
  // No handler will ever run in a forked child.
  void poll() override {
    try {
      refuse_if_forked();
    } catch (const Error&) {
      finish(std::current_exception());
    }
  }

 private:
  std::atomic<int> parts_{1};  // the submitter is the first
  std::mutex mutex_;
  std::exception_ptr error_;
};

namespace {

// Enough to keep the GPU busy. A commit may take several of the queue's 64 command buffers, and past those
// Metal would block in the middle of encoding.
constexpr size_t kMaxInFlight = 16;

void end_commit(Completion& completion, Progress& progress, uint64_t number) {
  progress.end(number);
  completion.end_part();
}

}  // namespace

Queue::Queue(id<MTLDevice> device)
    : device_(device), queue_(made([device newCommandQueue], "a command queue")), progress_(device) {}

EventPtr Queue::submit(std::span<const Task> tasks) {
  return guarded([&]() -> EventPtr {
    progress_.wait_until_fewer_than(kMaxInFlight);
    const std::lock_guard lock(mutex_);
    hazards_.forget_through(progress_.last_ended());
    Encoder encoder(*this);
    const auto attempt = [&](const auto& action) {
      try {
        guarded(action);
        return true;
      } catch (...) {
        encoder.completion_->note(std::current_exception());
        return false;
      }
    };
    for (const Task& task : tasks) {
      if (!attempt([&] { task(encoder); })) break;
    }
    attempt([&] { encoder.commit(); });
    encoder.completion_->end_part();
    return encoder.completion_;
  });
}

bool Queue::may_write(const TensorData& view) const {
  refuse_if_forked();
  // The lock is held while another thread encodes, and that work may write anything.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  return !lock || hazards_.last_write(view) > progress_.last_ended();
}

void run_and_wait(Queue& queue, const Queue::Task& task, std::span<const TensorData> buffers) {
  const EventPtr event = queue.submit({&task, 1});
  try {
    event->wait();
  } catch (...) {
    // Interrupted work is still using them, and this keeps them out of the pool.
    for (const TensorData& data : buffers) data.buffer->native_handle();
    throw;
  }
}

Encoder::Encoder(Queue& queue)
    : queue_(queue), completion_(std::make_shared<Completion>()), awaited_(queue.last_on_metal4_) {}

MPSCommandBuffer* Encoder::commands() {
  if (!commands_) {
    commands_ = made([MPSCommandBuffer commandBufferFromCommandQueue:queue_.queue_], "a command buffer");
    roots_ = [NSMutableArray array];
  }
  // A wait holds back only its own command buffer.
  if (id<MTLCommandBuffer> root = commands_.rootCommandBuffer; roots_.lastObject != root) {
    [roots_ addObject:root];
    gated_ = 0;
  }
  if (gated_ < awaited_) {
    id<MTLSharedEvent> gate = queue_.progress_.gate(awaited_);
    if (gate) [commands_ encodeWaitForEvent:gate value:awaited_];
    gated_ = awaited_;
  }
  return commands_;
}

void Encoder::will_use(std::span<const TensorData> reads, std::span<const TensorData> writes) {
  const uint64_t conflict = queue_.hazards_.last_conflict(reads, writes);
  if (conflict > queue_.progress_.last_begun()) commit();
  // A task that raised may have left uses under a number that no commit took.
  const uint64_t last = queue_.progress_.last_begun();
  awaited_ = std::max(awaited_, std::min(conflict, last));
  queue_.hazards_.record(reads, writes, last + 1);
}

void Encoder::will_use_anything() {
  commit();
  awaited_ = queue_.progress_.last_begun();
}

void Encoder::keep(id object) {
  if (!kept_) kept_ = [NSMutableArray array];
  [kept_ addObject:object];
}

NSArray* Encoder::take_kept() {
  NSArray* kept = kept_;
  kept_ = nil;
  return kept;
}

MPSGraphExecutableExecutionDescriptor* Encoder::execution_descriptor() {
  MPSGraphExecutableExecutionDescriptor* descriptor = [MPSGraphExecutableExecutionDescriptor new];
  const std::shared_ptr<Completion> completion = completion_;
  descriptor.completionHandler = ^(NSArray<MPSGraphTensorData*>*, NSError* error) {
    completion->note(error);
  };
  // MPSGraph may put the work in command buffers of its own making.
  if (id<MTLSharedEvent> gate = queue_.progress_.gate(awaited_))
    [descriptor waitForEvent:gate value:awaited_];
  return descriptor;
}

void Encoder::commit() {
  if (!commands_) return;
  MPSCommandBuffer* commands = this->commands();
  commands_ = nil;
  [roots_ removeLastObject];  // a handler must not hold its own command buffer

  const std::shared_ptr<Completion> completion = completion_;
  NSArray<id<MTLCommandBuffer>>* earlier = roots_;
  NSArray* kept = take_kept();
  Progress* progress = &queue_.progress_;
  const uint64_t number = progress->last_begun() + 1;
  // Added only now: a handler stays with the buffer that was underneath when it was added.
  [commands addCompletedHandler:^(id<MTLCommandBuffer> ended) {
    static_cast<void>(kept);
    @autoreleasepool {
      for (id<MTLCommandBuffer> root in earlier) completion->note(root.error);
      completion->note(ended.error);
      end_commit(*completion, *progress, number);
    }
  }];
  counting_commit([&] { [commands commit]; });
}

void Encoder::counting_commit(const std::function<void()>& commit) {
  const uint64_t number = queue_.progress_.begin();
  completion_->begin_part();
  try {
    guarded(commit);
  } catch (...) {
    end_commit(*completion_, queue_.progress_, number);
    throw;
  }
}

void Encoder::encode_on_metal4([[maybe_unused]] NSArray<id<MTLBuffer>>* buffers,
                               [[maybe_unused]] const std::function<void(id encoder)>& encode) {
#if __MAC_OS_X_VERSION_MAX_ALLOWED >= 260000
  if (@available(macOS 26.0, *)) {
    will_use_anything();
    if (!queue_.metal4_queue_) queue_.metal4_queue_ = made([device() newMTL4CommandQueue], "a Metal 4 queue");
    id<MTL4CommandQueue> queue = queue_.metal4_queue_;
    id<MTL4CommandAllocator> allocator = made([device() newCommandAllocator], "a command allocator");
    id<MTL4CommandBuffer> commands = made([device() newCommandBuffer], "a Metal 4 command buffer");
    id<MTLResidencySet> resident =
        made([device() newResidencySetWithDescriptor:[MTLResidencySetDescriptor new] error:nil],
             "a residency set");
    for (id<MTLBuffer> buffer in buffers) [resident addAllocation:buffer];
    [resident commit];
    // Metal 4 retains nothing for us.
    for (id object in @[ allocator, commands, resident, buffers ]) keep(object);

    [commands beginCommandBufferWithAllocator:allocator];
    [commands useResidencySet:resident];
    id<MTL4ComputeCommandEncoder> encoder = made([commands computeCommandEncoder], "a Metal 4 encoder");
    encode_then_end(encoder, [&] {
      encode(encoder);
      [encoder barrierAfterStages:MTLStageDispatch
                beforeQueueStages:MTLStageAll
                visibilityOptions:MTL4VisibilityOptionDevice];
    });
    [commands endCommandBuffer];

    const std::shared_ptr<Completion> completion = completion_;
    NSArray* kept = take_kept();
    Progress* progress = &queue_.progress_;
    const uint64_t number = progress->last_begun() + 1;
    MTL4CommitOptions* options = [MTL4CommitOptions new];
    [options addFeedbackHandler:^(id<MTL4CommitFeedback> feedback) {
      static_cast<void>(kept);
      @autoreleasepool {
        completion->note(feedback.error, MTL4CommandQueueErrorOutOfMemory);
        end_commit(*completion, *progress, number);
      }
    }];
    if (id<MTLSharedEvent> gate = progress->gate(awaited_)) [queue waitForEvent:gate value:awaited_];
    counting_commit([&] {
      const id<MTL4CommandBuffer> list[] = {commands};
      [queue commit:list count:1 options:options];
    });
    awaited_ = queue_.last_on_metal4_ = number;
  }
#endif
}

}  // namespace mg::metal

// Putting work on the GPU, in order.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>

#include "memory/tensor_data.h"
#include "metal/apple.h"
#include "metal/ordering.h"

namespace mg::metal {

class Completion;
class Encoder;

// Metal ends a queue's command buffers in turn, but overlaps their work unless it sees a hazard. Work with a
// hazard that it cannot see waits for an event.
class Queue {
 public:
  using Task = std::function<void(Encoder&)>;

  explicit Queue(id<MTLDevice> device);

  // Encodes the tasks and commits them, one caller at a time. An error ends the encoding, and the event then
  // raises it once the earlier tasks have run. This waits first while too many commits are in flight.
  EventPtr submit(std::span<const Task> tasks);
  // Whether work that has not ended writes some of this host memory.
  bool may_write(const TensorData& view) const;
  id<MTLCommandQueue> object() const { return queue_; }

 private:
  friend class Encoder;

  id<MTLDevice> device_;
  id<MTLCommandQueue> queue_;
  [[maybe_unused]] id metal4_queue_ = nil;  // made on first use
  Progress progress_;
  mutable std::mutex mutex_;
  Hazards hazards_;
  uint64_t last_on_metal4_ = 0;  // Metal tracks nothing on that queue, so all later work follows this commit
};

// Runs work of the device's own on fresh buffers, which the runtime does not keep alive for it.
void run_and_wait(Queue& queue, const Queue::Task& task, std::span<const TensorData> buffers);

// What a task encodes with. Tasks run under `guarded`.
class Encoder {
 public:
  explicit Encoder(Queue& queue);

  id<MTLDevice> device() const { return queue_.device_; }
  // Encoding a graph may commit the buffer underneath, so keep only this wrapper.
  MPSCommandBuffer* commands();
  // Orders the coming task after earlier ones that may have used its memory through another MTLBuffer.
  void will_use(std::span<const TensorData> reads, std::span<const TensorData> writes);
  // The same for a task whose memory is unknown.
  void will_use_anything();
  // Holds an object until the work ends.
  void keep(id object);
  // Makes a graph wait as `will_use` asked, and reports its error to the submission's event.
  MPSGraphExecutableExecutionDescriptor* execution_descriptor();
  // Calls `encode` with the compute encoder of a Metal 4 command buffer, in which `buffers` are resident, and
  // commits that. Needs macOS 26.
  void encode_on_metal4(NSArray<id<MTLBuffer>>* buffers, const std::function<void(id encoder)>& encode);

 private:
  friend class Queue;

  void commit();
  // Gives the next number to a commit, whose handler must end it. Ends it here if `commit` raises.
  void counting_commit(const std::function<void()>& commit);
  NSArray* take_kept();

  Queue& queue_;
  std::shared_ptr<Completion> completion_;
  MPSCommandBuffer* commands_ = nil;
  NSMutableArray<id<MTLCommandBuffer>>* roots_ = nil;  // every buffer seen underneath `commands_`
  NSMutableArray* kept_ = nil;
  uint64_t awaited_;    // the commit that the coming work must follow
  uint64_t gated_ = 0;  // the one that the buffer underneath `commands_` already waits for
};

// Metal aborts over an encoder that is left open, so this ends it even when `encode` raises.
template <class CommandEncoder, class Encode>
void encode_then_end(CommandEncoder encoder, Encode encode) {
  try {
    guarded(encode);
  } catch (...) {
    [encoder endEncoding];
    throw;
  }
  [encoder endEncoding];
}

}  // namespace mg::metal

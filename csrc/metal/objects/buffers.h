// MTLBuffers: pooled ones of our own, aliases of host memory, and other libraries'.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>

#include "memory/tensor_data.h"
#include "metal/apple.h"

namespace mg::metal {

// Inside a `Buffer`, `id` names a method.
using BufferObject = id<MTLBuffer>;

class MetalBuffer : public Buffer {
 public:
  // The bytes start `start` into the MTLBuffer.
  MetalBuffer(Device* device, BufferObject object, int64_t start, int64_t size, bool readonly);

  BufferObject object() const { return object_.get(); }
  int64_t start() const { return start_; }
  // Whether Metal sees every hazard on the bytes. It does not when another MTLBuffer may cover them too.
  virtual bool is_tracked() const { return false; }
  // Another library's MTLBuffer may have hazard tracking off, so that Metal does not even order its own uses.
  virtual bool is_imported() const { return false; }
  NativeHandle native_handle() const override;

 protected:
  Held<BufferObject> object_;
  // Whoever was given the handle may hold it for longer than we do.
  mutable std::atomic<bool> handed_out_{false};

 private:
  int64_t start_;
};

// For a view of the Metal device's memory.
inline const MetalBuffer& buffer_of(const TensorData& data) {
  return static_cast<MetalBuffer&>(*data.buffer);
}
inline int64_t offset_in_object(const TensorData& data) { return buffer_of(data).start() + data.offset; }

// Makes the device's buffers. Freed ones are kept for reuse, up to a bound, and the oldest go first.
class Allocator {
 public:
  Allocator(Device* owner, id<MTLDevice> device);

  BufferPtr allocate(int64_t size);
  // Null when Metal refuses.
  BufferPtr alias(const BufferPtr& host);
  BufferPtr import(id<MTLBuffer> object, bool readonly, std::shared_ptr<void> owner);
  // Frees what is kept for reuse.
  void trim();

 private:
  class PooledBuffer;
  struct Spare {
    Held<id<MTLBuffer>> object;
    int64_t length;
  };

  id<MTLBuffer> take(int64_t length);
  void give_back(Spare spare);

  Device* owner_;
  id<MTLDevice> device_;
  int64_t max_length_;
  int64_t max_spare_bytes_;
  std::mutex mutex_;
  std::deque<Spare> spares_;
  int64_t spare_bytes_ = 0;
};

}  // namespace mg::metal

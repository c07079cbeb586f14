#include "metal/objects/buffers.h"

#include <unistd.h>

#include <algorithm>
#include <bit>

#include "memory/stats.h"

namespace mg::metal {
namespace {

constexpr int64_t kMaxSpareBytes = int64_t{1} << 30;
constexpr size_t kMaxSpares = 512;
constexpr int64_t kMinLength = 256;

int64_t round_up(int64_t value, int64_t step) { return (value + step - 1) / step * step; }

// Never 0, and at most an eighth more than was asked for, so that similar sizes share buffers.
int64_t size_class(int64_t size) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size)) / 8);
  return round_up(std::max<int64_t>(size, 1), std::max(step, kMinLength));
}

// Managed memory has an address too, but its two copies would need synchronising.
bool is_shared(id<MTLBuffer> object) { return object.storageMode == MTLStorageModeShared; }

std::byte* host_address(id<MTLBuffer> object, int64_t start) {
  return is_shared(object) ? static_cast<std::byte*>([object contents]) + start : nullptr;
}

class BorrowedMetalBuffer : public MetalBuffer {
 public:
  BorrowedMetalBuffer(Device* device, BufferObject object, int64_t start, int64_t size, bool readonly,
                      std::shared_ptr<void> owner)
      : MetalBuffer(device, object, start, size, readonly), owner_(std::move(owner)) {}
  // The MTLBuffer goes before the memory under it.
  ~BorrowedMetalBuffer() override { object_ = {}; }

 private:
  std::shared_ptr<void> owner_;
};

class ImportedMetalBuffer final : public BorrowedMetalBuffer {
 public:
  using BorrowedMetalBuffer::BorrowedMetalBuffer;
  bool is_imported() const override { return true; }
};

}  // namespace

MetalBuffer::MetalBuffer(Device* device, BufferObject object, int64_t start, int64_t size, bool readonly)
    : Buffer(device, host_address(object, start), size, readonly, is_shared(object)),
      object_(object),
      start_(start) {}

NativeHandle MetalBuffer::native_handle() const {
  handed_out_ = true;
  return guarded([&] { return NativeHandle{(__bridge void*)object(), start_}; });
}

// The runtime holds a buffer until its work has ended, so one that is destroyed is idle.
class Allocator::PooledBuffer final : public MetalBuffer {
 public:
  PooledBuffer(Allocator& allocator, BufferObject object, int64_t size, int64_t length)
      : MetalBuffer(allocator.owner_, object, 0, size, false), allocator_(allocator), length_(length) {
    count_allocation(size);
  }
  ~PooledBuffer() override {
    count_allocation(-size());
    if (!handed_out_ && !is_forked()) allocator_.give_back({std::move(object_), length_});
  }

  bool is_tracked() const override { return true; }

 private:
  Allocator& allocator_;
  int64_t length_;
};

Allocator::Allocator(Device* owner, id<MTLDevice> device)
    : owner_(owner),
      device_(device),
      max_length_(static_cast<int64_t>(device.maxBufferLength)),
      max_spare_bytes_(
          std::min(kMaxSpareBytes, static_cast<int64_t>(device.recommendedMaxWorkingSetSize / 8))) {}

BufferPtr Allocator::allocate(int64_t size) {
  if (size > max_length_) {
    fail(ErrorKind::OutOfMemory, "cannot allocate ", size, " bytes on metal: a buffer holds at most ",
         max_length_);
  }
  return guarded([&]() -> BufferPtr {
    const int64_t length = std::min(size_class(size), max_length_);
    id<MTLBuffer> object = take(length);
    if (!object) object = [device_ newBufferWithLength:length options:MTLResourceStorageModeShared];
    if (!object) {
      trim();
      object = [device_ newBufferWithLength:length options:MTLResourceStorageModeShared];
    }
    if (!object) fail(ErrorKind::OutOfMemory, "Metal could not allocate ", size, " bytes");
    return std::make_shared<PooledBuffer>(*this, object, size, length);
  });
}

BufferPtr Allocator::alias(const BufferPtr& host) {
  if (!host->host_visible()) return nullptr;
  if (host->size() == 0) return allocate(0);
  // Metal takes only whole pages.
  const int64_t page = sysconf(_SC_PAGESIZE);
  const auto start = static_cast<int64_t>(reinterpret_cast<uintptr_t>(host->address()) % page);
  const int64_t length = round_up(start + host->size(), page);
  if (length > max_length_) return nullptr;
  return guarded([&]() -> BufferPtr {
    id<MTLBuffer> object = [device_ newBufferWithBytesNoCopy:host->address() - start
                                                      length:length
                                                     options:MTLResourceStorageModeShared
                                                 deallocator:nil];
    if (!object) return nullptr;
    return std::make_shared<BorrowedMetalBuffer>(owner_, object, start, host->size(), host->readonly(), host);
  });
}

BufferPtr Allocator::import(id<MTLBuffer> object, bool readonly, std::shared_ptr<void> owner) {
  return std::make_shared<ImportedMetalBuffer>(owner_, object, 0, static_cast<int64_t>(object.length),
                                               readonly, std::move(owner));
}

void Allocator::trim() {
  refuse_if_forked();
  const std::lock_guard lock(mutex_);
  spares_.clear();
  spare_bytes_ = 0;
}

id<MTLBuffer> Allocator::take(int64_t length) {
  const std::lock_guard lock(mutex_);
  const auto found = std::find_if(spares_.rbegin(), spares_.rend(),
                                  [&](const Spare& spare) { return spare.length == length; });
  if (found == spares_.rend()) return nil;
  id<MTLBuffer> object = found->object.get();
  spares_.erase(std::next(found).base());
  spare_bytes_ -= length;
  return object;
}

void Allocator::give_back(Spare spare) {
  if (spare.length > max_spare_bytes_) return;
  const std::lock_guard lock(mutex_);
  spare_bytes_ += spare.length;
  spares_.push_back(std::move(spare));
  while (spare_bytes_ > max_spare_bytes_ || spares_.size() > kMaxSpares) {
    spare_bytes_ -= spares_.front().length;
    spares_.pop_front();
  }
}

}  // namespace mg::metal

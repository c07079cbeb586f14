// Small blocks come from malloc. Large ones are mapped, and kept for reuse so that their pages fault only
// once.
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/shape.h"
#include "memory/buffer.h"
#include "memory/stats.h"

namespace mg {
namespace {

constexpr int64_t kAlignment = 64;
constexpr int64_t kMiB = int64_t{1} << 20;
#if defined(__SANITIZE_ADDRESS__)
constexpr int64_t kSmallestPooled = int64_t{1} << 32;  // the sanitizer watches only what malloc gives
#else
constexpr int64_t kSmallestPooled = kMiB / 8;
#endif
constexpr int64_t kPoolLimit = 256 * kMiB;
// How far idle blocks may lift the process above the most that was ever in use at once.
constexpr int64_t kPoolHeadroom = 16 * kMiB;

struct HostBlock {
  std::byte* address;
  int64_t capacity;
};

class HostPool {
 public:
  // Never destroyed: buffers may outlive static destructors.
  static HostPool& instance() {
    static HostPool* const pool = new HostPool;
    return *pool;
  }

  // The address is null when memory has run out. A block that is not `reusable` is fresh, and so zeroed.
  HostBlock take(int64_t size, bool reusable) {
    // Eight sizes to each doubling, so that similar requests share blocks. Untouched pages cost nothing.
    const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size)) / 8);
    const int64_t capacity = (size + step - 1) / step * step;
    const std::lock_guard lock(mutex_);
    const auto found = std::find_if(idle_.rbegin(), idle_.rend(),
                                    [&](const HostBlock& block) { return block.capacity == capacity; });
    HostBlock block{nullptr, capacity};
    if (reusable && found != idle_.rend()) {
      block = *found;
      idle_.erase(std::next(found).base());
      idle_bytes_ -= capacity;
    } else if (block.address = map(size, capacity); !block.address) {
      trim(0);
      if (block.address = map(size, capacity); !block.address) return block;
    }
    used_bytes_ += capacity;
    peak_bytes_ = std::max(peak_bytes_, used_bytes_);
    trim(peak_bytes_ + kPoolHeadroom - used_bytes_);
    return block;
  }

  void give_back(HostBlock block) {
    const std::lock_guard lock(mutex_);
    used_bytes_ -= block.capacity;
    if (block.capacity > kPoolLimit) {
      munmap(block.address, block.capacity);
      return;
    }
    trim(kPoolLimit - block.capacity);
    idle_.push_back(block);
    idle_bytes_ += block.capacity;
  }

  int64_t idle_bytes() {
    const std::lock_guard lock(mutex_);
    return idle_bytes_;
  }

 private:
  HostPool() {
    // `give_back` runs in destructors, so it must never need memory.
    idle_.reserve(kPoolLimit / kSmallestPooled);
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  static std::byte* map([[maybe_unused]] int64_t size, int64_t capacity) {
    void* address = mmap(nullptr, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (address == MAP_FAILED) return nullptr;
#ifdef MADV_HUGEPAGE
    constexpr int64_t kHugePage = 2 * kMiB;
    const int64_t touched = std::min(capacity, (size + kHugePage - 1) / kHugePage * kHugePage);
    if (size >= kHugePage) madvise(address, touched, MADV_HUGEPAGE);
#endif
    return static_cast<std::byte*>(address);
  }

  // Unmaps the blocks that have been idle longest.
  void trim(int64_t limit) {
    auto kept = idle_.begin();
    for (; idle_bytes_ > limit; ++kept) {
      munmap(kept->address, kept->capacity);
      idle_bytes_ -= kept->capacity;
    }
    idle_.erase(idle_.begin(), kept);
  }

  std::mutex mutex_;
  std::vector<HostBlock> idle_;
  int64_t idle_bytes_ = 0;
  int64_t used_bytes_ = 0;
  int64_t peak_bytes_ = 0;
};

class HostBuffer final : public Buffer {
 public:
  HostBuffer(HostBlock block, int64_t size)
      : Buffer(nullptr, block.address + (-reinterpret_cast<uintptr_t>(block.address) % kAlignment), size,
               false),
        block_(block) {
    count_allocation(size);
  }
  ~HostBuffer() override {
    count_allocation(-size());
    if (size() < kSmallestPooled) {
      std::free(block_.address);
    } else {
      HostPool::instance().give_back(block_);
    }
  }

 private:
  HostBlock block_;
};

BufferPtr allocate(int64_t size, bool zeroed) {
  HostBlock block{nullptr, size + (size < kSmallestPooled ? kAlignment : 0)};
  if (size >= 0 && size < kSmallestPooled) {
    // Aligning by hand keeps small blocks on malloc's fast path.
    block.address =
        static_cast<std::byte*>(zeroed ? std::calloc(block.capacity, 1) : std::malloc(block.capacity));
  } else if (size >= 0 && size <= kMaxElements) {
    block = HostPool::instance().take(size, !zeroed);
  }
  if (!block.address) fail(ErrorKind::OutOfMemory, "cannot allocate ", size, " bytes of host memory");
  return std::make_shared<HostBuffer>(block, size);
}

}  // namespace

BufferPtr allocate_host(int64_t size) { return allocate(size, false); }
BufferPtr allocate_host_zeroed(int64_t size) { return allocate(size, true); }
int64_t pooled_host_bytes() { return HostPool::instance().idle_bytes(); }

}  // namespace mg

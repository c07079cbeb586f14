#include "cuda/context.h"

#include <pthread.h>

#include <atomic>
#include <bit>

#include "base/error.h"
#include "cuda/kernel_cache.h"
#include "memory/stats.h"

namespace mg::cuda {
namespace {

constexpr int64_t kMaxIdleBytes = int64_t{2} << 30;
constexpr int64_t kSmallestBlock = 512;

std::atomic<bool> in_forked_child{false};

// Eight sizes to each doubling, so that similar requests share blocks and little is wasted.
int64_t capacity_for(int64_t size) {
  const int64_t step = std::max<int64_t>(
      kSmallestBlock, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size))) / 8);
  return std::max(kSmallestBlock, (size + step - 1) / step * step);
}

int multiprocessors_of(int ordinal) {
  constexpr int kMultiprocessors = 16;
  int count = 0;
  check(driver().cuDeviceGetAttribute(&count, kMultiprocessors, ordinal), "ask about the GPU");
  return count;
}

}  // namespace

const char* const kUtilitySource = R"cuda(
typedef long long i64;
struct TableEntries { void* addresses[32]; };
extern "C" __global__ void set_table(void** table, const __grid_constant__ TableEntries entries) {
  table[threadIdx.x] = entries.addresses[threadIdx.x];
}
struct StridedCopyArguments { i64 count, rank, itemsize, shape[16], source_strides[16], destination_strides[16]; };
extern "C" __global__ void copy_strided(const char* source, char* destination, const __grid_constant__ StridedCopyArguments copy) {
  i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index >= copy.count) return;
  for (int axis = copy.rank - 1; axis >= 0; index /= copy.shape[axis--]) {
    source += index % copy.shape[axis] * copy.source_strides[axis];
    destination += index % copy.shape[axis] * copy.destination_strides[axis];
  }
  for (int byte = 0; byte < copy.itemsize; ++byte) destination[byte] = source[byte];
}
)cuda";

MemoryPool::Block MemoryPool::take(int64_t size) {
  Context::require_own_process();
  const int64_t capacity = capacity_for(size);
  void* address = nullptr;
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = idle_.find(capacity); found != idle_.end()) {
      address = found->second;
      idle_bytes_ -= capacity;
      idle_.erase(found);
    }
  }
  if (!address) {
    const Context::Scope scope(context_);
    const auto allocate = pinned_host_ ? driver().cuMemAllocHost_v2 : driver().cuMemAlloc_v2;
    int status = allocate(&address, capacity);
    if (status == kOutOfMemory) {
      release_idle();
      status = allocate(&address, capacity);
    }
    if (status == kOutOfMemory) {
      fail(ErrorKind::OutOfMemory, "cannot allocate ", size, " bytes of ",
           pinned_host_ ? "pinned host" : "GPU", " memory");
    }
    // After a kernel has faulted, every call returns that fault.
    check(status, "allocate memory");
  }
  return {static_cast<std::byte*>(address),
          [this, capacity](std::byte* block) { give_back(block, capacity); }};
}

void MemoryPool::give_back(std::byte* address, int64_t capacity) noexcept {
  if (in_forked_child) return;
  {
    const std::lock_guard lock(mutex_);
    if (idle_bytes_ + capacity <= kMaxIdleBytes) {
      idle_.emplace(capacity, address);
      idle_bytes_ += capacity;
      return;
    }
  }
  release(address);
}

void MemoryPool::release(std::byte* address) noexcept {
  context_.destroy(pinned_host_ ? driver().cuMemFreeHost : driver().cuMemFree_v2, address);
}

void MemoryPool::release_idle() {
  const std::lock_guard lock(mutex_);
  for (const auto& [capacity, address] : idle_) release(address);
  idle_.clear();
  idle_bytes_ = 0;
}

CudaBuffer::CudaBuffer(Device& device, std::byte* address, int64_t size, bool readonly,
                       std::shared_ptr<void> owner, bool counted)
    : Buffer(&device, address, size, readonly, false), owner_(std::move(owner)), counted_(counted) {
  if (counted_) count_allocation(size);
}

CudaBuffer::~CudaBuffer() {
  if (counted_) count_allocation(-size());
}

void Context::note_start() {
  pthread_atfork(nullptr, nullptr, [] { in_forked_child = true; });
}

void Context::require_own_process() {
  if (in_forked_child) {
    fail(ErrorKind::Device,
         "cuda cannot be used after fork, because the parent process had started it; start workers with "
         "'spawn'");
  }
}

Context::Scope::Scope(const Context& context) {
  require_own_process();
  check(driver().cuCtxPushCurrent_v2(context.handle_), "use the GPU");
}

Context::Scope::~Scope() {
  Handle popped = nullptr;
  driver().cuCtxPopCurrent_v2(&popped);
}

Context::Context(Device& device, int ordinal, int architecture)
    : architecture(architecture), multiprocessors(multiprocessors_of(ordinal)), device_(device) {
  constexpr unsigned kNonBlocking = 1;
  require_own_process();
  check(driver().cuDevicePrimaryCtxRetain(&handle_, ordinal), "start the GPU");
  const Scope scope(*this);
  for (Handle* stream : {&compute_stream, &upload_stream, &download_stream})
    check(driver().cuStreamCreate(stream, 0), "make a stream");
  check(driver().cuStreamCreate(&capture_stream, kNonBlocking), "make a stream");
}

BufferPtr Context::allocate(int64_t size) {
  const MemoryPool::Block block = device_memory.take(size);
  return std::make_shared<CudaBuffer>(device_, block.get(), size, false, block, true);
}

void Context::destroy(int (*function)(Handle), Handle handle) const noexcept {
  if (!handle || in_forked_child || driver().cuCtxPushCurrent_v2(handle_) != 0) return;
  function(handle);
  Handle popped = nullptr;
  driver().cuCtxPopCurrent_v2(&popped);
}

Handle Context::cublas_handle() {
  if (!cublas_) check_cublas(cublas().cublasLtCreate(&cublas_), "start cuBLASLt");
  return cublas_;
}

Handle Context::cudnn_handle() {
  if (!cudnn_) check_cudnn(cudnn().cudnnCreate(&cudnn_), "start cuDNN");
  return cudnn_;
}

Handle Context::utility_kernel(const char* name) {
  if (!utilities_)
    check(driver().cuModuleLoadData(&utilities_, compile_kernels(kUtilitySource, architecture).data()),
          "load kernels");
  Handle& kernel = utility_kernels_[name];
  if (!kernel) check(driver().cuModuleGetFunction(&kernel, utilities_, name), "find a kernel");
  return kernel;
}

void Context::launch(Handle kernel, int64_t blocks, int threads, void** arguments, Handle stream,
                     int shared_bytes, bool starts_early) const {
  // From Hopper on, a kernel can be set up while the one before it runs. See `await_earlier_kernels`.
  constexpr LaunchAttribute kProgrammaticSerialization{6, {1}};
  constexpr int kHopper = 90;
  const LaunchConfiguration configuration{
      {static_cast<unsigned>(blocks), 1, 1}, {static_cast<unsigned>(threads), 1, 1},
      static_cast<unsigned>(shared_bytes),   stream,
      &kProgrammaticSerialization,           starts_early && architecture >= kHopper ? 1U : 0U};
  check(driver().cuLaunchKernelEx(&configuration, kernel, arguments, nullptr), "launch a kernel");
}

Owned Context::capture(const std::function<void()>& enqueue) const {
  constexpr int kRelaxed = 2;  // other threads may go on allocating
  Handle captured = nullptr;
  check(driver().cuStreamBeginCapture_v2(capture_stream, kRelaxed), "capture a graph");
  try {
    enqueue();
  } catch (...) {
    driver().cuStreamEndCapture(capture_stream, &captured);
    destroy(driver().cuGraphDestroy, captured);
    throw;
  }
  check(driver().cuStreamEndCapture(capture_stream, &captured), "capture a graph");
  Handle graph = nullptr;
  const int status = driver().cuGraphInstantiateWithFlags(&graph, captured, 0);
  driver().cuGraphDestroy(captured);
  check(status, "instantiate a graph");
  return {graph, [this](Handle unused) { destroy(driver().cuGraphExecDestroy, unused); }};
}

Owned Context::timing_event() const {
  Handle event = nullptr;
  check(driver().cuEventCreate(&event, 0), "make an event");
  return {event, [this](Handle unused) { destroy(driver().cuEventDestroy_v2, unused); }};
}

double seconds_between(const Owned& start, const Owned& end) {
  float milliseconds = 0;
  check(driver().cuEventElapsedTime_v2(&milliseconds, start.get(), end.get()), "read a time");
  return milliseconds / 1e3;
}

}  // namespace mg::cuda

// One GPU: its streams, its memory and the libraries' handles.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "cuda/libraries.h"
#include "device/device.h"

namespace mg::cuda {

class Context;

// One of the driver's objects, which goes with its last owner.
using Owned = std::shared_ptr<void>;

// Between two events that have happened.
double seconds_between(const Owned& start, const Owned& end);

// Keeps freed blocks for reuse, up to a bound, because the driver's own calls wait for the GPU.
class MemoryPool {
 public:
  using Block = std::shared_ptr<std::byte>;

  MemoryPool(Context& context, bool pinned_host) : context_(context), pinned_host_(pinned_host) {}
  Block take(int64_t size);

 private:
  void give_back(std::byte* address, int64_t capacity) noexcept;
  void release(std::byte* address) noexcept;
  void release_idle();

  Context& context_;
  bool pinned_host_;
  std::mutex mutex_;
  std::multimap<int64_t, std::byte*> idle_;
  int64_t idle_bytes_ = 0;
};

class CudaBuffer final : public Buffer {
 public:
  CudaBuffer(Device& device, std::byte* address, int64_t size, bool readonly, std::shared_ptr<void> owner,
             bool counted);
  ~CudaBuffer() override;

  // The last batches that wrote it, that used it on the compute stream, and that read it on the download
  // stream. The runtime holds each until it ends. Guarded by the context's `queue_mutex`.
  std::weak_ptr<Event> last_write, last_compute, last_download;

 private:
  std::shared_ptr<void> owner_;
  bool counted_;
};

class Context {
 public:
  // Makes the context current on this thread. Raises in a forked child, where the driver cannot be used.
  class Scope {
   public:
    explicit Scope(const Context& context);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();
  };

  Context(Device& device, int ordinal, int architecture);

  BufferPtr allocate(int64_t size);
  // For destructors: does nothing where the driver cannot be used any more.
  void destroy(int (*function)(Handle), Handle handle) const noexcept;
  static void require_own_process();
  static void note_start();

  // The GPU's name.
  std::string description() const { return device_.description(); }

  // These need a scope and `queue_mutex`.
  Handle cublas_handle();
  Handle cudnn_handle();
  Handle utility_kernel(const char* name);
  void launch(Handle kernel, int64_t blocks, int threads, void** arguments, Handle stream,
              int shared_bytes = 0, bool starts_early = false) const;
  // A graph of what `enqueue` puts on `capture_stream`, ready to launch.
  Owned capture(const std::function<void()>& enqueue) const;
  Owned timing_event() const;

  const int architecture;
  const int multiprocessors;
  // These three wait for the legacy default stream and it for them, which orders us with other libraries.
  Handle compute_stream = nullptr;
  Handle upload_stream = nullptr;
  Handle download_stream = nullptr;
  Handle capture_stream = nullptr;
  // Held while anything is put on a stream.
  std::mutex queue_mutex;
  MemoryPool device_memory{*this, false};
  MemoryPool pinned_memory{*this, true};

 private:
  Device& device_;
  Handle handle_ = nullptr;
  Handle cublas_ = nullptr;
  Handle cudnn_ = nullptr;
  Handle utilities_ = nullptr;
  std::map<std::string, Handle> utility_kernels_;
};

// The arguments of the utility kernels `set_table` and `copy_strided`.
struct TableEntries {
  static constexpr int kCount = 32;
  void* addresses[kCount];
};
struct StridedCopyArguments {
  int64_t count, rank, itemsize;
  int64_t shape[kMaxRank], source_strides[kMaxRank], destination_strides[kMaxRank];
};
extern const char* const kUtilitySource;

}  // namespace mg::cuda

#include "cuda/batch.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>
#include <vector>

#include "cuda/program.h"

namespace mg::cuda {
namespace {

constexpr unsigned kNoTiming = 2;
constexpr int kNotReady = 600;

// Host memory on its way through pinned memory, which is what lets a copy overlap with other work.
struct Staged {
  MemoryPool::Block pinned;
  std::byte* destination;  // null for an upload
  int64_t size;
  BufferPtr resident;
};

class BatchEvent final : public Event {
 public:
  explicit BatchEvent(Context& context) : context_(context) {}
  ~BatchEvent() override {
    for (Handle marker : markers_) context_.destroy(driver().cuEventDestroy_v2, marker);
  }

  // Needs a scope.
  void commit(const std::vector<Handle>& streams, std::vector<Staged> staged) {
    const std::lock_guard lock(mutex_);
    for (Handle stream : streams) {
      check(driver().cuEventCreate(&markers_.emplace_back(), kNoTiming), "make an event");
      check(driver().cuEventRecord(markers_.back(), stream), "record an event");
    }
    staged_ = std::move(staged);
    committed_ = true;
  }

 protected:
  void poll() override {
    const std::lock_guard lock(mutex_);
    if (!committed_) return;
    try {
      const Context::Scope scope(context_);
      for (Handle marker : markers_) {
        const int status = driver().cuEventQuery(marker);
        if (status == kNotReady) return;
        check(status, "finish the work");
      }
      for (const Staged& copy : std::exchange(staged_, {})) {
        if (copy.destination) std::memcpy(copy.destination, copy.pinned.get(), copy.size);
      }
      finish();
    } catch (...) {
      finish(std::current_exception());
    }
  }

  // Spins first, as the driver does: waking from sleep takes longer than many programs run.
  void block() override {
    using namespace std::chrono;
    const steady_clock::time_point start = steady_clock::now();
    while (!done() && steady_clock::now() - start < milliseconds(50)) {
      steady_clock::now() - start < milliseconds(10) ? std::this_thread::yield()
                                                     : std::this_thread::sleep_for(microseconds(50));
    }
  }

 private:
  Context& context_;
  std::mutex mutex_;
  bool committed_ = false;
  std::vector<Handle> markers_;
  std::vector<Staged> staged_;
};

bool has_ended(const std::weak_ptr<Event>& work) {
  const EventPtr event = work.lock();
  return !event || event->done();
}

// Work goes onto the streams at once. A copy that no unfinished work conflicts with takes a stream of its
// own. So the next batch's feeds arrive, and the last one's results leave, while this one computes, even if
// it reads them.
class CudaBatch final : public Batch {
 public:
  explicit CudaBatch(Context& context) : context_(context), event_(std::make_shared<BatchEvent>(context)) {}

  ~CudaBatch() override {
    if (!event_) return;
    // Nobody will keep the memory of work that was never committed.
    for (Handle stream : streams_) context_.destroy(driver().cuStreamSynchronize, stream);
    event_->finish();
  }

  void run(Program& program, std::span<const TensorData> inputs,
           std::span<const TensorData> outputs) override {
    const Context::Scope scope(context_);
    const std::lock_guard lock(context_.queue_mutex);
    use(context_.compute_stream);
    for (const TensorData& view : inputs) note_computing(view, false);
    for (const TensorData& view : outputs) note_computing(view, true);
    static_cast<CudaProgram&>(program).enqueue(inputs, outputs, profile_);
  }

  void profile_into(std::vector<ProfileEntry>* entries) override { profile_ = entries; }

  bool copy(const TensorData& source, const TensorData& destination) override {
    const Context::Scope scope(context_);
    const bool uploads = source.buffer->host_visible();
    if (!uploads && !destination.buffer->host_visible()) {
      copy_on_device(source, destination);
      return true;
    }
    const TensorData& resident = uploads ? destination : source;
    TensorData dense = resident;
    if (!resident.is_dense()) {
      dense = TensorData::dense(context_.allocate(resident.nbytes()), resident.dtype, resident.shape);
      if (!uploads) copy_on_device(source, dense);
    }
    const Staged& staged =
        staged_.emplace_back(Staged{context_.pinned_memory.take(dense.nbytes()),
                                    uploads ? nullptr : destination.address(), dense.nbytes(), dense.buffer});
    if (uploads) std::memcpy(staged.pinned.get(), source.address(), staged.size);
    transfer(dense, staged.pinned.get(), uploads);
    if (uploads && !resident.is_dense()) copy_on_device(dense, destination);
    return true;
  }

  EventPtr commit() override {
    const Context::Scope scope(context_);
    event_->commit(streams_, std::move(staged_));
    return std::exchange(event_, nullptr);
  }

 private:
  static CudaBuffer& buffer_of(const TensorData& view) { return static_cast<CudaBuffer&>(*view.buffer); }

  void use(Handle stream) {
    if (std::find(streams_.begin(), streams_.end(), stream) == streams_.end()) streams_.push_back(stream);
  }

  void note_computing(const TensorData& view, bool writes) {
    buffer_of(view).last_compute = event_;
    if (writes) buffer_of(view).last_write = event_;
  }

  void transfer(const TensorData& resident, std::byte* pinned, bool uploads) {
    const std::lock_guard lock(context_.queue_mutex);
    CudaBuffer& buffer = buffer_of(resident);
    const bool idle = has_ended(buffer.last_write) &&
                      (!uploads || (has_ended(buffer.last_compute) && has_ended(buffer.last_download)));
    if (idle) {
      (uploads ? buffer.last_write : buffer.last_download) = event_;
    } else {
      note_computing(resident, uploads);
    }
    Handle stream = !idle     ? context_.compute_stream
                    : uploads ? context_.upload_stream
                              : context_.download_stream;
    use(stream);
    check(driver().cuMemcpyAsync(uploads ? resident.address() : pinned, uploads ? pinned : resident.address(),
                                 resident.nbytes(), stream),
          "copy");
    if (!idle) return;
    // Whatever is computed next comes after the copy.
    Handle marker = nullptr;
    check(driver().cuEventCreate(&marker, kNoTiming), "make an event");
    const std::unique_ptr<void, int (*)(Handle)> destroy(marker, driver().cuEventDestroy_v2);
    check(driver().cuEventRecord(marker, stream), "record an event");
    check(driver().cuStreamWaitEvent(context_.compute_stream, marker, 0), "order a copy");
  }

  void copy_on_device(const TensorData& source, const TensorData& destination) {
    constexpr int kThreads = 256;
    const std::lock_guard lock(context_.queue_mutex);
    use(context_.compute_stream);
    note_computing(source, false);
    note_computing(destination, true);
    std::byte* from = source.address();
    std::byte* to = destination.address();
    if (source.is_dense() && destination.is_dense()) {
      return check(driver().cuMemcpyAsync(to, from, source.nbytes(), context_.compute_stream), "copy");
    }
    StridedCopyArguments layout{
        source.count(), static_cast<int64_t>(source.rank()), itemsize(source.dtype), {}, {}, {}};
    std::copy(source.shape.begin(), source.shape.end(), layout.shape);
    std::copy(source.strides.begin(), source.strides.end(), layout.source_strides);
    std::copy(destination.strides.begin(), destination.strides.end(), layout.destination_strides);
    void* arguments[] = {static_cast<void*>(&from), static_cast<void*>(&to), &layout};
    context_.launch(context_.utility_kernel("copy_strided"), (layout.count + kThreads - 1) / kThreads,
                    kThreads, arguments, context_.compute_stream);
  }

  Context& context_;
  std::shared_ptr<BatchEvent> event_;
  std::vector<Handle> streams_;
  std::vector<Staged> staged_;
  std::vector<ProfileEntry>* profile_ = nullptr;
};

}  // namespace

std::unique_ptr<Batch> begin_batch(Context& context) { return std::make_unique<CudaBatch>(context); }

}  // namespace mg::cuda

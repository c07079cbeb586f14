#include "cpu/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <exception>
#include <memory>
#include <mutex>
#include <new>
#include <thread>

#include "cpu/read_ahead.h"

namespace mg::cpu {
namespace {

constexpr std::size_t kCacheLine = 64;
constexpr std::size_t kStackBytes = std::size_t{8} << 20;
// Long enough to bridge a serial step or a trip through Python; waking a sleeper costs about 50 us.
constexpr std::chrono::microseconds kSpinTime{300};
// The last part of that. Yielding sooner would give any other busy process a time slice between two steps.
constexpr std::chrono::microseconds kYieldingTime{200};

thread_local bool inside_task = false;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

// Lives on the caller's stack, which outlasts every worker's use of it.
class Job {
 public:
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): only the shares in use are written.
  Job(int threads, std::int64_t count, TaskFunction function, const void* context)
      : threads_(threads), function_(function), context_(context) {
    for (int i = 0; i < threads; ++i) shares_[i] = {count * i / threads, count * (i + 1) / threads};
  }

  void work(int first_share) noexcept {
    inside_task = true;
    try {
      for (int i = 0; i < threads_; ++i) drain(shares_[(first_share + i) % threads_]);
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
    inside_task = false;
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  // Not std::atomic, whose constructor would touch all of the array on every call.
  struct alignas(kCacheLine) Share {
    std::int64_t next;
    std::int64_t end;
  };

  void drain(Share& share) {
    // Looking first leaves a finished share in every thread's cache, where adding would pass it around.
    while (__atomic_load_n(&share.next, __ATOMIC_RELAXED) < share.end &&
           !failed_.load(std::memory_order_relaxed)) {
      const std::int64_t task = __atomic_fetch_add(&share.next, 1, __ATOMIC_RELAXED);
      if (task >= share.end) return;
      function_(context_, task);
    }
  }

  std::array<Share, kMaxThreads> shares_;
  int threads_;
  TaskFunction function_;
  const void* context_;
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
};

class alignas(kCacheLine) Worker {
 public:
  // A plain store, so that offers to many workers travel together. `wake` must follow. It can miss a worker
  // that falls asleep at that instant, whose share the others then take.
  void offer(Job& job, int share) {
    job_ = &job;
    share_ = share;
    state_.store(State::offered, std::memory_order_release);
  }

  void wake() {
    if (sleepers_.load() == 0) return;
    {
      const std::lock_guard lock(mutex_);
    }
    changed_.notify_all();
  }

  // Withdraws an offer that was not taken up, so a worker that is slow to wake delays nobody.
  void release() {
    State state = state_.load(std::memory_order_acquire);
    if (state == State::offered && state_.compare_exchange_strong(state, State::idle)) return;
    if (state != State::idle) await(State::idle);
  }

  [[noreturn]] void serve() {
    for (;;) {
      await(State::offered);
      State expected = State::offered;
      if (!state_.compare_exchange_strong(expected, State::working)) continue;
      job_->work(share_);
      state_.store(State::idle);
      wake();
    }
  }

 private:
  enum class State : std::uint8_t { idle, offered, working };

  // May return early for `offered`, which can be withdrawn: the worker then spins afresh.
  void await(State wanted) {
    ReadAhead& read_ahead = ReadAhead::of_this_thread();
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    do {
      for (int spin = 0; spin < 128; ++spin) {
        if (state_.load(std::memory_order_acquire) == wanted) return;
        if (!read_ahead.advance()) relax();
      }
      // Where threads outnumber cores, the one that we wait for may need this core.
      if (std::chrono::steady_clock::now() > deadline - kYieldingTime) std::this_thread::yield();
    } while (std::chrono::steady_clock::now() < deadline);

    std::unique_lock lock(mutex_);
    ++sleepers_;
    while (state_.load() != wanted) {
      changed_.wait(lock);
      if (wanted == State::offered) break;
    }
    --sleepers_;
  }

  std::atomic<State> state_{State::idle};
  std::atomic<int> sleepers_{0};
  Job* job_ = nullptr;
  int share_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

bool start_thread(Worker& worker) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  // The thread inherits this mask, which leaves Ctrl-C to the application's own threads.
  sigset_t blocked;
  sigset_t previous;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  pthread_t thread{};
  const auto serve = [](void* self) -> void* { static_cast<Worker*>(self)->serve(); };
  const bool started = pthread_create(&thread, &attributes, serve, &worker) == 0;
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  pthread_attr_destroy(&attributes);
  return started;
}

// A bit for each worker.
using WorkerSet = std::array<std::uint64_t, kMaxThreads / 64>;

// Never destroyed: its threads may outlive static destructors.
class WorkerPool {
 public:
  static WorkerPool& instance() {
    static std::atomic<WorkerPool*> current{nullptr};
    WorkerPool* pool = current.load(std::memory_order_acquire);
    if (pool != nullptr) return *pool;
    // A child has none of the parent's threads, and their locks may be held.
    pthread_atfork(nullptr, nullptr, [] { current.store(nullptr); });
    auto fresh = std::make_unique<WorkerPool>();
    return current.compare_exchange_strong(pool, fresh.get()) ? *fresh.release() : *pool;
  }

  // Returns how many workers exist, which is fewer than wanted if the system refuses a thread.
  int grow(int wanted) {
    if (size_.load(std::memory_order_acquire) < wanted) {
      const std::lock_guard lock(growth_);
      while (size_ < wanted && start_thread(workers_[size_])) ++size_;
    }
    return size_.load(std::memory_order_acquire);
  }

  // Takes the first workers that no other caller has, up to this many.
  WorkerSet hire(int wanted) {
    const int available = grow(wanted);
    WorkerSet hired{};
    for (int word = 0; word * 64 < available && wanted > 0; ++word) {
      const std::uint64_t started = ~std::uint64_t{0} >> (64 - std::min(available - word * 64, 64));
      std::uint64_t busy = busy_[word].load(std::memory_order_relaxed);
      do {
        std::uint64_t spare = started & ~busy;
        for (int i = 0; i < wanted && spare != 0; ++i) spare &= spare - 1;
        hired[word] = started & ~busy & ~spare;
      } while (!busy_[word].compare_exchange_weak(busy, busy | hired[word], std::memory_order_acquire));
      wanted -= std::popcount(hired[word]);
    }
    return hired;
  }

  void dismiss(const WorkerSet& hired) {
    for (size_t word = 0; word < hired.size(); ++word) {
      if (hired[word] != 0) busy_[word].fetch_and(~hired[word], std::memory_order_release);
    }
  }

  template <class Visit>
  void for_each(const WorkerSet& set, const Visit& visit) {
    for (size_t word = 0; word < set.size(); ++word) {
      for (std::uint64_t bits = set[word]; bits != 0; bits &= bits - 1)
        visit(workers_[word * 64 + std::countr_zero(bits)]);
    }
  }

 private:
  std::array<Worker, kMaxThreads> workers_;
  std::array<std::atomic<std::uint64_t>, kMaxThreads / 64> busy_{};
  std::atomic<int> size_{0};
  std::mutex growth_;
};

}  // namespace

void run_tasks(int threads, std::int64_t count, TaskFunction function, const void* context) {
  threads = static_cast<int>(std::min<std::int64_t>({threads, count, kMaxThreads}));
  if (threads <= 1 || inside_task) {
    for (std::int64_t task = 0; task < count; ++task) function(context, task);
    return;
  }
  WorkerPool& pool = WorkerPool::instance();
  Job job(threads, count, function, context);
  const WorkerSet hired = pool.hire(threads - 1);
  int share = 0;
  pool.for_each(hired, [&](Worker& worker) { worker.offer(job, ++share); });
  pool.for_each(hired, [](Worker& worker) { worker.wake(); });
  job.work(0);
  pool.for_each(hired, [](Worker& worker) { worker.release(); });
  pool.dismiss(hired);
  job.rethrow();
}

std::byte* thread_scratch(std::size_t bytes) {
  struct Free {
    void operator()(std::byte* block) const { ::operator delete(block, std::align_val_t{kCacheLine}); }
  };
  thread_local std::unique_ptr<std::byte, Free> block;
  thread_local std::size_t capacity = 0;
  if (bytes > capacity) {
    const std::size_t grown = bytes + bytes / 4;
    block.reset(static_cast<std::byte*>(::operator new(grown, std::align_val_t{kCacheLine})));
    capacity = grown;
  }
  return block.get();
}

}  // namespace mg::cpu

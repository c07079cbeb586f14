#include "runtime/run_queue.h"

#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <thread>

#include "base/error.h"

namespace mg {
namespace {

constexpr size_t kMostWaiting = 64;

}  // namespace

QueuedRun::~QueuedRun() {
  if (process_ == getpid()) results_.wait();
}

std::vector<TensorData> QueuedRun::wait() const {
  if (process_ != getpid()) fail(ErrorKind::Usage, "this run was submitted before the process forked");
  // Threads may share a future's state, but not one copy of the future.
  return std::shared_future(results_).get();
}

struct RunQueue::Starter {
  using Start = std::packaged_task<std::unique_ptr<StartedRun>()>;

  void add(Start start) {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return waiting.size() < kMostWaiting; });
    waiting.push_back(std::move(start));
    changed.notify_all();
  }

  // Invalid once the queue is closed and empty.
  Start next() {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return is_closed || !waiting.empty(); });
    if (waiting.empty()) return {};
    Start start = std::move(waiting.front());
    waiting.pop_front();
    changed.notify_all();
    return start;
  }

  void work() {
    while (true) {
      Start start = next();
      if (!start.valid()) return;
      start();
    }
  }

  const int process = getpid();
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Start> waiting;
  bool is_closed = false;
};

RunQueue::~RunQueue() {
  if (!starter_ || starter_->process != getpid()) return;
  const std::lock_guard lock(starter_->mutex);
  starter_->is_closed = true;
  starter_->changed.notify_all();
}

std::shared_ptr<RunQueue::Starter> RunQueue::starter() {
  const std::lock_guard lock(mutex_);
  // A forked child has none of its parent's threads.
  if (!starter_ || starter_->process != getpid()) {
    const auto fresh = std::make_shared<Starter>();
    std::thread([fresh] { fresh->work(); }).detach();
    starter_ = fresh;
  }
  return starter_;
}

std::shared_ptr<QueuedRun> RunQueue::submit(std::vector<TensorData> feeds, std::vector<TensorData> slots) {
  // The run keeps the executable alive, and outlasts its start.
  Starter::Start start(
      [executable = executable_.get(), feeds = std::move(feeds), slots = std::move(slots)]() mutable {
        return std::make_unique<StartedRun>(*executable, std::move(feeds), std::move(slots), nullptr);
      });
  const auto run = std::make_shared<QueuedRun>();
  run->executable_ = executable_;
  run->results_ = std::async(std::launch::deferred,
                             [started = start.get_future()]() mutable { return started.get()->finish(); });
  starter()->add(std::move(start));
  run->process_ = getpid();
  return run;
}

}  // namespace mg

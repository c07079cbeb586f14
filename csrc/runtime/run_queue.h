// Runs in the background, for callers without Python's threads.
#pragma once

#include <future>
#include <mutex>

#include "runtime/started_run.h"

namespace mg {

// A run in a queue. It is finished by whoever waits, so that its memory is released on a caller's thread.
class QueuedRun {
 public:
  QueuedRun() = default;
  QueuedRun(const QueuedRun&) = delete;
  QueuedRun& operator=(const QueuedRun&) = delete;
  // Waits, since the feeds may be borrowed.
  ~QueuedRun();

  // Every call gives the same results, or raises the same error.
  std::vector<TensorData> wait() const;

 private:
  friend class RunQueue;

  std::shared_ptr<Executable> executable_;
  std::shared_future<std::vector<TensorData>> results_;
  int process_ = 0;
};

// Starts the runs of one executable in order, on a thread of its own. It does not wait for one to end before
// it starts the next, so a GPU always has work. Thread-safe.
class RunQueue {
 public:
  explicit RunQueue(std::shared_ptr<Executable> executable) : executable_(std::move(executable)) {}
  RunQueue(const RunQueue&) = delete;
  RunQueue& operator=(const RunQueue&) = delete;
  // The thread ends once it has started what is left.
  ~RunQueue();

  // The slots are as for `Executable::run`. Waits while the queue is full.
  std::shared_ptr<QueuedRun> submit(std::vector<TensorData> feeds, std::vector<TensorData> slots);

 private:
  struct Starter;

  std::shared_ptr<Starter> starter();

  std::shared_ptr<Executable> executable_;
  std::mutex mutex_;
  std::shared_ptr<Starter> starter_;
};

}  // namespace mg

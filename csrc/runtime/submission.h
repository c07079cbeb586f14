#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "device/device.h"

namespace mg {

class InFlightWork;
struct Specialization;

// Work on its way to one device. It takes views in any memory and layout, binds them in place where it can
// and through counted copies where it cannot, orders the work after whatever is pending on them, and keeps
// everything alive until the work ends, even if it is destroyed first. One thread uses it at a time.
class Submission {
 public:
  // A caller that has put an event of its own on the buffers, standing for this work, passes it as `promise`.
  // The submission then never waits for it, and records no other.
  explicit Submission(Device& device, const Event* promise = nullptr);
  Submission(const Submission&) = delete;
  Submission& operator=(const Submission&) = delete;
  ~Submission();

  Device& device() const { return device_; }

  // An output may be the very view that an input is; no other overlap is allowed.
  void run(const std::shared_ptr<Program>& program, std::span<const TensorData> inputs,
           std::span<const TensorData> outputs);
  // Counted. The views have one shape and dtype, and do not overlap.
  void copy(const TensorData& source, const TensorData& destination);
  // The value as a dense, aligned host tensor. Waits only if work that writes it is pending.
  TensorData read(const TensorData& data);

  // For encoding by other means: `bind` gives the view in the device's memory (if that needs no copy), orders
  // it and keeps it alive; `batch` is where the work goes.
  std::optional<TensorData> bind(const TensorData& data, bool written);
  Batch& batch();

  // Calls `check` with the value on the host once the work so far has ended, within `wait` or `read`.
  void check_later(const TensorData& data, std::function<void(const TensorData&)> check);
  // From now on `run` raises, naming the view, rather than go through a copy of one of these.
  using NamedViews = std::vector<std::pair<std::string, TensorData>>;
  void refuse_staging(NamedViews views) { never_staged_ = std::move(views); }
  void profile_into(std::vector<ProfileEntry>* entries) { profile_ = entries; }
  // Asks for the stages that a staged program runs, each once, in the order of their first runs.
  using Stages = std::vector<std::shared_ptr<const Specialization>>;
  void list_stages_into(Stages* stages) { stages_ = stages; }
  void note_stage(const std::shared_ptr<const Specialization>& stage);
  // Loops call `check` before each iteration, and it may raise to end them.
  void check_in_loops(std::function<void()> check) { loop_check_ = std::move(check); }
  void begin_iteration() const;

  // Starts the work so far without waiting. More may be added afterwards. The event covers all of it.
  EventPtr commit();
  // Commits, waits, finishes copies on the host, and raises the first error of the work or of a check.
  void wait();

 private:
  InFlightWork& in_flight();
  void copy_uncounted(const TensorData& source, const TensorData& destination);
  void prepare_host_access(const TensorData& data, bool written);
  void order_after_pending(Buffer& buffer, bool written);
  void require_may_stage(const TensorData& data) const;
  TensorData to_device(const TensorData& data);
  void run_staged(const std::shared_ptr<Program>& program, std::span<const TensorData> inputs,
                  std::span<const TensorData> outputs);

  Device& device_;
  const Event* promise_;
  std::unique_ptr<Batch> batch_;
  std::unique_ptr<InFlightWork> in_flight_;  // null while nothing needs keeping, as on the CPU
  NamedViews never_staged_;
  std::vector<ProfileEntry>* profile_ = nullptr;
  Stages* stages_ = nullptr;
  std::function<void()> loop_check_;
};

// Waits for the work of submissions that were destroyed early, and lets go of its memory.
void drain_abandoned_work();

}  // namespace mg

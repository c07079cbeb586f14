#include "runtime/submission.h"

#include <algorithm>

#include "base/error.h"
#include "base/host.h"
#include "device/small_feeds.h"
#include "memory/copy.h"
#include "memory/stats.h"
#include "runtime/in_flight_work.h"
#include "runtime/stages/specialization.h"

namespace mg {
namespace {

// Whether the output overlaps no input, or only one that the program can overwrite.
bool can_write_now(const Program& program, size_t output, const TensorData& data,
                   std::span<const TensorData> inputs) {
  size_t overlaps = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!may_overlap(data, inputs[i])) continue;
    if (++overlaps > 1 || !same_view(data, inputs[i]) || !program.can_overwrite(output, i)) return false;
  }
  return true;
}

// The common case on the CPU, which needs no bookkeeping.
bool runs_as_given(const Program& program, std::span<const TensorData> inputs,
                   std::span<const TensorData> outputs) {
  const auto at_hand = [](const TensorData& data) {
    return !data.buffer->device() && !data.buffer->has_pending_work();
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!at_hand(inputs[i]) || !program.can_read(i, inputs[i])) return false;
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!at_hand(outputs[i]) || !program.can_write(i, outputs[i]) ||
        !can_write_now(program, i, outputs[i], inputs)) {
      return false;
    }
  }
  return true;
}

// The feed itself, or a copy in the device's memory if the device prefers one. A feed that is also an output
// must stay the same memory.
TensorData copied_if_small(Device& device, const TensorData& feed, std::span<const TensorData> outputs) {
  const auto* copier = dynamic_cast<const CopiesSmallFeeds*>(&device);
  if (!copier || feed.buffer->device() || feed.buffer->has_pending_work() || !feed.is_dense() ||
      !feed.is_aligned() || !copier->prefers_copy(feed) ||
      std::any_of(outputs.begin(), outputs.end(),
                  [&](const TensorData& output) { return may_overlap(feed, output); })) {
    return feed;
  }
  TensorData copy = device.allocate_tensor(feed.dtype, feed.shape);
  copy_elements(feed, copy);
  count_small_feed(feed.nbytes());
  return copy;
}

// Copies out of a device whose memory the host cannot see.
TensorData fetch_to_host(const TensorData& data) {
  Submission submission(*data.buffer->device());
  return submission.read(data);
}

}  // namespace

Submission::Submission(Device& device, const Event* promise) : device_(device), promise_(promise) {}

Submission::~Submission() {
  batch_.reset();
  if (in_flight_ && !in_flight_->ended()) abandon(std::move(in_flight_));
}

InFlightWork& Submission::in_flight() {
  if (!in_flight_) {
    release_abandoned(false);
    in_flight_ = std::make_unique<InFlightWork>();
  }
  return *in_flight_;
}

Batch& Submission::batch() {
  if (!batch_) {
    batch_ = device_.begin_batch();
    if (profile_) batch_->profile_into(profile_);
  }
  return *batch_;
}

void Submission::note_stage(const std::shared_ptr<const Specialization>& stage) {
  const auto is_it = [&](const auto& listed) {
    return listed == stage || (stage->padded && listed->padded == stage->padded);
  };
  if (stages_ && std::none_of(stages_->begin(), stages_->end(), is_it)) stages_->push_back(stage);
}

void Submission::begin_iteration() const {
  check_interrupt();
  if (loop_check_) loop_check_();
}

void Submission::order_after_pending(Buffer& buffer, bool written) {
  if (!buffer.has_pending_work()) return;
  const EventPtr write = buffer.pending_write();
  const bool foreign_write = write && write.get() != promise_;
  if (device_.owns(buffer) && !device_.is_host() && (!foreign_write || write->queue() == &device_)) {
    // The queue keeps the order. If what we read was never written, that is our error too.
    if (foreign_write && !written) in_flight().then([write] { write->wait(); });
  } else if (written) {
    buffer.wait_until_idle(promise_);
  } else if (foreign_write) {
    buffer.wait_for_write();
  }
}

void Submission::prepare_host_access(const TensorData& data, bool written) {
  if (in_flight_ && in_flight_->writes(*data.buffer, written)) wait();
  if (written) {
    data.buffer->wait_until_idle(promise_);
  } else if (data.buffer->pending_write().get() != promise_) {
    data.buffer->wait_for_write();
  }
}

std::optional<TensorData> Submission::bind(const TensorData& data, bool written) {
  if (device_.is_host()) {
    if (!data.buffer->host_visible()) return std::nullopt;
    prepare_host_access(data, written);
    return data;
  }
  TensorData bound = data;
  if (!device_.owns(*data.buffer)) {
    BufferPtr& alias = in_flight().alias_of(*data.buffer);
    if (!alias) alias = device_.alias(data.buffer);
    if (!alias) return std::nullopt;
    bound.buffer = alias;
    bound.native = nullptr;
  }
  if (!in_flight().writes(*data.buffer, !written)) order_after_pending(*data.buffer, written);
  in_flight().use(data.buffer, written);
  return bound;
}

void Submission::copy(const TensorData& source, const TensorData& destination) {
  if (source.count() == 0) return;
  copy_uncounted(source, destination);
  count_copy(source.nbytes());
}

void Submission::copy_uncounted(const TensorData& source, const TensorData& destination) {
  const auto elsewhere = [&](const TensorData& data) {
    return !data.buffer->host_visible() && !device_.owns(*data.buffer);
  };
  if (elsewhere(source)) return copy_uncounted(fetch_to_host(source), destination);
  if (elsewhere(destination)) {
    Submission other(*destination.buffer->device(), promise_);
    other.copy_uncounted(read(source), destination);
    return other.wait();
  }

  const bool on_host = source.buffer->host_visible() && destination.buffer->host_visible();
  // While the device has no work on either side, the host gets there sooner than a round trip would.
  const auto busy = [&](const TensorData& data) {
    return data.buffer->has_pending_work() || (in_flight_ && in_flight_->writes(*data.buffer, true));
  };
  if (!device_.is_host() && (!on_host || busy(source) || busy(destination))) {
    std::optional<TensorData> from = bind(source, false);
    std::optional<TensorData> to = bind(destination, true);
    if (!on_host && !from) {
      prepare_host_access(source, false);
      from = source.is_dense() ? source : dense_copy(source);
      in_flight().use(from->buffer, false);
    }
    if (!on_host && !to) {
      if (!destination.is_dense()) return copy_uncounted(read(source), destination);
      prepare_host_access(destination, true);
      to = destination;
      in_flight().use(to->buffer, true);
    }
    if (from && to && batch().copy(*from, *to)) return;
    if (!on_host) fail(ErrorKind::Device, device_.name(), " cannot copy ", source.dtype, source.shape);
  }
  prepare_host_access(source, false);
  prepare_host_access(destination, true);
  copy_elements(source, destination);
}

TensorData Submission::read(const TensorData& data) {
  if (data.count() == 0) return TensorData::allocate(data.dtype, data.shape);
  if (data.buffer->host_visible()) {
    prepare_host_access(data, false);
    return data.is_dense() && data.is_aligned() ? data : dense_copy(data);
  }
  TensorData host = TensorData::allocate(data.dtype, data.shape);
  copy_uncounted(data, host);
  prepare_host_access(host, false);
  return host;
}

void Submission::require_may_stage(const TensorData& data) const {
  for (const auto& [name, view] : never_staged_) {
    if (!same_view(view, data)) continue;
    fail(ErrorKind::Usage, name, " needs a copy, which strict=True forbids: ", device_.name(), " cannot use ",
         data.dtype, data.shape, " with strides ", data.strides, " where it is");
  }
}

TensorData Submission::to_device(const TensorData& data) {
  require_may_stage(data);
  const TensorData staged = device_.allocate_tensor(data.dtype, data.shape);
  copy(data, staged);
  return *bind(staged, false);
}

void Submission::run(const std::shared_ptr<Program>& program, std::span<const TensorData> inputs,
                     std::span<const TensorData> outputs) {
  if (device_.is_host() && runs_as_given(*program, inputs, outputs))
    return batch().run(*program, inputs, outputs);
  if (in_flight_ && in_flight_->batch_is_full()) {
    commit();
    in_flight_->retire();
  }
  run_staged(program, inputs, outputs);
}

void Submission::run_staged(const std::shared_ptr<Program>& program, std::span<const TensorData> inputs,
                            std::span<const TensorData> outputs) {
  std::vector<TensorData> bound_inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    // Work that is not committed yet may be about to write the feed.
    const bool may_copy = !batch_ && never_staged_.empty();
    std::optional<TensorData> bound =
        bind(may_copy ? copied_if_small(device_, inputs[i], outputs) : inputs[i], false);
    bound_inputs.push_back(bound && program->can_read(i, *bound) ? *std::move(bound) : to_device(inputs[i]));
  }

  std::vector<TensorData> bound_outputs;
  std::vector<size_t> staged;
  int64_t bytes = 0;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorData& output = outputs[i];
    std::optional<TensorData> bound = bind(output, true);
    if (bound && program->can_write(i, *bound) && can_write_now(*program, i, *bound, bound_inputs)) {
      // Two wraps of one array must be one buffer to the device.
      for (TensorData& input : bound_inputs) {
        if (same_view(input, *bound)) input = *bound;
      }
    } else {
      require_may_stage(output);
      bound = device_.allocate_tensor(output.dtype, output.shape);
      staged.push_back(i);
    }
    bound_outputs.push_back(*std::move(bound));
    bytes += output.nbytes();
  }

  if (!device_.is_host()) {
    // A copy above may have waited, which ends a batch and lets go of what was bound before it.
    for (const TensorData& input : inputs) in_flight().use(input.buffer, false);
    for (const TensorData& input : bound_inputs) in_flight().use(input.buffer, false);
    for (const TensorData& output : bound_outputs) in_flight().use(output.buffer, true);
    in_flight().keep(program, bytes);
  }
  batch().run(*program, bound_inputs, bound_outputs);
  for (const size_t i : staged) copy(bound_outputs[i], outputs[i]);
}

void Submission::check_later(const TensorData& data, std::function<void(const TensorData&)> check) {
  if (device_.is_host()) return check(read(data));
  TensorData host = data;
  if (!data.buffer->host_visible()) {
    host = TensorData::allocate(data.dtype, data.shape);
    copy_uncounted(data, host);
  }
  in_flight().then([host, check = std::move(check)] { check(host); });
}

EventPtr Submission::commit() {
  EventPtr event;
  if (const std::unique_ptr<Batch> batch = std::move(batch_)) event = batch->commit();
  if (event) {
    event->set_queue(&device_);
  } else if (in_flight_) {
    event = in_flight_->last_event();
  }
  if (event || in_flight_) in_flight().committed(event, promise_ == nullptr);
  return event;
}

void Submission::wait() {
  commit();
  if (in_flight_) in_flight_->finish();
}

void drain_abandoned_work() { release_abandoned(true); }

}  // namespace mg

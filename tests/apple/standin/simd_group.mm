#include "simd_group.h"

#include <algorithm>
#include <utility>

#include "rules.h"

namespace standin {
namespace {

thread_local SimdGroup* running_group = nullptr;

}  // namespace

void SimdGroup::start_lane() {
  SimdGroup& group = *running_group;
  (*group.body_)(group.running_);
  group.lanes_[group.running_].ended = true;
}

void SimdGroup::run(const std::function<void(unsigned lane)>& body) {
  running_group = this;
  body_ = &body;
  for (Lane& lane : lanes_) {
    getcontext(&lane.context);
    lane.context.uc_stack = {lane.stack.get(), 0, kStackBytes};
    lane.context.uc_link = &scheduler_;
    makecontext(&lane.context, start_lane, 0);
    lane.ended = false;
  }
  // In each round, every lane runs to its next sum or to its end.
  while (!lanes_[0].ended) {
    for (running_ = kLanes; running_-- > 0;) swapcontext(&scheduler_, &lanes_[running_].context);
    total_ = std::exchange(gathered_, 0);
    require(std::ranges::count(lanes_, lanes_[0].ended, &Lane::ended) == kLanes,
            "only some threads of a SIMD group reached a sum");
  }
}

float SimdGroup::sum(float value) {
  SimdGroup& group = *running_group;
  group.gathered_ += value;
  swapcontext(&group.lanes_[group.running_].context, &group.scheduler_);
  return group.total_;
}

}  // namespace standin

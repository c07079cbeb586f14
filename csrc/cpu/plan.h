// A static graph, ready to run: a list of steps, and a place for every block of memory that they use.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "schedule/memory_plan.h"
#include "schedule/view.h"

namespace mg::cpu {

// The memory of one call.
struct Frame {
  const Placement* placements;
  std::byte* const* constants;
  std::byte* arena;
  const TensorData* inputs;
  const TensorData* outputs;
  int threads;

  template <class T = std::byte>
  T* at(Ref ref) const {
    return ref.block == kNoBlock ? nullptr : reinterpret_cast<T*>(start_of(ref.block) + ref.offset);
  }
  template <class T = std::byte>
  T* at(const View& view) const {
    return at<T>(view.ref);
  }

  std::byte* start_of(BlockId block) const {
    const Placement& place = placements[block];
    if (place.kind == Placement::Kind::Scratch) return arena + place.position;
    if (place.kind == Placement::Kind::Constant) return constants[place.position];
    return (place.kind == Placement::Kind::Input ? inputs : outputs)[place.position].address();
  }
};

// Called from many threads at once, so it changes nothing that it captures. It should not allocate.
using StepFunction = std::function<void(const Frame&)>;

struct Step {
  StepFunction run;
  std::string name;
  const Node* node;
  bool checks_interrupt;  // set once enough work has gone by for the check to cost nothing
};

struct Plan {
  std::vector<Step> steps;
  MemoryPlan memory;
  std::vector<std::byte*> constants;
  std::vector<std::shared_ptr<const void>> aligned_constants;
};

}  // namespace mg::cpu

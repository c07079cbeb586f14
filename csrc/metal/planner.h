// From a static graph to the steps that Metal runs. Plain C++.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "device/device.h"
#include "metal/kernels/choice.h"
#include "metal/workarounds/system.h"
#include "schedule/memory_plan.h"
#include "schedule/view.h"

namespace mg::metal {

// In a program of one segment, constants up to this size are part of the executable. Larger ones are fed, so
// that all specialisations share one copy.
inline constexpr int64_t kMaxEmbeddedBytes = 16384;

// A segment, a kernel or a copy. Each view covers a whole block in row-major order, under any shape.
struct Step {
  StepKind kind;
  std::vector<View> reads;
  std::vector<View> writes;
  // A segment's graph has been through the workarounds, and has an input for each read and an output for each
  // write. Equal segments share one graph.
  GraphPtr graph;
  std::optional<MetalKernel> kernel;
};

struct Plan {
  std::vector<Step> steps;
  std::vector<TensorData> constants;  // by the number in their placement
  MemoryPlan memory;                  // scratch memory is whole buffers
  // Whether every step that uses an input or an output follows its strides.
  std::vector<bool> strided_inputs;
  std::vector<bool> strided_outputs;
};

Plan make_plan(const Graph& graph, const System& system, const KernelWorks& works);

}  // namespace mg::metal

// One stage, compiled for one input signature.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "device/device.h"
#include "passes/guard_indices.h"
#include "passes/rounding/rounder.h"

namespace mg {

// What all the stages of one executable share.
struct CompileContext {
  Device& device;
  std::unique_ptr<Compiler> compiler;
  int64_t max_specializations;
  rounding::Scope rounds;
  std::timed_mutex compiling;
  std::atomic<bool> warned_of_thrashing{false};
};

struct Specialization {
  // Devices get no degenerate programs, so an output may need no program at all.
  enum class Origin : uint8_t { Program, Input, Constant, EarlierOutput };

  struct Output {
    Origin origin;
    uint32_t index = 0;  // of the program's output, the input or the earlier output
    TensorData data;     // the dtype, shape and dense strides; a buffer only for a constant
    // Inputs of this type whose memory the program can reuse for it.
    SmallVector<uint32_t, 2> reusable_inputs;
  };

  std::shared_ptr<Program> program;  // null when nothing is left to compute
  std::vector<uint32_t> program_inputs;
  // The stage's outputs, then the report for `checks` when there are any.
  std::vector<Output> outputs;
  std::shared_ptr<const std::vector<IndexCheck>> checks;
  // The program takes all the inputs and gives all the outputs, in order, and there is nothing to check.
  bool is_whole = false;

  // With rounded shapes: what runs, and how these shapes fit into it. `outputs` then has the real shapes.
  std::shared_ptr<const Specialization> padded;
  std::shared_ptr<const rounding::RoundedShapes> shapes;
};

// Raises one unsupported error that lists every primitive the device refuses, in regions too.
void require_supported(const Graph& graph, const Device& device);

// The caller holds `context.compiling`.
std::shared_ptr<const Specialization> compile_specialization(GuardedGraph guarded, CompileContext& context);

}  // namespace mg

// Turns a static graph into steps, one node at a time and in order.
//
// It holds a `Schedule`, and adds what only the CPU needs: aligned constants, deferred elementwise nodes and
// checks for an interrupt. Elementwise ops, pooling, padding and concatenation keep the axis order that they
// are given, so an image stays channels-last from one convolution to the next.
//
//   const Ref x = planner.read_dense(node.operands[0]).ref;
//   const Node* next = planner.sole_user(node.result());
//   planner.absorb(*next);
//   const Ref y = planner.write(next->result()).ref;
//   planner.emit("linear+gelu", [=](const Frame& frame) { kernel(frame.at<float>(x), frame.at<float>(y)); });
//
// Whatever is read, written or made while one node is planned stays valid through all the steps emitted for
// it.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cpu/plan.h"
#include "device/device.h"
#include "memory/weight_cache.h"
#include "schedule/schedule.h"

namespace mg::cpu {

class Planner {
 public:
  // `input_strides` has one entry per input, in elements, or none when all the inputs are dense.
  static Plan plan(const Graph& graph, WeightCache& weights, const CompilerOptions& options,
                   std::span<const Ints> input_strides);

  // It outlives the steps.
  const Graph& graph() const { return graph_; }
  // A step keeps a derived weight alive by capturing its pointer.
  WeightCache& weights() const { return weights_; }
  const CompilerOptions& options() const { return options_; }
  int threads() const { return options_.threads; }

  // These are the schedule's own.
  std::span<const Node* const> users(ValueId value) const { return schedule_.users(value); }
  bool is_output(ValueId value) const { return schedule_.is_output(value); }
  const Node* sole_user(ValueId value) const { return schedule_.sole_user(value); }
  bool is_ready(ValueId value) const { return schedule_.is_ready(value); }
  void absorb(const Node& node) { schedule_.absorb(node); }
  const std::optional<AxisOrder>& preferred_order(ValueId value) const {
    return schedule_.preferred_order(value);
  }
  void allow_in_place(const View& result, const View& operand) { schedule_.allow_in_place(result, operand); }

  AxisOrder order_of(ValueId value) { return schedule_.locate(value).order(); }
  // A ready value as it lies, at any strides. The memory is aligned for the dtype.
  View read(ValueId value);
  // The same, but a constant may be misaligned, so that a mapped file is read in place.
  View read_unaligned(ValueId value);
  // These copy the value if they must, once for all who ask alike.
  View read_dense(ValueId value);
  View read_dense(ValueId value, const AxisOrder& order);
  // With a dense last axis; the other strides are arbitrary.
  View read_rows(ValueId value);

  // Dense memory for a result: the caller's own where the value, or a view of it, is an output.
  View write(ValueId value);
  View write(ValueId value, const AxisOrder& order);
  // With the last axis innermost, and the others in whichever order spares its users a copy.
  View write_rows(ValueId value);

  // Uninitialised arena memory for the current node, aligned to 64 bytes.
  Ref scratch(int64_t bytes) { return schedule_.scratch(bytes); }
  View temporary(DType dtype, const Shape& shape, const AxisOrder& order) {
    return schedule_.temporary(dtype, shape, order);
  }

  void emit(std::string name, StepFunction run);

  // Elementwise nodes wait for their last user, so that it can compute them on the way. This is the node that
  // the value still waits for, or null. Reading the value computes it.
  const Node* deferred(ValueId value) const;

 private:
  Planner(const Graph& graph, WeightCache& weights, const CompilerOptions& options,
          std::span<const Ints> input_strides);

  Schedule::Callbacks callbacks();
  void visit(const Node& node);
  void compute(const Node& node);
  // Adds the view's bytes to the work since the last check for an interrupt.
  View counted(View view);
  // Swaps a misaligned constant behind the view for an aligned copy.
  View aligned(View view);

  const Graph& graph_;
  WeightCache& weights_;
  CompilerOptions options_;
  Plan plan_;
  Schedule schedule_;
  std::vector<const TensorData*> constants_;
  std::vector<bool> deferred_;  // by value
  const Node* node_ = nullptr;
  int64_t unchecked_bytes_ = 0;
};

}  // namespace mg::cpu

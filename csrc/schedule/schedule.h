// The half of planning that knows no kernel: who uses each value of a static graph, where it lies, and how
// long its memory must live. A device holds a `Schedule`, walks the nodes in order, and makes its own steps:
//
//   if (!schedule.plan_view(node)) {
//     const View x = schedule.read(node.operands[0]);
//     const View y = schedule.write(node.result(), x.order());
//     steps.push_back(my_kernel(x, y));
//   }
//   schedule.tick();
//   schedule.deliver_outputs();
//
// Every value is a strided view of a block. Reshapes, transposes, slices and broadcasts only make new views,
// and a step chooses the axis order of what it writes. Blocks that are touched between two ticks never share
// memory, unless `allow_in_place` says that they may. At the end, one of the `place_` calls gives each block
// its place.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"
#include "schedule/blocks.h"

namespace mg {

class Schedule {
 public:
  // What the schedule asks of the device.
  struct Callbacks {
    // A value is needed that has no view yet: emit the steps of its node now.
    std::function<void(const Node&)> compute;
    // Emit a copy between views of one shape and dtype, at any strides. Both are already touched.
    std::function<void(const View& source, const View& destination)> copy;
    // A constant is needed for the first time. Returns the number that its `Placement` will carry.
    std::function<int64_t(const TensorData&)> add_constant;
  };

  // `input_strides` has one entry per input, in elements, or none when all the inputs are dense.
  Schedule(const Graph& graph, Callbacks device, std::span<const Ints> input_strides = {});

  // The nodes that take the value, in order, once for each use.
  std::span<const Node* const> users(ValueId value) const;
  bool is_output(ValueId value) const { return values_[value].output != kNoBlock; }
  // Null unless the value has exactly one use and is not an output.
  const Node* sole_user(ValueId value) const;

  // Takes a later node into the current step, which must `write` its result if anything else uses that.
  void absorb(const Node& node) { values_[node.result()].absorbed = true; }
  bool is_absorbed(const Node& node) const { return values_[node.result()].absorbed; }
  // Leaves a node to be computed when its result is first read, if it ever is.
  void postpone(const Node& node) { values_[node.result()].postponed = true; }
  bool is_postponed(ValueId value) const { return values_[value].postponed && !has_view(value); }
  bool has_view(ValueId value) const { return values_[value].view.ref.block != kNoBlock; }
  // Whether the current node's steps may read the value.
  bool is_ready(ValueId value) const;

  // Plans a reshape, transpose, slice or broadcast. Returns false for any other node.
  bool plan_view(const Node& node);

  // A ready value as it lies, at any strides.
  View read(ValueId value);
  // Copies the value if it must, once for all who ask alike.
  View read_dense(ValueId value, const AxisOrder& order);
  // Dense memory for a result: the caller's own where the value, or a view of it, is an output.
  View write(ValueId value, const AxisOrder& order);
  // The order that would spare the value's users a copy, if they care.
  const std::optional<AxisOrder>& preferred_order(ValueId value) const { return values_[value].preferred; }
  // Uninitialised memory that lives until the next tick, and for as long as later steps touch it.
  Ref scratch(int64_t bytes);
  View temporary(DType dtype, const Shape& shape, const AxisOrder& order);
  // Says that the step is right even if the result is given the operand's very memory. That happens when the
  // two are laid out alike and nothing else needs the operand. Scratch memory may so become part of an
  // output.
  void allow_in_place(const View& result, const View& operand);

  // The parts of those calls, for a device that chooses memory before it knows which step will use it. None
  // starts or extends a lifetime; only `touch` does.
  const View& locate(ValueId value);
  View memory_for(ValueId value, const AxisOrder& order);
  View reserve(DType dtype, const Shape& shape, const AxisOrder& order);
  // A dense constant that the device derives itself, under a number of its own.
  View derived_constant(int64_t number, DType dtype, const Shape& shape);
  void define(ValueId value, View view);
  void touch(BlockId block) { blocks_.touch(block); }

  // Scratch memory has no position until it is placed.
  const Placement& placement(BlockId block) const { return blocks_.placement(block); }

  // Ends a step, or a group of steps whose memory all lives together.
  void tick() { blocks_.tick(); }
  // Copies out the outputs that were defined elsewhere than in the caller's memory. Call it after a tick.
  void deliver_outputs();

  MemoryPlan place_in_arena(int64_t alignment) { return blocks_.place_in_arena(alignment); }
  // For a device that orders work by buffer, and so must not put two live blocks in one.
  MemoryPlan place_in_buffers() { return blocks_.place_in_buffers(); }

 private:
  struct Value {
    View view;          // without a block until the value is computed
    int32_t copy = -1;  // in `copies_`
    BlockId output = kNoBlock;
    // The output whose memory holds the value when it is written in the preferred order.
    BlockId home = kNoBlock;
    uint32_t first_user = 0;
    bool absorbed = false;
    bool postponed = false;
    std::optional<AxisOrder> preferred;
  };

  void index_users();
  void bind_inputs(std::span<const Ints> input_strides);
  void bind_outputs();
  void propagate_preferences();

  const Graph& graph_;
  Callbacks device_;
  Blocks blocks_;
  std::vector<Value> values_;
  std::vector<const Node*> users_;
  std::vector<View> copies_;
  ValueIds undelivered_;
};

}  // namespace mg

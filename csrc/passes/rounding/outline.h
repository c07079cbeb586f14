// What is known of a value from the feeds' shapes alone.
#pragma once

#include <memory>
#include <span>

#include "ir/graph.h"
#include "passes/rounding/padded_axis.h"

namespace mg::rounding {

using Words = SmallVector<int64_t, 24>;

struct Outline {
  DType dtype;
  PaddedShape axes;
  // The real elements of shape arithmetic, and of the constants that it or a rule may read.
  std::shared_ptr<const TensorData> elements = {};
  std::shared_ptr<const TensorData> at_capacity = {};
  // One for each of the elements, or one for them all.
  SmallVector<Origins, 4> element_origins = {0};
  // The program does not compute it: it is empty, or short and made from `elements`.
  bool is_from_host = false;
  // The result of a softmax along the last axis. Its padding there is zero, unless the row has a NaN anyway.
  bool is_weights = false;

  Size size(size_t element) const;
  Origins origins_of_elements() const;
  // Equal for outlines that no rule can tell apart. Empty if there are too many elements to compare.
  Words identity() const;
};

// Whether the type is small enough to be shape arithmetic.
bool is_short(const TensorType& type);

// Appends the bytes of a dense tensor.
void append_elements(Words& words, const TensorData& data);

// Infers the exact result of a node in a scratch graph, and raises what specialising it would. The result has
// no padding yet. With `computes`, it has its elements, and all the operands must have theirs.
Outline exact_result(Graph& scratch, const Node& node, std::span<const Outline* const> operands,
                     bool computes);

}  // namespace mg::rounding

#pragma once

#include <optional>
#include <string>

#include "cpu/kernels/gemm.h"
#include "cpu/steps/steps.h"

namespace mg::cpu {

// Where a product's float32 sums go, and what is done to them on the way.
struct ResultRefs {
  Ref sums;
  Ref bias;
  Ref residual;
  Epilogue constants;

  Epilogue epilogue(const Frame& frame) const {
    Epilogue bound = constants;
    bound.bias = frame.at<float>(bias);
    bound.residual = frame.at<float>(residual);
    return bound;
  }
};

// The result of a product, with the nodes after it that its epilogue can compute: a bias, a residual, bounds
// and an activation. Half-precision results go through float32 and take none of those nodes.
class FusedResult {
 public:
  enum class Layout : uint8_t { RowMajor, ChannelsLast };

  // The bias may be `kNoValue`.
  FusedResult(Planner& planner, std::string name, ValueId value, ValueId bias, Layout layout);

  const ResultRefs& refs() const { return refs_; }
  // `inputs` is what else the step reads, which the result must not overwrite.
  void emit(std::initializer_list<Ref> inputs, StepFunction run);

 private:
  ValueId end_of_reshapes() const;
  void advance(const Node& node, std::string_view suffix);
  bool absorb_sum(ValueId value, const Node& node);
  bool absorb_bound(ValueId value, const Node& node);
  void absorb_activation(ValueId value);
  AxisOrder order() const;

  Planner& planner_;
  const Graph& graph_;
  std::string name_;
  ValueId value_;
  Layout layout_;
  int64_t columns_;
  ResultRefs refs_;
  View residual_;
  std::optional<WorkingResult> result_;
};

// The operand of a binary node that is not `value`.
inline ValueId other_operand(const Node& node, ValueId value) {
  return node.operands[node.operands[0] == value ? 1 : 0];
}

// Whether `operand` broadcasts against a tensor of this shape as one value for each place on the axis.
bool runs_along(const Shape& operand, const Shape& shape, size_t axis);

}  // namespace mg::cpu

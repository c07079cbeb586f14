#pragma once

#include <optional>
#include <string>

#include "cpu/kernels/gemm.h"
#include "cpu/planner.h"
#include "passes/fuse_quantized.h"

namespace mg::cpu {

enum class ResultLayout : uint8_t { RowMajor, ChannelsLast };

// The nodes after a product that its epilogue can compute. Each `absorb_` takes what it finds, if anything.
class EpilogueNodes {
 public:
  // The bias may be `kNoValue`.
  EpilogueNodes(Planner& planner, std::string name, ValueId value, ValueId bias, ResultLayout layout);

  // A bias, a residual, bounds and an activation. Sums of bfloat16 pass the casts among those unrounded.
  void absorb_arithmetic();
  // The same for sums of bytes, which may also be rounded to codes on the way and at the end, and whose
  // residual may be codes.
  void absorb_quantized();
  // A leaky ReLU in place of an activation, for float32 alone.
  void absorb_leak();

  AxisOrder order() const;
  int64_t columns() const { return columns_; }

  std::string name;
  ValueId value;  // the last that was absorbed
  ValueId bias;
  std::optional<FixedCodes> rounding;
  ValueId residual = kNoValue;
  std::optional<FixedCodes> residual_codes;
  Epilogue constants;  // the bounds and the activation
  std::optional<FixedCodes> codes;

 private:
  ValueId end_of_moves() const;
  void absorb_casts();
  void advance(ValueId end, std::string_view suffix);
  std::optional<FixedCodes> ready_codes(ValueId term) const;
  bool is_residual(ValueId sum, ValueId term) const;
  bool absorb_sum(ValueId from, const Node& node);
  bool absorb_bound(ValueId from, const Node& node);
  void absorb_activation(ValueId from);
  void absorb_rounding();

  Planner& planner_;
  const Graph& graph_;
  ResultLayout layout_;
  int64_t columns_;
  bool passes_casts_;
  bool takes_codes_ = false;
};

// The quantisation that is the value's only use.
std::optional<FixedCodes> find_quantizing(const Planner& planner, ValueId reals);
// Absorbs the nodes that lead from one value to another, each being the last user of the one before.
void absorb_between(Planner& planner, ValueId start, ValueId end);

// The operand of a binary node that is not `value`.
inline ValueId other_operand(const Node& node, ValueId value) {
  return node.operands[node.operands[0] == value ? 1 : 0];
}

// Whether `operand` broadcasts against a tensor of this shape as one value for each place on the axis.
bool runs_along(const Shape& operand, const Shape& shape, size_t axis);

}  // namespace mg::cpu

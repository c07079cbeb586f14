// The step builders behind `plan_contraction`. Floats are summed in float32, so none takes float64.
#pragma once

#include "cpu/linalg/conv.h"
#include "cpu/planner.h"

namespace mg::cpu {

void plan_linear(Planner& planner, const Node& node);
void plan_matmul(Planner& planner, const Node& node);
bool has_block_linear(const Graph& graph, const Node& node);
void plan_block_linear(Planner& planner, const Node& node);
void plan_integer_linear(Planner& planner, const Node& node);
void plan_attention(Planner& planner, const Node& node);
// Transposed or not.
void plan_conv(Planner& planner, const Node& node);
// Declines all but the products and convolutions of halves that are better not widened.
bool plan_half_contraction(Planner& planner, const Node& node);
// Declines all but a convolution that has a `quantized_input`.
bool plan_integer_conv(Planner& planner, const Node& node);
ConvShape conv_shape(const Graph& graph, const Node& node);

inline ValueId optional_operand(const Node& node, size_t index) {
  return index < node.operands.size() ? node.operands[index] : kNoValue;
}

}  // namespace mg::cpu

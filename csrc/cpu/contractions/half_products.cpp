// Products and convolutions of halves that the processor multiplies without widening them first.
#include "cpu/constant_expression.h"
#include "cpu/contractions/contractions.h"
#include "cpu/contractions/narrow_step.h"
#include "cpu/linalg/blas.h"

namespace mg::cpu {
namespace {

// Packing a matrix on every call pays only if this many rows use it.
constexpr int64_t kFewestRowsToPack = 128;

void emit_halves(Planner& planner, const Node& node, NarrowStep step, ValueId bias, ResultLayout layout) {
  step.take_weights(planner, node.operands[1]);
  EpilogueNodes nodes(planner, std::string(info(node.op).name), node.result(), bias, layout);
  nodes.absorb_arithmetic();
  nodes.absorb_leak();
  std::move(step).emit(planner, nodes);
}

bool plan_product(Planner& planner, const Node& node) {
  const Graph& graph = planner.graph();
  const Shape right = graph.shape(node.operands[1]);
  const Shape shape = graph.shape(node.result());
  if (element_count(std::span(right.data(), right.size() - 2)) != 1) return false;
  if (!is_constant_expression(graph, node.operands[1]) &&
      element_count(shape) < kFewestRowsToPack * shape.back())
    return false;
  const bool is_linear = node.op == Op::Linear;
  emit_halves(planner, node,
              NarrowStep::product(planner, node.operands[0], graph.dtype(node.result()), shape.back(),
                                  is_linear && node.attrs.flag(Attr::Transposed)),
              is_linear ? node.operand("bias") : kNoValue, ResultLayout::RowMajor);
  return true;
}

bool suits_halves(const ConvShape& s, const Node& node, DType dtype) {
  // Depthwise convolution does so little with each element that its time goes to moving them.
  const bool is_depthwise = s.groups > 1 && s.groups == s.in_channels && s.groups == s.out_channels;
  if (!is_depthwise && !multiplies_halves(dtype)) return false;
  if (node.op == Op::ConvTranspose) return NarrowConvolution::can_transpose(s);
  return s.groups > 1 || !suits_blas(s.output_pixels(), s.in_channels * s.taps(), s.out_channels);
}

}  // namespace

bool plan_half_contraction(Planner& planner, const Node& node) {
  const DType dtype = planner.graph().dtype(node.result());
  if (!is_half(dtype) || !narrow_kernels(dtype)) return false;
  if (node.op == Op::Linear || node.op == Op::MatMul)
    return multiplies_halves(dtype) && plan_product(planner, node);
  if ((node.op != Op::Conv && node.op != Op::ConvTranspose) ||
      !suits_halves(conv_shape(planner.graph(), node), node, dtype))
    return false;
  emit_halves(planner, node, NarrowStep::convolution(planner, node, node.operands[0], dtype, true),
              optional_operand(node, 2), ResultLayout::ChannelsLast);
  return true;
}

}  // namespace mg::cpu

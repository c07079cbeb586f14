// Reductions, products, windows and the fused ops that Core ML has too.
#include <algorithm>

#include "base/error.h"
#include "coreml/lowering.h"

namespace mg::coreml {
namespace {

MilId reduction(MilLowering& lowering, const Node& node, std::string_view op) {
  MilProgram& mil = lowering.mil;
  return lowering.add(op, node,
                      {{"x", lowering[node.operands[0]]},
                       {"axes", mil.integers(node.attrs.ints(Attr::Axes))},
                       {"keep_dims", mil.flag(node.attrs.flag(Attr::KeepDims))}});
}

MilId lower_top_k(MilLowering& lowering, const Node& node) {
  MilProgram& mil = lowering.mil;
  const MilId x = lowering[node.operands[0]];
  const int64_t axis = node.attrs.integer(Attr::Axis);
  MilArguments arguments{
      {"x", x}, {"axis", mil.integer(axis)}, {"ascending", mil.flag(!node.attrs.flag(Attr::Largest))}};
  const MilType indices = lowering.type(node.result());
  // `rewrite_for_coreml` leaves a flexible k only where it is the whole axis.
  if (indices.shape[axis] == kFlexible || indices.shape == mil.type(x).shape)
    return lowering.add("argsort", node, std::move(arguments));
  arguments.insert(arguments.end(), {{"k", mil.integer(indices.shape[axis])},
                                     {"sort", mil.flag(true)},
                                     {"return_indices", mil.flag(true)},
                                     {"output_indices_dtype", mil.text("int32")}});
  return mil.add("topk", {indices.with(mil.type(x).element), indices}, std::move(arguments), {})[1];
}

MilId product(MilLowering& lowering, const Node& node, bool transposes) {
  MilProgram& mil = lowering.mil;
  return lowering.add("matmul", node,
                      {{"x", lowering[node.operands[0]]},
                       {"y", lowering[node.operands[1]]},
                       {"transpose_x", mil.flag(false)},
                       {"transpose_y", mil.flag(transposes)}});
}

MilId zeros(MilLowering& lowering, DType dtype, int64_t count) {
  const TensorData data = TensorData::allocate(carrier_of(dtype), {count});
  std::fill_n(data.address(), data.nbytes(), std::byte{0});
  return lowering.constant(data);
}

// A constant that is not quantised, as biases must be.
std::optional<MilId> plain_constant(MilLowering& lowering, ValueId value) {
  const std::optional<MilId> id = value == kNoValue ? std::nullopt : lowering.fixed(value);
  return id && lowering.mil[*id].origin == MilValue::Origin::Constant ? id : std::nullopt;
}

MilId lower_linear(MilLowering& lowering, const Node& node) {
  MilProgram& mil = lowering.mil;
  const bool is_transposed = node.attrs.flag(Attr::Transposed);
  const ValueId bias = node.operand("bias");
  MilId result{};
  if (const std::optional<MilId> weight = lowering.fixed(node.operands[1], !is_transposed)) {
    const std::optional<MilId> own = plain_constant(lowering, bias);
    const MilId added =
        own ? *own : zeros(lowering, lowering.graph.dtype(node.result()), mil.type(*weight).shape[0]);
    result = lowering.add("linear", node,
                          {{"x", lowering[node.operands[0]]}, {"weight", *weight}, {"bias", added}});
    if (own) return result;
  } else {
    result = product(lowering, node, is_transposed);
  }
  return bias == kNoValue ? result : mil.binary("add", result, lowering[bias]);
}

// What convolutions and pools share. Core ML lists the pads as a pair for each axis.
MilArguments window_arguments(MilLowering& lowering, const Node& node) {
  MilProgram& mil = lowering.mil;
  const Ints& pads = node.attrs.ints(Attr::Pads);
  Ints pairs;
  for (size_t axis = 0; axis < pads.size() / 2; ++axis) {
    for (const size_t index : {axis, pads.size() / 2 + axis}) pairs.push_back(pads[index]);
  }
  return {{"x", lowering[node.operands[0]]},
          {"strides", mil.integers(node.attrs.ints(Attr::Strides))},
          {"pad_type", mil.text("custom")},
          {"pad", mil.integers(pairs)}};
}

MilId lower_conv(MilLowering& lowering, const Node& node) {
  MilProgram& mil = lowering.mil;
  const MilType type = lowering.type(node.result());
  const std::optional<MilId> weight = lowering.fixed(node.operands[1]);
  if (!lowering.graph.type(node.operands[1]).is_static())
    fail(ErrorKind::Unsupported, "a convolution whose weight has a flexible shape");
  MilArguments arguments = window_arguments(lowering, node);
  arguments.insert(arguments.end(), {{"weight", weight ? *weight : lowering[node.operands[1]]},
                                     {"dilations", mil.integers(node.attrs.ints(Attr::Dilations))},
                                     {"groups", mil.integer(node.attrs.integer(Attr::Groups))}});
  if (node.op == Op::ConvTranspose && lowering.graph.type(node.result()).is_static())
    arguments.emplace_back("output_shape", mil.integers(type.shape));
  const ValueId bias = node.operand("bias");
  const std::optional<MilId> own = plain_constant(lowering, bias);
  if (own) arguments.emplace_back("bias", *own);
  const MilId result =
      lowering.add(node.op == Op::Conv ? "conv" : "conv_transpose", node, std::move(arguments));
  if (own || bias == kNoValue) return result;
  Shape column(type.shape.size() - 1, 1);
  column[0] = type.shape[1];
  return mil.binary(
      "add", result,
      mil.add("reshape", type.with(column), {{"x", lowering[bias]}, {"shape", mil.integers(column)}}));
}

MilId lower_pool(MilLowering& lowering, const Node& node) {
  MilProgram& mil = lowering.mil;
  MilArguments arguments = window_arguments(lowering, node);
  arguments.emplace_back("kernel_sizes", mil.integers(node.attrs.ints(Attr::Window)));
  arguments.emplace_back("ceil_mode", mil.flag(false));
  if (node.op == Op::MaxPool) return lowering.add("max_pool", node, std::move(arguments));
  arguments.emplace_back("exclude_padding_from_average", mil.flag(false));
  return lowering.add("avg_pool", node, std::move(arguments));
}

MilId lower_layer_norm(MilLowering& lowering, const Node& node) {
  MilProgram& mil = lowering.mil;
  const MilId x = lowering[node.operands[0]];
  const MilElement element = mil.type(x).element;
  // A smaller one would be 0 in float16, and a flat row would give NaN.
  constexpr double kLeastHalf = 0x1p-24;
  double epsilon = node.attrs.real(Attr::Epsilon);
  if (element == MilElement::Float16 && epsilon > 0) epsilon = std::max(epsilon, kLeastHalf);
  MilArguments arguments{{"x", x}, {"axes", mil.integers({-1})}, {"epsilon", mil.number(element, epsilon)}};
  const std::optional<MilId> scale = plain_constant(lowering, node.operands[1]);
  const std::optional<MilId> bias = plain_constant(lowering, node.operands[2]);
  if (scale && bias) arguments.insert(arguments.end(), {{"gamma", *scale}, {"beta", *bias}});
  const MilId result = lowering.add("layer_norm", node, std::move(arguments));
  if (scale && bias) return result;
  const MilId scaled = mil.binary("mul", result, lowering[node.operands[1]]);
  return mil.binary("add", scaled, lowering[node.operands[2]]);
}

// `rewrite_for_coreml` has left only the form that Core ML's op has.
MilId lower_attention(MilLowering& lowering, const Node& node) {
  MilArguments arguments{{"query", lowering[node.operands[0]]},
                         {"key", lowering[node.operands[1]]},
                         {"value", lowering[node.operands[2]]}};
  if (node.operands.size() == 4) arguments.emplace_back("attn_mask", lowering[node.operands[3]]);
  return lowering.add("scaled_dot_product_attention", node, std::move(arguments));
}

}  // namespace

MilId lower_reduction(MilLowering& lowering, const Node& node) {
  MilProgram& mil = lowering.mil;
  const DType dtype = lowering.graph.dtype(node.result());
  switch (node.op) {
    case Op::ReduceSum:
      return wrapped_to(mil, reduction(lowering, node, "reduce_sum"), dtype);
    case Op::ReduceProd:
      return wrapped_to(mil, reduction(lowering, node, "reduce_prod"), dtype);
    case Op::ReduceMean:
      return reduction(lowering, node, "reduce_mean");
    case Op::ReduceMin:
      return reduction(lowering, node, "reduce_min");
    case Op::ReduceMax:
      return reduction(lowering, node, "reduce_max");
    case Op::ArgMin:
    case Op::ArgMax:
      return lowering.add(node.op == Op::ArgMin ? "reduce_argmin" : "reduce_argmax", node,
                          {{"x", lowering[node.operands[0]]},
                           {"axis", mil.integer(node.attrs.integer(Attr::Axis))},
                           {"keep_dims", mil.flag(node.attrs.flag(Attr::KeepDims))},
                           {"output_dtype", mil.text("int32")}});
    case Op::CumulativeSum: {
      const MilId sums = lowering.add("cumsum", node,
                                      {{"x", lowering[node.operands[0]]},
                                       {"axis", mil.integer(node.attrs.integer(Attr::Axis))},
                                       {"exclusive", mil.flag(false)},
                                       {"reverse", mil.flag(false)}});
      return wrapped_to(mil, sums, dtype);
    }
    case Op::TopK:
      return lower_top_k(lowering, node);
    default:
      fail(ErrorKind::Unsupported, info(node.op).name, " along a flexible axis");
  }
}

MilId lower_layer(MilLowering& lowering, const Node& node) {
  MilProgram& mil = lowering.mil;
  switch (node.op) {
    case Op::MatMul:
      return wrapped_to(mil, product(lowering, node, false), lowering.graph.dtype(node.result()));
    case Op::Linear:
      return lower_linear(lowering, node);
    case Op::Conv:
    case Op::ConvTranspose:
      return lower_conv(lowering, node);
    case Op::MaxPool:
    case Op::AvgPool:
      return lower_pool(lowering, node);
    case Op::Gelu:
      return lowering.add(
          "gelu", node,
          {{"x", lowering[node.operands[0]]},
           {"mode", mil.text(node.attrs.flag(Attr::Approximate) ? "TANH_APPROXIMATION" : "EXACT")}});
    case Op::Softmax:
      return lowering.add(
          "softmax", node,
          {{"x", lowering[node.operands[0]]}, {"axis", mil.integer(node.attrs.integer(Attr::Axis))}});
    case Op::LayerNorm:
      return lower_layer_norm(lowering, node);
    case Op::Attention:
      return lower_attention(lowering, node);
    default:
      fail(ErrorKind::Unsupported, info(node.op).name, " on flexible shapes");
  }
}

}  // namespace mg::coreml

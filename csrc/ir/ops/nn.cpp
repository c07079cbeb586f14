#include "ir/ops/nn.h"

#include <algorithm>
#include <cmath>

#include "ir/block_formats.h"

namespace mg::ops {
namespace {

// As in PyTorch, wider parameters widen a norm's arithmetic, but not its result.
DType normalised_dtype(Tensor x) { return is_float(x.dtype()) ? x.dtype() : DType::Float32; }

// x in the float dtype that it shares with its parameters.
Tensor with_parameters(Tensor x, std::initializer_list<OptionalOperand> parameters) {
  Operands operands{to_float(x)};
  for (const OptionalOperand& parameter : parameters) {
    if (parameter) operands.push_back(*parameter);
  }
  return astype(x, result_type(operands));
}

// The fused norms take one axis, and always have their parameters.
Tensor fused_norm(Op op, Tensor x, int64_t axis_count, const OptionalOperand& weight,
                  const OptionalOperand& bias, double epsilon) {
  if (axis_count < 1 || axis_count > x.rank())
    fail(ErrorKind::Shape, "cannot normalise ", axis_count, " axes of ", x);
  const DType dtype = normalised_dtype(x);
  x = with_parameters(x, {weight, bias});
  const int64_t first = x.rank() - axis_count;
  const Tensor rows = merge_axes(x, first, x.rank());
  const auto parameter = [&](const OptionalOperand& given, int fallback, std::string_view role) {
    if (!given) return full(*x.graph, {extent(rows, -1)}, fallback, x.dtype());
    const Tensor values = given->to(*x.graph, x.dtype());
    // The op itself checks a vector.
    return axis_count == 1 ? values : flatten(require_shape(values, extents(x, first, x.rank()), role));
  };
  Tensors operands{rows, parameter(weight, 1, "the weight")};
  if (op == Op::LayerNorm) operands.push_back(parameter(bias, 0, "the bias"));
  const Tensor result = astype(emit(op, operands, {{Attr::Epsilon, epsilon}}), dtype);
  return axis_count == 1 ? result : reshape(result, extents(x));
}

void check_channels(Tensor x) {
  if (x.rank() < 2) fail(ErrorKind::Shape, "expected [batch, channels, ...], not ", x);
}

// One value per channel of x, shaped to broadcast against it.
Tensor per_channel(Tensor x, const Operand& values, std::string_view role) {
  return along_axis(require_shape(values.to(*x.graph, x.dtype()), {extent(x, 1)}, role), 0, x.rank() - 1);
}

Tensor scale_and_shift(Tensor x, const OptionalOperand& weight, const OptionalOperand& bias) {
  if (weight) x = x * per_channel(x, *weight, "the weight");
  return bias ? x + per_channel(x, *bias, "the bias") : x;
}

// Broadcasts the first `count` axes of x against those of `other`, which has the same rank.
Tensor match_leading(Tensor x, Tensor other, int64_t count) {
  if (std::equal(x.dims().begin(), x.dims().begin() + count, other.dims().begin())) return x;
  return expand(x, join({extents(other, 0, count), repeated(x.rank() - count, 1)}));
}

// As many blocks as the parameters have. With none, a format's own, or else the whole row.
int64_t implied_block_size(const BlockFormat& format, const Tensors& operands) {
  const auto varies = [](Tensor parameter) { return parameter.rank() > 0; };
  const auto parameter = std::find_if(operands.begin() + 1, operands.end(), varies);
  const Dim bytes = operands[0].rank() > 0 ? operands[0].dims().back() : Dim(0);
  if (parameter == operands.end() && (format.has_factors() || !bytes.is_static())) return format.elements;
  const Dim blocks = parameter == operands.end() ? Dim(1) : parameter->dims().back();
  if (!bytes.is_static() || !blocks.is_static())
    fail(ErrorKind::Shape, "rows whose length is not fixed need a block_size");
  const int64_t units = bytes.value() / format.bytes / std::max<int64_t>(blocks.value(), 1);
  return std::clamp<int64_t>(units, 1, kMaxBlockSize) * format.elements;
}

// 1 / sqrt(features). Where those are known only when running, the query is divided instead.
double default_scale(Tensor& query) {
  const Extent features = extent(query, -1);
  if (features.is_static()) return 1 / std::sqrt(static_cast<double>(std::max<int64_t>(features.value(), 1)));
  const Tensor wide = widen(query);
  query = astype(wide / sqrt(features.operand().to(*query.graph, wide.dtype())), query.dtype());
  return 1;
}

Tensor additive_mask(Graph& graph, const Operand& mask, DType dtype, int64_t rank) {
  const bool is_bool = mask.dtype() == DType::Bool;
  if (!is_bool && !is_float(mask.dtype()))
    fail(ErrorKind::DType, "the mask must be bool or a float, not ", mask.dtype());
  const Tensor bias =
      is_bool ? where(mask.to(graph), Operand(0).to(graph, dtype), -kInfinity) : mask.to(graph, dtype);
  if (bias.rank() > rank) fail(ErrorKind::Shape, "the mask ", bias, " has more axes than the scores");
  return with_rank(bias, rank);
}

}  // namespace

Tensor relu(Tensor x) { return maximum(x, false); }

Tensor leaky_relu(Tensor x, double slope) { return where(less(x, 0), x * slope, x); }

Tensor elu(Tensor x, double alpha) { return where(greater(x, 0), x, expm1(x) * alpha); }

Tensor gelu(Tensor x, bool approximate) {
  return emit(Op::Gelu, {to_float(x)}, {{Attr::Approximate, approximate}});
}

Tensor silu(Tensor x) { return x * sigmoid(x); }

Tensor softplus(Tensor x, double beta, double threshold) {
  const Tensor wide = widen(x);
  const Tensor scaled = beta == 1 ? wide : wide * beta;
  const Tensor smooth = maximum(scaled, 0) + log1p(exp(negative(abs(scaled))));
  return astype(where(greater(scaled, threshold), wide, beta == 1 ? smooth : smooth / beta),
                to_float(x).dtype());
}

Tensor mish(Tensor x) { return x * tanh(softplus(x)); }

Tensor hardsigmoid(Tensor x) { return clip(to_float(x) + 3, 0, 6) / 6; }

Tensor hardswish(Tensor x) { return x * hardsigmoid(x); }

Tensor softmax(Tensor x, int64_t axis) {
  if (x.rank() == 0) return reshape(softmax(flatten(x), axis), {});
  return emit(Op::Softmax, {to_float(x)}, {{Attr::Axis, x.axis(axis)}});
}

Tensor log_softmax(Tensor x, int64_t axis) {
  if (x.rank() == 0) return reshape(log_softmax(flatten(x), axis), {});
  const Tensor wide = widen(x);
  const Tensor shifted = wide - reduce(Op::ReduceMax, wide, Ints{axis}, true);
  return astype(shifted - log(sum(exp(shifted), Ints{axis}, true)), to_float(x).dtype());
}

Tensor linear(const Operand& x, const Operand& weight, const OptionalOperand& bias, bool transposed) {
  Tensors operands = bias ? promote({x, weight, *bias}) : promote({x, weight});
  const Tensor matrix = operands[1];
  if (matrix.rank() != 1 && matrix.rank() != 2)
    fail(ErrorKind::Shape, "the weight must be a matrix, not ", matrix);
  Tensor result;
  if (matrix.rank() == 1 || !is_float(matrix.dtype())) {
    result = matmul(operands[0], transposed && matrix.rank() == 2 ? matrix_transpose(matrix) : matrix);
  } else if (bias && operands[2].dims() == Dims{matrix.dims()[transposed ? 0 : 1]}) {
    return emit(Op::Linear, operands, {{Attr::Transposed, transposed}});
  } else {
    result = emit(Op::Linear, {operands[0], matrix}, {{Attr::Transposed, transposed}});
  }
  return bias ? result + operands[2] : result;
}

Tensor embedding(Tensor indices, Tensor weight) {
  if (weight.rank() != 2) fail(ErrorKind::Shape, "the weight must be a matrix, not ", weight);
  return take(weight, check_index(indices, extent(weight, 0), false), 0);
}

Tensor dequantize(Tensor data, const std::string& format, const OptionalOperand& scales,
                  const OptionalOperand& zero_points, const OptionalOperand& biases,
                  std::optional<int64_t> block_size, DType dtype) {
  Tensors operands{data.dtype() == DType::Int8 ? bitcast(data, DType::UInt8) : data};
  for (const Operand& parameter : {scales.value_or(1), zero_points.value_or(0), biases.value_or(0)})
    operands.push_back(parameter.to(*data.graph, parameter.is_weak() ? DType::Float32 : parameter.dtype()));
  const int64_t size = block_size ? *block_size : implied_block_size(block_format(format), operands);
  return emit(Op::Dequantize, operands,
              {{Attr::Format, format}, {Attr::BlockSize, size}, {Attr::DType, dtype}});
}

Tensor standardize(Tensor x, const Ints& axes, double epsilon) {
  const Tensor centred = x - mean(x, axes, true);
  return centred * reciprocal(sqrt(mean(square(centred), axes, true) + epsilon));
}

Tensor layer_norm(Tensor x, int64_t axis_count, const OptionalOperand& weight, const OptionalOperand& bias,
                  double epsilon) {
  return fused_norm(Op::LayerNorm, x, axis_count, weight, bias, epsilon);
}

Tensor rms_norm(Tensor x, int64_t axis_count, const OptionalOperand& weight, double epsilon) {
  return fused_norm(Op::RmsNorm, x, axis_count, weight, {}, epsilon);
}

Tensor group_norm(Tensor x, int64_t groups, const OptionalOperand& weight, const OptionalOperand& bias,
                  double epsilon) {
  check_channels(x);
  const Extent channels = extent(x, 1);
  if (groups < 1 || (channels.is_static() && channels.value() % groups != 0)) {
    fail(ErrorKind::Shape, "the channels of ", x, " do not divide into ", groups, " groups");
  }
  const DType dtype = normalised_dtype(x);
  x = with_parameters(x, {weight, bias});
  const Tensor grouped =
      reshape(widen(x), {extent(x, 0), groups, channels / groups * product(extents(x, 2, x.rank()))});
  const Tensor normalised = reshape(layer_norm(grouped, 1, {}, {}, epsilon), extents(x));
  return astype(scale_and_shift(normalised, weight, bias), dtype);
}

Tensor batch_norm(Tensor x, const OptionalOperand& mean, const OptionalOperand& variance,
                  const OptionalOperand& weight, const OptionalOperand& bias, double epsilon) {
  check_channels(x);
  if (mean.has_value() != variance.has_value()) fail(ErrorKind::Usage, "give both a mean and a variance");
  const DType dtype = normalised_dtype(x);
  x = with_parameters(x, {mean, variance, weight, bias});
  const Tensor wide = widen(x);
  if (!mean) {
    Ints axes = axis_range(1, x.rank());
    axes[0] = 0;
    const Tensor deviation = hypot(standard_deviation(wide, axes, true), std::sqrt(epsilon));
    return astype(scale_and_shift(centre(wide, axes) / deviation, weight, bias), dtype);
  }
  // One multiply and one add, so that constant parameters fold into a convolution.
  const Tensor deviation = sqrt(per_channel(wide, *variance, "the variance") + epsilon);
  const Tensor scale = weight ? per_channel(wide, *weight, "the weight") / deviation : reciprocal(deviation);
  const Tensor offset = per_channel(wide, *mean, "the mean") * scale;
  return astype(wide * scale + (bias ? per_channel(wide, *bias, "the bias") - offset : negative(offset)),
                dtype);
}

Tensor attention(const Operand& query, const Operand& key, const Operand& value, const OptionalOperand& mask,
                 std::optional<double> scale, bool causal, bool grouped, bool zero_masked_rows) {
  Tensors operands = promote_to_float({query, key, value});
  int64_t result_rank = 0;
  for (const Tensor& x : operands) {
    if (x.rank() < 2) fail(ErrorKind::Shape, "expected [..., length, features], not ", x);
    result_rank = std::max(result_rank, x.rank());
  }
  const int64_t rank = std::max<int64_t>(result_rank, 4);
  const int64_t heads = rank - 3;
  Tensor q = with_rank(operands[0], rank);
  Tensor k = with_rank(operands[1], rank);
  Tensor v = with_rank(operands[2], rank);
  k = match_leading(k, v, heads + 1);
  // The op shares one key head among all the query heads without a copy.
  const int64_t matched = grouped || k.dims()[heads] == 1 ? heads : heads + 1;
  q = match_leading(q, k, matched);
  k = match_leading(k, q, matched);
  v = match_leading(v, k, heads + 1);

  if (!scale) scale = default_scale(q);
  operands = {merge_axes(q, 0, heads), merge_axes(k, 0, heads), merge_axes(v, 0, heads)};
  if (mask) {
    const Tensor bias = additive_mask(*q.graph, *mask, q.dtype(), rank);
    operands.push_back(rank == 4 ? bias : merge_axes(match_leading(bias, q, heads), 0, heads));
  }
  const Tensor result =
      emit(Op::Attention, operands,
           {{Attr::Scale, *scale}, {Attr::Causal, causal}, {Attr::ZeroMaskedRows, zero_masked_rows}});
  if (result_rank == 4) return result;
  return reshape(result, join({extents(q, rank - result_rank, rank - 1), {extent(v, -1)}}));
}

Tensor cached_attention(const Operand& query, const Operand& keys, const Operand& values, const Operand& ends,
                        const OptionalOperand& starts, const OptionalOperand& pages,
                        const OptionalOperand& mask, const OptionalOperand& sinks,
                        std::optional<double> scale, double softcap) {
  Tensor q = promote_to_float({query})[0];
  Graph& graph = *q.graph;
  const auto own_dtype = [&](const Operand& x) {
    return x.is_weak() || x.dtype() == DType::Bool ? q.dtype() : x.dtype();
  };
  const Tensor k = keys.to(graph, own_dtype(keys));
  if (q.rank() != 4 || k.rank() != 4)
    fail(ErrorKind::Shape, "the query and the keys must have rank 4, not ", q, " and ", k);
  if (!scale) scale = default_scale(q);
  const auto by_query = [&](const Operand& positions) {
    const Tensor x = to_index(positions.to(graph));
    return x.rank() < 2 ? with_rank(x, 2) : x;
  };
  if (!pages && conflict(q.dims()[0], k.dims()[0]))
    fail(ErrorKind::Shape, "without pages, the keys ", k, " need one page for each sequence of the query ",
         q);
  Tensors operands{q,
                   k,
                   values.to(graph, own_dtype(values)),
                   pages ? to_index(pages->to(graph)) : along_axis(iota(graph, extent(k, 0)), 0, 2),
                   by_query(starts.value_or(0)),
                   by_query(ends),
                   sinks ? to_float(sinks->to(graph, sinks->is_weak() ? widen(q).dtype() : sinks->dtype()))
                         : full(graph, {extent(q, 1)}, -kInfinity, DType::Float32)};
  if (mask) operands.push_back(additive_mask(graph, *mask, own_dtype(*mask), 4));
  return emit(Op::CachedAttention, operands, {{Attr::Scale, *scale}, {Attr::Softcap, softcap}});
}

}  // namespace mg::ops

// The padded forms of the ops that mix positions: reductions, products, windows and attention.
#include <algorithm>
#include <cmath>

#include "ir/safeguards.h"
#include "passes/fold.h"
#include "passes/rounding/padder.h"

namespace mg::rounding {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace)

Tensor identity(Padder& padder, Op reduction, DType dtype) {
  return {&padder.graph, padder.graph.add_constant(reduction_identity(reduction, dtype))};
}

PaddedShape reduced(const Padder& padder, const PaddedShape& axes, const Ints& dropped) {
  PaddedShape kept;
  for (int64_t axis = 0; axis < std::ssize(axes); ++axis) {
    if (!contains(dropped, axis)) {
      kept.push_back(axes[axis]);
    } else if (padder.node.attrs.flag(Attr::KeepDims)) {
      kept.emplace_back(1);
    }
  }
  return kept;
}

Padded pad_reduce(Padder& padder, Padded x) {
  const Ints& axes = padder.node.attrs.ints(Attr::Axes);
  const DType dtype = x.tensor.dtype();
  const bool is_mean = padder.node.op == Op::ReduceMean;
  Size count{1};
  for (const int64_t axis : axes) {
    count = {count.value * x.axes[axis].extent(), count.origins | x.axes[axis].origins()};
    if (x.axes[axis].varies())
      padder.fill_padding(x, axis, identity(padder, is_mean ? Op::ReduceSum : padder.node.op, dtype));
  }
  if (!is_mean || !count.origins) return {padder.emit({x}), reduced(padder, x.axes, axes)};
  const Tensor total = emit(Op::ReduceSum, {widen(x.tensor)}, padder.node.attrs);
  return {astype(total / astype(padder.number(count), total.dtype()), dtype), reduced(padder, x.axes, axes)};
}

// Ties go to the first element, and real ones come first. So padding need only be no better than any.
Padded pad_top_k(Padder& padder, Padded x, size_t axis) {
  const DType dtype = x.tensor.dtype();
  const bool wants_largest = padder.node.attrs.flag(Attr::Largest);
  padder.fill_padding(x, axis,
                      !wants_largest && is_float(dtype)
                          ? padder.scalar(dtype, NAN)
                          : identity(padder, wants_largest ? Op::ReduceMax : Op::ReduceMin, dtype));
  const PaddedAxis k(padder.outline(1).size(0));
  const int64_t capacity = std::min(k.capacity(), x.axes[axis].capacity());
  PaddedShape axes = x.axes;
  axes[axis] = {k.extent(), capacity, k.origins()};
  return {padder.emit({x}, {constant_ints(padder.graph, {capacity})}), axes};
}

void require_exact_from(Padded& x, size_t first_axis) {
  for (size_t axis = first_axis; axis < x.axes.size(); ++axis) Padder::require_exact(x, axis);
}

// Both sides are cleared, since zero times NaN is NaN.
void contract(Padder& padder, Padded& a, size_t a_axis, Padded& b, size_t b_axis) {
  const bool is_clear = padder.outline(0).is_weights && !a.axes[a_axis].is_merged();
  padder.align({{&a, a_axis}, {&b, b_axis}});
  if (!is_clear) padder.fill_padding(a, a_axis, 0.0);
  padder.fill_padding(b, b_axis, 0.0);
}

Padded pad_matmul(Padder& padder, std::vector<Padded> operands) {
  PaddedShape axes = padder.align_broadcast(operands, padder.shape.size() - 2);
  Padded& a = operands[0];
  Padded& b = operands[1];
  contract(padder, a, a.axes.size() - 1, b, b.axes.size() - 2);
  axes.push_back(a.axes[a.axes.size() - 2]);
  axes.push_back(b.axes.back());
  return {padder.emit(operands), axes};
}

Padded pad_linear(Padder& padder, std::vector<Padded> operands) {
  const size_t out_axis = padder.node.attrs.flag(Attr::Transposed) ? 0 : 1;
  Padded& weight = operands[1];
  contract(padder, operands[0], operands[0].axes.size() - 1, weight, 1 - out_axis);
  if (operands.size() == 3) padder.align({{&weight, out_axis}, {&operands[2], 0}});
  PaddedShape axes = operands[0].axes;
  axes.back() = weight.axes[out_axis];
  return {padder.emit(operands), axes};
}

// A product with packed or integer weights, which have a fixed shape.
Padded pad_quantized(Padder& padder, std::vector<Padded> operands) {
  for (size_t i = 1; i < operands.size(); ++i) require_exact_from(operands[i], 0);
  Padded& x = operands[0];
  padder.fit(x, x.axes.size() - 1, PaddedAxis(x.axes.back().extent()));
  PaddedShape axes = x.axes;
  axes.back() = PaddedAxis(padder.shape.back());
  return {padder.emit(operands), axes};
}

// Over a padded axis, as in an instance norm over time, this is the decomposition with sums of real elements.
Padded pad_norm(Padder& padder, std::vector<Padded> operands) {
  Padded& x = operands[0];
  const size_t last = x.axes.size() - 1;
  std::vector<Padder::Place> places{{&x, last}};
  for (size_t i = 1; i < operands.size(); ++i) {
    // A group norm's rows have gaps. Giving them to the scale moves far less than closing them would.
    if (x.axes[last].is_merged()) padder.fit(operands[i], 0, x.axes[last]);
    places.emplace_back(&operands[i], 0);
  }
  const PaddedAxis row = padder.align(places);
  if (!row.varies()) return {padder.emit(operands), x.axes};

  const auto mean_of = [&](Tensor values) {
    Padded terms{values, x.axes};
    padder.fill_padding(terms, last, 0.0);
    return sum(terms.tensor, Ints{-1}, true) / astype(padder.number(row.size()), values.dtype());
  };
  const bool centres = padder.node.op == Op::LayerNorm;
  // A row's first element leaves its extremes as they are.
  padder.fill_padding(x, last, slice_axis(x.tensor, static_cast<int64_t>(last), 0, 1));
  Tensor rows = conditioned_rows(x.tensor, centres);
  if (centres) rows = rows - mean_of(rows);
  rows = rows / sqrt(mean_of(square(rows)) + padder.node.attrs.real(Attr::Epsilon)) * operands[1].tensor;
  return {astype(centres ? rows + operands[2].tensor : rows, x.tensor.dtype()), x.axes};
}

Padded pad_dequantize(Padder& padder, std::vector<Padded> operands) {
  std::vector<Padder::Place> places;
  for (Padded& x : operands) {
    if (x.axes.empty()) continue;
    Padder::require_exact(x, x.axes.size() - 1);
    places.emplace_back(&x, 0);
  }
  PaddedShape axes = unpadded(padder.shape);
  for (size_t axis = 0; axis + 1 < axes.size(); ++axis) {
    for (Padder::Place& place : places) place.second = axis;
    axes[axis] = padder.align(places);
  }
  return {padder.emit(operands), axes};
}

// Past the real elements, a window finds what it would have been padded with. That is so even if no real
// window reaches there, because a device's transforms may mix neighbouring windows.
Padded pad_window(Padder& padder, std::vector<Padded> operands) {
  const Op op = padder.node.op;
  const bool is_pool = op == Op::MaxPool || op == Op::AvgPool;
  for (size_t i = 1; i < operands.size(); ++i) require_exact_from(operands[i], 0);
  Padded& x = operands[0];
  if (!is_pool) padder.fit(x, 1, PaddedAxis(x.axes[1].extent()));
  const Ints& pads = padder.node.attrs.ints(Attr::Pads);
  const bool is_pointwise = op == Op::Conv &&
                            std::all_of(pads.begin(), pads.end(), [](int64_t pad) { return pad == 0; }) &&
                            std::all_of(operands[1].axes.begin() + 2, operands[1].axes.end(),
                                        [](const PaddedAxis& axis) { return axis.extent() == 1; });
  for (size_t axis = 2; axis < x.axes.size(); ++axis) {
    padder.pack(x, axis);
    if (!is_pointwise) padder.fill_padding(x, axis, op == Op::MaxPool ? -kInfinity : 0.0);
  }
  const Tensor result = padder.emit(operands);
  PaddedShape axes{x.axes[0], is_pool ? x.axes[1] : PaddedAxis(padder.shape[1])};
  for (size_t axis = 2; axis < x.axes.size(); ++axis)
    axes.emplace_back(padder.shape[axis], result.dims()[axis].value(), x.axes[axis].origins());
  return {result, axes};
}

// Aligns an axis of the first places with the same one of those others that do not broadcast there.
PaddedAxis align_unless_broadcast(Padder& padder, std::vector<Padder::Place> places,
                                  const std::vector<Padder::Place>& others) {
  const int64_t extent = places[0].first->axes[places[0].second].extent();
  for (const Padder::Place& other : others) {
    if (other.first && other.first->axes[other.second].extent() == extent) places.push_back(other);
  }
  return padder.align(places);
}

void require_exact_heads(std::vector<Padded>& operands, Padded* mask) {
  for (const size_t i : {0, 1, 2}) {
    Padder::require_exact(operands[i], 1);
    Padder::require_exact(operands[i], 3);
  }
  if (mask) Padder::require_exact(*mask, 1);
}

// A mask of -inf hides a key and its value whatever they hold.
Padded pad_attention(Padder& padder, std::vector<Padded> operands) {
  Padded& query = operands[0];
  Padded& key = operands[1];
  Padded& value = operands[2];
  Padded* mask = operands.size() == 4 ? &operands[3] : nullptr;
  const bool is_causal = padder.node.attrs.flag(Attr::Causal);
  require_exact_heads(operands, mask);
  for (size_t i = 0; is_causal && i < 3; ++i) padder.pack(operands[i], 2);
  align_unless_broadcast(padder, {{&query, 0}, {&key, 0}, {&value, 0}}, {{mask, 0}});
  const PaddedAxis queries = align_unless_broadcast(padder, {{&query, 2}}, {{mask, 2}});
  const PaddedAxis keys = align_unless_broadcast(padder, {{&key, 2}, {&value, 2}}, {{mask, 3}});
  const PaddedShape axes{query.axes[0], query.axes[1], queries, value.axes[3]};
  // Queries that are padding would see them.
  for (size_t i = 1; is_causal && i < 3; ++i) padder.fill_padding(operands[i], 2, 0.0);
  if (keys.varies() && (!is_causal || queries.extent() > keys.extent())) {
    const DType dtype = query.tensor.dtype();
    const Tensor hiding =
        where(padder.is_real(keys, 3, 4), mask ? mask->tensor : padder.scalar(dtype, 0), -kInfinity);
    (mask ? *mask : operands.emplace_back()).tensor = hiding;
  }
  return {padder.emit(operands), axes};
}

Padded pad_cached_attention(Padder& padder, std::vector<Padded> operands) {
  Padded& query = operands[0];
  Padded& keys = operands[1];
  Padded& values = operands[2];
  Padded& pages = operands[3];
  Padded& starts = operands[4];
  Padded& ends = operands[5];
  Padded* mask = operands.size() == 8 ? &operands[7] : nullptr;
  require_exact_heads(operands, mask);
  Padder::require_exact(operands[6], 0);
  align_unless_broadcast(padder, {{&query, 0}, {&pages, 0}}, {{&starts, 0}, {&ends, 0}, {mask, 0}});
  align_unless_broadcast(padder, {{&query, 2}}, {{&starts, 1}, {&ends, 1}, {mask, 2}});
  const PaddedAxis stored = padder.align({{&keys, 0}, {&values, 0}});
  padder.pack(pages, 1);
  padder.pack(keys, 2);
  padder.align({{&keys, 2}, {&values, 2}});
  // Padding at the end of each page would lie between a sequence's keys.
  for (const size_t i : {1, 2}) {
    if (pages.axes[1].extent() != 1) Padder::require_exact(operands[i], 2);
  }
  const PaddedAxis listed = flattened({pages.axes[1], keys.axes[2]});
  if (mask && mask->axes[3].extent() > 1) padder.fit(*mask, 3, listed);
  if (listed.varies()) ends.tensor = minimum(ends.tensor, padder.number(listed.size()));
  for (const size_t axis : {0, 1}) padder.fill_padding(pages, axis, 0.0);
  if (stored.varies())
    pages.tensor = padder.positions_of(padder.checked(pages.tensor, stored.size()), stored);
  return {padder.emit(operands), {query.axes[0], query.axes[1], query.axes[2], values.axes[3]}};
}

// An op on each of the matrices in its operand's last two axes.
Padded pad_matrices(Padder& padder, Padded x) {
  const size_t stacked = x.axes.size() - 2;
  require_exact_from(x, stacked);
  PaddedShape axes = unpadded(padder.shape);
  std::copy_n(x.axes.begin(), stacked, axes.begin());
  if (padder.node.op == Op::Determinant) return {padder.emit({x}), axes};
  if (const Origins origins = padder.outline(1).origins_of_elements()) throw Objection{origins};
  return {padder.emit({x}, {padder.built_in(1)}), axes};
}

// The padded steps lie past every sequence's length.
Padded pad_recurrent(Padder& padder, std::vector<Padded> operands) {
  require_exact_from(operands[0], 2);
  require_exact_from(operands[1], 0);
  require_exact_from(operands[2], 0);
  for (const size_t axis : {0, 2}) Padder::require_exact(operands[3], axis);
  std::vector<Padder::Place> sequences{{&operands[0], 1}, {&operands[3], 1}};
  if (operands.size() == 5) sequences.emplace_back(&operands[4], 0);
  const PaddedAxis batch = padder.align(sequences);
  padder.pack(operands[0], 0);
  const PaddedAxis steps = operands[0].axes[0];
  const int64_t states = operands[3].axes[0].extent();
  const PaddedShape axes{
      {steps.extent() + states, steps.capacity() + states, steps.origins()}, batch, operands[3].axes[2]};
  if (!steps.varies()) return {padder.emit(operands), axes};

  const Tensor count = padder.number(steps.size());
  const Tensor lengths =
      operands.size() == 5 ? minimum(operands[4].tensor, count) : broadcast_to(count, {batch.capacity()});
  operands.resize(5);
  operands[4].tensor = lengths;
  const Tensor result = padder.emit(operands);
  return {update_slice(result, slice_axis(result, 0, steps.capacity(), INT64_MAX), {Extent(count), 0, 0}),
          axes};
}

}  // namespace

Padded pad_reduction(Padder& padder) {
  Padded x = padder.operand(0);
  const Op op = padder.node.op;
  if (op == Op::ReduceSum || op == Op::ReduceProd || op == Op::ReduceMean || op == Op::ReduceMin ||
      op == Op::ReduceMax) {
    return pad_reduce(padder, x);
  }
  const auto filled = [&](Op reduction) {
    const int64_t axis = padder.node.attrs.integer(Attr::Axis);
    if (op != Op::Softmax) padder.pack(x, axis);
    padder.fill_padding(x, axis, identity(padder, reduction, x.tensor.dtype()));
    return padder.emit({x});
  };
  switch (op) {
    case Op::ArgMin:
    case Op::ArgMax:
      return {filled(op == Op::ArgMin ? Op::ReduceMin : Op::ReduceMax),
              reduced(padder, x.axes, {padder.node.attrs.integer(Attr::Axis)})};
    case Op::CumulativeSum:
    case Op::CumulativeProd:
      return {filled(op == Op::CumulativeSum ? Op::ReduceSum : Op::ReduceProd), x.axes};
    case Op::Softmax:
      return {filled(Op::ReduceMax), x.axes};
    case Op::TopK:
      padder.pack(x, padder.node.attrs.integer(Attr::Axis));
      return pad_top_k(padder, x, padder.node.attrs.integer(Attr::Axis));
    default:
      return keep_exact(padder);
  }
}

Padded pad_layer(Padder& padder) {
  switch (padder.node.op) {
    case Op::MatMul:
      return pad_matmul(padder, padder.data_operands());
    case Op::Linear:
      return pad_linear(padder, padder.data_operands());
    case Op::LayerNorm:
    case Op::RmsNorm:
      return pad_norm(padder, padder.data_operands());
    case Op::QuantizedLinear:
    case Op::IntegerLinear:
    case Op::BlockLinear:
      return pad_quantized(padder, padder.data_operands());
    case Op::Dequantize:
      return pad_dequantize(padder, padder.data_operands());
    case Op::Conv:
    case Op::ConvTranspose:
    case Op::MaxPool:
    case Op::AvgPool:
      return pad_window(padder, padder.data_operands());
    case Op::Fourier:
    case Op::Determinant:
      return pad_matrices(padder, padder.operand(0));
    case Op::Recurrent:
      return pad_recurrent(padder, padder.data_operands());
    case Op::Attention:
      return pad_attention(padder, padder.data_operands());
    case Op::CachedAttention:
      return pad_cached_attention(padder, padder.data_operands());
    default:
      return keep_exact(padder);
  }
}

}  // namespace mg::rounding

#include "passes/rounding/padder.h"

#include <algorithm>
#include <bit>

#include "base/element.h"

namespace mg::rounding {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace)

// An axis that grows by more than this is no cache that gains a few tokens.
constexpr int64_t kMostGrowth = 16;

// A float travels as the bits of a float32.
Tensor supplied_elements(PaddedGraph& target, const TensorData& data) {
  Ints numbers;
  for (int64_t i = 0; i < data.count(); ++i) {
    const std::byte* element = data.address() + i * itemsize(data.dtype);
    numbers.push_back(is_float(data.dtype)
                          ? std::bit_cast<int32_t>(static_cast<float>(load_double(data.dtype, element)))
                          : load_int64(data.dtype, element));
  }
  Tensor vector = target.supplied(numbers);
  if (is_float(data.dtype)) vector = bitcast(astype(vector, DType::Int32), DType::Float32);
  return reshape(astype(vector, data.dtype), {data.shape.begin(), data.shape.end()});
}

Padded pad_elementwise(Padder& padder) {
  std::vector<Padded> operands;
  for (size_t i = 0; i < padder.node.operands.size(); ++i) {
    // Exact shapes drop the branch that shapes rule out, and its bad indices with it.
    const bool picks_branch = padder.node.op == Op::Select && i == 0 && padder.outline(0).is_from_host;
    operands.push_back(picks_branch ? Padded{padder.built_in(0), padder.outline(0).axes} : padder.operand(i));
  }
  PaddedShape axes = padder.align_broadcast(operands, padder.shape.size());
  return {padder.emit(operands), std::move(axes)};
}

Padded apply_rule(Padder& padder) {
  const Node& node = padder.node;
  Origins origins = 0;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const Outline& outline = padder.outline(i);
    origins |= i < node.data_operands().size() ? origins_of(outline.axes) : outline.origins_of_elements();
  }
  const OpKind kind = info(node.op).kind;
  if (kind == OpKind::Elementwise || node.op == Op::Gelu) return pad_elementwise(padder);
  if (!origins) return keep_exact(padder);
  if (kind == OpKind::Layout) return pad_layout(padder);
  if (kind == OpKind::Indexing || node.op == Op::WeightedGather) return pad_indexing(padder);
  return kind == OpKind::Reduction || node.op == Op::Softmax ? pad_reduction(padder) : pad_layer(padder);
}

}  // namespace

Padded Padder::operand(size_t position) {
  const Outline& known = outline(position);
  if (!known.is_from_host)
    return {target_.operand(position, {known.dtype, to_dims(capacities(known.axes))}), known.axes};
  const bool varies = known.origins_of_elements() && known.elements->count() > 0;
  return {varies ? supplied_elements(target_, *known.elements) : built_in(position), known.axes};
}

std::vector<Padded> Padder::data_operands() {
  std::vector<Padded> operands;
  for (size_t i = 0; i < node.data_operands().size(); ++i) operands.push_back(operand(i));
  return operands;
}

Tensor Padder::built_in(size_t position) { return {&graph, graph.add_constant(outline(position).elements)}; }

Tensor Padder::emit(const std::vector<Padded>& data, std::initializer_list<Tensor> extents) {
  ValueIds values;
  for (const Padded& x : data) values.push_back(x.tensor.id);
  for (const Tensor& x : extents) values.push_back(x.id);
  return {&graph, graph.add(node.op, std::move(values), node.attrs)};
}

Tensor Padder::number(const Size& size) {
  return size.origins ? reshape(target_.supplied({size.value}), {})
                      : Operand(size.value).to(graph, DType::Int64);
}

Tensor Padder::is_real(const PaddedAxis& axis, size_t position, size_t rank) {
  const Tensor positions = iota(graph, axis.capacity());
  std::optional<Tensor> all;
  int64_t stride = axis.capacity();
  for (const AxisPart& part : axis.parts()) {
    stride /= part.capacity;
    if (!part.origins) continue;
    Tensor place = stride == 1 ? positions : trunc_divide(positions, stride);
    if (&part != axis.parts().begin()) place = fmod(place, part.capacity);
    const Tensor real = less(place, number({part.extent, part.origins}));
    all = all ? logical_and(*all, real) : real;
  }
  return along_axis(all.value(), static_cast<int64_t>(position), static_cast<int64_t>(rank));
}

Tensor Padder::positions_of(Tensor indices, const PaddedAxis& axis) {
  std::optional<Tensor> inner;
  int64_t stride = 1;
  for (size_t i = axis.parts().size(); i-- > 1;) {
    const AxisPart& part = axis.parts()[i];
    const Tensor extent = number({part.extent, part.origins});
    const Tensor place = fmod(indices, extent);
    inner = inner ? *inner + place * stride : place;
    indices = trunc_divide(indices, extent);
    stride *= part.capacity;
  }
  return inner ? indices * stride + *inner : indices;
}

Tensor Padder::indices_at(const PaddedAxis& axis) {
  const Tensor positions = iota(graph, axis.capacity());
  std::optional<Tensor> indices;
  int64_t stride = axis.capacity();
  for (const AxisPart& part : axis.parts()) {
    stride /= part.capacity;
    const Tensor place = trunc_divide(positions, stride);
    indices = indices ? *indices * number({part.extent, part.origins}) + fmod(place, part.capacity) : place;
  }
  return indices.value();
}

Tensor Padder::checked(Tensor indices, const Size& extent, const Size& block, bool wraps) {
  const int64_t stand_in =
      target_.deferred({extent.value, block.value, wraps, std::string(info(node.op).name)});
  const Tensor numbers = target_.supplied({0, extent.value, extent.value - block.value});
  const auto at = [&](int64_t i) { return reshape(slice_axis(numbers, 0, i, i + 1), {}); };
  // With a zero that is data, constant indices are reported too, and not checked against the stand-in.
  const Tensor not_negative = check_index(indices + at(0), stand_in, false);
  const Tensor wrapped = not_negative + where(less(indices, 0), indices + at(1), 0);
  return maximum(minimum(wrapped, at(2)), 0);
}

void Padder::fit(Padded& x, size_t axis, const PaddedAxis& to) {
  const PaddedAxis from = std::exchange(x.axes[axis], to);
  if (from.has_same_positions(to)) return;
  if (from.is_merged() || to.is_merged()) {
    const Tensor indices = minimum(indices_at(to), number({from.extent() - 1, from.origins()}));
    x.tensor = take(x.tensor, positions_of(indices, from), axis);
  } else if (to.capacity() < from.capacity()) {
    x.tensor = slice_axis(x.tensor, static_cast<int64_t>(axis), 0, to.capacity());
  } else {
    x.tensor = extended(x.tensor, axis, 0, to.capacity() - from.capacity(), scalar(x.tensor.dtype(), 0));
  }
}

PaddedAxis Padder::align(const std::vector<Place>& places) {
  const PaddedAxis& first = places[0].first->axes[places[0].second];
  bool are_alike = true;
  bool all_vary = true;
  int64_t capacity = first.capacity();
  Origins origins = 0;
  for (const auto& [x, position] : places) {
    const PaddedAxis& axis = x->axes[position];
    are_alike &= axis.has_same_positions(first);
    all_vary &= axis.varies();
    capacity = std::min(capacity, axis.capacity());
    origins |= axis.origins();
  }
  const PaddedAxis common =
      are_alike && first.is_merged() ? first : PaddedAxis(first.extent(), capacity, all_vary ? origins : 0);
  for (const auto& [x, position] : places) fit(*x, position, common);
  return common;
}

PaddedShape Padder::align_broadcast(std::vector<Padded>& operands, size_t count) {
  PaddedShape axes;
  for (size_t axis = 0; axis < count; ++axis) {
    std::vector<Place> places;
    for (Padded& x : operands) {
      const size_t missing = shape.size() - x.axes.size();
      if (axis >= missing && x.axes[axis - missing].extent() == shape[axis])
        places.emplace_back(&x, axis - missing);
    }
    axes.push_back(align(places));
  }
  return axes;
}

void Padder::fill_padding(Padded& x, size_t axis, Tensor value) {
  if (!x.axes[axis].varies()) return;
  x.tensor = ops::emit(Op::Select, {is_real(x.axes[axis], axis, x.axes.size()), x.tensor, value});
}

void Padder::fill_padding(Padded& x, size_t axis, double value) {
  if (x.axes[axis].varies()) fill_padding(x, axis, scalar(x.tensor.dtype(), value));
}

void Padder::require_exact(Padded& x, size_t axis) {
  if (x.axes[axis].capacity() != x.axes[axis].extent()) throw Objection{x.axes[axis].origins()};
  x.axes[axis] = PaddedAxis(x.axes[axis].extent());
}

bool Padder::has_room(const PaddedAxis& axis, int64_t extent) const {
  if (!std::has_single_bit(axis.origins()) || extent - axis.extent() > kMostGrowth) return false;
  const RoundedExtent& origin = origins_[std::countr_zero(axis.origins())];
  if (origin.extent != axis.extent()) return false;
  if (extent > axis.capacity() && extent > origin.grows_to) throw Objection{axis.origins(), extent};
  return extent <= axis.capacity();
}

Padded pad_node(Padder& padder) {
  Padded result = apply_rule(padder);
  // An axis of 1 broadcasts, which a padded one would not.
  for (size_t axis = 0; axis < result.axes.size(); ++axis) {
    if (result.axes[axis].extent() == 1) padder.fit(result, axis, PaddedAxis(1));
  }
  if (real_shape(result.axes) != padder.shape ||
      padder.graph.shape(result.tensor.id) != capacities(result.axes))
    throw Objection{~Origins{0}};
  return result;
}

Padded keep_exact(Padder& padder) {
  ValueIds values;
  for (Padded& x : padder.data_operands()) {
    for (size_t axis = 0; axis < x.axes.size(); ++axis) Padder::require_exact(x, axis);
    values.push_back(x.tensor.id);
  }
  while (values.size() < padder.node.operands.size()) {
    if (const Origins origins = padder.outline(values.size()).origins_of_elements()) throw Objection{origins};
    values.push_back(padder.built_in(values.size()).id);
  }
  return {{&padder.graph, padder.graph.add(padder.node.op, values, padder.node.attrs)},
          unpadded(padder.shape)};
}

Tensor extended(Tensor x, size_t axis, int64_t before, int64_t after, Tensor value) {
  if (before == 0 && after == 0) return x;
  Ints pads(2 * x.rank(), 0);
  pads[axis] = before;
  pads[x.rank() + axis] = after;
  return ops::emit(Op::Pad, {x, value, constant_ints(*x.graph, pads)});
}

}  // namespace mg::rounding

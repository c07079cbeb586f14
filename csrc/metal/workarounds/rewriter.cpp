#include "metal/workarounds/rewriter.h"

#include <numeric>

#include "base/element.h"

namespace mg::metal {

ValueId Rewriter::apply(const Node& node) {
  for (size_t i = 0; i < workarounds_.size(); ++i) {
    Rewriter later(graph, workarounds_.subspan(i + 1), system_);
    if (const ValueId replacement = workarounds_[i](later, node); replacement != kNoValue) return replacement;
  }
  return node.result();
}

ValueId Rewriter::add(Op op, ValueIds operands, Attributes attrs) {
  return apply(graph.add_node(op, std::move(operands), std::move(attrs), {}));
}

ValueId Rewriter::real(ValueId like, double value) { return graph.add_scalar(dtype(like), value); }

ValueId Rewriter::integer(ValueId like, int64_t value) {
  TensorData data = TensorData::allocate(dtype(like), {});
  store_int64(data.dtype, data.address(), value);
  return graph.add_constant(std::move(data));
}

ValueId Rewriter::positions(DType dtype, int64_t count, size_t axis, size_t rank) {
  Shape along(rank, 1);
  along[axis] = count;
  return reshape(cast(add(Op::Iota, {graph.add_ints({count})}), dtype), along);
}

ValueId Rewriter::cast(ValueId x, DType to) {
  return dtype(x) == to ? x : add(Op::Cast, {x}, {{Attr::DType, to}});
}

ValueId Rewriter::bitcast(ValueId x, DType to) {
  return dtype(x) == to ? x : add(Op::Bitcast, {x}, {{Attr::DType, to}});
}

ValueId Rewriter::reshape(ValueId x, const Shape& to) {
  return shape(x) == to ? x : add(Op::Reshape, {x, graph.add_ints(to)});
}

ValueId Rewriter::broadcast(ValueId x, const Shape& to) {
  return shape(x) == to ? x : add(Op::Broadcast, {x, graph.add_ints(to)}, {{Attr::Mutual, false}});
}

ValueId Rewriter::transpose(ValueId x, const Ints& axes) {
  return std::is_sorted(axes.begin(), axes.end()) ? x : add(Op::Transpose, {x}, {{Attr::Axes, axes}});
}

ValueId Rewriter::copy(ValueId x) { return select(with(Op::Equal, x, 1), integer(x, 1), x); }

ValueId Rewriter::pack(ValueId x, std::initializer_list<Op> misread) {
  const ViewChain views(graph, x);
  return std::any_of(misread.begin(), misread.end(), [&](Op op) { return views.has(op); }) ? copy(x) : x;
}

ValueId Rewriter::swap_last_axes(ValueId x) {
  Ints axes(graph.rank(x), 0);
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes.back(), axes[axes.size() - 2]);
  return transpose(x, axes);
}

ValueId Rewriter::slice(ValueId x, size_t axis, int64_t begin, int64_t end) {
  Shape extents = shape(x);
  if (end - begin == extents[axis]) return x;
  if (const TensorData* weight = graph.constant(x); weight && axis == 0) {
    // Rows of a weight are a weight themselves, so the GPU need not cut them out on every run.
    const int64_t row_bytes = weight->nbytes() / extents[0];
    extents[0] = end - begin;
    return graph.add_constant(
        TensorData::dense(weight->buffer, weight->dtype, extents, weight->offset + begin * row_bytes));
  }
  return add(Op::Slice, {x, graph.add_ints({begin}), graph.add_ints({end}), graph.add_ints({1})},
             {{Attr::Axes, Ints{static_cast<int64_t>(axis)}}});
}

ValueId Rewriter::concat(const ValueIds& parts, size_t axis) {
  return parts.size() == 1 ? parts[0] : add(Op::Concat, parts, {{Attr::Axis, static_cast<int64_t>(axis)}});
}

ValueId Rewriter::pad(ValueId x, const Ints& pads, double value) {
  Ints added = pads;
  for (int64_t& amount : added) amount = std::max<int64_t>(amount, 0);
  if (added != Ints(pads.size(), 0)) x = add(Op::Pad, {x, real(x, value), graph.add_ints(added)});
  const Shape padded = shape(x);
  for (size_t axis = 0; axis < padded.size(); ++axis) {
    const size_t after = padded.size() + axis;
    x = slice(x, axis, added[axis] - pads[axis], padded[axis] - (added[after] - pads[after]));
  }
  return x;
}

ValueId Rewriter::pad_axis(ValueId x, size_t axis, int64_t before, int64_t after, double value) {
  Ints pads(2 * graph.rank(x), 0);
  pads[axis] = before;
  pads[graph.rank(x) + axis] = after;
  return pad(x, pads, value);
}

ValueId Rewriter::gather(ValueId x, ValueId indices, size_t axis) {
  return add(Op::Gather, {x, indices}, {{Attr::Axis, static_cast<int64_t>(axis)}});
}

ValueId Rewriter::reduce(Op op, ValueId x, size_t axis, bool keep_dims) {
  return add(op, {x}, {{Attr::Axes, Ints{static_cast<int64_t>(axis)}}, {Attr::KeepDims, keep_dims}});
}

bool is_view(const Graph& graph, const Node& node) {
  switch (node.op) {
    case Op::Reshape:
    case Op::Broadcast:
    case Op::Transpose:
    case Op::Slice:
    case Op::Bitcast:
      return true;
    default:
      return node.op == Op::Cast && graph.dtype(node.operands[0]) == graph.dtype(node.result());
  }
}

ViewChain::ViewChain(const Graph& graph, ValueId x) : source(x) {
  for (const Node* node = graph.producer(x); node && is_view(graph, *node); node = graph.producer(source)) {
    ops.push_back(node->op);
    source = node->operands[0];
  }
}

Shape merge_around(const Shape& shape, size_t first, size_t last) {
  const std::span<const int64_t> extents(shape.data(), shape.size());
  return {element_count(extents.first(first)), element_count(extents.subspan(first, last + 1 - first)),
          element_count(extents.subspan(last + 1))};
}

Shape as_rows(const Shape& shape) { return {element_count(shape) / shape.back(), shape.back()}; }

DType signed_like(DType dtype) {
  switch (itemsize(dtype)) {
    case 1:
      return DType::Int8;
    case 2:
      return DType::Int16;
    case 4:
      return DType::Int32;
    default:
      return DType::Int64;
  }
}

}  // namespace mg::metal

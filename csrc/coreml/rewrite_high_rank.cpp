// Core ML's tensors have at most 5 axes. An op on more works on a view in which neighbouring axes are merged.
#include <algorithm>

#include "coreml/mil.h"
#include "coreml/rewriting.h"
#include "ir/ops/nn.h"

namespace mg::coreml {

using namespace ops;  // NOLINT(google-build-using-namespace)

namespace {

constexpr auto kMostAxes = static_cast<int64_t>(kMaxMilRank);

Extent product_of(const Extents& shape, int64_t first, int64_t end) {
  return product(Extents(shape.begin() + first, shape.begin() + end));
}

// Runs `work` on [before, axes first to end - 1, after]. Its result's middle axis stands for `middle`.
Tensor around(Tensor x, int64_t first, int64_t end, const std::function<Tensor(Tensor)>& work,
              const std::optional<Extents>& middle = std::nullopt) {
  const Extents shape = extents(x);
  const Tensor result = work(reshape(
      x, {product_of(shape, 0, first), product_of(shape, first, end), product_of(shape, end, x.rank())}));
  return reshape(result, join({extents(x, 0, first), middle.value_or(Extents{extent(result, 1)}),
                               extents(x, end, x.rank())}));
}

// The shape without reading the tensor, which is a reshape of one that Core ML can hold.
Rewritten shape_from_reshape(const Node& node, Tensor x) {
  Graph& graph = *x.graph;
  const Node* reshaped = graph.producer(x.id, Op::Reshape);
  if (!reshaped) return std::nullopt;
  const Extents listed = Extent::elements({&graph, reshaped->operands[1]});
  const Extent count = product(extents(Tensor{&graph, reshaped->operands[0]}));
  Extents shape;
  for (int64_t axis = node.attrs.integer(Attr::Start); axis < node.attrs.integer(Attr::End); ++axis) {
    if (x.dims()[axis].is_static()) {
      shape.emplace_back(x.dims()[axis].value());
    } else if (listed[axis].is_size()) {
      shape.push_back(listed[axis]);
    } else {
      // The entry may be -1, and the product of all is then the negative of the others'.
      shape.push_back(larger(listed[axis], count / (Extent(0) - product(listed))));
    }
  }
  return pack(graph, shape);
}

Tensor transposed(Tensor x, const Ints& axes) {
  // Runs of axes that stay neighbours, in the result's order. Unit axes may lie anywhere.
  Ints kept;
  for (const int64_t axis : axes) {
    if (x.dims()[axis] != Dim(1)) kept.push_back(axis);
  }
  Ints firsts;
  for (size_t i = 0; i < kept.size(); ++i) {
    const auto lies_between = [&](int64_t axis) { return axis > kept[i - 1] && axis < kept[i]; };
    if (i == 0 || kept[i] < kept[i - 1] || std::any_of(kept.begin(), kept.end(), lies_between))
      firsts.push_back(kept[i]);
  }
  Ints order = firsts;
  std::sort(order.begin(), order.end());
  Extents runs;
  for (size_t i = 0; i < order.size(); ++i)
    runs.push_back(product(extents(x, order[i], i + 1 < order.size() ? order[i + 1] : x.rank())));
  Extents shape;
  for (const int64_t axis : axes) shape.push_back(extent(x, axis));
  const auto place_of = [&](int64_t first) {
    return std::find(order.begin(), order.end(), first) - order.begin();
  };

  // Each step brings one run forward, until those that remain can be ordered at once.
  int64_t done = 0;
  for (; std::ssize(runs) - done + (done > 0 ? 1 : 0) > kMostAxes; ++done) {
    const int64_t place = place_of(firsts[done]);
    if (place == done) continue;
    x = permute_dims(reshape(x, {product_of(runs, 0, done), product_of(runs, done, place), runs[place],
                                 product_of(runs, place + 1, std::ssize(runs))}),
                     {0, 2, 1, 3});
    std::rotate(runs.begin() + done, runs.begin() + place, runs.begin() + place + 1);
    std::rotate(order.begin() + done, order.begin() + place, order.begin() + place + 1);
  }
  Extents rest(runs.begin() + done, runs.end());
  Ints last;
  if (done > 0) {
    rest.insert(rest.begin(), product_of(runs, 0, done));
    last.push_back(0);
  }
  for (int64_t i = done; i < std::ssize(firsts); ++i)
    last.push_back(place_of(firsts[i]) - done + (done > 0 ? 1 : 0));
  return reshape(permute_dims(reshape(x, rest), last), shape);
}

// The extents that the operands' first `count` axes broadcast to. All have one rank.
Extents common_extents(const Tensors& operands, int64_t count) {
  Extents shape;
  for (int64_t axis = 0; axis < count; ++axis) {
    const Tensor* widest = operands.data();
    Extent common = extent(*widest, axis);
    for (const Tensor& operand : operands) {
      const Dim dim = operand.dims()[axis];
      if (dim == Dim(1) || dim == widest->dims()[axis]) continue;
      const bool replaces = dim.is_static() || widest->dims()[axis] == Dim(1);
      if (!replaces && widest->dims()[axis].is_static()) continue;
      common = replaces ? extent(operand, axis) : larger(common, extent(operand, axis));
      widest = &operand;
    }
    shape.push_back(common);
  }
  return shape;
}

// An op that broadcasts over all but its last `own_axes`. Neighbours merge where every operand either has
// both or lacks both. If that is not enough, the operands are repeated along the first axes.
Tensor broadcasting(const Node& node, Tensors operands, int64_t own_axes) {
  const Dims dims = operands[0].graph->type(node.result()).dims;
  const int64_t rank = std::ssize(dims);
  const int64_t count = rank - own_axes;
  for (Tensor& operand : operands) operand = with_rank(operand, rank);
  const Extents shape = common_extents(operands, count);

  Ints starts{0};
  int64_t previous = -1;
  for (int64_t axis = 0; axis < count; ++axis) {
    if (dims[axis] == Dim(1)) continue;
    const auto is_alike = [&](Tensor x) {
      return (x.dims()[axis] == Dim(1) && x.dims()[previous] == Dim(1)) ||
             (x.dims()[axis] == dims[axis] && x.dims()[previous] == dims[previous]);
    };
    if (previous >= 0 && !std::all_of(operands.begin(), operands.end(), is_alike)) starts.push_back(axis);
    previous = axis;
  }
  const int64_t excess = std::ssize(starts) + own_axes - kMostAxes;
  for (int64_t i = 0; i < excess; ++i) starts.erase(starts.begin() + 1);
  starts.push_back(count);

  for (Tensor& operand : operands) {
    if (excess > 0) {
      const Extents first(shape.begin(), shape.begin() + starts[1]);
      operand = broadcast_to(operand, join({first, extents(operand, starts[1], rank)}));
    }
    Extents merged;
    for (size_t i = 1; i < starts.size(); ++i)
      merged.push_back(product(extents(operand, starts[i - 1], starts[i])));
    operand = reshape(operand, join({merged, extents(operand, count, rank)}));
  }
  const Tensor result = emit(node.op, operands, node.attrs);
  return reshape(result, join({shape, extents(result, result.rank() - own_axes, result.rank())}));
}

Tensor broadcast(const Node& node, const Tensors& operands) {
  const Dims dims = operands[0].graph->type(node.result()).dims;
  const Extents listed = Extent::elements(operands[1]);
  Tensor x = with_rank(operands[0], std::ssize(dims));
  for (int64_t axis = x.rank() - std::ssize(listed); axis < x.rank(); ++axis) {
    if (x.dims()[axis] == dims[axis]) continue;
    const Extent wanted = listed[axis - (x.rank() - std::ssize(listed))];
    x = around(x, axis, axis + 1, [&](Tensor view) { return expand(view, {1, wanted, 1}); });
  }
  return x;
}

Tensor joined(const Tensors& operands, int64_t axis) {
  return around(operands[0], axis, axis + 1, [&](Tensor first) {
    Operands parts;
    for (const Tensor part : operands)
      parts.emplace_back(reshape(part, {extent(first, 0), extent(part, axis), extent(first, 2)}));
    return concat(parts, 1);
  });
}

// Slices and pads treat each axis by itself.
Tensor axis_by_axis(const Node& node, const Tensors& operands) {
  Tensor x = operands[0];
  const Ints axes = node.op == Op::Slice ? node.attrs.ints(Attr::Axes) : axis_range(0, x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto entry = [&](size_t operand, size_t index) {
      return Extent::elements(operands[operand])[index];
    };
    x = around(x, axes[i], axes[i] + 1, [&](Tensor view) {
      if (node.op == Op::Slice) return slice_axis(view, 1, entry(1, i), entry(2, i), entry(3, i));
      if (node.op == Op::Pad)
        return pad(view, {0, entry(2, i), 0}, {0, entry(2, axes.size() + i), 0}, "constant", operands[1]);
      return dynamic_slice(view, {0, entry(1, i), 0}, {extent(view, 0), entry(2, i), extent(view, 2)});
    });
  }
  return x;
}

// Each run of neighbouring axes in turn, from the last.
Tensor reduced(const Node& node, Tensor x) {
  const Ints& axes = node.attrs.ints(Attr::Axes);
  for (size_t end = axes.size(), first = end; end > 0; end = first) {
    for (--first; first > 0 && axes[first - 1] + 1 == axes[first];) --first;
    const auto count = static_cast<int64_t>(node.attrs.flag(Attr::KeepDims) ? end - first : 0);
    x = around(
        x, axes[first], axes[end - 1] + 1, [&](Tensor view) { return reduce(node.op, view, Ints{1}, true); },
        repeated(count, 1));
  }
  return x;
}

Tensor along_one_axis(const Node& node, Tensors operands) {
  const int64_t axis = node.attrs.integer(Attr::Axis);
  Attributes attrs = Attributes(node.attrs).set(Attr::Axis, int64_t{1});
  std::optional<Extents> middle;
  if (node.op == Op::Gather) {
    middle = extents(operands[1]);
    operands[1] = flatten(operands[1]);
  } else if (attrs.find(Attr::KeepDims)) {
    middle = repeated(attrs.flag(Attr::KeepDims) ? 1 : 0, 1);
    attrs.set(Attr::KeepDims, true);
  }
  const auto work = [&](Tensor view) {
    operands[0] = view;
    return emit(node.op, operands, attrs);
  };
  return around(operands[0], axis, axis + 1, work, middle);
}

// For an op that treats the rows of its first operand alike.
Tensor on_rows(const Node& node, Tensors operands) {
  const Tensor x = operands[0];
  operands[0] = merge_axes(x, 0, x.rank() - 1);
  const Tensor result = emit(node.op, operands, node.attrs);
  return reshape(result, join({extents(x, 0, x.rank() - 1), {extent(result, 1)}}));
}

Tensor scattered(const Node& node, const Tensors& operands) {
  const auto as_rows = [](Tensor x) { return merge_axes(x, 1, x.rank()); };
  return reshape(emit(Op::Scatter, {as_rows(operands[0]), operands[1], as_rows(operands[2])}, node.attrs),
                 extents(operands[0]));
}

// As a scatter of single elements.
Tensor updated(const Tensors& operands) {
  const Tensor x = operands[0];
  const Tensor update = operands[1];
  const Extents starts = Extent::elements(operands[2]);
  const auto positions = [&](int64_t axis) {
    const Tensor first = check_index(starts[axis].operand().to(*x.graph), extent(x, axis));
    return along_axis(iota(*x.graph, extent(update, axis)) + first, axis, x.rank());
  };
  Tensor offsets = positions(0);
  for (int64_t axis = 1; axis < x.rank(); ++axis)
    offsets = offsets * extent(x, axis).operand() + positions(axis);
  return reshape(scatter_rows(flatten(x), flatten(offsets), flatten(update)), extents(x));
}

// A constant has no such rank in the file if the reshape that uses it is folded.
Rewritten folded_reshape(const Node& node, Tensor x) {
  Graph& graph = *x.graph;
  const TensorData* data = graph.constant(x.id);
  if (!data || x.rank() <= kMostAxes) return std::nullopt;
  const TensorType& type = graph.type(node.result());
  if (type.is_static()) return Tensor{&graph, graph.add_constant(data->reshaped(type.shape()))};
  return Tensor{&graph, graph.add(Op::Reshape,
                                  {graph.add_constant(data->reshaped({data->count()})), node.operands[1]})};
}

}  // namespace

Rewritten rewrite_high_rank(const Node& node, const Tensors& operands) {
  const Tensor x = operands[0];
  const bool is_high =
      x.graph->rank(node.result()) > kMaxMilRank ||
      std::any_of(operands.begin(), operands.end(), [](Tensor t) { return t.rank() > kMostAxes; });
  if (!is_high) return std::nullopt;
  if (info(node.op).kind == OpKind::Elementwise || node.op == Op::Gelu)
    return broadcasting(node, operands, 0);
  if (node.op == Op::Concat) return joined(operands, node.attrs.integer(Attr::Axis));
  if (node.attrs.find(Attr::Axis) && node.op != Op::WeightedGather) return along_one_axis(node, operands);
  if (info(node.op).kind == OpKind::Reduction) return reduced(node, x);
  switch (node.op) {
    case Op::Shape:
      return shape_from_reshape(node, x);
    case Op::Reshape:
      return folded_reshape(node, x);
    case Op::Broadcast:
      return broadcast(node, operands);
    case Op::Transpose:
      return transposed(x, node.attrs.ints(Attr::Axes));
    case Op::Slice:
    case Op::Pad:
    case Op::DynamicSlice:
      return axis_by_axis(node, operands);
    case Op::UpdateSlice:
      return updated(operands);
    case Op::Scatter:
      return scattered(node, operands);
    case Op::MatMul:
      return broadcasting(node, operands, 2);
    case Op::CheckIndex:
    case Op::Linear:
    case Op::LayerNorm:
      return on_rows(node, operands);
    default:
      return std::nullopt;
  }
}

}  // namespace mg::coreml

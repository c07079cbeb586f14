#include <algorithm>
#include <utility>

#include "base/element.h"
#include "base/error.h"
#include "coreml/lowering.h"
#include "ir/ops/tensor.h"

namespace mg::coreml {
namespace {

// One entry of a list of extents or offsets: a number, or else an int32 tensor of shape [1].
struct ListEntry {
  int64_t number = 0;
  std::optional<MilId> value;
};
using ListEntries = std::vector<ListEntry>;

MilType list_type(size_t length) { return {MilElement::Int32, {static_cast<int64_t>(length)}}; }

MilId part_of(MilProgram& mil, MilId list, int64_t start, int64_t length) {
  if (mil.type(list).shape[0] == length) return list;
  return mil.add("slice_by_size", list_type(length),
                 {{"x", list}, {"begin", mil.integers({start})}, {"size", mil.integers({length})}});
}

MilId joined(MilProgram& mil, const MilType& type, const MilIds& values, int64_t axis) {
  if (values.size() == 1) return values[0];
  return mil.add("concat", type,
                 {{"values", values}, {"axis", mil.integer(axis)}, {"interleave", mil.flag(false)}});
}

// Numbers stay visible in the list, so that Core ML infers the extents that they fix.
MilId list_of(MilProgram& mil, const ListEntries& entries) {
  MilIds parts;
  Ints numbers;
  for (const ListEntry& entry : entries) {
    if (!entry.value) {
      numbers.push_back(entry.number);
      continue;
    }
    if (!numbers.empty()) parts.push_back(mil.integers(std::exchange(numbers, {})));
    parts.push_back(*entry.value);
  }
  if (!numbers.empty() || parts.empty()) parts.push_back(mil.integers(numbers));
  return joined(mil, list_type(entries.size()), parts, 0);
}

ListEntry entry_of(MilLowering& lowering, ValueId list, size_t index) {
  const std::optional<Dims> known = lowering.graph.known_elements(list);
  if (known && (*known)[index].is_static()) return {(*known)[index].value()};
  return {0, part_of(lowering.mil, lowering[list], static_cast<int64_t>(index), 1)};
}

MilId extent_of(MilLowering& lowering, ValueId x, int64_t axis) {
  const Dim dim = lowering.graph.type(x).dims[axis];
  if (dim.is_static()) return lowering.mil.integer(dim.value());
  return as_scalar(lowering.mil, part_of(lowering.mil, shape_of(lowering.mil, lowering[x]), axis, 1));
}

bool is_never_negative(const Graph& graph, ValueId indices) {
  if (const TensorData* data = graph.constant(indices)) {
    for (int64_t at = 0; at < data->nbytes(); at += itemsize(data->dtype)) {
      if (load_int64(data->dtype, data->address() + at) < 0) return false;
    }
    return true;
  }
  const Node* node = graph.producer(indices);
  return node && (node->op == Op::CheckIndex || node->op == Op::Iota || node->op == Op::TopK ||
                  node->op == Op::ArgMin || node->op == Op::ArgMax);
}

// Core ML's indices cannot count from the end.
MilId wrapped(MilLowering& lowering, ValueId indices, MilId extent) {
  MilProgram& mil = lowering.mil;
  const MilId given = lowering[indices];
  if (is_never_negative(lowering.graph, indices)) return given;
  const MilType& type = mil.type(given);
  const MilId is_negative =
      mil.add("less", type.with(MilElement::Bool), {{"x", given}, {"y", mil.integer(0)}});
  return mil.add("select", type,
                 {{"cond", is_negative}, {"a", mil.binary("add", given, extent)}, {"b", given}});
}

// The axes of `longer` to leave out to get `shorter`, if they are all units.
std::optional<Ints> unit_axes_between(const Dims& longer, const Dims& shorter) {
  Ints axes;
  size_t matched = 0;
  for (size_t axis = 0; axis < longer.size(); ++axis) {
    if (matched < shorter.size() && longer[axis] == shorter[matched]) {
      ++matched;
    } else if (longer[axis] == Dim(1)) {
      axes.push_back(static_cast<int64_t>(axis));
    } else {
      return std::nullopt;
    }
  }
  return matched == shorter.size() ? std::optional(axes) : std::nullopt;
}

MilId lower_reshape(MilLowering& lowering, const Node& node) {
  MilProgram& mil = lowering.mil;
  const MilId x = lowering[node.operands[0]];
  const Dims& from = lowering.graph.type(node.operands[0]).dims;
  const Dims& to = lowering.graph.type(node.result()).dims;
  if (from == to) return x;
  if (to.empty()) return as_scalar(mil, x);
  if (const std::optional<Ints> axes = unit_axes_between(to, from))
    return lowering.add("expand_dims", node, {{"x", x}, {"axes", mil.integers(*axes)}});
  const Shape shape = lowering.type(node.result()).shape;
  // To Core ML, a 0 here means "as in the operand".
  if (ops::contains(shape, 0)) fail(ErrorKind::Unsupported, "a reshape to an empty tensor of flexible shape");
  const bool is_inferable = std::count(shape.begin(), shape.end(), kFlexible) <= 1;
  ListEntries entries;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const bool is_number = is_inferable || shape[axis] != kFlexible;
    entries.push_back(is_number ? ListEntry{shape[axis]} : entry_of(lowering, node.operands[1], axis));
  }
  return lowering.add("reshape", node, {{"x", x}, {"shape", list_of(mil, entries)}});
}

// How often to repeat an axis of x, which has the result's rank.
ListEntry repetitions(MilLowering& lowering, const Node& node, MilId x, size_t axis) {
  MilProgram& mil = lowering.mil;
  const Dims& from = lowering.graph.type(node.operands[0]).dims;
  const Dims& to = lowering.graph.type(node.result()).dims;
  const size_t from_end = to.size() - axis;
  const auto listed = static_cast<size_t>(lowering.graph.shape(node.operands[1])[0]);
  const Dim own = from_end <= from.size() ? from[from.size() - from_end] : Dim(1);
  if (own == to[axis] || from_end > listed || (own.is_static() && own != Dim(1))) return {1};
  const ListEntry wanted = entry_of(lowering, node.operands[1], listed - from_end);
  if (own == Dim(1)) return wanted;
  const MilId extent = part_of(mil, shape_of(mil, x), static_cast<int64_t>(axis), 1);
  const MilId quotient = mil.binary("floor_div", list_of(mil, {wanted}), extent);
  return {0, mil.binary("maximum", quotient, mil.integer(1))};
}

MilId lower_broadcast(MilLowering& lowering, const Node& node) {
  MilProgram& mil = lowering.mil;
  const MilType type = lowering.type(node.result());
  MilId x = lowering[node.operands[0]];
  Shape shape = mil.type(x).shape;
  if (const int64_t added = std::ssize(type.shape) - std::ssize(shape); added > 0) {
    for (int64_t i = 0; i < added; ++i) shape.insert(shape.begin(), 1);
    x = mil.add("expand_dims", type.with(shape),
                {{"x", x}, {"axes", mil.integers(ops::axis_range(0, added))}});
  }
  ListEntries counts;
  for (size_t axis = 0; axis < shape.size(); ++axis) counts.push_back(repetitions(lowering, node, x, axis));
  const auto is = [](int64_t number) {
    return [number](const ListEntry& count) { return !count.value && count.number == number; };
  };
  if (std::any_of(counts.begin(), counts.end(), is(0)))
    fail(ErrorKind::Unsupported, "a broadcast to an empty tensor of flexible shape");
  if (std::all_of(counts.begin(), counts.end(), is(1))) return x;
  return lowering.add("tile", node, {{"x", x}, {"reps", list_of(mil, counts)}});
}

// The arguments that `slice_by_index` and `slice_update` share. A mask that is set means "to the edge".
MilArguments slice_arguments(MilProgram& mil, MilId x, MilId begin, MilId end, const Ints& steps,
                             const Ints& begin_mask, const Ints& end_mask) {
  return {{"x", x},
          {"begin", begin},
          {"end", end},
          {"stride", mil.integers(steps)},
          {"begin_mask", mil.flags(begin_mask)},
          {"end_mask", mil.flags(end_mask)},
          {"squeeze_mask", mil.flags(Ints(steps.size(), 0))}};
}

// A start or an end after Python's wrapping and clamping, where those can be done now.
ListEntry clamped(const ListEntry& bound, Dim dim, int64_t step) {
  if (bound.value || !dim.is_static()) return bound;
  const int64_t place = bound.number < 0 ? bound.number + dim.value() : bound.number;
  if (step > 0) return {std::clamp<int64_t>(place, 0, dim.value())};
  return {place < 0 ? INT64_MIN : std::min(place, dim.value() - 1)};
}

MilId lower_slice(MilLowering& lowering, const Node& node) {
  const Graph& graph = lowering.graph;
  MilProgram& mil = lowering.mil;
  const ValueId x = node.operands[0];
  const size_t rank = graph.rank(x);
  ListEntries begin(rank);
  ListEntries end(rank);
  Ints steps(rank, 1);
  Ints begin_mask(rank, 1);
  Ints end_mask(rank, 1);
  const Ints& axes = node.attrs.ints(Attr::Axes);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = axes[i];
    const int64_t step = steps[axis] = graph.ints(node.operands[3])[i];
    const ListEntry first = clamped(entry_of(lowering, node.operands[1], i), graph.type(x).dims[axis], step);
    const ListEntry last = clamped(entry_of(lowering, node.operands[2], i), graph.type(x).dims[axis], step);
    const auto is_beyond = [](const ListEntry& bound, bool upwards) {
      return !bound.value && (upwards ? bound.number >= INT32_MAX : bound.number <= -INT32_MAX);
    };
    begin_mask[axis] = is_beyond(first, step < 0);
    end_mask[axis] = is_beyond(last, step > 0);
    if (!begin_mask[axis]) begin[axis] = first;
    if (!end_mask[axis]) end[axis] = last;
  }
  const MilId starts = list_of(mil, begin);
  const MilId ends = list_of(mil, end);
  const MilId whole = lowering[x];
  return lowering.add("slice_by_index", node,
                      slice_arguments(mil, whole, starts, ends, steps, begin_mask, end_mask));
}

MilId lower_pad(MilLowering& lowering, const Node& node) {
  MilProgram& mil = lowering.mil;
  const size_t rank = lowering.graph.rank(node.result());
  ListEntries pairs;
  for (size_t axis = 0; axis < rank; ++axis) {
    for (const size_t index : {axis, rank + axis})
      pairs.push_back(entry_of(lowering, node.operands[2], index));
  }
  return lowering.add("pad", node,
                      {{"x", lowering[node.operands[0]]},
                       {"pad", list_of(mil, pairs)},
                       {"mode", mil.text("constant")},
                       {"constant_val", lowering[node.operands[1]]}});
}

MilId lower_block_access(MilLowering& lowering, const Node& node) {
  MilProgram& mil = lowering.mil;
  const size_t rank = lowering.graph.rank(node.result());
  if (rank == 0) return lowering[node.operands[node.op == Op::UpdateSlice ? 1 : 0]];
  const MilId x = lowering[node.operands[0]];
  const MilId begin = wrapped(lowering, node.operand("starts"), shape_of(mil, x));
  if (node.op == Op::DynamicSlice) {
    ListEntries sizes;
    for (size_t axis = 0; axis < rank; ++axis) sizes.push_back(entry_of(lowering, node.operands[2], axis));
    return lowering.add("slice_by_size", node, {{"x", x}, {"begin", begin}, {"size", list_of(mil, sizes)}});
  }
  const MilId update = lowering[node.operands[1]];
  const MilId end = mil.binary("add", begin, shape_of(mil, update));
  MilArguments arguments = slice_arguments(mil, x, begin, end, Ints(rank, 1), Ints(rank, 0), Ints(rank, 0));
  arguments.emplace_back("update", update);
  return lowering.add("slice_update", node, std::move(arguments));
}

MilId lower_gather(MilLowering& lowering, const Node& node) {
  MilProgram& mil = lowering.mil;
  const ValueId x = node.operands[0];
  const int64_t axis = node.attrs.integer(Attr::Axis);
  // A quantised embedding table stays in bytes, and only the rows that are taken become int32.
  const TensorData* bytes = lowering.graph.constant(x);
  const bool has_bytes = bytes && is_integer(bytes->dtype) && itemsize(bytes->dtype) == 1;
  const MilElement byte = has_bytes && bytes->dtype == DType::Int8 ? MilElement::Int8 : MilElement::UInt8;
  MilId table = has_bytes ? mil.constant({byte, bytes->shape}, *bytes) : lowering[x];
  // Not in a rewrite, where simplifying would move the cast back behind the gather.
  if (mil.type(table).element == MilElement::Bool) table = mil.cast(table, MilElement::Int32);
  const MilType type = lowering.type(node.result());
  const MilId rows = mil.add("gather", type.with(mil.type(table).element),
                             {{"x", table},
                              {"indices", wrapped(lowering, node.operands[1], extent_of(lowering, x, axis))},
                              {"axis", mil.integer(axis)},
                              {"batch_dims", mil.integer(0)},
                              {"validate_indices", mil.flag(false)}});
  return mil.cast(rows, type.element);
}

std::string_view scatter_mode(const std::string& mode) {
  if (mode == "set") return "update";
  if (mode == "multiply") return "mul";
  if (mode == "minimum") return "min";
  return mode == "maximum" ? "max" : "add";
}

MilId lower_scatter(MilLowering& lowering, const Node& node) {
  MilProgram& mil = lowering.mil;
  const MilId result = lowering.add(
      "scatter", node,
      {{"data", lowering[node.operands[0]]},
       {"indices", wrapped(lowering, node.operands[1], extent_of(lowering, node.operands[0], 0))},
       {"updates", lowering[node.operands[2]]},
       {"axis", mil.integer(0)},
       {"mode", mil.text(scatter_mode(node.attrs.text(Attr::Mode)))},
       {"validate_indices", mil.flag(false)}});
  return wrapped_to(mil, result, lowering.graph.dtype(node.result()));
}

// Whether the value follows from shapes and constants alone.
bool depends_on_shapes_only(const Graph& graph, ValueId value) {
  std::vector<bool> seen(graph.value_count());
  for (std::vector<ValueId> pending{value}; !pending.empty();) {
    const ValueId next = pending.back();
    pending.pop_back();
    if (seen[next] || graph.constant(next) || graph.producer(next, Op::Shape)) continue;
    seen[next] = true;
    const Node* node = graph.producer(next);
    if (!node) return false;
    pending.insert(pending.end(), node->operands.begin(), node->operands.end());
  }
  return true;
}

}  // namespace

MilId shape_of(MilProgram& mil, MilId x) {
  const Shape& shape = mil.type(x).shape;
  if (!ops::contains(shape, kFlexible)) return mil.integers(shape);
  return mil.add("shape", list_type(shape.size()), {{"x", x}});
}

MilId as_scalar(MilProgram& mil, MilId x) {
  const MilType type = mil.type(x);
  if (type.shape.empty()) return x;
  if (type.shape != Shape{1})
    x = mil.add("reshape", type.with(Shape{1}), {{"x", x}, {"shape", mil.integers({1})}});
  return mil.add("squeeze", type.with(Shape{}), {{"x", x}, {"axes", mil.integers({0})}});
}

MilId lower_movement(MilLowering& lowering, const Node& node) {
  MilProgram& mil = lowering.mil;
  const ValueId first = node.operands[0];
  switch (node.op) {
    case Op::Shape: {
      const int64_t start = node.attrs.integer(Attr::Start);
      return part_of(mil, shape_of(mil, lowering[first]), start, node.attrs.integer(Attr::End) - start);
    }
    case Op::Assume:
      // One about shapes has been checked with those that the model declares.
      if (!depends_on_shapes_only(lowering.graph, first))
        fail(ErrorKind::Unsupported, "a rank that depends on the data");
      return lowering[node.operands[1]];
    case Op::Iota:
      return lowering.add(
          "range_1d", node,
          {{"start", mil.integer(0)}, {"end", as_scalar(mil, lowering[first])}, {"step", mil.integer(1)}});
    case Op::Reshape:
      return lower_reshape(lowering, node);
    case Op::Broadcast:
      return lower_broadcast(lowering, node);
    case Op::Transpose:
      return lowering.add("transpose", node,
                          {{"x", lowering[first]}, {"perm", mil.integers(node.attrs.ints(Attr::Axes))}});
    case Op::Concat: {
      MilIds values;
      for (const ValueId operand : node.operands) values.push_back(lowering[operand]);
      return joined(mil, lowering.type(node.result()), values, node.attrs.integer(Attr::Axis));
    }
    case Op::Slice:
      return lower_slice(lowering, node);
    case Op::Pad:
      return lower_pad(lowering, node);
    case Op::CheckIndex:
      return node.attrs.flag(Attr::Wrap)
                 ? wrapped(lowering, first, as_scalar(mil, lowering[node.operands[1]]))
                 : lowering[first];
    case Op::Gather:
      return lower_gather(lowering, node);
    case Op::Scatter:
      return lower_scatter(lowering, node);
    case Op::DynamicSlice:
    case Op::UpdateSlice:
      return lower_block_access(lowering, node);
    default:
      fail(ErrorKind::Unsupported, "the op ", info(node.op).name);
  }
}

}  // namespace mg::coreml

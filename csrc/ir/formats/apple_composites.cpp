// The operations of MPSGraph's dumps that are composite ops of ours: slices, gathers, scatters and norms.
#include <algorithm>
#include <array>

#include "ir/formats/apple_call.h"
#include "ir/ops/nn.h"

namespace mg::formats {
namespace {

using ops::Extent;
using ops::Extents;
using ops::Index;
using ops::Tensor;

// The elements of an integer vector, which may be computed.
Extents elements(const AppleCall& c, size_t index, size_t most) {
  const ValueId vector = c.extents(index);
  const Dim length = c.graph.type(vector).dims[0];
  if (!length.is_static()) c.refuse("a list of unknown length");
  if (length.value() > static_cast<int64_t>(most)) {
    fail(ErrorKind::Format, "expected a list of at most ", most, " values, not ", length.value());
  }
  const Tensor list{&c.graph, vector};
  if (length.value() <= int64_t{kMaxRank}) return Extent::elements(list);
  Extents values;
  for (int64_t i = 0; i < length.value(); ++i) values.emplace_back(ops::slice_axis(list, 0, i, i + 1));
  return values;
}

// The starts, ends and steps from operand `first` on, as a NumPy index. As in TensorFlow, bit i of a mask
// leaves out the start or the end of axis i, or drops that axis after taking its start.
std::vector<Index> strided_index(const AppleCall& c, size_t first) {
  const Extents starts = elements(c, first, c.rank());
  const Extents ends = elements(c, first + 1, c.rank());
  const Extents steps = elements(c, first + 2, c.rank());
  if (ends.size() != starts.size() || steps.size() != starts.size()) {
    fail(ErrorKind::Format, "the starts, ends and steps must be equally many");
  }
  std::vector<Index> index(starts.size());
  for (size_t axis = 0; axis < index.size(); ++axis) {
    const auto masked = [&](std::string_view mask) {
      return ((static_cast<uint64_t>(c.integer(mask)) >> axis) & 1U) != 0;
    };
    Index& entry = index[axis];
    if (!masked("begin_mask")) entry.start = starts[axis];
    if (masked("shrink_axis_mask")) {
      entry.kind = Index::Kind::Value;
      entry.value = entry.start.value_or(0).operand();
      continue;
    }
    if (!masked("end_mask")) entry.stop = ends[axis];
    entry.step = steps[axis];
  }
  return index;
}

struct Scattered {
  Tensor updates;
  std::string reduction;
};

Scattered scattered(const AppleCall& c) {
  // In the order of MPSGraphScatterMode. The text may spell a name out in full.
  constexpr std::array<std::string_view, 7> kModes = {"add", "sub", "mul", "div", "min", "max", "set"};
  std::string_view mode = c.reader.enumerator(c.op, "mode");
  if (mode.size() == 1 && mode[0] >= '0' && mode[0] <= '6') mode = kModes[mode[0] - '0'];
  const std::string_view stem = mode.substr(0, 3);
  if (stem == "div" || std::find(kModes.begin(), kModes.end(), stem) == kModes.end()) {
    c.refuse(str("the mode ", excerpt(mode)));
  }
  if (stem == "sub") return {ops::negative(c.tensor(1)), "add"};
  return {c.tensor(1), stem == "set" ? "none" : std::string(stem)};
}

double epsilon(const AppleCall& c) {
  const std::optional<AttrValue> given = c.reader.attribute(c.op, "epsilon", AttrType::Real);
  // It may be there under a name that we do not know.
  if (!given && !c.op.attributes.empty()) c.refuse(str("the attribute ", excerpt(c.op.attributes[0].name)));
  return std::get<double>(given.value_or(1e-5));
}

}  // namespace

ValueId strided_slice(const AppleCall& c) { return ops::subscript(c.tensor(0), strided_index(c, 1)).id; }

ValueId strided_slice_update(const AppleCall& c) {
  const std::vector<Index> index = strided_index(c, 2);
  Extents starts = ops::repeated(c.tensor(0).rank(), 0);
  Ints dropped;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    const Index& entry = index[axis];
    if (!entry.step.value_or(1).is(1)) c.refuse("a step other than 1");
    if (entry.kind == Index::Kind::Value) dropped.push_back(static_cast<int64_t>(axis));
    // A slice clamps its start, whereas `update_slice` would raise.
    const Extent size = ops::extent(c.tensor(0), static_cast<int64_t>(axis));
    starts[axis] = smaller(larger(entry.start.value_or(0), Extent(0) - size), size);
  }
  const Tensor update = ops::broadcast_to(c.tensor(1), ops::extents(ops::subscript(c.tensor(0), index)));
  return ops::update_slice(c.tensor(0), ops::expand_dims(update, dropped), starts).id;
}

ValueIds split(const AppleCall& c) {
  const Tensor x = c.tensor(0);
  const int64_t axis = c.axis(1, c.rank());
  const size_t count = c.op.result_types.size();
  if (count == 0) fail(ErrorKind::Format, "a split needs the types of its results");
  const Extent length = ops::extent(x, axis);
  const Extents sizes =
      c.operands.size() == 3 ? elements(c, 2, count) : Extents(count, length / static_cast<int64_t>(count));
  ValueIds parts;
  Extent start = 0;
  for (const Extent& size : sizes) {
    if (size.is_static() && (size.value() < 0 || size.value() > kMaxElements)) {
      fail(ErrorKind::Format, "a part cannot have the size ", size.value());
    }
    const Extent end = start + size;
    parts.push_back(ops::slice_axis(x, axis, start, end).id);
    start = end;
  }
  if (start.is_static() && length.is_static() && start.value() != length.value()) {
    fail(ErrorKind::Format, "the parts add up to ", start.value(), ", but the axis has ", length.value());
  }
  return parts;
}

ValueId tile(const AppleCall& c) { return ops::tile(c.tensor(0), elements(c, 1, kMaxRank)).id; }

ValueId reverse(const AppleCall& c) {
  return ops::flip(c.tensor(0), c.operands.size() > 1 ? ops::Axes(c.axes(1, c.rank())) : std::nullopt).id;
}

ValueId gather_nd(const AppleCall& c) {
  return ops::gather_nd(c.tensor(0), c.tensor(1), c.integer("batch_dims")).id;
}

ValueId gather_along_axis(const AppleCall& c) {
  return ops::gather_elements(c.tensor(0), c.tensor(1), c.axis(2, c.rank())).id;
}

ValueId scatter(const AppleCall& c) {
  const Ints axis{c.axis(3, c.rank())};
  const auto [updates, reduction] = scattered(c);
  const Tensor rows = ops::scatter_rows(ops::moveaxis(c.tensor(0), axis, {0}), ops::to_index(c.tensor(2)),
                                        ops::moveaxis(updates, axis, {0}), reduction);
  return ops::moveaxis(rows, {0}, axis).id;
}

ValueId scatter_nd(const AppleCall& c) {
  if (c.integer("batch_dims") != 0) c.refuse("batch dimensions");
  const auto [updates, reduction] = scattered(c);
  return ops::scatter_nd(c.tensor(0), c.tensor(2), updates, reduction).id;
}

ValueId scatter_along_axis(const AppleCall& c) {
  const auto [updates, reduction] = scattered(c);
  return ops::scatter_elements(c.tensor(0), c.tensor(2), updates, c.axis(3, c.rank()), reduction).id;
}

ValueId variance(const AppleCall& c) {
  const Ints axes = c.axes(1, c.rank());
  if (axes.empty()) c.refuse("an empty list of axes");
  return ops::variance(c.tensor(0), axes, c.flag("keep_dims")).id;
}

ValueId normalization(const AppleCall& c) {
  const auto wide = [&](size_t index) { return ops::widen(c.tensor(index)); };
  const Tensor standard = (wide(0) - wide(1)) / ops::sqrt(wide(2) + epsilon(c));
  return ops::astype(standard * wide(3) + wide(4), c.tensor(0).dtype()).id;
}

ValueId layer_norm(const AppleCall& c) {
  Ints axes = c.axes(1, c.rank());
  std::sort(axes.begin(), axes.end());
  const int64_t count = std::ssize(axes);
  const Ints last = ops::axis_range(-count, 0);
  const Tensor x = ops::moveaxis(c.tensor(0), axes, last);
  const Extents normalized = ops::extents(x, x.rank() - count, x.rank());
  // A parameter has the extents of the normalised axes, with or without unit axes around them.
  const auto parameter = [&](size_t index) {
    const Tensor given = c.tensor(index);
    return given.rank() > count ? ops::reshape(given, normalized) : ops::broadcast_to(given, normalized);
  };
  return ops::moveaxis(ops::layer_norm(x, count, parameter(2), parameter(3), epsilon(c)), last, axes).id;
}

}  // namespace mg::formats

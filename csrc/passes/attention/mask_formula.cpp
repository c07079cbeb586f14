#include "passes/attention/mask_formula.h"

#include <algorithm>
#include <cmath>

#include "ir/ops/ops.h"
#include "passes/constant_value.h"
#include "passes/pass.h"

namespace mg {
namespace {

using ops::Tensor;
using Placed = MaskFormula::Placed;

constexpr int64_t kHeads = 1;
constexpr int64_t kKeys = 3;
// These bound the work on a mask that turns out to be something else.
constexpr int kMaxVisits = 96;
constexpr size_t kMaxFlags = 8;
constexpr int kMaxLineDepth = 8;
// Float32 holds every whole number up to here.
constexpr double kLargestWhole = 0x1p24;
// The difference of two numbers within this size cannot overflow.
constexpr int64_t kFar = int64_t{1} << 61;

bool varies(const Placed& placed, int64_t axis) { return ops::contains(placed.axes, axis); }

// An operand that broadcasts to the placed value.
Placed operand_of(const Graph& graph, const Placed& placed, ValueId operand) {
  const Shape shape = graph.shape(operand);
  Ints axes(placed.axes.end() - shape.size(), placed.axes.end());
  for (size_t i = 0; i < shape.size(); ++i) axes[i] = shape[i] == 1 ? -1 : axes[i];
  return {operand, axes};
}

// Looks through broadcasts, transposes, and reshapes that only add or remove unit axes.
Placed before_views(const Graph& graph, Placed placed) {
  while (const Node* node = graph.producer(placed.value)) {
    if (node->op == Op::Broadcast) {
      placed = operand_of(graph, placed, node->operands[0]);
      continue;
    }
    if (node->op != Op::Transpose && node->op != Op::Reshape) break;
    const Shape from = graph.shape(node->operands[0]);
    const Shape to = graph.shape(placed.value);
    Ints axes(from.size(), -1);
    for (size_t i = 0, source = 0; i < to.size(); ++i) {
      if (node->op == Op::Transpose) {
        axes[node->attrs.ints(Attr::Axes)[i]] = placed.axes[i];
      } else if (to[i] != 1) {
        while (from[source] == 1) ++source;
        if (from[source] != to[i]) return placed;
        axes[source++] = placed.axes[i];
      }
    }
    placed = {node->operands[0], axes};
  }
  return placed;
}

// With its axes where the mask has them.
Tensor with_mask_axes(Graph& graph, const Placed& placed) {
  const Shape own = graph.shape(placed.value);
  Ints order = ops::axis_range(0, std::ssize(own));
  std::stable_sort(order.begin(), order.end(),
                   [&](int64_t a, int64_t b) { return placed.axes[a] < placed.axes[b]; });
  ops::Extents shape = ops::repeated(4, 1);
  for (size_t i = 0; i < own.size(); ++i) {
    if (placed.axes[i] >= 0) shape[placed.axes[i]] = own[i];
  }
  return ops::reshape(ops::permute_dims({&graph, placed.value}, order), shape);
}

// slope * j + offset, at key j. The offset is int64, and is the same for all keys.
struct Line {
  int64_t slope;
  Tensor offset;
};

Line scaled(const Line& line, int64_t factor) { return {line.slope * factor, line.offset * factor}; }

std::optional<Line> constant_line(Graph& graph, const Placed& placed) {
  const int64_t count = element_count(graph.shape(placed.value));
  const bool along_keys = varies(placed, kKeys);
  if (std::count(placed.axes.begin(), placed.axes.end(), -1) + 1 < std::ssize(placed.axes))
    return std::nullopt;
  const std::optional<TensorData> data = constant_value(graph, placed.value, Folding::Always);
  if (!data) return std::nullopt;
  const double first = number_at(*data, 0);
  const double slope = along_keys ? number_at(*data, 1) - first : 0;
  for (int64_t i = 0; i < count; ++i) {
    const double value = number_at(*data, i);
    if (value != std::floor(value) || std::fabs(value) > kLargestWhole) return std::nullopt;
    if (along_keys && value != first + slope * static_cast<double>(i)) return std::nullopt;
  }
  if (!along_keys) return Line{0, ops::astype(with_mask_axes(graph, placed), DType::Int64)};
  if (std::fabs(slope) > 1) return std::nullopt;
  return Line{static_cast<int64_t>(slope), {&graph, graph.add_scalar(DType::Int64, first)}};
}

std::optional<Line> line_of(Graph& graph, Placed placed, int depth = 0) {
  placed = before_views(graph, placed);
  const DType dtype = graph.dtype(placed.value);
  if (varies(placed, kHeads) || depth > kMaxLineDepth) return std::nullopt;
  if (is_integer(dtype) && !varies(placed, kKeys))
    return Line{0, ops::to_index(with_mask_axes(graph, placed))};
  const Node* node = graph.producer(placed.value);
  // In the other dtypes, arithmetic on ordinary positions wraps or rounds.
  if (!node || itemsize(dtype) < 4 || is_unsigned_integer(dtype)) return constant_line(graph, placed);
  const auto operand = [&](size_t i) {
    return line_of(graph, operand_of(graph, placed, node->operands[i]), depth + 1);
  };
  if (node->op == Op::Iota) return Line{1, {&graph, graph.add_scalar(DType::Int64, 0)}};
  if (node->op == Op::Cast || node->op == Op::Negative) {
    const std::optional<Line> x = operand(0);
    return x && node->op == Op::Negative ? scaled(*x, -1) : x;
  }
  if (node->op != Op::Add && node->op != Op::Subtract) return constant_line(graph, placed);
  const std::optional<Line> x = operand(0);
  const std::optional<Line> y = x ? operand(1) : std::nullopt;
  if (!x || !y) return std::nullopt;
  const Line addend = node->op == Op::Add ? *y : scaled(*y, -1);
  return Line{x->slope + addend.slope, x->offset + addend.offset};
}

// The keys at which low < high, or low <= high.
std::optional<KeyRange> keys_below(const Line& low, const Line& high, bool is_strict) {
  const Tensor room =
      ops::clip(high.offset, -kFar, kFar) - ops::clip(low.offset, -kFar, kFar) - int{is_strict};
  if (low.slope - high.slope == 1) return KeyRange{.end = room + 1};
  if (low.slope - high.slope == -1) return KeyRange{.start = ops::negative(room)};
  return std::nullopt;
}

// The same for two values, of which the lower may be a distance.
std::optional<KeyRange> keys_below(Graph& graph, Placed low, const Placed& high, bool is_strict) {
  low = before_views(graph, low);
  const Node* distance = varies(low, kKeys) ? graph.producer(low.value, Op::Abs) : nullptr;
  const std::optional<Line> limit = line_of(graph, high);
  const std::optional<Line> line =
      line_of(graph, distance ? operand_of(graph, low, distance->operands[0]) : low);
  if (!limit || !line) return std::nullopt;
  const std::optional<KeyRange> one_side = keys_below(*line, *limit, is_strict);
  if (!distance || !one_side) return one_side;
  const std::optional<KeyRange> other_side = keys_below(scaled(*line, -1), *limit, is_strict);
  return other_side ? std::optional(intersection(*one_side, *other_side)) : std::nullopt;
}

}  // namespace

KeyRange intersection(const KeyRange& a, const KeyRange& b) {
  KeyRange both{a.start ? a.start : b.start, a.end ? a.end : b.end};
  if (a.start && b.start) both.start = ops::maximum(*a.start, *b.start);
  if (a.end && b.end) both.end = ops::minimum(*a.end, *b.end);
  return both;
}

MaskFormula::MaskFormula(Tensor mask) : graph_(*mask.graph) {
  read(operand_of(graph_, {mask.id, {0, 1, 2, 3}}, mask.id), true);
}

std::optional<size_t> MaskFormula::read(Placed placed, bool may_be_addend) {
  placed = before_views(graph_, placed);
  const bool is_bool = graph_.dtype(placed.value) == DType::Bool;
  const auto earlier = std::find_if(steps_.begin(), steps_.end(), [&](const Step& step) {
    return step.placed == placed && (step.kind == Step::Kind::Flag || step.kind == Step::Kind::Number);
  });
  if (earlier != steps_.end()) return earlier - steps_.begin();

  Step::Kind kind = is_bool ? Step::Kind::Flag : Step::Kind::Addend;
  const TensorData* constant = graph_.constant(placed.value);
  if (constant && is_filled_with(graph_, placed.value, number_at(*constant, 0))) {
    kind = Step::Kind::Number;
  } else if (const std::optional<size_t> step = read_operands(placed, may_be_addend)) {
    return step;
  } else if (is_bool ? flags_.size() == kMaxFlags : !may_be_addend) {
    return std::nullopt;
  }
  if (kind == Step::Kind::Flag) flags_.push_back(steps_.size());
  steps_.push_back({kind, placed, {}});
  return steps_.size() - 1;
}

// Leaves no step behind if it fails.
std::optional<size_t> MaskFormula::read_operands(const Placed& placed, bool may_be_addend) {
  const Node* node = graph_.producer(placed.value);
  if (!node || info(node->op).kind != OpKind::Elementwise || ++visits_ > kMaxVisits) return std::nullopt;
  const size_t step_count = steps_.size();
  const size_t flag_count = flags_.size();
  const bool keeps_addends = may_be_addend && is_float(graph_.dtype(placed.value)) &&
                             (node->op == Op::Add || node->op == Op::Select);
  std::vector<size_t> operands;
  for (const ValueId operand : node->operands) {
    const std::optional<size_t> step = read(operand_of(graph_, placed, operand), keeps_addends);
    if (!step) {
      steps_.resize(step_count);
      flags_.resize(flag_count);
      return std::nullopt;
    }
    operands.push_back(*step);
  }
  steps_.push_back({Step::Kind::Op, placed, std::move(operands)});
  return steps_.size() - 1;
}

std::optional<KeyRange> MaskFormula::keys_where(size_t flag, bool value) const {
  const Placed& placed = steps_[flags_[flag]].placed;
  if (varies(placed, kHeads)) return std::nullopt;
  if (!varies(placed, kKeys))
    return KeyRange{.end = ops::where(with_mask_axes(graph_, placed), value ? kFar : 0, value ? 0 : kFar)};
  const Node* node = graph_.producer(placed.value);
  if (!node || (node->op != Op::Less && node->op != Op::LessEqual)) return std::nullopt;
  // Where a < b is false, b <= a.
  const auto side = [&](bool first) { return operand_of(graph_, placed, node->operands[first ? 0 : 1]); };
  return keys_below(graph_, side(value), side(!value), (node->op == Op::Less) == value);
}

bool MaskFormula::has_addends() const {
  return std::any_of(steps_.begin(), steps_.end(),
                     [](const Step& step) { return step.kind == Step::Kind::Addend; });
}

Tensor MaskFormula::replay(const std::function<Tensor(size_t)>& flag_value, bool with_addends) const {
  ops::Tensors values;
  size_t flag = 0;
  for (const Step& step : steps_) {
    const ValueId value = step.placed.value;
    if (step.kind == Step::Kind::Flag) {
      values.push_back(flag_value(flag++));
    } else if (step.kind == Step::Kind::Number) {
      values.push_back(ops::reshape(ops::slice_axis(ops::flatten({&graph_, value}), 0, 0, 1), {}));
    } else if (step.kind == Step::Kind::Addend) {
      values.push_back(with_addends ? with_mask_axes(graph_, step.placed)
                                    : Tensor{&graph_, graph_.add_scalar(graph_.dtype(value), 0)});
    } else {
      ops::Tensors operands;
      for (const size_t operand : step.operands) operands.push_back(values[operand]);
      values.push_back(ops::emit(graph_.producer(value)->op, operands, graph_.producer(value)->attrs));
    }
  }
  return values.back();
}

std::vector<double> MaskFormula::table() const {
  const int64_t count = int64_t{1} << flags_.size();
  const auto column = [&](size_t flag) {
    const TensorData bits = TensorData::allocate(DType::Bool, {count});
    for (int64_t i = 0; i < count; ++i) bits.as<bool>()[i] = (i >> flag & 1) != 0;
    return Tensor{&graph_, graph_.add_constant(bits)};
  };
  const std::optional<TensorData> data =
      constant_value(graph_, ops::broadcast_to(replay(column, false), {count}).id, Folding::Always);
  std::vector<double> values(count, NAN);
  for (int64_t i = 0; data && i < count; ++i) values[i] = number_at(*data, i);
  return values;
}

Tensor MaskFormula::assuming(const std::vector<std::optional<bool>>& flags) const {
  const auto value = [&](size_t flag) {
    const std::optional<bool>& assumed = flags[flag];
    return assumed ? Tensor{&graph_, graph_.add_scalar(DType::Bool, *assumed ? 1 : 0)}
                   : with_mask_axes(graph_, steps_[flags_[flag]].placed);
  };
  return ops::with_rank(replay(value, true), 4);
}

}  // namespace mg

// Follows the elements of short integer tensors through shape arithmetic, so that a reshape to a computed
// shape keeps its static and named dims.
#include <algorithm>
#include <span>
#include <vector>

#include "ir/inference.h"

namespace mg {
namespace {

int64_t length(const TensorType& type) { return element_count(type.shape()); }

bool is_negative(Dim dim) { return dim.is_static() && dim.value() < 0; }

// Unknown when the product might wrap.
Dim multiply(const Inference& in, Dim a, Dim b) {
  int64_t factor = 0;
  return __builtin_mul_overflow(a.factor, b.factor, &factor) ? kUnknownDim : in.symbols().multiply(a, b);
}

Dim equal(Dim a, Dim b) {
  if (a == kUnknownDim || b == kUnknownDim) return kUnknownDim;
  if (a == b || (a.is_static() && b.is_static())) return a == b;
  return (is_negative(a) && b.factor > 0) || (is_negative(b) && a.factor > 0) ? Dim(0) : kUnknownDim;
}

Dim less(Dim a, Dim b) {
  if (a == kUnknownDim || b == kUnknownDim) return kUnknownDim;
  if (a.is_static() && b.is_static()) return a.value() < b.value();
  if (a == b || (a.factor > 0 && b.is_static() && b.value() <= 0)) return 0;
  return is_negative(a) && b.factor > 0 ? Dim(1) : kUnknownDim;
}

Dim choose(Dim condition, Dim if_true, Dim if_false) {
  if (condition.is_static()) return condition.value() ? if_true : if_false;
  return if_true == if_false ? if_true : kUnknownDim;
}

Dim divide(const Inference& in, Dim a, Dim b) {
  if (!b.is_static() || b.value() <= 0) return kUnknownDim;
  return a.is_static() ? Dim(a.value() / b.value()) : in.symbols().divide(a, b).value_or(kUnknownDim);
}

Dim combine(const Inference& in, Dim a, Dim b, Dim c) {
  switch (in.node.op) {
    case Op::Cast:
      if (in.attrs.dtype() == DType::Bool) return in.dtype(0) == DType::Bool ? a : choose(equal(a, 0), 0, 1);
      // A comparison's symbol must not pass for some tensor's extent.
      return in.dtype(0) == DType::Bool && !a.is_static() ? kUnknownDim : a;
    case Op::Not:
      return in.dtype(0) == DType::Bool ? choose(a, 0, 1) : kUnknownDim;
    case Op::And:
      return in.dtype(0) == DType::Bool ? (b.is_static() ? choose(b, a, 0) : choose(a, b, 0)) : kUnknownDim;
    case Op::Or:
      return in.dtype(0) == DType::Bool ? (b.is_static() ? choose(b, 1, a) : choose(a, 1, b)) : kUnknownDim;
    case Op::Negative:
      return multiply(in, a, -1);
    case Op::Add:
      return in.sum(a, b);
    case Op::Subtract:
      return in.sum(a, multiply(in, b, -1));
    case Op::Multiply:
      return multiply(in, a, b);
    case Op::Divide:
      return divide(in, a, b);
    case Op::Minimum:
      return choose(less(a, b), a, b);
    case Op::Maximum:
      return b == Dim(0) && a.factor > 0 ? a : choose(less(a, b), b, a);
    case Op::Equal:
      // A symbol tells importers that two conditions are the same one.
      if (a != kUnknownDim && b != kUnknownDim && equal(a, b) == kUnknownDim)
        return in.symbols().derived("==", a, b);
      return equal(a, b);
    case Op::NotEqual:
      return choose(equal(a, b), 0, 1);
    case Op::Less:
      return less(a, b);
    case Op::LessEqual:
      return choose(less(b, a), 0, 1);
    case Op::Select:
      return choose(a, b, c);
    default:
      return kUnknownDim;
  }
}

// The elements of a tracked operand, by position.
class Elements {
 public:
  Elements(const Inference& in, size_t operand) : shape_(in.type(operand).shape()) {
    std::optional<Dims> known = in.graph.known_elements(in.node.operands[operand]);
    flat_ = known ? *std::move(known) : Dims(element_count(shape_), kUnknownDim);
  }

  const Shape& shape() const { return shape_; }
  const Dims& flat() const { return flat_; }

  // The position may have more axes, and is broadcast.
  Dim at(std::span<const int64_t> position) const {
    position = position.last(shape_.size());
    int64_t offset = 0;
    for (size_t axis = 0; axis < shape_.size(); ++axis)
      offset = offset * shape_[axis] + (shape_[axis] == 1 ? 0 : position[axis]);
    return flat_[offset];
  }

 private:
  Shape shape_;
  Dims flat_;
};

using OperandElements = std::vector<Elements>;

Dim gathered(const Inference& in, const OperandElements& operands, const Ints& position) {
  const size_t axis = in.attrs.integer(Attr::Axis);
  const size_t after = axis + in.rank(1);
  const int64_t size = operands[0].shape()[axis];
  const Dim index = operands[1].at(std::span<const int64_t>(position).first(after));
  if (!index.is_static() || index.value() < -size || index.value() >= size) return kUnknownDim;
  Ints source(position.begin(), position.begin() + axis);
  source.push_back((index.value() + size) % size);
  for (size_t i = after; i < position.size(); ++i) source.push_back(position[i]);
  return operands[0].at(source);
}

Dim sliced(const Inference& in, const Elements& source, Ints position) {
  const Ints& axes = in.attrs.ints(Attr::Axes);
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim start = in.extents(1)[i];
    const Dim end = in.extents(2)[i];
    const Dim step = in.extents(3)[i];
    if (!start.is_static() || !end.is_static() || !step.is_static()) return kUnknownDim;
    const SliceRange range = resolve_slice(source.shape()[axes[i]], start.value(), end.value(), step.value());
    position[axes[i]] = range.start + position[axes[i]] * step.value();
  }
  return source.at(position);
}

Dim joined(const OperandElements& parts, size_t axis, Ints position) {
  const Elements* part = parts.data();
  for (; position[axis] >= part->shape()[axis]; ++part) position[axis] -= part->shape()[axis];
  return part->at(position);
}

// The result's element at a position, which is the `flat`-th in row-major order.
Dim element_at(const Inference& in, const OperandElements& operands, const Ints& position, int64_t flat) {
  if (info(in.node.op).kind == OpKind::Elementwise) {
    const auto at = [&](size_t i) { return i < operands.size() ? operands[i].at(position) : Dim(0); };
    return combine(in, at(0), at(1), at(2));
  }
  switch (in.node.op) {
    case Op::Shape:
      return in.dims(0)[in.attrs.integer(Attr::Start) + flat];
    case Op::Assume:
      return in.extents(1)[0];
    case Op::Reshape:
      return flat < std::ssize(operands[0].flat()) ? operands[0].flat()[flat] : kUnknownDim;
    case Op::Broadcast:
      return operands[0].at(position);
    case Op::Transpose: {
      Ints source = position;
      for (size_t axis = 0; axis < position.size(); ++axis)
        source[in.attrs.ints(Attr::Axes)[axis]] = position[axis];
      return operands[0].at(source);
    }
    case Op::Concat:
      return joined(operands, in.attrs.integer(Attr::Axis), position);
    case Op::ReduceProd: {
      Dim product = 1;
      for (const Dim element : operands[0].flat()) product = multiply(in, product, element);
      return length(in.results[0]) == 1 ? product : kUnknownDim;
    }
    case Op::Gather:
      return gathered(in, operands, position);
    case Op::Slice:
      return sliced(in, operands[0], position);
    default:
      return kUnknownDim;
  }
}

}  // namespace

bool tracks_elements(const TensorType& type) {
  if (type.dtype != DType::Int64 && type.dtype != DType::Int32 && type.dtype != DType::Bool) return false;
  return type.is_static() && length(type) <= kMaxTrackedElements;
}

std::optional<Dims> infer_elements(Inference& in) {
  const TensorType& type = in.results[0];
  if (!in.node.regions.empty() || !tracks_elements(type)) return std::nullopt;
  OperandElements operands;
  for (size_t i = 0; in.node.op != Op::Shape && i < in.node.data_operands().size(); ++i) {
    if (!tracks_elements(in.type(i))) return std::nullopt;
    operands.emplace_back(in, i);
  }
  Dims elements;
  Ints position(type.rank(), 0);
  for (int64_t flat = 0; flat < length(type); ++flat) {
    const Dim element = element_at(in, operands, position, flat);
    const bool wraps = type.dtype == DType::Int32 && element.factor != static_cast<int32_t>(element.factor);
    elements.push_back(wraps ? kUnknownDim : element);
    for (size_t axis = type.rank(); axis-- > 0;) {
      if (++position[axis] < type.dims[axis].value()) break;
      position[axis] = 0;
    }
  }
  if (std::count(elements.begin(), elements.end(), kUnknownDim) == length(type)) return std::nullopt;
  return elements;
}

}  // namespace mg

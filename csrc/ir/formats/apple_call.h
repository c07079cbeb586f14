// What the translations of MPSGraph's operations share.
#pragma once

#include "ir/formats/reader.h"
#include "ir/ops/tensor.h"

namespace mg::formats {

// One operation being translated.
class AppleCall {
 public:
  AppleCall(Reader& reader, const Operation& op, const ValueIds& operands)
      : reader(reader), op(op), operands(operands), graph(reader.graph()) {}

  ValueId operator[](size_t index) const { return operands[index]; }
  ops::Tensor tensor(size_t index) const { return {&graph, operands[index]}; }
  ValueId add(Op id, const ValueIds& values, Attributes attrs = {}) const {
    return graph.add(id, values, std::move(attrs));
  }
  // A number in the first operand's dtype.
  ValueId number(double value) const { return graph.add_scalar(graph.dtype(operands[0]), value); }
  ValueId cast(ValueId value, DType dtype) const {
    return graph.dtype(value) == dtype ? value : add(Op::Cast, {value}, {{Attr::DType, dtype}});
  }
  ValueId as_declared(ValueId value) const {
    if (op.result_types.size() != 1 || !op.result_types[0].dtype) refuse("this result type");
    return cast(value, op.result_types[0].dtype.value_or(DType::Bool));
  }
  ValueId reshape(ValueId value, const Ints& shape) const {
    return add(Op::Reshape, {value, graph.add_ints(shape)});
  }
  // Any integer tensor, as an extent operand.
  ValueId extents(size_t index) const {
    const ValueId value = operands[index];
    if (graph.constant(value) != nullptr) return graph.add_ints(graph.ints(value));
    return cast(graph.rank(value) == 1 ? value : reshape(value, {-1}), DType::Int64);
  }
  ValueId shape_of(ValueId value, int64_t start, int64_t end) const {
    return add(Op::Shape, {value}, {{Attr::Start, start}, {Attr::End, end}});
  }
  ValueId join(const ValueIds& parts) const {
    return parts.empty() ? graph.add_ints({}) : add(Op::Concat, parts, {{Attr::Axis, int64_t{0}}});
  }

  size_t rank() const { return graph.rank(operands[0]); }
  Ints axes(size_t index, size_t rank) const {
    if (graph.constant(operands[index]) == nullptr) refuse("axes that are not constant");
    Ints axes = graph.ints(operands[index]);
    for (int64_t& axis : axes) axis = normalize_axis(axis, rank);
    return axes;
  }
  int64_t axis(size_t index, size_t rank) const {
    const Ints all = axes(index, rank);
    if (all.size() != 1) fail(ErrorKind::Format, "expected one axis, not ", all);
    return all[0];
  }
  bool flag(std::string_view name) const {
    return std::get<bool>(reader.attribute(op, name, AttrType::Flag).value_or(false));
  }
  int64_t integer(std::string_view name) const {
    return std::get<int64_t>(reader.attribute(op, name, AttrType::Integer).value_or(int64_t{0}));
  }
  [[noreturn]] void refuse(std::string_view what) const {
    fail(ErrorKind::Unsupported, op.name, " is not supported with ", what);
  }

  Reader& reader;
  const Operation& op;
  const ValueIds& operands;
  Graph& graph;
};

// Those that are written in composite ops. Each comment gives Apple's operands.

ValueId strided_slice(const AppleCall& c);         // x, starts, ends, steps
ValueId strided_slice_update(const AppleCall& c);  // x, update, starts, ends, steps
ValueIds split(const AppleCall& c);                // x, axis, and sizes unless the parts are equal
ValueId tile(const AppleCall& c);                  // x, repetitions
ValueId reverse(const AppleCall& c);               // x, and axes unless it is all of them
ValueId gather_nd(const AppleCall& c);             // x, indices
ValueId gather_along_axis(const AppleCall& c);     // x, indices, axis
ValueId scatter(const AppleCall& c);               // x, updates, indices, axis
ValueId scatter_nd(const AppleCall& c);            // x, updates, indices
ValueId scatter_along_axis(const AppleCall& c);    // x, updates, indices, axis
ValueId variance(const AppleCall& c);              // x, axes
ValueId normalization(const AppleCall& c);         // x, mean, variance, scale, bias
ValueId layer_norm(const AppleCall& c);            // x, axes, scale, bias

}  // namespace mg::formats

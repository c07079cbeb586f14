#include "passes/simplify.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/element.h"
#include "passes/constant_value.h"

namespace mg {
namespace {

bool same_type(const Graph& graph, ValueId a, ValueId b) { return graph.type(a) == graph.type(b); }

// `operand`, if standing for the node's result would keep its type.
ValueId pass_through(const Graph& graph, const Node& node, ValueId operand) {
  return same_type(graph, node.result(), operand) ? operand : kNoValue;
}

// Whether every value of `from` is one of `to`.
bool widens(DType from, DType to) {
  if (from == DType::Bool) return true;
  if (to == DType::Bool || itemsize(to) <= itemsize(from)) return false;
  if (is_float(to)) return true;
  return is_signed_integer(to) ? is_integer(from) : is_unsigned_integer(from);
}

ValueId simplify_cast(Pass& pass, const Node& node) {
  const Graph& graph = pass.graph();
  const ValueId x = node.operands[0];
  if (same_type(graph, x, node.result())) return x;
  if (node.op != Op::Cast) return kNoValue;
  const Node* inner = graph.producer(x, Op::Cast);
  if (!inner || !widens(graph.dtype(inner->operands[0]), graph.dtype(x))) return kNoValue;
  // An integer that went through a float saturates where a direct cast would wrap.
  const ValueId original = inner->operands[0];
  if (is_float(graph.dtype(x)) && !is_float(graph.dtype(original)) && is_integer(node.attrs.dtype()))
    return kNoValue;
  return pass.add(Op::Cast, {original}, node.attrs);
}

ValueId simplify_power(Pass& pass, const Node& node) {
  const ValueId x = node.operands[0];
  const std::optional<double> exponent = pass.graph().scalar(node.operands[1]);
  if (!exponent || !same_type(pass.graph(), x, node.result())) return kNoValue;
  if (*exponent == 1) return x;
  if (*exponent == 2) return pass.add(Op::Multiply, {x, x});
  if (*exponent == 3) return pass.add(Op::Multiply, {pass.add(Op::Multiply, {x, x}), x});
  return kNoValue;
}

ValueId drop_identity(const Graph& graph, const Node& node) {
  const auto without = [&](ValueId x, ValueId other) {
    const std::optional<double> number = graph.scalar(other);
    if (!number) return kNoValue;
    // Adding +0 turns -0 into +0, so it is no identity for floats.
    const bool exact_zero =
        *number == 0 && (!is_float(graph.dtype(x)) || std::signbit(*number) == (node.op == Op::Add));
    const bool identity = node.op == Op::Multiply || node.op == Op::Divide ? *number == 1 : exact_zero;
    return identity ? pass_through(graph, node, x) : kNoValue;
  };
  if (node.op == Op::Add || node.op == Op::Multiply) return either_order(node, without);
  return without(node.operands[0], node.operands[1]);
}

ValueId simplify_select(const Graph& graph, const Node& node) {
  if (is_filled_with(graph, node.operands[0], 1)) return pass_through(graph, node, node.operands[1]);
  if (is_filled_with(graph, node.operands[0], 0)) return pass_through(graph, node, node.operands[2]);
  return kNoValue;
}

// Elementwise ops broadcast by themselves, so the expansion moves after them, where it may meet another.
ValueId sink_broadcasts(Pass& pass, const Node& node) {
  Graph& graph = pass.graph();
  if (!graph.type(node.result()).is_static()) return kNoValue;
  // `avoid_float64` moves this cast the other way, and the two would never finish.
  if (node.op == Op::Cast && node.attrs.dtype() == DType::Float64) return kNoValue;
  ValueIds operands = node.operands;
  for (ValueId& operand : operands) {
    const Node* expansion = graph.producer(operand, Op::Broadcast);
    if (expansion && graph.type(expansion->operands[0]).is_static()) operand = expansion->operands[0];
  }
  if (operands == node.operands) return kNoValue;
  const ValueId smaller = pass.add(node.op, operands, node.attrs);
  return pass.add(Op::Broadcast, {smaller, graph.add_ints(graph.shape(node.result()))},
                  {{Attr::Mutual, false}});
}

// ONNX's version converter flattens the operand of an old softmax, and restores its shape afterwards.
ValueId unwrap_softmax(Pass& pass, const Node& node) {
  const Graph& graph = pass.graph();
  const Node* softmax = node.op == Op::Reshape ? graph.producer(node.operands[0], Op::Softmax) : nullptr;
  const Node* flatten = softmax ? graph.producer(softmax->operands[0], Op::Reshape) : nullptr;
  if (!flatten || !same_type(graph, flatten->operands[0], node.result())) return kNoValue;
  const Dims& flat = graph.type(flatten->result()).dims;
  const Dims& dims = graph.type(node.result()).dims;
  if (dims.empty() || softmax->attrs.integer(Attr::Axis) != std::ssize(flat) - 1 ||
      flat.back() != dims.back())
    return kNoValue;
  return pass.add(Op::Softmax, {flatten->operands[0]}, {{Attr::Axis, int64_t{std::ssize(dims) - 1}}});
}

ValueId simplify_reshape(Pass& pass, const Node& node) {
  Graph& graph = pass.graph();
  if (same_type(graph, node.operands[0], node.result())) return node.operands[0];
  if (const ValueId softmax = unwrap_softmax(pass, node); softmax != kNoValue) return softmax;
  const Node* inner = graph.producer(node.operands[0], node.op);
  if (!inner ||
      (node.op == Op::Broadcast && node.attrs.flag(Attr::Mutual) && !graph.type(node.result()).is_static())) {
    return kNoValue;
  }
  if (!graph.type(node.result()).is_static()) {
    return node.op == Op::Reshape ? pass.add(Op::Reshape, {inner->operands[0], node.operands[1]}) : kNoValue;
  }
  // A loop, because the rule would otherwise recurse once for each symbolic broadcast in a row.
  while (const Node* earlier = graph.producer(inner->operands[0], node.op)) inner = earlier;
  return pass.add(node.op, {inner->operands[0], graph.add_ints(graph.shape(node.result()))}, node.attrs);
}

ValueId simplify_transpose(Pass& pass, const Node& node) {
  const Graph& graph = pass.graph();
  const ValueId x = node.operands[0];
  const Ints& axes = node.attrs.ints(Attr::Axes);
  if (std::is_sorted(axes.begin(), axes.end())) return x;
  if (const Node* inner = graph.producer(x, Op::Transpose)) {
    Ints combined;
    for (const int64_t axis : axes) combined.push_back(inner->attrs.ints(Attr::Axes)[axis]);
    return pass.add(Op::Transpose, {inner->operands[0]}, {{Attr::Axes, combined}});
  }
  // Two transposes may undo each other around a cast.
  const Node* cast = graph.producer(x, Op::Cast);
  if (cast && pass.has_one_use(x) && graph.producer(cast->operands[0], Op::Transpose))
    return pass.add(Op::Cast, {pass.add(Op::Transpose, cast->operands, node.attrs)}, cast->attrs);
  if (!graph.type(x).is_static()) return kNoValue;
  Ints moved;
  for (const int64_t axis : axes) {
    if (graph.type(x).dims[axis] != Dim(1)) moved.push_back(axis);
  }
  return std::is_sorted(moved.begin(), moved.end()) ? pass.reshape(x, graph.shape(node.result())) : kNoValue;
}

ValueId simplify_slice(const Graph& graph, const Node& node) {
  if (!graph.constant(node.operands[3]) || !same_type(graph, node.operands[0], node.result()))
    return kNoValue;
  const Ints steps = graph.ints(node.operands[3]);
  return std::all_of(steps.begin(), steps.end(), [](int64_t step) { return step > 0; }) ? node.operands[0]
                                                                                        : kNoValue;
}

// Consecutive constant indices are a slice, which needs neither a check nor a copy. Long runs of positions
// are computed only when weights fold, or each specialisation would keep its own part of a table.
ValueId gather_as_slice(Pass& pass, const Node& node, Folding folding) {
  Graph& graph = pass.graph();
  const ValueId x = node.operands[0], picked = node.operands[1];
  if (!graph.type(x).is_static() || !graph.type(picked).is_static()) return kNoValue;
  const int64_t axis = node.attrs.integer(Attr::Axis);
  const int64_t extent = graph.type(x).dims[axis].value();
  const int64_t count = element_count(graph.shape(picked));
  if (count == 0 || count > extent || (folding != Folding::Weights && !graph.constant(picked)))
    return kNoValue;
  const std::optional<TensorData> indices = constant_value(graph, picked, Folding::Always);
  if (!indices) return kNoValue;
  const auto index = [&](int64_t i) {
    const int64_t value = load_int64(DType::Int64, indices->address() + i * sizeof(int64_t));
    return value < 0 ? value + extent : value;
  };
  const int64_t first = index(0);
  if (first < 0 || first > extent - count) return kNoValue;
  for (int64_t i = 1; i < count; ++i) {
    if (index(i) != first + i) return kNoValue;
  }
  const ValueId block =
      pass.add(Op::Slice, {x, graph.add_ints({first}), graph.add_ints({first + count}), graph.add_ints({1})},
               {{Attr::Axes, Ints{axis}}});
  return pass.reshape(block, graph.shape(node.result()));
}

// Converts only the rows that are taken, not a whole embedding table.
ValueId gather_before_cast(Pass& pass, const Node& node) {
  const Graph& graph = pass.graph();
  const Node* cast = graph.producer(node.operands[0], Op::Cast);
  if (!cast || !graph.type(cast->result()).is_static() || !graph.type(node.result()).is_static() ||
      element_count(graph.shape(node.result())) >= element_count(graph.shape(cast->result()))) {
    return kNoValue;
  }
  // Not shown to the rule again, which would recurse once for each cast in a row.
  const ValueId rows = pass.graph().add(Op::Gather, {cast->operands[0], node.operands[1]}, node.attrs);
  return pass.add(Op::Cast, {rows}, cast->attrs);
}

// Windows pad by themselves. A row of pads goes at once, or the rule would recurse for each.
ValueId absorb_padding(Pass& pass, const Node& node) {
  const Graph& graph = pass.graph();
  Ints pads = node.attrs.ints(Attr::Pads);
  ValueIds operands = node.operands;
  while (const Node* pad = graph.producer(operands[0], Op::Pad)) {
    if (!graph.constant(pad->operands[2])) break;
    if (graph.scalar(pad->operands[1]) != (node.op == Op::MaxPool ? -INFINITY : 0.0)) break;
    const Ints added = graph.ints(pad->operands[2]);
    const size_t rank = added.size() / 2;
    if (added[0] || added[1] || added[rank] || added[rank + 1]) break;
    for (size_t axis = 2; axis < rank; ++axis) {
      pads[axis - 2] += added[axis];
      pads[rank - 2 + axis - 2] += added[rank + axis];
    }
    operands[0] = pad->operands[0];
  }
  if (operands == node.operands) return kNoValue;
  return pass.add(node.op, operands, Attributes(node.attrs).set(Attr::Pads, pads));
}

ValueId absorb_weight_transpose(Pass& pass, const Node& node) {
  const Node* transpose = pass.graph().producer(node.operands[1], Op::Transpose);
  if (!transpose) return kNoValue;
  ValueIds operands = node.operands;
  operands[1] = transpose->operands[0];
  return pass.add(Op::Linear, operands, {{Attr::Transposed, !node.attrs.flag(Attr::Transposed)}});
}

// The size of the largest constant, if elementwise ops make the value from constants alone; else 0.
int64_t size_of_weight_behind(const Graph& graph, ValueId value, int steps) {
  if (const TensorData* weight = graph.constant(value)) return weight->count();
  const Node* node = graph.producer(value);
  if (!node || steps == 0 || info(node->op).kind != OpKind::Elementwise) return 0;
  int64_t largest = 0;
  for (const ValueId operand : node->operands) {
    const int64_t size = size_of_weight_behind(graph, operand, steps - 1);
    if (size == 0) return 0;
    largest = std::max(largest, size);
  }
  return largest;
}

// The norm of a half weight is taken in float32. That copy is not worth keeping, but the norm is.
ValueId fold_weight_statistic(Graph& graph, const Node& reduction) {
  constexpr int kMaxSteps = 4;
  const ValueId x = reduction.operands[0];
  const int64_t size = size_of_weight_behind(graph, x, kMaxSteps);
  if (size == 0 || size != element_count(graph.shape(x)) || !graph.type(reduction.result()).is_static() ||
      element_count(graph.shape(reduction.result())) >= size)
    return kNoValue;
  const std::optional<TensorData> data = constant_value(graph, reduction.result(), Folding::Always);
  return data ? graph.add_constant(*data) : kNoValue;
}

ValueId apply_algebra(Pass& pass, const Node& node, Folding folding) {
  const Graph& graph = pass.graph();
  switch (node.op) {
    case Op::Cast:
    case Op::Bitcast:
      return simplify_cast(pass, node);
    case Op::Power:
      return simplify_power(pass, node);
    case Op::Add:
    case Op::Subtract:
    case Op::Multiply:
    case Op::Divide:
      return drop_identity(graph, node);
    case Op::Select:
      return simplify_select(graph, node);
    case Op::Reshape:
    case Op::Broadcast:
      return simplify_reshape(pass, node);
    case Op::Transpose:
      return simplify_transpose(pass, node);
    case Op::Slice:
      return simplify_slice(graph, node);
    case Op::Pad:
      return pass_through(graph, node, node.operands[0]);
    case Op::Concat:
      return node.operands.size() == 1 ? node.operands[0] : kNoValue;
    case Op::Gather:
      if (const ValueId rows = gather_before_cast(pass, node); rows != kNoValue) return rows;
      return gather_as_slice(pass, node, folding);
    case Op::Conv:
    case Op::MaxPool:
    case Op::AvgPool:
      return absorb_padding(pass, node);
    case Op::Linear:
      return absorb_weight_transpose(pass, node);
    default:
      return kNoValue;
  }
}

// Rebuilds shape arithmetic from the first tensors that have its dims. Most of it then merges, and no tensor
// is kept only for its shape, which would hide it from fusion.
class DimOrigins {
 public:
  void note(const Graph& graph, ValueId value) {
    const Dims& dims = graph.type(value).dims;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (!dims[axis].is_static() && dims[axis].factor == 1) {
        origins_.try_emplace(dims[axis].term, Origin{value, static_cast<int64_t>(axis)});
      }
    }
  }

  ValueId rebuild(Pass& pass, const Node& node) {
    Graph& graph = pass.graph();
    const ValueId result = node.result();
    if (rebuilding_ || graph.dtype(result) != DType::Int64 || graph.rank(result) != 1) return kNoValue;
    const std::optional<Dims> elements = graph.known_elements(result);
    if (!elements) return kNoValue;
    for (const Dim dim : *elements) {
      if (!dim.is_static() && (dim.factor != 1 || !origins_.contains(dim.term))) return kNoValue;
    }
    rebuilding_ = true;
    ValueIds parts;
    for (const Dim dim : *elements) {
      if (dim.is_static()) {
        parts.push_back(graph.add_ints({dim.value()}));
      } else {
        const auto [value, axis] = origins_.at(dim.term);
        parts.push_back(pass.add(Op::Shape, {value}, {{Attr::Start, axis}, {Attr::End, axis + 1}}));
      }
    }
    const ValueId rebuilt = pass.add(Op::Concat, parts, {{Attr::Axis, int64_t{0}}});
    rebuilding_ = false;
    return rebuilt;
  }

 private:
  struct Origin {
    ValueId value;
    int64_t axis;
  };

  std::unordered_map<uint32_t, Origin> origins_;
  bool rebuilding_ = false;
};

}  // namespace

ValueId simplify_node(Pass& pass, const Node& node, Folding folding) {
  ValueId result = fold(pass.graph(), node, folding);
  if (result == kNoValue && folding == Folding::Weights && info(node.op).kind == OpKind::Reduction)
    result = fold_weight_statistic(pass.graph(), node);
  if (result == kNoValue) result = remove_empty(pass, node);
  if (result == kNoValue) result = apply_algebra(pass, node, folding);
  if (result == kNoValue) result = avoid_float64(pass, node);
  if (result == kNoValue && info(node.op).kind == OpKind::Elementwise) result = sink_broadcasts(pass, node);
  return result;
}

Graph simplify(const Graph& graph, Folding folding) {
  Pass pass(graph);
  pass.copier().copy_inputs();
  DimOrigins origins;
  for (const NamedValue& input : pass.graph().inputs()) origins.note(pass.graph(), input.value);
  return std::move(pass).run([&](Pass& pass, const Node& node) {
    ValueId result = simplify_node(pass, node, folding);
    if (result == kNoValue) result = origins.rebuild(pass, node);
    if (result == kNoValue) origins.note(pass.graph(), node.result());
    return result;
  });
}

}  // namespace mg

// Keeps images as NHWC from one convolution to the next.
//
// Our convolution is defined on NCHW. So each is followed by a transposition to NHWC and one back, and the
// second moves past every op that can work in either order. The lowering makes no call for a transposition
// on either side of a convolution.
#include "ir/rewrite.h"
#include "metal/workarounds/rules.h"
#include "metal/workarounds/workarounds.h"

namespace mg::metal {
namespace {

int64_t moved_axis(int64_t axis) { return kToChannelsFirst[axis]; }

ValueId to_last(Rewriter& r, ValueId x) {
  if (const ValueId source = before_channels_first(r.graph, x); source != kNoValue) return source;
  Shape shape = r.shape(x);
  if (shape.size() < 4 && element_count(shape) == 1) return x;
  while (shape.size() < 4) shape.insert(shape.begin(), 1);
  return r.transpose(r.reshape(x, shape), kToChannelsLast);
}

// The node on NHWC operands, or `kNoValue` if it has no such form.
ValueId in_channels_last(Rewriter& r, const Node& node) {
  ValueIds operands = node.operands;
  Attributes attrs = node.attrs;
  if (info(node.op).kind == OpKind::Elementwise || node.op == Op::Concat) {
    for (ValueId& x : operands) x = to_last(r, x);
    if (node.op == Op::Concat) attrs.set(Attr::Axis, moved_axis(attrs.integer(Attr::Axis)));
    return r.add(node.op, operands, attrs);
  }
  if (before_channels_first(r.graph, operands[0]) == kNoValue) return kNoValue;
  operands[0] = to_last(r, operands[0]);
  if (node.op == Op::Pad) {
    const Ints pads = r.graph.ints(operands[2]);
    operands[2] = r.graph.add_ints({pads[0], pads[2], pads[3], pads[1], pads[4], pads[6], pads[7], pads[5]});
  } else if (node.op == Op::Gather && r.graph.rank(operands[1]) == 1) {
    attrs.set(Attr::Axis, moved_axis(attrs.integer(Attr::Axis)));
  } else if (node.op == Op::Slice || is_reduction(node.op)) {
    Ints axes = attrs.ints(Attr::Axes);
    for (int64_t& axis : axes) axis = moved_axis(axis);
    if (node.op != Op::Slice) {
      std::sort(axes.begin(), axes.end());
      attrs.set(Attr::KeepDims, true);
    }
    attrs.set(Attr::Axes, axes);
  } else {
    return kNoValue;
  }
  return r.add(node.op, operands, attrs);
}

ValueId move_transposition_past(Graph& graph, const Node& node) {
  Rewriter r(graph, {});
  const Shape shape = r.shape(node.result());
  // A small operand that an op broadcasts is no reason to transpose a large one.
  const bool follows = std::any_of(node.operands.begin(), node.operands.end(), [&](ValueId x) {
    return before_channels_first(graph, x) != kNoValue &&
           (info(node.op).kind != OpKind::Elementwise || r.shape(x) == shape);
  });
  ValueId result = kNoValue;
  if (wants_channels_last(graph, node) || (follows && node.op == Op::MaxPool)) {
    result = r.transpose(node.result(), kToChannelsLast);
  } else if (follows) {
    result = in_channels_last(r, node);
  }
  return result == kNoValue ? kNoValue : r.reshape(r.transpose(result, kToChannelsFirst), shape);
}

}  // namespace

// A convolution of one row was 1-D, and the layers around it have rank 3.
bool wants_channels_last(const Graph& graph, const Node& node) {
  return node.op == Op::Conv && graph.rank(node.result()) == 4 && graph.shape(node.operands[0])[2] > 1;
}

ValueId before_channels_first(const Graph& graph, ValueId x) {
  const Node* node = graph.producer(x, Op::Transpose);
  return node && node->attrs.ints(Attr::Axes) == kToChannelsFirst ? node->operands[0] : kNoValue;
}

Graph keep_channels_last(Graph graph) {
  const auto wants = [&](const Node& node) { return wants_channels_last(graph, node); };
  if (std::none_of(graph.nodes().begin(), graph.nodes().end(), wants)) return graph;
  return rewrite(graph, move_transposition_past);
}

}  // namespace mg::metal

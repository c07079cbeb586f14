// softmax(scale * query key' + mask) value, matched backwards from the last product.
#include <algorithm>
#include <cmath>

#include "ir/safeguards.h"
#include "passes/attention/nan_repair.h"
#include "passes/fuse.h"

namespace mg {
namespace {

constexpr int kMaxScoreSteps = 6;
// The fused op scales after the product. Within this factor of 1, that overflows only for absurd scores.
constexpr double kLargestScale = 0x1p40;

struct Scores {
  const Node* product = nullptr;
  double scale = 1;
  // Additions and selections, in the order they are applied, each with the operand that is the scores.
  std::vector<std::pair<const Node*, size_t>> masks;
};

// A mask this low replaces the score, just as filling does.
bool swallows_scores(const Graph& graph, ValueId value) {
  const std::optional<double> number = graph.scalar(value);
  return number && *number <= hiding_mask(graph.dtype(value));
}

// Exporters merge batch and heads for the products, and part them again for a mask. This looks through that.
ValueId before_regrouping(const Pass& pass, const Graph& graph, ValueId value) {
  const Node* reshape = graph.producer(value, Op::Reshape);
  if (!reshape || !pass.has_one_use(value)) return value;
  const TensorType& from = graph.type(reshape->operands[0]);
  const TensorType& to = graph.type(value);
  const bool regroups = from.is_static() && to.is_static() && from.rank() >= 2 &&
                        std::equal(from.dims.end() - 2, from.dims.end(), to.dims.end() - 2);
  return regroups ? reshape->operands[0] : value;
}

// A value that broadcasts against matrices with the leading axes of `from`, made to do so with those of `to`.
ValueId regrouped(Pass& pass, ValueId value, const Dims& from, const Dims& to) {
  Graph& graph = pass.graph();
  if (std::equal(from.begin(), from.end() - 2, to.begin(), to.end() - 2)) return value;
  const Shape own = graph.shape(value);
  const Shape matrix{own[own.size() - 2], own.back()};
  const auto stacked = [&](const Dims& dims) {
    Shape shape;
    for (size_t axis = 0; axis + 2 < dims.size(); ++axis) shape.push_back(dims[axis].value());
    for (const int64_t extent : matrix) shape.push_back(extent);
    return shape;
  };
  value = pass.add(Op::Broadcast, {value, graph.add_ints(stacked(from))}, {{Attr::Mutual, false}});
  return pass.reshape(value, stacked(to));
}

// The same, but one matrix that serves all batches and heads is not repeated.
ValueId regrouped_mask(Pass& pass, ValueId mask, const Dims& from, const Dims& to) {
  const Dims& own = pass.graph().type(mask).dims;
  const bool is_shared =
      own.size() <= 2 || std::all_of(own.begin(), own.end() - 2, [](Dim dim) { return dim == Dim(1); });
  return is_shared ? mask : regrouped(pass, mask, from, to);
}

// Masks must come after all scaling, as they do in the fused op, and must not be what expands the scores.
bool match_scores(const Pass& pass, const Graph& graph, ValueId value, const Dims& dims, bool scaled,
                  int steps, Scores& scores) {
  if (graph.type(value).dims != dims) return false;
  value = before_regrouping(pass, graph, value);
  const Node* node = graph.producer(value);
  if (!node || steps > kMaxScoreSteps || !pass.has_one_use(value)) return false;
  const Dims& own = graph.type(value).dims;
  if (node->op == Op::MatMul) {
    scores.product = node;
    return true;
  }
  if (const Scaled inner = split_factor(graph, value); inner.value != value) {
    if (!match_scores(pass, graph, inner.value, own, true, steps + 1, scores)) return false;
    scores.scale *= inner.factor;
    return true;
  }
  if (scaled) return false;
  if (node->op == Op::Add) {
    return either_order(*node, [&](ValueId rest, ValueId /*mask*/) {
      if (!match_scores(pass, graph, rest, own, false, steps + 1, scores)) return false;
      scores.masks.emplace_back(node, node->operands[0] == rest ? 0 : 1);
      return true;
    });
  }
  if (node->op != Op::Select) return false;
  for (const size_t fill : {1, 2}) {
    if (swallows_scores(graph, node->operands[fill]) &&
        match_scores(pass, graph, node->operands[3 - fill], own, false, steps + 1, scores)) {
      scores.masks.emplace_back(node, 3 - fill);
      return true;
    }
  }
  return false;
}

// The softmax in `where(isnan(p), 0, p)`, which is how PyTorch exports its zeros for a fully masked row.
const Node* match_zeroed_softmax(const Graph& graph, ValueId value) {
  const Node* select = graph.producer(value, Op::Select);
  if (!select || !is_filled_with(graph, select->operands[1], 0)) return nullptr;
  const Node* test = graph.producer(select->operands[0], Op::IsNan);
  return test && test->operands[0] == select->operands[2] ? graph.producer(select->operands[2], Op::Softmax)
                                                          : nullptr;
}

Ints swap_last_axes(size_t rank) {
  Ints axes;
  for (size_t axis = 0; axis < rank; ++axis) axes.push_back(static_cast<int64_t>(axis));
  std::swap(axes[rank - 1], axes[rank - 2]);
  return axes;
}

// The keys, from their transpose. Some exporters merge the leading axes around it.
ValueId untranspose(Pass& pass, ValueId value) {
  const Graph& graph = pass.graph();
  const Node* reshape = graph.producer(value, Op::Reshape);
  const Node* inner = reshape ? graph.producer(reshape->operands[0], Op::Transpose) : nullptr;
  if (inner && graph.type(value).is_static() && graph.type(inner->result()).is_static()) {
    const Shape merged = graph.shape(inner->result());
    Shape shape = graph.shape(value);
    if (merged.size() >= 2 && std::equal(merged.end() - 2, merged.end(), shape.end() - 2)) {
      std::swap(shape[shape.size() - 1], shape[shape.size() - 2]);
      return pass.reshape(
          pass.add(Op::Transpose, {inner->result()}, {{Attr::Axes, swap_last_axes(merged.size())}}), shape);
    }
  }
  return pass.add(Op::Transpose, {value}, {{Attr::Axes, swap_last_axes(graph.rank(value))}});
}

// Puts unit axes in front.
ValueId with_rank_4(Pass& pass, ValueId value) {
  Graph& graph = pass.graph();
  const auto rank = static_cast<int64_t>(graph.rank(value));
  if (rank == 4) return value;
  const ValueId own = pass.add(Op::Shape, {value}, {{Attr::Start, int64_t{0}}, {Attr::End, rank}});
  const ValueId shape =
      pass.add(Op::Concat, {graph.add_ints(Ints(4 - rank, 1)), own}, {{Attr::Axis, int64_t{0}}});
  return pass.add(Op::Reshape, {value, shape});
}

// The fused op broadcasts its mask itself.
ValueId unexpanded(const Graph& graph, ValueId mask) {
  const Node* expansion = graph.producer(mask, Op::Broadcast);
  return expansion ? expansion->operands[0] : mask;
}

// The same steps applied to scores of zero. A sum of the masks would not do: a fill replaces earlier ones.
ValueId combined_mask(Pass& pass, const Scores& scores, const Dims& dims, DType dtype) {
  Graph& graph = pass.graph();
  ValueId mask = kNoValue;
  for (const auto& [step, place] : scores.masks) {
    ValueIds operands = step->operands;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (i != place) operands[i] = regrouped_mask(pass, operands[i], graph.type(step->result()).dims, dims);
    }
    if (mask == kNoValue && step->op == Op::Add) {
      mask = operands[1 - place];
    } else {
      operands[place] = mask == kNoValue ? graph.add_scalar(dtype, 0) : mask;
      mask = pass.add(step->op, operands);
    }
  }
  if (mask == kNoValue) return kNoValue;
  mask = unexpanded(graph, mask);
  return is_filled_with(graph, mask, 0) ? kNoValue : with_rank_4(pass, mask);
}

// Grouped heads are exported as each key head repeated: [b, h, 1, n, d] expanded, then merged to [b, h * r,
// n, d].
ValueId unrepeated(Pass& pass, ValueId value) {
  const Graph& graph = pass.graph();
  // Rounding clears the padding of the repeated values, alike for all heads.
  if (const Node* select = graph.producer(value, Op::Select);
      select && !graph.producer(select->operands[1], Op::Select)) {
    const Dims& rows = graph.type(select->operands[0]).dims;
    if (rows.size() != 4 || rows[1] != Dim(1) || graph.rank(select->operands[2]) != 0) return value;
    const ValueId own = unrepeated(pass, select->operands[1]);
    return own == select->operands[1] ? value
                                      : pass.add(Op::Select, {select->operands[0], own, select->operands[2]});
  }
  const Node* merge = graph.producer(value, Op::Reshape);
  const Node* repeat = merge ? graph.producer(merge->operands[0], Op::Broadcast) : nullptr;
  if (!repeat || !graph.type(value).is_static() || !graph.type(repeat->operands[0]).is_static()) return value;
  const Shape merged = graph.shape(value);
  const Shape own = graph.shape(repeat->operands[0]);
  if (merged.size() != 4 || own.size() != 5 || own != Shape{merged[0], own[1], 1, merged[2], merged[3]})
    return value;
  const Dims& expanded = graph.type(repeat->result()).dims;
  if (expanded.size() != 5 || expanded[0] != Dim(own[0]) || expanded[1] != Dim(own[1])) return value;
  return pass.reshape(repeat->operands[0], {own[0], own[1], own[3], own[4]});
}

// Whether the operands have the product's leading axes, and so do not broadcast against each other.
bool is_plain_product(const Graph& graph, const Node& product) {
  const Dims& dims = graph.type(product.result()).dims;
  return std::all_of(product.operands.begin(), product.operands.end(), [&](ValueId operand) {
    const Dims& own = graph.type(operand).dims;
    return std::equal(own.begin(), own.end() - 2, dims.begin(), dims.end() - 2);
  });
}

// The dims to work in: those of the highest rank that the scores have on the way. Null unless every step has
// them already, or is static.
const Dims* common_dims(const Graph& graph, const Scores& scores, const Node& last) {
  std::vector<const Node*> steps{scores.product, &last};
  for (const auto& mask : scores.masks) steps.push_back(mask.first);
  const Dims* dims = &graph.type(last.operands[0]).dims;
  bool is_regrouped = false;
  bool is_static = true;
  for (const Node* step : steps) {
    for (const ValueId operand : step->operands) is_static &= graph.type(operand).is_static();
    if (step == &last) continue;
    const Dims& own = graph.type(step->result()).dims;
    is_regrouped |= own != *dims;
    if (own.size() > dims->size()) dims = &own;
  }
  return dims->size() <= 4 && (is_static || (dims->size() == 4 && !is_regrouped)) ? dims : nullptr;
}

}  // namespace

ValueId share_repeated_heads(Pass& pass, const Node& node) {
  const Graph& graph = pass.graph();
  if (node.op == Op::ReduceMax) {
    const ValueId repeated = values_times_zero(graph, node);
    if (repeated == kNoValue || !graph.type(repeated).is_static()) return kNoValue;
    const ValueId values = unrepeated(pass, repeated);
    return values == repeated ? kNoValue : zero_times_values(pass, values, graph.type(repeated).dims[1]);
  }
  ValueIds operands = node.operands;
  for (const size_t i : {1, 2}) operands[i] = unrepeated(pass, operands[i]);
  if (operands == node.operands || graph.type(operands[1]).dims[1] != graph.type(operands[2]).dims[1])
    return kNoValue;
  return pass.add(Op::Attention, operands, node.attrs);
}

ValueId fuse_attention(Pass& pass, const Node& node) {
  Graph& graph = pass.graph();
  const ValueId weights = before_regrouping(pass, graph, node.operands[0]);
  const Node* zeroed = match_zeroed_softmax(graph, weights);
  const Node* softmax = zeroed ? zeroed : graph.producer(weights, Op::Softmax);
  if (!softmax || !pass.has_one_use(weights)) return kNoValue;
  if (softmax->attrs.integer(Attr::Axis) != static_cast<int64_t>(graph.rank(weights)) - 1) return kNoValue;

  Scores scores;
  if (!match_scores(pass, graph, softmax->operands[0], graph.type(weights).dims, false, 0, scores))
    return kNoValue;
  const Dims* dims = common_dims(graph, scores, node);
  if (!dims || !is_plain_product(graph, *scores.product) || !is_plain_product(graph, node)) return kNoValue;

  const Scaled query = split_factor(graph, scores.product->operands[0]);
  const Scaled key = split_factor(graph, scores.product->operands[1]);
  const double scale = scores.scale * query.factor * key.factor;
  if (std::isnan(scale) || std::fabs(scale) > kLargestScale || std::fabs(scale) < 1 / kLargestScale)
    return kNoValue;
  ValueIds operands{query.value, untranspose(pass, key.value), node.operands[1]};
  for (ValueId& operand : operands) {
    operand = with_rank_4(pass, regrouped(pass, operand, graph.type(operand).dims, *dims));
  }
  if (const ValueId mask = combined_mask(pass, scores, *dims, graph.dtype(weights)); mask != kNoValue)
    operands.push_back(mask);
  ValueId result =
      pass.add(Op::Attention, operands,
               {{Attr::Scale, scale}, {Attr::Causal, false}, {Attr::ZeroMaskedRows, zeroed != nullptr}});
  if (zeroed) result = add_nan_repair(pass, result, operands[2]);
  return graph.type(node.result()).is_static() ? pass.reshape(result, graph.shape(node.result())) : result;
}

}  // namespace mg

#include "passes/attention/mask_ranges.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "ir/ops/ops.h"
#include "ir/safeguards.h"
#include "passes/attention/mask_formula.h"
#include "passes/constant_value.h"
#include "passes/precision.h"
#include "passes/simplify.h"

namespace mg {
namespace {

using ops::kInfinity;
using ops::Tensor;

// A smaller mask costs less to store than its ranges do to compute.
constexpr int64_t kFewestMaskElements = 1024;
// A key whose mask is this far below another's has a weight of exactly zero, unless the scores are absurd.
// It takes in the customary -1e9, but not -1e4.
constexpr double kSilencingMask = -0x1p29;

// The operands of `cached_attention` that take the place of a mask.
struct Ranges {
  Tensor starts;  // [1 or batch, 1 or queries]
  Tensor ends;
  std::optional<Tensor> mask;
  int64_t pages = 1;  // how often each sequence lists its keys
};

// The flags that hide a key whenever they lack one value, and that have it on a range of keys.
struct Limits {
  KeyRange range;
  std::vector<std::optional<bool>> inside;  // each flag's value within the range, if it is one of them
  double highest_outside = -kInfinity;
  size_t count = 0;
};

Limits find_limits(const MaskFormula& formula, const std::vector<double>& table, double silencing) {
  Limits limits{.inside = std::vector<std::optional<bool>>(formula.flag_count())};
  for (size_t flag = 0; flag < formula.flag_count(); ++flag) {
    for (const bool value : {true, false}) {
      double highest = -kInfinity;
      for (size_t i = 0; i < table.size(); ++i) {
        if (((i >> flag & 1) != 0) != value) highest = std::isnan(table[i]) ? 0 : std::max(highest, table[i]);
      }
      const std::optional<KeyRange> range =
          highest <= silencing ? formula.keys_where(flag, value) : std::nullopt;
      if (!range) continue;
      limits.range = intersection(limits.range, *range);
      limits.inside[flag] = value;
      limits.highest_outside = std::max(limits.highest_outside, highest);
      ++limits.count;
      break;
    }
  }
  return limits;
}

bool is_known_zero(Tensor x) {
  const std::optional<TensorData> data = constant_value(*x.graph, x.id, Folding::Always);
  return data && is_filled_with(*x.graph, x.graph->add_constant(*data), 0);
}

int64_t extent_of(Tensor x, int64_t axis) { return x.dims()[axis].value(); }

// For each query, whether some head has no key in the range whose mask is above the level. The mask is the
// same for all queries.
Tensor sees_nothing(const Ranges& ranges, Tensor mask, double level, int64_t keys) {
  const Tensor is_low = ops::less_equal(mask, level);
  if (is_known_zero(is_low)) return ops::less_equal(ranges.ends, ranges.starts);
  const Tensor is_seen =
      ops::broadcast_to(ops::logical_not(ops::any(is_low, Ints{1, 2})), {extent_of(mask, 0), keys});
  const Tensor seen_before = ops::cumulative_sum(is_seen, 1, DType::Int32, true);
  return ops::less_equal(ops::take_along_axis(seen_before, ranges.ends),
                         ops::take_along_axis(seen_before, ranges.starts));
}

// A range gives zeros to a query that sees nothing. A mask may instead give it NaN, or, if it is finite,
// weight on the keys outside the range. To keep that, the keys are listed twice: with the mask that they have
// outside the range, and then with the one inside. Only such a blind query reaches into the first listing.
Ranges with_blind_rows(const Ranges& ranges, Tensor is_blind, const ops::Operand& blind_starts,
                       const ops::Operand& blind_ends, Tensor outside, Tensor inside, int64_t keys) {
  const ops::Extents shape{std::max(extent_of(outside, 0), extent_of(inside, 0)),
                           std::max(extent_of(outside, 1), extent_of(inside, 1)), 1, keys};
  return {ops::where(is_blind, blind_starts, ranges.starts + keys),
          ops::where(is_blind, blind_ends, ranges.ends + keys),
          ops::concat({ops::broadcast_to(outside, shape), ops::broadcast_to(inside, shape)}, 3), 2};
}

std::optional<Ranges> find_ranges(Graph& graph, const Node& attention) {
  const Tensor mask{&graph, before_narrowing(graph, attention.operand("mask"))};
  const MaskFormula formula(mask);
  const std::vector<double> table = formula.table();
  Limits limits = find_limits(formula, table, std::max(hiding_mask(mask.dtype()), kSilencingMask));
  const Tensor inside = formula.assuming(limits.inside);
  const bool has_rows = extent_of(inside, 2) > 1;
  // Even without a limit, a mask may turn out to be one row that is repeated.
  if (limits.count == 0 && has_rows == (graph.shape(attention.operand("mask"))[2] > 1)) return std::nullopt;

  const int64_t queries = graph.shape(attention.operands[0])[2];
  const int64_t keys = graph.shape(attention.operands[1])[2];
  const auto by_query = [&](const ops::Operand& positions) {
    const Tensor clamped = ops::with_rank(ops::clip(positions.to(graph, DType::Int64), 0, keys), 4);
    return ops::reshape(clamped, {extent_of(clamped, 0), extent_of(clamped, 2)});
  };
  const bool is_causal = attention.attrs.flag(Attr::Causal);
  const Tensor last_end =
      by_query(is_causal ? ops::along_axis(ops::iota(graph, queries), 2, 4) + 1 : ops::Operand(keys));
  Ranges ranges{by_query(limits.range.start ? *limits.range.start : ops::Operand(0)),
                limits.range.end ? ops::minimum(by_query(*limits.range.end), last_end) : last_end};
  if (has_rows || !is_known_zero(inside)) ranges.mask = inside;

  const double fill = limits.highest_outside;
  const bool gives_zeros = attention.attrs.flag(Attr::ZeroMaskedRows);
  if (fill == -kInfinity && gives_zeros) return ranges;
  if (has_rows) return std::nullopt;
  const Tensor is_blind = sees_nothing(ranges, inside, fill / 2, keys);
  if (is_known_zero(is_blind)) return ranges;

  // A blind query's mask is then one number throughout.
  const auto is_fill_or_seen = [&](double value) { return value == fill || value > fill / 2; };
  const bool is_flat = fill == -kInfinity ||
                       (!formula.has_addends() && std::all_of(table.begin(), table.end(), is_fill_or_seen));
  if (is_flat && extent_of(inside, 1) == 1) {
    const Tensor outside =
        ops::full(graph, ops::repeated(4, 1), fill == -kInfinity ? NAN : fill, mask.dtype());
    return with_blind_rows(ranges, is_blind, 0, fill == -kInfinity ? ops::Operand(1) : last_end, outside,
                           inside, keys);
  }
  // Otherwise it needs the keys past its end from the first listing, and the others from the second.
  if (fill == -kInfinity || limits.count > 1 || limits.range.start || is_causal) return std::nullopt;
  for (std::optional<bool>& value : limits.inside) {
    if (value) value = !*value;
  }
  Ranges wrapped = with_blind_rows(ranges, is_blind, ranges.ends, ranges.ends + keys,
                                   formula.assuming(limits.inside), inside, keys);
  if (Tensor& both = wrapped.mask.value(); !gives_zeros)
    both = ops::where(ops::equal(ops::max(both, Ints{3}, true), -kInfinity), NAN, both);
  return wrapped;
}

// `cached_attention` widens only the part of a half cache that it reads.
ValueId before_widening(const Graph& graph, ValueId cache) {
  const Node* cast = graph.producer(cache, Op::Cast);
  return cast && graph.dtype(cache) == DType::Float32 && is_half(graph.dtype(cast->operands[0]))
             ? cast->operands[0]
             : cache;
}

ValueId attend_over(Graph& graph, const Node& attention, const Ranges& ranges) {
  const Shape query = graph.shape(attention.operands[0]);
  const Tensor pages =
      ops::broadcast_to(ops::along_axis(ops::iota(graph, query[0]), 0, 2), {query[0], ranges.pages});
  const Tensor sinks = ops::full(graph, {query[1]}, -kInfinity, DType::Float32);
  ValueIds operands{attention.operands[0],
                    before_widening(graph, attention.operands[1]),
                    before_widening(graph, attention.operands[2]),
                    pages.id,
                    ranges.starts.id,
                    ranges.ends.id,
                    sinks.id};
  if (ranges.mask) operands.push_back(ranges.mask->id);
  return graph.add(Op::CachedAttention, operands,
                   {{Attr::Scale, attention.attrs.real(Attr::Scale)}, {Attr::Softcap, 0.0}});
}

}  // namespace

Graph masks_to_ranges(Graph graph, const HasFused& has_fused) {
  const auto is_candidate = [&](const Graph& owner, const Node& node) {
    if (node.op != Op::Attention || node.operand("mask") == kNoValue) return false;
    const Shape mask = owner.shape(node.operand("mask"));
    const Node* maker = owner.producer(node.operand("mask"));
    return maker && mask[3] > 1 && mask[2] * mask[3] >= kFewestMaskElements && has_fused(owner, node);
  };
  if (std::none_of(graph.nodes().begin(), graph.nodes().end(),
                   [&](const Node& node) { return is_candidate(graph, node); }))
    return graph;

  // The layers of a model share their mask.
  std::map<std::vector<int64_t>, std::optional<Ranges>> found;
  bool changed = false;
  const Graph result = rewrite(graph, [&](Graph& owner, const Node& node) {
    if (!is_candidate(owner, node)) return kNoValue;
    const auto [entry, is_new] =
        found.try_emplace({node.operand("mask"), owner.shape(node.operands[0])[2],
                           node.attrs.flag(Attr::Causal), node.attrs.flag(Attr::ZeroMaskedRows)});
    std::optional<Ranges>& ranges = entry->second;
    if (is_new) ranges = find_ranges(owner, node);
    if (!ranges) return kNoValue;
    const ValueId ranged = attend_over(owner, node, *ranges);
    if (!has_fused(owner, *owner.producer(ranged))) return kNoValue;
    changed = true;
    return ranged;
  });
  return changed ? simplify(result, Folding::Small) : std::move(graph);
}

}  // namespace mg

#include "passes/precision.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <unordered_set>

#include "base/element.h"
#include "ir/ops/ops.h"
#include "ir/rewrite.h"
#include "ir/safeguards.h"
#include "memory/weight_cache.h"

namespace mg {
namespace {

// Whether the node can take activations that fit a half, and give a result that does not.
bool leaves_range(const Graph& graph, const Node& node) {
  switch (node.op) {
    case Op::Multiply:
      return node.operands[0] == node.operands[1];
    case Op::Divide:
      return !graph.constant(node.operands[1]);
    case Op::Exp:
    case Op::Sinh:
    case Op::Cosh:
    case Op::Tan:
    case Op::Power:
    case Op::Bitcast:
    case Op::ReduceSum:
    case Op::ReduceProd:
    case Op::CumulativeSum:
    case Op::CumulativeProd:
    case Op::Fourier:
    case Op::Determinant:
      return true;
    default:
      return false;
  }
}

// Whether the result is small, however large the first operand is.
bool is_bounded(Op op) {
  return op == Op::Sin || op == Op::Cos || op == Op::Tanh || op == Op::Sigmoid || op == Op::Erf ||
         op == Op::Softmax || op == Op::LayerNorm || op == Op::RmsNorm;
}

bool is_comparison(Op op) {
  return op == Op::Equal || op == Op::NotEqual || op == Op::Less || op == Op::LessEqual;
}

// Nothing is gained by narrowing these: a threshold would move, or a whole tensor be converted for a part.
bool gains_nothing(Op op) {
  return is_comparison(op) || op == Op::Scatter || op == Op::UpdateSlice || op == Op::Recurrent;
}

// Whether each value is used by anything but products, looking through reshapes.
std::vector<bool> values_used_in_arithmetic(const Graph& graph) {
  std::vector<bool> used(graph.value_count());
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (is_product(node->op) || node->op == Op::Shape || (node->op == Op::Reshape && !used[node->result()]))
      continue;
    for (const ValueId operand : node->operands) used[operand] = true;
  }
  return used;
}

std::vector<bool> values_leading_to_products(const Graph& graph) {
  std::vector<bool> leads(graph.value_count());
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (info(node->op).kind == OpKind::Control || (!is_product(node->op) && !leads[node->result()])) continue;
    for (const ValueId operand : node->operands) leads[operand] = true;
  }
  return leads;
}

std::vector<bool> compared_values(const Graph& graph) {
  std::vector<bool> compared(graph.value_count());
  for (const Node& node : graph.nodes()) {
    for (const ValueId operand : node.operands)
      compared[operand] = compared[operand] || (is_comparison(node.op) && !graph.constant(operand));
  }
  return compared;
}

bool is_layer(Op op) { return op == Op::Linear || op == Op::Conv || op == Op::ConvTranspose; }

// It has to take the dtype of the queries, so it saturates if it does not fit.
bool is_attention_mask(const Node& node, size_t operand) { return node.op == Op::Attention && operand == 3; }

// Whether a mask is made from more than integers and scalars, and so may do more than hide keys.
bool may_be_graded(const Graph& graph, ValueId mask) {
  std::unordered_set<ValueId> seen;
  for (std::vector<ValueId> pending{mask}; !pending.empty();) {
    const ValueId value = pending.back();
    pending.pop_back();
    if (!is_float(graph.dtype(value)) || graph.scalar(value) || !seen.insert(value).second) continue;
    const Node* node = graph.producer(value);
    if (!node) return true;
    pending.insert(pending.end(), node->operands.begin(), node->operands.end());
  }
  return false;
}

// The four operands of a packed weight are used in float32, whatever the product's dtype.
bool is_of_packed_weight(const Node& node, size_t operand) {
  return node.op == Op::BlockLinear && operand >= 1 && operand <= 4;
}

// `cached_attention` takes any float dtype for all but its query, so a cache is never converted.
bool keeps_dtype(const Node& node, size_t operand) {
  return (node.op == Op::CachedAttention && operand > 0) || is_of_packed_weight(node, operand);
}

// The attention whose NaNs the node replaces, if any. Devices must see the two in one dtype.
ValueId repaired_attention(const Graph& graph, const Node& node) {
  const Node* test = node.op == Op::Select ? graph.producer(node.operands[0], Op::IsNan) : nullptr;
  const bool repairs =
      test && graph.producer(test->operands[0], Op::Attention) && !graph.constant(node.operands[1]);
  return repairs ? test->operands[0] : kNoValue;
}

// The size that a finite mask takes when the dtype cannot hold it. It still hides its key, while the largest
// would overflow as soon as a score was added to it.
double saturated_size(DType half) { return largest_finite(half) / 2; }

// Of the finite elements of a float32 constant that are not zero.
struct Sizes {
  float smallest = INFINITY;
  float largest = 0;
  bool are_whole = true;
  bool are_exact = true;  // in the half dtype; known only while they are whole
};

Sizes sizes_of(const TensorData& data, DType half) {
  Sizes sizes;
  const std::byte* elements = data.address();
  const int64_t count = data.count();
  // Sizes are ordered as their bits are, and this loop over them has no branch.
  constexpr auto kInfinite = std::bit_cast<int32_t>(INFINITY);
  const auto bits_at = [&](int64_t i) {
    int32_t bits = 0;
    std::memcpy(&bits, elements + i * sizeof bits, sizeof bits);
    bits &= INT32_MAX;
    return bits < kInfinite ? bits : 0;
  };
  int32_t smallest = kInfinite;
  int32_t largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int32_t bits = bits_at(i);
    smallest = std::min(smallest, bits == 0 ? kInfinite : bits);
    largest = std::max(largest, bits);
  }
  sizes.smallest = std::bit_cast<float>(smallest);
  sizes.largest = std::bit_cast<float>(largest);
  for (int64_t i = 0; i < count && sizes.are_whole; ++i) {
    const auto size = std::bit_cast<float>(bits_at(i));
    sizes.are_whole = size == std::floor(size);
    sizes.are_exact &= size == (half == DType::Float16 ? float(Float16(size)) : float(BFloat16(size)));
  }
  data.buffer->release_pages(data.offset, data.nbytes());
  return sizes;
}

// Whether a constant operand keeps its meaning as a half.
bool constant_fits(const Sizes& sizes, DType half, const Node& node, size_t operand) {
  constexpr float kSmallestNormal = 0x1p-14F;
  // Whole numbers are ids, positions or sizes.
  if (sizes.largest > largest_finite(half) || (sizes.are_whole && !sizes.are_exact)) return false;
  if (half != DType::Float16 || sizes.largest == 0) return true;
  const bool is_scale = node.op == Op::QuantizedLinear && operand == 2;
  if (is_scale || (node.op == Op::Divide && operand == 1)) return sizes.smallest >= kSmallestNormal;
  // An epsilon must not vanish, but a bias may.
  const bool is_bias = operand >= 2 && (is_product(node.op) || node.op == Op::LayerNorm);
  return is_bias || sizes.largest >= kSmallestNormal;
}

template <class Half>
void narrow_elements(const TensorData& source, const TensorData& target) {
  const auto limit = static_cast<float>(largest_finite(target.dtype));
  const auto saturated = static_cast<float>(saturated_size(target.dtype));
  for (int64_t i = 0, count = source.count(); i < count; ++i) {
    float value = 0;
    std::memcpy(&value, source.address() + i * sizeof(float), sizeof(float));
    const bool too_large = std::isfinite(value) && std::fabs(value) > limit;
    target.as<Half>()[i] = Half(too_large ? std::copysign(saturated, value) : value);
  }
}

// The value before a mark of `mark_exact_products`, if the node ends one.
ValueId marked_value(const Graph& graph, const Node& node) {
  const Node* start = node.op == Op::Bitcast ? graph.producer(node.operands[0], Op::Bitcast) : nullptr;
  return start && graph.type(start->operands[0]) == graph.type(node.result()) ? start->operands[0] : kNoValue;
}

// What a graph and its regions share, so that each constant is read and narrowed once.
class Constants {
 public:
  using Data = std::shared_ptr<const TensorData>;

  Constants(DType half, const IsKept& is_kept) : half(half), is_kept(is_kept) {}

  const Sizes& sizes(const Data& data) {
    if (!sizes_.contains(data)) sizes_[data] = sizes_of(*data, half);
    return sizes_[data];
  }

  const Data& narrowed(const Data& data) {
    Data& result = narrowed_[data];
    if (!result) {
      const auto recipe = [&] { return "narrow " + WeightCache::value_key(*data); };
      result = std::make_shared<TensorData>(derive_constant(half, data->shape, recipe, [&] {
        TensorData target = TensorData::allocate(half, data->shape);
        half == DType::Float16 ? narrow_elements<Float16>(*data, target)
                               : narrow_elements<BFloat16>(*data, target);
        data->buffer->release_pages(data->offset, data->nbytes());
        return target;
      }));
    }
    return result;
  }

  const DType half;
  const IsKept& is_kept;

 private:
  std::map<Data, Sizes> sizes_;
  std::map<Data, Data> narrowed_;
};

// Copies one graph or region, with halves where they are safe.
class Narrowing {
 public:
  Narrowing(const Graph& source, Exactness of_outputs, Constants& constants)
      : source_(source),
        constants_(constants),
        half_(constants.half),
        needs_(needed_exactness(source, of_outputs)),
        in_arithmetic_(values_used_in_arithmetic(source)),
        fits_(source.value_count()),
        keeps_digits_(constants.is_kept && half_ == DType::BFloat16),
        leads_to_product_(values_leading_to_products(source)),
        is_compared_(compared_values(source)),
        unrounded_(source.value_count(), kNoValue) {}

  Graph run() && {
    copier_.copy_inputs();
    for (const Node& node : source_.nodes()) {
      graph_.set_source(node.source);
      if (const ValueId marked = marked_value(source_, node); marked != kNoValue) {
        copier_.bind(node.result(), exact(marked));
      } else if (info(node.op).kind == OpKind::Control) {
        copy_in_float32(node);
      } else if (runs_in_half(node)) {
        shares_comparison(node) ? round_once(node) : copy_in_half(node);
      } else {
        copy_in_float32(node);
        fits_[node.result()] = result_fits(node);
      }
    }
    std::vector<NamedValue> outputs = source_.outputs();
    for (NamedValue& output : outputs) output.value = exact(output.value);
    graph_.set_outputs(std::move(outputs));
    graph_.remove_dead_code();
    return std::move(graph_);
  }

 private:
  bool is_narrowed(ValueId value) {
    const ValueId copy = copier_[value];
    return graph_.dtype(copy) != source_.dtype(value);
  }

  bool operand_fits(const Node& node, size_t index) {
    const ValueId operand = node.operands[index];
    if (source_.dtype(operand) != DType::Float32 || is_attention_mask(node, index) ||
        keeps_dtype(node, index))
      return true;
    const Constants::Data& data = source_.shared_constant(operand);
    return data ? constant_fits(constants_.sizes(data), half_, node, index) : fits_[operand];
  }

  bool operands_fit(const Node& node, size_t first = 0) {
    for (size_t i = first; i < node.operands.size(); ++i) {
      if (!operand_fits(node, i)) return false;
    }
    return true;
  }

  // Whether it is a sum with a float32 term that is more than a bias.
  bool has_wide_term(const Node& node) {
    return node.op == Op::Add && std::any_of(node.operands.begin(), node.operands.end(), [&](ValueId term) {
             const Dims& dims = source_.type(term).dims;
             return !is_narrowed(term) && std::ssize(dims) - std::count(dims.begin(), dims.end(), Dim(1)) > 1;
           });
  }

  bool runs_in_half(const Node& node) {
    if (const ValueId attention = repaired_attention(source_, node); attention != kNoValue)
      return is_narrowed(attention);
    const Exactness need = exactness_of(node, needs_);
    if (is_product(node.op)) {
      if (need == Exactness::WithProduct || source_.dtype(node.result()) != DType::Float32) return false;
      // Whatever a product takes is a weight or an activation, unless its values show otherwise.
      for (size_t i = 0; i < node.operands.size(); ++i) {
        if (source_.constant(node.operands[i]) && !operand_fits(node, i)) return false;
      }
      return true;
    }
    if (keeps_digits_ && (!leads_to_product_[node.result()] || has_wide_term(node))) return false;
    // A mean is in range, but a difference from it may cancel all the digits of a half.
    if (node.op == Op::ReduceMean && in_arithmetic_[node.result()]) return false;
    return need == Exactness::None && !leaves_range(source_, node) && !gains_nothing(node.op) &&
           std::any_of(node.operands.begin(), node.operands.end(),
                       [&](ValueId x) { return is_narrowed(x); }) &&
           operands_fit(node);
  }

  // Of a node that stays in float32.
  bool result_fits(const Node& node) {
    if (node.op == Op::ReduceMean) return false;
    if (node.op == Op::Cast) return source_.dtype(node.operands[0]) == DType::Bool;
    return !is_product(node.op) && !leaves_range(source_, node) &&
           operands_fit(node, is_bounded(node.op) ? 1 : 0);
  }

  void copy_in_float32(const Node& node) {
    ValueIds operands;
    for (const ValueId operand : node.operands) operands.push_back(exact(operand));
    std::vector<GraphPtr> regions;
    for (const GraphPtr& region : node.regions)
      regions.push_back(
          std::make_shared<Graph>(Narrowing(*region, exactness_of(node, needs_), constants_).run()));
    const Node& copy = graph_.add_node(node.op, operands, node.attrs, std::move(regions));
    for (size_t i = 0; i < node.results.size(); ++i) copier_.bind(node.results[i], copy.results[i]);
  }

  // A comparison takes its operand as float32, so the arithmetic around it, as in a leaky ReLU, may as well.
  bool shares_comparison(const Node& node) const {
    return keeps_digits_ && (node.op == Op::Multiply || node.op == Op::Select) &&
           std::any_of(node.operands.begin(), node.operands.end(),
                       [&](ValueId x) { return is_compared_[x]; });
  }

  void round_once(const Node& node) {
    copy_in_float32(node);
    unrounded_[node.result()] = copier_[node.result()];
    copier_.bind(node.result(), narrow(copier_[node.result()]));
    fits_[node.result()] = true;
  }

  bool is_narrowed_by_device(const Node& node, size_t operand) const {
    const bool is_weight = operand == 1 && is_layer(node.op);
    const TensorData* weight = is_weight ? source_.constant(node.operands[1]) : nullptr;
    return weight && constants_.is_kept && constants_.is_kept(*weight);
  }

  void copy_in_half(const Node& node) {
    // Any vector that is added to a linear layer has been fused as its bias, be it a mask or a list of ids.
    const size_t last = node.operands.size() - 1;
    const bool is_linear =
        node.op == Op::Linear || node.op == Op::QuantizedLinear || node.op == Op::BlockLinear;
    const bool has_bias = (is_linear || is_layer(node.op)) && node.operand("bias") != kNoValue;
    const bool bias_overflows = is_linear && has_bias && !operand_fits(node, last);
    const bool parts_with_bias = bias_overflows || (has_bias && keeps_digits_);
    ValueIds operands;
    for (size_t i = 0; i < (parts_with_bias ? last : last + 1); ++i) {
      const ValueId copy = copier_[node.operands[i]];
      const bool narrows = source_.dtype(node.operands[i]) == DType::Float32 && !keeps_dtype(node, i);
      if (narrows && is_narrowed_by_device(node, i)) {
        operands.push_back(graph_.add(Op::Cast, {copy}, {{Attr::DType, half_}}));
        continue;
      }
      operands.push_back(!narrows ? copy : narrow(is_attention_mask(node, i) ? fitted_mask(node) : copy));
    }
    ValueId result = graph_.add(node.op, operands, node.attrs);
    if (parts_with_bias) {
      ops::Tensor bias{&graph_, exact(node.operands[last])};
      if (!is_linear) {
        ops::Extents column(source_.rank(node.result()) - 1, 1);
        column[0] = -1;
        bias = ops::reshape(bias, column);
      }
      result = graph_.add(Op::Add, {widen(result), bias.id});
      if (!bias_overflows) result = narrow(unrounded_[node.result()] = result);
    }
    copier_.bind(node.result(), result);
    fits_[node.result()] = !bias_overflows;
  }

  ValueId widen(ValueId value) { return graph_.add(Op::Cast, {value}, {{Attr::DType, DType::Float32}}); }
  ValueId exact(ValueId value) {
    if (unrounded_[value] != kNoValue) return unrounded_[value];
    return is_narrowed(value) ? widen(copier_[value]) : copier_[value];
  }

  ValueId narrow(ValueId value) {
    if (graph_.dtype(value) == half_) return value;
    if (const std::shared_ptr<const TensorData>& data = graph_.shared_constant(value))
      return graph_.add_constant(constants_.narrowed(data));
    return graph_.add(Op::Cast, {value}, {{Attr::DType, half_}});
  }

  // A computed mask, brought into the half's range. A constant one saturates as it is narrowed.
  ValueId fitted_mask(const Node& attention) {
    ops::Tensor mask{&graph_, copier_[attention.operands[3]]};
    if (mask.dtype() == half_ || graph_.constant(mask.id)) return mask.id;
    if (!attention.attrs.flag(Attr::Causal) && may_be_graded(source_, attention.operands[3])) {
      // A bias that grows with the position, as ALiBi's does, would lose its digits. A softmax ignores a
      // shift, so each row's highest entry moves to zero.
      const ops::Tensor highest = ops::reduce(Op::ReduceMax, mask, Ints{3}, true);
      mask = mask - ops::where(ops::hides(highest), 0, highest);
    }
    const ops::Tensor too_large =
        ops::logical_and(ops::greater(ops::abs(mask), largest_finite(half_)), ops::isfinite(mask));
    return ops::where(too_large, ops::sign(mask) * saturated_size(half_), mask).id;
  }

  const Graph& source_;
  Constants& constants_;
  DType half_;
  std::vector<Exactness> needs_;
  std::vector<bool> in_arithmetic_;
  // Whether a computed value is known to be an activation of ordinary size. An input may hold anything.
  std::vector<bool> fits_;
  bool keeps_digits_;
  std::vector<bool> leads_to_product_;
  std::vector<bool> is_compared_;
  ValueIds unrounded_;  // the float32 form that a half was rounded from, if there is one
  Graph graph_;
  GraphCopier copier_{source_, graph_};
};

}  // namespace

// Undoes `fitted_mask`.
ValueId before_narrowing(const Graph& graph, ValueId mask) {
  const auto operand = [&](ValueId value, Op op, size_t index) {
    const Node* node = value == kNoValue ? nullptr : graph.producer(value, op);
    return node ? node->operands[index] : kNoValue;
  };
  const ValueId saturated = operand(mask, Op::Cast, 0);
  const ValueId shifted = operand(saturated, Op::Select, 2);
  const ValueId is_large = operand(operand(saturated, Op::Select, 0), Op::And, 0);
  if (shifted == kNoValue || operand(operand(is_large, Op::Less, 1), Op::Abs, 0) != shifted ||
      operand(operand(operand(saturated, Op::Select, 1), Op::Multiply, 0), Op::Sign, 0) != shifted ||
      graph.scalar(operand(is_large, Op::Less, 0)) != largest_finite(graph.dtype(mask)))
    return mask;
  const ValueId original = operand(shifted, Op::Subtract, 0);
  const ValueId shift = operand(shifted, Op::Subtract, 1);
  const bool is_shifted = original != kNoValue &&
                          operand(operand(shift, Op::Select, 2), Op::ReduceMax, 0) == original &&
                          graph.rank(shift) == 4 && graph.type(shift).dims.back() == Dim(1);
  return is_shifted ? original : shifted;
}

Graph lower_precision(const Graph& graph, DType half) {
  return lower_precision_for_host(graph, half, nullptr);
}

Graph lower_precision_for_host(const Graph& graph, DType half, const IsKept& is_kept) {
  Constants constants(half, is_kept);
  return Narrowing(graph, Exactness::None, constants).run();
}

}  // namespace mg

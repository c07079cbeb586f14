#include "passes/precision.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "base/element.h"
#include "ir/rewrite.h"
#include "memory/weight_cache.h"

namespace mg {
namespace {

enum class Policy : uint8_t { Half, Follow, Exact };

Policy policy_of(const Node& node) {
  switch (node.op) {
    case Op::MatMul:
    case Op::Linear:
    case Op::Conv:
    case Op::ConvTranspose:
    case Op::Attention:
    case Op::QuantizedLinear:
      return Policy::Half;
    case Op::Multiply:
      return node.operands[0] == node.operands[1] ? Policy::Exact : Policy::Follow;
    case Op::Exp:
    case Op::Sinh:
    case Op::Cosh:
    case Op::Power:
    case Op::Bitcast:
    case Op::ReduceSum:
    case Op::ReduceProd:
    case Op::CumulativeSum:
    case Op::CumulativeProd:
    case Op::Scatter:
    case Op::UpdateSlice:
      return Policy::Exact;  // the last two would convert a whole tensor to change a part
    default:
      return info(node.op).kind == OpKind::Control ? Policy::Exact : Policy::Follow;
  }
}

// Where a mask such as `finfo.min` meets the data.
bool may_be_mask(const Node& node, size_t operand) {
  switch (node.op) {
    case Op::Add:
    case Op::Subtract:
    case Op::Select:
      return true;
    case Op::Attention:
      return operand == 3;
    // An added vector has been fused as the bias.
    case Op::Linear:
    case Op::LayerNorm:
      return operand == 2;
    case Op::QuantizedLinear:
      return operand == 4;
    default:
      return false;
  }
}

// What replaces the NaNs of an attention is no mask, and guarding it would hide the pair from devices.
bool repairs_attention(const Graph& graph, const Node& node) {
  const Node* test = node.op == Op::Select ? graph.producer(node.operands[0], Op::IsNan) : nullptr;
  return test && graph.producer(test->operands[0], Op::Attention) && !graph.constant(node.operands[1]);
}

// The size that a finite value takes when the dtype cannot hold it. The largest would overflow as soon as a
// score was added to it.
double saturated_size(DType half) { return largest_finite(half) / 2; }

// Whether float16 would spoil a constant operand: an epsilon or a divisor would vanish, and anything large
// but a mask would saturate.
bool needs_range(const TensorData& data, const Node& node, size_t operand) {
  constexpr double kSmallestNormal = 0x1p-14;
  constexpr double kSmallestMask = 1e9;
  const bool divides = operand == 1 && (node.op == Op::Divide || node.op == Op::Modulo);
  // A norm's bias of next to nothing is no epsilon.
  const bool may_vanish = node.op == Op::LayerNorm && operand == 2;
  double largest = 0;
  for (int64_t offset = 0; offset < data.nbytes(); offset += sizeof(float)) {
    const double size = std::fabs(load_double(DType::Float32, data.address() + offset));
    if (!std::isfinite(size) || (size >= kSmallestMask && may_be_mask(node, operand))) continue;
    if (size > largest_finite(DType::Float16) || (divides && size != 0 && size < kSmallestNormal))
      return true;
    largest = std::max(largest, size);
  }
  return !may_vanish && largest != 0 && largest < kSmallestNormal;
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

class Narrowing {
 public:
  explicit Narrowing(DType half) : half_(half) {}

  Graph run(const Graph& source) {
    Graph graph;
    GraphCopier copier(source, graph);
    copier.copy_inputs();
    const auto exact = [&](ValueId value) {
      const ValueId copy = copier[value];
      return graph.dtype(copy) == source.dtype(value)
                 ? copy
                 : graph.add(Op::Cast, {copy}, {{Attr::DType, DType::Float32}});
    };
    for (const Node& node : source.nodes()) {
      graph.set_source(node.source);
      const bool in_half = runs_in_half(source, graph, copier, node);
      ValueIds operands;
      for (const ValueId operand : node.operands) {
        const bool narrows = in_half && source.dtype(operand) == DType::Float32;
        const bool saturates = may_be_mask(node, operands.size()) && !repairs_attention(source, node);
        operands.push_back(narrows ? narrow(graph, copier[operand], saturates) : exact(operand));
      }
      std::vector<GraphPtr> regions;
      for (const GraphPtr& region : node.regions) regions.push_back(std::make_shared<Graph>(run(*region)));
      const Node& copy = graph.add_node(node.op, operands, node.attrs, std::move(regions));
      for (size_t i = 0; i < node.results.size(); ++i) copier.bind(node.results[i], copy.results[i]);
    }
    std::vector<NamedValue> outputs = source.outputs();
    for (NamedValue& output : outputs) output.value = exact(output.value);
    graph.set_outputs(std::move(outputs));
    graph.remove_dead_code();
    return graph;
  }

 private:
  bool runs_in_half(const Graph& source, const Graph& graph, GraphCopier& copier, const Node& node) const {
    if (const Policy policy = policy_of(node); policy != Policy::Follow) return policy == Policy::Half;
    const auto is_narrowed = [&](ValueId operand) {
      return source.dtype(operand) == DType::Float32 && graph.dtype(copier[operand]) == half_;
    };
    if (std::none_of(node.operands.begin(), node.operands.end(), is_narrowed)) return false;
    for (size_t i = 0; half_ == DType::Float16 && i < node.operands.size(); ++i) {
      const TensorData* data = source.constant(node.operands[i]);
      if (data && data->dtype == DType::Float32 && needs_range(*data, node, i)) return false;
    }
    return true;
  }

  ValueId narrow(Graph& graph, ValueId value, bool saturate) {
    if (graph.dtype(value) == half_) return value;
    if (const std::shared_ptr<const TensorData>& data = graph.shared_constant(value))
      return graph.add_constant(narrow(data));
    if (saturate) {
      const auto number = [&](double scalar) { return graph.add_scalar(DType::Float32, scalar); };
      const ValueId size = graph.add(Op::Abs, {value});
      const ValueId too_large =
          graph.add(Op::And, {graph.add(Op::Less, {number(largest_finite(half_)), size}),
                              graph.add(Op::Less, {size, number(INFINITY)})});
      const ValueId saturated =
          graph.add(Op::Multiply, {graph.add(Op::Sign, {value}), number(saturated_size(half_))});
      value = graph.add(Op::Select, {too_large, saturated, value});
    }
    return graph.add(Op::Cast, {value}, {{Attr::DType, half_}});
  }

  const std::shared_ptr<const TensorData>& narrow(const std::shared_ptr<const TensorData>& data) {
    std::shared_ptr<const TensorData>& narrowed = constants_[data];
    if (!narrowed) {
      const auto recipe = [&] { return "narrow " + WeightCache::value_key(*data); };
      narrowed = std::make_shared<TensorData>(derive_constant(half_, data->shape, recipe, [&] {
        TensorData target = TensorData::allocate(half_, data->shape);
        half_ == DType::Float16 ? narrow_elements<Float16>(*data, target)
                                : narrow_elements<BFloat16>(*data, target);
        data->buffer->release_pages(data->offset, data->nbytes());
        return target;
      }));
    }
    return narrowed;
  }

  DType half_;
  std::map<std::shared_ptr<const TensorData>, std::shared_ptr<const TensorData>> constants_;
};

}  // namespace

Graph lower_precision(const Graph& graph, DType half) { return Narrowing(half).run(graph); }

}  // namespace mg

// One product for the layers that read the same activations, as query, key and value do.
#include <map>
#include <tuple>

#include "base/error.h"
#include "ir/rewrite.h"
#include "memory/copy.h"
#include "memory/weight_cache.h"
#include "metal/workarounds/rules.h"
#include "metal/workarounds/workarounds.h"

namespace mg::metal {
namespace {

// The joined weight is a copy. Larger products fill the GPU by themselves, so their weights stay in the file.
constexpr int64_t kMaxJoinedBytes = int64_t{16} << 20;
// How far back an operand such as `scale * column_scales` is followed.
constexpr int kMaxOperandDepth = 2;

using Layers = std::vector<const Node*>;

// A constant with one number for each column, or one for them all.
const TensorData* per_column(const Graph& graph, ValueId x) {
  if (graph.rank(x) > 1) return nullptr;
  const Node* broadcast = graph.producer(x, Op::Broadcast);
  return graph.constant(broadcast ? broadcast->operands[0] : x);
}

// A bias, or a weight's zero points. May be absent.
ValueId column_operand(const Node& layer) {
  return layer.operand(layer.op == Op::Linear ? "bias" : "weight_zero_point");
}

bool is_transposed(const Node& layer) { return layer.op == Op::Linear && layer.attrs.flag(Attr::Transposed); }

// The groups, by the result of their first layer.
std::map<ValueId, Layers> find_groups(const Graph& graph) {
  std::map<std::tuple<ValueId, ValueId, DType, bool>, Layers> alike;
  for (const Node& node : graph.nodes()) {
    if ((node.op != Op::Linear && node.op != Op::IntegerLinear) || !graph.constant(node.operands[1]))
      continue;
    if (column_operand(node) != kNoValue && !per_column(graph, column_operand(node))) continue;
    const ValueId zero_point = node.op == Op::Linear ? kNoValue : node.operand("x_zero_point");
    alike[{node.operands[0], zero_point, graph.dtype(node.operands[1]), is_transposed(node)}].push_back(
        &node);
  }
  std::map<ValueId, Layers> groups;
  for (const auto& [key, layers] : alike) {
    int64_t bytes = 0;
    int64_t results = 0;
    for (const Node* layer : layers) {
      bytes += graph.constant(layer->operands[1])->nbytes();
      results += element_count(graph.shape(layer->result()));
    }
    if (layers.size() > 1 && bytes <= kMaxJoinedBytes && fits_array(results, DType::Float32))
      groups[layers[0]->result()] = layers;
  }
  return groups;
}

class Merger {
 public:
  explicit Merger(const Graph& source)
      : source_(source), copier_(source, target_), uses_(use_counts(source)), user_(source.value_count()) {
    for (const Node& node : source.nodes()) {
      for (const ValueId operand : node.operands) user_[operand] = &node;
    }
  }

  Graph run(const std::map<ValueId, Layers>& groups) && {
    copier_.copy_inputs();
    for (const Node& node : source_.nodes()) {
      if (const auto group = groups.find(node.result()); group != groups.end()) merge(group->second);
      if (!copier_.is_bound(node.result())) copier_.copy(node);
    }
    copier_.copy_outputs();
    target_.remove_dead_code();
    return std::move(target_);
  }

 private:
  void merge(const Layers& layers) {
    target_.set_source(layers[0]->source);
    ends_.clear();
    widths_.clear();
    for (const Node* layer : layers) {
      ends_.push_back(layer->result());
      widths_.push_back(source_.shape(layer->result()).back());
    }
    joined_ = add_product(layers);
    while (join_next_ops()) {
    }
    int64_t begin = 0;
    for (size_t i = 0; i < ends_.size(); begin += widths_[i++]) {
      copier_.bind(
          ends_[i],
          Rewriter(target_, {}).slice(joined_, target_.rank(joined_) - 1, begin, begin + widths_[i]));
    }
  }

  ValueId add_product(const Layers& layers) {
    const Node& first = *layers[0];
    std::vector<TensorData> weights;
    std::vector<TensorData> columns;
    bool has_columns = false;
    for (const Node* layer : layers) {
      weights.push_back(*source_.constant(layer->operands[1]));
      const ValueId given = column_operand(*layer);
      has_columns |= given != kNoValue;
      columns.push_back(given != kNoValue
                            ? *per_column(source_, given)
                            : *target_.constant(target_.add_scalar(source_.dtype(layer->result()), 0)));
    }
    ValueIds operands{copier_[first.operands[0]], join_constants(weights, is_transposed(first) ? 0 : 1)};
    if (first.op == Op::IntegerLinear) operands.push_back(copier_[first.operand("x_zero_point")]);
    if (has_columns) operands.push_back(join_constants(columns, 0));
    return target_.add(first.op, operands, first.attrs);
  }

  // Takes in an elementwise op that follows every part, such as the scaling of integer sums.
  bool join_next_ops() {
    ValueIds next;
    for (const ValueId end : ends_) {
      const Node* user = user_[end];
      if (uses_[end] != 1 || !user || source_.shape(user->result()) != source_.shape(end)) return false;
      next.push_back(user->result());
    }
    const ValueId joined = join_ops(next, kMaxOperandDepth);
    if (joined == kNoValue) return false;
    ends_ = next;
    joined_ = joined;
    return true;
  }

  // These two give the parts side by side, or `kNoValue`.
  ValueId join_ops(const ValueIds& parts, int depth) {
    const Node* first = source_.producer(parts[0]);
    if (!first || depth == 0 || info(first->op).kind != OpKind::Elementwise) return kNoValue;
    ValueIds operands;
    for (size_t i = 0; i < first->operands.size(); ++i) {
      ValueIds same_place;
      for (const ValueId part : parts) {
        const Node* node = source_.producer(part, first->op);
        if (!node || node->attrs != first->attrs) return kNoValue;
        if (source_.dtype(node->operands[i]) != source_.dtype(first->operands[i])) return kNoValue;
        same_place.push_back(node->operands[i]);
      }
      operands.push_back(join_operands(same_place, depth - 1));
      if (operands.back() == kNoValue) return kNoValue;
    }
    return target_.add(first->op, operands, first->attrs);
  }

  ValueId join_operands(const ValueIds& parts, int depth) {
    if (parts == ends_) return joined_;
    const ValueId first = parts[0];
    const bool is_shared = std::all_of(parts.begin(), parts.end(), [&](ValueId x) { return x == first; });
    if (is_shared && (source_.rank(first) == 0 || source_.shape(first).back() == 1))
      return source_.constant(first) || copier_.is_bound(first) ? copier_[first] : kNoValue;
    std::vector<TensorData> constants;
    for (const ValueId part : parts) {
      if (const TensorData* constant = per_column(source_, part)) constants.push_back(*constant);
    }
    return constants.size() == parts.size() ? join_constants(constants, 0) : join_ops(parts, depth);
  }

  // Matrices along an axis, or vectors, of which one of a single number is repeated.
  ValueId join_constants(const std::vector<TensorData>& parts, size_t axis) {
    Shape shape = parts[0].shape;
    if (shape.empty()) shape.push_back(0);
    shape[axis] = 0;
    for (const int64_t width : widths_) shape[axis] += width;
    const auto recipe = [&] {
      std::string text = str("joined along ", axis, widths_);
      for (const TensorData& part : parts) text += ' ' + WeightCache::value_key(part);
      return text;
    };
    return target_.add_constant(derive_constant(parts[0].dtype, shape, recipe, [&] {
      TensorData whole = TensorData::allocate(parts[0].dtype, shape);
      TensorData place = whole;
      for (size_t i = 0; i < parts.size(); ++i) {
        place.shape[axis] = widths_[i];
        TensorData part = parts[i];
        if (part.shape != place.shape) {
          part.shape = place.shape;
          part.strides = {0};
        }
        copy_elements(part, place);
        place.offset += widths_[i] * place.strides[axis];
      }
      return whole;
    }));
  }

  const Graph& source_;
  Graph target_;
  GraphCopier copier_;
  std::vector<uint32_t> uses_;
  std::vector<const Node*> user_;  // the last of each value
  // Of the group at hand: how far each part has come, their widths, and all of them side by side.
  ValueIds ends_;
  Ints widths_;
  ValueId joined_ = kNoValue;
};

}  // namespace

Graph merge_products(const Graph& graph) { return Merger(graph).run(find_groups(graph)); }

}  // namespace mg::metal

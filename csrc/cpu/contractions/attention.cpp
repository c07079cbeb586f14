#include "cpu/linalg/attention.h"

#include "cpu/contractions/contractions.h"
#include "cpu/steps/steps.h"
#include "ir/safeguards.h"
#include "passes/nan_repair.h"

namespace mg::cpu {
namespace {

template <class T>
Heads<T> heads_of(const View& view) {
  const auto stride = [&](size_t axis, int64_t if_unit) {
    return view.shape[axis] == 1 ? if_unit : view.strides[axis];
  };
  return {nullptr, stride(0, 0), stride(1, 0), stride(2, view.has_dense_rows() ? 0 : 1), stride(3, 1)};
}

// Keys and values may have either of their last two axes innermost.
View read_keys(Planner& planner, ValueId value) {
  const View view = planner.read(value);
  return converted(planner, view.strides[2] == 1 ? view : planner.read_rows(value), DType::Float32);
}

View read_mask(Planner& planner, ValueId value, int64_t keys) {
  const View mask = converted(planner, planner.read(value), DType::Float32);
  if (mask.shape[3] == keys && mask.has_dense_rows()) return mask;
  const Shape shape{mask.shape[0], mask.shape[1], mask.shape[2], keys};
  View rows = planner.temporary(DType::Float32, shape, row_major(4));
  emit_copy(planner, mask.broadcast(shape), rows);
  return rows;
}

}  // namespace

void plan_attention(Planner& planner, const Node& node) {
  const View query = converted(planner, planner.read_rows(node.operands[0]), DType::Float32);
  const View key = read_keys(planner, node.operands[1]);
  const View value = read_keys(planner, node.operands[2]);
  const bool has_mask = node.operands.size() > 3;
  const View mask = has_mask ? read_mask(planner, node.operands[3], key.shape[2]) : View{};
  const std::vector<const Node*> repair = find_nan_repair(planner.graph(), node, [&](ValueId used) {
    return planner.is_output(used) ? std::span<const Node* const>() : planner.users(used);
  });
  for (const Node* absorbed : repair) planner.absorb(*absorbed);
  const View result = planner.write_rows((repair.empty() ? node : *repair[0]).result());
  const View sums = result.dtype == DType::Float32
                        ? result
                        : planner.temporary(DType::Float32, result.shape, result.order());

  const Attention layout{.batch = query.shape[0],
                         .heads = query.shape[1],
                         .key_heads = key.shape[1],
                         .queries = query.shape[2],
                         .keys = key.shape[2],
                         .features = query.shape[3],
                         .value_features = value.shape[3],
                         .scale = static_cast<float>(node.attrs.real(Attr::Scale)),
                         .causal = node.attrs.flag(Attr::Causal),
                         .zero_masked_rows = node.attrs.flag(Attr::ZeroMaskedRows),
                         .query = heads_of<const float>(query),
                         .key = heads_of<const float>(key),
                         .value = heads_of<const float>(value),
                         .mask = has_mask ? heads_of<const float>(mask) : Heads<const float>{},
                         .result = heads_of<float>(sums),
                         .zero_nan_rows = !repair.empty(),
                         .hidden = static_cast<float>(hiding_mask(result.dtype))};
  planner.emit("attention", [layout, query = query.ref, key = key.ref, value = value.ref, mask = mask.ref,
                             sums = sums.ref](const Frame& frame) {
    Attention attention = layout;
    attention.query.data = frame.at<float>(query);
    attention.key.data = frame.at<float>(key);
    attention.value.data = frame.at<float>(value);
    attention.mask.data = frame.at<float>(mask);
    attention.result.data = frame.at<float>(sums);
    attend(attention, frame.threads);
  });
  if (result.dtype != DType::Float32) emit_cast(planner, sums, result);
}

}  // namespace mg::cpu

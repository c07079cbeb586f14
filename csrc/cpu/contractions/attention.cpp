#include "cpu/linalg/attention.h"

#include "cpu/contractions/contractions.h"
#include "cpu/element_functions.h"
#include "cpu/steps/steps.h"
#include "ir/safeguards.h"
#include "passes/nan_repair.h"

namespace mg::cpu {
namespace {

template <class T>
Heads<T> heads_of(const View& view) {
  const auto stride = [&](size_t axis, int64_t if_unit) {
    const int64_t elements = view.shape[axis] == 1 ? if_unit : view.strides[axis];
    return elements * (itemsize(view.dtype) / int64_t{sizeof(T)});
  };
  return {nullptr, stride(0, 0), stride(1, 0), stride(2, view.has_dense_rows() ? 0 : 1), stride(3, 1)};
}

Pages pages_of(const View& view) {
  return {heads_of<const std::byte>(view), itemsize(view.dtype),
          view.dtype == DType::Float32 ? nullptr : cast_kernels().find(view.dtype, DType::Float32)};
}

// Keys and values may have either of their last two axes innermost.
View read_keys(Planner& planner, ValueId value) {
  View view = planner.read(value);
  return view.strides[2] == 1 ? view : planner.read_rows(value);
}

View read_mask(Planner& planner, ValueId value, int64_t keys) {
  const View mask = converted(planner, planner.read(value), DType::Float32);
  if (mask.shape[3] == keys && mask.has_dense_rows()) return mask;
  const Shape shape{mask.shape[0], mask.shape[1], mask.shape[2], keys};
  View rows = planner.temporary(DType::Float32, shape, row_major(4));
  emit_copy(planner, mask.broadcast(shape), rows);
  return rows;
}

// The operands that only `cached_attention` has. For `attention` they resolve to null.
struct CacheOperands {
  Ref pages;
  Ref starts;
  Ref ends;
  Ref sinks;
};

CacheOperands read_cache_operands(Planner& planner, const Node& node, Attention& layout) {
  const auto read_integers = [&](std::string_view name, int64_t columns, PerSequence& strides) {
    const View view = planner.read(node.operand(name)).broadcast({layout.batch, columns});
    strides = {nullptr, view.stride(0), view.stride(1)};
    return view.ref;
  };
  const int64_t page_count = planner.graph().shape(node.operand("pages"))[1];
  layout.page_size = layout.keys;
  layout.keys *= page_count;
  layout.softcap = static_cast<float>(node.attrs.real(Attr::Softcap));
  return {read_integers("pages", page_count, layout.page_table),
          read_integers("starts", layout.queries, layout.starts),
          read_integers("ends", layout.queries, layout.ends),
          converted(planner, planner.read_dense(node.operand("sinks")), DType::Float32).ref};
}

}  // namespace

void plan_attention(Planner& planner, const Node& node) {
  const bool is_cached = node.op == Op::CachedAttention;
  const View query = converted(planner, planner.read_rows(node.operands[0]), DType::Float32);
  const View key = read_keys(planner, node.operands[1]);
  const View value = read_keys(planner, node.operands[2]);
  Attention layout{.batch = query.shape[0],
                   .heads = query.shape[1],
                   .key_heads = key.shape[1],
                   .queries = query.shape[2],
                   .keys = key.shape[2],
                   .features = query.shape[3],
                   .value_features = value.shape[3],
                   .scale = static_cast<float>(node.attrs.real(Attr::Scale)),
                   .causal = !is_cached && node.attrs.flag(Attr::Causal),
                   .zero_masked_rows = is_cached || node.attrs.flag(Attr::ZeroMaskedRows),
                   .query = heads_of<const float>(query),
                   .key = pages_of(key),
                   .value = pages_of(value)};
  const CacheOperands cache = is_cached ? read_cache_operands(planner, node, layout) : CacheOperands{};
  View mask;
  if (const ValueId given = node.operand("mask"); given != kNoValue) {
    mask = read_mask(planner, given, layout.keys);
    layout.mask = heads_of<const float>(mask);
    layout.hidden = static_cast<float>(hiding_mask(planner.graph().dtype(given)));
  }
  const std::vector<const Node*> repair = find_nan_repair(planner.graph(), node, [&](ValueId used) {
    return planner.is_output(used) ? std::span<const Node* const>() : planner.users(used);
  });
  for (const Node* absorbed : repair) planner.absorb(*absorbed);
  layout.zero_nan_rows = !repair.empty();
  const View result = planner.write_rows((repair.empty() ? node : *repair[0]).result());
  const View sums = result.dtype == DType::Float32
                        ? result
                        : planner.temporary(DType::Float32, result.shape, result.order());
  layout.result = heads_of<float>(sums);

  planner.emit(std::string(info(node.op).name),
               [layout, cache, query = query.ref, key = key.ref, value = value.ref, mask = mask.ref,
                sums = sums.ref](const Frame& frame) {
                 Attention attention = layout;
                 attention.query.data = frame.at<float>(query);
                 attention.key.data = frame.at(key);
                 attention.value.data = frame.at(value);
                 attention.mask.data = frame.at<float>(mask);
                 attention.result.data = frame.at<float>(sums);
                 attention.page_table.data = frame.at<int64_t>(cache.pages);
                 attention.starts.data = frame.at<int64_t>(cache.starts);
                 attention.ends.data = frame.at<int64_t>(cache.ends);
                 attention.sinks = frame.at<float>(cache.sinks);
                 attend(attention, frame.threads);
               });
  if (result.dtype != DType::Float32) emit_cast(planner, sums, result);
}

}  // namespace mg::cpu

#include "cpu/linalg/attention.h"

#include "cpu/contractions/contractions.h"
#include "cpu/element_functions.h"
#include "cpu/narrow/convolution.h"
#include "cpu/narrow/head.h"
#include "cpu/steps/steps.h"
#include "ir/safeguards.h"
#include "passes/attention/nan_repair.h"

namespace mg::cpu {
namespace {

// Packing the keys as halves pays only if this many queries use them.
constexpr int64_t kFewestNarrowQueries = 8;

template <class T>
Heads<T> heads_of(const View& view) {
  const auto stride = [&](size_t axis, int64_t if_unit) {
    const int64_t elements = view.shape[axis] == 1 ? if_unit : view.strides[axis];
    return elements * (itemsize(view.dtype) / int64_t{sizeof(T)});
  };
  return {nullptr, stride(0, 0), stride(1, 0), stride(2, view.has_dense_rows() ? 0 : 1), stride(3, 1)};
}

Pages pages_of(const View& view, DType working) {
  return {heads_of<const std::byte>(view), itemsize(view.dtype),
          view.dtype == working ? nullptr : cast_kernels().find(view.dtype, working), view.dtype};
}

// In float32, keys and values may have either of their last two axes innermost.
View read_keys(Planner& planner, ValueId value, DType working) {
  View view = planner.read(value);
  return view.strides[2] == 1 && working == DType::Float32 ? view : planner.read_rows(value);
}

View read_mask(Planner& planner, ValueId value, int64_t keys, DType working) {
  const View mask = converted(planner, planner.read(value), working);
  if (mask.shape[3] == keys && mask.has_dense_rows()) return mask;
  const Shape shape{mask.shape[0], mask.shape[1], mask.shape[2], keys};
  View rows = planner.temporary(working, shape, row_major(4));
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

template <class T>
CacheOperands read_cache_operands(Planner& planner, const Node& node, DType working, AttentionIn<T>& layout) {
  const auto read_integers = [&](std::string_view name, int64_t columns, PerSequence& strides) {
    const View view = planner.read(node.operand(name)).broadcast({layout.batch, columns});
    strides = {nullptr, view.stride(0), view.stride(1)};
    return view.ref;
  };
  const int64_t page_count = planner.graph().shape(node.operand("pages"))[1];
  layout.page_size = layout.keys;
  layout.keys *= page_count;
  layout.softcap = static_cast<T>(node.attrs.real(Attr::Softcap));
  return {read_integers("pages", page_count, layout.page_table),
          read_integers("starts", layout.queries, layout.starts),
          read_integers("ends", layout.queries, layout.ends),
          converted(planner, planner.read_dense(node.operand("sinks")), working).ref};
}

// The kernels that multiply the node's operands as they are, if that is faster than widening them.
const NarrowKernels* half_kernels(const Graph& graph, const Node& node) {
  const DType dtype = graph.dtype(node.operands[0]);
  const NarrowKernels* kernels = multiplies_halves(dtype) ? narrow_kernels(dtype) : nullptr;
  const Shape query = graph.shape(node.operands[0]);
  const bool suits = kernels && query[2] >= kFewestNarrowQueries && NarrowHead::suits(*kernels, query[3]) &&
                     graph.dtype(node.operands[1]) == dtype && graph.dtype(node.operands[2]) == dtype;
  return suits ? kernels : nullptr;
}

View read_half_query(Planner& planner, ValueId value) {
  const View view = planner.read_rows(value);
  return view.strides[2] > 0 ? view : planner.read_dense(value);
}

// T is the working dtype's type.
template <class T>
void plan_in(Planner& planner, const Node& node, DType working) {
  const bool is_cached = node.op == Op::CachedAttention;
  const NarrowKernels* narrow = half_kernels(planner.graph(), node);
  const View query = narrow ? read_half_query(planner, node.operands[0])
                            : converted(planner, planner.read_rows(node.operands[0]), working);
  const View key =
      narrow ? planner.read_rows(node.operands[1]) : read_keys(planner, node.operands[1], working);
  const View value =
      narrow ? planner.read_rows(node.operands[2]) : read_keys(planner, node.operands[2], working);
  AttentionIn<T> layout{.batch = query.shape[0],
                        .heads = query.shape[1],
                        .key_heads = key.shape[1],
                        .queries = query.shape[2],
                        .keys = key.shape[2],
                        .features = query.shape[3],
                        .value_features = value.shape[3],
                        .scale = static_cast<T>(node.attrs.real(Attr::Scale)),
                        .causal = !is_cached && node.attrs.flag(Attr::Causal),
                        .zero_masked_rows = is_cached || node.attrs.flag(Attr::ZeroMaskedRows),
                        .query = heads_of<const T>(query),
                        .key = pages_of(key, working),
                        .value = pages_of(value, working)};
  const CacheOperands cache =
      is_cached ? read_cache_operands(planner, node, working, layout) : CacheOperands{};
  View mask;
  if (const ValueId given = node.operand("mask"); given != kNoValue) {
    mask = read_mask(planner, given, layout.keys, working);
    layout.mask = heads_of<const T>(mask);
    layout.hidden = static_cast<T>(hiding_mask(planner.graph().dtype(given)));
  }
  std::vector<const Node*> repair = find_nan_repair(planner.graph(), node, [&](ValueId used) {
    return planner.is_output(used) ? std::span<const Node* const>() : planner.users(used);
  });
  // Only the float32 kernel can take the repair in.
  if (working != DType::Float32) repair.clear();
  for (const Node* absorbed : repair) planner.absorb(*absorbed);
  layout.zero_nan_rows = !repair.empty();
  const View result = planner.write_rows((repair.empty() ? node : *repair[0]).result());
  const View sums =
      result.dtype == working || narrow ? result : planner.temporary(working, result.shape, result.order());
  layout.result = heads_of<T>(sums);
  layout.narrow = narrow;
  layout.half_query = heads_of<const uint16_t>(query);
  layout.half_result = heads_of<uint16_t>(sums);

  planner.emit(std::string(info(node.op).name),
               [layout, cache, query = query.ref, key = key.ref, value = value.ref, mask = mask.ref,
                sums = sums.ref](const Frame& frame) {
                 AttentionIn<T> attention = layout;
                 attention.query.data = frame.at<T>(query);
                 attention.key.data = frame.at(key);
                 attention.value.data = frame.at(value);
                 attention.mask.data = frame.at<T>(mask);
                 attention.result.data = frame.at<T>(sums);
                 attention.half_query.data = frame.at<uint16_t>(query);
                 attention.half_result.data = frame.at<uint16_t>(sums);
                 attention.page_table.data = frame.at<int64_t>(cache.pages);
                 attention.starts.data = frame.at<int64_t>(cache.starts);
                 attention.ends.data = frame.at<int64_t>(cache.ends);
                 attention.sinks = frame.at<T>(cache.sinks);
                 attend(attention, frame.threads);
               });
  if (result.dtype != sums.dtype) emit_cast(planner, sums, result);
}

}  // namespace

void plan_attention(Planner& planner, const Node& node) {
  if (planner.graph().dtype(node.result()) == DType::Float64)
    return plan_in<double>(planner, node, DType::Float64);
  plan_in<float>(planner, node, DType::Float32);
}

}  // namespace mg::cpu

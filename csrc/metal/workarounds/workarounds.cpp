#include "metal/workarounds/workarounds.h"

#include <array>
#include <unordered_set>

#include "base/error.h"
#include "ir/rewrite.h"
#include "metal/kernels/job.h"
#include "metal/workarounds/rules.h"

namespace mg::metal {
namespace {

struct Remedy {
  Fault fault;
  Workaround workaround;
};

// Each may rely on those after it. The first list leaves the layers as MPSGraph's ops, and the second fits
// their operands.
constexpr std::array kLayerRemedies = {
    Remedy{Fault::FusedAttention, keep_softmax_unfused},
    Remedy{Fault::FusedAttention, expand_attention},
    Remedy{Fault::ProductRank, expand_linear},
    Remedy{Fault::Dequantization, dequantize_whole_bytes},
    Remedy{Fault::Dequantization, dequantize_into_product},
    Remedy{Fault::IntegerProduct, expand_integer_linear},
    Remedy{Fault::Pooling, pool_in_two_dimensions},
    Remedy{Fault::ConvolutionForms, lift_convolution},
    Remedy{Fault::ConvolutionForms, pad_after_transposed_convolution},
    Remedy{Fault::ConvolutionForms, spread_transposed_convolution},
    Remedy{Fault::LargeConvolution, tile_convolution},
};
constexpr std::array kOperandRemedies = {
    Remedy{Fault::StridedOperand, pack_convolution},
    Remedy{Fault::ProductRank, flatten_matmul},
    Remedy{Fault::IntegerProduct, multiply_integer_matrices},
    Remedy{Fault::BatchedHalves, widen_batched_halves},
    Remedy{Fault::LongInnerAxis, split_inner_axis},
    Remedy{Fault::StridedOperand, pack_matrices},
    Remedy{Fault::Sorting, find_first_extreme},
    Remedy{Fault::Sorting, sort_by_unique_keys},
    Remedy{Fault::ComputedSlice, gather_dynamic_slice},
    Remedy{Fault::ComputedSlice, select_updated_slice},
    Remedy{Fault::IndexedIntegers, combine_before_scatter},
    Remedy{Fault::IndexedAtOffset, gather_from_whole_pages},
    Remedy{Fault::IndexedIntegers, flatten_indexing},
    Remedy{Fault::KernelRank, pad_by_concat},
    Remedy{Fault::KernelRank, widen_reduction},
    Remedy{Fault::KernelRank, merge_reduced_axes},
    Remedy{Fault::KernelRank, merge_other_axes},
    Remedy{Fault::IntegerArithmetic, multiply_out_integer_power},
    Remedy{Fault::IntegerArithmetic, guard_integer_division},
    Remedy{Fault::IntegerArithmetic, take_modulo_of_magnitudes},
    Remedy{Fault::IntegerArithmetic, guard_shift},
    Remedy{Fault::IntegerArithmetic, compare_for_sign},
    Remedy{Fault::LargeAngles, reduce_angle},
    Remedy{Fault::Rounding, round_from_nearest},
};

// A softmax over about 1.5 billion elements has given NaN.
constexpr int64_t kMaxSoftmaxElements = int64_t{1} << 30;
constexpr int kMaxShapeArithmetic = 256;

std::string why_unfit(const Graph& graph, ValueId value) {
  const TensorType& type = graph.type(value);
  if (type.dtype == DType::Float64) return "Metal has no float64; cast to float32, or use the cpu device";
  if (type.is_static() && !fits_array(element_count(type.shape()), type.dtype)) {
    return str(graph.describe(value), " is too large for MPSGraph, whose tensors must stay under 2^31 ",
               "elements and 4 GiB; split the batch");
  }
  return {};
}

// Whether the node is a short computation on shapes and constants, which is folded once the shapes are known.
bool is_shape_arithmetic(const Graph& graph, const Node& node) {
  bool reads_shape = false;
  std::vector<const Node*> pending{&node};
  for (int visited = 0; !pending.empty() && visited < kMaxShapeArithmetic; ++visited) {
    const Node* current = pending.back();
    pending.pop_back();
    if (current->op == Op::Shape) {
      reads_shape = true;
      continue;
    }
    for (const ValueId operand : current->operands) {
      if (graph.constant(operand)) continue;
      if (!graph.producer(operand)) return false;
      pending.push_back(graph.producer(operand));
    }
  }
  return reads_shape && pending.empty();
}

std::string why_window_unfit(const Graph& graph, const Node& node) {
  const TensorType& weight = graph.type(node.operands[1]);
  for (size_t axis = 2; axis < weight.rank(); ++axis) {
    if (!weight.dims[axis].is_static()) continue;
    const int64_t span = (weight.dims[axis].value() - 1) * node.attrs.ints(Attr::Dilations)[axis - 2] + 1;
    if (span > kMaxConvolutionExtent) {
      return str("the window spans ", span, " elements, and MPSGraph's convolution is wrong past ",
                 kMaxConvolutionExtent);
    }
  }
  return {};
}

bool follows_strides(const Node& node) {
  return info(node.op).kind == OpKind::Elementwise || node.attrs.find(Attr::KeepDims) != nullptr;
}

ValueId prepare(Graph& graph, const Node& node) {
  Rewriter r(graph, {});
  const ValueId sums = keep_integer_sums_float(r, node);
  return sums != kNoValue ? sums : add_safeguards(graph, node);
}

Graph apply_remedies(const Graph& graph, std::span<const Remedy> remedies, const System& system) {
  std::vector<Workaround> needed;
  for (const auto& [fault, workaround] : remedies) {
    if (system.has(fault)) needed.push_back(workaround);
  }
  return rewrite(
      graph, [&](Graph& target, const Node& node) { return Rewriter(target, needed, &system).apply(node); });
}

// Nothing promises that MPSGraph writes a result that is only a view of a feed, a constant or another result.
void compute_each_output(Graph& graph) {
  std::vector<NamedValue> outputs = graph.outputs();
  std::unordered_set<ValueId> written;
  for (NamedValue& output : outputs) {
    const ValueId source = ViewChain(graph, output.value).source;
    if (!graph.producer(source) || !written.insert(source).second) {
      output.value = Rewriter(graph, {}).copy(output.value);
    }
  }
  graph.set_outputs(std::move(outputs));
}

}  // namespace

bool fits_array(int64_t count, DType dtype) {
  return count < (int64_t{1} << 31) && count * itemsize(dtype) < (int64_t{1} << 32);
}

std::string why_unsupported(const Graph& graph, const Node& node) {
  std::string reason = why_unfit(graph, node.result());
  for (const ValueId operand : node.data_operands()) {
    if (reason.empty()) reason = why_unfit(graph, operand);
  }
  if (!reason.empty()) return is_shape_arithmetic(graph, node) ? "" : reason;
  if (node.op == Op::Conv || node.op == Op::ConvTranspose) return why_window_unfit(graph, node);
  return {};
}

bool has_fused(const Graph& graph, const Node& node) {
  if (!why_unsupported(graph, node).empty()) return false;
  switch (node.op) {
    case Op::Softmax:
      return element_count(graph.shape(node.result())) <= kMaxSoftmaxElements;
    case Op::Dequantize:
    case Op::BlockLinear:
    case Op::LayerNorm:
    case Op::Linear:
    case Op::Attention:
    case Op::IntegerLinear:
      return true;
    default:
      return has_kernel_form(graph, node);
  }
}

Graph apply_workarounds(const Graph& graph, const System& system) {
  Graph result = expand_packed_weights(rewrite(merge_products(decompose_kernel_ops(graph)), prepare), system);
  result = keep_channels_last(apply_remedies(result, kLayerRemedies, system));
  result = keep_rows_flat(apply_remedies(result, kOperandRemedies, system));
  if (system.has(Fault::FlattenedOperand)) result = flatten_ahead_of_products(result);
  compute_each_output(result);
  for (const Node& node : result.nodes()) {
    if (const std::string reason = why_unsupported(result, node); !reason.empty()) {
      fail(ErrorKind::Unsupported, "metal cannot run ", Graph::describe(node), ": ", reason);
    }
  }
  return result;
}

std::vector<bool> needs_byte_zero(const Graph& graph) {
  std::vector<bool> needs(graph.value_count());
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (node->op == Op::Gather || node->op == Op::Scatter) {
      needs[node->operands[0]] = true;
      if (node->op == Op::Scatter) needs[node->operands[2]] = true;
      // The lowering casts wider indices, which makes a new tensor.
      if (graph.dtype(node->operands[1]) == DType::Int32) needs[node->operands[1]] = true;
    } else if (needs[node->result()] && is_view(graph, *node)) {
      needs[node->operands[0]] = true;
    }
  }
  return needs;
}

bool has_typed_codes(const Node& node) {
  return node.op == Op::Dequantize && node.attrs.text(Attr::Format) != "u8";
}

std::vector<std::string_view> code_formats(const Graph& graph) {
  std::vector<std::string_view> formats(graph.value_count());
  for (const Node& node : graph.nodes()) {
    if (has_typed_codes(node)) formats[node.operands[0]] = node.attrs.text(Attr::Format);
  }
  return formats;
}

std::vector<bool> tolerates_strides(const Graph& graph) {
  std::vector<bool> tolerates(graph.value_count(), true);
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (is_view(graph, *node) ? tolerates[node->result()] : follows_strides(*node)) continue;
    for (const ValueId operand : node->data_operands()) tolerates[operand] = false;
    tolerates[node->result()] = false;
  }
  // A view is written by whatever makes its operand, and elementwise ops may be fused into the layer before
  // them. A matrix product writes a strided result wrongly before macOS 26.
  std::vector<bool> ends_layer(graph.value_count());
  for (const Node& node : graph.nodes()) {
    const OpKind kind = info(node.op).kind;
    const bool passes_on = is_view(graph, node);
    bool ends = kind == OpKind::Contraction || kind == OpKind::Fused;
    if (passes_on || kind == OpKind::Elementwise) {
      for (const ValueId operand : node.data_operands()) ends |= ends_layer[operand];
    }
    ends_layer[node.result()] = ends;
    if (ends || (passes_on && !tolerates[node.operands[0]])) tolerates[node.result()] = false;
  }
  return tolerates;
}

}  // namespace mg::metal

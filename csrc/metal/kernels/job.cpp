#include "metal/kernels/job.h"

#include <algorithm>

#include "ir/decompose.h"
#include "ir/rewrite.h"
#include "metal/kernels/families.h"
#include "metal/kernels/samples.h"
#include "passes/simplify.h"

namespace mg::metal {
namespace {

bool is_attention(const Node& node) { return node.op == Op::Attention || node.op == Op::CachedAttention; }
bool is_kernel_op(const Node& node) { return node.op == Op::RmsNorm || node.op == Op::CachedAttention; }

View dense_view(const Graph& graph, ValueId value) {
  return View::dense({}, graph.dtype(value), graph.shape(value), row_major(graph.rank(value)));
}

}  // namespace

JobFamily family_of(const Graph& graph, const Node& node) {
  if (suits_product(graph, node)) return JobFamily::Product;
  if (is_attention(node)) return suits_attention(graph, node) ? JobFamily::Attention : JobFamily::None;
  if (suits_update(graph, node)) return JobFamily::Update;
  const auto is_small = [&](ValueId value) { return element_count(graph.shape(value)) <= kMaxStepElements; };
  for (size_t i = 0; i < node.data_operands().size(); ++i) {
    if (!reads_memory(node, i) && !is_small(node.operands[i])) return JobFamily::None;
  }
  if (!is_small(node.result())) return JobFamily::None;
  if (suits_rows(graph, node)) return JobFamily::Rows;
  return suits_elements(graph, node) ? JobFamily::Elements : JobFamily::None;
}

KernelJob write_job(const JobBody& body) {
  switch (body.family) {
    case JobFamily::Update:
      return write_update(body);
    case JobFamily::Rows:
      return write_rows(body);
    case JobFamily::Product:
      return write_product(body);
    case JobFamily::Attention:
      return write_attention(body);
    default:
      return write_elements(body);
  }
}

JobSample sample_of(const JobBody& body) {
  switch (body.family) {
    case JobFamily::Update:
      return update_sample(body);
    case JobFamily::Product:
      return product_sample(body);
    case JobFamily::Attention:
      return attention_sample(body);
    default:
      return make_sample(body, {});
  }
}

bool reads_memory(const Node& node, size_t operand) {
  switch (node.op) {
    case Op::Gather:
    case Op::DynamicSlice:
    case Op::Dequantize:
      return operand == 0;
    case Op::Scatter:
      return operand != 2;
    case Op::UpdateSlice:
      return operand != 1;
    default:
      return node.op == Op::Linear || node.op == Op::BlockLinear || is_attention(node);
  }
}

ValueId before_reshapes(const Graph& graph, ValueId value) {
  while (const Node* reshape = graph.producer(value, Op::Reshape)) value = reshape->operands[0];
  return value;
}

ValueId memory_behind(const Graph& graph, const Node& node, size_t operand) {
  const bool is_cache = is_attention(node) && (operand == 1 || operand == 2);
  return is_cache ? cache_view(graph, node.operands[operand]).memory
                  : before_reshapes(graph, node.operands[operand]);
}

CacheView cache_view(const Graph& graph, ValueId value) {
  std::vector<const Node*> chain;
  ValueId memory = value;
  for (const Node* node = graph.producer(memory); node; node = graph.producer(memory)) {
    if (node->op != Op::Reshape && node->op != Op::Transpose && node->op != Op::Slice) break;
    chain.push_back(node);
    memory = node->operands[0];
  }
  std::optional<View> view = dense_view(graph, memory);
  for (auto link = chain.rbegin(); view && link != chain.rend(); ++link) {
    const Node& node = **link;
    const Shape shape = graph.shape(node.result());
    if (node.op == Op::Reshape) {
      view = view->reshaped(shape);
    } else if (node.op == Op::Transpose) {
      view = view->transposed(node.attrs.ints(Attr::Axes));
    } else {
      const SliceLayout layout = slice_layout(graph, node);
      view = view->sliced(layout.starts, shape);
      for (size_t axis = 0; axis < shape.size(); ++axis)
        view->strides[axis] *= shape[axis] > 1 ? layout.steps[axis] : 1;
    }
  }
  if (view && view->has_dense_rows()) return {memory, *view};
  return {before_reshapes(graph, value), dense_view(graph, value)};
}

bool has_kernel_form(const Graph& graph, const Node& node) {
  return is_kernel_op(node) && family_of(graph, node) != JobFamily::None;
}

Graph decompose_kernel_ops(const Graph& graph) {
  if (std::none_of(graph.nodes().begin(), graph.nodes().end(), is_kernel_op))
    return extract(graph, graph.outputs());
  const Rule rule = [](Graph& target, const Node& node) {
    return is_kernel_op(node) ? decompose(target, node) : kNoValue;
  };
  return simplify(rewrite(graph, rule), Folding::Small);
}

}  // namespace mg::metal

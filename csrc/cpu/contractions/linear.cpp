// Steps for products of float matrices.
#include <array>

#include "base/error.h"
#include "cpu/constant_expression.h"
#include "cpu/contractions/contractions.h"
#include "cpu/contractions/fused_result.h"
#include "cpu/contractions/weights.h"
#include "cpu/linalg/blas.h"
#include "cpu/linalg/gemm.h"
#include "cpu/linalg/packing.h"
#include "cpu/linalg/rounded_gemm.h"
#include "cpu/steps/steps.h"
#include "cpu/thread_pool.h"
#include "passes/fuse_quantized.h"

namespace mg::cpu {
namespace {

struct PackedWeights {
  Matrix matrix;
  std::shared_ptr<std::byte> memory;
};

struct PackedSlices {
  SlicedWeights weights;
  std::shared_ptr<std::byte> memory;
};

// A right operand: packed beforehand, or found at `ref` on each call.
struct RightOperand {
  Matrix matrix;
  Ref ref;
  std::shared_ptr<const PackedWeights> packed;
};

template <class Source>
std::shared_ptr<PackedWeights> pack_weights(const Source& source, int threads) {
  auto packed = std::make_shared<PackedWeights>();
  packed->memory = allocate_weights(packed_bytes(packed_layout(source)));
  packed->matrix = pack(source, packed->memory.get(), threads);
  return packed;
}

// Gives the last two axes' strides a meaning where their extent is 1, and says whether the matrices are
// row-major, with rows that do not overlap.
bool has_plain_rows(View& view) {
  const size_t last = view.rank() - 1;
  if (view.shape[last] == 1) view.strides[last] = 1;
  if (view.shape[last - 1] == 1) view.strides[last - 1] = view.shape[last];
  return view.strides[last] == 1 && view.strides[last - 1] >= view.shape[last];
}

View swap_last_axes(const View& view) {
  AxisOrder axes = row_major(view.rank());
  std::swap(axes[view.rank() - 1], axes[view.rank() - 2]);
  return view.transposed(axes);
}

// Float32 matrices that are row-major or, if allowed, column-major.
View read_matrices(Planner& planner, ValueId value, bool allows_columns) {
  View view = converted(planner, planner.read(value), DType::Float32);
  if (has_plain_rows(view)) return view;
  if (View swapped = swap_last_axes(view); allows_columns && has_plain_rows(swapped))
    return swap_last_axes(swapped);
  view = read_working(planner, value, row_major(view.rank()));
  has_plain_rows(view);
  return view;
}

Matrix last_axes(const View& view) {
  const size_t last = view.rank() - 1;
  return strided_matrix(nullptr, view.shape[last - 1], view.shape[last], view.strides[last - 1],
                        view.strides[last]);
}

// All the leading axes as one.
View read_as_rows(Planner& planner, ValueId value) {
  const Shape shape = planner.graph().shape(value);
  const Shape flat{element_count(shape) / shape.back(), shape.back()};
  std::optional<View> view = converted(planner, planner.read_rows(value), DType::Float32).reshaped(flat);
  if (view && has_plain_rows(*view)) return *view;
  return View::dense(read_working(planner, value, row_major(shape.size())).ref, DType::Float32, flat,
                     row_major(2));
}

const TensorData* find_constant(const Graph& graph, ValueId value) {
  const TensorData* half = widened_half(graph, value);
  return half ? half : graph.constant(value);
}

Format format_of(DType dtype) {
  if (dtype == DType::Float16) return Format::Float16;
  return dtype == DType::BFloat16 ? Format::BFloat16 : Format::Float32;
}

Matrix as_matrix(const TensorData& dense, bool transposed) {
  const int64_t inner = dense.shape.back();
  const int64_t outer = dense.count() / inner;
  const Format format = format_of(dense.dtype);
  return transposed ? strided_matrix(dense.address(), inner, outer, 1, inner, format)
                    : strided_matrix(dense.address(), outer, inner, inner, 1, format);
}

// `source` is a view of the constant, by rows or by columns.
RightOperand pack_once(Planner& planner, const TensorData& constant, const Matrix& source) {
  const std::string form = str("panels ", source.depth, ' ', source.depth_stride, ' ', source.column_stride);
  auto packed = planner.weights().get<PackedWeights>(constant, form, [&] {
    auto made = pack_weights(source, planner.threads());
    constant.buffer->release_pages(constant.offset, constant.nbytes());
    return made;
  });
  return {packed->matrix, {}, packed};
}

// Halves that are computed from constants, as `precision=` leaves them. Only the packed form is kept.
RightOperand pack_narrowed_once(Planner& planner, ValueId value, bool transposed) {
  const ConstantExpression weights(planner.graph(), value);
  const std::string form = str("panels ", transposed, ' ', weights.key());
  auto packed = planner.weights().get<PackedWeights>(weights.largest_constant(), form, [&] {
    const TensorData halves = weights.evaluate(planner.graph().dtype(value), planner.threads());
    weights.release_sources();
    return pack_weights(as_matrix(halves, transposed), planner.threads());
  });
  return {packed->matrix, {}, packed};
}

// Without its pointers.
QuantizedWeights layout_of(const Graph& graph, const Node& node) {
  const auto parameter = [&](std::string_view name) {
    return BlockParameter{nullptr, graph.rank(node.operand(name)) == 0};
  };
  const Shape data = graph.shape(node.operand("data"));
  return {block_format(node.attrs.text(Attr::Format)),
          nullptr,
          data[1],
          node.attrs.integer(Attr::BlockSize),
          parameter("scales"),
          parameter("zero_points"),
          parameter("biases"),
          graph.shape(node.operand("x")).back(),
          data[0]};
}

// `pack` makes the form that `name` stands for, from the weight of a `block_linear`.
template <class Packed>
std::shared_ptr<const Packed> pack_blocks_once(Planner& planner, const Node& node, std::string_view name,
                                               std::shared_ptr<Packed> (*pack)(const QuantizedWeights&,
                                                                               int)) {
  const Graph& graph = planner.graph();
  QuantizedWeights source = layout_of(graph, node);
  const ConstantExpression data(graph, node.operand("data"));
  const ConstantExpression scales(graph, node.operand("scales"));
  const ConstantExpression zero_points(graph, node.operand("zero_points"));
  const ConstantExpression biases(graph, node.operand("biases"));
  const std::string form = str(name, ' ', source.format.name, ' ', source.depth, ' ', source.block_size, ' ',
                               data.key(), scales.key(), zero_points.key(), biases.key());
  return planner.weights().get<Packed>(data.largest_constant(), form, [&] {
    const int threads = planner.threads();
    const std::array values{data.evaluate(DType::UInt8, threads), scales.evaluate(DType::Float32, threads),
                            zero_points.evaluate(DType::Float32, threads),
                            biases.evaluate(DType::Float32, threads)};
    source.data = values[0].as<uint8_t>();
    source.scales.values = values[1].address();
    source.zero_points.values = values[2].address();
    source.biases.values = values[3].address();
    auto made = pack(source, threads);
    for (const ConstantExpression* used : {&data, &scales, &zero_points, &biases}) used->release_sources();
    return made;
  });
}

std::shared_ptr<PackedSlices> slice_weights(const QuantizedWeights& source, int threads) {
  auto packed = std::make_shared<PackedSlices>();
  const SlicedWeights layout = sliced_layout(source);
  packed->memory = allocate_weights(packed_bytes(layout));
  packed->weights = pack_slices(source, layout, packed->memory.get(), threads);
  return packed;
}

RightOperand read_weights(Planner& planner, ValueId value, bool transposed, int64_t rows) {
  const Graph& graph = planner.graph();
  const Node* transpose = graph.rank(value) == 2 ? graph.producer(value, Op::Transpose) : nullptr;
  const TensorData* constant = find_constant(graph, transpose ? transpose->operands[0] : value);
  if (constant) {
    const bool is_swapped = transposed != (transpose && transpose->attrs.ints(Attr::Axes)[0] == 1);
    const Matrix source = as_matrix(*constant, is_swapped);
    if (source.format != Format::Float32 || !suits_blas(rows, source.depth, source.columns))
      return pack_once(planner, *constant, source);
  }
  if (!constant && is_half(graph.dtype(value)) && is_constant_expression(graph, value))
    return pack_narrowed_once(planner, value, transposed);
  const View view = read_matrices(planner, value, true);
  return {last_axes(transposed ? swap_last_axes(view) : view), view.ref};
}

int64_t count_rows(const Graph& graph, const Node& node) {
  const Shape shape = graph.shape(node.result());
  return element_count(shape) / shape.back();
}

void emit_product(Planner& planner, const Node& node, const RightOperand& b, ValueId bias) {
  const View a = read_as_rows(planner, node.operands[0]);
  FusedResult result(planner, std::string(info(node.op).name), node.result(), bias,
                     FusedResult::Layout::RowMajor);
  const Gemm shape{nullptr, a.strides[0], a.shape[0], b.matrix, nullptr, b.matrix.columns};
  result.emit({a.ref, b.ref}, [a = a.ref, b, c = result.refs(), shape,
                               plan = GemmPlan(shape, planner.threads())](const Frame& frame) {
    Gemm gemm = shape;
    gemm.a = frame.at<float>(a);
    if (!b.packed) gemm.b.data = frame.at(b.ref);
    gemm.c = frame.at<float>(c.sums);
    gemm.epilogue = c.epilogue(frame);
    parallel_tasks(plan.threads(), plan.tasks(), [&](int64_t task) { plan.run(gemm, task); });
  });
}

bool is_rounded_product(const Planner& planner, const Node& node) {
  return node.op == Op::BlockLinear && planner.options().rounds_activations &&
         !half_weight(planner.graph(), node) && can_slice(layout_of(planner.graph(), node));
}

// Those of the next such product in the graph, or null.
std::shared_ptr<const PackedSlices> following_slices(Planner& planner, const Node& node) {
  const Graph& graph = planner.graph();
  for (size_t i = graph.producer_index(node.result()).value_or(0) + 1; i < graph.nodes().size(); ++i) {
    const Node& later = graph.nodes()[i];
    if (is_rounded_product(planner, later)) return pack_blocks_once(planner, later, "slices", slice_weights);
  }
  return nullptr;
}

void emit_rounded_product(Planner& planner, const Node& node) {
  const auto packed = pack_blocks_once(planner, node, "slices", slice_weights);
  const View a = read_as_rows(planner, node.operand("x"));
  FusedResult result(planner, "block_linear(int8)", node.result(), node.operand("bias"),
                     FusedResult::Layout::RowMajor);
  RoundedGemm shape{nullptr, a.strides[0], a.shape[0], packed->weights, nullptr, packed->weights.columns};
  const auto next = following_slices(planner, node);
  if (next) shape.next_weights = {next->weights.data, static_cast<size_t>(packed_bytes(next->weights))};
  result.emit({a.ref}, [a = a.ref, packed, next, c = result.refs(), shape,
                        scratch = planner.scratch(shape.scratch_bytes()),
                        threads = planner.threads()](const Frame& frame) {
    RoundedGemm gemm = shape;
    gemm.a = frame.at<float>(a);
    gemm.c = frame.at<float>(c.sums);
    gemm.epilogue = c.epilogue(frame);
    multiply(gemm, frame.at(scratch), threads);
  });
}

void plan_batched_matmul(Planner& planner, const Node& node) {
  const Shape shape = planner.graph().shape(node.result());
  const size_t batch_rank = shape.size() - 2;
  const auto broadcast_batch = [&](const View& view) {
    Shape target = shape;
    std::copy(view.shape.end() - 2, view.shape.end(), target.end() - 2);
    View spread = view.broadcast(target);
    std::copy(view.strides.end() - 2, view.strides.end(), spread.strides.end() - 2);
    return spread;
  };
  const View a = broadcast_batch(read_matrices(planner, node.operands[0], false));
  const View b = broadcast_batch(read_matrices(planner, node.operands[1], true));
  const View result = planner.write_rows(node.result());
  View c = result.dtype == DType::Float32 ? result : planner.temporary(DType::Float32, shape, result.order());
  has_plain_rows(c);

  const int64_t batches = element_count(std::span(shape.data(), batch_rank));
  const Gemm first{nullptr, a.strides[batch_rank], shape[batch_rank], last_axes(b),
                   nullptr, c.strides[batch_rank]};
  planner.emit("matmul", [=, plan = GemmPlan(first, planner.threads(), batches)](const Frame& frame) {
    parallel_for(plan.threads(), batches * plan.tasks(), kMinTaskCycles, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        Gemm gemm = first;
        gemm.a = frame.at<float>(a);
        gemm.c = frame.at<float>(c);
        const float* right = frame.at<float>(b);
        int64_t rest = task / plan.tasks();
        for (size_t axis = batch_rank; axis-- > 0; rest /= c.shape[axis]) {
          const int64_t index = rest % c.shape[axis];
          gemm.a += index * a.strides[axis];
          gemm.c += index * c.strides[axis];
          right += index * b.strides[axis];
        }
        gemm.b.data = reinterpret_cast<const std::byte*>(right);
        plan.run(gemm, task % plan.tasks());
      }
    });
  });
  if (result.dtype != DType::Float32) emit_cast(planner, c, result);
}

}  // namespace

void plan_linear(Planner& planner, const Node& node) {
  const RightOperand b = read_weights(planner, node.operands[1], node.attrs.flag(Attr::Transposed),
                                      count_rows(planner.graph(), node));
  emit_product(planner, node, b, node.operand("bias"));
}

void plan_matmul(Planner& planner, const Node& node) {
  const Shape right = planner.graph().shape(node.operands[1]);
  if (element_count(std::span(right.data(), right.size() - 2)) != 1)
    return plan_batched_matmul(planner, node);
  emit_product(planner, node,
               read_weights(planner, node.operands[1], false, count_rows(planner.graph(), node)), kNoValue);
}

bool has_block_linear(const Graph& graph, const Node& node) {
  if (half_weight(graph, node)) {
    return graph.scalar(node.operand("scales")) == 1.0 && graph.scalar(node.operand("zero_points")) == 0.0 &&
           graph.scalar(node.operand("biases")) == 0.0;
  }
  return layout_of(graph, node).is_packable() &&
         std::all_of(node.operands.begin() + 1, node.operands.begin() + 5,
                     [&](ValueId operand) { return is_constant_expression(graph, operand); });
}

void plan_block_linear(Planner& planner, const Node& node) {
  if (is_rounded_product(planner, node)) return emit_rounded_product(planner, node);
  const std::optional<TensorData> halves = half_weight(planner.graph(), node);
  if (!halves) {
    const auto packed = pack_blocks_once(planner, node, "panels", pack_weights<QuantizedWeights>);
    return emit_product(planner, node, {packed->matrix, {}, packed}, node.operand("bias"));
  }
  const Matrix source = strided_matrix(halves->address(), planner.graph().shape(node.operand("x")).back(),
                                       halves->shape[0], 1, halves->shape[1], format_of(halves->dtype));
  emit_product(planner, node, pack_once(planner, *halves, source), node.operand("bias"));
}

}  // namespace mg::cpu

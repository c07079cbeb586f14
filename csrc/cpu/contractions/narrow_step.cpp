#include "cpu/contractions/narrow_step.h"

#include "base/error.h"
#include "cpu/constant_expression.h"
#include "cpu/contractions/contractions.h"
#include "cpu/contractions/weights.h"

namespace mg::cpu {
namespace {

// An image with so few channels is read as it lies even if they are apart, since its patches are copied
// anyway.
constexpr int64_t kFewChannels = 4;

View read_matrix(Planner& planner, ValueId x) {
  const Shape shape = planner.graph().shape(x);
  const Shape flat{element_count(shape) / shape.back(), shape.back()};
  if (const std::optional<View> view = planner.read_rows(x).reshaped(flat);
      view && view->strides[0] >= flat[1])
    return *view;
  return View::dense(planner.read_dense(x).ref, planner.graph().dtype(x), flat, row_major(2));
}

NarrowImage strided_image(const View& view) {
  const auto bytes = [&](size_t axis) { return view.strides[axis] * itemsize(view.dtype); };
  const size_t rank = view.rank();
  return {view.dtype,
          bytes(0),
          {rank > 4 ? bytes(2) : 0, rank > 3 ? bytes(rank - 2) : 0, bytes(rank - 1)},
          bytes(1)};
}

Quantizer quantizer_of(const std::optional<FixedCodes>& codes) {
  return codes ? quantizer_for(codes->dtype, codes->scale, codes->zero_point) : Quantizer{};
}

}  // namespace

NarrowStep NarrowStep::product(Planner& planner, ValueId x, DType weight_dtype, int64_t columns,
                               bool is_transposed) {
  const View a = read_matrix(planner, x);
  const int64_t depth = a.shape[1];
  const int64_t row = a.strides[0] * itemsize(a.dtype);
  const int64_t whole = a.shape[0] * row;
  const NarrowImage image{a.dtype, whole, {whole, whole, row}, itemsize(a.dtype)};
  return {a,
          {*narrow_kernels(a.dtype),
           product_shape(a.shape[0], depth, columns),
           image,
           {.threads = planner.threads()}},
          {nullptr, weight_dtype, 0, is_transposed ? depth : 1, is_transposed ? 1 : columns}};
}

NarrowStep NarrowStep::convolution(Planner& planner, const Node& node, ValueId x, DType weight_dtype,
                                   bool is_centred) {
  const ConvShape shape = conv_shape(planner.graph(), node);
  const AxisOrder order = channels_last(planner.graph().rank(x));
  const bool is_usable = shape.in_channels <= kFewChannels || planner.read(x).strides[1] == 1;
  const View input = is_usable ? planner.read(x) : planner.read_dense(x, order);
  const bool is_transposed = node.op == Op::ConvTranspose;
  return {input,
          {*narrow_kernels(input.dtype),
           shape,
           input.is_dense(order) ? dense_image(shape, input.dtype) : strided_image(input),
           {is_transposed, is_centred, planner.threads()}},
          dense_filters(shape, is_transposed, nullptr, weight_dtype)};
}

NarrowWeights NarrowStep::pack(const std::byte* data, const std::byte* zero_points, std::byte* memory) const {
  Filters filters = filters_;
  filters.data = data;
  filters.zero_points = zero_points;
  return convolution_.pack(filters, memory);
}

void NarrowStep::take_weights(Planner& planner, ValueId weights, ValueId zero_points,
                              const std::string& known_zero_points) {
  const Graph& graph = planner.graph();
  const bool has_points = zero_points != kNoValue;
  if (!is_constant_expression(graph, weights) ||
      (has_points && !is_constant_expression(graph, zero_points))) {
    weights_ = planner.read_dense(weights).ref;
    if (has_points) weight_zero_points_ = planner.read_dense(zero_points).ref;
    strips_ = planner.scratch(convolution_.weight_bytes());
    return;
  }
  const ConstantExpression source(graph, weights);
  const std::string key =
      str(convolution_.weight_form(), ' ', filters_.dtype, ' ', filters_.out_stride, ' ', filters_.in_stride,
          ' ', filters_.taps.z, ' ', filters_.taps.y, ' ', source.key(),
          has_points ? ConstantExpression(graph, zero_points).key() : known_zero_points);
  packed_ = planner.weights().get<Packed>(source.largest_constant(), key, [&] {
    const int threads = planner.threads();
    const TensorData points =
        has_points ? ConstantExpression(graph, zero_points).evaluate(filters_.dtype, threads) : TensorData{};
    auto made = std::make_shared<Packed>();
    made->memory = allocate_weights(convolution_.weight_bytes());
    made->weights =
        pack(source.evaluate(graph.dtype(weights), threads).address(),
             has_points ? points.address() : reinterpret_cast<const std::byte*>(known_zero_points.data()),
             made->memory.get());
    source.release_sources();
    return made;
  });
}

void NarrowStep::emit(Planner& planner, const EpilogueNodes& nodes) && {
  if (nodes.bias != kNoValue) {
    bias_ = planner.read_dense(nodes.bias).ref;
    bias_dtype_ = planner.graph().dtype(nodes.bias);
  }
  const View residual =
      nodes.residual == kNoValue ? View{} : planner.read_dense(nodes.residual, nodes.order());
  const View result = planner.write(nodes.value, nodes.order());
  residual_ = residual.ref;
  result_ = result.ref;
  finish_ = {.is_rounded = nodes.rounding.has_value(),
             .rounding = quantizer_of(nodes.rounding),
             .residual_dtype = nodes.residual == kNoValue ? result.dtype : residual.dtype,
             .residual_codes = quantizer_of(nodes.residual_codes),
             .low = nodes.constants.low,
             .high = nodes.constants.high,
             .activation = nodes.constants.activation,
             .slope = nodes.constants.slope,
             .dtype = result.dtype,
             .codes = quantizer_of(nodes.codes)};
  const BlockId block = residual_.block;
  if (block != kNoBlock && block != input_.block && block != scales.block && block != bias_.block &&
      block != zero_point.block) {
    planner.allow_in_place(result, residual);
  }
  planner.emit(nodes.name, [step = std::move(*this)](const Frame& frame) { step.run(frame); });
}

void NarrowStep::run(const Frame& frame) const {
  NarrowOperands operands{
      frame.at(input_),
      zero_point.block == kNoBlock ? fixed_zero_point : code_at(frame.at(zero_point), input_dtype_),
      frame.at(bias_),
      bias_dtype_,
      fixed_scales.empty() ? frame.at<float>(scales) : fixed_scales.data(),
      scale_stride,
      finish_};
  operands.finish.residual = frame.at(residual_);
  operands.finish.result = frame.at(result_);
  if (packed_) return convolution_.run(packed_->weights, operands);
  convolution_.run(pack(frame.at(weights_), frame.at(weight_zero_points_), frame.at(strips_)), operands);
}

}  // namespace mg::cpu

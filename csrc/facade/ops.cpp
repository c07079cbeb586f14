#include "mpsgraph/ops.h"

#include "facade/builder.h"
#include "ir/ops/control.h"
#include "ir/ops/nn.h"

namespace mpsgraph {
namespace {

using detail::build;
using detail::if_given;
using detail::operands;
using detail::or_all;
namespace ops = mg::ops;

ops::Window to_window(const nn::Window& window, const Ints& default_strides = {}) {
  return {detail::to_ints(window.strides.empty() ? default_strides : window.strides),
          detail::to_ints(window.dilations), detail::to_ints(window.padding), ops::Window::Padding::Explicit,
          window.ceil_mode};
}

// The callback's tensors belong to the graph of the loop or branch.
ops::Operands call_back(const std::shared_ptr<mg::Graph>& graph, const Tensors& results) {
  detail::Builder builder(graph);
  return builder.lower(operands(results));
}

}  // namespace

Tensor concat(const Tensors& tensors, int64_t axis) {
  return build("concat", ops::concat, operands(tensors), axis);
}
Tensor slice(const Tensor& x, int64_t axis, const Extent& start, const Extent& stop, const Extent& step) {
  return build("slice", ops::slice_axis, x, axis, start, stop, step);
}
Tensor sum(const Tensor& x, const Ints& axes, bool keepdims) {
  return build("sum", ops::sum, x, or_all(axes), keepdims, std::nullopt);
}
Tensor prod(const Tensor& x, const Ints& axes, bool keepdims) {
  return build("prod", ops::prod, x, or_all(axes), keepdims, std::nullopt);
}
Tensor cumulative_sum(const Tensor& x, std::optional<int64_t> axis) {
  return build("cumulative_sum", ops::cumulative_sum, x, axis, std::nullopt, false);
}
Tensor cumulative_prod(const Tensor& x, std::optional<int64_t> axis) {
  return build("cumulative_prod", ops::cumulative_prod, x, axis, std::nullopt, false);
}
Tensor matmul(const Tensor& a, const Tensor& b) { return build("matmul", ops::matmul, a, b); }
Tensor tensordot(const Tensor& a, const Tensor& b, const Ints& a_axes, const Ints& b_axes) {
  return build("tensordot", ops::tensordot, a, b, a_axes, b_axes);
}

Tensor extent(const Tensor& x, int64_t axis) {
  const auto of_axis = +[](ops::Tensor tensor, int64_t position) {
    return ops::extent(tensor, position).operand().to(*tensor.graph, mg::DType::Int64);
  };
  return build("extent", of_axis, x, axis);
}

Tensors cond(const Tensor& predicate, const std::function<Tensors()>& if_true,
             const std::function<Tensors()>& if_false) {
  detail::Builder builder(predicate);
  const ops::Branch on_true = [&] { return call_back(builder.graph(), if_true()); };
  const ops::Branch on_false = [&] { return call_back(builder.graph(), if_false()); };
  return build("cond", ops::cond, predicate, on_true, on_false);
}

Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition,
                   const std::function<Tensors(const Tensors&)>& body, const Tensors& initial) {
  detail::Builder builder(initial);
  const ops::Body test = [&](const ops::Tensors& values) {
    return call_back(builder.graph(), {condition(builder.lift(values))});
  };
  const ops::Body step = [&](const ops::Tensors& values) {
    return call_back(builder.graph(), body(builder.lift(values)));
  };
  return build("while_loop", ops::while_loop, builder.graph(), test, step, initial);
}

Tensors for_loop(const Tensor& count, const std::function<Tensors(const Tensor&, const Tensors&)>& body,
                 const Tensors& initial) {
  detail::Builder builder(count);
  const ops::Body step = [&](const ops::Tensors& arguments) {
    const Tensors all = builder.lift(arguments);
    return call_back(builder.graph(), body(all[0], {all.begin() + 1, all.end()}));
  };
  return build("for_loop", ops::for_loop, count, step, initial);
}

namespace nn {

Tensor sigmoid(const Tensor& x) { return build("sigmoid", ops::sigmoid, x); }
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return build("linear", ops::linear, x, weight, if_given(bias), true);
}
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const Tensor& mask, bool is_causal, std::optional<double> scale,
                                    bool enable_gqa) {
  return build("scaled_dot_product_attention", ops::attention, query, key, value, if_given(mask), scale,
               is_causal, enable_gqa, true);
}
Tensor conv(const Tensor& x, const Tensor& weight, const Tensor& bias, const Window& window, int64_t groups) {
  return build("conv", ops::conv, x, weight, if_given(bias), to_window(window), groups);
}
Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias, const Window& window,
                      const Ints& output_padding, int64_t groups) {
  return build("conv_transpose", ops::conv_transpose, x, weight, if_given(bias), to_window(window),
               output_padding, groups, Extents{});
}
Tensor max_pool(const Tensor& x, const Ints& size, const Window& window) {
  return build("max_pool", ops::max_pool, x, size, to_window(window, size));
}
Tensor max_pool_indices(const Tensor& x, const Ints& size, const Window& window) {
  return build("max_pool_indices", ops::max_pool_indices, x, size, to_window(window, size));
}
Tensor avg_pool(const Tensor& x, const Ints& size, const Window& window, bool count_include_pad) {
  return build("avg_pool", ops::avg_pool, x, size, to_window(window, size), count_include_pad, std::nullopt);
}
Tensor interpolate(const Tensor& x, const Extents& size, const std::string& mode, bool align_corners) {
  return build("interpolate", ops::interpolate, x, size, std::vector<double>{}, mode, align_corners, false,
               false);
}

}  // namespace nn
}  // namespace mpsgraph

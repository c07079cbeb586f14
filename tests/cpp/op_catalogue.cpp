// Saves a graph that calls functions with every kind of argument that the C++ API converts, so that a test
// can compare each with PyTorch. Usage: op_catalogue FILE.mpsg
#include <mpsgraph/mpsgraph.h>

int main(int /*argc*/, char** argv) {
  using namespace mpsgraph;
  Graph graph;
  const Tensor x = graph.placeholder({"batch", 4, 6, 6}, DType::Float32, "x");
  const Tensor kernel = graph.placeholder({4, 2, 3, 3}, DType::Float32, "kernel");
  const Tensor scale = graph.placeholder({4}, DType::Float32, "scale");
  const Tensor matrix = graph.placeholder({6, 6}, DType::Float32, "matrix");
  const Tensor row = reshape(slice(matrix, 0, 0, 1), {6});
  const Tensor indices = graph.arange(3, 0, -2);
  graph.set_outputs({
      {"arithmetic", (1 - x) / 3 + pow(abs(x), 0.5) * -x},
      {"where", where(greater(x, 0), clip(x, {}, 0.5), 7)},
      {"reshape", reshape(x, {extent(x, 0) * 2, -1})},
      {"squeeze", squeeze(expand_dims(scale, {0, 2}), {0})},
      {"stack", stack({flip(matrix), roll(matrix, {2}, {1}), tril(matrix, -1)}, 1)},
      {"pad", pad(matrix, {1, 0}, {0, 2}, "constant", 5)},
      {"slice", slice(x, -1, 5, 0, -2)},
      {"take", take(x, indices, 1)},
      {"update_slice", update_slice(matrix, dynamic_slice(matrix, {0, 1}, {2, 3}), {4, 2})},
      {"sum", sum(x)},
      {"prod", prod(matrix, {0}, true)},
      {"variance", variance(x, {1, -1}, true, 1)},
      {"argmin", argmin(x, 2)},
      {"cumulative_sum", cumulative_sum(x, 1)},
      {"top_k", top_k(x, 2, 1, false)[1]},
      {"einsum", einsum("bchw,wk->bk", {x, matrix})},
      {"linear", nn::gelu(nn::linear(x, matrix, row), true)},
      {"embedding", nn::embedding(indices, matrix)},
      {"layer_norm", nn::layer_norm(x, 2, matrix)},
      {"rms_norm", nn::rms_norm(x, 1, row, 0.1)},
      {"group_norm", nn::group_norm(x, 2, {}, scale)},
      {"batch_norm", nn::batch_norm(x, scale, square(scale) + 1, -scale)},
      {"attention", nn::scaled_dot_product_attention(x, x * 2, x + 1, {}, true, 0.3)},
      {"conv", nn::conv(x, kernel, scale, {.strides = {2, 1}, .padding = {1}, .dilations = {1, 2}}, 2)},
      {"conv_transpose", nn::conv_transpose(x, kernel, {}, {.strides = {2}, .padding = {1}}, {1, 0})},
      {"max_pool", nn::max_pool(x, {4, 4}, {.ceil_mode = true})},
      {"avg_pool", nn::avg_pool(x, {3, 3}, {.strides = {1}, .padding = {1}}, false)},
      {"interpolate", nn::interpolate(x, {9, 4}, "linear", true)},
      {"leaky_relu", nn::leaky_relu(x, 0.2)},
      {"elu", nn::elu(x, 0.5)},
      {"softplus", nn::softplus(x, 2, 1)},
      {"mish", nn::mish(x)},
      {"hardsigmoid", nn::hardsigmoid(x)},
      {"hardswish", nn::hardswish(x)},
      {"max_pool_indices", nn::max_pool_indices(x, {2, 3})},
      {"linspace", linspace(graph, 0, 1, extent(x, 0), DType::Float32)},
      {"eye", eye(graph, 3, 3, 0, DType::Int32)},
      {"full_like", full_like(x, 7, DType::Int64)},
      {"broadcast_arrays", broadcast_arrays({row, x})[0]},
      {"moveaxis", moveaxis(x, {1}, {-1})},
      {"repeat", repeat(matrix, 2, 1)},
      {"diff", diff(matrix, 0, 2, matrix)},
      {"searchsorted", searchsorted(sort(row), matrix, true)},
      {"unique_all", unique_all(round(x))[3]},
      {"isin", isin(matrix, row)},
      {"vecdot", vecdot(x, row)},
  });
  graph.save(argv[1]);
}

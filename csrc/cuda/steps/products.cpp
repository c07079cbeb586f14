// Linear layers and matrix products.
#include "cuda/steps/products.h"

#include <algorithm>

#include "memory/views.h"

namespace mg::cuda {
namespace {

// The fast kernels of both kinds want rows of halves that are a multiple of this long.
constexpr int64_t kAlignedRow = 8;

bool is_misaligned(DType dtype, int64_t columns) {
  return is_half(dtype) && columns % kAlignedRow != 0 && columns > kAlignedRow * kAlignedRow;
}

// As [batch, rows, columns] in a layout that cuBLASLt reads.
View as_matrices(Planner& planner, const View& view, const Shape& shape) {
  const std::optional<View> same = view.reshaped(shape);
  const auto is_usable = [&](const View& matrices) {
    const auto leads = [&](size_t outer, size_t inner) {
      return (shape[inner] == 1 || matrices.stride(inner) == 1) &&
             (shape[outer] == 1 || matrices.stride(outer) >= shape[inner]);
    };
    return matrices.stride(0) >= 0 && (leads(1, 2) || leads(2, 1));
  };
  if (same && is_usable(*same)) {
    View resident = planner.for_library(*same, {});
    if (is_usable(resident)) return resident;
  }
  const View dense = planner.scratch(view.dtype, view.shape, row_major(view.rank()));
  planner.copy(view, dense);
  return *dense.reshaped(shape);
}

// rows[..., K] times the transpose of weight[N, K], into a dense result.
void multiply_rows(Planner& planner, const View& rows, const View& weight, const View& result,
                   Epilogue epilogue) {
  const int64_t inner = weight.shape[1];
  const Shape product{1, rows.count() / inner, weight.shape[0]};
  planner.add(MatmulCall{as_matrices(planner, rows, {1, product[1], inner}),
                         as_matrices(planner, weight.transposed({1, 0}), {1, inner, product[2]}),
                         *result.reshaped(product), std::move(epilogue)},
              "matmul");
}

// Projections of one input, such as queries, keys and values, become one product whose columns they share.
bool merge_siblings(Planner& planner, const Node& node) {
  const Graph& graph = planner.graph;
  const size_t last_axis = graph.rank(node.result()) - 1;
  const auto width_of = [&](const Node* linear) { return graph.shape(linear->result())[last_axis]; };
  std::vector<const Node*> siblings;
  for (const Node* user : planner.users(node.operands[0])) {
    const auto is_constant = [&](ValueId value) { return graph.constant(value) != nullptr; };
    if (user->op == Op::Linear && user->operands.size() == node.operands.size() &&
        !planner.has_view(user->result()) && (siblings.empty() || siblings.back() != user) &&
        user->operands[0] == node.operands[0] &&
        std::all_of(user->operands.begin() + 1, user->operands.end(), is_constant) &&
        width_of(user) % 8 == 0) {
      siblings.push_back(user);
    }
  }
  if (siblings.size() < 2 || siblings[0] != &node) return false;

  std::vector<TensorData> weights;
  std::vector<TensorData> biases;
  Shape shape = graph.shape(node.result());
  shape[last_axis] = 0;
  for (const Node* sibling : siblings) {
    const TensorData& weight = *graph.constant(sibling->operands[1]);
    weights.push_back(sibling->attrs.flag(Attr::Transposed) ? weight : transposed(weight, {1, 0}));
    if (sibling->operands.size() == 3) biases.push_back(*graph.constant(sibling->operands[2]));
    shape[last_axis] += width_of(sibling);
  }
  const View x = planner.view(node.operands[0]);
  const View weight = planner.weight(weights, {shape[last_axis], x.shape.back()});
  Epilogue epilogue;
  if (!biases.empty()) epilogue.bias = planner.weight(biases, {shape[last_axis]});
  const View result = planner.scratch(x.dtype, shape, row_major(shape.size()));
  multiply_rows(planner, x, weight, result, epilogue);
  int64_t start = 0;
  for (const Node* sibling : siblings) {
    planner.set_view(sibling->result(), result.sliced(last_axis, start, width_of(sibling)));
    start += width_of(sibling);
  }
  return true;
}

// As [N, K].
View weight_of(Planner& planner, const Node& node) {
  const ValueId weight = node.operands[1];
  if (node.attrs.flag(Attr::Transposed)) return planner.view(weight);
  const Shape shape = planner.graph.shape(weight);
  if (planner.graph.constant(weight) && is_misaligned(planner.graph.dtype(weight), shape[1]))
    return arranged(planner, weight, shape, {1, 0});
  return planner.view(weight).transposed({1, 0});
}

}  // namespace

std::optional<View> bias_of(Planner& planner, const Node& node) {
  const ValueId bias = node.operand("bias");
  if (bias == kNoValue) return std::nullopt;
  return planner.for_library(planner.view(bias), {0});
}

View arranged(Planner& planner, ValueId value, const Shape& shape, const Ints& axes) {
  const TensorData* constant = planner.graph.constant(value);
  if (const std::optional<TensorData> split = constant ? reshaped_view(*constant, shape) : std::nullopt)
    return planner.weight({transposed(*split, axes)}, permuted(shape, axes));
  const View given = planner.view(value);
  std::optional<View> split = given.reshaped(shape);
  if (!split) split = planner.dense(given, row_major(given.rank())).reshaped(shape);
  return planner.dense(split->transposed(axes), row_major(axes.size()));
}

void multiply_by_library(Planner& planner, const View& rows, const View& weight,
                         const std::optional<View>& bias, const Followers& followers) {
  const Ints& order = followers.order();
  if (followers.suit_library()) {
    Epilogue epilogue = followers.as_epilogue();
    epilogue.bias = bias;
    return multiply_rows(planner, rows, weight, followers.result().transposed(order), epilogue);
  }
  const View result = planner.scratch(weight.dtype, followers.layout().shape, order);
  multiply_rows(planner, rows, weight, result.transposed(order), {.bias = bias});
  followers.apply_to(result);
}

void plan_matmul(Planner& planner, const Node& node) {
  const Shape shape = planner.graph.shape(node.result());
  const size_t rank = shape.size();
  const int64_t batch = element_count(shape) / (shape[rank - 2] * shape[rank - 1]);
  const auto matrices = [&](ValueId value) {
    const View view = planner.view(value);
    Shape full = shape;
    std::copy(view.shape.end() - 2, view.shape.end(), full.end() - 2);
    return as_matrices(planner, view.broadcast(full), {batch, full[rank - 2], full[rank - 1]});
  };
  const View a = matrices(node.operands[0]);
  const View b = matrices(node.operands[1]);
  const View result = planner.scratch(a.dtype, shape, row_major(rank));
  planner.set_view(node.result(), result);
  planner.add(MatmulCall{a, b, *result.reshaped({batch, a.shape[1], b.shape[2]}), {}}, "matmul");
}

void plan_linear(Planner& planner, const Node& node) {
  if (merge_siblings(planner, node)) return;
  View x = planner.view(node.operands[0]);
  const Ints order = row_major(x.rank());
  const Shape matrix{x.count() / x.shape.back(), x.shape.back()};
  if (!x.reshaped(matrix)) x = planner.dense(x, order);
  const View weight = weight_of(planner, node);
  const TiledProduct product{
      .x = *x.reshaped(matrix), .weight = weight, .columns = weight.shape[0], .bias = bias_of(planner, node)};
  const Followers followers(planner, node, order);
  // cuBLASLt is at least as fast, unless it needs another kernel to finish.
  Planner::Routes routes;
  if (can_tile(product) && (!followers.suit_library() || is_misaligned(x.dtype, product.columns)))
    routes.emplace_back([&] { multiply_in_tiles(planner, product, followers, "linear"); });
  routes.emplace_back([&] { multiply_by_library(planner, x, weight, product.bias, followers); });
  planner.choose("linear", routes);
}

}  // namespace mg::cuda

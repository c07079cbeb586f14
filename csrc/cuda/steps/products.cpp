// Matrix products and convolutions, as calls of cuBLASLt and cuDNN with what follows them folded in.
#include <algorithm>

#include "cuda/planner.h"
#include "memory/views.h"

namespace mg::cuda {
namespace {

// Takes along a residual addition and a ReLU, and moves `result` on to the last node taken.
Epilogue absorb_followers(Planner& planner, ValueId& result, const Ints& order) {
  const Graph& graph = planner.graph;
  const auto follower = [&](Op op) -> std::optional<std::pair<const Node*, ValueId>> {
    const Node* user = planner.only_user(result);
    if (!user || user->op != op || graph.type(user->result()) != graph.type(result)) return std::nullopt;
    return std::pair(user, user->operands[user->operands[0] == result ? 1 : 0]);
  };
  Epilogue epilogue;
  if (const auto sum = follower(Op::Add); sum && planner.has_view(sum->second)) {
    const View other = planner.view(sum->second);
    if (graph.type(sum->second) == graph.type(result) && other.is_dense(order)) {
      epilogue.residual = planner.for_library(other, order);
      result = sum->first->result();
    }
  }
  if (const auto bound = follower(Op::Maximum);
      bound && graph.scalar(bound->second) == 0.0 && graph.dtype(result) != DType::Float64) {
    epilogue.relu = true;
    result = bound->first->result();
  }
  return epilogue;
}

// Gives the node's result, and that of every follower up to `last`, the memory that the library writes.
View place_product(Planner& planner, const Node& node, ValueId last, const Ints& order) {
  const View result = planner.scratch(planner.graph.dtype(last), planner.graph.shape(last), order);
  for (ValueId value = node.result();; value = planner.only_user(value)->result()) {
    planner.set_view(value, result);
    if (value == last) return result;
  }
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

// rows[..., K] times weight[K, N], into a dense result.
void multiply_rows(Planner& planner, const View& rows, const View& weight, const View& result,
                   Epilogue epilogue) {
  const int64_t inner = weight.shape[0];
  const Shape product{1, rows.count() / inner, weight.shape[1]};
  planner.add(MatmulCall{as_matrices(planner, rows, {1, product[1], inner}),
                         as_matrices(planner, weight, {1, inner, product[2]}), *result.reshaped(product),
                         std::move(epilogue)});
}

std::optional<View> bias_of(Planner& planner, const Node& node) {
  if (node.operands.size() < 3) return std::nullopt;
  return planner.for_library(planner.view(node.operands[2]), {0});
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
  multiply_rows(planner, x, weight.transposed({1, 0}), result, epilogue);
  int64_t start = 0;
  for (const Node* sibling : siblings) {
    planner.set_view(sibling->result(), result.sliced(last_axis, start, width_of(sibling)));
    start += width_of(sibling);
  }
  return true;
}

// A one-dimensional image is one row high.
View as_image(const View& view) { return view.rank() == 4 ? view : view.with_unit_axis(2); }

Ints per_image_axis(const int64_t* values, size_t count, int64_t filler) {
  return count == 2 ? Ints{values[0], values[1]} : Ints{filler, values[0]};
}

View filter_of(Planner& planner, ValueId value) {
  const TensorData* constant = planner.graph.constant(value);
  if (!constant) return as_image(planner.view(value));
  const TensorData packed =
      transposed(constant->rank() == 4 ? *constant : with_unit_axis(*constant, 2), channels_last(4));
  return planner.weight({packed}, packed.shape).transposed({0, 3, 1, 2});
}

// Channels last, and grown with zeros to the given shape.
View padded_image(Planner& planner, const View& image, const Shape& shape, const Ints& before) {
  if (shape == image.shape) return planner.for_library(image, channels_last(4));
  const View padded = planner.scratch(image.dtype, shape, channels_last(4));
  write_padded(planner, image, std::nullopt, before, padded);
  return padded;
}

View zero_vector(Planner& planner, DType dtype, int64_t length) {
  return planner.weight({TensorData::dense(allocate_host_zeroed(length * itemsize(dtype)), dtype, {length})},
                        {length});
}

}  // namespace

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
  const View result = place_product(planner, node, node.result(), row_major(rank));
  planner.add(MatmulCall{a, b, *result.reshaped({batch, a.shape[1], b.shape[2]}), {}});
}

void plan_linear(Planner& planner, const Node& node) {
  if (merge_siblings(planner, node)) return;
  const View x = planner.view(node.operands[0]);
  View weight = planner.view(node.operands[1]);
  if (node.attrs.flag(Attr::Transposed)) weight = weight.transposed({1, 0});
  const Ints order = row_major(x.rank());
  ValueId last = node.result();
  Epilogue epilogue = absorb_followers(planner, last, order);
  epilogue.bias = bias_of(planner, node);
  multiply_rows(planner, x, weight, place_product(planner, node, last, order), epilogue);
}

bool suits_cudnn(const Graph& graph, const Node& node) {
  return graph.rank(node.result()) < 5 && node.attrs.integer(Attr::Groups) == 1 &&
         graph.dtype(node.result()) != DType::Float64;
}

void plan_convolution(Planner& planner, const Node& node) {
  const Graph& graph = planner.graph;
  const DType dtype = graph.dtype(node.result());
  const size_t spatial = graph.rank(node.result()) - 2;
  const bool fits = element_count(graph.shape(node.result())) <= INT32_MAX &&
                    element_count(graph.shape(node.operands[0])) <= INT32_MAX / 4;
  if (!suits_cudnn(graph, node) || !fits) return plan_direct_convolution(planner, node);
  const View x = as_image(planner.view(node.operands[0]));
  const View weight = filter_of(planner, node.operands[1]);
  const Ints strides = per_image_axis(node.attrs.ints(Attr::Strides).data(), spatial, 1);
  const Ints dilations = per_image_axis(node.attrs.ints(Attr::Dilations).data(), spatial, 1);
  Ints before = per_image_axis(node.attrs.ints(Attr::Pads).data(), spatial, 0);
  const Ints after = per_image_axis(node.attrs.ints(Attr::Pads).data() + spatial, spatial, 0);

  const Ints order = channels_last(spatial + 2);
  ValueId last = node.result();
  Epilogue epilogue = absorb_followers(planner, last, order);
  epilogue.bias = bias_of(planner, node);
  const View result = as_image(place_product(planner, node, last, order));

  const Ints none{0, 0};
  if (weight.shape[2] * weight.shape[3] == 1 && strides == Ints{1, 1} && before == none && after == none) {
    const View matrix = weight.without_axis(3).without_axis(2).transposed({1, 0});
    return multiply_rows(planner, x.transposed(channels_last(4)), matrix, result.transposed(channels_last(4)),
                         epilogue);
  }

  // Tensor cores want channels in fours at least, and cuDNN pads both sides alike.
  Shape image = x.shape;
  Shape filter = weight.shape;
  image[1] = filter[1] = (x.shape[1] + 3) / 4 * 4;
  Ints offsets(4, 0);
  for (size_t i = 0; i < 2; ++i) {
    if (before[i] == after[i] && before[i] <= (filter[2 + i] - 1) * dilations[i]) continue;
    image[2 + i] += before[i] + after[i];
    offsets[2 + i] = std::exchange(before[i], 0);
  }
  if (!epilogue.bias) epilogue.bias = zero_vector(planner, dtype, filter[0]);
  planner.add(ConvolutionCall{padded_image(planner, x, image, offsets),
                              padded_image(planner, weight, filter, Ints(4, 0)), result, strides, dilations,
                              before, epilogue});
}

}  // namespace mg::cuda

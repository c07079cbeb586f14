// Matrix products.
#include "metal/workarounds/rules.h"

namespace mg::metal {
namespace {

// Bounds the elementwise products that an integer matmul holds at once.
constexpr int64_t kMaxProducts = int64_t{1} << 26;
// Up to this many rows or columns, a product goes to MPS's matrix-vector kernel.
constexpr int64_t kMaxVectors = 16;

// The operand's matrices under the given batch axes.
Shape with_batch(Shape batch, const Shape& operand) {
  batch.push_back(operand[operand.size() - 2]);
  batch.push_back(operand.back());
  return batch;
}

ValueId with_rank(Rewriter& r, ValueId x, size_t rank) {
  Shape shape = r.shape(x);
  while (shape.size() < rank) shape.insert(shape.begin(), 1);
  return r.reshape(x, shape);
}

}  // namespace

// Rank 5 aborts, and a product with one matrix on its right is best at rank 2.
ValueId flatten_matmul(Rewriter& r, const Node& node) {
  if (node.op != Op::MatMul || r.graph.rank(node.result()) == 2) return kNoValue;
  const Shape shape = r.shape(node.result());
  const ValueId a = node.operands[0];
  const ValueId b = node.operands[1];
  if (const Shape matrix = with_batch({}, r.shape(b)); element_count(matrix) == element_count(r.shape(b))) {
    return r.reshape(r.add(Op::MatMul, {r.reshape(a, as_rows(r.shape(a))), r.reshape(b, matrix)}), shape);
  }
  const Shape batch(shape.begin(), shape.end() - 2);
  const int64_t count = element_count(batch);
  const bool merges = shape.size() > kMaxKernelRank || count > kMaxBatch;
  const auto prepared = [&](ValueId x) {
    const Shape own = r.shape(x);
    return merges ? r.reshape(r.broadcast(x, with_batch(batch, own)), with_batch({count}, own))
                  : with_rank(r, x, shape.size());
  };
  const ValueId left = prepared(a);
  const ValueId right = prepared(b);
  const auto part = [&](int64_t begin, int64_t end) {
    return r.add(Op::MatMul, {r.slice(left, 0, begin, end), r.slice(right, 0, begin, end)});
  };
  const ValueId product =
      merges ? r.concat_tiles(0, count, kMaxBatch, part) : r.add(Op::MatMul, {left, right});
  return r.reshape(product, shape);
}

// MPSGraph aborts on an integer matrix product.
ValueId multiply_integer_matrices(Rewriter& r, const Node& node) {
  if (node.op != Op::MatMul || is_float(r.dtype(node.result()))) return kNoValue;
  const size_t rank = r.graph.rank(node.result());
  const auto with_unit_axis = [&](ValueId x, size_t axis) {
    Shape shape = r.shape(x);
    shape.insert(shape.begin() + axis, 1);
    return r.reshape(x, shape);
  };
  const ValueId rows = with_unit_axis(node.operands[0], rank - 1);
  const ValueId columns = with_unit_axis(r.swap_last_axes(node.operands[1]), rank - 2);
  const int64_t tile = std::max<int64_t>(kMaxProducts / element_count(r.shape(node.result())), 1);
  return r.sum_tiles(r.shape(rows).back(), tile, [&](int64_t begin, int64_t end) {
    const ValueId products =
        r.add(Op::Multiply, {r.slice(rows, rank, begin, end), r.slice(columns, rank, begin, end)});
    return r.reduce(Op::ReduceSum, products, rank, false);
  });
}

ValueId widen_batched_halves(Rewriter& r, const Node& node) {
  const DType dtype = r.dtype(node.result());
  if (node.op != Op::MatMul || !is_half(dtype) || r.graph.rank(node.result()) == 2) return kNoValue;
  const auto wide = [&](size_t operand) { return r.cast(node.operands[operand], DType::Float32); };
  return r.cast(r.add(Op::MatMul, {wide(0), wide(1)}), dtype);
}

// A product of slices that are still views has been as wrong as the whole. Partial sums would round twice, or
// overflow, in half precision.
ValueId split_inner_axis(Rewriter& r, const Node& node) {
  if (node.op != Op::MatMul) return kNoValue;
  const int64_t inner = r.shape(node.operands[0]).back();
  if (inner <= kMaxInnerExtent) return kNoValue;
  const size_t rank = r.graph.rank(node.result());
  const ValueId sum = r.sum_tiles(inner, kMaxInnerExtent, [&](int64_t begin, int64_t end) {
    const auto part = [&](size_t operand, size_t axis) {
      return r.pack(r.cast(r.slice(node.operands[operand], axis, begin, end), DType::Float32), {Op::Slice});
    };
    return r.add(Op::MatMul, {part(0, rank - 1), part(1, rank - 2)});
  });
  return r.cast(sum, r.dtype(node.result()));
}

// MPSGraph may hand the kernel a view. A broadcast one gives zeros, and the float16 matrix-vector kernel
// aborts or misreads on gaps between rows when both operands run along the inner axis.
ValueId pack_matrices(Rewriter& r, const Node& node) {
  if (node.op != Op::MatMul) return kNoValue;
  const Shape shape = r.shape(node.result());
  const bool minds_gaps = r.dtype(node.result()) == DType::Float16 &&
                          std::min(shape[shape.size() - 2], shape.back()) <= kMaxVectors &&
                          (shape.back() == 1 || ViewChain(r.graph, node.operands[1]).has(Op::Transpose));
  ValueIds operands = node.operands;
  for (ValueId& x : operands) {
    x = minds_gaps ? r.pack(x, {Op::Broadcast, Op::Slice}) : r.pack(x, {Op::Broadcast});
    // In a batch, a transpose can put another axis between the rows.
    if (minds_gaps && shape.size() > 2) x = r.pack(x, {Op::Transpose});
  }
  return operands == node.operands ? kNoValue : r.add(Op::MatMul, operands);
}

}  // namespace mg::metal

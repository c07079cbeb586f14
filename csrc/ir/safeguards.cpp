#include "ir/safeguards.h"

#include <cmath>

#include "ir/ops/ops.h"

namespace mg::ops {
namespace {

Shape shape_of(Tensor x) { return x.graph->shape(x.id); }

Tensor along_last_axis(Op op, Tensor x) { return reduce(op, x, Ints{x.rank() - 1}, true); }

// For each query, whether it sees a flagged key. `seen` is [1 or batch, 1 or key heads, rows, keys] and
// `flags` is [batch, key heads, keys, 1]. The result has the elements of [batch, key heads, rows].
Tensor sees_flagged_key(Tensor seen, Tensor flags, DType dtype) {
  const Shape keys = shape_of(flags);
  seen = astype(seen, dtype);
  flags = astype(flags, dtype);
  if (shape_of(seen)[1] > 1) return greater(matmul(seen, flags), 0);
  // With the heads as rows, a mask that they share is not repeated.
  return greater(matmul(reshape(flags, {keys[0], 1, keys[1], keys[2]}), matrix_transpose(seen)), 0);
}

// `seen` broadcasts against the scores. A row of x that no query sees is simply cleared. In the others,
// elements that are not finite are taken out, and given back to the queries that see one.
Tensor with_visible(Tensor x, Tensor seen, bool is_keys, const Attend& attend) {
  const Shape shape = shape_of(x);
  const Shape mask = shape_of(seen);
  const int64_t heads = mask[1] == 1 ? 1 : shape[1];
  const int64_t group = mask[1] / heads;
  seen = broadcast_to(seen, {mask[0], mask[1], mask[2], shape[2]});
  seen = reshape(seen, {mask[0], heads, group * mask[2], shape[2]});
  if (group * mask[2] == 1) return attend(where(matrix_transpose(seen), x, 0));

  x = where(matrix_transpose(any(seen, Ints{2}, true)), x, 0);
  const Tensor finite = isfinite(x);
  const Tensor result = attend(where(finite, x, 0));
  const Shape whole = shape_of(result);
  const int64_t key_heads = shape[0] * shape[1];
  const Tensor grouped = reshape(result, {key_heads, whole[1] / shape[1], whole[2], whole[3]});
  const Tensor reached = reshape(sees_flagged_key(seen, logical_not(all(finite, Ints{3}, true)), x.dtype()),
                                 {key_heads, group, mask[2], 1});
  // A key spoils the whole row, and a value only its own feature.
  const Operand spoilt =
      is_keys ? Operand(std::nan(""))
              : grouped + reshape(sum(where(finite, 0, x), Ints{2}, true), {key_heads, 1, 1, shape[3]});
  return reshape(where(reached, spoilt, grouped), extents(result));
}

}  // namespace

std::optional<Tensor> whole_mask(const Tensors& operands, const Attributes& attrs) {
  const bool has_mask = operands.size() == 4;
  if (!attrs.flag(Attr::Causal)) return has_mask ? std::optional(operands[3]) : std::nullopt;
  Graph& graph = *operands[0].graph;
  const auto positions = [&](Tensor x, int64_t axis) {
    return along_axis(astype(iota(graph, extent(x, 2)), DType::Int32), axis, 4);
  };
  return where(less_equal(positions(operands[1], 3), positions(operands[0], 2)),
               has_mask ? operands[3] : Operand(0).to(graph, operands[0].dtype()), -kInfinity);
}

Tensor hides(Tensor mask) { return less_equal(mask, hiding_mask(mask.dtype())); }

Tensor with_visible_keys(Tensor keys, Tensor mask, const Attend& attend) {
  return with_visible(keys, logical_not(hides(mask)), true, attend);
}

Tensor with_visible_values(Tensor values, Tensor mask, const Attend& attend) {
  // Where a finite mask hides all of a row's keys, the highest keep their weight.
  const Tensor is_highest =
      logical_and(equal(mask, along_last_axis(Op::ReduceMax, mask)), greater(mask, -kInfinity));
  return with_visible(values, logical_or(logical_not(hides(mask)), is_highest), false, attend);
}

Tensor conditioned_rows(Tensor x, bool will_be_centred) {
  Tensor rows = widen(x);
  if (will_be_centred) {
    // The element nearest to zero, or zero for a row that lies on both sides of it.
    rows = rows -
           minimum(maximum(along_last_axis(Op::ReduceMin, rows), 0), along_last_axis(Op::ReduceMax, rows));
  }
  if (x.dtype() == DType::Float16) return rows;
  // A row that shrinks to the limit is still so large that epsilon counts for nothing. The least factor is
  // for a row with an infinity.
  const bool is_double = x.dtype() == DType::Float64;
  const double limit = is_double ? 0x1p400 : 0x1p40;
  const double least_factor = is_double ? 0x1p-624 : 0x1p-88;
  return rows * clip(limit / along_last_axis(Op::ReduceMax, abs(rows)), least_factor, 1.0);
}

}  // namespace mg::ops

// Argmax and sorting, where MPSGraph's treatment of ties and NaN is wrong or unconfirmed.
#include <bit>

#include "metal/workarounds/rules.h"

namespace mg::metal {
namespace {

int64_t low_bits(int count) { return static_cast<int64_t>((uint64_t{1} << count) - 1); }

int64_t infinity_bits(DType dtype) {
  if (dtype == DType::Float16) return 0x7c00;
  return dtype == DType::BFloat16 ? 0x7f80 : 0x7f800000;
}

// An int32 or int64 whose low bits, as many as x has, order as x does when read as an unsigned number.
// Both zeros get one key, and every NaN gets the highest.
ValueId sort_key(Rewriter& r, ValueId x) {
  const DType dtype = r.dtype(x);
  const int width = bit_count(dtype);
  ValueId key = r.cast(r.bitcast(x, signed_like(dtype)), width == 64 ? DType::Int64 : DType::Int32);
  if (is_unsigned_integer(dtype)) return key;
  if (is_float(dtype)) {
    const int64_t nan = infinity_bits(dtype) + 1;
    const ValueId magnitude = r.with(Op::And, key, low_bits(width - 1));
    key = r.select(r.with(Op::Less, key, 0), r.add(Op::Negative, {magnitude}), magnitude);
    key = r.select(r.with(Op::Less, magnitude, nan), key, r.integer(key, nan));
  }
  return r.with(Op::Xor, key, ~low_bits(width - 1));
}

// The stable ascending order of each row of keys, by a radix sort. Each pass sorts a digit joined to the
// element's place so far, which leaves no ties.
ValueId order_rows(Rewriter& r, ValueId keys, int width) {
  const Shape shape = r.shape(keys);
  const Shape flat{shape[0] * shape[1]};
  const int place_bits = std::bit_width(static_cast<uint64_t>(shape[1] - 1));
  // A sort that passes through float32 keeps 24 bits.
  const int key_bits = width + place_bits <= 24 || !r.may_assume(Assumption::WideSortKeys) ? 24 : 31;
  const int digit_bits = std::max(key_bits - place_bits, 1);
  const ValueId places = r.positions(DType::Int32, shape[1], 1, 2);
  const ValueId row_starts = r.with(Op::Multiply, r.positions(DType::Int64, shape[0], 0, 2), shape[1]);
  const auto reorder = [&](ValueId x, ValueId order) {
    return r.gather(r.reshape(x, flat), r.add(Op::Add, {order, row_starts}));
  };
  ValueId order = kNoValue;
  for (int shift = 0; shift < width; shift += digit_bits) {
    ValueId digit = r.with(Op::ShiftRight, keys, shift);
    digit = r.cast(r.with(Op::And, digit, low_bits(std::min(digit_bits, width - shift))), DType::Int32);
    if (order != kNoValue) digit = reorder(digit, order);
    const ValueId unique = r.add(Op::Or, {r.with(Op::ShiftLeft, digit, place_bits), places});
    const ValueId step = r.add(Op::TopK, {unique, r.graph.add_ints({shape[1]})},
                               {{Attr::Axis, int64_t{1}}, {Attr::Largest, false}});
    order = order == kNoValue ? step : r.cast(reorder(r.cast(order, DType::Int32), step), DType::Int64);
  }
  return order;
}

}  // namespace

ValueId find_first_extreme(Rewriter& r, const Node& node) {
  if (node.op != Op::ArgMin && node.op != Op::ArgMax) return kNoValue;
  const size_t axis = node.attrs.integer(Attr::Axis);
  const Shape shape = merge_around(r.shape(node.operands[0]), axis, axis);
  const ValueId x = r.reshape(node.operands[0], shape);
  const ValueId extreme = r.reduce(node.op == Op::ArgMin ? Op::ReduceMin : Op::ReduceMax, x, 1, true);
  ValueId found = r.add(Op::Equal, {x, extreme});
  if (is_float(r.dtype(x))) found = r.add(Op::Or, {found, r.add(Op::IsNan, {x})});
  const ValueId places = r.positions(DType::Int32, shape[1], 1, 3);
  const ValueId first =
      r.reduce(Op::ReduceMin, r.select(found, places, r.integer(places, shape[1] - 1)), 1, true);
  return r.reshape(r.cast(first, DType::Int64), r.shape(node.result()));
}

// MPSGraph's sort puts a negative NaN first, and has been wrong for int64 and along a leading axis. So it
// gets only rows of distinct int32.
ValueId sort_by_unique_keys(Rewriter& r, const Node& node) {
  if (node.op != Op::TopK) return kNoValue;
  const size_t axis = node.attrs.integer(Attr::Axis);
  const Shape shape = merge_around(r.shape(node.operands[0]), axis, axis);
  const Shape result = r.shape(node.result());
  ValueId rows = r.reshape(node.operands[0], shape);
  if (shape[2] > 1) rows = r.swap_last_axes(rows);
  ValueId keys = sort_key(r, r.reshape(rows, {shape[0] * shape[2], shape[1]}));
  if (node.attrs.flag(Attr::Largest)) keys = r.add(Op::Not, {keys});
  ValueId order = r.slice(order_rows(r, keys, bit_count(r.dtype(rows))), 1, 0, result[axis]);
  if (shape[2] > 1) order = r.swap_last_axes(r.reshape(order, {shape[0], shape[2], result[axis]}));
  return r.reshape(order, result);
}

}  // namespace mg::metal

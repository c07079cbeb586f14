// Argmax and sorting, where MPSGraph's treatment of ties and NaN is wrong or unconfirmed.
#include <bit>
#include <cmath>
#include <limits>

#include "metal/workarounds/rules.h"

namespace mg::metal {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// Shipping code gave MPSGraph's topK no larger k.
constexpr int64_t kMaxTopK = 16;
// A shorter row is simply sorted, and a longer one has places that float32 cannot rank.
constexpr int64_t kMinSelectedRow = 1024;
constexpr int64_t kMaxSelectedRow = int64_t{1} << 22;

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

// The elements of each row of a matrix at that row's places.
ValueId take_in_rows(Rewriter& r, ValueId x, ValueId places) {
  const Shape shape = r.shape(x);
  if (shape[0] > 1)
    places =
        r.add(Op::Add, {places, r.with(Op::Multiply, r.positions(DType::Int64, shape[0], 0, 2), shape[1])});
  return r.gather(r.reshape(x, {shape[0] * shape[1]}), places);
}

// Places have at most 31 bits, and a gather moves narrow values more simply.
ValueId take_places(Rewriter& r, ValueId places, ValueId order) {
  return r.cast(take_in_rows(r, r.cast(places, DType::Int32), order), DType::Int64);
}

// MPSGraph's own: an ascending sort of whole rows, or its topK.
ValueId native_order(Rewriter& r, ValueId rows, int64_t count, bool largest) {
  return r.add(Op::TopK, {rows, r.graph.add_ints({count})},
               {{Attr::Axis, int64_t{1}}, {Attr::Largest, largest}});
}

// The stable ascending order of each row of keys, by a radix sort. Each pass sorts a digit joined to the
// element's place so far, which leaves no ties.
ValueId order_rows(Rewriter& r, ValueId keys, int width) {
  const Shape shape = r.shape(keys);
  const int place_bits = std::bit_width(static_cast<uint64_t>(shape[1] - 1));
  // A sort that passes through float32 keeps 24 bits.
  const int key_bits = width + place_bits <= 24 || !r.may_assume(Assumption::WideSortKeys) ? 24 : 31;
  const int digit_bits = std::max(key_bits - place_bits, 1);
  const ValueId places = r.positions(DType::Int32, shape[1], 1, 2);
  ValueId order = kNoValue;
  for (int shift = 0; shift < width; shift += digit_bits) {
    ValueId digit = r.with(Op::ShiftRight, keys, shift);
    digit = r.cast(r.with(Op::And, digit, low_bits(std::min(digit_bits, width - shift))), DType::Int32);
    if (order != kNoValue) digit = take_in_rows(r, digit, order);
    const ValueId unique = r.add(Op::Or, {r.with(Op::ShiftLeft, digit, place_bits), places});
    const ValueId step = native_order(r, unique, shape[1], false);
    order = order == kNoValue ? step : take_places(r, order, step);
  }
  return order;
}

ValueId sort_rows(Rewriter& r, ValueId rows, int64_t count, bool largest) {
  ValueId keys = sort_key(r, rows);
  if (largest) keys = r.add(Op::Not, {keys});
  return r.slice(order_rows(r, keys, bit_count(r.dtype(rows))), 1, 0, count);
}

// The places of the largest floats, with equal ones in their order. MPSGraph's topK is not known to order
// ties or NaN. So it finds only the least value that is taken, and then chooses by distinct scores: first
// what lies above that value, then the earliest that equal it.
ValueId select_by_top_k(Rewriter& r, ValueId rows, int64_t count) {
  const int64_t length = r.shape(rows)[1];
  rows = r.cast(rows, DType::Float32);
  const ValueId is_nan = r.add(Op::IsNan, {rows});
  const ValueId numbers = r.select(is_nan, r.real(rows, kInfinity), rows);
  const ValueId least =
      r.reduce(Op::ReduceMin, take_in_rows(r, numbers, native_order(r, numbers, count, true)), 1, true);
  const ValueId is_above = r.add(Op::Or, {is_nan, r.add(Op::Less, {least, numbers})});
  const ValueId rank =
      r.select(is_above, r.integer(rows, 2 * length),
               r.select(r.add(Op::Equal, {numbers, least}), r.integer(rows, length), r.integer(rows, 0)));
  return native_order(r, r.add(Op::Subtract, {rank, r.positions(DType::Float32, length, 1, 2)}), count, true);
}

// Places that include those of the largest floats, in order: they lie in the runs whose maxima are largest.
// Some may be past the row's end, where `rows` gains -inf.
ValueId select_by_maxima(Rewriter& r, ValueId& rows, int64_t count, int64_t run) {
  const Shape shape = r.shape(rows);
  const int64_t runs = (shape[1] + run - 1) / run;
  rows = r.pad_axis(rows, 1, 0, runs * run - shape[1], -kInfinity);
  const ValueId maxima = r.reduce(Op::ReduceMax, r.reshape(rows, {shape[0], runs, run}), 2, false);
  ValueId chosen = sort_rows(r, maxima, count, true);
  chosen = take_places(r, chosen, native_order(r, r.cast(chosen, DType::Int32), count, false));
  const ValueId starts = r.with(Op::Multiply, r.reshape(chosen, {shape[0], count, 1}), run);
  return r.reshape(r.add(Op::Add, {starts, r.positions(DType::Int64, run, 2, 3)}), {shape[0], count * run});
}

// A few of the largest floats of long rows, as sampling and search need, are picked before they are sorted.
ValueId first_in_order(Rewriter& r, ValueId rows, int64_t count, bool largest) {
  const int64_t length = r.shape(rows)[1];
  const auto run = static_cast<int64_t>(std::sqrt(static_cast<double>(length) / static_cast<double>(count)));
  if (!largest || !is_float(r.dtype(rows)) || length < kMinSelectedRow || length > kMaxSelectedRow || run < 4)
    return sort_rows(r, rows, count, largest);
  const ValueId places =
      count <= kMaxTopK ? select_by_top_k(r, rows, count) : select_by_maxima(r, rows, count, run);
  return take_places(r, places, sort_rows(r, take_in_rows(r, rows, places), count, true));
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
  ValueId order = first_in_order(r, r.reshape(rows, {shape[0] * shape[2], shape[1]}), result[axis],
                                 node.attrs.flag(Attr::Largest));
  if (shape[2] > 1) order = r.swap_last_axes(r.reshape(order, {shape[0], shape[2], result[axis]}));
  return r.reshape(order, result);
}

}  // namespace mg::metal

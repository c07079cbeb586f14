#include "ir/block_decoding.h"

#include <bit>

#include "base/element.h"
#include "ir/ops/ops.h"

namespace mg {
namespace {

using Meaning = PackedNumbers::Meaning;

// These give expressions of the bytes `b` and the index `i`.

std::string field_source(BitField field) {
  const std::string bit = str("(i / ", field.run, "u * ", field.width, "u)");
  const std::string byte = str(field.at, "u + ", bit, " / 8u * ", field.run, "u + i % ", field.run, 'u');
  std::string bits = str("unsigned(b[", byte, "])");
  // The next byte may lie past the data, so it is read only when the number reaches into it.
  if (8 % field.width != 0)
    bits = str('(', bits, " | (", bit, " % 8u + ", field.width, "u > 8u ? unsigned(b[", byte,
               " + 1u]) << 8 : 0u))");
  return str("((", bits, " >> (", bit, " % 8u)) & ", (1U << field.width) - 1, "u)");
}

std::string bits_source(const PackedNumbers& numbers) {
  if (numbers.width() == 0) return "0u";
  if (numbers.is_six_bits) {
    const std::string own = str("unsigned(b[", numbers.low.at, "u + i / 8u * 4u + i % 4u])");
    const std::string shared = str("unsigned(b[", numbers.low.at + 8, "u + i % 4u])");
    return str("(i % 8u < 4u ? (", own, " & 63u) : (((", shared, " >> (i / 8u * 4u)) & 15u) | (", own,
               " >> 6 << 4)))");
  }
  if (numbers.high.width == 0) return field_source(numbers.low);
  return str('(', field_source(numbers.low), " | (", field_source(numbers.high), " << ", numbers.low.width,
             "))");
}

std::string value_source(const PackedNumbers& numbers, const std::string& table) {
  const int sign = (1 << numbers.width()) / 2;
  switch (numbers.meaning) {
    case Meaning::Signed:
      return str("float(int(bits ^ ", sign, "u) - ", sign, ')');
    case Meaning::Level:
      return str("float_from_bits(", table, "[bits])");
    case Meaning::Float16:
      return "float_from_half(bits)";
    case Meaning::BFloat16:
      return "float_from_bits(bits << 16)";
    case Meaning::Exponent:
      return "float_from_bits(bits < 2u ? 0x200000u << bits : (bits - 1u) << 23)";
    default:
      return str("float(int(bits) + ", numbers.offset, ')');
  }
}

std::string function_source(const std::string& name, const std::string& body) {
  return str("BLOCK_FUNCTION float ", name, "(BlockBytes b, unsigned i) {\n  ", body, "\n}\n");
}

std::string numbers_source(const PackedNumbers& numbers, const std::string& name) {
  std::string table;
  // As bits, which no locale or rounding can change.
  for (const float level : numbers.levels) table += str(std::bit_cast<uint32_t>(level), "u, ");
  if (!table.empty()) table = str("BLOCK_TABLE unsigned ", name, "_levels[] = {", table, "};\n");
  return table +
         function_source(name, str("i ^= ", numbers.flip, "u;\n  unsigned bits = ", bits_source(numbers),
                                   ";\n  return ", value_source(numbers, name + "_levels"), ';'));
}

std::string factor_source(const GroupFactor& factor, int group, const std::string& name) {
  return numbers_source(factor.of_unit, name + "_of_unit") +
         numbers_source(factor.of_group, name + "_of_group") +
         function_source(name,
                         str("return ", name, "_of_unit(b, 0u) * ", name, "_of_group(b, i / ", group, "u);"));
}

}  // namespace

std::string decoder_source(const BlockFormat& format, const std::string& name) {
  return numbers_source(format.code, name + "_code") +
         factor_source(format.scale, format.group, name + "_scale") +
         factor_source(format.minimum, format.group, name + "_minimum");
}

namespace ops {
namespace {

template <class Element>
Tensor make_table(Graph& graph, DType dtype, int count, const Element& element) {
  const TensorData table = TensorData::allocate(dtype, {count});
  for (int i = 0; i < count; ++i) store_double(dtype, table.address() + i * itemsize(dtype), element(i));
  return {&graph, graph.add_constant(table)};
}

// These take [units, bytes] and give [units, count].

Tensor read_planes(Tensor units, BitField field, int count) {
  const int size = count * field.width / 8;
  const Tensor bytes = slice_axis(units, 1, field.at, field.at + size);
  if (field.width == 8) return bytes;
  const Tensor shifts =
      make_table(*units.graph, DType::UInt8, 8 / field.width, [&](int i) { return i * field.width; });
  const Tensor runs = reshape(bytes, {extent(units, 0) * (size / field.run), 1, field.run});
  const Tensor planes =
      bitwise_and(bitwise_right_shift(runs, expand_dims(shifts, {1})), (1 << field.width) - 1);
  return reshape(planes, {extent(units, 0), count});
}

Tensor read_bits(Tensor units, const PackedNumbers& numbers, int count) {
  if (numbers.is_planar(count)) {
    const Tensor low = read_planes(units, numbers.low, count);
    if (numbers.high.width == 0) return low;
    return bitwise_or(low, bitwise_left_shift(read_planes(units, numbers.high, count), numbers.low.width));
  }
  const DType dtype = numbers.width() > 8 ? DType::UInt16 : DType::UInt8;
  const auto for_each = [&](DType type, const auto& element) {
    return make_table(*units.graph, type, count, [&](int i) { return element(numbers.locate(i)); });
  };
  const auto read_piece = [&](BitPiece BitPlace::* piece) {
    const Tensor places = for_each(DType::Int64, [&](BitPlace place) { return (place.*piece).byte; });
    const Tensor bytes = astype(take(units, places, 1), dtype);
    if (numbers.width() == 16) return bytes;
    const Tensor shifts = for_each(dtype, [&](BitPlace place) { return (place.*piece).shift; });
    const Tensor masks = for_each(dtype, [&](BitPlace place) { return (1 << (place.*piece).width) - 1; });
    return bitwise_and(bitwise_right_shift(bytes, shifts), masks);
  };
  const Tensor low = read_piece(&BitPlace::low);
  if (numbers.high.width == 0 && 8 % numbers.low.width == 0) return low;
  const Tensor low_widths = for_each(dtype, [](BitPlace place) { return place.low.width; });
  return bitwise_or(low, bitwise_left_shift(read_piece(&BitPlace::high), low_widths));
}

// The bits take the shape, so that no reshape parts the arithmetic that follows.
Tensor read_numbers(Tensor units, const PackedNumbers& numbers, int count, const Extents& shape) {
  Graph& graph = *units.graph;
  if (numbers.width() == 0) return {&graph, graph.add_scalar(DType::Float32, numbers.offset)};
  const Tensor bits = reshape(read_bits(units, numbers, count), shape);
  const int sign = 1 << (numbers.width() - 1);
  switch (numbers.meaning) {
    case Meaning::Unsigned:
      return numbers.offset == 0 ? widen(bits) : widen(bits) + numbers.offset;
    case Meaning::Signed:
      return numbers.width() == 8 ? widen(bitcast(bits, DType::Int8)) : widen(bitwise_xor(bits, sign)) - sign;
    case Meaning::Float16:
      return widen(bitcast(bits, DType::Float16));
    case Meaning::BFloat16:
      return widen(bitcast(bits, DType::BFloat16));
    default:
      return take(make_table(graph, DType::Float32, 2 * sign, [&](int i) { return numbers.value_of(i); }),
                  bits, 0);
  }
}

Tensor decode(Tensor units, const BlockFormat& format, const Extents& shape) {
  if (!format.has_factors()) return read_numbers(units, format.code, format.elements, shape);
  const Extent count = extent(units, 0);
  const int groups = format.elements / format.group;
  const auto read_factor = [&](const GroupFactor& factor) {
    return read_numbers(units, factor.of_unit, 1, {count, 1, 1}) *
           read_numbers(units, factor.of_group, groups, {count, groups, 1});
  };
  const Tensor scaled = read_numbers(units, format.code, format.elements, {count, groups, format.group}) *
                        read_factor(format.scale);
  return reshape(format.has_minimum() ? scaled - read_factor(format.minimum) : scaled, shape);
}

}  // namespace

Tensor plain_dequantize(const Tensors& operands, const BlockFormat& format, int64_t block_size) {
  const Graph& graph = *operands[0].graph;
  Shape shape = graph.shape(operands[0].id);
  const int64_t units = element_count(shape) / format.bytes;
  const int64_t blocks = units * format.elements / block_size;
  Tensor values = decode(reshape(operands[0], {units, format.bytes}), format, {blocks, block_size});
  const auto apply = [&](Op op, Tensor parameter, double neutral) {
    if (graph.scalar(parameter.id) == neutral) return;
    if (parameter.rank() > 0) parameter = reshape(parameter, {blocks, 1});
    values = emit(op, {values, astype(parameter, DType::Float32)});
  };
  apply(Op::Subtract, operands[2], 0);
  apply(Op::Multiply, operands[1], 1);
  apply(Op::Add, operands[3], 0);
  shape.back() = format.elements_in(shape.back());
  return reshape(values, Extents(shape.begin(), shape.end()));
}

}  // namespace ops
}  // namespace mg

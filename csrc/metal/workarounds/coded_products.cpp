// Products whose constant weight goes to MPSGraph as 4-bit or 8-bit codes, dequantised directly before the
// product, where MPSGraph can fuse the two.
//
// Its dequantisation is `scale * (code - zero)`, and shipping code gives it one zero for the tensor. So a
// group of weights is written as `scale * (code - zero) + offset`. The offsets, if any, multiply the sums of
// the activations over each group, which is a far smaller product.
#include <array>
#include <cmath>
#include <optional>

#include "base/element.h"
#include "base/error.h"
#include "ir/block_formats.h"
#include "memory/weight_cache.h"
#include "metal/workarounds/rules.h"
#include "passes/pass.h"

namespace mg::metal {
namespace {

struct Coding {
  const BlockFormat* format;
  std::string stored;  // the format that MPSGraph reads
  int shift;           // a stored code is the format's own, less this
  int zero;            // as one of the format's own codes
  bool has_offsets;
  int64_t group;
  Shape shape;  // of the weight, with its padding

  int bits() const { return stored[1] - '0'; }
  Shape groups() const { return {shape[0], shape[1] / group}; }
};

double entry(const TensorData& parameter, int64_t index) {
  return load_double(parameter.dtype,
                     parameter.address() + (parameter.rank() == 0 ? 0 : index * itemsize(parameter.dtype)));
}

// The lowest and highest code, if all are whole numbers that one byte can tell apart.
std::optional<std::pair<int, int>> code_range(const PackedNumbers& code) {
  if (code.width() > 8) return std::nullopt;
  float lowest = code.value_of(0);
  float highest = lowest;
  for (uint32_t bits = 0; bits < 1U << code.width(); ++bits) {
    const float value = code.value_of(bits);
    if (value != std::floor(value)) return std::nullopt;
    lowest = std::min(lowest, value);
    highest = std::max(highest, value);
  }
  return std::pair(static_cast<int>(lowest), static_cast<int>(highest));
}

std::optional<Coding> coding_for(Rewriter& r, const Node& node) {
  const Graph& graph = r.graph;
  if (node.op != Op::BlockLinear || !std::all_of(node.operands.begin() + 1, node.operands.begin() + 5,
                                                 [&](ValueId x) { return graph.constant(x); })) {
    return std::nullopt;
  }
  const std::string& name = node.attrs.text(Attr::Format);
  const BlockFormat& format = block_format(name);
  const std::optional<std::pair<int, int>> range = code_range(format.code);
  const int64_t group = format.has_factors() ? format.group : node.attrs.integer(Attr::BlockSize);
  const Shape bytes = r.shape(node.operand("data"));
  const Shape shape{bytes[0], format.elements_in(bytes[1])};
  if (!range || group % kBlockMultiple != 0 || shape[1] - r.shape(node.operand("x")).back() >= group)
    return std::nullopt;
  const auto [lowest, highest] = *range;
  const bool is_nibbles = highest - lowest < 16;
  if (is_nibbles && !r.may_assume(Assumption::Nibbles)) return std::nullopt;

  const double zero = entry(*graph.constant(node.operand("zero_points")), 0);
  const bool has_one_zero = !format.has_minimum() && (zero == 0 || !format.has_scale()) && zero >= lowest &&
                            zero <= highest && zero == std::floor(zero) &&
                            is_filled_with(graph, node.operand("zero_points"), zero) &&
                            is_filled_with(graph, node.operand("biases"), 0);
  const bool is_signed = name == "i4" || name == "i8";
  // Codes about their middle leave small offsets, so that the two products hardly cancel.
  return Coding{.format = &format,
                .stored = str(is_signed ? 'i' : 'u', is_nibbles ? 4 : 8),
                .shift = is_signed ? 0 : lowest,
                .zero = has_one_zero ? static_cast<int>(zero) : (lowest + highest + 1) / 2,
                .has_offsets = !has_one_zero,
                .group = group,
                .shape = shape};
}

// The file's own bytes where MPSGraph can read them, and else one copy for the process.
ValueId stored_codes(Graph& graph, ValueId data, const Coding& coding) {
  const BlockFormat& format = *coding.format;
  if (format.name == coding.stored) return data;
  const TensorData& packed = *graph.constant(data);
  const Shape shape{coding.shape[0], coding.shape[1] * coding.bits() / 8};
  const auto recipe = [&] { return str("codes of ", format.name, WeightCache::value_key(packed)); };
  return graph.add_constant(derive_constant(DType::UInt8, shape, recipe, [&] {
    std::array<uint8_t, 256> stored{};
    for (uint32_t bits = 0; bits < 1U << format.code.width(); ++bits)
      stored[bits] = static_cast<uint8_t>(static_cast<int>(format.code.value_of(bits)) - coding.shift);
    std::vector<BitPlace> places(format.elements);
    for (int i = 0; i < format.elements; ++i) places[i] = format.code.locate(i);
    const bool is_nibbles = coding.bits() == 4;
    TensorData codes = TensorData::allocate(DType::UInt8, shape);
    auto* next = codes.as<uint8_t>();
    const uint8_t* end = packed.as<uint8_t>() + packed.nbytes();
    for (const uint8_t* unit = packed.as<uint8_t>(); unit != end; unit += format.bytes) {
      for (size_t i = 0; i < places.size(); ++next) {
        *next = stored[places[i++].read(unit)];
        if (is_nibbles) *next |= static_cast<uint8_t>(stored[places[i++].read(unit)] << 4);
      }
    }
    return codes;
  }));
}

enum class Factor : uint8_t { Scale, Offset };

// One number for each group, from the format's own factors and the op's operands.
ValueId per_group(Graph& graph, const Node& node, const Coding& coding, Factor factor, DType dtype) {
  const BlockFormat& format = *coding.format;
  const int64_t block_size = node.attrs.integer(Attr::BlockSize);
  const auto operand = [&](const char* name) { return *graph.constant(node.operand(name)); };
  const TensorData data = operand("data");
  const TensorData scales = operand("scales");
  const TensorData zero_points = operand("zero_points");
  const TensorData biases = operand("biases");
  if (factor == Factor::Scale && !format.has_scale() && scales.dtype == dtype &&
      scales.shape == coding.groups())
    return node.operand("scales");
  const auto recipe = [&] {
    std::string text =
        str(factor == Factor::Scale ? "scales of " : "offsets of ", format.name, ' ', block_size);
    for (const TensorData* part : {&data, &scales, &zero_points, &biases})
      text += WeightCache::value_key(*part);
    return text;
  };
  return graph.add_constant(derive_constant(dtype, coding.groups(), recipe, [&] {
    TensorData result = TensorData::allocate(dtype, coding.groups());
    const int64_t count = result.count();
    for (int64_t i = 0; i < count; ++i) {
      const int64_t first = i * coding.group;
      const uint8_t* unit = data.as<uint8_t>() + format.bytes_of(first);
      const int group = static_cast<int>(first % format.elements) / format.group;
      const int64_t block = first / block_size;
      double value = format.scale.read(unit, group);
      if (factor == Factor::Offset)
        value = value * coding.zero - format.minimum.read(unit, group) - entry(zero_points, block);
      value *= entry(scales, block);
      if (factor == Factor::Offset) value += entry(biases, block);
      store_double(dtype, result.address() + i * itemsize(dtype), value);
    }
    return result;
  }));
}

// Half precision will do only where it holds the scales exactly. Nothing ships a dequantisation to bfloat16.
DType product_dtype(const Graph& graph, const Node& node, const BlockFormat& format) {
  const ValueId scales = node.operand("scales");
  const bool holds_own =
      format.scale.of_unit.meaning == PackedNumbers::Meaning::Float16 && format.scale.of_group.is_constant(1);
  const bool holds_scales = format.has_scale() ? holds_own && is_filled_with(graph, scales, 1)
                                               : graph.dtype(scales) == DType::Float16;
  return holds_scales && graph.dtype(node.result()) == DType::Float16 ? DType::Float16 : DType::Float32;
}

}  // namespace

bool multiplies_codes(Rewriter& r, const Node& node) { return coding_for(r, node).has_value(); }

ValueId dequantize_into_product(Rewriter& r, const Node& node) {
  const std::optional<Coding> coding = coding_for(r, node);
  if (!coding) return kNoValue;
  Graph& graph = r.graph;
  const DType computed = product_dtype(graph, node, *coding->format);
  const ValueId weight =
      r.add(Op::Dequantize,
            {stored_codes(graph, node.operand("data"), *coding),
             per_group(graph, node, *coding, Factor::Scale, computed),
             graph.add_scalar(DType::Int32, coding->zero - coding->shift), graph.add_scalar(computed, 0)},
            {{Attr::Format, coding->stored}, {Attr::BlockSize, coding->group}, {Attr::DType, computed}});

  const Shape given = as_rows(r.shape(node.operand("x")));
  const ValueId rows =
      r.pad_axis(r.cast(r.reshape(node.operand("x"), given), computed), 1, 0, coding->shape[1] - given[1], 0);
  ValueId result = r.add(Op::MatMul, {rows, r.swap_last_axes(weight)});
  if (coding->has_offsets) {
    const ValueId groups =
        r.reshape(r.cast(rows, DType::Float32), {given[0], coding->groups()[1], coding->group});
    const ValueId offsets = per_group(graph, node, *coding, Factor::Offset, DType::Float32);
    result = r.add(
        Op::Add, {r.cast(result, DType::Float32),
                  r.add(Op::MatMul, {r.reduce(Op::ReduceSum, groups, 2, false), r.swap_last_axes(offsets)})});
  }
  if (const ValueId bias = node.operand("bias"); bias != kNoValue)
    result = r.add(Op::Add, {result, r.cast(bias, r.dtype(result))});
  return r.reshape(r.cast(result, r.dtype(node.result())), r.shape(node.result()));
}

}  // namespace mg::metal

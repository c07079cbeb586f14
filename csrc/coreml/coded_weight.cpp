#include "coreml/coded_weight.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/element.h"
#include "ir/block_formats.h"
#include "memory/copy.h"
#include "memory/views.h"

namespace mg::coreml {
namespace {

using Meaning = PackedNumbers::Meaning;

TensorData made_dense(const TensorData& data) { return data.is_dense() ? data : dense_copy(data); }

template <class T>
std::span<T> elements_of(const TensorData& dense) {
  return {dense.as<T>(), static_cast<size_t>(dense.count())};
}

// Each element repeated `count` times along an axis.
TensorData repeated_along(const TensorData& data, size_t axis, int64_t count) {
  if (count == 1) return data;
  TensorData view = with_unit_axis(data, axis + 1);
  view.shape[axis + 1] = count;
  view.strides[axis + 1] = 0;
  Shape shape = data.shape;
  shape[axis] *= count;
  return dense_copy(view).reshaped(shape);
}

// Adds `shift` to each byte. Nibbles are packed with the low one first.
MilId code_constant(MilProgram& mil, const TensorData& bytes, MilElement element, int shift) {
  const TensorData dense = made_dense(bytes);
  const std::span<const uint8_t> codes = elements_of<const uint8_t>(dense);
  const bool has_nibbles = element == MilElement::Int4 || element == MilElement::UInt4;
  const TensorData packed =
      TensorData::allocate(DType::UInt8, {has_nibbles ? (dense.count() + 1) / 2 : dense.count()});
  auto* out = packed.as<uint8_t>();
  for (size_t i = 0; i < codes.size(); ++i) {
    const auto code = static_cast<uint8_t>(codes[i] + shift);
    if (!has_nibbles) {
      out[i] = code;
    } else {
      out[i / 2] = static_cast<uint8_t>(i % 2 == 0 ? code & 15U : out[i / 2] | (code & 15U) << 4U);
    }
  }
  return mil.constant({element, bytes.shape}, packed);
}

TensorData floats_as(DType dtype, std::span<const float> values, const Shape& shape) {
  const TensorData data = TensorData::allocate(dtype, shape);
  for (size_t i = 0; i < values.size(); ++i)
    store_double(dtype, data.address() + i * itemsize(dtype), values[i]);
  return data;
}

MilId float_constant(MilProgram& mil, DType dtype, std::span<const float> values, const Shape& shape) {
  return mil.constant({element_of(dtype), shape}, floats_as(dtype, values, shape));
}

}  // namespace

bool has_constant_codes(const Graph& graph, const Node& node) {
  if (node.op != Op::Dequantize) return false;
  const Meaning meaning = block_format(node.attrs.text(Attr::Format)).code.meaning;
  return meaning != Meaning::Float16 && meaning != Meaning::BFloat16 &&
         std::all_of(node.operands.begin(), node.operands.end(),
                     [&](ValueId operand) { return graph.constant(operand) != nullptr; });
}

std::optional<CodedWeight> CodedWeight::made_by(const Graph& graph, const Node& node) {
  const TensorData* data = graph.constant(node.operands[0]);
  if (!data || data->rank() == 0 || data->count() == 0) return std::nullopt;
  if (has_constant_codes(graph, node)) return from_blocks(graph, node);
  const bool has_bytes = data->dtype == DType::Int8 || data->dtype == DType::UInt8;
  if (node.op == Op::Cast && has_bytes && is_float(node.attrs.dtype()))
    return from_bytes(*data, node.attrs.dtype());
  return std::nullopt;
}

CodedWeight CodedWeight::from_bytes(const TensorData& bytes, DType dtype) {
  const uint8_t zero = bytes.dtype == DType::Int8 ? 128 : 0;
  const Shape units(bytes.rank(), 1);
  CodedWeight weight;
  weight.dtype_ = dtype;
  weight.codes_ = TensorData::allocate(DType::UInt8, bytes.shape);
  std::transform(bytes.as<uint8_t>(), bytes.as<uint8_t>() + bytes.count(), weight.codes_.as<uint8_t>(),
                 [&](uint8_t byte) { return byte ^ zero; });
  weight.scales_ = floats_as(DType::Float32, std::array{1.0F}, units);
  weight.offsets_ = floats_as(DType::Float32, std::array{static_cast<float>(zero)}, units);
  return weight;
}

CodedWeight CodedWeight::from_blocks(const Graph& graph, const Node& node) {
  const BlockFormat& format = block_format(node.attrs.text(Attr::Format));
  const auto* data = graph.constant(node.operands[0])->as<const uint8_t>();
  const Shape shape = graph.shape(node.result());
  const int64_t count = element_count(shape);
  CodedWeight weight;
  weight.dtype_ = node.attrs.dtype();
  weight.bits_ = format.code.width();
  weight.levels_ = format.code.levels;

  // With its top bit flipped, a signed code is an unsigned one less half their range.
  const uint32_t flip = format.code.meaning == Meaning::Signed ? 1U << (weight.bits_ - 1) : 0;
  std::vector<BitPlace> places;
  for (int i = 0; i < format.elements; ++i) places.push_back(format.code.locate(i));
  weight.codes_ = TensorData::allocate(DType::UInt8, shape);
  auto* const codes = weight.codes_.as<uint8_t>();
  uint8_t* next = codes;
  for (const uint8_t* unit = data; next != codes + count; unit += format.bytes) {
    for (const BitPlace& place : places) *next++ = static_cast<uint8_t>(place.read(unit) ^ flip);
  }

  const int64_t block = node.attrs.integer(Attr::BlockSize);
  const bool is_uniform = std::all_of(node.operands.begin() + 1, node.operands.end(),
                                      [&](ValueId operand) { return graph.rank(operand) == 0; });
  const int64_t run = format.has_factors() ? format.group : is_uniform ? shape.back() : block;
  Shape blocks = shape;
  blocks.back() /= run;
  if (is_uniform && !format.has_factors()) blocks = Shape(shape.size(), 1);
  weight.scales_ = TensorData::allocate(DType::Float32, blocks);
  weight.offsets_ = TensorData::allocate(DType::Float32, blocks);
  const int64_t block_count = element_count(blocks);
  for (int64_t i = 0; i < block_count; ++i) {
    const int64_t first = i * run;
    const auto parameter = [&](size_t operand) {
      const TensorData& values = *graph.constant(node.operands[operand]);
      const int64_t index = values.rank() == 0 ? 0 : first / block;
      return number_at(values, index);
    };
    const uint8_t* unit = data + first / format.elements * format.bytes;
    const auto group = static_cast<int>(first % format.elements / format.group);
    double scale = format.scale.read(unit, group) * parameter(1);
    const double shift = parameter(3) - (format.minimum.read(unit, group) + parameter(2)) * parameter(1);
    double offset = static_cast<double>(flip) - format.code.offset;
    if (scale != 0) {
      offset -= shift / scale;
    } else if (shift != 0) {
      // The block is one number throughout, which no offset can give while the scale is 0.
      std::fill_n(codes + first, count / block_count, 0);
      scale = shift;
      offset = (weight.levels_.empty() ? 0 : weight.levels_[0]) - 1;
    }
    weight.scales_.as<float>()[i] = static_cast<float>(scale);
    weight.offsets_.as<float>()[i] = static_cast<float>(offset);
  }
  return weight;
}

Shape CodedWeight::block_shape() const {
  Shape block = codes_.shape;
  for (size_t axis = 0; axis < block.size(); ++axis) block[axis] /= scales_.shape[axis];
  return block;
}

CodedWeight CodedWeight::with_block(const Shape& block) const {
  const Shape present = block_shape();
  CodedWeight result = *this;
  for (size_t axis = 0; axis < block.size(); ++axis) {
    for (TensorData* data : {&result.scales_, &result.offsets_})
      *data = repeated_along(*data, axis, present[axis] / block[axis]);
  }
  return result;
}

CodedWeight CodedWeight::transposed(const Ints& axes) const {
  CodedWeight result = *this;
  for (TensorData* data : {&result.codes_, &result.scales_, &result.offsets_})
    *data = mg::transposed(*data, axes);
  return result;
}

// Blocks become runs of neighbouring elements, and the runs become blocks of the new shape.
CodedWeight CodedWeight::reshaped(const Shape& shape) const {
  const auto block_of_run = [](const Shape& whole, int64_t run) {
    Shape block(whole.size(), 1);
    for (size_t axis = whole.size(); axis-- > 0 && run > 1;) {
      block[axis] = std::gcd(run, whole[axis]);
      run = block[axis] == whole[axis] ? run / whole[axis] : 1;
    }
    return block;
  };
  const Shape present = block_shape();
  int64_t run = 1;
  for (size_t axis = present.size(); axis-- > 0;) {
    run *= present[axis];
    if (present[axis] != codes_.shape[axis]) break;
  }
  // The longest run that is a block in both shapes.
  for (int64_t before = 0; before != run;) {
    before = run;
    run = element_count(block_of_run(codes_.shape, element_count(block_of_run(shape, run))));
  }
  CodedWeight result = with_block(block_of_run(codes_.shape, run));
  Shape blocks = block_of_run(shape, run);
  for (size_t axis = 0; axis < shape.size(); ++axis) blocks[axis] = shape[axis] / blocks[axis];
  result.codes_ = made_dense(codes_).reshaped(shape);
  for (TensorData* data : {&result.scales_, &result.offsets_}) *data = made_dense(*data).reshaped(blocks);
  return result;
}

std::optional<CodedWeight> CodedWeight::sliced(const Graph& graph, const Node& node) const {
  const auto is_constant = [&](ValueId operand) { return graph.constant(operand) != nullptr; };
  if (!std::all_of(node.operands.begin() + 1, node.operands.end(), is_constant)) return std::nullopt;
  const auto [starts, steps] = slice_layout(graph, node);
  const Shape shape = graph.shape(node.result());
  Shape block = block_shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (scales_.shape[axis] == 1) continue;
    block[axis] = steps[axis] == 1 ? std::gcd(block[axis], std::gcd(starts[axis], shape[axis])) : 1;
  }
  CodedWeight result = with_block(block);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    result.codes_ = mg::sliced(result.codes_, axis, starts[axis], shape[axis], steps[axis]);
    if (scales_.shape[axis] == 1) continue;
    for (TensorData* data : {&result.scales_, &result.offsets_})
      *data = mg::sliced(*data, axis, starts[axis] / block[axis], shape[axis] / block[axis], steps[axis]);
  }
  return result;
}

std::optional<CodedWeight> CodedWeight::after(const Graph& graph, const Node& node) const {
  if (node.results.size() != 1) return std::nullopt;
  const TensorType& type = graph.type(node.result());
  if (!type.is_static() || type.rank() == 0 || element_count(type.shape()) == 0) return std::nullopt;
  if (node.op == Op::Transpose) return transposed(node.attrs.ints(Attr::Axes));
  if (node.op == Op::Reshape) return reshaped(type.shape());
  if (node.op == Op::Slice) return sliced(graph, node);
  if (node.op != Op::Cast || !is_float(type.dtype)) return std::nullopt;
  CodedWeight result = *this;
  result.dtype_ = type.dtype;
  return result;
}

MilId CodedWeight::write(MilProgram& mil) const {
  const TensorData dense_scales = made_dense(scales_);
  const TensorData dense_offsets = made_dense(offsets_);
  const std::span<const float> offsets = elements_of<const float>(dense_offsets);
  const auto all_offsets = [&](auto test) { return std::all_of(offsets.begin(), offsets.end(), test); };
  // An offset is a shift over a scale, so a flat block can have one that is too large for float16.
  const bool fits = all_offsets([&](float offset) { return std::abs(offset) <= largest_finite(dtype_); });
  const DType dtype = fits ? carrier_of(dtype_) : DType::Float32;
  const MilType type{element_of(dtype), codes_.shape};

  const bool has_nibbles = bits_ <= 4;
  const MilElement unsigned_element = has_nibbles ? MilElement::UInt4 : MilElement::UInt8;
  const auto range = static_cast<float>(has_nibbles ? 16 : 256);
  const bool are_codes = levels_.empty() && all_offsets([&](float offset) {
                           return offset >= 0 && offset < range && offset == std::floor(offset);
                         });
  const bool are_equal = all_offsets([&](float offset) { return offset == offsets[0]; });
  // Signed codes with no offset are what Core ML's own tools write, and its fastest kernels read.
  const bool is_symmetric = are_codes && are_equal && offsets[0] <= range / 2 &&
                            static_cast<float>(1 << bits_) - offsets[0] <= range / 2;

  MilId data = is_symmetric ? code_constant(mil, codes_, has_nibbles ? MilElement::Int4 : MilElement::Int8,
                                            -static_cast<int>(offsets[0]))
                            : code_constant(mil, codes_, unsigned_element, 0);
  if (!levels_.empty()) {
    Shape table(codes_.rank() + 2, 1);
    table[codes_.rank()] = std::ssize(levels_);
    data = mil.weight("constexpr_lut_to_dense", type,
                      {{"indices", data}, {"lut", float_constant(mil, dtype, levels_, table)}});
  }
  MilArguments arguments{
      {"data", data},
      {"scale", float_constant(mil, dtype, elements_of<const float>(dense_scales), scales_.shape)}};
  if (!is_symmetric && !(are_equal && offsets[0] == 0)) {
    arguments.emplace_back(
        "offset",
        are_codes ? code_constant(mil, floats_as(DType::UInt8, offsets, scales_.shape), unsigned_element, 0)
                  : float_constant(mil, dtype, offsets, scales_.shape));
  }
  return mil.cast(mil.weight("constexpr_blockwise_shift_scale", type, std::move(arguments)),
                  element_of(dtype_));
}

}  // namespace mg::coreml

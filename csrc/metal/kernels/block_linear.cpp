// A product of a few rows with a packed weight, in one pass over the packed bytes.
#include <algorithm>
#include <numeric>

#include "base/element.h"
#include "base/error.h"
#include "ir/block_decoding.h"
#include "metal/kernels/kernel.h"
#include "metal/kernels/samples.h"

namespace mg::metal {
namespace {

// With more rows, MPSGraph's product makes up for expanding the weight.
constexpr int64_t kMaxRows = 8;
// Apple's GPUs have SIMD groups of this size. On any other, the kernel fails its sample.
constexpr int64_t kLanes = 32;
// A thread decodes up to this many neighbours for each look at their scales.
constexpr int64_t kMaxStretch = 8;

// The language has bfloat only from version 3.1, so here it is the upper half of a float.
constexpr const char* kNumbers = R"(
#define BLOCK_FUNCTION inline
#define BLOCK_TABLE constant
typedef device const uchar* BlockBytes;

inline float float_from_half(uint bits) { return float(as_type<half>(ushort(bits))); }
inline float float_from_bits(uint bits) { return as_type<float>(bits); }
inline float float_from_brain(ushort bits) { return as_type<float>(uint(bits) << 16); }
inline ushort brain_from_float(float x) {
  uint bits = as_type<uint>(x);
  return ushort(isnan(x) ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
}
)";

// One SIMD group computes one output feature of every row.
constexpr const char* kProduct = R"(
struct Product {
  uint rows;
  uint features;
  uint outputs;
  uint row_bytes;
  uint block_size;
  uint blocks;
  uint stretch;
  uint scale_step;
  uint zero_point_step;
  uint bias_step;
};

kernel void block_linear(device Value* result [[buffer(0)]],
                         device const Value* x [[buffer(1)]],
                         device const uchar* data [[buffer(2)]],
                         device const Scale* scales [[buffer(3)]],
                         device const ZeroPoint* zero_points [[buffer(4)]],
                         device const Bias* biases [[buffer(5)]],
                         device const Value* addends [[buffer(6)]],
                         constant Product& p [[buffer(7)]],
                         uint index [[thread_position_in_grid]]) {
  uint output = index / kLanes;
  uint lane = index % kLanes;
  if (output >= p.outputs) return;
  BlockBytes packed_row = data + output * p.row_bytes;
  float sums[kMaxRows] = {};
  for (uint first = lane * p.stretch; first < p.features; first += kLanes * p.stretch) {
    uint block = output * p.blocks + first / p.block_size;
    float scale = widen_Scale(scales[block * p.scale_step]);
    float zero_point = widen_ZeroPoint(zero_points[block * p.zero_point_step]);
    float bias = widen_Bias(biases[block * p.bias_step]);
    BlockBytes unit = packed_row + first / kUnitElements * kUnitBytes;
    float group_scale = weight_scale(unit, first % kUnitElements);
    float group_minimum = weight_minimum(unit, first % kUnitElements);
    for (uint k = first; k < min(first + p.stretch, p.features); ++k) {
      float code = weight_code(packed_row + k / kUnitElements * kUnitBytes, k % kUnitElements);
      float weight = widen_Value(narrow((group_scale * code - group_minimum - zero_point) * scale + bias));
      for (uint row = 0; row < kMaxRows; ++row) {
        if (row < p.rows) sums[row] += weight * widen_Value(x[row * p.features + k]);
      }
    }
  }
  float addend = kHasAddends ? widen_Value(addends[output]) : 0.0f;
  for (uint row = 0; row < kMaxRows; ++row) {
    if (row >= p.rows) break;
    float sum = simd_sum(sums[row]);
    if (lane == 0) result[row * p.outputs + output] = narrow(sum + addend);
  }
}
)";

// What the source depends on.
struct ProductForm {
  const BlockFormat* format;
  DType value;
  DType scale;
  DType zero_point;
  DType bias;
  bool has_addends;
};

std::string storage_type(DType dtype) {
  if (dtype == DType::Float32) return "float";
  if (dtype == DType::Float16) return "half";
  const int64_t size = itemsize(dtype);
  const char* name = size == 1 ? "char" : size == 2 ? "short" : size == 4 ? "int" : "long";
  return str(is_signed_integer(dtype) ? "signed " : "unsigned ", name);
}

std::string type_source(const char* name, DType dtype) {
  return str("typedef ", storage_type(dtype), ' ', name, ";\ninline float widen_", name, '(', name,
             " x) { return ", dtype == DType::BFloat16 ? "float_from_brain" : "float", "(x); }\n");
}

std::string product_source(const ProductForm& form) {
  const auto number = [](const char* name, int64_t value) {
    return str("constant uint ", name, " = ", value, ";\n");
  };
  return str(kSourcePrelude, kNumbers, type_source("Value", form.value), type_source("Scale", form.scale),
             type_source("ZeroPoint", form.zero_point), type_source("Bias", form.bias),
             "inline Value narrow(float x) { return ",
             form.value == DType::BFloat16 ? "brain_from_float" : "Value", "(x); }\n",
             number("kLanes", kLanes), number("kMaxRows", kMaxRows),
             number("kUnitElements", form.format->elements), number("kUnitBytes", form.format->bytes),
             number("kHasAddends", form.has_addends), decoder_source(*form.format, "weight"), kProduct);
}

ThreadGrid product_grid(const BlockFormat& format, int64_t block_size, std::span<const TensorData> buffers) {
  const int64_t features = buffers[1].shape.back();
  const int64_t outputs = buffers[2].shape[0];
  const int64_t row_bytes = buffers[2].shape[1];
  // A stretch must lie inside one block, and inside one group if those have factors of their own.
  int64_t stretch = std::gcd(kMaxStretch, block_size);
  if (format.has_scale() || format.has_minimum()) stretch = std::gcd<int64_t>(stretch, format.group);
  const auto step = [&](size_t buffer) -> int64_t { return buffers[buffer].rank() > 0 ? 1 : 0; };
  ThreadGrid grid{outputs * kLanes, {}};
  for (const int64_t value :
       {buffers[1].count() / features, features, outputs, row_bytes, std::min(block_size, features),
        format.elements_in(row_bytes) / block_size, stretch, step(3), step(4), step(5)}) {
    grid.parameters.push_back(static_cast<uint32_t>(value));
  }
  return grid;
}

// Random bytes, except that the floats among them are small enough for sums in half precision.
TensorData sample_units(const BlockFormat& format, const Shape& shape) {
  using Meaning = PackedNumbers::Meaning;
  const TensorData data = sample_values(DType::UInt8, shape, 1);
  for (int64_t at = 0; at < data.count(); at += format.bytes) {
    for (const PackedNumbers& numbers : {format.code, format.scale.of_unit, format.minimum.of_unit}) {
      uint8_t* bytes = data.as<uint8_t>() + at + numbers.low.at;
      if (numbers.meaning == Meaning::Float16) bytes[1] = (bytes[1] & 0x83) | 0x1c;
      if (numbers.meaning == Meaning::BFloat16) bytes[1] = (bytes[1] & 0x80) | 0x3c;
      if (numbers.meaning == Meaning::Exponent) bytes[0] = 120 + bytes[0] % 4;
    }
  }
  return data;
}

// Its rows are long enough for a thread to take a second stretch, and end inside one.
Graph product_sample(const ProductForm& form) {
  constexpr int64_t kOutputs = 9;
  const BlockFormat& format = *form.format;
  const int64_t block_size = std::lcm<int64_t>(format.elements, 64);
  const int64_t blocks = kLanes * kMaxStretch / block_size + 1;
  Graph graph;
  const auto per_block = [&](DType dtype, uint32_t seed) {
    const TensorData values = sample_values(dtype, {kOutputs, blocks}, seed);
    for (int64_t i = 0; i < values.count() && is_integer(dtype); ++i)
      store_int64(dtype, values.address() + i * itemsize(dtype), (i + seed) % 3);
    return graph.add_constant(values);
  };
  ValueIds operands{
      graph.add_constant(sample_values(form.value, {3, blocks * block_size - 3}, 2)),
      graph.add_constant(sample_units(format, {kOutputs, format.bytes_of(blocks * block_size)})),
      per_block(form.scale, 3), per_block(form.zero_point, 4), per_block(form.bias, 5)};
  if (form.has_addends) operands.push_back(graph.add_constant(sample_values(form.value, {kOutputs}, 6)));
  graph.set_outputs(
      {{"result", graph.add(Op::BlockLinear, operands,
                            {{Attr::Format, std::string(format.name)}, {Attr::BlockSize, block_size}})}});
  return graph;
}

}  // namespace

std::optional<NodeKernel> block_linear_kernel(const Graph& graph, const Node& node) {
  const Shape shape = graph.shape(node.result());
  if (element_count(shape) / shape.back() > kMaxRows || shape.back() * kLanes > INT32_MAX)
    return std::nullopt;
  const auto dtype = [&](const char* operand) { return graph.dtype(node.operand(operand)); };
  const ProductForm form{&block_format(node.attrs.text(Attr::Format)),
                         dtype("x"),
                         dtype("scales"),
                         dtype("zero_points"),
                         dtype("biases"),
                         node.operand("bias") != kNoValue};
  ValueIds operands = node.operands;
  if (!form.has_addends) operands.push_back(node.operand("x"));  // every buffer must be bound, even if unread
  return NodeKernel{
      .name = "block_linear",
      .source = product_source(form),
      .operands = std::move(operands),
      .grid =
          [form, block_size = node.attrs.integer(Attr::BlockSize)](std::span<const TensorData> buffers) {
            return product_grid(*form.format, block_size, buffers);
          },
      .sample = [form] { return product_sample(form); },
  };
}

}  // namespace mg::metal

#include "passes/fuse_quantized.h"

#include <algorithm>
#include <cmath>

#include "base/element.h"
#include "base/error.h"
#include "ir/block_formats.h"
#include "memory/weight_cache.h"
#include "passes/fuse.h"
#include "passes/simplify.h"

namespace mg {
namespace {

bool holds_bytes(DType dtype) { return dtype == DType::Int8 || dtype == DType::UInt8; }

ValueId before_reshapes(const Graph& graph, ValueId value) {
  while (const Node* reshape = graph.producer(value, Op::Reshape)) {
    if (!graph.type(value).is_static() || !graph.type(reshape->operands[0]).is_static()) break;
    value = reshape->operands[0];
  }
  return value;
}

// The matrix whose first columns the value is, or else the value.
ValueId before_column_slice(const Graph& graph, ValueId value) {
  const Node* slice = graph.producer(value, Op::Slice);
  const auto last_axis = static_cast<int64_t>(graph.rank(value)) - 1;
  const bool keeps_first = slice && slice->attrs.ints(Attr::Axes) == Ints{last_axis} &&
                           graph.scalar(slice->operands[1]) == 0.0 && graph.scalar(slice->operands[3]) == 1.0;
  return keeps_first ? slice->operands[0] : value;
}

// An operand of the elementwise node that gives `result`, if it varies along adjacent axes only.
std::optional<QuantizationParameter> as_parameter(const Graph& graph, ValueId operand, ValueId result) {
  if (!graph.type(operand).is_static()) return std::nullopt;
  const Shape own = graph.shape(operand);
  QuantizationParameter parameter{operand, element_count(own)};
  if (const Node* cast = graph.producer(operand, Op::Cast)) {
    const DType from = graph.dtype(cast->operands[0]);
    if (holds_bytes(from) || (is_half(from) && graph.dtype(operand) == DType::Float32))
      parameter.value = cast->operands[0];
  }
  if (parameter.count == 1) return parameter;
  if (!graph.type(result).is_static()) return std::nullopt;
  const Shape shape = graph.shape(result);
  int64_t covered = 1;
  for (size_t back = 1; covered != parameter.count; ++back) {
    const int64_t extent = shape[shape.size() - back];
    if (own[own.size() - back] == extent) {
      covered *= extent;
    } else if (covered == 1) {
      parameter.run *= extent;
    } else {
      return std::nullopt;
    }
  }
  return parameter;
}

std::optional<DequantizedBytes> match_op(const Graph& graph, const Node& node) {
  const std::string& format = node.attrs.text(Attr::Format);
  if ((format != "u8" && format != "i8") || graph.scalar(node.operand("biases")) != 0.0 ||
      !graph.type(node.result()).is_static()) {
    return std::nullopt;
  }
  const auto parameter = [&](std::string_view name) {
    const ValueId value = node.operand(name);
    const int64_t run = node.attrs.integer(Attr::BlockSize);
    return QuantizationParameter{
        value, graph.rank(value) == 0 ? 1 : element_count(graph.shape(node.result())) / run, run};
  };
  return DequantizedBytes{node.operand("data"), format == "i8" ? DType::Int8 : DType::UInt8,
                          parameter("zero_points"), parameter("scales")};
}

// cast(codes), or that less a zero point.
std::optional<DequantizedBytes> match_centred(const Graph& graph, ValueId value) {
  DequantizedBytes found;
  value = before_reshapes(graph, value);
  if (const Node* difference = graph.producer(value, Op::Subtract)) {
    const std::optional<QuantizationParameter> zero_point =
        as_parameter(graph, difference->operands[1], value);
    if (!zero_point || graph.type(difference->operands[0]) != graph.type(value)) return std::nullopt;
    found.zero_point = *zero_point;
    value = before_reshapes(graph, difference->operands[0]);
  }
  const Node* cast = graph.producer(value, Op::Cast);
  if (!cast || !holds_bytes(graph.dtype(cast->operands[0]))) return std::nullopt;
  found.codes = cast->operands[0];
  found.dtype = graph.dtype(found.codes);
  return found;
}

// The operands of `block_linear` that follow x, and its attributes.
struct PackedWeight {
  ValueIds operands;
  std::string format;
  int64_t block_size;
};

ValueId transposed(Pass& pass, ValueId matrix) {
  return pass.add(Op::Transpose, {matrix}, {{Attr::Axes, Ints{1, 0}}});
}

ValueId converted(Pass& pass, Op op, ValueId value, DType dtype) {
  return pass.add(op, {value}, {{Attr::DType, dtype}});
}

ValueId parameter_or(Pass& pass, const QuantizationParameter& parameter, double if_absent,
                     const Shape& shape) {
  if (parameter.value == kNoValue) return pass.graph().add_scalar(DType::Float32, if_absent);
  return pass.reshape(parameter.value, parameter.count == 1 ? Shape{} : shape);
}

// A weight of [N, K] that is the op's result, or a reshape of it that keeps the blocks within rows.
std::optional<PackedWeight> rows_of_op(Pass& pass, ValueId weight) {
  const Graph& graph = pass.graph();
  const Node* node = graph.producer(before_reshapes(graph, weight), Op::Dequantize);
  if (!node) return std::nullopt;
  PackedWeight packed{node->operands, node->attrs.text(Attr::Format), node->attrs.integer(Attr::BlockSize)};
  if (node->result() == weight) return packed;
  const Shape shape = graph.shape(weight);
  if (shape[0] == 0 || shape[1] % packed.block_size != 0) return std::nullopt;
  for (ValueId& operand : packed.operands) {
    if (!graph.type(operand).is_static()) return std::nullopt;
    if (graph.rank(operand) > 0)
      operand = pass.reshape(operand, {shape[0], element_count(graph.shape(operand)) / shape[0]});
  }
  return packed;
}

// Constant bytes of [N, K] with parameters for blocks of a row, or of [K, N] with parameters for columns.
std::optional<PackedWeight> rows_of_bytes(Pass& pass, ValueId weight, bool is_transposed) {
  Graph& graph = pass.graph();
  const std::optional<DequantizedBytes> bytes = match_dequantized_bytes(graph, weight);
  if (!bytes || !graph.constant(bytes->codes) || !graph.type(weight).is_static()) return std::nullopt;
  const Shape shape = graph.shape(weight);
  const int64_t rows = shape[is_transposed ? 0 : 1];
  const int64_t depth = shape[is_transposed ? 1 : 0];
  const QuantizationParameter& varying = bytes->scale.count > 1 ? bytes->scale : bytes->zero_point;
  const int64_t block = is_transposed && varying.count > 1 ? varying.run : depth;
  if (rows * depth == 0 || depth % block != 0) return std::nullopt;
  const Shape blocks{rows, depth / block};
  for (const QuantizationParameter& parameter : {bytes->scale, bytes->zero_point}) {
    if (!parameter.is_per(element_count(blocks), is_transposed ? block : 1)) return std::nullopt;
  }
  const ValueId data = converted(pass, Op::Bitcast, pass.reshape(bytes->codes, shape), DType::UInt8);
  return PackedWeight{
      {is_transposed ? data : transposed(pass, data), parameter_or(pass, bytes->scale, 1, blocks),
       parameter_or(pass, bytes->zero_point, 0, blocks), graph.add_scalar(DType::Float32, 0)},
      bytes->dtype == DType::Int8 ? "i8" : "u8",
      block};
}

// Constant codes of [K, N] that are narrower than a byte and have one scale, repacked as [N, K].
std::optional<PackedWeight> rows_of_narrow_columns(Pass& pass, ValueId weight) {
  Graph& graph = pass.graph();
  const Node* node = graph.producer(before_column_slice(graph, weight), Op::Dequantize);
  const TensorData* data = node ? graph.constant(node->operand("data")) : nullptr;
  const auto is_single = [&](ValueId parameter) { return graph.rank(parameter) == 0; };
  if (!data || !graph.type(weight).is_static() ||
      !std::all_of(node->operands.begin() + 1, node->operands.end(), is_single)) {
    return std::nullopt;
  }
  const BlockFormat& format = block_format(node->attrs.text(Attr::Format));
  const int64_t depth = graph.shape(weight)[0];
  const int64_t rows = graph.shape(weight)[1];
  if (format.has_factors() || format.code.width() >= 8 || rows * depth == 0) return std::nullopt;
  const int64_t padded = (depth + format.elements - 1) / format.elements * format.elements;
  const Shape shape{rows, format.bytes_of(padded)};
  const auto recipe = [&] { return str("columns of ", format.name, WeightCache::value_key(*data)); };
  PackedWeight packed{node->operands, std::string(format.name), padded};
  packed.operands[0] = graph.add_constant(derive_constant(DType::UInt8, shape, recipe, [&] {
    TensorData result = TensorData::dense(allocate_host_zeroed(element_count(shape)), DType::UInt8, shape);
    std::vector<BitPlace> places(format.elements);
    for (int i = 0; i < format.elements; ++i) places[i] = format.code.locate(i);
    for (int64_t k = 0; k < depth; ++k) {
      const BitPlace& to = places[k % format.elements];
      uint8_t* target = result.as<uint8_t>() + format.bytes_of(k);
      const uint8_t* unit = data->as<uint8_t>() + k * data->shape[1];
      for (int64_t n = 0; n < rows; unit += format.bytes) {
        for (int i = 0; i < format.elements && n < rows; ++i, ++n, target += shape[1]) {
          const uint32_t code = places[i].read(unit);
          target[to.low.byte] |= static_cast<uint8_t>(code << to.low.shift);
          target[to.high.byte] |= static_cast<uint8_t>(code >> to.low.width);
        }
      }
    }
    return result;
  }));
  return packed;
}

ValueId add_block_linear(Pass& pass, const Node& product, const PackedWeight& weight) {
  ValueIds operands{product.operand("x")};
  for (const ValueId operand : weight.operands) operands.push_back(operand);
  if (product.operand("bias") != kNoValue) operands.push_back(product.operand("bias"));
  return pass.add(Op::BlockLinear, operands,
                  {{Attr::Format, weight.format}, {Attr::BlockSize, weight.block_size}});
}

ValueId fuse_block_linear(Pass& pass, const Node& node) {
  const Graph& graph = pass.graph();
  const bool is_transposed = node.attrs.flag(Attr::Transposed);
  ValueId weight = before_rounding(graph, node.operand("weight"));
  // `block_linear` would accept too few features, so the two must be known to agree.
  if (graph.type(node.operand("x")).dims.back() != graph.type(weight).dims[is_transposed ? 1 : 0])
    return kNoValue;
  if (is_transposed) weight = before_column_slice(graph, weight);
  std::optional<PackedWeight> packed =
      is_transposed ? rows_of_op(pass, weight) : rows_of_narrow_columns(pass, weight);
  if (!packed && is_transposed) packed = rows_of_bytes(pass, weight, true);
  return packed ? add_block_linear(pass, node, *packed) : kNoValue;
}

ValueId replace_quantized_linear(Pass& pass, const Node& node) {
  Graph& graph = pass.graph();
  const ValueId weight = node.operand("weight");
  // Until the sizes are known, the op's own rule has yet to check them.
  if (!graph.type(weight).is_static() || !graph.type(node.operand("x")).dims.back().is_static())
    return kNoValue;
  const Shape shape = graph.shape(weight);
  return add_block_linear(pass, node,
                          {{pass.reshape(weight, {shape[0], shape[1] * shape[2]}), node.operand("scales"),
                            node.operand("zero_points"), graph.add_scalar(DType::Float32, 0)},
                           str('u', node.attrs.integer(Attr::Bits)),
                           node.attrs.integer(Attr::BlockSize)});
}

// Dequantised bytes times dequantised bytes multiplies the bytes, and scales the sums.
ValueId fuse_integer_linear(Pass& pass, const Node& node) {
  Graph& graph = pass.graph();
  const ValueId input = before_rounding(graph, node.operand("x"));
  const ValueId matrix = before_rounding(graph, node.operand("weight"));
  const std::optional<DequantizedBytes> x = match_dequantized_bytes(graph, input);
  const std::optional<DequantizedBytes> weight = x ? match_dequantized_bytes(graph, matrix) : std::nullopt;
  if (!x || !weight || !graph.type(matrix).is_static()) return kNoValue;
  const bool is_transposed = node.attrs.flag(Attr::Transposed);
  const int64_t columns = graph.shape(matrix)[is_transposed ? 0 : 1];
  const int64_t depth = graph.shape(matrix)[is_transposed ? 1 : 0];
  const int64_t run = is_transposed ? depth : 1;
  if (depth > kMostIntegerDepth || x->scale.count != 1 || x->zero_point.count != 1 ||
      !weight->scale.is_per(columns, run) || !weight->zero_point.is_per(columns, run) ||
      !x->suits_integers(graph) || !weight->suits_integers(graph)) {
    return kNoValue;
  }

  const auto codes_like = [&](const DequantizedBytes& bytes, ValueId value) {
    const bool has_shape = graph.type(bytes.codes).dims == graph.type(value).dims;
    return has_shape ? bytes.codes : pass.reshape(bytes.codes, graph.shape(value));
  };
  const auto zero_point = [&](const DequantizedBytes& bytes) {
    return converted(pass, Op::Cast, parameter_or(pass, bytes.zero_point, 0, {columns}), bytes.dtype);
  };
  const auto scale = [&](const DequantizedBytes& bytes) {
    return converted(pass, Op::Cast, parameter_or(pass, bytes.scale, 1, {columns}), DType::Float32);
  };
  // Transposing before the bitcast cancels an importer's transposition.
  const ValueId codes =
      is_transposed ? transposed(pass, codes_like(*weight, matrix)) : codes_like(*weight, matrix);
  const ValueId sums = pass.add(
      Op::IntegerLinear,
      {converted(pass, Op::Bitcast, codes_like(*x, input), x->dtype),
       converted(pass, Op::Bitcast, codes, weight->dtype), zero_point(*x),
       pass.add(Op::Broadcast, {zero_point(*weight), graph.add_ints({columns})}, {{Attr::Mutual, false}})});
  const ValueId factors = pass.add(Op::Multiply, {scale(*x), scale(*weight)});
  ValueId result = pass.add(Op::Multiply, {converted(pass, Op::Cast, sums, DType::Float32), factors});
  result = converted(pass, Op::Cast, result, graph.dtype(node.result()));
  return node.operand("bias") == kNoValue ? result : pass.add(Op::Add, {result, node.operand("bias")});
}

// Decodes only the rows that a gather or a slice takes.
ValueId take_rows_first(Pass& pass, const Node& node) {
  Graph& graph = pass.graph();
  const ValueId whole = before_column_slice(graph, node.operands[0]);
  const Node* dequantize = graph.producer(whole, Op::Dequantize);
  if (!dequantize) return kNoValue;
  const Ints axes =
      node.op == Op::Gather ? Ints{node.attrs.integer(Attr::Axis)} : node.attrs.ints(Attr::Axes);
  if (std::count(axes.begin(), axes.end(), static_cast<int64_t>(graph.rank(whole)) - 1) != 0) return kNoValue;
  const auto applied_to = [&](const Node& layout, ValueId value, const Attributes& attrs) {
    ValueIds operands = layout.operands;
    operands[0] = value;
    return pass.add(layout.op, operands, attrs);
  };
  ValueIds operands = dequantize->operands;
  for (ValueId& operand : operands) {
    if (graph.rank(operand) > 0) operand = applied_to(node, operand, node.attrs);
  }
  const ValueId rows = pass.add(Op::Dequantize, operands, dequantize->attrs);
  if (whole == node.operands[0]) return rows;
  return applied_to(*graph.producer(node.operands[0]), rows,
                    {{Attr::Axes, Ints{static_cast<int64_t>(graph.rank(rows)) - 1}}});
}

// The op rounds its float32 result once, just as the cast would.
ValueId round_in_dequantize(Pass& pass, const Node& cast) {
  const ValueId wide = before_rounding(pass.graph(), cast.result());
  const Node* node = pass.graph().producer(wide, Op::Dequantize);
  if (!node || !pass.has_one_use(wide)) return kNoValue;
  return pass.add(Op::Dequantize, node->operands,
                  Attributes(node->attrs).set(Attr::DType, cast.attrs.dtype()));
}

// The rows of a dense constant in another dtype.
TensorData reinterpreted(const TensorData& matrix, DType dtype) {
  TensorData view = matrix;
  view.dtype = dtype;
  view.shape[1] = matrix.shape[1] * itemsize(matrix.dtype) / itemsize(dtype);
  view.strides = dense_strides(view.shape, itemsize(dtype));
  return view;
}

PackedWeight rows_of_halves(Graph& graph, const TensorData& weight) {
  const ValueId zero = graph.add_scalar(DType::Float32, 0);
  return {{graph.add_constant(reinterpreted(weight, DType::UInt8)), graph.add_scalar(DType::Float32, 1), zero,
           zero},
          weight.dtype == DType::Float16 ? "f16" : "bf16",
          weight.shape[1]};
}

// Halves of [K, N] are left out: the devices' own products read them.
bool has_narrow_weight(const Graph& graph, const Node& node) {
  if (node.op != Op::Linear || graph.dtype(node.result()) == DType::Float64) return false;
  if (node.attrs.flag(Attr::Transposed)) return widened_half(graph, node.operand("weight")) != nullptr;
  return match_dequantized_bytes(graph, before_rounding(graph, node.operand("weight"))).has_value();
}

}  // namespace

double QuantizationParameter::entry(const Graph& graph, int64_t index, double if_absent) const {
  if (value == kNoValue) return if_absent;
  const TensorData& data = *graph.constant(value);
  return number_at(data, index % count);
}

bool DequantizedBytes::suits_integers(const Graph& graph) const {
  const auto holds_throughout = [&](const QuantizationParameter& parameter, const auto& predicate) {
    for (int64_t i = 0; i < parameter.count; ++i) {
      if (!predicate(parameter.entry(graph, i, 0))) return false;
    }
    return true;
  };
  const auto is_computed = [&](ValueId value) { return value != kNoValue && !graph.constant(value); };
  if (!is_computed(scale.value) && !holds_throughout(scale, [](double x) { return std::fabs(x) < 0x1p60; }))
    return false;
  if (is_computed(zero_point.value)) return graph.dtype(zero_point.value) == dtype;
  const double lowest = dtype == DType::Int8 ? -128 : 0;
  return holds_throughout(zero_point,
                          [&](double x) { return x >= lowest && x <= lowest + 255 && x == std::floor(x); });
}

std::optional<DequantizedBytes> match_dequantized_bytes(const Graph& graph, ValueId value) {
  value = before_reshapes(graph, value);
  const Node* node = graph.producer(value);
  if (node && node->op == Op::Dequantize) return match_op(graph, *node);
  if (!node || node->op != Op::Multiply) return match_centred(graph, value);
  return either_order(*node, [&](ValueId centred, ValueId factor) -> std::optional<DequantizedBytes> {
    std::optional<DequantizedBytes> found = match_centred(graph, centred);
    if (!found || graph.type(centred) != graph.type(value)) return std::nullopt;
    const std::optional<QuantizationParameter> scale = as_parameter(graph, factor, value);
    if (!scale) return std::nullopt;
    found->scale = *scale;
    return found;
  });
}

const TensorData* widened_half(const Graph& graph, ValueId value) {
  const Node* cast = graph.producer(value, Op::Cast);
  const TensorData* constant = cast ? graph.constant(cast->operands[0]) : nullptr;
  return constant && is_half(constant->dtype) && graph.dtype(value) == DType::Float32 ? constant : nullptr;
}

std::optional<TensorData> half_weight(const Graph& graph, const Node& node) {
  const std::string& format = node.attrs.text(Attr::Format);
  const TensorData* data = graph.constant(node.operand("data"));
  if (!data || (format != "f16" && format != "bf16")) return std::nullopt;
  return reinterpreted(*data, format == "f16" ? DType::Float16 : DType::BFloat16);
}

ValueId fuse_quantized(Pass& pass, const Node& node) {
  // `dequantize` computes in float32.
  const bool is_double = pass.graph().dtype(node.result()) == DType::Float64;
  switch (node.op) {
    case Op::Linear: {
      if (is_double) return kNoValue;
      const ValueId integers = fuse_integer_linear(pass, node);
      return integers != kNoValue ? integers : fuse_block_linear(pass, node);
    }
    case Op::QuantizedLinear:
      return is_double ? kNoValue : replace_quantized_linear(pass, node);
    case Op::Gather:
    case Op::Slice:
      return take_rows_first(pass, node);
    case Op::Cast:
      return round_in_dequantize(pass, node);
    default:
      return kNoValue;
  }
}

Graph keep_weights_narrow(Graph graph, const std::function<bool(const Graph&, const Node&)>& device_takes) {
  if (std::none_of(graph.nodes().begin(), graph.nodes().end(),
                   [&](const Node& node) { return has_narrow_weight(graph, node); })) {
    return graph;
  }
  return Pass(graph).run([&](Pass& pass, const Node& node) {
    Graph& target = pass.graph();
    if (!has_narrow_weight(target, node)) return simplify_node(pass, node, Folding::Small);
    const ValueId weight = node.operand("weight");
    const std::optional<PackedWeight> packed =
        node.attrs.flag(Attr::Transposed) ? rows_of_halves(target, *widened_half(target, weight))
                                          : rows_of_bytes(pass, before_rounding(target, weight), false);
    if (!packed) return kNoValue;
    const ValueId result = add_block_linear(pass, node, *packed);
    const Node* product = target.producer(result, Op::BlockLinear);
    return !product || device_takes(target, *product) ? result : kNoValue;
  });
}

}  // namespace mg

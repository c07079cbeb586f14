#include "metal/graph/lowering.h"

#include <algorithm>
#include <unordered_map>

#include "metal/graph/lower_elementwise.h"
#include "metal/graph/lower_layers.h"
#include "metal/workarounds/saturation.h"
#include "metal/workarounds/workarounds.h"

namespace mg::metal {
namespace {

using GraphTensor = MPSGraphTensor*;

// Bounds the recursion through nodes that are lowered on demand.
constexpr int kMaxPutOff = 16;

class Lowering {
 public:
  explicit Lowering(const Graph& source) : source_(source), values_(source.value_count()) {
    for (const NamedValue& input : source.inputs()) position_of_.emplace(input.value, position_of_.size());
  }

  LoweredGraph run() {
    for (const Node& node : source_.nodes()) {
      if (!put_off(node)) emit(node);
    }
    NSMutableArray<GraphTensor>* targets = [NSMutableArray array];
    for (const NamedValue& output : source_.outputs()) [targets addObject:tensor(output.value)];
    return {graph_, placeholders_, std::move(inputs_), targets};
  }

 private:
  // The forms that a value has so far.
  struct Forms {
    GraphTensor computed = nil;  // with its elements in order, under any shape
    GraphTensor shaped = nil;
    GraphTensor channels_last = nil;
    GraphTensor saturated = nil;  // of a cast to an integer: its clamped operand
    int put_off = 0;              // how many nodes in a row, up to this one, wait for a user
  };

  // The users of these may look through them, and then they need no call.
  bool put_off(const Node& node) {
    if (node.op != Op::Transpose && node.op != Op::Cast && node.op != Op::Minimum && node.op != Op::Maximum)
      return false;
    int before = 0;
    for (const ValueId operand : node.operands) before = std::max(before, values_[operand].put_off);
    if (before == kMaxPutOff) return false;
    values_[node.result()].put_off = before + 1;
    return true;
  }

  void emit(const Node& node) {
    const bool is_channels_last = wants_channels_last(source_, node) ||
                                  (node.op == Op::MaxPool && is_held_channels_last(node.operands[0]));
    GraphTensor result = is_channels_last ? window(node, MPSGraphTensorNamedDataLayoutNHWC) : lower(node);
    if (!result) fail(ErrorKind::Device, "MPSGraph could not build ", Graph::describe(node));
    Forms& forms = values_[node.result()];
    // The cast widens MPSGraph's int32 indices.
    (is_channels_last ? forms.channels_last : forms.computed) =
        cast(result, to_mps(source_.dtype(node.result())));
  }

  GraphTensor computed(ValueId value) {
    Forms& forms = values_[value];
    if (forms.computed) return forms.computed;
    if (const TensorData* constant = source_.constant(value)) {
      forms.computed = embed(*constant);
    } else if (forms.put_off > 0) {
      emit(*source_.producer(value));
    } else if (forms.channels_last) {
      forms.computed = transpose(forms.channels_last, kToChannelsFirst);
    } else {
      forms.computed = placeholder(value, source_.shape(value), to_mps(source_.dtype(value)));
    }
    return forms.computed;
  }

  // This drops the axes that reductions keep.
  GraphTensor tensor(ValueId value) {
    Forms& forms = values_[value];
    if (!forms.shaped) forms.shaped = reshape(computed(value), source_.shape(value));
    return forms.shaped;
  }
  GraphTensor operand(const Node& node, size_t index) { return tensor(node.operands[index]); }

  // For an elementwise op, a scalar or a vector may as well be one row.
  GraphTensor broadcastable(ValueId value) {
    if (source_.rank(value) > 1) return tensor(value);
    GraphTensor x = computed(value);
    return from_numbers(x.shape) == Shape{1, element_count(source_.shape(value))} ? x : tensor(value);
  }

  bool is_held_channels_last(ValueId value) const {
    return values_[value].channels_last || before_channels_first(source_, value) != kNoValue;
  }
  GraphTensor channels_last(ValueId value) {
    Forms& forms = values_[value];
    if (forms.channels_last) return forms.channels_last;
    const ValueId source = before_channels_first(source_, value);
    return forms.channels_last =
               source != kNoValue ? tensor(source) : transpose(tensor(value), kToChannelsLast);
  }

  GraphTensor placeholder(ValueId value, const Shape& shape, MPSDataType type) {
    GraphTensor result =
        made([graph_ placeholderWithShape:to_mps(shape) dataType:type name:nil], "a placeholder");
    [placeholders_ addObject:result];
    inputs_.push_back(position_of_.at(value));
    return result;
  }

  GraphTensor embed(const TensorData& constant, const Shape& shape, MPSDataType type) {
    NSData* bytes = [NSData dataWithBytes:constant.address() length:constant.nbytes()];
    return made([graph_ constantWithData:bytes shape:to_mps(shape) dataType:type], "a constant");
  }
  // Always from bytes, since a scalar constant passes through a double. Bool goes in as int8.
  GraphTensor embed(const TensorData& constant) {
    const DType stored = constant.dtype == DType::Bool ? DType::Int8 : constant.dtype;
    return cast(embed(constant, constant.shape, to_mps(stored)), to_mps(constant.dtype));
  }

  GraphTensor transpose(GraphTensor x, const Ints& axes) {
    return [graph_ transposeTensor:x permutation:to_numbers(axes) name:nil];
  }
  GraphTensor reshape(GraphTensor x, const Shape& shape) {
    if (from_numbers(x.shape) == at_least_rank_one(shape)) return x;
    return [graph_ reshapeTensor:x withShape:to_mps(shape) name:nil];
  }
  GraphTensor cast(GraphTensor x, MPSDataType type) {
    return x.dataType == type ? x : [graph_ castTensor:x toType:type name:nil];
  }
  GraphTensor reinterpret(GraphTensor x, MPSDataType type) {
    return x.dataType == type ? x : [graph_ reinterpretCastTensor:x toType:type name:nil];
  }

  GraphTensor lower(const Node& node) {
    switch (info(node.op).kind) {
      case OpKind::Elementwise:
        return elementwise(node);
      case OpKind::Layout:
        return layout(node);
      case OpKind::Indexing:
        return indexing(node);
      case OpKind::Reduction:
        return reduction(node);
      default:
        return layer(node);
    }
  }

  GraphTensor elementwise(const Node& node) {
    if (node.op == Op::Cast) return before_cast(node);
    if (node.op == Op::Bitcast) return reinterpret(operand(node, 0), to_mps(node.attrs.dtype()));
    std::vector<GraphTensor> x;
    for (const ValueId operand : node.operands) x.push_back(broadcastable(operand));
    if (node.op == Op::Select)
      return [graph_ selectWithPredicateTensor:x[0]
                           truePredicateTensor:x[1]
                          falsePredicateTensor:x[2]
                                          name:nil];
    const DType dtype = source_.dtype(node.operands[0]);
    return x.size() == 1 ? lower_unary(graph_, node.op, dtype, x[0])
                         : lower_binary(graph_, node.op, dtype, x[0], x[1]);
  }

  // Quantised activations are clamped with one call, and stay floats if that is how they are used.
  GraphTensor before_cast(const Node& node) {
    const Node* narrowing = undone_saturation(source_, node);
    const Node& cast = narrowing ? *narrowing : node;
    const std::optional<Saturation> saturation = match_saturation(source_, cast);
    if (!saturation) return broadcastable(node.operands[0]);
    Forms& forms = values_[cast.result()];
    if (!forms.saturated) {
      GraphTensor x = broadcastable(saturation->value);
      GraphTensor lowest = tensor(saturation->lowest);
      forms.saturated = [graph_ clampWithTensor:x
                                 minValueTensor:lowest
                                 maxValueTensor:tensor(saturation->highest)
                                           name:nil];
    }
    return forms.saturated;
  }

  GraphTensor layout(const Node& node) {
    MPSShape* shape = to_mps(source_.shape(node.result()));
    if (node.op == Op::Iota) return [graph_ coordinateAlongAxis:0 withShape:shape name:nil];
    if (node.op == Op::Transpose && node.attrs.ints(Attr::Axes) == kToChannelsLast)
      return channels_last(node.operands[0]);
    if (node.op == Op::Reshape) return computed(node.operands[0]);
    GraphTensor x = operand(node, 0);
    if (source_.rank(node.result()) == 0) return x;
    switch (node.op) {
      case Op::Broadcast:
        return [graph_ broadcastTensor:x toShape:shape name:nil];
      case Op::Transpose:
        return transpose(x, node.attrs.ints(Attr::Axes));
      case Op::Concat: {
        NSMutableArray<GraphTensor>* parts = [NSMutableArray array];
        for (const ValueId part : node.operands) [parts addObject:tensor(part)];
        return [graph_ concatTensors:parts dimension:node.attrs.integer(Attr::Axis) name:nil];
      }
      case Op::Slice:
        return slice(node, x);
      default:
        return pad(node, x);
    }
  }

  // A backward slice is a forward one reversed, which needs none of TensorFlow's masks.
  GraphTensor slice(const Node& node, GraphTensor x) {
    const Shape shape = source_.shape(node.result());
    auto [starts, steps] = slice_layout(source_, node);
    Ints ends;
    Ints reversed;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) steps[axis] = 1;
      if (steps[axis] < 0) {
        starts[axis] += (shape[axis] - 1) * steps[axis];
        steps[axis] = -steps[axis];
        reversed.push_back(static_cast<int64_t>(axis));
      }
      ends.push_back(starts[axis] + (shape[axis] - 1) * steps[axis] + 1);
    }
    if (shape != source_.shape(node.operands[0])) {
      x = [graph_ sliceTensor:x
                       starts:to_numbers(starts)
                         ends:to_numbers(ends)
                      strides:to_numbers(steps)
                         name:nil];
    }
    return reversed.empty() ? x : [graph_ reverseTensor:x axes:to_numbers(reversed) name:nil];
  }

  GraphTensor pad(const Node& node, GraphTensor x) {
    const Ints pads = source_.ints(node.operands[2]);
    const int64_t* middle = pads.begin() + pads.size() / 2;
    return [graph_ padTensor:x
             withPaddingMode:MPSGraphPaddingModeConstant
                 leftPadding:to_numbers({pads.begin(), middle})
                rightPadding:to_numbers({middle, pads.end()})
               constantValue:*source_.scalar(node.operands[1])
                        name:nil];
  }

  // Gather and scatter convert wide integers to float32 and back, so they are given the bits as float32. A
  // 64-bit value becomes two along the last axis, which is not the indexed one.
  GraphTensor indexing(const Node& node) {
    const DType dtype = source_.dtype(node.result());
    const bool is_wide = is_integer(dtype) && itemsize(dtype) >= 4;
    // Shipping code changes the width and the kind in separate steps.
    const auto recast = [&](GraphTensor x, MPSDataType type) {
      if (!is_wide) return x;
      return reinterpret(itemsize(dtype) == 8 ? reinterpret(x, MPSDataTypeUInt32) : x, type);
    };
    const auto disguised = [&](size_t index) { return recast(operand(node, index), MPSDataTypeFloat32); };
    GraphTensor indices = cast(operand(node, 1), MPSDataTypeInt32);
    if (node.op == Op::Gather) {
      return recast([graph_ gatherWithUpdatesTensor:disguised(0)
                                      indicesTensor:indices
                                               axis:node.attrs.integer(Attr::Axis)
                                    batchDimensions:0
                                               name:nil],
                    to_mps(dtype));
    }
    const std::string& mode = node.attrs.text(Attr::Mode);
    return recast([graph_ scatterWithDataTensor:disguised(0)
                                  updatesTensor:disguised(2)
                                  indicesTensor:indices
                                           axis:0
                                           mode:mode == "set"   ? MPSGraphScatterModeSet
                                                : mode == "add" ? MPSGraphScatterModeAdd
                                                                : MPSGraphScatterModeMul
                                           name:nil],
                  to_mps(dtype));
  }

  GraphTensor reduction(const Node& node) {
    GraphTensor x = operand(node, 0);
    if (!node.attrs.find(Attr::Axes)) return along_axis(node, x, node.attrs.integer(Attr::Axis));
    NSArray<NSNumber*>* axes = to_numbers(node.attrs.ints(Attr::Axes));
    const bool may_be_nan = is_float(source_.dtype(node.result()));
    switch (node.op) {
      case Op::ReduceSum:
        return [graph_ reductionSumWithTensor:x axes:axes name:nil];
      case Op::ReduceProd:
        return [graph_ reductionProductWithTensor:x axes:axes name:nil];
      case Op::ReduceMean:
        return [graph_ meanOfTensor:x axes:axes name:nil];
      case Op::ReduceMin:
        return may_be_nan ? [graph_ reductionMinimumPropagateNaNWithTensor:x axes:axes name:nil]
                          : [graph_ reductionMinimumWithTensor:x axes:axes name:nil];
      default:
        return may_be_nan ? [graph_ reductionMaximumPropagateNaNWithTensor:x axes:axes name:nil]
                          : [graph_ reductionMaximumWithTensor:x axes:axes name:nil];
    }
  }

  GraphTensor along_axis(const Node& node, GraphTensor x, NSInteger axis) {
    if (node.op == Op::CumulativeSum) {
      return [graph_ cumulativeSumWithTensor:x axis:axis exclusive:NO reverse:NO name:nil];
    }
    if (node.op == Op::CumulativeProd) {
      return [graph_ cumulativeProductWithTensor:x axis:axis exclusive:NO reverse:NO name:nil];
    }
    // The workarounds leave only the largest few of each row, and whole, ascending sorts.
    if (node.attrs.flag(Attr::Largest))
      return [graph_ topKWithSourceTensor:x k:source_.shape(node.result()).back() name:nil].lastObject;
    return [graph_ argSortWithTensor:x axis:axis descending:NO name:nil];
  }

  GraphTensor layer(const Node& node) {
    if (node.op == Op::Conv || node.op == Op::MaxPool) return window(node, MPSGraphTensorNamedDataLayoutNCHW);
    if (node.op == Op::Dequantize) return dequantize(node);
    if (node.op == Op::LayerNorm) return layer_norm(node);
    GraphTensor x = operand(node, 0);
    switch (node.op) {
      case Op::MatMul:
        return [graph_ matrixMultiplicationWithPrimaryTensor:x secondaryTensor:operand(node, 1) name:nil];
      case Op::ConvTranspose:
        return lower_transposed_convolution(graph_, node, x, operand(node, 1), source_.shape(node.result()));
      case Op::Softmax:
        return [graph_ softMaxWithTensor:x axis:node.attrs.integer(Attr::Axis) name:nil];
      default:
        return attention(node, x);
    }
  }

  GraphTensor window(const Node& node, MPSGraphTensorNamedDataLayout layout) {
    GraphTensor x =
        layout == MPSGraphTensorNamedDataLayoutNHWC ? channels_last(node.operands[0]) : operand(node, 0);
    return lower_window(graph_, node, x, node.op == Op::Conv ? operand(node, 1) : nil, layout);
  }

  GraphTensor layer_norm(const Node& node) {
    const Shape shape = source_.shape(node.result());
    Shape per_feature(shape.size(), 1);
    per_feature.back() = shape.back();
    const auto parameter = [&](size_t index) {
      const TensorData* constant = source_.constant(node.operands[index]);
      return constant ? embed(constant->reshaped(per_feature)) : reshape(operand(node, index), per_feature);
    };
    const Node* widening = source_.producer(node.operands[0], Op::Cast);
    const bool may_overflow = !widening || source_.dtype(widening->operands[0]) != DType::Float16;
    GraphTensor rows = conditioned_rows(graph_, operand(node, 0), may_overflow);
    GraphTensor scale = parameter(1);
    return lower_layer_norm(graph_, node, rows, scale, parameter(2));
  }

  GraphTensor dequantize(const Node& node) {
    const ValueId bytes = node.operands[0];
    const MPSDataType type = code_type(node.attrs.text(Attr::Format));
    const Shape shape = source_.shape(node.result());
    GraphTensor codes = !has_typed_codes(node)    ? tensor(bytes)
                        : source_.constant(bytes) ? embed(*source_.constant(bytes), shape, type)
                                                  : placeholder(bytes, shape, type);
    const ValueId zero = node.operand("zero_points");
    GraphTensor scales = operand(node, 1);
    return [graph_ dequantizeTensor:codes
                        scaleTensor:scales
                    zeroPointTensor:source_.rank(zero) == 0 ? [graph_ constantWithScalar:*source_.scalar(zero)
                                                                                dataType:type]
                                                            : tensor(zero)
                           dataType:to_mps(node.attrs.dtype())
                               name:nil];
  }

  GraphTensor attention(const Node& node, GraphTensor query) {
    return [graph_ scaledDotProductAttentionWithQueryTensor:query
                                                  keyTensor:operand(node, 1)
                                                valueTensor:operand(node, 2)
                                                 maskTensor:node.operands.size() > 3 ? operand(node, 3) : nil
                                                      scale:static_cast<float>(node.attrs.real(Attr::Scale))
                                                       name:nil];
  }

  const Graph& source_;
  std::vector<Forms> values_;
  std::unordered_map<ValueId, size_t> position_of_;
  std::vector<size_t> inputs_;
  MPSGraph* graph_ = made([MPSGraph new], "an MPSGraph");
  NSMutableArray<GraphTensor>* placeholders_ = [NSMutableArray array];
};

}  // namespace

LoweredGraph lower(const Graph& graph) { return Lowering(graph).run(); }

}  // namespace mg::metal

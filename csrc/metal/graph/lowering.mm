#include "metal/graph/lowering.h"

#include <unordered_map>

#include "metal/graph/lower_elementwise.h"

namespace mg::metal {
namespace {

using GraphTensor = MPSGraphTensor*;

class Lowering {
 public:
  explicit Lowering(const Graph& source) : source_(source), tensors_(source.value_count()) {
    for (const NamedValue& input : source.inputs()) position_of_.emplace(input.value, position_of_.size());
  }

  LoweredGraph run() {
    for (const Node& node : source_.nodes()) {
      GraphTensor result = lower(node);
      if (!result) fail(ErrorKind::Device, "MPSGraph could not build ", Graph::describe(node));
      // This drops the axes that reductions keep, and widens MPSGraph's int32 indices.
      tensors_[node.result()] =
          cast(reshape(result, source_.shape(node.result())), to_mps(source_.dtype(node.result())));
    }
    NSMutableArray<GraphTensor>* targets = [NSMutableArray array];
    for (const NamedValue& output : source_.outputs()) [targets addObject:tensor(output.value)];
    return {graph_, placeholders_, std::move(inputs_), targets};
  }

 private:
  GraphTensor tensor(ValueId value) {
    if (tensors_[value]) return tensors_[value];
    const TensorData* constant = source_.constant(value);
    return tensors_[value] = constant ? embed(*constant) : placeholder(value);
  }
  GraphTensor operand(const Node& node, size_t index) { return tensor(node.operands[index]); }

  GraphTensor placeholder(ValueId value) {
    GraphTensor result = made([graph_ placeholderWithShape:to_mps(source_.shape(value))
                                                  dataType:to_mps(source_.dtype(value))
                                                      name:nil],
                              "a placeholder");
    [placeholders_ addObject:result];
    inputs_.push_back(position_of_.at(value));
    return result;
  }

  // Always from bytes, since a scalar constant passes through a double. Bool goes in as int8.
  GraphTensor embed(const TensorData& constant) {
    const DType stored = constant.dtype == DType::Bool ? DType::Int8 : constant.dtype;
    NSData* bytes = [NSData dataWithBytes:constant.address() length:constant.nbytes()];
    GraphTensor result = [graph_ constantWithData:bytes shape:to_mps(constant.shape) dataType:to_mps(stored)];
    return cast(made(result, "a constant"), to_mps(constant.dtype));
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
    GraphTensor x = operand(node, 0);
    if (node.op == Op::Cast) return x;
    if (node.op == Op::Bitcast) return reinterpret(x, to_mps(node.attrs.dtype()));
    if (node.op == Op::Select) {
      return [graph_ selectWithPredicateTensor:x
                           truePredicateTensor:operand(node, 1)
                          falsePredicateTensor:operand(node, 2)
                                          name:nil];
    }
    const DType dtype = source_.dtype(node.operands[0]);
    return node.operands.size() == 1 ? lower_unary(graph_, node.op, dtype, x)
                                     : lower_binary(graph_, node.op, dtype, x, operand(node, 1));
  }

  GraphTensor layout(const Node& node) {
    MPSShape* shape = to_mps(source_.shape(node.result()));
    if (node.op == Op::Iota) return [graph_ coordinateAlongAxis:0 withShape:shape name:nil];
    GraphTensor x = operand(node, 0);
    if (node.op == Op::Reshape || source_.rank(node.result()) == 0) return x;
    switch (node.op) {
      case Op::Broadcast:
        return [graph_ broadcastTensor:x toShape:shape name:nil];
      case Op::Transpose:
        return [graph_ transposeTensor:x permutation:to_numbers(node.attrs.ints(Attr::Axes)) name:nil];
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
    // The workarounds leave only whole, ascending sorts.
    return [graph_ argSortWithTensor:x axis:axis descending:NO name:nil];
  }

  GraphTensor layer(const Node& node) {
    GraphTensor x = operand(node, 0);
    switch (node.op) {
      case Op::MatMul:
        return [graph_ matrixMultiplicationWithPrimaryTensor:x secondaryTensor:operand(node, 1) name:nil];
      case Op::Conv:
        if (source_.rank(node.result()) == 5) return convolve_volume(node, x);
        return [graph_ convolution2DWithSourceTensor:x
                                       weightsTensor:operand(node, 1)
                                          descriptor:convolution_descriptor(node)
                                                name:nil];
      case Op::ConvTranspose:
        return
            [graph_ convolution2DDataGradientWithIncomingGradientTensor:x
                                                          weightsTensor:operand(node, 1)
                                                            outputShape:to_mps(source_.shape(node.result()))
                                           forwardConvolutionDescriptor:convolution_descriptor(node)
                                                                   name:nil];
      case Op::MaxPool:
        return [graph_ maxPooling2DWithSourceTensor:x descriptor:pooling_descriptor(node) name:nil];
      case Op::Softmax:
        return [graph_ softMaxWithTensor:x axis:node.attrs.integer(Attr::Axis) name:nil];
      case Op::Dequantize:
        return [graph_ dequantizeTensor:x
                            scaleTensor:operand(node, 1)
                        zeroPointTensor:operand(node, 2)
                               dataType:to_mps(node.attrs.dtype())
                                   name:nil];
      case Op::LayerNorm:
        return layer_norm(node, x);
      default:
        return attention(node, x);
    }
  }

  // X is the last axis, and left, top and front are the sides before an axis.
  static MPSGraphConvolution2DOpDescriptor* convolution_descriptor(const Node& node) {
    const Ints& strides = node.attrs.ints(Attr::Strides);
    const Ints& dilations = node.attrs.ints(Attr::Dilations);
    const Ints& pads = node.attrs.ints(Attr::Pads);
    return made([MPSGraphConvolution2DOpDescriptor descriptorWithStrideInX:strides[1]
                                                                 strideInY:strides[0]
                                                           dilationRateInX:dilations[1]
                                                           dilationRateInY:dilations[0]
                                                                    groups:node.attrs.integer(Attr::Groups)
                                                               paddingLeft:pads[1]
                                                              paddingRight:pads[3]
                                                                paddingTop:pads[0]
                                                             paddingBottom:pads[2]
                                                              paddingStyle:MPSGraphPaddingStyleExplicit
                                                                dataLayout:MPSGraphTensorNamedDataLayoutNCHW
                                                             weightsLayout:MPSGraphTensorNamedDataLayoutOIHW],
                "a convolution descriptor");
  }

  GraphTensor convolve_volume(const Node& node, GraphTensor x) {
    const Ints& strides = node.attrs.ints(Attr::Strides);
    const Ints& dilations = node.attrs.ints(Attr::Dilations);
    const Ints& pads = node.attrs.ints(Attr::Pads);
    MPSGraphConvolution3DOpDescriptor* descriptor =
        [MPSGraphConvolution3DOpDescriptor descriptorWithStrideInX:strides[2]
                                                         strideInY:strides[1]
                                                         strideInZ:strides[0]
                                                   dilationRateInX:dilations[2]
                                                   dilationRateInY:dilations[1]
                                                   dilationRateInZ:dilations[0]
                                                            groups:node.attrs.integer(Attr::Groups)
                                                       paddingLeft:pads[2]
                                                      paddingRight:pads[5]
                                                        paddingTop:pads[1]
                                                     paddingBottom:pads[4]
                                                      paddingFront:pads[0]
                                                       paddingBack:pads[3]
                                                      paddingStyle:MPSGraphPaddingStyleExplicit
                                                        dataLayout:MPSGraphTensorNamedDataLayoutNCDHW
                                                     weightsLayout:MPSGraphTensorNamedDataLayoutOIDHW];
    return [graph_ convolution3DWithSourceTensor:x
                                   weightsTensor:operand(node, 1)
                                      descriptor:made(descriptor, "a convolution descriptor")
                                            name:nil];
  }

  static MPSGraphPooling2DOpDescriptor* pooling_descriptor(const Node& node) {
    const Ints& window = node.attrs.ints(Attr::Window);
    const Ints& strides = node.attrs.ints(Attr::Strides);
    const Ints& dilations = node.attrs.ints(Attr::Dilations);
    const Ints& pads = node.attrs.ints(Attr::Pads);
    return made([MPSGraphPooling2DOpDescriptor descriptorWithKernelWidth:window[1]
                                                            kernelHeight:window[0]
                                                               strideInX:strides[1]
                                                               strideInY:strides[0]
                                                         dilationRateInX:dilations[1]
                                                         dilationRateInY:dilations[0]
                                                             paddingLeft:pads[1]
                                                            paddingRight:pads[3]
                                                              paddingTop:pads[0]
                                                           paddingBottom:pads[2]
                                                            paddingStyle:MPSGraphPaddingStyleExplicit
                                                              dataLayout:MPSGraphTensorNamedDataLayoutNCHW],
                "a pooling descriptor");
  }

  GraphTensor layer_norm(const Node& node, GraphTensor x) {
    const Shape shape = source_.shape(node.result());
    Shape per_feature(shape.size(), 1);
    per_feature.back() = shape.back();
    NSArray<NSNumber*>* axes = to_numbers({static_cast<int64_t>(shape.size()) - 1});
    GraphTensor mean = [graph_ meanOfTensor:x axes:axes name:nil];
    return [graph_ normalizationWithTensor:x
                                meanTensor:mean
                            varianceTensor:[graph_ varianceOfTensor:x meanTensor:mean axes:axes name:nil]
                               gammaTensor:reshape(operand(node, 1), per_feature)
                                betaTensor:reshape(operand(node, 2), per_feature)
                                   epsilon:static_cast<float>(node.attrs.real(Attr::Epsilon))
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
  std::vector<GraphTensor> tensors_;
  std::unordered_map<ValueId, size_t> position_of_;
  std::vector<size_t> inputs_;
  MPSGraph* graph_ = made([MPSGraph new], "an MPSGraph");
  NSMutableArray<GraphTensor>* placeholders_ = [NSMutableArray array];
};

}  // namespace

LoweredGraph lower(const Graph& graph) { return Lowering(graph).run(); }

}  // namespace mg::metal

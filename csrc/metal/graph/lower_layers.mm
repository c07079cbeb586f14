#include "metal/graph/lower_layers.h"

namespace mg::metal {
namespace {

// A row that shrinks to this spread is still so wide that epsilon counts for nothing.
constexpr double kMaxSpread = 0x1p40;
// What brings the largest float32 to that. The spread itself may overflow.
constexpr double kLeastFactor = 0x1p-88;

NSArray<NSNumber*>* last_axis(MPSGraphTensor* x) {
  return to_numbers({static_cast<int64_t>(x.shape.count) - 1});
}

// X is the last axis, and left, top and front are the sides before an axis.
MPSGraphConvolution2DOpDescriptor* convolution_descriptor(const Node& node,
                                                          MPSGraphTensorNamedDataLayout layout) {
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
                                                              dataLayout:layout
                                                           weightsLayout:MPSGraphTensorNamedDataLayoutOIHW],
              "a convolution descriptor");
}

MPSGraphTensor* convolve_volume(MPSGraph* graph, const Node& node, MPSGraphTensor* x,
                                MPSGraphTensor* weight) {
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
  return [graph convolution3DWithSourceTensor:x
                                weightsTensor:weight
                                   descriptor:made(descriptor, "a convolution descriptor")
                                         name:nil];
}

MPSGraphPooling2DOpDescriptor* pooling_descriptor(const Node& node, MPSGraphTensorNamedDataLayout layout) {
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
                                                            dataLayout:layout],
              "a pooling descriptor");
}

}  // namespace

MPSGraphTensor* lower_window(MPSGraph* graph, const Node& node, MPSGraphTensor* x, MPSGraphTensor* weight,
                             MPSGraphTensorNamedDataLayout layout) {
  if (node.op == Op::MaxPool)
    return [graph maxPooling2DWithSourceTensor:x descriptor:pooling_descriptor(node, layout) name:nil];
  if (node.attrs.ints(Attr::Strides).size() == 3) return convolve_volume(graph, node, x, weight);
  return [graph convolution2DWithSourceTensor:x
                                weightsTensor:weight
                                   descriptor:convolution_descriptor(node, layout)
                                         name:nil];
}

MPSGraphTensor* lower_transposed_convolution(MPSGraph* graph, const Node& node, MPSGraphTensor* x,
                                             MPSGraphTensor* weight, const Shape& result) {
  MPSGraphConvolution2DOpDescriptor* forward =
      convolution_descriptor(node, MPSGraphTensorNamedDataLayoutNCHW);
  return [graph convolution2DDataGradientWithIncomingGradientTensor:x
                                                      weightsTensor:weight
                                                        outputShape:to_mps(result)
                                       forwardConvolutionDescriptor:forward
                                                               name:nil];
}

// These reductions and clamps drop NaN, but a NaN in x still reaches its row's mean.
MPSGraphTensor* conditioned_rows(MPSGraph* graph, MPSGraphTensor* x, bool may_overflow) {
  const auto number = [&](double value) {
    return [graph constantWithScalar:value dataType:MPSDataTypeFloat32];
  };
  MPSGraphTensor* lowest = [graph reductionMinimumWithTensor:x axes:last_axis(x) name:nil];
  MPSGraphTensor* highest = [graph reductionMaximumWithTensor:x axes:last_axis(x) name:nil];
  // The element nearest to zero, or zero for a row that lies on both sides of it.
  MPSGraphTensor* shift = [graph clampWithTensor:number(0)
                                  minValueTensor:lowest
                                  maxValueTensor:highest
                                            name:nil];
  x = [graph subtractionWithPrimaryTensor:x secondaryTensor:shift name:nil];
  if (!may_overflow) return x;
  MPSGraphTensor* spread = [graph subtractionWithPrimaryTensor:highest secondaryTensor:lowest name:nil];
  MPSGraphTensor* factor = [graph divisionWithPrimaryTensor:number(kMaxSpread)
                                            secondaryTensor:spread
                                                       name:nil];
  factor = [graph clampWithTensor:factor
                   minValueTensor:number(kLeastFactor)
                   maxValueTensor:number(1)
                             name:nil];
  return [graph multiplicationWithPrimaryTensor:x secondaryTensor:factor name:nil];
}

MPSGraphTensor* lower_layer_norm(MPSGraph* graph, const Node& node, MPSGraphTensor* x, MPSGraphTensor* scale,
                                 MPSGraphTensor* bias) {
  MPSGraphTensor* mean = [graph meanOfTensor:x axes:last_axis(x) name:nil];
  return [graph normalizationWithTensor:x
                             meanTensor:mean
                         varianceTensor:[graph varianceOfTensor:x meanTensor:mean axes:last_axis(x) name:nil]
                            gammaTensor:scale
                             betaTensor:bias
                                epsilon:static_cast<float>(node.attrs.real(Attr::Epsilon))
                                   name:nil];
}

}  // namespace mg::metal

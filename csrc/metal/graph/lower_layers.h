// MPSGraph's calls for convolution, pooling and normalisation.
#pragma once

#include "ir/graph.h"
#include "metal/apple.h"

namespace mg::metal {

// A convolution or a max pool. The layout is that of a 2-D operand and its result; weights are always OIHW.
MPSGraphTensor* lower_window(MPSGraph* graph, const Node& node, MPSGraphTensor* x, MPSGraphTensor* weight,
                             MPSGraphTensorNamedDataLayout layout);
MPSGraphTensor* lower_transposed_convolution(MPSGraph* graph, const Node& node, MPSGraphTensor* x,
                                             MPSGraphTensor* weight, const Shape& result);

// Float32 rows with the same layer norm, whose mean cannot cancel and whose variance cannot overflow.
MPSGraphTensor* conditioned_rows(MPSGraph* graph, MPSGraphTensor* x, bool may_overflow);
MPSGraphTensor* lower_layer_norm(MPSGraph* graph, const Node& node, MPSGraphTensor* x, MPSGraphTensor* scale,
                                 MPSGraphTensor* bias);

}  // namespace mg::metal

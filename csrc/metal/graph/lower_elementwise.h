// The elementwise ops that are one MPSGraph call each. `dtype` is the operands'; any other op gives nil.
#pragma once

#include "ir/op.h"
#include "metal/apple.h"

namespace mg::metal {

MPSGraphTensor* lower_unary(MPSGraph* graph, Op op, DType dtype, MPSGraphTensor* x);
MPSGraphTensor* lower_binary(MPSGraph* graph, Op op, DType dtype, MPSGraphTensor* x, MPSGraphTensor* y);

}  // namespace mg::metal

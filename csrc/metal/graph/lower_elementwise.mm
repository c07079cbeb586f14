#include "metal/graph/lower_elementwise.h"

namespace mg::metal {

MPSGraphTensor* lower_unary(MPSGraph* graph, Op op, DType dtype, MPSGraphTensor* x) {
  switch (op) {
    case Op::Abs:
      return [graph absoluteWithTensor:x name:nil];
    case Op::Negative:
      return [graph negativeWithTensor:x name:nil];
    case Op::Sign:
      return [graph signWithTensor:x name:nil];
    case Op::Floor:
      return [graph floorWithTensor:x name:nil];
    case Op::Ceil:
      return [graph ceilWithTensor:x name:nil];
    case Op::Rint:
      return [graph rintWithTensor:x name:nil];
    case Op::Sqrt:
      return [graph squareRootWithTensor:x name:nil];
    case Op::Exp:
      return [graph exponentWithTensor:x name:nil];
    case Op::Log:
      return [graph logarithmWithTensor:x name:nil];
    case Op::Log2:
      return [graph logarithmBase2WithTensor:x name:nil];
    case Op::Log10:
      return [graph logarithmBase10WithTensor:x name:nil];
    case Op::Sin:
      return [graph sinWithTensor:x name:nil];
    case Op::Cos:
      return [graph cosWithTensor:x name:nil];
    case Op::Tan:
      return [graph tanWithTensor:x name:nil];
    case Op::Asin:
      return [graph asinWithTensor:x name:nil];
    case Op::Acos:
      return [graph acosWithTensor:x name:nil];
    case Op::Atan:
      return [graph atanWithTensor:x name:nil];
    case Op::Sinh:
      return [graph sinhWithTensor:x name:nil];
    case Op::Cosh:
      return [graph coshWithTensor:x name:nil];
    case Op::Tanh:
      return [graph tanhWithTensor:x name:nil];
    case Op::Asinh:
      return [graph asinhWithTensor:x name:nil];
    case Op::Acosh:
      return [graph acoshWithTensor:x name:nil];
    case Op::Atanh:
      return [graph atanhWithTensor:x name:nil];
    case Op::Erf:
      return [graph erfWithTensor:x name:nil];
    case Op::Sigmoid:
      return [graph sigmoidWithTensor:x name:nil];
    case Op::IsNan:
      return [graph isNaNWithTensor:x name:nil];
    case Op::SignBit:
      return [graph signbitWithTensor:x name:nil];
    case Op::Not:
      return dtype == DType::Bool ? [graph notWithTensor:x name:nil]
                                  : [graph bitwiseNOTWithTensor:x name:nil];
    default:
      return nil;
  }
}

#define MG_BINARY(stem) [graph stem##WithPrimaryTensor:x secondaryTensor:y name:nil]

MPSGraphTensor* lower_binary(MPSGraph* graph, Op op, DType dtype, MPSGraphTensor* x, MPSGraphTensor* y) {
  switch (op) {
    case Op::Add:
      return MG_BINARY(addition);
    case Op::Subtract:
      return MG_BINARY(subtraction);
    case Op::Multiply:
      return MG_BINARY(multiplication);
    case Op::Divide:
      return MG_BINARY(division);
    case Op::Modulo:
      return MG_BINARY(modulo);
    case Op::Power:
      return MG_BINARY(power);
    case Op::Atan2:
      return MG_BINARY(atan2);
    case Op::ShiftLeft:
      return MG_BINARY(bitwiseLeftShift);
    case Op::ShiftRight:
      return MG_BINARY(bitwiseRightShift);
    case Op::Equal:
      return MG_BINARY(equal);
    case Op::NotEqual:
      return MG_BINARY(notEqual);
    case Op::Less:
      return MG_BINARY(lessThan);
    case Op::LessEqual:
      return MG_BINARY(lessThanOrEqualTo);
    // The plain forms drop NaN, and the others take only floats.
    case Op::Minimum:
      return is_float(dtype) ? MG_BINARY(minimumWithNaNPropagation) : MG_BINARY(minimum);
    case Op::Maximum:
      return is_float(dtype) ? MG_BINARY(maximumWithNaNPropagation) : MG_BINARY(maximum);
    case Op::And:
      return dtype == DType::Bool ? MG_BINARY(logicalAND) : MG_BINARY(bitwiseAND);
    case Op::Or:
      return dtype == DType::Bool ? MG_BINARY(logicalOR) : MG_BINARY(bitwiseOR);
    case Op::Xor:
      return dtype == DType::Bool ? MG_BINARY(logicalXOR) : MG_BINARY(bitwiseXOR);
    default:
      return nil;
  }
}

}  // namespace mg::metal

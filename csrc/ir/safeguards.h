// What the textbook formulas for attention and the norms lack, written in primitives for static graphs.
#pragma once

#include <functional>
#include <optional>

#include "ir/ops/tensor.h"

namespace mg {

// An attention mask this low hides its key: it replaces the score, and the value is left out, whatever the
// two hold. The bound takes in -inf and the dtype's lowest number, which is what exported models mask with.
constexpr double hiding_mask(DType dtype) { return dtype == DType::Float16 ? -32752 : -1e30; }

namespace ops {

// An attention's mask together with its causal rule, if it has either.
std::optional<Tensor> whole_mask(const Tensors& operands, const Attributes& attrs);
Tensor hides(Tensor mask);

// These call `attend` on keys or values from which whatever could leak through the mask has been cleared. A
// query that sees an element that is not finite still gets a result that is not.
using Attend = std::function<Tensor(Tensor)>;
Tensor with_visible_keys(Tensor keys, Tensor mask, const Attend& attend);
Tensor with_visible_values(Tensor values, Tensor mask, const Attend& attend);

// Widened rows that normalise as x's do, but whose squares cannot overflow. Those that will be centred are
// also moved to touch zero, so that their mean does not cancel and a flat row is exactly 0.
Tensor conditioned_rows(Tensor x, bool will_be_centred);

}  // namespace ops
}  // namespace mg

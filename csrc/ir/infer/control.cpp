// Inference rules of the ops that the runtime runs itself.
#include <algorithm>
#include <vector>

#include "ir/inference.h"

namespace mg::infer {
namespace {

void require_single(const Inference& in, const Graph& graph, ValueId value, DType dtype, const char* role) {
  const Dims& dims = graph.type(value).dims;
  const bool single =
      std::all_of(dims.begin(), dims.end(), [](Dim dim) { return !dim.is_static() || dim == Dim(1); });
  if (graph.dtype(value) != dtype || !single) {
    in.refuse(single ? ErrorKind::DType : ErrorKind::Shape,
              str(role, " must be one ", dtype, " element, not ", graph.describe(value)));
  }
}

// Dtype and rank must agree always, and static dims too unless `shape_may_differ`.
void require_like(const Graph& graph, ValueId value, const Graph& other, ValueId other_value,
                  bool shape_may_differ, const std::string& role) {
  const TensorType& a = graph.type(value);
  const TensorType& b = other.type(other_value);
  bool fits = a.rank() == b.rank();
  for (size_t axis = 0; fits && !shape_may_differ && axis < a.rank(); ++axis) {
    fits = a.dims[axis] == b.dims[axis] || !a.dims[axis].is_static() || !b.dims[axis].is_static();
  }
  if (a.dtype != b.dtype || !fits) {
    fail(a.dtype != b.dtype ? ErrorKind::DType : ErrorKind::Shape, role, " is both ", graph.describe(value),
         " and ", other.describe(other_value));
  }
}

// Checks that a region takes the operands from `first` on, as its inputs from `first_input` on.
const Graph& region_taking(const Inference& in, size_t index, size_t first, size_t first_input) {
  const Graph& region = *in.node.regions[index];
  in.require(region.inputs().size() + first == in.operand_count() + first_input,
             "a region does not take the operands");
  for (size_t i = first; i < in.operand_count(); ++i) {
    require_like(in.graph, in.node.operands[i], region, region.inputs()[i - first + first_input].value, false,
                 str("operand ", i));
  }
  return region;
}

// A dim of a branch's result in the enclosing graph's terms, when it is static or an operand's.
std::optional<Dim> outer_dim(const Inference& in, const Graph& branch, Dim dim) {
  if (dim.is_static()) return dim;
  for (size_t i = 0; i < branch.inputs().size(); ++i) {
    const Dims& dims = branch.type(branch.inputs()[i].value).dims;
    const Dim* found = std::find(dims.begin(), dims.end(), dim);
    if (found != dims.end()) return in.dims(i + 1)[found - dims.begin()];
  }
  return std::nullopt;
}

// The carried values start at `first`, among both the operands and the body's inputs.
void carry(Inference& in, const Graph& body, size_t first) {
  const size_t count = body.outputs().size();
  in.require(count >= 1 && first + count <= in.operand_count(),
             "the body must give between one value and all it takes");
  const auto before = [&](size_t i) -> const Dims& { return body.type(body.inputs()[first + i].value).dims; };
  const auto after = [&](size_t i) -> const Dims& { return body.type(body.outputs()[i].value).dims; };
  std::vector<uint32_t> changing;
  for (size_t i = 0; i < count; ++i) {
    require_like(body, body.inputs()[first + i].value, body, body.outputs()[i].value, false,
                 str("loop value ", i));
    for (size_t axis = 0; axis < before(i).size(); ++axis) {
      if (before(i)[axis] != after(i)[axis] && !before(i)[axis].is_static())
        changing.push_back(before(i)[axis].term);
    }
  }
  for (size_t i = 0; i < count; ++i) {
    Dims dims = in.dims(first + i);
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      const Dim dim = before(i)[axis];
      if (dim != after(i)[axis] || std::find(changing.begin(), changing.end(), dim.term) != changing.end()) {
        dims[axis] = in.symbols().fresh();
      }
    }
    in.result(in.dtype(first + i), dims);
  }
}

}  // namespace

void if_else(Inference& in) {
  require_single(in, in.graph, in.node.operands[0], DType::Bool, "the condition");
  const Graph& first = region_taking(in, 0, 1, 0);
  const Graph& second = region_taking(in, 1, 1, 0);
  in.require(!first.outputs().empty() && first.outputs().size() == second.outputs().size(),
             "both branches must give the same number of values, and at least one");
  for (size_t i = 0; i < first.outputs().size(); ++i) {
    const ValueId a = first.outputs()[i].value;
    const ValueId b = second.outputs()[i].value;
    require_like(first, a, second, b, true, str("result ", i));
    Dims dims;
    for (size_t axis = 0; axis < first.rank(a); ++axis) {
      const std::optional<Dim> dim = outer_dim(in, first, first.type(a).dims[axis]);
      dims.push_back(dim && dim == outer_dim(in, second, second.type(b).dims[axis]) ? *dim
                                                                                    : in.symbols().fresh());
    }
    in.result(first.dtype(a), dims);
  }
}

void while_loop(Inference& in) {
  const Graph& condition = region_taking(in, 0, 0, 0);
  in.require(condition.outputs().size() == 1, "the condition must give one value");
  require_single(in, condition, condition.outputs()[0].value, DType::Bool, "the condition");
  carry(in, region_taking(in, 1, 0, 0), 0);
}

void for_loop(Inference& in) {
  require_single(in, in.graph, in.node.operands[0], DType::Int64, "the count");
  const Graph& body = region_taking(in, 0, 1, 1);
  in.require(body.type(body.inputs()[0].value) == TensorType{DType::Int64, {}},
             "the counter must be int64 of rank 0");
  carry(in, body, 1);
}

void random_seed(Inference& in) { in.result(DType::UInt32, {Dim(2)}); }

}  // namespace mg::infer

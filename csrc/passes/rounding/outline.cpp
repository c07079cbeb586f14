#include "passes/rounding/outline.h"

#include <algorithm>
#include <cstring>

#include "base/element.h"
#include "ir/inference.h"
#include "passes/fold.h"

namespace mg::rounding {
namespace {

using Operands = std::span<const Outline* const>;
using Elements = std::shared_ptr<const TensorData>;

// The node's result for other data operands than its own.
template <class Substitute>
Elements computed_from(Graph& scratch, const Node& node, Operands operands, Substitute substitute) {
  ValueIds values = node.operands;
  for (size_t i = 0; i < node.data_operands().size(); ++i)
    values[i] = scratch.add_constant(substitute(*operands[i], i));
  const Node& changed = scratch.add_node(node.op, std::move(values), node.attrs, {});
  return scratch.shared_constant(fold(scratch, changed, Folding::Always));
}

Elements origins_as_elements(const Outline& outline) {
  const auto data =
      std::make_shared<TensorData>(TensorData::allocate(DType::UInt64, outline.elements->shape));
  for (int64_t i = 0; i < data->count(); ++i)
    data->as<Origins>()[i] = outline.element_origins[i % outline.element_origins.size()];
  return data;
}

// Shapes mix fixed extents with rounded ones, so each element has its own origins where that is simple.
void follow_elements(Graph& scratch, const Node& node, Operands operands, Outline& result) {
  const auto count = static_cast<size_t>(result.elements->count());
  const size_t data_count = node.data_operands().size();
  Origins all = 0;
  bool is_simple = is_short(scratch.type(node.result())) && count > 0;
  bool lines_up = info(node.op).kind == OpKind::Elementwise || node.op == Op::Reshape;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Origins own = operands[i]->origins_of_elements();
    all |= own;
    is_simple &= !own || (i < data_count && operands[i]->at_capacity);
    lines_up &=
        !own || operands[i]->element_origins.size() == 1 || operands[i]->element_origins.size() == count;
  }
  result.element_origins = {all};
  if (!all || !is_simple) return;

  const bool moves =
      info(node.op).kind == OpKind::Layout || (node.op == Op::Gather && !operands[1]->origins_of_elements());
  if (lines_up) {
    result.element_origins = SmallVector<Origins, 4>(count, 0);
    for (const Outline* operand : operands) {
      for (size_t i = 0; i < count; ++i)
        result.element_origins[i] |= operand->element_origins[i % operand->element_origins.size()];
    }
  } else if (moves) {
    const Elements moved = computed_from(scratch, node, operands, [&](const Outline& operand, size_t i) {
      return node.op == Op::Gather && i == 1 ? operand.elements : origins_as_elements(operand);
    });
    result.element_origins = {moved->as<Origins>(), moved->as<Origins>() + count};
  }
  // An index that is made from a capacity may be out of range.
  if (!result.origins_of_elements() || (!moves && info(node.op).kind == OpKind::Indexing)) return;
  result.at_capacity = computed_from(scratch, node, operands, [](const Outline& operand, size_t) {
    return operand.at_capacity ? operand.at_capacity : operand.elements;
  });
}

Outline shape_of(const Node& node, const PaddedShape& axes) {
  const int64_t start = node.attrs.integer(Attr::Start);
  const Shape shape{node.attrs.integer(Attr::End) - start};
  const auto real = std::make_shared<TensorData>(TensorData::allocate(DType::Int64, shape));
  const auto padded = std::make_shared<TensorData>(TensorData::allocate(DType::Int64, shape));
  Outline result{DType::Int64, unpadded(shape), real, padded};
  result.element_origins.resize(std::max<int64_t>(shape[0], 1));
  for (int64_t i = 0; i < shape[0]; ++i) {
    real->as<int64_t>()[i] = axes[start + i].extent();
    padded->as<int64_t>()[i] = axes[start + i].capacity();
    result.element_origins[i] = axes[start + i].origins();
  }
  return result;
}

}  // namespace

Size Outline::size(size_t element) const {
  const auto at = [&](const TensorData& data) {
    return load_int64(dtype, data.address() + element * itemsize(dtype));
  };
  Size size{at(*elements), element_origins[element % element_origins.size()]};
  if (!size.origins || at_capacity) size.at_capacity = at(size.origins ? *at_capacity : *elements);
  return size;
}

Origins Outline::origins_of_elements() const {
  Origins all = 0;
  for (const Origins origins : element_origins) all |= origins;
  return all;
}

Words Outline::identity() const {
  if (elements && elements->count() > kMaxTrackedElements) return {};
  Words words{static_cast<int64_t>(dtype), is_from_host,           is_weights,
              elements != nullptr,         at_capacity != nullptr, std::ssize(axes)};
  for (const PaddedAxis& axis : axes) {
    words.push_back(std::ssize(axis.parts()));
    for (const AxisPart& part : axis.parts()) {
      for (const int64_t word : {part.extent, part.capacity, static_cast<int64_t>(part.origins)})
        words.push_back(word);
    }
  }
  if (elements) append_elements(words, *elements);
  if (at_capacity) append_elements(words, *at_capacity);
  for (const Origins origins : element_origins) words.push_back(static_cast<int64_t>(origins));
  return words;
}

bool is_short(const TensorType& type) {
  return type.is_static() && element_count(type.shape()) <= kMaxTrackedElements;
}

void append_elements(Words& words, const TensorData& data) {
  const size_t start = words.size();
  words.resize(start + (data.nbytes() + sizeof(int64_t) - 1) / sizeof(int64_t));
  if (data.count() > 0) std::memcpy(words.data() + start, data.address(), data.nbytes());
}

Outline exact_result(Graph& scratch, const Node& node, Operands operands, bool computes) {
  if (node.op == Op::Shape) return shape_of(node, operands[0]->axes);
  ValueIds values;
  for (const Outline* operand : operands) {
    values.push_back(operand->elements
                         ? scratch.add_constant(operand->elements)
                         : scratch.add_input(str(scratch.value_count()),
                                             {operand->dtype, to_dims(real_shape(operand->axes))}));
  }
  const Node& exact = scratch.add_node(node.op, std::move(values), node.attrs, {});
  Outline result{scratch.dtype(exact.result()), unpadded(scratch.shape(exact.result()))};
  if (!computes) return result;
  result.elements = scratch.shared_constant(fold(scratch, exact, Folding::Always));
  follow_elements(scratch, exact, operands, result);
  return result;
}

}  // namespace mg::rounding

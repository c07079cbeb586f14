#include "schedule/schedule.h"

namespace mg {
namespace {

using Kind = Placement::Kind;

}  // namespace

Schedule::Schedule(const Graph& graph, Callbacks device, std::span<const Ints> input_strides)
    : graph_(graph), device_(std::move(device)), values_(graph.value_count() + 1) {
  index_users();
  bind_inputs(input_strides);
  bind_outputs();
  propagate_preferences();
}

void Schedule::index_users() {
  for (const Node& node : graph_.nodes()) {
    for (const ValueId operand : node.operands) ++values_[operand].first_user;
  }
  for (size_t i = 1; i < values_.size(); ++i) values_[i].first_user += values_[i - 1].first_user;
  users_.resize(values_.back().first_user);
  for (auto node = graph_.nodes().rbegin(); node != graph_.nodes().rend(); ++node) {
    for (const ValueId operand : node->operands) users_[--values_[operand].first_user] = &*node;
  }
}

void Schedule::bind_inputs(std::span<const Ints> input_strides) {
  for (size_t i = 0; i < graph_.inputs().size(); ++i) {
    const ValueId input = graph_.inputs()[i].value;
    View& view = values_[input].view;
    view = View::dense({}, graph_.dtype(input), graph_.shape(input), row_major(graph_.rank(input)));
    if (!input_strides.empty()) view.strides = input_strides[i];
    view.ref.block = blocks_.add({Kind::Input, static_cast<int64_t>(i)}, view.nbytes());
  }
}

void Schedule::bind_outputs() {
  for (size_t i = 0; i < graph_.outputs().size(); ++i) {
    const ValueId output = graph_.outputs()[i].value;
    const int64_t size = element_count(graph_.shape(output)) * itemsize(graph_.dtype(output));
    Value& value = values_[output];
    value.output = value.home = blocks_.add({Kind::Output, static_cast<int64_t>(i)}, size);
    value.preferred = row_major(graph_.rank(output));
  }
}

// Works back through transposes and reshapes, to the order in which they need no copy.
void Schedule::propagate_preferences() {
  for (auto node = graph_.nodes().rbegin(); node != graph_.nodes().rend(); ++node) {
    if (node->op != Op::Transpose && node->op != Op::Reshape) continue;
    const Value& result = values_[node->result()];
    Value& operand = values_[node->operands[0]];
    if (operand.home != kNoBlock || (operand.preferred && result.home == kNoBlock)) continue;
    if (node->op == Op::Reshape) {
      operand.preferred = row_major(graph_.rank(node->operands[0]));
      if (result.home == kNoBlock) continue;
      const View wanted = View::dense({}, DType::Bool, graph_.shape(node->result()), *result.preferred);
      if (wanted.is_dense()) operand.home = result.home;
    } else if (result.preferred) {
      operand.preferred = permuted(node->attrs.ints(Attr::Axes), *result.preferred);
      operand.home = result.home;
    }
  }
}

std::span<const Node* const> Schedule::users(ValueId value) const {
  return {users_.data() + values_[value].first_user, users_.data() + values_[value + 1].first_user};
}

const Node* Schedule::sole_user(ValueId value) const {
  return users(value).size() == 1 && !is_output(value) ? users(value)[0] : nullptr;
}

bool Schedule::plan_view(const Node& node) {
  const ValueId result = node.result();
  switch (node.op) {
    case Op::Transpose:
      define(result, locate(node.operands[0]).transposed(node.attrs.ints(Attr::Axes)));
      return true;
    case Op::Broadcast:
      define(result, locate(node.operands[0]).broadcast(graph_.shape(result)));
      return true;
    case Op::Slice: {
      const SliceLayout layout = slice_layout(graph_, node);
      View view = locate(node.operands[0]).sliced(layout.starts, graph_.shape(result));
      for (size_t axis = 0; axis < view.rank(); ++axis) {
        if (view.shape[axis] > 1) view.strides[axis] *= layout.steps[axis];
      }
      define(result, std::move(view));
      return true;
    }
    case Op::Reshape:
      if (auto view = locate(node.operands[0]).reshaped(graph_.shape(result))) {
        define(result, std::move(*view));
      } else {
        const View source = read(node.operands[0]);
        device_.copy(source, *write(result, row_major(graph_.rank(result))).reshaped(source.shape));
      }
      return true;
    default:
      return false;
  }
}

bool Schedule::is_ready(ValueId value) const {
  return has_view(value) || values_[value].postponed || graph_.constant(value);
}

const View& Schedule::locate(ValueId value) {
  View& view = values_[value].view;
  if (has_view(value)) return view;
  if (const TensorData* constant = graph_.constant(value)) {
    view = derived_constant(device_.add_constant(*constant), constant->dtype, constant->shape);
  } else {
    device_.compute(*graph_.producer(value));
  }
  return view;
}

View Schedule::derived_constant(int64_t number, DType dtype, const Shape& shape) {
  const BlockId block = blocks_.add({Kind::Constant, number}, element_count(shape) * itemsize(dtype));
  return View::dense({block}, dtype, shape, row_major(shape.size()));
}

View Schedule::reserve(DType dtype, const Shape& shape, const AxisOrder& order) {
  return View::dense({blocks_.add({}, element_count(shape) * itemsize(dtype))}, dtype, shape, order);
}

View Schedule::memory_for(ValueId value, const AxisOrder& order) {
  const Value& entry = values_[value];
  View view = View::dense({entry.home}, graph_.dtype(value), graph_.shape(value), order);
  if (entry.home == kNoBlock || !view.is_dense(*entry.preferred))
    view.ref.block = blocks_.add({}, view.nbytes());
  return view;
}

void Schedule::define(ValueId value, View view) {
  Value& entry = values_[value];
  if (is_output(value) && (view.ref != Ref{entry.output} || !view.is_dense())) undelivered_.push_back(value);
  entry.view = std::move(view);
}

View Schedule::read(ValueId value) {
  const View& view = locate(value);
  touch(view.ref.block);
  return view;
}

View Schedule::read_dense(ValueId value, const AxisOrder& order) {
  if (locate(value).is_dense(order))
    return View::dense(read(value).ref, graph_.dtype(value), graph_.shape(value), order);
  int32_t& index = values_[value].copy;
  if (index >= 0 && copies_[index].is_dense(order)) {
    touch(copies_[index].ref.block);
    return View::dense(copies_[index].ref, graph_.dtype(value), graph_.shape(value), order);
  }
  const View source = read(value);
  View copy = temporary(source.dtype, source.shape, order);
  device_.copy(source, copy);
  index = static_cast<int32_t>(copies_.size());
  copies_.push_back(copy);
  return copy;
}

View Schedule::write(ValueId value, const AxisOrder& order) {
  View view = memory_for(value, order);
  touch(view.ref.block);
  define(value, view);
  return view;
}

Ref Schedule::scratch(int64_t bytes) {
  const BlockId block = blocks_.add({}, bytes);
  blocks_.touch(block);
  return {block};
}

View Schedule::temporary(DType dtype, const Shape& shape, const AxisOrder& order) {
  return View::dense(scratch(element_count(shape) * itemsize(dtype)), dtype, shape, order);
}

void Schedule::allow_in_place(const View& result, const View& operand) {
  const auto fills_block = [&](const View& view) {
    return view.ref.offset == 0 && view.nbytes() == blocks_.size(view.ref.block);
  };
  const AxisOrder order = result.order();
  if (result.shape == operand.shape && result.nbytes() == operand.nbytes() && fills_block(result) &&
      fills_block(operand) && result.is_dense(order) && operand.is_dense(order)) {
    blocks_.offer(result.ref.block, operand.ref.block);
  }
}

void Schedule::deliver_outputs() {
  for (const ValueId output : undelivered_) {
    const View source = read(output);
    const BlockId block = values_[output].output;
    blocks_.touch(block);
    device_.copy(source, View::dense({block}, source.dtype, source.shape, row_major(source.rank())));
    blocks_.tick();
  }
  undelivered_.clear();
}

}  // namespace mg

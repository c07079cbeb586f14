#include "passes/rounding/targets.h"

#include <bit>

namespace mg::rounding {
namespace {

enum Note : int8_t { kNumbers = -1, kResult = -2 };

template <class Items>
void append_list(Words& words, const Items& items) {
  words.push_back(std::ssize(items));
  for (const auto item : items) words.push_back(static_cast<int64_t>(item));
}

void append_attribute(Words& words, const AttrValue& value) {
  std::visit(
      [&]<class T>(const T& held) {
        if constexpr (std::is_same_v<T, double>) {
          words.push_back(std::bit_cast<int64_t>(held));
        } else if constexpr (std::is_scalar_v<T>) {
          words.push_back(static_cast<int64_t>(held));
        } else {
          append_list(words, held);
        }
      },
      value);
}

}  // namespace

Tensor Sketch::operand(size_t position, const TensorType& type) {
  notes_.push_back(static_cast<int64_t>(position));
  return {&graph_, graph_.add_input(str(graph_.value_count()), type)};
}

Tensor Sketch::supplied(const Ints& supplied_numbers) {
  notes_.push_back(kNumbers);
  for (const int64_t number : supplied_numbers) numbers.push_back(number);
  return {&graph_,
          graph_.add_input(str(graph_.value_count()), {DType::Int64, {std::ssize(supplied_numbers)}})};
}

int64_t Sketch::deferred(IndexCheck check) {
  checks.push_back(std::move(check));
  return kFirstDeferredExtent + std::ssize(checks) - 1;
}

void Sketch::finish(Tensor result) {
  notes_.push_back(kResult);
  notes_.push_back(result.id);
}

void Sketch::describe(Words& words) const {
  append_list(words, notes_);
  for (ValueId value = 0; value < graph_.value_count(); ++value) {
    if (const Node* node = graph_.producer(value)) {
      words.push_back(static_cast<int64_t>(node->op));
      append_list(words, node->operands);
      for (const Attributes::Entry& entry : node->attrs.entries()) append_attribute(words, entry.second);
      continue;
    }
    const TensorData* constant = graph_.constant(value);
    words.push_back(constant ? -1 : -2);
    words.push_back(static_cast<int64_t>(graph_.dtype(value)));
    append_list(words, graph_.shape(value));
    if (constant) append_elements(words, *constant);
  }
}

void PaddedProgram::begin(const Node& node, int64_t first_number, int64_t first_check) {
  node_ = &node;
  next_number_ = first_number;
  next_check_ = first_check;
  graph().set_source(node.source);
}

Tensor PaddedProgram::operand(size_t position, const TensorType& /*type*/) {
  return {&graph(), copier_[node_->operands[position]]};
}

Tensor PaddedProgram::supplied(const Ints& numbers) {
  next_number_ += std::ssize(numbers);
  return ops::slice_axis(numbers_, 0, next_number_ - std::ssize(numbers), next_number_);
}

}  // namespace mg::rounding

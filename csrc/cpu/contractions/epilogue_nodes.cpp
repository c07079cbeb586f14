#include "cpu/contractions/epilogue_nodes.h"

#include <algorithm>
#include <cmath>

namespace mg::cpu {
namespace {

// Quantising is a division, a rounding, a shift, two bounds and a cast.
constexpr int kQuantizingNodes = 6;
constexpr int kDequantizingNodes = 3;

}  // namespace

bool runs_along(const Shape& operand, const Shape& shape, size_t axis) {
  const size_t from_end = shape.size() - axis;
  return operand.size() <= shape.size() && operand.size() >= from_end &&
         element_count(operand) == shape[axis] && operand[operand.size() - from_end] == shape[axis];
}

std::optional<FixedCodes> find_quantizing(const Planner& planner, ValueId reals) {
  const Node* user = planner.sole_user(reals);
  for (int step = 0; user && step < kQuantizingNodes; ++step, user = planner.sole_user(user->result())) {
    const std::optional<FixedCodes> found = match_quantizing(planner.graph(), user->result());
    if (found && found->reals == reals) return found;
  }
  return std::nullopt;
}

void absorb_between(Planner& planner, ValueId start, ValueId end) {
  while (start != end) {
    const Node& next = *planner.users(start).back();
    planner.absorb(next);
    start = next.result();
  }
}

EpilogueNodes::EpilogueNodes(Planner& planner, std::string name, ValueId value, ValueId bias,
                             ResultLayout layout)
    : name(std::move(name)),
      value(value),
      bias(bias),
      planner_(planner),
      graph_(planner.graph()),
      layout_(layout),
      columns_(graph_.shape(value)[order().back()]),
      passes_casts_(graph_.dtype(value) == DType::BFloat16) {}

AxisOrder EpilogueNodes::order() const {
  return layout_ == ResultLayout::RowMajor ? row_major(graph_.rank(value))
                                           : channels_last(graph_.rank(value));
}

// The value after the nodes that the epilogue can reach past. A reshape moves nothing in a row-major result.
ValueId EpilogueNodes::end_of_moves() const {
  ValueId end = value;
  while (const Node* user = planner_.sole_user(end)) {
    const DType dtype = graph_.dtype(user->result());
    const bool is_cast =
        passes_casts_ && user->op == Op::Cast && (dtype == DType::Float32 || dtype == DType::BFloat16);
    if (!is_cast && (user->op != Op::Reshape || layout_ != ResultLayout::RowMajor)) break;
    end = user->result();
  }
  return end;
}

void EpilogueNodes::absorb_casts() {
  ValueId end = end_of_moves();
  while (end != value && !graph_.producer(end, Op::Cast)) end = graph_.producer(end)->operands[0];
  advance(end, "");
}

void EpilogueNodes::advance(ValueId end, std::string_view suffix) {
  absorb_between(planner_, value, end);
  value = end;
  name += suffix;
}

void EpilogueNodes::absorb_arithmetic() {
  for (const auto absorb : {&EpilogueNodes::absorb_sum, &EpilogueNodes::absorb_bound}) {
    for (bool absorbed = true; absorbed;) {
      const ValueId end = end_of_moves();
      const Node* user = planner_.sole_user(end);
      absorbed = user && graph_.shape(user->result()) == graph_.shape(end) && (this->*absorb)(end, *user);
    }
  }
  absorb_activation(end_of_moves());
  absorb_casts();
}

std::optional<FixedCodes> EpilogueNodes::ready_codes(ValueId term) const {
  const std::optional<FixedCodes> found = takes_codes_ ? match_dequantizing(graph_, term) : std::nullopt;
  return found && planner_.is_ready(found->codes) ? found : std::nullopt;
}

bool EpilogueNodes::is_residual(ValueId sum, ValueId term) const {
  return residual == kNoValue && graph_.shape(term) == graph_.shape(sum) &&
         (planner_.is_ready(term) || ready_codes(term));
}

bool EpilogueNodes::absorb_sum(ValueId from, const Node& node) {
  if (node.op != Op::Add) return false;
  const ValueId term = other_operand(node, from);
  const Shape shape = graph_.shape(from);
  const size_t axis = layout_ == ResultLayout::RowMajor ? shape.size() - 1 : 1;
  if (bias == kNoValue && !rounding && planner_.is_ready(term) && !shape.empty() && shape[axis] == columns_ &&
      runs_along(graph_.shape(term), shape, axis)) {
    bias = term;
    advance(node.result(), "+bias");
    return true;
  }
  if (!is_residual(from, term)) return false;
  residual_codes = ready_codes(term);
  residual = residual_codes ? residual_codes->codes : term;
  advance(node.result(), "+add");
  return true;
}

bool EpilogueNodes::absorb_bound(ValueId from, const Node& node) {
  if (node.op != Op::Maximum && node.op != Op::Minimum) return false;
  const std::optional<double> bound = graph_.scalar(other_operand(node, from));
  if (!bound || std::isnan(*bound)) return false;
  // Bounding a bounded value moves both of its bounds.
  for (float* limit : {&constants.low, &constants.high}) {
    const auto by = static_cast<float>(*bound);
    *limit = node.op == Op::Maximum ? std::max(*limit, by) : std::min(*limit, by);
  }
  advance(node.result(), node.op == Op::Maximum && *bound == 0 ? "+relu" : "+clip");
  return true;
}

void EpilogueNodes::absorb_activation(ValueId from) {
  if (const Node* user = planner_.sole_user(from); user && user->op == Op::Gelu) {
    constants.activation = user->attrs.flag(Attr::Approximate) ? Activation::GeluTanh : Activation::Gelu;
    return advance(user->result(), "+gelu");
  }
  const std::span<const Node* const> users = planner_.users(from);
  if (users.size() == 2 && !planner_.is_output(from) && users[0]->op == Op::Sigmoid &&
      users[1]->op == Op::Multiply && planner_.sole_user(users[0]->result()) == users[1]) {
    constants.activation = Activation::Silu;
    planner_.absorb(*users[0]);
    advance(users[1]->result(), "+silu");
  }
}

// It is written as x < 0 ? x * slope : x.
void EpilogueNodes::absorb_leak() {
  const std::span<const Node* const> users = planner_.users(value);
  if (constants.activation != Activation::None || graph_.dtype(value) != DType::Float32 ||
      planner_.is_output(value) || users.size() != 3 || users[2]->op != Op::Select) {
    return;
  }
  const Node& select = *users[2];
  const Node* test = graph_.producer(select.operands[0], Op::Less);
  const Node* product = graph_.producer(select.operands[1], Op::Multiply);
  if (!test || !product || select.operands[2] != value || test->operands[0] != value ||
      graph_.scalar(test->operands[1]) != 0.0 || (product != users[0] && product != users[1]) ||
      planner_.sole_user(test->result()) != &select || planner_.sole_user(product->result()) != &select ||
      graph_.shape(select.result()) != graph_.shape(value)) {
    return;
  }
  const std::optional<double> slope = graph_.scalar(other_operand(*product, value));
  if (!slope) return;
  constants.activation = Activation::LeakyRelu;
  constants.slope = static_cast<float>(*slope);
  planner_.absorb(*test);
  planner_.absorb(*product);
  advance(select.result(), "+leaky_relu");
  absorb_casts();
}

// A quantised model rounds a convolution's result even when only a residual sum or an activation takes it.
void EpilogueNodes::absorb_rounding() {
  const std::optional<FixedCodes> there = find_quantizing(planner_, end_of_moves());
  const Node* user = there ? planner_.sole_user(there->codes) : nullptr;
  for (int step = 0; there && user && step < kDequantizingNodes; ++step) {
    const ValueId reals = user->result();
    user = planner_.sole_user(reals);
    const std::optional<FixedCodes> back = match_dequantizing(graph_, reals);
    if (!user || !back || back->codes != there->codes || !back->is_like(*there)) continue;
    const bool goes_on = user->op == Op::Add
                             ? is_residual(reals, other_operand(*user, reals))
                             : user->op == Op::Maximum || user->op == Op::Minimum || user->op == Op::Gelu;
    if (!goes_on) return;
    rounding = there;
    advance(reals, "+round");
    return absorb_arithmetic();
  }
}

void EpilogueNodes::absorb_quantized() {
  takes_codes_ = true;
  absorb_arithmetic();
  if (residual == kNoValue && constants.low == -INFINITY && constants.high == INFINITY &&
      constants.activation == Activation::None) {
    absorb_rounding();
  }
  codes = find_quantizing(planner_, end_of_moves());
  if (codes) advance(codes->codes, "+quantize");
}

}  // namespace mg::cpu

// The decompositions that hold a loop.
#include "ir/ops/control.h"
#include "ir/ops/nn.h"
#include "ir/ops/plain_forms.h"

namespace mg::ops {
namespace {

// One step of `recurrent`: from the projected input and the state to the next state.
Tensors next_state(const Attributes& attrs, Tensor weight, Tensor bias, Tensor input, const Tensors& state) {
  const std::string& mode = attrs.text(Attr::Mode);
  const Tensor hidden = state[0];
  const Extent size = extent(weight, 1);
  const auto parts = [&](Tensor x, int64_t axis, int64_t first, int64_t end) {
    return slice_axis(x, axis, size * first, size * end);
  };
  const auto gate = [&](Tensor sums, char letter) {
    const auto place = static_cast<int64_t>(attrs.text(Attr::Order).find(letter));
    return parts(sums, 1, place, place + 1);
  };
  if (mode == "gru" || mode == "gru_reset_before") {
    const auto recall = [&](Tensor x, int64_t first, int64_t end) {
      return linear(x, parts(weight, 0, first, end), parts(bias, 0, first, end));
    };
    const Tensor gates = sigmoid(parts(input, 1, 0, 2) + recall(hidden, 0, 2));
    const Tensor reset = gate(gates, 'r');
    const Tensor update = gate(gates, 'z');
    const Tensor recalled = mode == "gru" ? reset * recall(hidden, 2, 3) : recall(reset * hidden, 2, 3);
    return {(1 - update) * tanh(parts(input, 1, 2, 3) + recalled) + update * hidden};
  }
  const Tensor sums = input + linear(hidden, weight, bias);
  if (mode != "lstm") return {mode == "tanh" ? tanh(sums) : relu(sums)};
  const Tensor memory =
      sigmoid(gate(sums, 'f')) * state[1] + sigmoid(gate(sums, 'i')) * tanh(gate(sums, 'g'));
  return {sigmoid(gate(sums, 'o')) * tanh(memory), memory};
}

// The elements of a vector that are not negative, and then -1 for each of the others.
Tensor packed_to_the_front(Tensor values) {
  const Extent length = extent(values, 0);
  const Tensor is_kept = greater_equal(values, 0);
  const Tensor slots = where(is_kept, cumulative_sum(is_kept) - 1, length.operand());
  const Tensor packed = scatter_rows(full(*values.graph, {length + 1}, -1), slots, values);
  return reshape(slice_axis(packed, 0, 0, length), {length});
}

}  // namespace

Tensor plain_determinant(Tensor x) {
  Graph& graph = *x.graph;
  const Extent size = extent(x, -1);
  const Tensor ones = full(graph, join({extents(x, 0, x.rank() - 2), {1, 1}}), 1, x.dtype());
  if (size.is(0)) return squeeze(ones, Ints{-2, -1});
  const Tensor row = along_axis(iota(graph, size), x.rank() - 2, x.rank());
  const Body eliminate = [&](const Tensors& state) -> Operands {
    const Tensor column = state[0];
    const auto line = [&](Tensor matrix, int64_t axis) { return take(matrix, flatten(column), axis); };
    const Tensor best = argmax(where(greater_equal(row, column), abs(line(state[1], -1)), -1), -2, true);
    const Tensor swapped = where(equal(row, column), best, where(equal(row, best), column, row));
    const Tensor matrix = take_along_axis(state[1], swapped, -2);
    const Tensor pivot_row = line(matrix, -2);
    const Tensor pivot = line(pivot_row, -1);
    const Tensor factors =
        where(logical_and(greater(row, column), not_equal(pivot, 0)), line(matrix, -1) / pivot, 0);
    return {matrix - factors * pivot_row, state[2] * where(equal(best, column), pivot, negative(pivot))};
  };
  const Tensor products = for_loop(size.operand().to(graph, DType::Int64), eliminate, {x, ones})[1];
  return reshape(products, extents(x, 0, x.rank() - 2));
}

Tensor plain_recurrent(const Tensors& operands, const Attributes& attrs) {
  const Tensor input = operands[0];
  const Tensor initial = operands[3];
  Graph& graph = *input.graph;
  const Extent steps = extent(input, 0);
  if (steps.is(0)) return initial;

  const Body step = [&](const Tensors& arguments) {
    const Tensor time = attrs.flag(Attr::Reverse) ? (steps - 1).operand() - arguments[0] : arguments[0];
    const Tensors state(arguments.begin() + 2, arguments.end());
    Tensors next = next_state(attrs, operands[1], operands[2], take(input, time, 0), state);
    Tensor output = next[0];
    if (operands.size() == 5) {
      const Tensor is_active = expand_dims(less(time, operands[4]), {1});
      for (size_t i = 0; i < next.size(); ++i) next[i] = where(is_active, next[i], state[i]);
      output = where(is_active, output, 0);
    }
    Operands results{update_slice(arguments[1], output, {Extent(time), 0, 0})};
    results.insert(results.end(), next.begin(), next.end());
    return results;
  };
  Tensors carried = unstack(initial);
  carried.insert(carried.begin(), full(graph, join({{steps}, extents(initial, 1, 3)}), 0, input.dtype()));
  carried = for_loop(steps.operand().to(graph, DType::Int64), step, carried);
  Operands rows;
  for (const Tensor& part : carried) rows.emplace_back(with_rank(part, 3));
  return concat(rows);
}

// Each round picks the best remaining box of every image and class at once.
Tensor plain_non_max_suppression(const Tensors& operands) {
  const Tensor scores = widen(operands[1]);
  Graph& graph = *scores.graph;
  const Extent limit = Extent::elements(operands[4])[0];
  const Extents lists = extents(scores, 0, 2);
  const Extent count = extent(scores, 2);
  if (limit.is(0) || count.is(0) || lists[0].is(0) || lists[1].is(0))
    return full(graph, {product(lists) * limit}, -1);

  const Tensor boxes = expand_dims(widen(operands[0]), {1});
  const Tensor low = minimum(slice_axis(boxes, 3, 0, 2), slice_axis(boxes, 3, 2, 4));
  const Tensor high = maximum(slice_axis(boxes, 3, 0, 2), slice_axis(boxes, 3, 2, 4));
  const Tensor area = prod(high - low, Ints{3});
  const Tensor list_starts = reshape(iota(graph, product(lists)) * count.operand(), join({lists, {1}}));

  const Body goes_on = [&](const Tensors& state) -> Operands {
    return {logical_and(less(state[0], limit.operand()), any(state[1]))};
  };
  const Body pick = [&](const Tensors& state) -> Operands {
    const Tensor alive = state[1];
    const Tensor peak = max(where(alive, scores, -kInfinity), Ints{2}, true);
    const Tensor best = argmax(astype(logical_and(alive, equal(scores, peak)), DType::Int32), 2, true);
    const auto of_best = [&](Tensor side) { return take_along_axis(side, expand_dims(best, {3}), 2); };
    const Tensor shared =
        prod(maximum(minimum(high, of_best(high)) - maximum(low, of_best(low)), 0), Ints{3});
    const Tensor overlap = shared / (area + take_along_axis(area, best, 2) - shared);
    const Tensor stays =
        logical_and(logical_not(greater(overlap, operands[2])), not_equal(iota(graph, count), best));
    const Tensor picked = where(any(alive, Ints{2}, true), list_starts + best, -1);
    return {state[0] + 1, logical_and(alive, stays),
            update_slice(state[2], picked, {0, 0, Extent(state[0])})};
  };
  const Tensor eligible = logical_not(logical_or(isnan(scores), less_equal(scores, operands[3])));
  const Tensors start{Operand(0).to(graph, DType::Int64), eligible, full(graph, join({lists, {limit}}), -1)};
  return packed_to_the_front(flatten(while_loop(graph, goes_on, pick, start)[2]));
}

}  // namespace mg::ops

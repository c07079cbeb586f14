#include <algorithm>
#include <map>

#include "ir/ops/ops.h"

namespace mg::ops {
namespace {

// A tensor whose axes have names. Letters are their character codes, and an ellipsis's axes count up to -1.
struct Labelled {
  Tensor tensor;
  Ints labels;

  int64_t axis_of(int64_t label) const {
    return std::find(labels.begin(), labels.end(), label) - labels.begin();
  }
  Dim dim_of(int64_t label) const { return tensor.dims()[axis_of(label)]; }

  Tensor in_order(const Ints& order) const {
    Ints axes;
    for (const int64_t label : order) axes.push_back(axis_of(label));
    return permute_dims(tensor, axes);
  }
};

Ints chain(Ints first, const Ints& second) {
  for (const int64_t label : second) first.push_back(label);
  return first;
}

Ints filter(const Ints& labels, const Ints& others, bool is_among) {
  Ints kept;
  for (const int64_t label : labels) {
    if (contains(others, label) == is_among) kept.push_back(label);
  }
  return kept;
}

Labelled sum_all_but(const Labelled& x, const Ints& kept) {
  Ints axes;
  for (const int64_t label : filter(x.labels, kept, false)) axes.push_back(x.axis_of(label));
  return {sum(x.tensor, axes, false, x.tensor.dtype()), filter(x.labels, kept, true)};
}

// Takes the diagonal wherever a label repeats.
Labelled without_repeats(Labelled x) {
  for (int64_t axis = 0; axis < x.tensor.rank(); ++axis) {
    const int64_t label = x.labels[axis];
    const int64_t first = x.axis_of(label);
    if (first == axis) continue;
    const int64_t rank = x.tensor.rank();
    const Extent length = extent(x.tensor, axis);
    Tensor square = moveaxis(x.tensor, {first, axis}, {-2, -1});
    square =
        require_shape(square, join({extents(square, 0, rank - 2), {length, length}}), "a diagonal's source");
    x.tensor = slice_axis(merge_axes(square, rank - 2, rank), -1, 0, INT64_MAX, length + 1);
    x.labels.erase(x.labels.begin() + axis);
    x.labels.erase(x.labels.begin() + first);
    x.labels.push_back(label);
    return without_repeats(x);
  }
  return x;
}

// One matmul, summing over the shared labels that are not kept. With `broadcasts`, a summed axis may have
// extent 1 on one side.
Labelled contract(Labelled a, Labelled b, const Ints& kept, bool broadcasts) {
  a = sum_all_but(a, chain(kept, b.labels));
  b = sum_all_but(b, chain(kept, a.labels));
  const Ints shared = filter(a.labels, b.labels, true);
  const Ints batch = filter(shared, kept, true);
  const Ints summed = filter(shared, kept, false);
  const Ints rows = filter(a.labels, shared, false);
  const Ints columns = filter(b.labels, shared, false);
  Tensor left = a.in_order(chain(chain(batch, rows), summed));
  Tensor right = b.in_order(chain(chain(batch, summed), columns));

  const int64_t batch_end = std::ssize(batch);
  const int64_t rows_end = batch_end + std::ssize(rows);
  const int64_t summed_end = batch_end + std::ssize(summed);
  const Extents row_shape = extents(left, batch_end, rows_end);
  const Extents column_shape = extents(right, summed_end, right.rank());
  if (std::any_of(summed.begin(), summed.end(),
                  [&](int64_t label) { return a.dim_of(label) != b.dim_of(label); })) {
    if (broadcasts) left = expand(left, extents(right, batch_end, summed_end));
    const Extents shape =
        join({extents(right, 0, batch_end), extents(left, rows_end, left.rank()), column_shape});
    right = broadcasts ? broadcast_to(right, shape)
                       : require_shape(right, shape, "the second operand, reordered,");
  }
  left = merge_axes(merge_axes(left, rows_end, left.rank()), batch_end, rows_end);
  right = merge_axes(merge_axes(right, summed_end, right.rank()), batch_end, summed_end);
  const Tensor result = summed.empty() ? left * right : matmul(left, right);
  return {reshape(result, join({extents(result, 0, batch_end), row_shape, column_shape})),
          chain(chain(batch, rows), columns)};
}

// Chooses which two terms of an einsum to contract next. A bad order can make an outer product of operands
// that a third would have reduced.
class ContractionOrder {
 public:
  struct Step {
    size_t first = 0;
    size_t second = 1;
    double cost = kInfinity;
  };

  ContractionOrder(const std::vector<Labelled>& terms, Ints output) : output_(std::move(output)) {
    for (const Labelled& term : terms) {
      for (const int64_t label : term.labels) {
        const Dim dim = term.dim_of(label);
        double& extent = extents_[label];
        extent = std::max(extent, dim.is_static() ? static_cast<double>(dim.value()) : kSymbolicExtent);
      }
    }
  }

  // The labels that the output or some term outside the step has.
  Ints needed_after(const std::vector<Ints>& terms, const Step& step) const {
    Ints needed = output_;
    for (size_t i = 0; i < terms.size(); ++i) {
      if (i != step.first && i != step.second) needed = chain(needed, filter(terms[i], needed, false));
    }
    return needed;
  }

  // With few terms, the first step of the cheapest order. With more, the step that frees the most memory.
  Step next(const std::vector<Ints>& terms) const {
    Step best;
    for (size_t second = 1; second < std::min(terms.size(), kMaxCandidates); ++second) {
      for (size_t first = 0; first < second; ++first) {
        Step step{first, second};
        step.cost = cost(terms, step);
        if (step.cost < best.cost) best = step;
      }
    }
    return best;
  }

 private:
  static constexpr double kSymbolicExtent = 256;  // a guess, since one order serves every size
  static constexpr double kCostOfStoring = 32;    // an element, in multiplications
  static constexpr size_t kMaxSearched = 6;
  static constexpr size_t kMaxCandidates = 32;

  double size(const Ints& labels) const {
    double count = 1;
    for (const int64_t label : labels) count *= extents_.at(label);
    return count;
  }

  double cost(const std::vector<Ints>& terms, const Step& step) const {
    const Ints& a = terms[step.first];
    const Ints& b = terms[step.second];
    const Ints both = chain(a, filter(b, a, false));
    const Ints result = filter(both, needed_after(terms, step), true);
    if (terms.size() > kMaxSearched) return size(result) - size(a) - size(b);
    std::vector<Ints> rest = terms;
    rest[step.first] = result;
    rest.erase(rest.begin() + static_cast<ptrdiff_t>(step.second));
    const Ints multiplied = chain(result, filter(filter(a, b, true), result, false));
    return size(multiplied) + kCostOfStoring * size(result) + (rest.size() > 1 ? next(rest).cost : 0);
  }

  Ints output_;
  std::map<int64_t, double> extents_;
};

// `ellipsis_rank` is how many axes "..." stands for.
Ints parse_term(std::string_view term, int64_t ellipsis_rank) {
  Ints labels;
  const size_t ellipsis = term.find("...");
  for (size_t i = 0; i < term.size(); ++i) {
    const char letter = term[i];
    if (i == ellipsis) {
      labels = chain(labels, axis_range(-ellipsis_rank, 0));
      i += 2;
    } else if ((letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z')) {
      labels.push_back(letter);
    } else {
      fail(ErrorKind::Shape, "'", term, "' may have only letters and one ellipsis");
    }
  }
  return labels;
}

// Without "->": the ellipsis, then the letters that appear once, in alphabetical order.
Ints implied_output(const Ints& all_labels) {
  Ints output;
  for (const int64_t label : all_labels) {
    const bool is_kept = label < 0 || std::count(all_labels.begin(), all_labels.end(), label) == 1;
    if (is_kept && !contains(output, label)) output.push_back(label);
  }
  std::sort(output.begin(), output.end());
  return output;
}

}  // namespace

Tensor matmul(const Operand& a, const Operand& b) {
  const Tensors operands = promote({a, b});
  const Tensor left = operands[0];
  const Tensor right = operands[1];
  if (left.rank() == 0 || right.rank() == 0) {
    fail(ErrorKind::Shape, "the operands need at least one axis, but are ", left, " and ", right);
  }
  if (left.dtype() == DType::Bool) return astype(matmul(to_float(left), right), DType::Bool);
  const Tensor result =
      emit(Op::MatMul, {with_rank(left, 2), right.rank() == 1 ? expand_dims(right, {1}) : right});
  Ints added;
  if (left.rank() == 1) added.push_back(-2);
  if (right.rank() == 1) added.push_back(-1);
  return squeeze(result, added);
}

Tensor tensordot(const Operand& a, const Operand& b, const Ints& a_axes, const Ints& b_axes) {
  if (a_axes.size() != b_axes.size()) fail(ErrorKind::Shape, "cannot pair axes ", a_axes, " with ", b_axes);
  const Tensors operands = promote({a, b});
  const Labelled left{operands[0], axis_range(0, operands[0].rank())};
  Labelled right{operands[1], axis_range(-operands[1].rank(), 0)};
  const Ints summed = normalize_axes(a_axes, left.tensor.rank());
  const Ints partners = normalize_axes(b_axes, right.tensor.rank());
  for (size_t i = 0; i < summed.size(); ++i) right.labels[partners[i]] = summed[i];
  return contract(left, right, filter(chain(left.labels, right.labels), summed, false), false).tensor;
}

Tensor vecdot(const Operand& a, const Operand& b, int64_t axis) {
  const Tensors operands = promote({a, b});
  const Tensor left = moveaxis(operands[0], {axis}, {-1});
  Tensor right = moveaxis(operands[1], {axis}, {-1});
  right = require_shape(right, join({extents(right, 0, right.rank() - 1), {extent(left, -1)}}),
                        "the second operand");
  return squeeze(matmul(expand_dims(left, {-2}), expand_dims(right, {-1})), Ints{-2, -1});
}

Tensor einsum(const std::string& equation, const Operands& operands) {
  std::string text = equation;
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  std::string_view inputs = std::string_view(text).substr(0, arrow);
  if (std::count(inputs.begin(), inputs.end(), ',') + 1 != std::ssize(operands)) {
    fail(ErrorKind::Shape, "'", equation, "' does not have ", operands.size(), " operands");
  }

  std::vector<Labelled> terms;
  Ints all_labels;
  for (const Tensor& x : promote(operands)) {
    const std::string_view term = inputs.substr(0, inputs.find(','));
    inputs.remove_prefix(std::min(inputs.size(), term.size() + 1));
    const Ints labels = parse_term(term, x.rank() + 3 - std::ssize(term));
    if (std::ssize(labels) != x.rank()) fail(ErrorKind::Shape, "'", term, "' does not match ", x);
    all_labels = chain(all_labels, labels);
    terms.push_back(without_repeats({x, labels}));
  }

  Ints output = implied_output(all_labels);
  if (arrow != std::string::npos) {
    output = parse_term(std::string_view(text).substr(arrow + 2), output.empty() ? 0 : -output[0]);
    for (const int64_t label : output) {
      if (!contains(all_labels, label) || std::count(output.begin(), output.end(), label) > 1) {
        fail(ErrorKind::Shape, "each output letter of '", equation, "' must appear once, and in an input");
      }
    }
  }

  const ContractionOrder order(terms, output);
  while (terms.size() > 1) {
    std::vector<Ints> labels(terms.size());
    std::transform(terms.begin(), terms.end(), labels.begin(), [](const Labelled& x) { return x.labels; });
    const ContractionOrder::Step step = order.next(labels);
    terms[step.first] =
        contract(terms[step.first], terms[step.second], order.needed_after(labels, step), true);
    terms.erase(terms.begin() + static_cast<ptrdiff_t>(step.second));
  }
  return sum_all_but(terms[0], output).in_order(output);
}

}  // namespace mg::ops

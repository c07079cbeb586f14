#include "passes/fold.h"

#include <algorithm>
#include <bit>
#include <random>

#include "base/element.h"
#include "base/error.h"
#include "base/host.h"
#include "eval/eval.h"
#include "ir/decompose.h"
#include "ir/rewrite.h"
#include "memory/copy.h"
#include "memory/weight_cache.h"

namespace mg {
namespace {

constexpr int64_t kSmallCount = 256;

constexpr int64_t kMostChannels = int64_t{1} << 16;

TensorData plain(const TensorData& data) {
  return data.is_dense() && data.is_aligned() ? data : dense_copy(data);
}

// A reshape, bitcast, transpose or slice of a constant, as a view of it.
std::optional<TensorData> as_view(const Graph& graph, const Node& node) {
  if (node.op != Op::Reshape && node.op != Op::Bitcast && node.op != Op::Transpose && node.op != Op::Slice)
    return std::nullopt;
  const TensorData& source = *graph.constant(node.operands[0]);
  TensorData view = source.reshaped(graph.shape(node.result()));
  view.dtype = graph.dtype(node.result());
  if (view.count() == 0 || node.op == Op::Reshape || node.op == Op::Bitcast) return view;
  const Ints strides = dense_strides(source.shape, itemsize(source.dtype));
  const SliceLayout layout = node.op == Op::Slice ? slice_layout(graph, node) : SliceLayout{};
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    if (node.op == Op::Transpose) {
      view.strides[axis] = strides[node.attrs.ints(Attr::Axes)[axis]];
    } else {
      view.offset += layout.starts[axis] * strides[axis];
      view.strides[axis] = layout.steps[axis] * strides[axis];
    }
  }
  return view;
}

TensorData evaluate_fused(const Graph& graph, const Node& node) {
  Graph parts;
  ValueIds operands;
  for (const ValueId operand : node.operands)
    operands.push_back(parts.add_constant(graph.shared_constant(operand)));
  parts.set_source(node.source);
  const ValueId result = decompose(parts, parts.add_node(node.op, operands, node.attrs, {}));
  parts.set_outputs({{"result", result}});
  parts.remove_dead_code();
  return interpret(parts, {})[0];
}

TensorData compute(const Graph& graph, const Node& node) {
  if (const std::optional<TensorData> view = as_view(graph, node))
    return view->is_dense() ? *view : dense_copy(*view);
  if (element_count(graph.shape(node.result())) == 0) {
    return TensorData::allocate(graph.dtype(node.result()), graph.shape(node.result()));
  }
  if (info(node.op).kind == OpKind::Fused) return evaluate_fused(graph, node);
  std::vector<TensorData> operands;
  for (const ValueId operand : node.data_operands()) operands.push_back(plain(*graph.constant(operand)));
  return evaluate(graph, node, operands);
}

std::string recipe_of(const Graph& graph, const Node& node) {
  std::string recipe(info(node.op).name);
  for (const ValueId operand : node.operands)
    recipe += ' ' + WeightCache::value_key(*graph.constant(operand));
  for (const auto& [attr, value] : node.attrs.entries()) {
    recipe += str(' ', name(attr), '=');
    // As text, a real would be rounded.
    const double* real = std::get_if<double>(&value);
    recipe +=
        real ? str(std::bit_cast<uint64_t>(*real)) : std::visit([](const auto& v) { return str(v); }, value);
  }
  return recipe;
}

// Every executable that folds this node gets the same memory, and so shares what devices make of it too.
TensorData compute_once(const Graph& graph, const Node& node) {
  if (const std::optional<TensorData> view = as_view(graph, node); view && view->is_dense()) return *view;
  return derive_constant(
      graph.dtype(node.result()), graph.shape(node.result()), [&] { return recipe_of(graph, node); },
      [&] { return compute(graph, node); });
}

bool is_worth_folding(const Graph& graph, const Node& node, Folding folding) {
  const int64_t count = element_count(graph.shape(node.result()));
  int64_t operand_count = 0;
  int64_t operand_bytes = 0;
  for (const ValueId operand : node.data_operands()) {
    operand_count = std::max(operand_count, graph.constant(operand)->count());
    operand_bytes += graph.constant(operand)->nbytes();
  }
  if (const std::optional<TensorData> view = as_view(graph, node)) {
    if (view->is_dense() || count <= kSmallCount) return true;
  }
  if (count <= kSmallCount && operand_count <= kSmallCount * 4) return true;
  // The device is far quicker than the evaluator at these, even if it has to repeat them on every run.
  const OpKind kind = info(node.op).kind;
  if (kind == OpKind::Contraction || kind == OpKind::Fused) return false;
  if (folding != Folding::Weights) return false;
  // A layer's vector costs little in float32, and widening it on every run would be a step of its own.
  const Shape shape = graph.shape(node.result());
  if (node.op == Op::Cast && is_half(graph.dtype(node.operands[0])) && count <= kMostChannels &&
      std::ranges::count(shape, count) == 1)
    return true;
  return count * itemsize(graph.dtype(node.result())) <= operand_bytes;
}

bool holds(const TensorData& condition) {
  if (condition.count() != 1)
    fail(ErrorKind::Shape, "a condition must have one element, not shape ", condition.shape);
  return load_int64(condition.dtype, condition.address()) != 0;
}

std::vector<TensorData> interpret_control(const Node& node, std::vector<TensorData> values) {
  if (node.op == Op::RandomSeed) return {fresh_random_seed()};
  if (node.op == Op::If)
    return interpret(*node.regions[holds(values[0]) ? 0 : 1], std::span(values).subspan(1));
  const bool counted = node.op == Op::For;
  if (counted && values[0].count() != 1) fail(ErrorKind::Shape, "a count must have one element");
  const int64_t count = counted ? load_int64(DType::Int64, values[0].address()) : 0;
  const auto carried = values.begin() + (counted ? 1 : 0);
  for (int64_t i = 0; counted ? i < count : holds(interpret(*node.regions[0], values)[0]); ++i) {
    check_interrupt();
    if (counted) *(values[0] = TensorData::allocate(DType::Int64, {})).as<int64_t>() = i;
    const std::vector<TensorData> next = interpret(*node.regions.back(), values);
    std::copy(next.begin(), next.end(), carried);
  }
  return {carried, carried + static_cast<ptrdiff_t>(node.results.size())};
}

}  // namespace

std::optional<TensorData> from_known_elements(const Graph& graph, ValueId value) {
  const std::optional<Dims> elements = graph.known_elements(value);
  if (!elements ||
      !std::all_of(elements->begin(), elements->end(), [](Dim dim) { return dim.is_static(); })) {
    return std::nullopt;
  }
  TensorData data = TensorData::allocate(graph.dtype(value), graph.shape(value));
  for (size_t i = 0; i < elements->size(); ++i) {
    store_int64(data.dtype, data.address() + i * itemsize(data.dtype), (*elements)[i].value());
  }
  return data;
}

ValueId fold(Graph& graph, const Node& node, Folding folding) {
  if (!graph.type(node.result()).is_static()) return kNoValue;
  if (std::optional<TensorData> known = from_known_elements(graph, node.result())) {
    return graph.add_constant(*std::move(known));
  }
  for (const ValueId operand : node.operands) {
    if (!graph.constant(operand)) return kNoValue;
  }
  if (folding == Folding::Always) return graph.add_constant(compute(graph, node));
  if (!is_worth_folding(graph, node, folding)) return kNoValue;
  try {
    return graph.add_constant(compute_once(graph, node));
  } catch (const Error& error) {
    // A bad index is an error only if its branch runs.
    if (error.kind() != ErrorKind::Bounds) throw;
    return kNoValue;
  }
}

TensorData reduction_identity(Op reduction, DType dtype) {
  const TensorData nothing = TensorData::allocate(dtype, {0});
  Graph scratch;
  const Node& node = scratch.add_node(reduction, {scratch.add_constant(nothing)},
                                      {{Attr::Axes, Ints{0}}, {Attr::KeepDims, false}}, {});
  return evaluate(scratch, node, {&nothing, 1});
}

std::vector<TensorData> interpret(const Graph& graph, std::span<const TensorData> feeds) {
  if (feeds.size() != graph.inputs().size())
    fail(ErrorKind::Usage, "expected ", graph.inputs().size(), " feeds");
  Graph values;
  GraphCopier copier(graph, values);
  for (size_t i = 0; i < feeds.size(); ++i)
    copier.bind(graph.inputs()[i].value, values.add_constant(plain(feeds[i])));
  for (const Node& node : graph.nodes()) {
    if (info(node.op).kind != OpKind::Control) {
      const ValueId result = fold(values, copier.copy(node), Folding::Always);
      copier.bind(node.result(), result);
      continue;
    }
    std::vector<TensorData> operands;
    for (const ValueId operand : node.operands) operands.push_back(*values.constant(copier[operand]));
    const std::vector<TensorData> results = interpret_control(node, std::move(operands));
    for (size_t i = 0; i < results.size(); ++i) copier.bind(node.results[i], values.add_constant(results[i]));
  }
  std::vector<TensorData> outputs;
  for (const NamedValue& output : graph.outputs()) outputs.push_back(*values.constant(copier[output.value]));
  return outputs;
}

TensorData fresh_random_seed() {
  // The system's source, so that forked workers do not repeat each other.
  std::random_device entropy("/dev/urandom");
  TensorData seed = TensorData::allocate(DType::UInt32, {2});
  for (const int i : {0, 1}) seed.as<uint32_t>()[i] = entropy();
  return seed;
}

}  // namespace mg

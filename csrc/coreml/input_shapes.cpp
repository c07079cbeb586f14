#include "coreml/input_shapes.h"

#include <algorithm>
#include <unordered_map>

#include "base/element.h"
#include "base/error.h"
#include "passes/constant_value.h"
#include "passes/simplify.h"

namespace mg::coreml {
namespace {

constexpr size_t kMostEnumeratedShapes = 128;
// An axis about which nothing is said prefers the first power of two, up to this, that the graph accepts.
constexpr int64_t kLargestGuess = 1024;

ExtentRange fixed_at(int64_t extent) { return {extent, extent, extent}; }

bool has_range(const RangedShape& shape) {
  return !std::all_of(shape.begin(), shape.end(), [](const ExtentRange& range) { return range.is_fixed(); });
}

void check_range(const std::string& input, const ExtentRange& range) {
  const int64_t upper = range.upper == kUnbounded && range.lower >= 0 ? INT32_MAX : range.upper;
  if (range.is_fixed() && (range.lower < 1 || range.lower > INT32_MAX)) {
    fail(ErrorKind::Shape, "shapes: input '", input, "' has an extent of ", range.lower,
         ", and Core ML needs 1 to ", INT32_MAX);
  }
  if (range.lower < 0 || upper > INT32_MAX || range.preferred < std::max<int64_t>(range.lower, 1) ||
      range.preferred > upper) {
    fail(ErrorKind::Shape, "shapes: input '", input, "' has a range from ", range.lower, " to ", upper,
         " that prefers ", range.preferred, "; it needs 0 <= lower <= preferred <= upper <= ", INT32_MAX,
         ", and to prefer at least 1");
  }
}

void check_choices(const Graph& graph, const NamedValue& input, const ShapeChoices& choices) {
  if (choices.empty() || choices.size() > kMostEnumeratedShapes) {
    fail(ErrorKind::Usage, "shapes: input '", input.name, "' has ", choices.size(),
         " shapes, and Core ML takes 1 to ", kMostEnumeratedShapes);
  }
  const Dims& dims = graph.type(input.value).dims;
  for (const RangedShape& shape : choices) {
    if (shape.size() != dims.size()) {
      fail(ErrorKind::Shape, "shapes: input '", input.name, "' is ", graph.describe(input.value),
           ", so its shape needs ", dims.size(), " axes, not ", shape.size());
    }
    if (choices.size() > 1 && has_range(shape))
      fail(ErrorKind::Usage, "shapes: input '", input.name,
           "' has a list of shapes, which cannot hold a range");
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      check_range(input.name, shape[axis]);
      if (dims[axis].is_static() && shape[axis] != fixed_at(dims[axis].value())) {
        fail(ErrorKind::Shape, "shapes: input '", input.name, "' is ", graph.describe(input.value),
             ", so its axis ", axis, " can only be ", dims[axis].value());
      }
    }
  }
}

// What each symbol is in each of the `count` combinations of shapes.
struct SymbolExtents {
  size_t count = 1;
  std::unordered_map<uint32_t, std::vector<ExtentRange>> of_term;
};

SymbolExtents read_given(const Graph& graph, const GivenShapes& given) {
  SymbolExtents symbols;
  for (const auto& [name, choices] : given) symbols.count = std::max(symbols.count, choices.size());
  for (const auto& entry : given) {
    const ShapeChoices& choices = entry.second;
    const auto input = std::find_if(graph.inputs().begin(), graph.inputs().end(),
                                    [&](const NamedValue& named) { return named.name == entry.first; });
    if (input == graph.inputs().end()) {
      std::string names;
      for (const NamedValue& named : graph.inputs())
        names += str(names.empty() ? "'" : ", '", named.name, "'");
      fail(ErrorKind::Usage, "shapes: there is no input '", entry.first, "'; the inputs are ",
           names.empty() ? "none" : names);
    }
    check_choices(graph, *input, choices);
    if (choices.size() != 1 && choices.size() != symbols.count) {
      fail(ErrorKind::Usage, "shapes: Core ML pairs lists of shapes by position, but input '", input->name,
           "' has ", choices.size(), " and another has ", symbols.count);
    }
    const Dims& dims = graph.type(input->value).dims;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (dims[axis].is_static()) continue;
      std::vector<ExtentRange> extents;
      for (size_t i = 0; i < symbols.count; ++i) extents.push_back(choices[i % choices.size()][axis]);
      if (symbols.of_term.try_emplace(dims[axis].term, extents).first->second != extents) {
        fail(ErrorKind::Shape, "shapes: '", graph.symbols().describe(dims[axis]), "' is given on axis ", axis,
             " of input '", input->name, "', and differently on another axis");
      }
    }
  }
  return symbols;
}

std::vector<ShapeChoices> choices_of(const Graph& graph, const SymbolExtents& symbols, int64_t guess) {
  std::vector<ShapeChoices> all;
  for (const NamedValue& input : graph.inputs()) {
    ShapeChoices choices(symbols.count);
    for (size_t i = 0; i < symbols.count; ++i) {
      for (const Dim dim : graph.type(input.value).dims) {
        const auto found = symbols.of_term.find(dim.term);
        choices[i].push_back(dim.is_static()                  ? fixed_at(dim.value())
                             : found != symbols.of_term.end() ? found->second[i]
                                                              : ExtentRange{1, kUnbounded, guess});
      }
    }
    if (symbols.count > 1 && has_range(choices[0])) {
      fail(ErrorKind::Usage, "shapes: Core ML cannot mix lists of shapes with ranges, so input '", input.name,
           "', which is ", graph.describe(input.value), ", needs one fixed shape or a list too");
    }
    if (std::count(choices.begin(), choices.end(), choices[0]) == std::ssize(choices)) choices.resize(1);
    all.push_back(std::move(choices));
  }
  return all;
}

struct KnownInput {
  Dims dims;  // only the static ones count
  std::shared_ptr<const TensorData> value;
};

Graph bound(const Graph& graph, const std::vector<KnownInput>& inputs);

GraphPtr bound_region(const Graph& outer, const Node& node, const GraphPtr& region) {
  const size_t first_operand = node.op == Op::If ? 1 : 0;
  const size_t first_carried = node.op == Op::For ? 1 : 0;
  std::vector<KnownInput> inputs(first_carried);
  for (size_t i = first_carried; i < region->inputs().size(); ++i) {
    const ValueId operand = node.operands[first_operand + i];
    if (node.op != Op::If && i - first_carried < node.results.size()) {
      // The loop's result is static only on the axes that its body keeps.
      inputs.push_back({outer.type(node.results[i - first_carried]).dims, nullptr});
    } else {
      inputs.push_back({outer.type(operand).dims, outer.shared_constant(operand)});
    }
  }
  try {
    return std::make_shared<Graph>(bound(*region, inputs));
  } catch (const Error& error) {
    // Such shapes are an error only if the region runs.
    if (error.kind() != ErrorKind::Shape) throw;
    return region;
  }
}

void bind_control(Graph& graph, GraphCopier& copier, const Node& source) {
  const size_t start = graph.nodes().size();
  Node node = copier.copy(source);
  const std::optional<TensorData> taken =
      node.op == Op::If ? constant_value(graph, node.operands[0]) : std::nullopt;
  for (GraphPtr& region : node.regions) region = bound_region(graph, node, region);
  graph.truncate(start);
  const ValueIds results =
      taken ? inline_graph(*node.regions[load_int64(DType::Bool, taken->address()) ? 0 : 1], graph,
                           std::span(node.operands).subspan(1))
            : graph.add_node(node.op, node.operands, node.attrs, node.regions).results;
  for (size_t i = 0; i < results.size(); ++i) copier.bind(source.results[i], results[i]);
}

Graph bound(const Graph& graph, const std::vector<KnownInput>& inputs) {
  Graph result;
  GraphCopier copier(graph, result);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const NamedValue& input = graph.inputs()[i];
    TensorType type = copier.translate(graph.type(input.value));
    for (size_t axis = 0; axis < type.rank(); ++axis) {
      if (inputs[i].dims[axis].is_static()) type.dims[axis] = inputs[i].dims[axis];
    }
    const ValueId value = result.add_input(input.name, type);
    copier.bind(input.value, inputs[i].value ? result.add_constant(inputs[i].value) : value);
  }
  for (const Node& node : graph.nodes()) {
    node.regions.empty() ? void(copier.copy(node)) : bind_control(result, copier, node);
  }
  copier.copy_outputs();
  result.remove_dead_code();
  return simplify(result, Folding::Small);
}

void check_combination(const Graph& graph, const std::vector<ShapeChoices>& shapes, size_t index) {
  std::vector<ShapeChoices> one;
  for (const ShapeChoices& choices : shapes) {
    one.push_back({choices[index % choices.size()]});
    for (ExtentRange& range : one.back()[0]) range = fixed_at(range.preferred);
  }
  with_fixed_extents(graph, one);
}

}  // namespace

std::vector<ShapeChoices> declared_shapes(const Graph& graph, const GivenShapes& given) {
  const SymbolExtents symbols = read_given(graph, given);
  const bool is_guessing = choices_of(graph, symbols, 1) != choices_of(graph, symbols, 2);
  for (int64_t guess = 1;; guess *= 2) {
    std::vector<ShapeChoices> shapes = choices_of(graph, symbols, guess);
    try {
      for (size_t i = 0; i < symbols.count; ++i) check_combination(graph, shapes, i);
      return shapes;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::Shape || !is_guessing) throw;
      if (guess == kLargestGuess) {
        fail(ErrorKind::Shape,
             "Core ML needs a default shape for each input, and none was found; give shapes. ", "With ",
             guess, " on every flexible axis: ", error.message());
      }
    }
  }
}

Graph with_fixed_extents(const Graph& graph, const std::vector<ShapeChoices>& shapes) {
  std::vector<KnownInput> inputs;
  for (const ShapeChoices& choices : shapes) {
    Dims& dims = inputs.emplace_back().dims;
    for (size_t axis = 0; axis < choices[0].size(); ++axis) {
      const ExtentRange first = choices[0][axis];
      const bool is_fixed =
          first.is_fixed() && std::all_of(choices.begin(), choices.end(),
                                          [&](const auto& shape) { return shape[axis] == first; });
      dims.push_back(is_fixed ? Dim(first.lower) : kUnknownDim);
    }
  }
  return bound(graph, inputs);
}

}  // namespace mg::coreml

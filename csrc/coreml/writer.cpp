#include "coreml/writer.h"

#include <algorithm>

#include "base/error.h"
#include "coreml/lowering.h"
#include "coreml/rewriting.h"
#include "passes/pipeline.h"

namespace mg::coreml {
namespace {

// An optional input's default is a constant output that has this before the input's name.
constexpr std::string_view kDefaultPrefix = "mpsgraph.default.";

// Only what the outputs need. An optional input becomes its default, unless it is given a shape.
Graph without_optional_inputs(const Graph& graph, const GivenShapes& given) {
  std::vector<NamedValue> outputs;
  std::map<std::string, ValueId> defaults;
  for (const NamedValue& output : graph.outputs()) {
    if (output.name.starts_with(kDefaultPrefix) && graph.constant(output.value)) {
      defaults[output.name.substr(kDefaultPrefix.size())] = output.value;
    } else {
      outputs.push_back(output);
    }
  }
  if (outputs.empty()) fail(ErrorKind::Usage, "the graph has no outputs; set them before writing it");
  const Graph needed = extract(graph, outputs);
  Graph result;
  GraphCopier copier(needed, result);
  for (const auto& [name, value] : needed.inputs()) {
    if (defaults.contains(name) && !given.contains(name)) {
      copier.bind(value, result.add_constant(graph.shared_constant(defaults[name])));
    } else {
      copier.add_input(name, value);
    }
  }
  for (const Node& node : needed.nodes()) copier.copy(node);
  copier.copy_outputs();
  return result;
}

// A model's inputs and outputs cannot be bool.
MilElement at_boundary(MilElement element) {
  return element == MilElement::Bool ? MilElement::Int32 : element;
}

void check_feature(const Graph& graph, const NamedValue& feature, std::string_view role, Refusals& refusals) {
  const Dims& dims = graph.type(feature.value).dims;
  const std::string where = str(role, " '", feature.name, "', ", graph.describe(feature.value));
  if (dims.size() > kMaxMilRank) refusals.add(kTooManyAxes, where);
  if (std::count(dims.begin(), dims.end(), Dim(0)) > 0) refusals.add("an empty input or output", where);
}

MilId add_input(MilLowering& lowering, ValueId value) {
  MilProgram& mil = lowering.mil;
  const MilType type = lowering.type(value);
  // Nor can an input have rank 0.
  const Shape shape = type.shape.empty() ? Shape{1} : type.shape;
  const MilId given = mil.add_parameter({at_boundary(type.element), shape});
  return mil.cast(type.shape.empty() ? as_scalar(mil, given) : given, type.element);
}

}  // namespace

EncodedModel write_model(const Graph& source, const GivenShapes& given, std::optional<DType> precision) {
  if (precision == DType::Float32) precision.reset();
  if (precision && precision != DType::Float16)
    fail(ErrorKind::DType, "Core ML's precision is float16 or float32, not ", *precision);
  const Graph needed = without_optional_inputs(source, given);
  const std::vector<ShapeChoices> shapes = declared_shapes(needed, given);
  const Graph graph = rewrite_for_coreml(optimize(with_fixed_extents(needed, shapes), precision));

  MilProgram mil;
  Refusals refusals;
  MilLowering lowering(graph, mil, refusals);
  std::vector<ModelFeature> inputs;
  MilIds arguments;
  for (const NamedValue& input : graph.inputs()) {
    check_feature(graph, input, "input", refusals);
    inputs.push_back({input.name, shapes[inputs.size()]});
    arguments.push_back(add_input(lowering, input.value));
  }
  MilIds results = lowering.run(arguments);
  std::vector<ModelFeature> outputs;
  for (const NamedValue& output : graph.outputs()) {
    check_feature(graph, output, "output", refusals);
    outputs.push_back({output.name, {}});
  }
  refusals.raise_if_any();
  for (MilId& result : results) result = mil.cast(result, at_boundary(mil.type(result).element));
  return encode_model(mil, mil.close_block(results), inputs, outputs);
}

}  // namespace mg::coreml

#include <utility>

#include "coreml/lowering.h"

namespace mg::coreml {
namespace {

MilIds lowered(MilLowering& lowering, std::span<const ValueId> values) {
  MilIds ids;
  for (const ValueId value : values) ids.push_back(lowering[value]);
  return ids;
}

std::vector<MilType> result_types(const MilLowering& lowering, const Node& node) {
  std::vector<MilType> types;
  for (const ValueId result : node.results) types.push_back(lowering.type(result));
  return types;
}

MilIds run_region(MilLowering& outer, const Graph& region, MilIds arguments, const MilIds& captures = {}) {
  for (const MilId capture : captures) arguments.push_back(capture);
  return MilLowering(region, outer.mil, outer.refusals).run(arguments);
}

// Opens a block that takes values of these types.
MilIds open_with(MilProgram& mil, const std::vector<MilType>& types) {
  mil.open_block();
  MilIds parameters;
  for (const MilType& type : types) parameters.push_back(mil.add_parameter(type));
  return parameters;
}

// Core ML wants both branches to have one type. Extents that seem to depend on the predicate are flexible.
MilId with_flexible_shape(MilProgram& mil, MilId x, const MilType& type, MilId predicate) {
  if (mil.type(x) == type) return x;
  const MilId zero = mil.binary("mul", mil.cast(predicate, MilElement::Int32), mil.integer(0));
  const MilId shape = mil.add("shape", {MilElement::Int32, {std::ssize(type.shape)}}, {{"x", x}});
  return mil.add("reshape", type, {{"x", x}, {"shape", mil.binary("add", shape, zero)}});
}

MilIds lower_if(MilLowering& lowering, const Node& node) {
  MilProgram& mil = lowering.mil;
  const MilId predicate = as_scalar(mil, lowering[node.operands[0]]);
  const MilIds captures = lowered(lowering, std::span(node.operands).subspan(1));
  const std::vector<MilType> types = result_types(lowering, node);
  std::vector<MilBlock> blocks;
  for (const GraphPtr& region : node.regions) {
    mil.open_block();
    MilIds results = run_region(lowering, *region, captures);
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = with_flexible_shape(mil, results[i], types[i], predicate);
    blocks.push_back(mil.close_block(results));
  }
  return mil.add("cond", types, {{"pred", predicate}}, std::move(blocks));
}

MilIds lower_while(MilLowering& lowering, const Node& node) {
  MilProgram& mil = lowering.mil;
  const std::vector<MilType> types = result_types(lowering, node);
  const MilIds initial = lowered(lowering, std::span(node.operands).first(types.size()));
  const MilIds captures = lowered(lowering, std::span(node.operands).subspan(types.size()));
  std::vector<MilBlock> blocks;
  const MilId goes_on = run_region(lowering, *node.regions[0], open_with(mil, types), captures)[0];
  blocks.push_back(mil.close_block({as_scalar(mil, goes_on)}));
  blocks.push_back(mil.close_block(run_region(lowering, *node.regions[1], open_with(mil, types), captures)));
  return mil.add("while_loop", types, {{"loop_vars", initial}}, std::move(blocks));
}

// A while loop that carries its counter first.
MilIds lower_for(MilLowering& lowering, const Node& node) {
  MilProgram& mil = lowering.mil;
  std::vector<MilType> types = result_types(lowering, node);
  types.insert(types.begin(), {MilElement::Int32, {}});
  MilIds initial = lowered(lowering, std::span(node.operands).first(types.size()));
  const MilIds captures = lowered(lowering, std::span(node.operands).subspan(types.size()));
  const MilId count = as_scalar(mil, std::exchange(initial[0], mil.integer(0)));

  std::vector<MilBlock> blocks;
  const MilId counter = open_with(mil, types)[0];
  blocks.push_back(
      mil.close_block({mil.add("less", {MilElement::Bool, {}}, {{"x", counter}, {"y", count}})}));
  const MilIds carried = open_with(mil, types);
  MilIds next = run_region(lowering, *node.regions[0], carried, captures);
  next.insert(next.begin(), mil.binary("add", carried[0], mil.integer(1)));
  blocks.push_back(mil.close_block(next));
  const MilIds results = mil.add("while_loop", types, {{"loop_vars", initial}}, std::move(blocks));
  return {results.begin() + 1, results.end()};
}

}  // namespace

MilIds lower_control(MilLowering& lowering, const Node& node) {
  if (node.op == Op::If) return lower_if(lowering, node);
  return node.op == Op::While ? lower_while(lowering, node) : lower_for(lowering, node);
}

}  // namespace mg::coreml

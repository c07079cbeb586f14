// Writes the nodes of a graph that `rewrite_for_coreml` has prepared as MIL ops.
//
// Core ML fills in no defaults, so every op names all the parameters for which coremltools has one.
#pragma once

#include <map>
#include <optional>
#include <unordered_map>

#include "coreml/coded_weight.h"
#include "coreml/mil.h"
#include "ir/graph.h"

namespace mg::coreml {

inline constexpr std::string_view kTooManyAxes = "a tensor of more than 5 axes";

// All that Core ML cannot express, for one error.
class Refusals {
 public:
  void add(std::string_view reason, const std::string& where);
  void raise_if_any() const;

 private:
  struct Places {
    std::string first;
    int64_t count = 0;
  };

  std::map<std::string, Places> reasons_;
};

// For one graph or region. A function that lowers a node raises an `Unsupported` error to refuse it.
class MilLowering {
 public:
  MilLowering(const Graph& graph, MilProgram& mil, Refusals& refusals);
  MilLowering(const MilLowering&) = delete;
  MilLowering& operator=(const MilLowering&) = delete;
  ~MilLowering();

  // Adds the graph's ops to the open block, and gives its outputs.
  MilIds run(const MilIds& arguments);

  MilId operator[](ValueId value);
  MilType type(ValueId value) const;
  // The node's result, from one op.
  MilId add(std::string_view op, const Node& node, MilArguments arguments);
  // A constant in the dtype that carries it. Integers that do not fit are refused, unless they may saturate.
  MilId constant(const TensorData& data, bool saturates = false);
  // The value for a parameter that must be constant, if it is. A matrix can be transposed on the way.
  std::optional<MilId> fixed(ValueId value, bool transposes = false);

  const Graph& graph;
  MilProgram& mil;
  Refusals& refusals;

 private:
  void lower(const Node& node);
  std::optional<CodedWeight> coded_result(const Node& node) const;

  std::unordered_map<ValueId, MilId> values_;
  // Quantised weights that are not yet written, because a layout op may still be folded into them.
  std::unordered_map<ValueId, CodedWeight> coded_;
};

MilId lower_elementwise(MilLowering& lowering, const Node& node);
MilId lower_movement(MilLowering& lowering, const Node& node);
MilId lower_reduction(MilLowering& lowering, const Node& node);
MilId lower_layer(MilLowering& lowering, const Node& node);
// A seed, or an elementwise op on bits that are made from one.
MilId lower_random(MilLowering& lowering, const Node& node);
MilIds lower_control(MilLowering& lowering, const Node& node);

// Integers of 8 and 16 bits are computed in int32, and must then wrap as their own dtype does.
MilId wrapped_to(MilProgram& mil, MilId x, DType dtype);
MilId shape_of(MilProgram& mil, MilId x);
// From a tensor of one element.
MilId as_scalar(MilProgram& mil, MilId x);

}  // namespace mg::coreml

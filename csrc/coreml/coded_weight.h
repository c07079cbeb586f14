// Quantised weights in the form that Core ML keeps them: scale * (code - offset), for blocks of elements.
#pragma once

#include <optional>
#include <span>

#include "coreml/mil.h"
#include "ir/graph.h"

namespace mg::coreml {

// Whether the node is a `dequantize` of constants, in a format that has codes.
bool has_constant_codes(const Graph& graph, const Node& node);

class CodedWeight {
 public:
  // The result of such a `dequantize`, or of a cast of constant bytes to a float.
  static std::optional<CodedWeight> made_by(const Graph& graph, const Node& node);

  // The result of a node that has this as its first operand, if that only moves or converts it.
  std::optional<CodedWeight> after(const Graph& graph, const Node& node) const;
  CodedWeight transposed(const Ints& axes) const;

  MilId write(MilProgram& mil) const;

 private:
  static CodedWeight from_blocks(const Graph& graph, const Node& node);
  static CodedWeight from_bytes(const TensorData& bytes, DType dtype);

  Shape block_shape() const;
  // With a block that divides the present one.
  CodedWeight with_block(const Shape& block) const;
  CodedWeight reshaped(const Shape& shape) const;
  std::optional<CodedWeight> sliced(const Graph& graph, const Node& node) const;

  // All three have one rank, and may be strided.
  TensorData codes_;    // uint8
  TensorData scales_;   // float32, one for each block
  TensorData offsets_;  // the same
  int bits_ = 8;
  std::span<const float> levels_;  // what the codes stand for, unless they are numbers themselves
  DType dtype_ = DType::Float32;
};

}  // namespace mg::coreml

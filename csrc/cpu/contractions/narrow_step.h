// A step that multiplies halves or bytes as they are.
#pragma once

#include "cpu/contractions/epilogue_nodes.h"
#include "cpu/narrow/convolution.h"

namespace mg::cpu {

// The builder reads the input, names the weights, fills in what bytes need, and emits.
class NarrowStep {
 public:
  // A product of all the leading axes of `x` with a matrix of [depth, columns], or of [columns, depth].
  static NarrowStep product(Planner& planner, ValueId x, DType weight_dtype, int64_t columns,
                            bool is_transposed);
  static NarrowStep convolution(Planner& planner, const Node& node, ValueId x, DType weight_dtype,
                                bool is_centred);

  // Constant ones are packed now, and others on every call. The zero points of bytes are a value, or else
  // their own bytes.
  void take_weights(Planner& planner, ValueId weights, ValueId zero_points = kNoValue,
                    const std::string& known_zero_points = {});
  void emit(Planner& planner, const EpilogueNodes& nodes) &&;

  // Of the input: computed if it has a block.
  int32_t fixed_zero_point = 0;
  Ref zero_point;
  // Of the sums: computed if they have a block.
  std::vector<float> fixed_scales;
  Ref scales;
  int64_t scale_stride = 1;

 private:
  struct Packed {
    std::shared_ptr<std::byte> memory;
    NarrowWeights weights;
  };

  NarrowStep(const View& input, NarrowConvolution convolution, const Filters& filters)
      : input_(input.ref),
        input_dtype_(input.dtype),
        convolution_(std::move(convolution)),
        filters_(filters) {}

  NarrowWeights pack(const std::byte* data, const std::byte* zero_points, std::byte* memory) const;
  void run(const Frame& frame) const;

  Ref input_;
  DType input_dtype_;
  NarrowConvolution convolution_;
  Filters filters_;
  std::shared_ptr<const Packed> packed_;
  // For weights that are packed on every call.
  Ref weights_;
  Ref weight_zero_points_;
  Ref strips_;

  Ref bias_;
  DType bias_dtype_ = DType::Float32;
  Ref residual_;
  Ref result_;
  Finish finish_;
};

// Emits a step whose exact sums are this int32 value.
void emit_integer_sums(Planner& planner, NarrowStep step, const std::string& name, ValueId sums,
                       ResultLayout layout);

}  // namespace mg::cpu

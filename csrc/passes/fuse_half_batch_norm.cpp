// A batch norm of half-precision values computes in float32, between two casts that hide it from the rules
// which merge one step at a time into a convolution. It is merged whole here, so each weight is rounded once.
#include <algorithm>
#include <bit>
#include <vector>

#include "base/element.h"
#include "memory/copy.h"
#include "memory/weight_cache.h"
#include "passes/constant_value.h"
#include "passes/fuse.h"

namespace mg {
namespace {

// Below this, too many of a layer's weights would be float16 subnormals.
constexpr float kLeastPeakWeight = 0x1p-8F;
// With a bias this small, a sum that overflows float16 before the bias is added nearly does so after it too.
constexpr float kLargestParameter = 0x1p12F;

// `input` times or plus one number for each channel.
struct ChannelStep {
  ValueId input;
  std::vector<float> numbers;
};

std::vector<float> as_floats(const TensorData& data) {
  std::vector<float> numbers(data.count());
  for (int64_t i = 0; i < data.count(); ++i) numbers[i] = static_cast<float>(number_at(data, i));
  return numbers;
}

// Widening a long vector is never folded, so the parameters may not be constants yet.
std::optional<std::vector<float>> channel_numbers(const Graph& graph, ValueId value, const Dims& result) {
  if (!graph.type(value).is_static() || !runs_along_channels(graph.shape(value), result)) return std::nullopt;
  const std::optional<TensorData> data = constant_value(graph, value, Folding::Always);
  return data ? std::optional(as_floats(*data)) : std::nullopt;
}

// The step that gives `value`, or one with no numbers: simplifying removes a step that does nothing.
ChannelStep undo_step(Pass& pass, ValueId value, Op op) {
  const Graph& graph = pass.graph();
  const Dims& dims = graph.type(value).dims;
  const auto match = [&](ValueId input, ValueId parameter) -> std::optional<ChannelStep> {
    if (graph.type(input).dims != dims) return std::nullopt;
    std::optional<std::vector<float>> numbers = channel_numbers(graph, parameter, dims);
    return numbers ? std::optional(ChannelStep{input, *std::move(numbers)}) : std::nullopt;
  };
  const Node* node = graph.producer(value, op);
  const std::optional<ChannelStep> step =
      node && pass.has_one_use(value) ? either_order(*node, match) : std::nullopt;
  return step.value_or(ChannelStep{value, {}});
}

template <class Half>
TensorData scale_channels(const TensorData& weight, const std::vector<float>& factors) {
  const auto recipe = [&] {
    return ("scale_channels " + WeightCache::value_key(weight))
        .append(reinterpret_cast<const char*>(factors.data()), factors.size() * sizeof(float));
  };
  return derive_constant(weight.dtype, weight.shape, recipe, [&] {
    TensorData scaled = dense_copy(weight);
    Half* element = scaled.as<Half>();
    const int64_t per_channel = weight.count() / weight.shape[0];
    for (const float factor : factors) {
      for (int64_t i = 0; i < per_channel; ++i, ++element) *element = Half(*element * factor);
    }
    return scaled;
  });
}

// NaN, if any element is.
template <class Half>
float largest_magnitude(const TensorData& data) {
  constexpr uint16_t kAllButSign = 0x7FFF;
  uint16_t largest = 0;
  const uint16_t* bits = data.as<uint16_t>();
  for (int64_t i = 0, count = data.count(); i < count; ++i)
    largest = std::max<uint16_t>(largest, bits[i] & kAllButSign);
  return std::bit_cast<Half>(largest);
}

template <class Half>
ValueId merge(Pass& pass, const Node& conv, const std::vector<float>& factors, std::vector<float> shifts) {
  Graph& graph = pass.graph();
  if (const ValueId own = conv.operand("bias"); own != kNoValue) {
    if (!graph.constant(own)) return kNoValue;
    const std::vector<float> numbers = as_floats(*graph.constant(own));
    for (size_t i = 0; i < shifts.size(); ++i) shifts[i] += numbers[i] * factors[i];
  }
  TensorData weight = scale_channels<Half>(*graph.constant(conv.operands[1]), factors);
  TensorData bias = TensorData::allocate(weight.dtype, {weight.shape[0]});
  std::transform(shifts.begin(), shifts.end(), bias.as<Half>(), [](float shift) { return Half(shift); });

  const float peak = largest_magnitude<Half>(weight);
  const bool is_in_range = peak >= kLeastPeakWeight && peak <= kLargestParameter &&
                           largest_magnitude<Half>(bias) <= kLargestParameter;
  if (!is_in_range) return kNoValue;
  graph.set_source(conv.source);
  const ValueIds operands{conv.operands[0], graph.add_constant(std::move(weight)),
                          graph.add_constant(std::move(bias))};
  return pass.add(Op::Conv, operands, conv.attrs);
}

}  // namespace

ValueId fuse_half_batch_norm(Pass& pass, const Node& node) {
  const Graph& graph = pass.graph();
  const DType dtype = graph.dtype(node.result());
  const ValueId wide = before_rounding(graph, node.result());
  if (wide == node.result() || graph.rank(wide) < 3) return kNoValue;

  ChannelStep shift = undo_step(pass, wide, Op::Add);
  ChannelStep scale = undo_step(pass, shift.input, Op::Multiply);
  const Node* widen = graph.producer(scale.input, Op::Cast);
  const Node* conv = widen ? graph.producer(widen->operands[0], Op::Conv) : nullptr;
  if (!conv || !pass.has_one_use(scale.input) || !pass.has_one_use(conv->result())) return kNoValue;
  const TensorData* weight = graph.constant(conv->operands[1]);
  if (!weight || weight->dtype != dtype || weight->count() == 0) return kNoValue;
  scale.numbers.resize(weight->shape[0], 1);
  shift.numbers.resize(weight->shape[0], 0);
  return dtype == DType::Float16 ? merge<Float16>(pass, *conv, scale.numbers, shift.numbers)
                                 : merge<BFloat16>(pass, *conv, scale.numbers, shift.numbers);
}

}  // namespace mg

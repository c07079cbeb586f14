#include "metal/workarounds/probe_cases.h"

#include <limits>

#include "base/element.h"
#include "base/error.h"
#include "metal/kernels/samples.h"
#include "metal/workarounds/rewriter.h"

namespace mg::metal {
namespace {

constexpr int64_t kCount = 1024;

template <class ValueAt>
TensorData tabulate(DType dtype, const Shape& shape, ValueAt value_at) {
  TensorData data = TensorData::allocate(dtype, shape);
  for (int64_t i = 0; i < data.count(); ++i)
    store_double(dtype, data.address() + i * itemsize(dtype), static_cast<double>(value_at(i)));
  return data;
}

ProbeCase select_copies() {
  return {{sample_values(DType::Float32, {kCount}, 0)},
          [](Graph& graph, const ValueIds& x) { return Rewriter(graph, {}).copy(x[0]); }};
}

// Shuffled neighbours, which float32 cannot tell apart.
ProbeCase wide_sort_keys() {
  return {{tabulate(DType::Int32, {1, kCount}, [](int64_t i) { return (1 << 30) + i * 389 % kCount; })},
          [](Graph& graph, const ValueIds& x) {
            return graph.add(Op::TopK, {x[0], graph.add_ints({kCount})},
                             {{Attr::Axis, int64_t{1}}, {Attr::Largest, false}});
          }};
}

// More hidden keys than a kernel is likely to take in one block.
ProbeCase leading_mask() {
  constexpr int64_t kKeys = 144;
  const auto heads = [](int64_t length, uint32_t seed) {
    return sample_values(DType::Float16, {1, 1, length, 64}, seed);
  };
  const TensorData mask = tabulate(DType::Float16, {1, 1, 16, kKeys}, [](int64_t i) {
    return i % kKeys < 130 ? -std::numeric_limits<double>::infinity() : 0;
  });
  return {{heads(16, 0), heads(kKeys, 1), heads(kKeys, 2), mask}, [](Graph& graph, const ValueIds& x) {
            return graph.add(Op::Attention, x,
                             {{Attr::Scale, 0.125}, {Attr::Causal, false}, {Attr::ZeroMaskedRows, false}});
          }};
}

// The order of the nibbles, a zero point for the whole tensor, and the product that they may be fused with.
ProbeCase nibbles() {
  return {{sample_values(DType::Float32, {16, 128}, 0), sample_values(DType::UInt8, {32, 64}, 1),
           sample_values(DType::Float32, {32, 4}, 2)},
          [](Graph& graph, const ValueIds& x) {
            const ValueId weight = graph.add(
                Op::Dequantize,
                {x[1], x[2], graph.add_scalar(DType::Int32, 8), graph.add_scalar(DType::Float32, 0)},
                {{Attr::Format, std::string("u4")},
                 {Attr::BlockSize, int64_t{32}},
                 {Attr::DType, DType::Float32}});
            return graph.add(Op::MatMul, {x[0], Rewriter(graph, {}).swap_last_axes(weight)});
          }};
}

// Two functions of values that are evenly spread on both sides of 0.
ProbeCase both(Op first, Op second, double step) {
  return {{tabulate(DType::Float32, {kCount},
                    [=](int64_t i) { return static_cast<double>(2 * i - kCount) * step / 2; })},
          [=](Graph& graph, const ValueIds& x) {
            return graph.add(Op::Concat, {graph.add(first, x), graph.add(second, x)},
                             {{Attr::Axis, int64_t{0}}});
          }};
}

}  // namespace

Graph ProbeCase::graph(bool fed) const {
  Graph result;
  ValueIds values;
  for (const TensorData& data : operands) {
    values.push_back(fed ? result.add_input(str("input", values.size()), {data.dtype, to_dims(data.shape)})
                         : result.add_constant(data));
  }
  result.set_outputs({{"result", build(result, values)}});
  return result;
}

ProbeCase probe_case(Assumption assumption) {
  switch (assumption) {
    case Assumption::SelectCopies:
      return select_copies();
    case Assumption::WideSortKeys:
      return wide_sort_keys();
    case Assumption::LeadingMask:
      return leading_mask();
    case Assumption::Nibbles:
      return nibbles();
    case Assumption::LargeAngles:
      return both(Op::Sin, Op::Cos, 255.9);  // up to 2^17, as in the rotary embedding of a long context
    default:
      return both(Op::Floor, Op::Ceil, 0.1);
  }
}

}  // namespace mg::metal

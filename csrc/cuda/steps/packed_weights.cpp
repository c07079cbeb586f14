// Kernels that decode a packed format: into memory, or straight into a product with a few rows.
#include <algorithm>
#include <numeric>

#include "cuda/planner.h"
#include "ir/block_decoding.h"
#include "memory/views.h"
#include "passes/fuse_quantized.h"

namespace mg::cuda {
namespace {

constexpr const char* kDialect = R"cuda(
#define BLOCK_FUNCTION inline
#define BLOCK_TABLE __device__ const
typedef const ui8* BlockBytes;
inline f32 float_from_half(ui32 bits) { return up(f16{ui16(bits)}); }
inline f32 float_from_bits(ui32 bits) { return __uint_as_float(bits); }
)cuda";

constexpr int kWarp = 32;

View dense_view(Planner& planner, ValueId value) {
  const View view = planner.view(value);
  if (view.is_dense(row_major(view.rank()))) return view;
  const View dense = planner.scratch(view.dtype, view.shape, row_major(view.rank()));
  planner.copy(view, dense);
  return dense;
}

View packed_data(Planner& planner, const Node& node) {
  const Graph& graph = planner.graph;
  const ValueId data = node.operand("data");
  if (const auto halves = node.op == Op::BlockLinear ? half_weight(graph, node) : std::nullopt)
    return planner.weight({*halves}, halves->shape);
  // Transposed once, as it is uploaded.
  const Node* transpose = graph.producer(data, Op::Transpose);
  if (const TensorData* columns = transpose ? graph.constant(transpose->operands[0]) : nullptr)
    return planner.weight({transposed(*columns, transpose->attrs.ints(Attr::Axes))}, graph.shape(data));
  return dense_view(planner, data);
}

// The four operands of a packed weight in memory, and the code that reads a few of its elements.
class Decoder {
 public:
  Decoder(Planner& planner, const Node& node)
      : format_(block_format(node.attrs.text(Attr::Format))),
        block_size_(node.attrs.integer(Attr::BlockSize)),
        name_(str("format_", format_.name)),
        data_(packed_data(planner, node)) {
    std::replace(name_.begin(), name_.end(), ':', '_');
    planner.include(kDialect);
    planner.include(decoder_source(format_, name_));
    for (const auto& [name, function, neutral] : {std::tuple{"zero_points", "__fsub_rn", 0.0},
                                                  {"scales", "__fmul_rn", 1.0},
                                                  {"biases", "__fadd_rn", 0.0}}) {
      if (planner.graph.scalar(node.operand(name)) != neutral)
        parameters_.emplace_back(function, dense_view(planner, node.operand(name)));
    }
  }

  // The most elements, up to `limit`, that always share a scale and the other parameters.
  int64_t width(int64_t limit) const {
    return std::gcd(limit, format_.has_factors() ? format_.group : block_size_);
  }
  int64_t row_length() const { return format_.elements_in(data_.shape.back() * itemsize(data_.dtype)); }

  // Declares the array `w`, with the elements from `i` on, counting through all rows.
  void write(KernelWriter& kernel, int64_t width) const {
    // Units shorter than the width form one bit stream, so an index may run on past the first.
    const int64_t span = std::lcm<int64_t>(format_.elements, width);
    kernel.line("const BlockBytes unit = (BlockBytes)", kernel.pointer(data_), " + i / ", span, " * ",
                format_.bytes_of(span), ';');
    kernel.line("const ui32 first = i % ", span, " / ", width, " * ", width, ';');
    // The intrinsics are never merged into one rounding, so the values are those of the other devices.
    kernel.line("f32 w[", width, "]; EACH(v, ", width, ") w[v] = __fmul_rn(", name_,
                "_code(unit, first + v), ", name_, "_scale(unit, first)) - ", name_,
                "_minimum(unit, first);");
    for (const auto& [function, view] : parameters_) {
      kernel.line("EACH(v, ", width, ") w[v] = ", function, "(w[v], f32(up(", kernel.pointer(view), '[',
                  view.rank() == 0 ? "0" : str("i / ", marked_count(block_size_)), "])));");
    }
  }

 private:
  const BlockFormat& format_;
  int64_t block_size_;
  std::string name_;
  View data_;
  std::vector<std::pair<const char*, View>> parameters_;
};

}  // namespace

void plan_dequantize(Planner& planner, const Node& node) {
  const Decoder decoder(planner, node);
  const Ints order = row_major(planner.graph.rank(node.result()));
  const View result = planner.place_result(node.result(), order);
  const Space space{result.shape, order, decoder.width(Space::width_for(result.shape.back(), result.dtype))};
  KernelWriter kernel = planner.kernel();
  kernel.begin_map(space);
  decoder.write(kernel, space.width);
  kernel.store("w", result, space);
  planner.launch(kernel, "dequantize");
}

// A warp decodes one row of the weight, and multiplies it by every row of x.
void plan_block_linear(Planner& planner, const Node& node) {
  const Decoder decoder(planner, node);
  const View x = dense_view(planner, node.operand("x"));
  const std::optional<View> bias = node.operand("bias") == kNoValue
                                       ? std::nullopt
                                       : std::optional(dense_view(planner, node.operand("bias")));
  const View result = planner.place_result(node.result(), row_major(x.rank()));
  const int64_t depth = x.shape.back();
  const int64_t rows = x.count() / depth;
  const int64_t width = decoder.width(8);

  KernelWriter kernel = planner.kernel();
  kernel.begin_rows(result.shape.back(), kWarp);
  kernel.line("const U depth = ", marked_count(depth), ", columns = ", marked_count(result.shape.back()),
              ';');
  kernel.line("f32 sums[", rows, "] = {};");
  kernel.line("for (U k = lane * ", width, "; k < depth; k += ", kWarp * width, ") {");
  kernel.line("const U i = row * ", marked_count(decoder.row_length()), " + k;");
  decoder.write(kernel, width);
  kernel.line("EACH(r, ", rows, ") {");
  if (depth % width == 0 && x.ref.offset % kVectorBytes == 0) {
    kernel.line("f32 x[", width, "]; load(x, ", kernel.pointer(x), " + r * depth + k);");
    kernel.line("EACH(v, ", width, ") sums[r] += x[v] * w[v];");
  } else {
    kernel.line("EACH(v, ", width, ") if (k + v < depth) sums[r] += up(", kernel.pointer(x),
                "[r * depth + k + v]) * w[v];");
  }
  kernel.line("}}");
  kernel.line("EACH(r, ", rows, ") sums[r] = across_group<", kWarp,
              ">(sums[r], [](f32 a, f32 b) { return a + b; });");
  kernel.line("if (lane == 0) EACH(r, ", rows, ") ", kernel.pointer(result), "[r * columns + row] = down<",
              stored_type(result.dtype), ">(sums[r]",
              bias ? str(" + up(", kernel.pointer(*bias), "[row])") : "", ");");
  planner.launch(kernel, "block_linear");
}

}  // namespace mg::cuda

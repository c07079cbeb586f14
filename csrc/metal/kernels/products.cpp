// Products of a few rows with a weight, in one pass over its bytes, and the elementwise ops that follow them.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/element.h"
#include "base/error.h"
#include "ir/block_decoding.h"
#include "metal/kernels/families.h"
#include "metal/kernels/operations.h"
#include "metal/kernels/samples.h"
#include "metal/kernels/writer.h"

namespace mg::metal {
namespace {

using Meaning = PackedNumbers::Meaning;

constexpr const char* kPackedReader =
#include "metal/kernels/shaders/packed_reader.msl"
    ;
constexpr const char* kPlainReader =
#include "metal/kernels/shaders/plain_reader.msl"
    ;
constexpr const char* kRowProduct =
#include "metal/kernels/shaders/row_product.msl"
    ;
constexpr const char* kColumnProduct =
#include "metal/kernels/shaders/column_product.msl"
    ;

constexpr const char* kRunRows = R"(
inline void run(Buffers b, Place at, threadgroup float* shared) {
  Sizes s = sizes_of(b);
  uint first_output = (at.group * at.members + at.member) / kLanes * kOutputs;
  if (first_output >= s.outputs) return;
  uint lane = at.member % kLanes;
  float first = product0::multiply(b, first_output, lane);
  float last = multiply_last(b, first_output, lane);
  uint row = lane / kOutputs;
  uint output = first_output + lane % kOutputs;
  if (row < s.rows && output < s.outputs) b.result[row * s.outputs + output] = finish_both(b, row * s.outputs + output, first, last);
}
)";

constexpr int64_t kRowMembers = 2 * kLanes;
constexpr int64_t kColumnMembers = 8 * kLanes;
// A lane takes this many neighbours at a time, which are about 16 bytes.
constexpr int64_t kNarrowPiece = 32;
constexpr int64_t kWidePiece = 8;

bool is_product(const Node& node) { return node.op == Op::Linear || node.op == Op::BlockLinear; }

bool is_neutral(const Graph& graph, const Node& product, ValueId operand) {
  if (product.op != Op::BlockLinear || operand == product.operand("bias")) return false;
  return graph.scalar(operand) == (operand == product.operand("scales") ? 1 : 0);
}

// `name(b, i)` gives an operand's element as a float.
void add_numbers(JobWriter& w, const char* name, const Node& product, const char* operand) {
  const ValueId value = product.operand(operand);
  std::string number = "0.0f";
  if (value != kNoValue && is_neutral(w.graph, product, value)) {
    if (value == product.operand("scales")) number = "1.0f";
  } else if (value != kNoValue) {
    number =
        as_float(w.graph.constant(value) ? w.scalar(value)
                                         : str(w.buffer(value), w.graph.rank(value) == 0 ? "[0]" : "[i]"),
                 w.graph.dtype(value));
  }
  w.add_function(str("float ", name, "(Buffers b, uint i)"), number);
}

// 0 where the elements must be read one by one.
int64_t piece_of(const BlockFormat& format, int64_t block_size) {
  const int64_t piece = std::gcd(format.code.width() < 8 ? kNarrowPiece : kWidePiece, block_size);
  const auto nests = [&](int64_t size) { return size % piece == 0 || piece % size == 0; };
  const auto suits = [&](BitField field) {
    return piece * field.width % (int64_t{8} * field.run) == 0 ||
           (field.run % piece == 0 && 8 % field.width == 0);
  };
  const bool fits = nests(format.elements) && nests(format.group) && format.code.flip < piece;
  return piece >= kWidePiece && fits && suits(format.code.low) && suits(format.code.high) ? piece : 0;
}

const char* code_source(Meaning meaning) {
  if (meaning == Meaning::Level) return "float_from_bits(format_code_levels[bits])";
  if (meaning == Meaning::Float16) return "float_from_half(bits)";
  return meaning == Meaning::BFloat16 ? "float_from_bits(bits << 16)" : "float(bits)";
}

void add_packed_reader(JobWriter& w, const Node& product, const BlockFormat& format, int64_t piece) {
  const PackedNumbers& code = format.code;
  // A signed code is read as an unsigned one, with its sign bit flipped and that bit's value taken off.
  const int sign_bit = code.meaning == Meaning::Signed ? 1 << (code.width() - 1) : 0;
  const int64_t stride = format.bytes_of(std::max<int64_t>(piece, format.elements));
  w.add_constants({{"kPiece", piece},
                   {"kPieceGroups", format.has_factors() ? std::max<int64_t>(piece / format.group, 1) : 1},
                   {"kPieceStride", w.job.body.has_aligned_weights ? stride : 1},
                   {"kUnitElements", format.elements},
                   {"kUnitBytes", format.bytes},
                   {"kLowAt", code.low.at},
                   {"kLowWidth", code.low.width},
                   {"kLowRun", code.low.run},
                   {"kHighAt", code.high.at},
                   {"kHighWidth", code.high.width},
                   {"kHighRun", code.high.run},
                   {"kFlip", code.flip},
                   {"kSignBit", sign_bit},
                   {"kIsInteger", code.meaning == Meaning::Unsigned || code.meaning == Meaning::Signed}});
  w.add(str("constant constexpr int kCodeOffset = ", code.offset - sign_bit, ";\n",
            decoder_source(format, "format")));
  w.add_function("float code_of(uint bits)", code_source(code.meaning));
  add_numbers(w, "scale_of", product, "scales");
  add_numbers(w, "zero_point_of", product, "zero_points");
  add_numbers(w, "bias_of", product, "biases");
  w.add(kPackedReader);
}

// All that the product's loop needs to know of its operands.
void add_operands(JobWriter& w, const Node& product) {
  const Shape x = w.graph.shape(product.operands[0]);
  const int64_t outputs = w.graph.shape(product.result())[1];
  w.add_pointer("input_of", product.operands[0]);
  w.add_pointer("data_of", product.operands[1]);
  add_numbers(w, "addend_of", product, "bias");
  if (product.op == Op::Linear) {
    w.add_sizes(
        {{"rows", x[0]}, {"outputs", outputs}, {"features", x[1]}, {"in_pieces", x[1] - x[1] % kWidePiece}});
    if (reads_columns(product)) return;
    w.add_constants({{"kPiece", kWidePiece}});
    w.add(kPlainReader);
    return;
  }
  const BlockFormat& format = block_format(product.attrs.text(Attr::Format));
  const int64_t block_size = product.attrs.integer(Attr::BlockSize);
  const int64_t row_bytes = w.graph.shape(product.operands[1])[1];
  const int64_t piece = piece_of(format, block_size);
  w.add_sizes({{"rows", x[0]},
               {"outputs", outputs},
               {"features", x[1]},
               {"in_pieces", piece == 0 ? 0 : x[1] - x[1] % piece},
               {"row_bytes", row_bytes},
               {"block_size", std::min(block_size, x[1])},
               {"blocks", format.elements_in(row_bytes) / block_size}});
  add_packed_reader(w, product, format, std::max(piece, kWidePiece));
}

// Its rows are long enough for a lane to take a second piece, and end inside one.
struct SampleWeight {
  int64_t features = kLanes * kWidePiece + 21;
  int64_t block_size = 0;
  int64_t blocks = 0;

  explicit SampleWeight(const Node& product) {
    if (product.op == Op::Linear) return;
    const BlockFormat& format = block_format(product.attrs.text(Attr::Format));
    block_size =
        std::lcm<int64_t>(format.elements, std::gcd(product.attrs.integer(Attr::BlockSize), kNarrowPiece));
    blocks = divide_up((kLanes + 2) * std::max(piece_of(format, block_size), kWidePiece), block_size);
    features = blocks * block_size - 3;
  }
};

// So that no sum is large, which the ops after it could turn into a difference that is not the kernel's.
void shrink_input(const JobSample& sample, const Node& product) {
  const double largest = largest_magnitude(evaluate_sample(sample, product.result()));
  const Graph& graph = *sample.body.graph;
  const auto input = std::ranges::find(graph.inputs(), product.operands[0], &NamedValue::value);
  const TensorData& x = sample.inputs[input - graph.inputs().begin()];
  for (int64_t i = 0; i < x.count() && largest > 2; ++i) {
    std::byte* element = x.address() + i * itemsize(x.dtype);
    store_double(x.dtype, element, load_double(x.dtype, element) * 2 / largest);
  }
}

}  // namespace

bool suits_product(const Graph& graph, const Node& node) {
  if (!is_product(node)) return false;
  const Shape shape = graph.shape(node.result());
  return element_count(shape) / shape.back() <= kMaxStepRows && shape.back() * kLanes <= INT32_MAX;
}

bool reads_columns(const Node& product) {
  return product.op == Op::Linear && !product.attrs.flag(Attr::Transposed);
}

KernelJob write_product(const JobBody& body) {
  JobWriter w(body);
  const Shape shape = w.graph.shape(body.result());
  ValueIds products;
  for (const Node& node : w.graph.nodes()) {
    if (is_product(node)) products.push_back(node.result());
  }
  const Node& first = *w.graph.producer(products[0]);
  // Few counts of rows have a source of their own. All of a SIMD group's sums must fit in its lanes.
  const int64_t rows = shape[0] <= 2 ? shape[0] : divide_up(shape[0], 4) * 4;
  const int64_t outputs = rows <= 8 ? 4 : 2;
  w.job.name = info(first.op).name;
  w.add_constants({{"kRows", rows}, {"kOutputs", outputs}});
  w.add_elements("finish", body.result(), products);
  if (reads_columns(first)) {
    add_operands(w, first);
    w.add(kColumnProduct);
    w.job.members = kColumnMembers;
    w.job.groups = divide_up(shape[1], kLanes);
    w.job.shared_bytes = kColumnMembers * rows * 4;
    return std::move(w.job);
  }

  for (size_t i = 0; i < products.size(); ++i) {
    w.add(str("namespace product", i, " {\n"));
    add_operands(w, *w.graph.producer(products[i]));
    w.add(str(kRowProduct, "}\n"));
  }
  const bool has_two = products.size() == 2;
  w.add_function("float multiply_last(Buffers b, uint first_output, uint lane)",
                 has_two ? "product1::multiply(b, first_output, lane)" : "0.0f");
  w.add_function(str(stored_type(w.graph.dtype(body.result())),
                     " finish_both(Buffers b, uint i, float first, float last)"),
                 has_two ? "finish(b, i, first, last)" : "finish(b, i, first)");
  w.add_sizes({{"rows", shape[0]}, {"outputs", shape[1]}});
  w.add(kRunRows);
  w.job.members = kRowMembers;
  w.job.groups = divide_up(shape[1], outputs * kRowMembers / kLanes);
  return std::move(w.job);
}

JobSample product_sample(const JobBody& body) {
  const Graph& graph = *body.graph;
  const int64_t outputs = std::min<int64_t>(graph.shape(body.result())[1], 11);
  uint32_t seed = 0;
  const auto values_for = [&](const Node& user, size_t operand) -> std::optional<TensorData> {
    const DType dtype = graph.dtype(user.operands[operand]);
    Shape shape = graph.shape(user.operands[operand]);
    if (shape.size() == 1 || (shape.size() == 2 && !is_product(user))) {
      shape.back() = outputs;
    } else if (shape.size() == 2) {
      const SampleWeight weight(user);
      if (operand == 1 && user.op == Op::BlockLinear) {
        const BlockFormat& format = block_format(user.attrs.text(Attr::Format));
        return sample_units(format, {outputs, format.bytes_of(weight.blocks * weight.block_size)});
      }
      shape = {operand == 0 ? shape[0] : outputs, operand <= 1 ? weight.features : weight.blocks};
      if (operand == 1 && reads_columns(user)) std::swap(shape[0], shape[1]);
    }
    return small_sample_values(dtype, shape, ++seed);
  };
  // Scalars are parameters, so they too can be made moderate.
  const auto adjust = [&](Graph& sample, Node& node) {
    const Node original = node;
    for (ValueId& operand : node.operands) {
      if (!sample.constant(operand) || is_neutral(sample, original, operand)) continue;
      const DType dtype = sample.dtype(operand);
      const TensorData value = TensorData::allocate(dtype, sample.shape(operand));
      store_double(dtype, value.address(), is_float(dtype) ? 0.75 : 3);
      operand = sample.add_constant(value);
    }
    if (node.op == Op::BlockLinear) node.attrs.set(Attr::BlockSize, SampleWeight(node).block_size);
  };
  JobSample sample = make_sample(body, {values_for, adjust});
  for (const Node& node : sample.body.graph->nodes()) {
    if (is_product(node)) shrink_input(sample, node);
  }
  return sample;
}

}  // namespace mg::metal

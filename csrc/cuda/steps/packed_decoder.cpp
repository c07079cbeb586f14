#include "cuda/steps/packed_decoder.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cuda/steps/tensor_cores.h"
#include "ir/block_decoding.h"
#include "memory/views.h"
#include "passes/fuse_quantized.h"

namespace mg::cuda {
namespace {

using Meaning = PackedNumbers::Meaning;

constexpr const char* kDecoding =
#include "cuda/steps/packed_decoder.cuh"
    ;
// Smaller groups would spend more registers on their factors than on their codes.
constexpr int64_t kSmallestGroup = 8;

View dense_view(Planner& planner, ValueId value) {
  return planner.dense(planner.view(value), row_major(planner.graph.rank(value)));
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

int64_t group_of(const Node& node) {
  const BlockFormat& format = block_format(node.attrs.text(Attr::Format));
  const int64_t block_size = node.attrs.integer(Attr::BlockSize);
  return std::gcd(PackedDecoder::kWholePiece, format.has_factors() ? format.group : block_size);
}

// Whether the kernels' `Field` can read it.
bool is_in_words(const BitField& field) {
  return 8 % field.width == 0 &&
         (field.run == 1 || field.run % 32 == 0 || (field.run == 16 && field.width == 4));
}

}  // namespace

int64_t PackedDecoder::width_for(const Graph& graph, const Node& node) {
  const BlockFormat& format = block_format(node.attrs.text(Attr::Format));
  const int64_t length = format.elements_in(graph.shape(node.operand("data")).back());
  const int64_t group = group_of(node);
  // Expanding is bound by its stores, which are best 16 bytes to a thread.
  if (node.op == Op::Dequantize) return std::gcd<int64_t>(group, 8);
  return group >= kSmallestGroup && length % kWholePiece == 0 ? kWholePiece : std::gcd<int64_t>(group, 8);
}

PackedDecoder::PackedDecoder(Planner& planner, const Node& node)
    : format_(block_format(node.attrs.text(Attr::Format))),
      block_size_(node.attrs.integer(Attr::BlockSize)),
      width_(width_for(planner.graph, node)),
      group_(std::min(width_, group_of(node))),
      // Units shorter than the width form one bit stream, so an index may run on past the first.
      span_(std::lcm<int64_t>(format_.elements, width_)),
      name_(str("format_", format_.name)),
      data_(packed_data(planner, node)) {
  const Graph& graph = planner.graph;
  is_constant_ = planner.is_constant(data_);
  const auto operand = [&](const char* name, double neutral) -> std::optional<View> {
    if (graph.scalar(node.operand(name)) == neutral) return std::nullopt;
    const View view = dense_view(planner, node.operand(name));
    is_constant_ &= planner.is_constant(view);
    return view;
  };
  zero_points_ = operand("zero_points", 0);
  scales_ = operand("scales", 1);
  biases_ = operand("biases", 0);
  if (zero_points_ && !format_.has_factors()) {
    const std::optional<double> single = graph.scalar(node.operand("zero_points"));
    if (single && std::fabs(*single) < 0x1p16 && *single == std::floor(*single)) whole_zero_ = single;
    has_whole_zeros_ = whole_zero_ || (!is_float(zero_points_->dtype) && itemsize(zero_points_->dtype) <= 2);
  }

  const int64_t alignment = std::gcd(kVectorBytes, format_.bytes_of(span_));
  const int64_t word = format_.has_factors() ? std::min<int64_t>(alignment, 4) : 1;
  std::replace(name_.begin(), name_.end(), ':', '_');
  include_tiles(planner);
  planner.include(kDecoding);
  planner.include(str("namespace ", name_, " {\ntypedef BytesIn<ui", 8 * word, "> BlockBytes;\n",
                      decoder_source(format_, "read"), "}\n"));
  codes_type_ = planner.define_struct(codes_members(alignment));
  const bool has_offset =
      raised_by_ != 0 || format_.has_minimum() || biases_ || (zero_points_ && !has_whole_zeros_);
  piece_type_ = str("Piece<", codes_type_, ", ", width_, ", ", width_ / group_, ", ", has_offset, '>');
  registers_ += width_ / group_ * (has_offset ? 2 : 1);
}

// `read(unit, first)` loads a piece's codes, and `expand(w, zeros)` gives their values less their groups'
// zeros.
std::string PackedDecoder::codes_members(int64_t alignment) {
  const PackedNumbers& code = format_.code;
  const std::string read = "void read(const ui8* unit, ui32 first) { ";
  const std::string expand = str("void expand(f32 (&w)[", width_, "], const f32* zeros) const { ");
  const auto zero_of = [&](const char* element) { return str("zeros[", element, " / ", group_, ']'); };
  const bool is_whole = width_ == kWholePiece;
  if (is_whole && code.width() == 16) {
    registers_ = width_ / 2;
    return str("ui32 words[16]; ", read, "read_words<16>(words, unit); } ", expand, "EACH(v, 32) w[v] = up(",
               code.meaning == Meaning::Float16 ? "f16" : "bf16", "{ui16(words[v / 2] >> v % 2 * 16)}) - ",
               zero_of("v"), "; }");
  }
  if (!is_whole || !is_in_words(code.low) || (code.high.width > 0 && !is_in_words(code.high))) {
    registers_ = width_;
    return str("f32 codes[", width_, "]; ", read, "EACH(v, ", width_, ") codes[v] = ", name_,
               "::read_code({unit}, first + v); } ", expand, "EACH(v, ", width_, ") w[v] = codes[v] - ",
               zero_of("v"), "; }");
  }
  const auto field = [&](const BitField& bits) -> std::string {
    if (bits.width == 0) return "NoField";
    const int words = bits.run >= 32 ? 8 : bits.width;
    registers_ += words;
    const int64_t aligned = std::gcd<int64_t>(std::gcd<int64_t>(alignment, bits.at), 4 * words);
    return str("Field<", bits.at, ", ", bits.width, ", ", bits.run, ", ", aligned, '>');
  };
  // A signed code is the unsigned one with its top bit flipped, less that bit.
  const int sign = code.meaning == Meaning::Signed ? 1 << (code.width() - 1) : 0;
  std::string value = str("byte_less(quad, byte, ", zero_of("v"), " + ", sign - code.offset, ')');
  std::string flipped = str(sign, " * 0x01010101u");
  int up = 0;
  if (code.meaning == Meaning::Level) {
    value = str("float_from_bits(", name_, "::read_code_levels[quad >> 8 * byte & 255]) - ", zero_of("v"));
  } else if (code.width() < 8) {
    up = 7 - code.width();
    raised_by_ = (1 << code.width()) + sign - code.offset;
    value = str("raised_byte<", code.width(), ">(quad, byte)");
    flipped = str('(', flipped, " << ", up, " | kExponentBit<", code.width(), ">)");
  }
  const std::string low = field(code.low);
  // For `Digits`. A quad's elements are within 16 of each other.
  takes_digits_ = raised_by_ != 0 && group_ >= 16;
  const std::string for_digits =
      str("static constexpr int kRaised = ", 1 << code.width(),
          "; static constexpr int element(int q, int byte) { return ", low, "::element(q, byte) ^ ",
          code.flip, "; } ui32 plain_quad(int q) const { return (low.quad<0>(q) | high.quad<", code.low.width,
          ">(q)) ^ ", sign, " * 0x01010101u; } ");
  return str(low, " low; ", field(code.high), " high; ", for_digits, read,
             "low.read(unit, first), high.read(unit, first); } ", expand,
             "EACH(q, 8) { const ui32 quad = (low.quad<", up, ">(q) | high.quad<", up + code.low.width,
             ">(q)) ^ ", flipped, "; EACH(byte, 4) { const int v = element(q, byte); w[v] = ", value,
             "; } } }");
}

std::vector<PackedDecoder::StagedOperand> PackedDecoder::staged_operands(int64_t rows) const {
  std::vector<StagedOperand> operands;
  const auto add = [&](const View& view, int64_t row_bytes) {
    const int64_t start = operands.empty() ? 0 : operands.back().end;
    // Rows that begin within a vector bring all of it.
    const int64_t vectors =
        divide_up(rows * row_bytes, kVectorBytes) + (rows * row_bytes % kVectorBytes != 0);
    operands.push_back({&view, str("StagedRows<", row_bytes, ", ", rows, ", ", start, ", ", vectors, '>'),
                        start + vectors * kVectorBytes});
  };
  add(data_, row_bytes());
  for (const std::optional<View>* view : {&zero_points_, &scales_, &biases_}) {
    if (*view && (*view)->rank() > 0) add(**view, row_length() / block_size_ * itemsize((*view)->dtype));
  }
  return operands;
}

int64_t PackedDecoder::stage_bytes(int64_t rows) const { return staged_operands(rows).back().end; }

void PackedDecoder::fetch_stage(KernelWriter& kernel, int64_t rows) const {
  for (const StagedOperand& operand : staged_operands(rows))
    kernel.line(operand.type, "::fetch<", kernel.threads, ">(stage, ", kernel.pointer(*operand.view),
                ", first, count);");
}

PackedDecoder PackedDecoder::in_stage(KernelWriter& kernel, int64_t rows) const {
  for (const StagedOperand& operand : staged_operands(rows)) {
    kernel.line("const auto* const ", staged_name(*operand.view), " = (const ",
                stored_type(operand.view->dtype), "*)", operand.type, "::find(stage, first);");
  }
  PackedDecoder staged = *this;
  staged.is_staged_ = true;
  return staged;
}

std::string PackedDecoder::staged_name(const View& operand) const {
  if (&operand == &data_) return "codes";
  return scales_ && &operand == &*scales_   ? "scales"
         : biases_ && &operand == &*biases_ ? "biases"
                                            : "zero_points";
}

std::string PackedDecoder::pointer(KernelWriter& kernel, const View& operand) const {
  return is_staged_ && operand.rank() > 0 ? staged_name(operand) : kernel.pointer(operand);
}

std::string PackedDecoder::unit(KernelWriter& kernel, const std::string& row, const std::string& k) const {
  const std::string data = str("(const ui8*)", pointer(kernel, data_));
  const int64_t bytes = format_.bytes_of(span_);
  if (row_length() % span_ != 0)
    return str('(', data, " + (ui64(", row, ") * ", marked_count(row_length()), " + ", k, ") / ", span_,
               " * ", bytes, ')');
  return str('(', data, " + U(", k, ") / ", span_, " * ", bytes, " + ui64(", row, ") * ",
             marked_count(row_bytes()), ')');
}

// Declares `unit`, `first` as the piece's place in that, and `block` as the row's first.
void PackedDecoder::locate(KernelWriter& kernel, const std::string& row, const std::string& k) const {
  kernel.line("const ui8* const unit = ", unit(kernel, row, k), ';');
  kernel.line("const ui32 first = (", row, " * ", row_length() % span_, " + ", k, ") % ", span_, " / ",
              width_, " * ", width_, ';');
  kernel.line("const U block = ", row, " * ", marked_count(row_length() / block_size_), ", along = ", k, ';');
}

std::string PackedDecoder::parameter(KernelWriter& kernel, const View& view, const std::string& shift) const {
  return str("f32(up(", pointer(kernel, view), '[',
             view.rank() == 0 ? "0" : str("block + (along + ", shift, ") / ", marked_count(block_size_)),
             "]))");
}

void PackedDecoder::read(KernelWriter& kernel, const std::string& piece, const std::string& row,
                         const std::string& k) const {
  kernel.line('{');
  locate(kernel, row, k);
  kernel.line(piece, ".codes.read(unit, first);");
  kernel.line("EACH(g, ", width_ / group_, ") {");
  const std::string shift = str("g * ", group_);
  kernel.line("f32 zero = 0, factor = ", name_, "::read_scale({unit}, first + ", shift, "), offset = -",
              name_, "::read_minimum({unit}, first + ", shift, ");");
  if (zero_points_) {
    kernel.line(has_whole_zeros_ ? "zero = " : "offset -= ",
                whole_zero_ ? literal(DType::Float32, *whole_zero_) : parameter(kernel, *zero_points_, shift),
                ';');
  }
  const bool has_offset = format_.has_minimum() || (zero_points_ && !has_whole_zeros_);
  if (scales_)
    kernel.line("const f32 scale = ", parameter(kernel, *scales_, shift), "; factor *= scale;",
                has_offset ? " offset *= scale;" : "");
  // Raised codes leave their zero to the offset.
  if (raised_by_ != 0) kernel.line("offset -= (zero + ", raised_by_, ") * factor;");
  if (biases_) kernel.line("offset += ", parameter(kernel, *biases_, shift), ';');
  kernel.line(piece, ".zero[g] = zero, ", piece, ".factor[g] = factor, ", piece, ".offset[g] = offset;");
  kernel.line("}}");
}

void PackedDecoder::read_exactly(KernelWriter& kernel, const std::string& row, const std::string& k) const {
  locate(kernel, row, k);
  // The intrinsics are never merged into one rounding.
  kernel.line("f32 w[", width_, "]; EACH(v, ", width_, ") w[v] = __fmul_rn(", name_,
              "::read_code({unit}, first + v), ", name_, "::read_scale({unit}, first)) - ", name_,
              "::read_minimum({unit}, first);");
  for (const auto& [function, view] :
       {std::pair{"__fsub_rn", &zero_points_}, {"__fmul_rn", &scales_}, {"__fadd_rn", &biases_}}) {
    if (*view)
      kernel.line("EACH(v, ", width_, ") w[v] = ", function, "(w[v], ", parameter(kernel, **view, "0"), ");");
  }
}

}  // namespace mg::cuda

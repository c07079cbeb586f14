#include "cuda/steps/packed/decoder.h"

#include <algorithm>
#include <array>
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
#include "cuda/steps/packed/decoder.cuh"
    ;
// Smaller groups would spend more registers on their factors than on their codes.
constexpr int64_t kSmallestGroup = 8;
// Makes a table's levels unsigned bytes.
constexpr int kTableExcess = 128;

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

int64_t row_length_of(const Graph& graph, const Node& node) {
  return block_format(node.attrs.text(Attr::Format)).elements_in(graph.shape(node.operand("data")).back());
}

// The last arguments of the kernels' `look_up`. It needs 16 levels that are small integers, with one sign in
// each half, and codes in runs of 16.
std::optional<std::string> byte_tables(const PackedNumbers& code) {
  if (code.levels.size() != 16 || code.low.width != 4 || code.low.run != 16) return std::nullopt;
  const size_t flip = code.levels[7] < 0 ? 8 : 0;
  std::array<uint32_t, 4> words{};
  for (size_t i = 0; i < 16; ++i) {
    const float size = code.levels[i ^ flip] * (i < 8 ? 1.0f : -1.0f);
    if (size < 0 || size >= kTableExcess || size != std::floor(size)) return std::nullopt;
    words[i / 4] |= static_cast<uint32_t>(size) << i % 4 * 8;
  }
  return str(flip, " * 0x11111111u, {", words[0], "u, ", words[1], "u}, {", words[2], "u, ", words[3], "u}");
}

// Whether the kernels' `Field` can read it.
bool is_in_words(const BitField& field) {
  return 8 % field.width == 0 &&
         (field.run == 1 || field.run % 32 == 0 || (field.run == 16 && field.width == 4));
}

}  // namespace

int64_t PackedDecoder::width_for(const Graph& graph, const Node& node) {
  const int64_t length = row_length_of(graph, node);
  const int64_t group = group_of(node);
  // Expanding is bound by its stores, which are best 16 bytes to a thread.
  if (node.op == Op::Dequantize) return std::gcd<int64_t>(group, 8);
  return group >= kSmallestGroup && length % kWholePiece == 0 ? kWholePiece : std::gcd<int64_t>(group, 8);
}

bool PackedDecoder::has_whole_pieces(const Graph& graph, const Node& node) {
  return width_for(graph, node) == kWholePiece && graph.shape(node.operand("x")).back() % kWholePiece == 0 &&
         row_length_of(graph, node) <= kLongestStagedRow;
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
  const std::string codes_type = planner.define_struct(codes_members(alignment));
  const bool has_offset = format_.has_minimum() || biases_ || (zero_points_ && !has_whole_zeros_);
  piece_type_ =
      str("Piece<", codes_type, ", ", width_, ", ", width_ / group_, ", ", has_offset, ", ", raised_by_, '>');
  registers_ += width_ / group_ * (has_offset || raised_by_ != 0 ? 2 : 1);
}

// `read(unit, bits, first)` loads a piece's codes, given the low bits of the unit's address. `expand(w,
// zeros)` gives their values less their groups' zeros.
std::string PackedDecoder::codes_members(int64_t alignment) {
  const PackedNumbers& code = format_.code;
  const std::string read = "void read(const ui8* unit, ui32 bits, ui32 first) { ";
  const std::string expand = str("void expand(f32 (&w)[", width_, "], const f32* zeros) const { ");
  const auto zero_of = [&](const char* element) { return str("zeros[", element, " / ", group_, ']'); };
  const bool is_whole = width_ == kWholePiece;
  if (is_whole && code.width() == 16) {
    registers_ = width_ / 2;
    return str("ui32 words[16]; ", read, "read_words<16>(words, unit, 0); } ", expand,
               "EACH(v, 32) w[v] = up(", code.meaning == Meaning::Float16 ? "f16" : "bf16",
               "{ui16(words[v / 2] >> v % 2 * 16)}) - ", zero_of("v"), "; }");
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
  // A quad's elements lie within one run of 16, unless a table gives them from both in turn.
  const std::optional<std::string> table = group_ == width_ ? byte_tables(code) : std::nullopt;
  has_quads_ = (code.meaning != Meaning::Level || table) && group_ >= 16;
  const std::string plain =
      str("(low.quad<0>(q) | high.quad<", code.low.width, ">(q)) ^ ", sign, " * 0x01010101u");
  const std::string quads =
      str("static constexpr bool kAlternates = ", table.has_value(),
          "; static constexpr int kGroups = ", width_ / group_,
          ", kExcess = ", table ? kTableExcess : sign - code.offset,
          "; static constexpr int element(int q, int byte) { return ", low, "::element(q, byte) ^ ",
          code.flip, "; } ui32 plain_quad(int q) const { return ",
          table ? str("look_up(low.words[q / 2], q % 2, ", *table, ')') : plain, "; } ");
  return str(low, " low; ", field(code.high), " high; ", quads, read,
             "low.read(unit, bits, first), high.read(unit, bits, first); } ", expand,
             "EACH(q, 8) { const ui32 quad = (low.quad<", up, ">(q) | high.quad<", up + code.low.width,
             ">(q)) ^ ", flipped, "; EACH(byte, 4) { const int v = element(q, byte); w[v] = ", value,
             "; } } }");
}

std::vector<PackedDecoder::StagedOperand> PackedDecoder::staged_operands(Stage stage) const {
  std::vector<StagedOperand> operands;
  // Every `per` terms take so many bytes.
  const auto add = [&](const char* name, const View& view, int64_t per, int64_t bytes) {
    const int64_t start = operands.empty() ? 0 : operands.back().end;
    const int64_t items = row_length() / per;
    const bool is_even = stage.terms % per == 0;
    const int64_t wanted = divide_up(stage.terms, per) + !is_even;
    const int64_t alignment = std::gcd(kVectorBytes, (is_even ? std::gcd(items, wanted) : 1) * bytes);
    // An odd number spreads the rows over the banks.
    const int64_t vectors = divide_up(wanted * bytes + kVectorBytes - alignment, kVectorBytes) | 1;
    operands.push_back({&view, name,
                        str("StagedRows<", items * bytes, ", ", per, ", ", bytes, ", ", alignment, ", ",
                            stage.rows, ", ", vectors, ", ", start, ", ", is_constant_, '>'),
                        start + stage.rows * vectors * kVectorBytes, per, bytes, alignment});
  };
  add("codes", data_, span_, format_.bytes_of(span_));
  for (const auto& [name, view] :
       {std::pair{"zero_points", &zero_points_}, {"scales", &scales_}, {"biases", &biases_}}) {
    if (*view && (*view)->rank() > 0) add(name, **view, block_size_, itemsize((*view)->dtype));
  }
  return operands;
}

void PackedDecoder::declare_fetching(KernelWriter& kernel, Stage stage) const {
  const int64_t lanes = kernel.threads / stage.rows;
  if (!is_constant_) kernel.await_inputs();
  std::string aims, fetches;
  for (const StagedOperand& operand : staged_operands(stage)) {
    kernel.line(operand.type, ' ', operand.name, ';');
    aims += str(operand.name, ".aim<", lanes, ">(", kernel.pointer(*operand.view),
                ", columns, first, base, end); ");
    fetches += str(operand.name, ".fetch<", lanes, ">(stage, exists); ");
  }
  kernel.line("const auto aim = [&](U first, ui32 base, ui32 end) { ", aims, "};");
  kernel.line("const int rows_left = kept(right - left - threadIdx.x / ", lanes, ");");
  kernel.line("const auto fetch = [&](ui32 stage, int skipped) { const bool exists = skipped < rows_left; ",
              fetches, "};");
}

PackedDecoder PackedDecoder::in_stage(KernelWriter& kernel, Stage stage, const std::string& row,
                                      const std::string& k, int64_t run) const {
  const std::vector<StagedOperand> operands = staged_operands(stage);
  kernel.line("const ui32 own_row = ", row, ", own_term = ", k, ';');
  for (const StagedOperand& operand : operands)
    kernel.line("const ui32 ", operand.name, "_at = ", operand.name,
                ".locate(first, base, own_row, own_term);");
  PackedDecoder staged = *this;
  const StagedOperand& data = operands[0];
  staged.stage_ = stage;
  staged.run_alignment_ = std::gcd(data.alignment, data.bytes * std::max<int64_t>(run / data.per, 1));
  return staged;
}

std::string PackedDecoder::staged_offset(const View& operand, const std::string& row,
                                         const std::string& k) const {
  const std::vector<StagedOperand> operands = staged_operands(*stage_);
  const std::string& name = std::ranges::find(operands, &operand, &StagedOperand::view)->name;
  return str('(', name, "_at + ", name, ".distance(first, base, own_row, own_term, ", row, ", ", k, "))");
}

std::string PackedDecoder::unit(KernelWriter& kernel, const std::string& row, const std::string& k) const {
  const int64_t bytes = format_.bytes_of(span_);
  const std::string data = str("(const ui8*)", kernel.pointer(data_));
  if (row_length() % span_ != 0)
    return str('(', data, " + (ui64(", row, ") * ", marked_count(row_length()), " + ", k, ") / ", span_,
               " * ", bytes, ')');
  return str('(', data, " + U(", k, ") / ", span_, " * ", bytes, " + ui64(", row, ") * ",
             marked_count(row_bytes()), ')');
}

// Declares `unit`, the low `bits` of its address, and `place` as the piece's place in it.
void PackedDecoder::locate(KernelWriter& kernel, const std::string& row, const std::string& k) const {
  if (stage_) {
    kernel.line("const ui32 at = ", staged_offset(data_, row, k), ';');
    kernel.line("const ui8* const unit = (const ui8*)tile_memory + stage + at;");
    // Written so that the compiler knows them, where it can.
    kernel.line("const ui32 bits = at - codes_at + codes_at / ", run_alignment_, " * ", run_alignment_, ';');
  } else {
    kernel.line("const ui8* const unit = ", unit(kernel, row, k), "; const ui32 bits = ui64(unit);");
  }
  kernel.line("const ui32 place = (", stage_ ? "own_term | " : str(row, " * ", row_length() % span_, " + "),
              k, ") % ", span_, " / ", width_, " * ", width_, ';');
}

std::string PackedDecoder::parameter(KernelWriter& kernel, const View& view, const std::string& row,
                                     const std::string& k) const {
  if (view.rank() == 0) return str("f32(up(*", kernel.pointer(view), "))");
  if (stage_)
    return str("f32(up(*(const ", stored_type(view.dtype), "*)(tile_memory + stage + ",
               staged_offset(view, row, k), ")))");
  return str("f32(up(", kernel.pointer(view), '[', row, " * ", marked_count(row_length() / block_size_),
             " + (", k, ") / ", marked_count(block_size_), "]))");
}

void PackedDecoder::read(KernelWriter& kernel, const std::string& piece, const std::string& row,
                         const std::string& k) const {
  kernel.line('{');
  locate(kernel, row, k);
  kernel.line(piece, ".codes.read(unit, bits, place);");
  kernel.line("EACH(g, ", width_ / group_, ") {");
  const std::string shift = str("g * ", group_), term = str(k, " + ", shift);
  const auto factor = [&](const GroupFactor& parts, const char* name) {
    const std::string function = str(name_, "::read_", name), index = str("place + ", shift);
    const PackedNumbers& numbers = parts.of_group;
    if (!numbers.is_six_bits) return str(function, "({unit}, ", index, ')');
    return str(function, "_of_unit({unit}, 0) * six_bits(unit + ", numbers.low.at, ", (", index, ") / ",
               format_.group, " ^ ", numbers.flip, ')');
  };
  kernel.line("f32 zero = 0, factor = ", factor(format_.scale, "scale"), ", offset = -",
              factor(format_.minimum, "minimum"), ';');
  if (zero_points_) {
    kernel.line(
        has_whole_zeros_ ? "zero = " : "offset -= ",
        whole_zero_ ? literal(DType::Float32, *whole_zero_) : parameter(kernel, *zero_points_, row, term),
        ';');
  }
  const bool has_offset = format_.has_minimum() || (zero_points_ && !has_whole_zeros_);
  if (scales_)
    kernel.line("const f32 scale = ", parameter(kernel, *scales_, row, term), "; factor *= scale;",
                has_offset ? " offset *= scale;" : "");
  if (biases_) kernel.line("offset += ", parameter(kernel, *biases_, row, term), ';');
  kernel.line(piece, ".zero[g] = zero, ", piece, ".factor[g] = factor, ", piece, ".offset[g] = offset;");
  kernel.line("}}");
}

void PackedDecoder::read_exactly(KernelWriter& kernel, const std::string& row, const std::string& k) const {
  locate(kernel, row, k);
  // The intrinsics are never merged into one rounding.
  kernel.line("f32 w[", width_, "]; EACH(v, ", width_, ") w[v] = __fmul_rn(", name_,
              "::read_code({unit}, place + v), ", name_, "::read_scale({unit}, place)) - ", name_,
              "::read_minimum({unit}, place);");
  for (const auto& [function, view] :
       {std::pair{"__fsub_rn", &zero_points_}, {"__fmul_rn", &scales_}, {"__fadd_rn", &biases_}}) {
    if (*view)
      kernel.line("EACH(v, ", width_, ") w[v] = ", function, "(w[v], ", parameter(kernel, **view, row, k),
                  ");");
  }
}

}  // namespace mg::cuda

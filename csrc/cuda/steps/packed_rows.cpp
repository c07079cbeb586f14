#include "cuda/steps/packed_rows.h"

#include <algorithm>

namespace mg::cuda {
namespace {

constexpr const char* kPackedRows =
#include "cuda/steps/packed_rows.cuh"
    ;
constexpr int64_t kWarp = 32;
// In a block, and on a multiprocessor, where they leave each thread 128 registers.
constexpr int64_t kMostWarps = 16;

// A block takes `together` rows of the weight, from `left` on.
KernelWriter begin_kernel(Planner& planner, const PackedProduct& product, int64_t together, int64_t warps) {
  const int64_t columns = product.followers.layout().shape.back();
  planner.include(kPackedRows);
  KernelWriter kernel = planner.kernel();
  kernel.threads = static_cast<int>(warps * kWarp);
  kernel.resident = static_cast<int>(kMostWarps / warps);
  kernel.blocks = divide_up(columns, together);
  kernel.line("const U depth = ", marked_count(product.x.shape[1]), ", columns = ", marked_count(columns),
              ';');
  kernel.line("const U left = U(blockIdx.x) * ", together,
              ", warp = threadIdx.x / 32, lane = threadIdx.x % 32;");
  return kernel;
}

// Adds up `partial[warps][row][together]`, which is in shared memory.
void finish(Planner& planner, KernelWriter& kernel, const PackedProduct& product, int64_t together) {
  kernel.line("__syncthreads();");
  kernel.line("for (U own = threadIdx.x; own < ", marked_count(product.x.shape[0] * together),
              "; own += ", kernel.threads, ") {");
  kernel.line("const U row = own / ", together, ", column = left + own % ", together, ';');
  kernel.line("if (column >= columns) continue;");
  kernel.line("const S places[] = {S(row * columns + column)};");
  kernel.line("f32 values[1][1] = {",
              product.bias ? str("up(", kernel.pointer(*product.bias), "[column])") : "0", "};");
  kernel.line("EACH(other, ", kernel.threads / kWarp, ") values[0][0] += partial[other][row][own % ",
              together, "];");
  product.followers.write(kernel, 1, 1);
  kernel.line('}');
  planner.launch(kernel, "block_linear");
}

// Each thread takes the same piece of all its block's rows of the weight, so it can hold its part of x
// throughout. The rows pass through shared memory a few at a time, well ahead of their turn.
class PlainRowsWriter {
 public:
  PlainRowsWriter(Planner& planner, const PackedProduct& product)
      : planner_(planner),
        product_(product),
        decoder_(product.decoder),
        rows_(product.x.shape[0]),
        depth_(product.x.shape[1]) {
    constexpr int64_t kPieceRegisters = 48, kMostShare = 64;
    const int64_t warps_of_work = divide_up(depth_, decoder_.width() * kWarp);
    rounds_ = divide_up(warps_of_work, kMostWarps);
    warps_ = divide_up(warps_of_work, rounds_);
    // If they can, all the blocks run at once. Where little arithmetic is left, they take half of each
    // multiprocessor, so that the next kernel can start to fetch beside them.
    const bool is_light = has_digits() && decoder_.registers() <= 8;
    const int64_t at_once =
        planner.target.multiprocessors * std::max<int64_t>(kMostWarps / (is_light ? 2 : 1) / warps_, 1);
    const int64_t share = std::min(divide_up(product.followers.layout().shape.back(), at_once), kMostShare);
    const int64_t most_together = rows_ > 1 ? 2 : is_light ? 8 : 4;
    together_ = power_below(std::min({most_together, kPieceRegisters / decoder_.registers(), share}));
    const auto fits = [&] {
      return kStages * decoder_.stage_bytes(together_) + warps_ * rows_ * (share + together_) * 4 <=
             kMostSharedBytes;
    };
    while (decoder_.can_stage() && together_ > 1 && !fits()) together_ /= 2;
    is_staged_ = decoder_.can_stage() && fits();
    turns_ = divide_up(share, together_);
  }

  void launch() {
    KernelWriter kernel = begin_kernel(planner_, product_, turns_ * together_, warps_);
    kernel.line("__shared__ f32 partial[", warps_, "][", rows_, "][", turns_ * together_, "];");
    if (is_staged_) start_fetching(kernel);
    kernel.await_inputs();
    kernel.line("const U start = threadIdx.x * ", decoder_.width(), "; f32 x[", decoder_.width(), "];");
    if (holds_x()) kernel.line("load(x, ", kernel.pointer(product_.x), " + (start < depth ? start : 0));");
    if (has_digits()) kernel.line("const ", decoder_.piece_type(), "::Fixed digits(x);");
    kernel.line("_Pragma(\"unroll 1\") for (int turn = 0; turn < ", turns_, "; ++turn) {");
    kernel.line("const U first = left + turn * ", together_, "; f32 sums[", rows_, "][", together_,
                "] = {};");
    if (is_staged_) {
      kernel.line("await_copies<", kStages - 2, ", false>(); fetch(turn + ", kStages - 1, ");");
      kernel.line("const ui32 stage = stage_of(turn);");
      add_products(kernel, decoder_.in_stage(kernel, together_), "c");
    } else {
      add_products(kernel, decoder_, "min(first + c, columns - 1)");
    }
    const int64_t lanes = kWarp / together_;
    kernel.line("EACH(r, ", rows_, ") { sum_across_warp<", together_, ">(sums[r]);");
    kernel.line("if (lane % ", lanes, " == 0) partial[warp][r][turn * ", together_, " + lane / ", lanes,
                "] = sums[r][0]; }");
    kernel.line('}');
    finish(planner_, kernel, product_, turns_ * together_);
  }

 private:
  static constexpr int64_t kStages = 3;

  bool holds_x() const { return rows_ == 1 && rounds_ == 1 && depth_ % decoder_.width() == 0; }
  bool has_digits() const { return holds_x() && decoder_.takes_digits(); }

  void start_fetching(KernelWriter& kernel) const {
    const int64_t bytes = decoder_.stage_bytes(together_);
    kernel.shared_bytes = static_cast<int>(std::min(kStages, turns_) * bytes);
    kernel.line("const auto stage_of = [](ui32 turn) { return first_tile() + turn % ", kStages, " * ", bytes,
                "; };");
    kernel.line("const auto fetch = [&](int turn) {");
    kernel.line("const U first = left + turn * ", together_, ';');
    kernel.line("const ui32 stage = stage_of(turn), count = min(columns - first, U(", together_, "));");
    kernel.line("if (turn < ", turns_, " && first < columns) {");
    decoder_.fetch_stage(kernel, together_);
    kernel.line("} end_copies(); };");
    kernel.line("EACH(turn, ", kStages - 1, ") fetch(turn);");
  }

  // A row past the weight's last gives a sum that is never stored.
  void add_products(KernelWriter& kernel, const PackedDecoder& decoder, const char* row) const {
    const int64_t width = decoder.width();
    const std::string x = kernel.pointer(product_.x);
    kernel.line(
        rounds_ == 1
            ? "if (const U k = start; k < depth) {"
            : str("_Pragma(\"unroll 1\") for (U k = start; k < depth; k += ", kernel.threads * width, ") {"));
    kernel.line(decoder.piece_type(), " pieces[", together_, "];");
    kernel.line("EACH(c, ", together_, ") { const U row = ", row, ';');
    decoder.read(kernel, "pieces[c]", "row", "k");
    kernel.line('}');
    kernel.line("EACH(r, ", rows_, ") {");
    if (depth_ % width == 0) {
      if (!holds_x()) kernel.line("load(x, ", x, " + r * depth + k);");
      kernel.line("EACH(c, ", together_, ") sums[r][c] += pieces[c].dot(", has_digits() ? "digits" : "x",
                  ");");
    } else {
      // What pads the weight's rows need not be finite.
      kernel.line("EACH(c, ", together_, ") { pieces[c].decode(x);");
      kernel.line("EACH(v, ", width, ") if (k + v < depth) sums[r][c] += x[v] * up(", x,
                  "[r * depth + k + v]); }");
    }
    kernel.line("}}");
  }

  Planner& planner_;
  const PackedProduct& product_;
  const PackedDecoder& decoder_;
  int64_t rows_, depth_;      // of x
  int64_t warps_, rounds_;    // that a row of the weight takes
  int64_t together_, turns_;  // a block takes so many rows of the weight, so many times
  bool is_staged_;
};

}  // namespace

void multiply_plain_rows(Planner& planner, const PackedProduct& product) {
  PlainRowsWriter(planner, product).launch();
}

// The warps of a block share out the terms of 16 or 32 rows of the weight.
void multiply_fragment_rows(Planner& planner, const PackedProduct& product) {
  constexpr int64_t kTerms = 128, kBlocksToFill = 256, kMostPartialSums = 8192;
  const auto& [decoder, x, bias, followers] = product;
  const int64_t columns = followers.layout().shape.back();
  const auto eights = power_above(divide_up(x.shape[0], 8));
  const int64_t tiles = eights > 1 && columns >= 16 * kBlocksToFill && decoder.registers() <= 12 ? 2 : 1;
  const int64_t warps =
      std::min({columns / (16 * tiles) < kBlocksToFill ? kMostWarps : kMostWarps / 2,
                (x.shape[1] + kTerms - 1) / kTerms, kMostPartialSums / (8 * eights * 16 * tiles)});

  KernelWriter kernel = begin_kernel(planner, product, 16 * tiles, warps);
  kernel.await_inputs();
  kernel.line("typedef ", stored_type(x.dtype), " T;");
  kernel.line("f32 sums[", tiles, "][", eights, "][4] = {};");
  kernel.line("_Pragma(\"unroll 1\") for (U start = warp * ", kTerms,
              "; start < depth; start += ", warps * kTerms, ") {");
  kernel.line("const bool exists = ", x.shape[1] % kTerms == 0 ? "true" : "start + lane % 4 * 32 < depth",
              ';');
  kernel.line("const U k = exists ? start + lane % 4 * 32 : 0;");
  kernel.line(decoder.piece_type(), " pieces[", 2 * tiles, "]; ui32 w[", 2 * tiles, "][16], x[16];");
  kernel.line("EACH(c, ", 2 * tiles, ") { const U column = min(left + c * 8 + lane / 4, columns - 1);");
  decoder.read(kernel, "pieces[c]", "column", "k");
  kernel.line('}');
  kernel.line("EACH(c, ", 2 * tiles, ") decode_pairs<T>(pieces[c], exists, w[c]);");
  kernel.line("EACH(e, ", eights, ") { const U row = e * 8 + lane / 4;");
  kernel.line("if (exists && row < ", marked_count(x.shape[0]), ") read_words<16>(x, (const ui8*)(",
              kernel.pointer(x), " + row * depth + k));");
  kernel.line("else EACH(j, 16) x[j] = 0;");
  kernel.line("EACH(t, ", tiles, ") multiply_pieces<T>(sums[t][e], w[2 * t], w[2 * t + 1], x); }");
  kernel.line('}');
  kernel.line("__shared__ f32 partial[", warps, "][", 8 * eights, "][", 16 * tiles + 4, "];");
  kernel.line("EACH(t, ", tiles, ") EACH(e, ", eights, ") EACH(j, 4) ",
              "partial[warp][e * 8 + lane % 4 * 2 + j % 2][t * 16 + j / 2 * 8 + lane / 4] = sums[t][e][j];");
  finish(planner, kernel, product, 16 * tiles);
}

}  // namespace mg::cuda

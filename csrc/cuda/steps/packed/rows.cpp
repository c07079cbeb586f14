// A product of a packed weight with a few rows, in float32 arithmetic.
#include <algorithm>

#include "cuda/steps/packed/products.h"

namespace mg::cuda {
namespace {

constexpr const char* kPackedRows =
#include "cuda/steps/packed/rows.cuh"
    ;
constexpr int64_t kWarp = 32;
// In a block, and on a multiprocessor, where they leave each thread 128 registers.
constexpr int64_t kMostWarps = 16;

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
    // If they can, all the blocks run at once.
    const int64_t at_once = planner.target.multiprocessors * std::max<int64_t>(kMostWarps / warps_, 1);
    const int64_t share = std::min(divide_up(product.columns(), at_once), kMostShare);
    const int64_t most_together = rows_ > 1 ? 2 : 4;
    together_ = power_below(std::min({most_together, kPieceRegisters / decoder_.registers(), share}));
    const auto fits = [&] {
      return kStages * decoder_.bytes_of(stage()) + warps_ * rows_ * (share + together_) * 4 <=
             kMostSharedBytes;
    };
    while (decoder_.can_stage() && together_ > 1 && !fits()) together_ /= 2;
    is_staged_ = decoder_.can_stage() && fits();
    turns_ = divide_up(share, together_);
  }

  void launch() {
    KernelWriter kernel =
        begin_packed_rows(planner_, product_, divide_up(product_.columns(), turns_ * together_), warps_);
    kernel.resident = static_cast<int>(kMostWarps / warps_);
    kernel.line("__shared__ f32 partial[", warps_, "][", rows_, "][", turns_ * together_, "];");
    if (is_staged_) start_fetching(kernel);
    kernel.await_inputs();
    kernel.line("const U start = threadIdx.x * ", decoder_.width(), "; f32 x[", decoder_.width(), "];");
    if (holds_x()) kernel.line("load(x, ", kernel.pointer(product_.x), " + (start < depth ? start : 0));");
    kernel.line("_Pragma(\"unroll 1\") for (int turn = 0; turn < ", turns_, "; ++turn) {");
    kernel.line("const U first = left + turn * ", together_, "; f32 sums[", rows_, "][", together_,
                "] = {};");
    if (is_staged_) {
      kernel.line("await_copies<", kStages - 2, ", false>(); fetch_turn(turn + ", kStages - 1, ");");
      kernel.line("const ui32 stage = stage_of(turn), base = 0;");
    }
    add_products(kernel);
    const int64_t lanes = kWarp / together_;
    kernel.line("EACH(r, ", rows_, ") { sum_across_warp<", together_, ">(sums[r]);");
    kernel.line("if (lane % ", lanes, " == 0) partial[warp][r][turn * ", together_, " + lane / ", lanes,
                "] = sums[r][0]; }");
    kernel.line('}');
    finish_packed_rows(planner_, kernel, product_, turns_ * together_);
  }

 private:
  static constexpr int64_t kStages = 3;

  bool holds_x() const { return rows_ == 1 && rounds_ == 1 && depth_ % decoder_.width() == 0; }
  PackedDecoder::Stage stage() const { return {together_, decoder_.row_length()}; }

  void start_fetching(KernelWriter& kernel) const {
    const int64_t bytes = decoder_.bytes_of(stage());
    kernel.shared_bytes = static_cast<int>(std::min(kStages, turns_) * bytes);
    kernel.line("const auto stage_of = [](ui32 turn) { return turn % ", kStages, " * ", bytes, "; };");
    decoder_.declare_fetching(kernel, stage());
    kernel.line("const auto fetch_turn = [&](int turn) { const U first = left + turn * ", together_, ';');
    kernel.line("if (turn < ", turns_, ") aim(first, 0, depth), fetch(stage_of(turn), first - left);");
    kernel.line("end_copies(); };");
    kernel.line("EACH(turn, ", kStages - 1, ") fetch_turn(turn);");
  }

  // A row past the weight's last gives a sum that is never stored.
  void add_products(KernelWriter& kernel) const {
    const int64_t width = decoder_.width();
    const std::string x = kernel.pointer(product_.x);
    kernel.line(
        rounds_ == 1
            ? "if (const U k = start; k < depth) {"
            : str("_Pragma(\"unroll 1\") for (U k = start; k < depth; k += ", kernel.threads * width, ") {"));
    kernel.line(decoder_.piece_type(), " pieces[", together_, "];");
    const PackedDecoder decoder = is_staged_ ? decoder_.in_stage(kernel, stage(), "0", "k", width) : decoder_;
    kernel.line("EACH(c, ", together_, ") { const U row = ", is_staged_ ? "c" : "min(first + c, columns - 1)",
                ';');
    decoder.read(kernel, "pieces[c]", "row", is_staged_ ? "0" : "k");
    kernel.line('}');
    kernel.line("EACH(r, ", rows_, ") {");
    if (depth_ % width == 0) {
      if (!holds_x()) kernel.line("load(x, ", x, " + r * depth + k);");
      kernel.line("EACH(c, ", together_, ") sums[r][c] += pieces[c].dot(x);");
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

KernelWriter begin_packed_rows(Planner& planner, const PackedProduct& product, int64_t blocks,
                               int64_t warps) {
  const int64_t columns = product.columns();
  planner.include(kPackedRows);
  KernelWriter kernel = planner.kernel();
  kernel.threads = static_cast<int>(warps * kWarp);
  kernel.blocks = blocks;
  kernel.line("const U depth = ", marked_count(product.x.shape[1]), ", columns = ", marked_count(columns),
              ';');
  kernel.line("const auto edge = [&](ui32 block) { return U(ui64(block) * columns / ", marked_count(blocks),
              "); };");
  kernel.line("const U left = edge(blockIdx.x), right = edge(blockIdx.x + 1);");
  kernel.line("const U warp = threadIdx.x / 32, lane = threadIdx.x % 32;");
  return kernel;
}

void finish_packed_rows(Planner& planner, KernelWriter& kernel, const PackedProduct& product, int64_t width) {
  kernel.line("__syncthreads();");
  kernel.line("for (U own = threadIdx.x; own < ", marked_count(product.x.shape[0] * width),
              "; own += ", kernel.threads, ") {");
  kernel.line("const U row = own / ", width, ", column = left + own % ", width, ';');
  kernel.line("if (column >= right) continue;");
  kernel.line("const S places[] = {S(row * columns + column)};");
  kernel.line("f32 values[1][1] = {",
              product.bias ? str("up(", kernel.pointer(*product.bias), "[column])") : "0", "};");
  kernel.line("EACH(other, ", kernel.threads / kWarp, ") values[0][0] += partial[other][row][own % ", width,
              "];");
  product.followers.write(kernel, 1, 1);
  kernel.line('}');
  planner.launch(kernel, "block_linear");
}

}  // namespace mg::cuda

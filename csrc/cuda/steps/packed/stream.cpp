// A product of a packed weight with so few rows that reading the weight is the limit. The weight passes
// through a ring of stages in shared memory, and its codes are multiplied as bytes.
#include <algorithm>

#include "cuda/steps/packed/products.h"

namespace mg::cuda {
namespace {

constexpr const char* kPackedStream =
#include "cuda/steps/packed/stream.cuh"
    ;
// What a warp multiplies at once: rows of the weight, and terms.
constexpr int64_t kTileRows = 16, kWarpTerms = 256;
// On a multiprocessor. They leave half of its registers to the next kernel.
constexpr int64_t kMostWarps = 8;

// A block takes a few tiles of the weight's rows. Its warps share out a *chunk* of the terms, and hold their
// part of x while they go through the tiles. Each *step* takes one chunk of one tile, which is a stage.
//
// Memory would be idle from one kernel's last load until the next has its input. So the next one starts
// beside this one shortly before then, and fills its own ring.
class StreamWriter {
 public:
  StreamWriter(Planner& planner, const PackedProduct& product)
      : planner_(planner), product_(product), rows_(product.x.shape[0]) {
    constexpr int64_t kUsualStageBytes = 20 << 10, kMostStageBytes = 30 << 10, kMostSumBytes = 16 << 10;
    constexpr int64_t kMostTiles = 16, kFewestRows = 8, kPlaneBytes = 320;
    while (warps_ > 1 && stage_bytes() > kMostStageBytes) warps_ /= 2;
    const int64_t work = divide_up(product.x.shape[1], kWarpTerms);
    chunks_ = divide_up(work, warps_);
    warps_ = divide_up(work, chunks_);

    // Every multiprocessor gets as many blocks as the others. One that was left empty would get twice its
    // share of the next kernel's, and end late.
    const int64_t together = std::clamp<int64_t>(kUsualStageBytes / stage_bytes(), 1, kMostWarps / warps_);
    const int64_t wave = together * planner.target.multiprocessors;
    const int64_t tile_sum_bytes = warps_ * rows_ * kTileRows * 4;
    const int64_t most_tiles = std::clamp<int64_t>(kMostSumBytes / together / tile_sum_bytes, 1, kMostTiles);
    blocks_ = std::min(divide_up(product.columns(), wave * most_tiles * kTileRows) * wave,
                       divide_up(product.columns(), kFewestRows));
    tiles_ = divide_up(product.columns(), blocks_ * kTileRows);

    const int64_t planes = warps_ * rows_ * (is_half(product.x.dtype) ? 2 : 3);
    const int64_t ring_bytes = kMostSharedBytes / together - tiles_ * tile_sum_bytes - planes * kPlaneBytes;
    stages_ = std::clamp<int64_t>(ring_bytes / stage_bytes(), 2, steps() + 1);
  }

  void launch() {
    const View& x = product_.x;
    KernelWriter kernel = begin_packed_rows(planner_, product_, blocks_, warps_);
    planner_.include(kPackedStream);
    kernel.admits_next_itself = true;
    kernel.resident = static_cast<int>((rows_ > 2 ? 1 : 2) * kMostWarps / warps_);
    start_fetching(kernel);
    kernel.line("__shared__ f32 partial[", warps_, "][", rows_, "][", width(), "];");
    kernel.line("for (int i = lane; i < ", rows_ * width(), "; i += 32) (&partial[warp][0][0])[i] = 0;");
    // Projections of one input follow each other. The later ones need wait only before they store.
    if (!planner_.is_finished(x)) kernel.await_inputs();
    kernel.line("DigitRows<", stored_type(x.dtype), ", ", product_.decoder.piece_type(), ", ", rows_, ", ",
                warps_, ", ", chunks_ahead(), "> x;");
    kernel.line("const auto fetch_x = [&](int slot, U chunk) { x.fetch(slot, ", kernel.pointer(x),
                ", depth, (chunk * ", warps_, " + warp) * ", kWarpTerms, "); };");
    kernel.line("EACH(slot, ", chunks_ahead(), ") fetch_x(slot, slot);");
    multiply(kernel);
    kernel.await_inputs();
    finish_packed_rows(planner_, kernel, product_, width());
    planner_.make_room();
    planner_.note_finished(x);
  }

 private:
  PackedDecoder::Stage stage() const { return {kTileRows, warps_ * kWarpTerms}; }
  int64_t stage_bytes() const { return product_.decoder.bytes_of(stage()); }
  int64_t steps() const { return chunks_ * tiles_; }
  int64_t width() const { return tiles_ * kTileRows; }
  // Loads return in order, so x must be asked for about as early as the stages that it meets.
  int64_t chunks_ahead() const { return chunks_ > 1 && tiles_ < stages_ - 1 ? 2 : 1; }

  void start_fetching(KernelWriter& kernel) const {
    const int64_t terms = stage().terms;
    kernel.shared_bytes = static_cast<int>(std::min(stages_, steps()) * stage_bytes());
    product_.decoder.declare_fetching(kernel, stage());
    kernel.line("ui32 next_tile = 0, next_base = 0;");
    kernel.line("const auto fetch_next = [&](ui32 stage) { if (next_base < depth) {");
    kernel.line("if (next_tile == 0) aim(left, next_base, min(next_base + ", terms, ", ui32(depth)));");
    kernel.line("fetch(stage, next_tile * ", kTileRows, ");");
    kernel.line("if (++next_tile == ", tiles_, ") next_tile = 0, next_base += ", terms, ';');
    kernel.line("} end_copies(); };");
    kernel.line("_Pragma(\"unroll 1\") for (int step = 0; step < ", stages_, "; ++step) fetch_next(step * ",
                stage_bytes(), ");");
  }

  void multiply(KernelWriter& kernel) const {
    // A kernel takes about so many steps to start.
    constexpr int64_t kLead = 2;
    const int64_t terms = stage().terms;
    kernel.line("const U first = left; ui32 step = 0, stage = 0, spent = 0;");
    kernel.line("_Pragma(\"unroll 1\") for (ui32 round = 0; round < ", chunks_, "; round += ", chunks_ahead(),
                ')');
    kernel.line("EACH(slot, ", chunks_ahead(), ") if (const ui32 chunk = round + slot; chunk < ", chunks_,
                ") {");
    kernel.line("const ui32 base = chunk * ", terms, ';');
    kernel.line("x.take(slot); fetch_x(slot, chunk + ", chunks_ahead(), ");");
    const PackedDecoder decoder =
        product_.decoder.in_stage(kernel, stage(), "lane / 4", "kept(warp * 4 + lane % 4) * 64", 64);
    kernel.line("ui32 to = kept(warp * ", rows_ * width(), " + x.own_row());");
    kernel.line("_Pragma(\"unroll 1\") for (ui32 tile = 0; tile < ", tiles_,
                "; ++tile, ++step, to += ", kTileRows, ") {");
    kernel.line("await_copies<", stages_ - 2, ", false>();");
    kernel.line(decoder.piece_type(), " pieces[2][2]; EACH(j, 2) EACH(half, 2)");
    decoder.read(kernel, "pieces[j][half]", "half * 8", "j * 32");
    kernel.line("if (step > 0) ", steps() > stages_ ? "fetch_next(spent);" : "end_copies();");
    kernel.line("if (step == ", std::max<int64_t>(steps() - stages_ - kLead, 0), ") admit_next_kernel();");
    kernel.line("x.multiply(pieces, ",
                product_.x.shape[1] % terms == 0 ? "64" : "int(depth - base - own_term)",
                ", &partial[0][0][0] + to, ", width(), ");");
    kernel.line("spent = stage, stage = stage == ", (stages_ - 1) * stage_bytes(), " ? 0 : stage + ",
                stage_bytes(), ';');
    kernel.line("}}");
  }

  Planner& planner_;
  const PackedProduct& product_;
  int64_t rows_;  // of x
  int64_t warps_ = kMostWarps;
  int64_t blocks_, chunks_, tiles_, stages_;
};

}  // namespace

// More rows would not fit a thread's registers.
bool can_stream(const PackedProduct& product) {
  return product.decoder.has_quads() && product.x.shape[0] <= (is_half(product.x.dtype) ? 4 : 2);
}

void multiply_streamed_rows(Planner& planner, const PackedProduct& product) {
  StreamWriter(planner, product).launch();
}

}  // namespace mg::cuda

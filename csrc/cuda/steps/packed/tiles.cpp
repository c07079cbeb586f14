// A product of a packed weight with many rows of halves. The weight is the tensor cores' first operand, which
// they take from registers, so it is decoded there and never stored.
#include <algorithm>
#include <numeric>

#include "cuda/steps/packed/products.h"
#include "cuda/steps/tensor_cores.h"

namespace mg::cuda {
namespace {

// A warp takes 16 rows of the weight, a *chunk* of 256 terms at a time. A thread decodes 64 neighbouring
// terms of two rows, and 16 of those meet each of x's four panels.
constexpr PackedDecoder::Stage kWarpStage{16, 256};
// On a multiprocessor, where they leave each thread 128 registers. So many of those can hold sums and pieces.
constexpr int64_t kMostWarps = 16, kMostHeldRegisters = 104;
constexpr int64_t kPanels = kWarpStage.terms / kPanelWidth;

// x and the weight each have a ring in shared memory. A *step* is the time of one place in x's ring.
class PackedTileWriter {
 public:
  PackedTileWriter(Planner& planner, const PackedProduct& product)
      : planner_(planner),
        product_(product),
        rows_(product.x.shape[0]),
        columns_(product.columns()),
        chunks_(divide_up(product.x.shape[1], kWarpStage.terms)),
        warp_bytes_(product.decoder.bytes_of(kWarpStage)),
        warps_(8 * warp_bytes_ <= kMostSharedBytes / 2 && columns_ > 64 ? 8 : 4),
        height_(std::clamp<int64_t>(power_above(rows_), 8, 128)) {
    constexpr int64_t kMostParts = 16;
    while (ring_bytes() > kMostSharedBytes && places_ > 3) --places_;
    while (ring_bytes() > kMostSharedBytes && height_ > 8) height_ /= 2;
    if (ring_bytes() > kMostSharedBytes) places_ = 2;
    // With too few tiles to fill the GPU, several blocks share the terms of each.
    const int64_t wanted = kMostWarps / warps_ * planner.target.multiprocessors / (down() * across());
    share_ = divide_up(chunks_, std::clamp<int64_t>(std::min(wanted, chunks_ / 2), 1, kMostParts));
    parts_ = divide_up(chunks_, share_);
  }

  void launch() {
    const View tiles = arrange_x();
    include_tensor_cores(planner_, product_.x.dtype, height_, false);
    KernelWriter kernel = planner_.kernel();
    kernel.threads = static_cast<int>(32 * warps_);
    kernel.blocks = down() * across() * parts_;
    kernel.shared_bytes = static_cast<int>(std::max(ring_bytes(), height_ * (width() + 4) * 4));
    const bool is_heavy = height_ / 2 + 4 * product_.decoder.registers() > kMostHeldRegisters;
    kernel.resident = static_cast<int>(kMostWarps / (is_heavy ? 2 : 1) / warps_);
    kernel.line("typedef ", stored_type(product_.x.dtype), " T;");
    kernel.line("const U rows = ", marked_count(rows_), ", tiles = ", marked_count(down()),
                ", columns = ", columns_, ", depth = ", product_.x.shape[1], ';');
    // Neighbouring blocks read the same part of the weight, so it comes from memory once.
    kernel.line("const U tile = blockIdx.x % tiles, part = blockIdx.x / tiles % ", parts_,
                ", left = blockIdx.x / tiles / ", parts_, " * ", width(), ';');
    kernel.line("const U right = min(left + ", width(), ", columns);");
    kernel.line("const ui32 begin = part * ", share_, ", count = min(", share_, "u, ", chunks_,
                "u - begin);");
    kernel.line("const ui32 warp = threadIdx.x / 32, lane = threadIdx.x % 32;");
    start_fetching(kernel, tiles);
    multiply(kernel);
    finish(kernel);
  }

 private:
  int64_t width() const { return warps_ * kWarpStage.rows; }
  int64_t down() const { return divide_up(rows_, height_); }
  int64_t across() const { return divide_up(columns_, width()); }
  int64_t step_panels() const { return height_ > 64 ? 1 : 2; }
  int64_t chunk_steps() const { return kPanels / step_panels(); }
  int64_t step_bytes() const { return step_panels() * height_ * kPanelRowBytes; }
  // A chunk is in registers after its first step.
  int64_t weight_places() const { return (places_ - 1) / chunk_steps() + 1; }
  int64_t ring_bytes() const { return places_ * step_bytes() + weight_places() * warps_ * warp_bytes_; }

  // As the panels that shared memory is to hold, padded with zeros, and with the terms in the threads' order.
  View arrange_x() {
    const View tiles =
        planner_.scratch(DType::UInt32, {down(), chunks_ * kPanels, height_, 32}, row_major(4));
    KernelWriter kernel = planner_.kernel();
    kernel.begin_map({tiles.shape, row_major(4), 4});
    kernel.line("const U own = i / 32, panel = own / ", height_, " % ", chunks_ * kPanels,
                ", depth = ", product_.x.shape[1], ';');
    kernel.line("const U row = own / ", height_ * chunks_ * kPanels, " * ", height_, " + own % ", height_,
                ';');
    kernel.line("ui32 pairs[4]; EACH(t, 4) {");
    kernel.line("const U k = panel / 4 * 256 + t * 64 + panel % 4 * 16 + (i / 4 ^ row) % 8 * 2;");
    kernel.line("pairs[t] = row < ", marked_count(rows_), " && k < depth ? *(const ui32*)(",
                kernel.pointer(product_.x), " + row * depth + k) : 0; }");
    kernel.line("store(", kernel.pointer(tiles), " + i, pairs);");
    planner_.launch(kernel, "arrange");
    return tiles;
  }

  std::string weight_place(const std::string& chunk) const {
    return str(places_ * step_bytes(), " + ", chunk, " % ", weight_places(), " * ", warps_ * warp_bytes_);
  }

  void start_fetching(KernelWriter& kernel, const View& tiles) const {
    product_.decoder.declare_fetching(kernel, kWarpStage);
    kernel.line("const auto fetch_weight = [&](ui32 chunk) { if (chunk >= count) return;");
    kernel.line("const ui32 base = (begin + chunk) * 256; aim(left, base, min(base + 256, ui32(depth)));");
    kernel.line("EACH(w, ", warps_, ") fetch(", weight_place("chunk"), " + w * ", warp_bytes_,
                ", w * 16); };");
    kernel.line("_Pragma(\"unroll 1\") for (int chunk = 0; chunk < ", divide_up(places_ - 1, chunk_steps()),
                "; ++chunk) fetch_weight(chunk);");
    kernel.await_inputs();
    kernel.line("const char* next_x = (const char*)", kernel.pointer(tiles), " + (ui64(tile) * ", chunks_,
                " + begin) * ", chunk_steps() * step_bytes(), " + threadIdx.x * 16;");
    kernel.line("const auto advance = [](ui32& place) { place = place == ", (places_ - 1) * step_bytes(),
                " ? 0 : place + ", step_bytes(), "; };");
    kernel.line("ui32 filling = 0, reading = 0;");
    kernel.line(
        "const auto fetch_x = [&](ui32 step) { const ui32 to = first_tile() + filling + threadIdx.x * 16;");
    const int64_t pass = kernel.threads * kVectorBytes;
    kernel.line("if (step < count * ", chunk_steps(),
                step_bytes() < pass ? str(" && threadIdx.x < ", step_bytes() / 16) : "", ") EACH(i, ",
                divide_up(step_bytes(), pass), ") copy_async<16>(to + i * ", pass, ", next_x + i * ", pass,
                ", true);");
    kernel.line("next_x += ", step_bytes(), "; advance(filling); end_copies(); };");
    kernel.line("EACH(step, ", places_ - 1, ") fetch_x(step);");
  }

  // A panel's part of the weight is decoded while the tensor cores work on the panel before.
  void multiply(KernelWriter& kernel) const {
    kernel.line("f32 sums[", height_ / 8, "][4] = {};");
    kernel.line("_Pragma(\"unroll 1\") for (ui32 chunk = 0; chunk < count; ++chunk) {");
    kernel.line("const U first = left + warp * 16;");
    kernel.line("const ui32 base = (begin + chunk) * 256, stage = ", weight_place("chunk"), " + warp * ",
                warp_bytes_, ';');
    const PackedDecoder decoder =
        product_.decoder.in_stage(kernel, kWarpStage, "lane / 4", "lane % 4 * 64", 64);
    kernel.line(decoder.piece_type(), " pieces[2][2];");
    kernel.line("EACH(panel, 4) {");
    kernel.line("const ui32 step = chunk * ", chunk_steps(), " + panel / ", step_panels(), ';');
    kernel.line("const bool exists = ",
                product_.x.shape[1] % kWarpStage.terms == 0 ? "true" : "base + own_term + panel * 16 < depth",
                ';');
    kernel.line("ui32 pairs[4][4];");
    kernel.line("if (panel > 0) decode_fragments<T>(pieces[panel / 2], panel % 2 * 16, exists, pairs);");
    kernel.line("await_products(sums);");
    kernel.line("if (panel % ", step_panels(), " == 0) { await_copies<", places_ - 2, ">();");
    kernel.line("if ((panel / ", step_panels(), " + ", places_ - 1, ") % ", chunk_steps(),
                " == 0) fetch_weight((step + ", places_ - 1, ") / ", chunk_steps(), ");");
    kernel.line("fetch_x(step + ", places_ - 1, "); }");
    kernel.line("if (panel == 0) { EACH(j, 2) EACH(half, 2)");
    decoder.read(kernel, "pieces[j][half]", "half * 8", "j * 32");
    kernel.line("decode_fragments<T>(pieces[0], 0, exists, pairs); }");
    kernel.line("const ui32 x = first_tile() + reading + panel % ", step_panels(), " * ",
                height_ * kPanelRowBytes, ';');
    kernel.line(
        "begin_products(sums); EACH(k, 4) multiply<T, false, 0>(sums, pairs[k], x + k * 32); "
        "end_products();");
    kernel.line("if ((panel + 1) % ", step_panels(), " == 0) advance(reading);");
    kernel.line("}} await_products(sums);");
  }

  // The sums have a row for each of the weight's, and are turned in shared memory.
  void finish(KernelWriter& kernel) const {
    const int64_t vector = std::gcd<int64_t>(columns_, 4), per_row = width() / vector;
    kernel.line("const auto turned = (f32(*)[", width() + 4, "])tile_memory; __syncthreads();");
    kernel.line("EACH(n, ", height_ / 8, ") EACH(e, 4) ",
                "turned[n * 8 + lane % 4 * 2 + e % 2][warp * 16 + e / 2 * 8 + lane / 4] = sums[n][e];");
    kernel.line("__syncthreads();");
    kernel.line("_Pragma(\"unroll 2\") for (ui32 own = threadIdx.x; own < ", height_ * per_row,
                "; own += ", kernel.threads, ") {");
    kernel.line("const U row = tile * ", height_, " + own / ", per_row, ", column = left + own % ", per_row,
                " * ", vector, ';');
    kernel.line("if (row >= rows || column >= columns) continue;");
    kernel.line("f32 values[1][", vector, "]; load(values[0], &turned[own / ", per_row, "][column - left]);");
    if (product_.bias)
      kernel.line("if (part == 0) EACH(v, ", vector, ") values[0][v] += up(", kernel.pointer(*product_.bias),
                  "[column + v]);");
    if (parts_ == 1) {
      kernel.line("const S places[] = {S(row * columns + column)};");
      product_.followers.write(kernel, 1, vector);
      kernel.line('}');
      return planner_.launch(kernel, "block_linear");
    }
    const View partial = planner_.scratch(DType::Float32, {parts_, rows_ * columns_}, {0, 1});
    kernel.line("store(", kernel.pointer(partial),
                " + (part * rows + row) * columns + column, values[0]); }");
    planner_.launch(kernel, "block_linear");
    product_.followers.apply_to_sum(partial, vector);
  }

  Planner& planner_;
  const PackedProduct& product_;
  int64_t rows_, columns_, chunks_;
  int64_t warp_bytes_, warps_;
  int64_t height_;      // a block's rows of x
  int64_t places_ = 6;  // in x's ring
  int64_t share_, parts_;
};

}  // namespace

void multiply_packed_tiles(Planner& planner, const PackedProduct& product) {
  PackedTileWriter(planner, product).launch();
}

}  // namespace mg::cuda

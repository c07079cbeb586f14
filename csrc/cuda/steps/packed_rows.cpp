#include "cuda/steps/packed_rows.h"

#include <algorithm>
#include <bit>

#include "cuda/steps/tensor_cores.h"

namespace mg::cuda {
namespace {

constexpr const char* kPackedRows =
#include "cuda/steps/packed_rows.cuh"
    ;
constexpr int64_t kWarp = 32;
// How far ahead of the running blocks the weight is brought into the L2 cache.
constexpr int64_t kBytesAhead = int64_t{8} << 20;

int64_t knob(const char* name, int64_t usual) { const char* text = std::getenv(name); return text ? std::atoi(text) : usual; }  // DEBUG

// A block takes `together` rows of the weight, from `left` on. It asks the cache for those of a later block, so
// that memory stays busy while blocks compute, and even before the kernel ahead of this one has ended.
KernelWriter begin_kernel(Planner& planner, const PackedProduct& product, int64_t together, int64_t warps) {
  const PackedDecoder& decoder = product.decoder;
  const int64_t columns = product.followers.layout().shape.back();
  include_tiles(planner);
  planner.include(kPackedRows);
  KernelWriter kernel = planner.kernel();
  kernel.threads = static_cast<int>(warps * kWarp);
  kernel.blocks = (columns + together - 1) / together;
  kernel.line("const U depth = ", marked_count(product.x.shape[1]), ", columns = ", marked_count(columns), ';');
  kernel.line("const U left = U(blockIdx.x) * ", together, ", warp = threadIdx.x / 32, lane = threadIdx.x % 32;");
  if (!decoder.is_constant()) kernel.await_inputs();
  if (knob("AHEAD", 8) == 0) return kernel;  // DEBUG
  const std::string ahead = marked_count(std::max<int64_t>(kBytesAhead / 8 * knob("AHEAD", 8) / (together * decoder.row_bytes()), 1) * together);
  kernel.line("if (threadIdx.x == 0) for (U row = left < ", ahead, " ? left : left + ", ahead, "; row <= left + ", ahead,
              " && row < columns; row += ", ahead, ") {");
  decoder.prefetch_rows(kernel, "row", str("min(columns - row, U(", together, "))"));
  kernel.line('}');
  return kernel;
}

// Adds up `partial[warps][row][together]`, which is in shared memory.
void finish(Planner& planner, KernelWriter& kernel, const PackedProduct& product, int64_t together) {
  kernel.line("__syncthreads();");
  kernel.line("for (U own = threadIdx.x; own < ", marked_count(product.x.shape[0] * together), "; own += ", kernel.threads, ") {");
  kernel.line("const U row = own / ", together, ", column = left + own % ", together, ';');
  kernel.line("if (column >= columns) continue;");
  kernel.line("const S places[] = {S(row * columns + column)};");
  kernel.line("f32 values[1][1] = {", product.bias ? str("up(", kernel.pointer(*product.bias), "[column])") : "0", "};");
  kernel.line("EACH(other, ", kernel.threads / kWarp, ") values[0][0] += partial[other][row][own % ", together, "];");
  product.followers.write(kernel, 1, 1);
  kernel.line('}');
  planner.launch(kernel, "block_linear");
}

}  // namespace

// Each thread takes the same piece of several rows of the weight, so it reads its part of x once for them all.
void multiply_plain_rows(Planner& planner, const PackedProduct& product) {
  constexpr int64_t kMostWarps = 8, kPieceRegisters = 48, kWarpsToFill = 2048;
  const auto& [decoder, x, bias, followers] = product;
  const int64_t rows = x.shape[0];
  const int64_t depth = x.shape[1];
  const int64_t columns = followers.layout().shape.back();
  const int64_t width = decoder.width();
  const int64_t warps_of_work = (depth + width * kWarp - 1) / (width * kWarp);
  const int64_t rounds = (warps_of_work + knob("WARPS", kMostWarps) - 1) / knob("WARPS", kMostWarps);
  const int64_t warps = (warps_of_work + rounds - 1) / rounds;
  const int64_t most = std::min({rows > 1 ? 2 : int64_t{8}, kPieceRegisters / decoder.registers(), columns * warps / kWarpsToFill});
  const auto together = knob("TOGETHER", static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(most, 1)))));

  KernelWriter kernel = begin_kernel(planner, product, together, warps);
  kernel.resident = static_cast<int>(knob("THREADS", 512) / kernel.threads);
  kernel.line(decoder.piece_type(), " pieces[", together, "];");
  kernel.line("const auto read_pieces = [&](U k) { EACH(c, ", together, ") {");
  kernel.line("const U column = ", columns % together == 0 ? "left + c" : "left + c < columns ? left + c : left", ';');
  decoder.read(kernel, "pieces[c]", "column", "k");
  kernel.line("}};");
  kernel.line("U k = threadIdx.x * ", width, ';');
  kernel.line("read_pieces(k < depth ? k : 0);");
  kernel.await_inputs();
  kernel.line("f32 sums[", rows, "][", together, "] = {};");
  kernel.line("_Pragma(\"unroll 1\") while (k < depth) {");
  kernel.line("EACH(r, ", rows, ") {");
  kernel.line("f32 x[", width, "];");
  if (depth % width == 0) {
    kernel.line("load(x, ", kernel.pointer(x), " + r * depth + k);");
    kernel.line("EACH(c, ", together, ") sums[r][c] += pieces[c].dot(x);");
  } else {
    // What pads the weight's rows need not be finite.
    kernel.line("EACH(c, ", together, ") { pieces[c].decode(x); EACH(v, ", width, ") if (k + v < depth) sums[r][c] += x[v] * up(",
                kernel.pointer(x), "[r * depth + k + v]); }");
  }
  kernel.line('}');
  kernel.line(rounds == 1 ? "break;" : str("if ((k += ", kernel.threads * width, ") < depth) read_pieces(k);"));
  kernel.line('}');
  kernel.line("__shared__ f32 partial[", warps, "][", rows, "][", together, "];");
  kernel.line("EACH(r, ", rows, ") { sum_across_warp<", together, ">(sums[r]);");
  kernel.line("if (lane % ", kWarp / together, " == 0) partial[warp][r][lane / ", kWarp / together, "] = sums[r][0]; }");
  finish(planner, kernel, product, together);
}

// The warps of a block share out the terms of 16 or 32 rows of the weight.
void multiply_fragment_rows(Planner& planner, const PackedProduct& product) {
  constexpr int64_t kTerms = 128, kBlocksToFill = 256, kMostPartialSums = 8192;
  const auto& [decoder, x, bias, followers] = product;
  const int64_t columns = followers.layout().shape.back();
  const auto eights = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(x.shape[0] + 7) / 8));
  const int64_t tiles = knob("TILES", eights > 1 && columns >= 16 * kBlocksToFill && decoder.registers() <= 12 ? 2 : 1);
  const int64_t warps = std::min({columns / (16 * tiles) < kBlocksToFill ? 16 : int64_t{8}, (x.shape[1] + kTerms - 1) / kTerms,
                                  kMostPartialSums / (8 * eights * 16 * tiles)});

  KernelWriter kernel = begin_kernel(planner, product, 16 * tiles, warps);
  kernel.resident = static_cast<int>(std::max<int64_t>(knob("THREADS", 512) / kernel.threads, 1));
  kernel.await_inputs();
  kernel.line("typedef ", stored_type(x.dtype), " T;");
  kernel.line("f32 sums[", tiles, "][", eights, "][4] = {};");
  kernel.line("_Pragma(\"unroll 1\") for (U start = warp * ", kTerms, "; start < depth; start += ", warps * kTerms, ") {");
  kernel.line("const bool exists = ", x.shape[1] % kTerms == 0 ? "true" : "start + lane % 4 * 32 < depth", ';');
  kernel.line("const U k = exists ? start + lane % 4 * 32 : 0;");
  kernel.line(decoder.piece_type(), " pieces[", 2 * tiles, "]; ui32 w[", 2 * tiles, "][16], x[16];");
  kernel.line("EACH(c, ", 2 * tiles, ") { const U column = min(left + c * 8 + lane / 4, columns - 1);");
  decoder.read(kernel, "pieces[c]", "column", "k");
  kernel.line('}');
  kernel.line("EACH(c, ", 2 * tiles, ") decode_pairs<T>(pieces[c], exists, w[c]);");
  kernel.line("EACH(e, ", eights, ") { const U row = e * 8 + lane / 4;");
  kernel.line("if (exists && row < ", marked_count(x.shape[0]), ") read_words<16>(x, (const ui8*)(", kernel.pointer(x), " + row * depth + k));");
  kernel.line("else EACH(j, 16) x[j] = 0;");
  kernel.line("EACH(t, ", tiles, ") multiply_pieces<T>(sums[t][e], w[2 * t], w[2 * t + 1], x); }");
  kernel.line('}');
  kernel.line("__shared__ f32 partial[", warps, "][", 8 * eights, "][", 16 * tiles + 4, "];");
  kernel.line("EACH(t, ", tiles, ") EACH(e, ", eights, ") EACH(j, 4) ",
              "partial[warp][e * 8 + lane % 4 * 2 + j % 2][t * 16 + j / 2 * 8 + lane / 4] = sums[t][e][j];");
  finish(planner, kernel, product, 16 * tiles);
}

}  // namespace mg::cuda

// Two-dimensional convolutions with many narrow groups, as in ResNeXt and RegNet.
#include <algorithm>

#include "cuda/steps/tensor_cores.h"
#include "cuda/steps/tiled_product.h"

namespace mg::cuda {
namespace {

constexpr const char* kNarrowGroups =
#include "cuda/steps/narrow_groups.cuh"
    ;
constexpr int64_t kMostTaps = 9, kMostStride = 2, kResident = 4;
// A block goes on to further tiles with the weights that it holds, so a few hundred are enough.
constexpr int64_t kMostBlocks = 1056;

}  // namespace

bool has_narrow_groups(const TiledProduct& product) {
  const int64_t channels = product.x.shape.back();
  const int64_t group = channels / product.groups;
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.dilation == 1 && axis.stride <= kMostStride && axis.pad <= axis.taps;
  };
  return can_tile(product) && product.axes.size() == 2 && product.columns == channels &&
         channels % kPanelWidth == 0 && (group == 4 || group == 8 || group == 16) && product.x.is_dense() &&
         product.x.ref.offset % kVectorBytes == 0 &&
         product.axes[0].taps * product.axes[1].taps <= kMostTaps &&
         std::all_of(product.axes.begin(), product.axes.end(), is_plain);
}

void convolve_narrow_groups(Planner& planner, const TiledProduct& product, const Followers& followers) {
  const View& x = product.x;
  const WindowAxis& down = product.axes[0];
  const WindowAxis& along = product.axes[1];
  const int64_t group = product.columns / product.groups;
  const int64_t slabs = product.columns / kPanelWidth;
  // Tiles of even size. They are lower where the patch is large, or the tiles would be few.
  const auto even_share = [](int64_t extent, int64_t most) {
    return divide_up(extent, divide_up(extent, most));
  };
  const bool is_small = x.shape[0] * down.places * along.places * slabs < 128 * 256;
  const int64_t high = even_share(down.places, is_small ? 2 : down.stride * along.stride > 1 ? 4 : 8);
  const int64_t wide = even_share(along.places, 16);
  const int64_t patch = ((high - 1) * down.stride + down.taps) * ((wide - 1) * along.stride + along.taps);
  const int64_t rows = divide_up(down.places, high);
  const int64_t columns = divide_up(along.places, wide);
  const int64_t tiles = x.shape[0] * rows * columns;
  const int64_t teams = even_share(tiles, std::max<int64_t>(kMostBlocks / slabs, 1));

  include_tiles(planner);
  planner.include(kNarrowGroups);
  KernelWriter kernel = planner.kernel();
  kernel.threads = 128;
  kernel.resident = kResident;
  kernel.shared_bytes =
      static_cast<int>((divide_up(patch, 8) * 8 + divide_up(high * wide, 16) * 16) * kPanelRowBytes);
  kernel.blocks = teams * slabs;
  kernel.line("NarrowGroups<", stored_type(x.dtype), ", ", group, ", ", down.taps, ", ", along.taps, ", ",
              down.stride, ", ", along.stride, ", ", high, ", ", wide, "> groups;");
  kernel.line("const U channel = blockIdx.x % ", slabs, " * ", kPanelWidth, ", rows = ", marked_count(rows),
              ", columns = ", marked_count(columns), ';');
  if (!planner.is_constant(product.weight)) kernel.await_inputs();
  kernel.line("groups.read_weights(", kernel.pointer(product.weight), " + channel * ",
              down.taps * along.taps * group, ");");
  kernel.await_inputs();
  if (product.bias) kernel.line("groups.read_bias(", kernel.pointer(*product.bias), " + channel);");
  kernel.line("for (U tile = blockIdx.x / ", slabs, "; tile < ", marked_count(tiles),
              "; tile += ", marked_count(teams), ") {");
  kernel.line("const S sample = tile / columns / rows, top = tile / columns % rows * ", high,
              ", left = tile % columns * ", wide, ';');
  kernel.line("groups.fetch(", kernel.pointer(x), " + sample * ", marked_offset(x.stride(0)),
              " + channel, top * ", down.stride, " - ", down.pad, ", left * ", along.stride, " - ", along.pad,
              ", ", marked_count(x.shape[1]), ", ", marked_count(x.shape[2]), ", ",
              marked_offset(x.stride(1)), ", ", product.columns, ");");
  kernel.line("await_copies<0, false>(); groups.convolve(); __syncthreads();");
  kernel.line("groups.drain<2>([&](S y, S x) -> S {");
  kernel.line("const S high = ", marked_offset(down.places), ", wide = ", marked_offset(along.places), ';');
  kernel.line("return top + y < high && left + x < wide ? ((sample * high + top + y) * wide + left + x) * ",
              product.columns, " + S(channel) : -1;");
  kernel.line("}, [&](const auto& places, const auto& values) {");
  followers.write(kernel, 2, 8, true);
  kernel.line("}); }");
  planner.launch(kernel, "grouped_convolution");
}

}  // namespace mg::cuda

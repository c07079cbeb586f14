#include "cuda/steps/tiled_product.h"

#include <algorithm>
#include <numeric>

#include "cuda/steps/tensor_cores.h"

namespace mg::cuda {
namespace {

constexpr const char* kTiling =
#include "cuda/steps/tiled_product.cuh"
    ;
// About as many as a large GPU has multiprocessors.
constexpr int64_t kBlocksToFill = 128;
// A weight up to this size stays in the L2 cache while the rows stream past.
constexpr int64_t kCachedWeightBytes = int64_t{16} << 20;

struct TileShape {
  int64_t rows, columns, stages;
  int64_t parts = 1;  // among which the terms are shared out
};

// For each group.
struct ProductSizes {
  int64_t rows, columns, channels, depth, phases = 1;

  explicit ProductSizes(const TiledProduct& product)
      : rows(product.x.shape[0]),
        columns(product.columns / product.groups),
        channels(product.x.shape.back() / product.groups),
        depth(channels) {
    for (const WindowAxis& axis : product.axes) {
      rows *= axis.places;
      depth *= axis.taps;
      phases *= axis.phases;
    }
  }
};

bool is_across(const TiledProduct& product) { return product.weight.stride(1) != 1; }

// The most halves, up to 8, that every row of the view is aligned to.
int64_t alignment_of(const View& view, size_t dense_axis) {
  if (view.stride(dense_axis) != 1) return 1;
  int64_t alignment = std::gcd<int64_t>(std::gcd<int64_t>(8, view.ref.offset / 2), view.shape[dense_axis]);
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    if (axis != dense_axis && view.shape[axis] > 1) alignment = std::gcd(alignment, view.stride(axis));
  }
  return alignment;
}

int64_t piece_of(const TiledProduct& product) {
  const int64_t piece =
      std::gcd(alignment_of(product.x, product.x.rank() - 1), ProductSizes(product).channels);
  if (is_across(product)) return alignment_of(product.weight, 0) == 8 && product.groups == 1 ? piece : 1;
  return std::gcd(piece, alignment_of(product.weight, 1));
}

TileShape shape_for(const TiledProduct& product) {
  const ProductSizes sizes(product);
  const auto columns_up_to = [&](int64_t most) {
    return divide_up(divide_up(sizes.columns, divide_up(sizes.columns, most)), 8) * 8;
  };
  const auto blocks = [&](int64_t rows, int64_t columns) {
    return divide_up(sizes.rows, rows) * divide_up(sizes.columns, columns) * product.groups;
  };
  // With too few tiles to fill the GPU, several blocks share the terms of each.
  const auto shared_out = [&](TileShape shape, int64_t wanted) {
    if (product.groups > 1 || sizes.phases > 1 || sizes.columns % 4 != 0) return shape;
    const int64_t most =
        std::min(wanted / blocks(shape.rows, shape.columns), sizes.depth / (4 * kPanelWidth));
    shape.parts = power_below(std::min<int64_t>(most, 16));
    return shape;
  };
  const int64_t wide = columns_up_to(128);
  const int64_t narrow = columns_up_to(64);
  if (blocks(64, wide) >= kBlocksToFill) {
    // Lower tiles even out a last wave, and more of them hide the latency of a short product.
    const bool is_low =
        wide > 32 && (blocks(128, wide) < 2 * kBlocksToFill || sizes.depth <= 2 * kPanelWidth);
    return {is_low ? 64 : 128, wide, 3};
  }
  if (sizes.depth >= 16 * kPanelWidth) return shared_out({64, narrow, 4}, 2 * kBlocksToFill);
  return blocks(64, narrow) >= kBlocksToFill / 2 ? TileShape{64, narrow, 4}
                                                 : TileShape{64, columns_up_to(32), 6};
}

// Writes the kernel for one shape of tile.
class TileWriter {
 public:
  TileWriter(Planner& planner, const TiledProduct& product, const TileShape& shape)
      : planner_(planner), product_(product), shape_(shape), sizes_(product), kernel_(planner.kernel()) {}

  void launch(const Followers& followers, const char* role) {
    declare_tiling();
    find_tile();
    kernel_.await_inputs();
    find_pixels();
    start_sums();
    kernel_.line("Tiles::sum(sums, first, end, [&](int tile, ui32 x_tile, ui32 weight_tile) {");
    fetch_x();
    fetch_weight();
    kernel_.line("});");
    if (shape_.parts > 1) return finish_in_parts(followers, role);
    finish(followers);
    planner_.launch(kernel_, role);
  }

 private:
  void declare_tiling() {
    const bool across = is_across(product_);
    include_tensor_cores(planner_, product_.x.dtype, shape_.columns, across);
    planner_.include(kTiling);
    // A short product is fetched all at once.
    const int64_t tiles = divide_up(divide_up(sizes_.depth, kPanelWidth), shape_.parts);
    const int64_t stages = tiles <= shape_.stages ? tiles + 1 : shape_.stages;
    const int64_t weight_rows =
        across ? divide_up(shape_.columns, kPanelWidth) * kPanelWidth : shape_.columns;
    kernel_.threads = static_cast<int>(2 * shape_.rows);
    kernel_.shared_bytes =
        static_cast<int>(std::max(std::min(tiles, stages) * (shape_.rows + weight_rows) * kPanelRowBytes,
                                  shape_.rows * (shape_.columns | 8) * 2));
    kernel_.resident = (shape_.columns > 64 ? 512 : 768) / kernel_.threads;
    kernel_.line("typedef ", stored_type(product_.x.dtype), " T;");
    kernel_.line("typedef Tiling<T, ", shape_.rows, ", ", shape_.columns, ", ", stages, ", ",
                 std::min<int64_t>(4, divide_up(sizes_.depth, 16)), ", ", piece_of(product_), ", ", across,
                 "> Tiles;");
    kernel_.line("const U rows = ", marked_count(sizes_.rows), ", columns = ", sizes_.columns,
                 ", depth = ", sizes_.depth, ';');
  }

  void find_tile() {
    const int64_t down = divide_up(sizes_.rows, shape_.rows);
    const int64_t across = divide_up(sizes_.columns, shape_.columns);
    const int64_t wide = across * product_.groups;
    const int64_t tiles = divide_up(sizes_.depth, kPanelWidth);
    const int64_t share = divide_up(tiles, shape_.parts);
    kernel_.blocks = down * wide * shape_.parts;
    kernel_.line("const U part = blockIdx.x % ", shape_.parts, ", block = blockIdx.x / ", shape_.parts, ';');
    if (product_.columns * sizes_.depth * 2 <= kCachedWeightBytes) {
      kernel_.line("const U top = block / ", wide, " * ", shape_.rows, ", strip = block % ", wide, ';');
    } else {
      kernel_.line("const U top = block % ", marked_count(down), " * ", shape_.rows, ", strip = block / ",
                   marked_count(down), ';');
    }
    kernel_.line("const U group = ", product_.groups > 1 ? str("strip / ", across) : "0", ", left = strip % ",
                 across, " * ", shape_.columns, ';');
    kernel_.line("const int first = part * ", share, ", end = min(first + ", share, ", ", tiles, ");");
  }

  // Splits `rest` into a coordinate for each axis, and leaves the sample's number in it.
  void split_row() {
    for (size_t i = product_.axes.size(); i-- > 0;) {
      const std::string places = marked_count(product_.axes[i].places);
      kernel_.line("const S place", i, " = rest % ", places, "; rest /= ", places, ';');
    }
  }

  void find_pixels() {
    kernel_.line("Pixel pixels[Tiles::kPasses];");
    kernel_.line("EACH(pass, Tiles::kPasses) {");
    kernel_.line("U rest = top + Tiles::row(pass); rest = rest < rows ? rest : rows - 1;");
    split_row();
    kernel_.line("pixels[pass].offset = S(rest) * ", marked_offset(product_.x.stride(0)), " + group * ",
                 sizes_.channels, ';');
    for (size_t i = 0; i < product_.axes.size(); ++i) {
      const WindowAxis& axis = product_.axes[i];
      kernel_.line("pixels[pass].offset += (pixels[pass].at[", i, "] = place", i, " * ", axis.stride, " - ",
                   axis.pad, ") * ", marked_offset(product_.x.stride(1 + i)), ';');
    }
    kernel_.line('}');
  }

  void start_sums() {
    kernel_.line("Tiles::Sums sums = {};");
    if (!product_.bias) return;
    const int64_t channels = sizes_.columns / sizes_.phases;
    const std::string wrap = sizes_.phases > 1 ? str(" % ", channels) : "";
    kernel_.line("const auto bias_at = [&](U column) { return up(", kernel_.pointer(*product_.bias),
                 "[S(group * columns + (column < columns ? column : 0)", wrap, ") * ",
                 product_.bias->stride(0), "]); };");
    kernel_.line("if (part == 0) Tiles::each_pair(sums, [&](int, int column, f32& a, f32& b) {");
    kernel_.line("a = bias_at(left + column), b = bias_at(left + column + 1); });");
  }

  void fetch_x() {
    const bool overlaps = std::any_of(product_.axes.begin(), product_.axes.end(),
                                      [](const WindowAxis& axis) { return axis.taps > axis.stride; });
    kernel_.line("const U k = tile * ", kPanelWidth, " + Tiles::term();");
    kernel_.line("const bool is_term = ", sizes_.depth % kPanelWidth == 0 ? "true" : "k < depth", ';');
    kernel_.line("U tap = k / ", sizes_.channels, "; Pixel move{S(",
                 sizes_.depth == sizes_.channels ? "k" : str("k % ", sizes_.channels), ")};");
    std::string inside = "is_term";
    for (size_t i = product_.axes.size(); i-- > 0;) {
      const WindowAxis& axis = product_.axes[i];
      kernel_.line("move.offset += (move.at[", i, "] = S(tap % ", axis.taps, ") * ", axis.dilation, ") * ",
                   marked_offset(product_.x.stride(1 + i)), "; tap /= ", axis.taps, ';');
      inside += str(" & (U(pixels[pass].at[", i, "] + move.at[", i, "]) < ",
                    marked_count(product_.x.shape[1 + i]), ')');
    }
    kernel_.line("Tiles::fetch_rows<", shape_.rows, ", ", overlaps, ">(x_tile, ", kernel_.pointer(product_.x),
                 ", [&](int pass, S& offset) {");
    kernel_.line("offset = pixels[pass].offset + move.offset;");
    kernel_.line("return ", inside, "; });");
  }

  void fetch_weight() {
    const View& weight = product_.weight;
    if (is_across(product_)) {
      kernel_.line("Tiles::fetch_across(weight_tile, ", kernel_.pointer(weight), " + S(tile) * ",
                   kPanelWidth * weight.stride(1), " + left, ", weight.stride(1), ", depth - tile * ",
                   kPanelWidth, ", columns - left);");
      return;
    }
    kernel_.line("Tiles::fetch_rows<", shape_.columns, ", false>(weight_tile, ", kernel_.pointer(weight),
                 ", [&](int pass, S& offset) {");
    kernel_.line("const U column = left + Tiles::row(pass);");
    kernel_.line("offset = S(group * columns + column) * ", weight.stride(0), " + k;");
    kernel_.line("return is_term", sizes_.columns % shape_.columns == 0 ? "" : " & (column < columns)",
                 "; });");
  }

  void finish(const Followers& followers) {
    const int64_t channels = sizes_.columns / sizes_.phases;
    const int64_t width = std::gcd<int64_t>(channels, 8);
    const int batch = shape_.columns > 64 || width < 8 ? 4 : 2;
    kernel_.line("Tiles::drain<", batch, ", ", width, ">(sums, [&](U row, U column) -> S {");
    kernel_.line("row += top, column += left;");
    kernel_.line("if (row >= rows || column >= columns) return -1;");
    if (std::none_of(product_.axes.begin(), product_.axes.end(),
                     [](const WindowAxis& axis) { return axis.extent; })) {
      kernel_.line("return row * ", product_.columns, " + group * columns + column;");
    } else {
      kernel_.line("U rest = row, phase = column / ", channels, ", place = column % ", channels,
                   ", period = ", channels, ';');
      split_row();
      for (size_t i = product_.axes.size(); i-- > 0;) {
        const WindowAxis& axis = product_.axes[i];
        kernel_.line("{ const U at = place", i, " * ", axis.phases, " + phase % ", axis.phases, " - ",
                     axis.crop, ", extent = ", marked_count(axis.extent), ';');
        kernel_.line("if (at >= extent) return -1;");
        kernel_.line("place += at * period, period *= extent, phase /= ", axis.phases, "; }");
      }
      kernel_.line("return place + rest * period;");
    }
    kernel_.line("}, [&](const auto& places, const auto& values) {");
    followers.write(kernel_, batch, width, true);
    kernel_.line("});");
  }

  void finish_in_parts(const Followers& followers, const char* role) {
    const View partial =
        planner_.scratch(DType::Float32, {shape_.parts, sizes_.rows * sizes_.columns}, {0, 1});
    kernel_.line("Tiles::each_pair(sums, [&](int row, int column, f32 a, f32 b) {");
    kernel_.line("if (top + row < rows && left + column < columns) *(float2*)(", kernel_.pointer(partial),
                 " + (part * rows + top + row) * columns + left + column) = {a, b}; });");
    planner_.launch(kernel_, role);
    followers.apply_to_sum(partial, 4);
  }

  Planner& planner_;
  const TiledProduct& product_;
  TileShape shape_;
  ProductSizes sizes_;
  KernelWriter kernel_;
};

}  // namespace

bool can_tile(const TiledProduct& product) {
  return is_half(product.x.dtype) && piece_of(product) >= 4 && ProductSizes(product).depth <= INT32_MAX / 2;
}

void multiply_in_tiles(Planner& planner, const TiledProduct& product, const Followers& followers,
                       const char* role) {
  TileWriter(planner, product, shape_for(product)).launch(followers, role);
}

}  // namespace mg::cuda

#include "cpu/linalg/packing.h"

#include <algorithm>
#include <cstring>

#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

constexpr int64_t kWordBytes = 4;
// Packing a few panels together reads whole runs of a row-major source.
constexpr int64_t kDepthPerPass = 64;

// Calls body(columns, panels) on runs of panels, in parallel.
template <class Body>
Matrix fill_panels(Matrix layout, std::byte* to, int threads, const Body& body) {
  const int64_t width = gemm_kernels().panel_width;
  parallel_for(threads, ceil_div(layout.columns, width), static_cast<double>(layout.panel_bytes),
               [&](int64_t begin, int64_t end) {
                 body(Range{begin * width, std::min(end * width, layout.columns) - begin * width},
                      to + begin * layout.panel_bytes);
               });
  layout.data = to;
  return layout;
}

void pack_halves(const Matrix& source, Range depth, Range columns, uint16_t* to) {
  const int64_t width = gemm_kernels().panel_width;
  for (int64_t k = depth.first; k < depth.first + depth.count; ++k, to += width) {
    const std::byte* from =
        source.data + (k * source.depth_stride + columns.first * source.column_stride) * 2;
    for (int64_t i = 0; i < columns.count; ++i) std::memcpy(to + i, from + i * source.column_stride * 2, 2);
    std::fill(to + columns.count, to + width, 0);
  }
}

}  // namespace

Matrix packed_layout(const Matrix& source) {
  const int64_t element_bytes = source.format == Format::Float32 ? 4 : 2;
  return {nullptr, source.depth, source.columns, source.format,
          source.depth * gemm_kernels().panel_width * element_bytes};
}

int64_t packed_bytes(const Matrix& layout) {
  return ceil_div(layout.columns, gemm_kernels().panel_width) * layout.panel_bytes;
}

Matrix pack(const Matrix& source, std::byte* to, int threads) {
  const GemmKernels& kernels = gemm_kernels();
  const Matrix layout = packed_layout(source);
  const int64_t row_bytes = layout.panel_bytes / source.depth;
  const int64_t pass = source.column_stride == 1 ? kDepthPerPass : source.depth;
  return fill_panels(layout, to, threads, [&](Range columns, std::byte* panels) {
    for (int64_t k = 0; k < source.depth; k += pass) {
      const Range depth{k, std::min(pass, source.depth - k)};
      std::byte* part = panels + k * row_bytes;
      for (int64_t i = 0; i < columns.count; i += kernels.panel_width, part += layout.panel_bytes) {
        const Range panel{columns.first + i, std::min(kernels.panel_width, columns.count - i)};
        if (source.format == Format::Float32) {
          kernels.make_panels(source, depth, panel, reinterpret_cast<float*>(part));
        } else {
          pack_halves(source, depth, panel, reinterpret_cast<uint16_t*>(part));
        }
      }
    }
  });
}

Matrix packed_layout(const QuantizedWeights& source) {
  const BlockFormat& format = source.format;
  const int64_t bits = format.code.width() <= 4 ? 4 : 8;
  Matrix layout{nullptr, source.depth, source.columns, bits == 4 ? Format::Blocks4 : Format::Blocks8};
  if (!format.code.levels.empty()) {
    layout.format = Format::Levels4;
    layout.levels = format.code.levels.data();
  }
  layout.block_size = round_up(source.run(), kCodeGroup);
  layout.has_minimums = source.has_minimums();
  layout.shared_zero_points = true;
  const int64_t blocks = ceil_div(source.depth, source.run());
  if (!format.has_factors() && !source.zero_points.is_single) {
    const int64_t stride = format.elements_in(source.row_bytes) / source.block_size * kWordBytes;
    for (int64_t column = 0; column < source.columns && layout.shared_zero_points; ++column) {
      const std::byte* points = source.zero_points.values + column * stride;
      layout.shared_zero_points = std::memcmp(points, points + kWordBytes, (blocks - 1) * kWordBytes) == 0;
    }
  }
  const int64_t block_rows = (layout.has_minimums ? 2 : 1) + layout.block_size * bits / 32;
  const int64_t rows = (layout.shared_zero_points ? 1 : blocks) + blocks * block_rows;
  layout.panel_bytes = rows * gemm_kernels().panel_width * kWordBytes;
  return layout;
}

Matrix pack(const QuantizedWeights& source, std::byte* to, int threads) {
  const Matrix layout = packed_layout(source);
  const int64_t width = gemm_kernels().panel_width;
  const int64_t block_bytes = layout.format == Format::Blocks8 ? layout.block_size : layout.block_size / 2;
  const auto pack_column = [&](ColumnReader& reader, int64_t column, std::byte* slot) {
    const auto put = [&slot, step = width * kWordBytes](const void* word) {
      std::memcpy(slot, word, kWordBytes);
      slot += step;
    };
    const uint8_t* words = reader.codes(column);
    const std::span<const BlockFactors> blocks = reader.factors(column);
    for (const BlockFactors& block : layout.shared_zero_points ? blocks.first(1) : blocks)
      put(&block.zero_point);
    for (const BlockFactors& block : blocks) {
      put(&block.scale);
      if (layout.has_minimums) put(&block.minimum);
      for (const uint8_t* end = words + block_bytes; words < end; words += kWordBytes) put(words);
    }
  };
  return fill_panels(layout, to, threads, [&](Range columns, std::byte* panels) {
    ColumnReader reader(source, layout.block_size);
    for (int64_t i = 0; i < columns.count; ++i) {
      std::byte* panel = panels + i / width * layout.panel_bytes;
      if (i % width == 0) std::memset(panel, 0, layout.panel_bytes);
      pack_column(reader, columns.first + i, panel + i % width * kWordBytes);
    }
  });
}

}  // namespace mg::cpu

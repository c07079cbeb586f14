#pragma once

#include "cuda/planner.h"
#include "ir/block_formats.h"

namespace mg::cuda {

// The four operands of a packed weight in memory, and the code that reads them. A thread takes a *piece* of a
// row, which is 32 elements wherever the sizes allow.
class PackedDecoder {
 public:
  static constexpr int64_t kWholePiece = 32;
  // So that offsets within a row of any operand fit an `int`.
  static constexpr int64_t kLongestStagedRow = int64_t{1} << 27;

  // For a `dequantize` or a `block_linear`.
  PackedDecoder(Planner& planner, const Node& node);
  static int64_t width_for(const Graph& graph, const Node& node);
  // Whether a `block_linear` takes whole pieces of rows that can be staged.
  static bool has_whole_pieces(const Graph& graph, const Node& node);

  int64_t width() const { return width_; }
  int64_t row_length() const { return format_.elements_in(row_bytes()); }
  // About how many registers a piece takes.
  int64_t registers() const { return registers_; }
  // Whether a piece's codes come as bytes that tensor cores can multiply, 16 or more to a factor.
  bool has_quads() const { return has_quads_; }

  // The `Piece` of decoder.cuh, and the code that fills one from column `k` of a row on.
  const std::string& piece_type() const { return piece_type_; }
  void read(KernelWriter& kernel, const std::string& piece, const std::string& row,
            const std::string& k) const;
  // Declares the array `w` with those elements, rounded after each step as on the other devices.
  void read_exactly(KernelWriter& kernel, const std::string& row, const std::string& k) const;

  // A *stage* holds some terms of some rows of all the operands, in shared memory.
  struct Stage {
    int64_t rows, terms;
  };
  bool can_stage() const { return row_length() % span_ == 0 && row_length() <= kLongestStagedRow; }
  int64_t bytes_of(Stage stage) const { return staged_operands(stage).back().end; }
  // Declares two functions, in a kernel whose block has the rows from `left` to `right - 1`. `aim(first,
  // base, end)` chooses the rows from `first` on, and the terms from `base` to `end - 1`. `fetch(stage, first
  // - left)` starts to copy them to that offset in `tile_memory`. With 16 rows, it leaves the aim at the
  // next 16.
  void declare_fetching(KernelWriter& kernel, Stage stage) const;
  // A decoder of that stage, which counts rows and terms from those given. `k` is a multiple of `run`. The
  // kernel declares `first` and `base` by now, and `stage` before it reads.
  PackedDecoder in_stage(KernelWriter& kernel, Stage stage, const std::string& row, const std::string& k,
                         int64_t run) const;

 private:
  struct StagedOperand {
    const View* view;
    std::string name, type;  // a `StagedRows` of decoder.cuh
    int64_t end;             // in the stage
    int64_t per, bytes, alignment;
  };

  std::vector<StagedOperand> staged_operands(Stage stage) const;
  // This takes one of the members.
  std::string staged_offset(const View& operand, const std::string& row, const std::string& k) const;
  int64_t row_bytes() const { return data_.shape.back() * itemsize(data_.dtype); }
  std::string codes_members(int64_t alignment);
  std::string unit(KernelWriter& kernel, const std::string& row, const std::string& k) const;
  void locate(KernelWriter& kernel, const std::string& row, const std::string& k) const;
  std::string parameter(KernelWriter& kernel, const View& view, const std::string& row,
                        const std::string& k) const;

  const BlockFormat& format_;
  int64_t block_size_;
  int64_t width_;
  int64_t group_;  // elements of a piece that share all their factors
  int64_t span_;   // elements in the fewest whole units that hold whole pieces
  int64_t registers_ = 0;
  int raised_by_ = 0;  // what `expand` leaves on each code, for the offset to take off
  std::string name_, piece_type_;
  View data_;
  std::optional<View> zero_points_, scales_, biases_;
  std::optional<double> whole_zero_;  // the zero point, if it is one small integer
  bool has_whole_zeros_ = false;      // whether the zero points can come off the codes exactly
  bool is_constant_ = true;
  bool has_quads_ = false;
  std::optional<Stage> stage_;
  int64_t run_alignment_ = 1;  // of the data in the stage
};

}  // namespace mg::cuda

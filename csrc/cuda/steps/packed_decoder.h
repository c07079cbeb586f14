#pragma once

#include "cuda/planner.h"
#include "ir/block_formats.h"

namespace mg::cuda {

// The four operands of a packed weight in memory, and the code that reads them. A thread takes a *piece* of a
// row, which is 32 elements wherever the sizes allow.
class PackedDecoder {
 public:
  static constexpr int64_t kWholePiece = 32;

  // For a `dequantize` or a `block_linear`.
  PackedDecoder(Planner& planner, const Node& node);
  static int64_t width_for(const Graph& graph, const Node& node);

  int64_t width() const { return width_; }
  int64_t row_length() const { return format_.elements_in(row_bytes()); }
  // About how many registers a piece takes.
  int64_t registers() const { return registers_; }
  bool is_constant() const { return is_constant_; }
  // Whether a piece can be multiplied by numbers in fixed point.
  bool takes_digits() const { return takes_digits_; }

  // The `Piece` of packed_decoder.cuh, and the code that fills one from column `k` of a row on.
  const std::string& piece_type() const { return piece_type_; }
  void read(KernelWriter& kernel, const std::string& piece, const std::string& row,
            const std::string& k) const;
  // The address of the unit that holds that element.
  std::string unit(KernelWriter& kernel, const std::string& row, const std::string& k) const;
  // Declares the array `w` with those elements, rounded after each step as on the other devices.
  void read_exactly(KernelWriter& kernel, const std::string& row, const std::string& k) const;

  // A *stage* holds some rows of all the operands in shared memory, starting with a multiple of their number.
  bool can_stage() const { return is_constant_ && row_length() % span_ == 0; }
  int64_t stage_bytes(int64_t rows) const;
  // Starts the copies, for the `count` rows that the weight has from `first` on. The kernel declares those
  // two, and `stage` as an address in shared memory.
  void fetch_stage(KernelWriter& kernel, int64_t rows) const;
  // A decoder whose rows are those of that stage.
  PackedDecoder in_stage(KernelWriter& kernel, int64_t rows) const;

 private:
  struct StagedOperand {
    const View* view;
    std::string type;  // a `StagedRows` of packed_decoder.cuh
    int64_t end;       // in the stage
  };

  std::vector<StagedOperand> staged_operands(int64_t rows) const;
  // These two take one of the members.
  std::string staged_name(const View& operand) const;
  std::string pointer(KernelWriter& kernel, const View& operand) const;
  int64_t row_bytes() const { return data_.shape.back() * itemsize(data_.dtype); }
  std::string codes_members(int64_t alignment);
  void locate(KernelWriter& kernel, const std::string& row, const std::string& k) const;
  std::string parameter(KernelWriter& kernel, const View& view, const std::string& shift) const;

  const BlockFormat& format_;
  int64_t block_size_;
  int64_t width_;
  int64_t group_;  // elements of a piece that share all their factors
  int64_t span_;   // elements in the fewest whole units that hold whole pieces
  int64_t registers_ = 0;
  int raised_by_ = 0;  // what `expand` leaves on each code, for the offset to take off
  std::string name_, codes_type_, piece_type_;
  View data_;
  std::optional<View> zero_points_, scales_, biases_;
  std::optional<double> whole_zero_;  // the zero point, if it is one small integer
  bool has_whole_zeros_ = false;      // whether the zero points can come off the codes exactly
  bool is_constant_ = true;
  bool takes_digits_ = false;
  bool is_staged_ = false;
};

}  // namespace mg::cuda

// Writing the source of one kernel, with the sizes and strides in it marked for `KernelText`.
#pragma once

#include <algorithm>
#include <bit>
#include <string>
#include <vector>

#include "base/error.h"
#include "cuda/plan.h"
#include "schedule/schedule.h"

namespace mg::cuda {

constexpr int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }
// The powers of two on either side of a count, and at least 1.
constexpr int64_t power_below(int64_t count) {
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(count, 1)));
}
constexpr int64_t power_above(int64_t count) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(count)); }

// "f16", and the "f32" that it is computed in.
std::string stored_type(DType dtype);
std::string computed_type(DType dtype);
// An exact literal of the computed type.
std::string literal(DType dtype, const void* element);
std::string literal(DType dtype, double value);

// The axes from the largest stride to the smallest.
Ints memory_order(const View& view);
// The axis stands still, for a kernel that moves along it by itself.
View pinned(View view, size_t axis);

// The elements that a kernel visits. The variable `i` counts them in `order`, `width` at a time.
struct Space {
  Shape shape;
  Ints order;
  int64_t width = 1;

  // The widest vector, of at most 16 bytes, that divides `run`.
  static int64_t width_for(int64_t run, DType dtype);
  int64_t count() const { return element_count(shape); }
  // How many elements pass before the axis moves.
  int64_t period(size_t axis) const;
  std::string coordinate(size_t axis, const std::string& index = "i") const;
  // In elements, from the view's first.
  std::string offset(const View& view, const std::string& index = "i") const;
};

// A further offset that is known only when the kernel runs, and is the same for a whole vector.
struct Shift {
  std::string code = "0";
  int64_t multiple_of = 0;
};

class KernelWriter {
 public:
  explicit KernelWriter(const Schedule& schedule) : schedule_(schedule) {}

  template <class... Parts>
  void line(const Parts&... parts) {
    body_ += str("  ", parts..., '\n');
  }

  // An expression for the address of the view's first element.
  std::string pointer(const View& view);
  std::string element(const View& view, const Space& space, const std::string& index = "i");
  // Declares the array `name` of the space's width, and fills it from the view, which has the space's shape.
  void load(const std::string& name, const View& view, const Space& space, const Shift& shift = {});
  void store(const std::string& name, const View& view, const Space& space, const Shift& shift = {});

  // A name that the kernel has not used yet.
  std::string fresh_name() { return str('x', names_++); }
  // The code so far touches only constants, so it may run before the kernels ahead of it have ended.
  // Only the first call counts, and without one the kernel waits at its start.
  void await_inputs() { awaits_at_ = awaits_at_.value_or(body_.size()); }

  // Gives each thread one vector of the space, as `i`. If the data comes from a view whose innermost axis is
  // another than the space's, neighbouring threads move along that axis too. Blocks before the first return.
  void begin_map(const Space& space, const std::optional<View>& source = {}, int64_t first_block = 0);
  // Gives each group of threads one of `rows`, as `row`, and each thread its `lane` within the group.
  void begin_rows(int64_t rows, int group);

  // `numbers` further parameters are named n0, n1, ...
  KernelText text(size_t numbers) const;
  const std::vector<BlockId>& operands() const { return used_; }

  int64_t blocks = 1;
  int threads = 256;
  int shared_bytes = 0;
  int resident = 0;
  int cluster = 0;
  // Otherwise the next kernel may start as soon as this one has its inputs.
  bool admits_next_itself = false;

 private:
  const Schedule& schedule_;
  std::vector<BlockId> used_;
  std::string body_;
  std::optional<size_t> awaits_at_;
  int names_ = 0;
};

}  // namespace mg::cuda

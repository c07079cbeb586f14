#include "memory/tensor_data.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "base/element.h"
#include "base/error.h"

namespace mg {
namespace {

uintptr_t base_of(const TensorData& data) { return reinterpret_cast<uintptr_t>(data.buffer->address()); }

// Memory that has no address at all can be told apart only by its buffer.
bool comparable(const TensorData& a, const TensorData& b) {
  if (a.buffer == b.buffer) return true;
  return a.buffer->address() && b.buffer->address() && a.buffer->host_visible() == b.buffer->host_visible();
}

// The bytes from the start of one element to the end of the last, over the axes whose stride is below
// `limit`.
int64_t reach_below(const TensorData& data, int64_t limit) {
  int64_t reach = itemsize(data.dtype);
  for (size_t axis = 0; axis < data.rank(); ++axis) {
    const int64_t stride = std::abs(data.strides[axis]);
    if (stride % limit != 0) reach += stride * (data.shape[axis] - 1);
  }
  return reach;
}

// Interleaved views, such as two column blocks of one matrix, occupy disjoint parts of every period.
bool interleaved(const TensorData& a, uintptr_t a_start, const TensorData& b, uintptr_t b_start) {
  for (size_t axis = 0; axis < a.rank(); ++axis) {
    const int64_t period = std::abs(a.strides[axis]);
    if (period == 0 || a.shape[axis] < 2) continue;
    const int64_t gap = ((static_cast<int64_t>(b_start - a_start) % period) + period) % period;
    if (reach_below(a, period) <= gap && gap + reach_below(b, period) <= period) return true;
  }
  return false;
}

}  // namespace

NativeView::~NativeView() = default;

TensorData TensorData::dense(BufferPtr buffer, DType dtype, const Shape& shape, int64_t offset) {
  return {std::move(buffer), dtype, shape, dense_strides(shape, itemsize(dtype)), offset, nullptr};
}

TensorData TensorData::allocate(DType dtype, const Shape& shape) {
  check_shape(shape);
  return dense(allocate_host(element_count(shape) * itemsize(dtype)), dtype, shape);
}

bool TensorData::is_dense() const {
  int64_t expected = itemsize(dtype);
  for (size_t axis = rank(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return count() == 0;
    expected *= shape[axis];
  }
  return true;
}

bool TensorData::is_aligned() const {
  uintptr_t bits = base_of(*this) + offset;
  for (size_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1) bits |= static_cast<uintptr_t>(strides[axis]);
  }
  return (bits & static_cast<uintptr_t>(itemsize(dtype) - 1)) == 0;
}

std::pair<int64_t, int64_t> TensorData::byte_range() const {
  int64_t first = offset;
  int64_t last = offset;
  for (size_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] == 0) return {offset, offset};
    (strides[axis] < 0 ? first : last) += strides[axis] * (shape[axis] - 1);
  }
  return {first, last + itemsize(dtype)};
}

void check_view(const TensorData& data) {
  check_shape(data.shape);
  if (data.strides.size() != data.rank()) {
    fail(ErrorKind::Shape, "strides ", data.strides, " do not match shape ", data.shape);
  }
  __int128 first = data.offset;
  __int128 last = data.offset;
  for (size_t axis = 0; axis < data.rank(); ++axis) {
    if (data.strides[axis] < -kMaxElements * 8 || data.strides[axis] > kMaxElements * 8) {
      fail(ErrorKind::Bounds, "strides ", data.strides, " are larger than any buffer");
    }
    if (data.count() == 0) continue;
    (data.strides[axis] < 0 ? first : last) +=
        static_cast<__int128>(data.strides[axis]) * (data.shape[axis] - 1);
  }
  if (data.count() > 0) last += itemsize(data.dtype);
  if (first < 0 || last > data.buffer->size()) {
    fail(ErrorKind::Bounds, data.dtype, data.shape, " with strides ", data.strides, " at offset ",
         data.offset, " does not fit in a buffer of ", data.buffer->size(), " bytes");
  }
}

double number_at(const TensorData& data, int64_t index) {
  return load_double(data.dtype, data.address() + index * itemsize(data.dtype));
}

bool same_view(const TensorData& a, const TensorData& b) {
  if (!comparable(a, b) || base_of(a) + a.offset != base_of(b) + b.offset) return false;
  if (a.dtype != b.dtype || a.shape != b.shape) return false;
  for (size_t axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

bool may_overlap(const TensorData& a, const TensorData& b) {
  if (!comparable(a, b)) return false;
  // A run asks this of every output and input, and nearly all lie in buffers that are far apart.
  if (base_of(a) >= base_of(b) + b.buffer->size() || base_of(b) >= base_of(a) + a.buffer->size())
    return false;
  const auto [a_first, a_last] = a.byte_range();
  const auto [b_first, b_last] = b.byte_range();
  if (a_first == a_last || b_first == b_last) return false;
  const uintptr_t a_start = base_of(a) + a_first;
  const uintptr_t b_start = base_of(b) + b_first;
  if (a_start >= base_of(b) + b_last || b_start >= base_of(a) + a_last) return false;
  return !interleaved(a, a_start, b, b_start) && !interleaved(b, b_start, a, a_start);
}

bool may_overlap_itself(const TensorData& data) {
  if (data.is_dense()) return false;
  Ints axes(data.rank(), 0);
  std::iota(axes.begin(), axes.end(), 0);
  std::sort(axes.begin(), axes.end(),
            [&](int64_t a, int64_t b) { return std::abs(data.strides[a]) < std::abs(data.strides[b]); });
  int64_t reach = itemsize(data.dtype);
  for (const int64_t axis : axes) {
    if (data.shape[axis] == 1) continue;
    if (std::abs(data.strides[axis]) < reach) return true;
    reach += std::abs(data.strides[axis]) * (data.shape[axis] - 1);
  }
  return false;
}

}  // namespace mg

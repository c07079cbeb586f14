#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "base/dtype.h"
#include "base/shape.h"
#include "memory/buffer.h"

namespace mg {

// A device's own object for exactly one view, such as an MPSNDArray.
class NativeView {
 public:
  virtual ~NativeView();
};

// A strided view of a buffer. Copying it shares the bytes. Views that come from outside pass `check_view`.
struct TensorData {
  BufferPtr buffer;
  DType dtype = DType::Float32;
  Shape shape;
  Ints strides;                        // bytes; may be zero or negative
  int64_t offset = 0;                  // bytes from the buffer's start to the element whose indices are all 0
  std::shared_ptr<NativeView> native;  // optional; whatever changes the view must drop it

  static TensorData dense(BufferPtr buffer, DType dtype, const Shape& shape, int64_t offset = 0);
  // Dense, uninitialised host memory.
  static TensorData allocate(DType dtype, const Shape& shape);

  size_t rank() const { return shape.size(); }
  int64_t count() const { return element_count(shape); }
  int64_t nbytes() const { return count() * itemsize(dtype); }
  std::byte* address() const { return buffer->address() + offset; }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(address());
  }

  // Row-major with no gaps. The strides of unit axes do not matter, and an empty view is dense.
  bool is_dense() const;
  // Every element sits at a multiple of its size.
  bool is_aligned() const;
  // The first byte touched and one past the last, from the buffer's start.
  std::pair<int64_t, int64_t> byte_range() const;
  // Only for a dense view and an equal element count.
  TensorData reshaped(const Shape& new_shape) const { return dense(buffer, dtype, new_shape, offset); }
};

// Raises a shape or bounds error unless the view lies inside its buffer.
void check_view(const TensorData& data);

// One element of a dense view, by its flat index.
double number_at(const TensorData& data, int64_t index);

// Whether both address the same elements in the same order, even through different buffers.
bool same_view(const TensorData& a, const TensorData& b);
// Whether some byte may belong to both; never false when one does.
bool may_overlap(const TensorData& a, const TensorData& b);
// Whether two elements may share a byte; never false when they do.
bool may_overlap_itself(const TensorData& data);

}  // namespace mg

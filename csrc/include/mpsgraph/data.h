// Errors, dtypes, devices and tensors in memory.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace mpsgraph {

namespace detail {
struct Access;
}

// What every function throws for bad input or a failed device.
class Error : public std::runtime_error {
 public:
  enum class Kind : uint8_t { Usage, Shape, DType, Bounds, Format, Unsupported, OutOfMemory, Device };

  Error(Kind kind, const std::string& message);
  ~Error() override;
  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

enum class DType : uint8_t {
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float16,
  BFloat16,
  Float32,
  Float64
};

std::string name(DType dtype);  // "float32"
int64_t itemsize(DType dtype);

// The half floats have no C++ type; reach them through `TensorData::wrap_bytes` and `TensorData::bytes`.
template <class T>
concept Element = std::is_arithmetic_v<T> && sizeof(T) <= 8;

template <Element T>
constexpr DType dtype_of() {
  constexpr int kWidth = sizeof(T) == 1 ? 0 : sizeof(T) == 2 ? 1 : sizeof(T) == 4 ? 2 : 3;
  if (std::is_same_v<std::remove_cv_t<T>, bool>) return DType::Bool;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::Float32 : DType::Float64;
  return static_cast<DType>(static_cast<int>(std::is_signed_v<T> ? DType::Int8 : DType::UInt8) + kWidth);
}

using Ints = std::vector<int64_t>;

// The names of this machine's devices, best first. Wherever a device is named, "" is the default one.
std::vector<std::string> devices();
// The one that MPSGRAPH_DEVICE names, else the best.
std::string default_device();

struct Stats {
  int64_t bytes_copied;     // since the process started
  int64_t bytes_allocated;  // live
};
Stats stats();

// A place in an id<MTLBuffer>.
struct MetalBuffer {
  void* object;
  int64_t offset = 0;  // in bytes
};

// A strided view of memory on some device. Copies of it share the memory, and keep it alive.
class TensorData {
 public:
  // Refers to nothing; any other use than assignment throws.
  TensorData() = default;

  // Borrows dense host memory without a copy. Unless `owner` keeps it alive, it must outlive every view and
  // all work on it. Memory behind a const pointer stays read-only.
  template <Element T>
  static TensorData wrap(T* elements, const Ints& shape, std::shared_ptr<void> owner = nullptr) {
    return borrow(elements, -1, std::is_const_v<T>, dtype_of<T>(), shape, {}, 0, std::move(owner));
  }
  // The same for any dtype and layout, checked against the size. `strides` (empty: dense) and `offset` are in
  // bytes.
  template <class T>
  static TensorData wrap_bytes(T* memory, size_t size, DType dtype, const Ints& shape,
                               const Ints& strides = {}, int64_t offset = 0,
                               std::shared_ptr<void> owner = nullptr) {
    return borrow(memory, static_cast<int64_t>(size & INT64_MAX), std::is_const_v<T>, dtype, shape, strides,
                  offset, std::move(owner));
  }
  // The same over a buffer of the `metal` device, which the view retains.
  static TensorData wrap_metal(MetalBuffer buffer, DType dtype, const Ints& shape, const Ints& strides = {});
  // Takes over the vector's memory.
  template <Element T>
  static TensorData from_vector(std::vector<T> elements, const Ints& shape) {
    const auto owner = std::make_shared<std::vector<T>>(std::move(elements));
    const Ints flat{static_cast<int64_t>(owner->size())};
    return wrap(owner->data(), flat, owner).reshape(shape);
  }
  static TensorData empty(const Ints& shape, DType dtype, const std::string& device = "");
  static TensorData zeros(const Ints& shape, DType dtype, const std::string& device = "");

  explicit operator bool() const { return view_ != nullptr; }
  DType dtype() const;
  Ints shape() const;
  Ints strides() const;  // in bytes
  int64_t size() const;  // in elements
  std::string device() const;
  bool is_dense() const;

  // A view if strides can express the shape, else a copy. One extent may be -1.
  TensorData reshape(const Ints& shape) const;
  TensorData transpose(const Ints& axes) const;
  // A view of `count` elements along an axis, from `start` on and `step` apart.
  TensorData slice(int64_t axis, int64_t start, int64_t count, int64_t step = 1) const;
  // A view if the device can address the memory, else a copy.
  TensorData to(const std::string& device) const;
  // Always a dense copy, on the same device.
  TensorData copy() const;

  // Where the first element of a view on `metal` is. Waits for pending work. Keep the view while you use it.
  MetalBuffer metal_buffer() const;

  // These four wait for pending work, and need a dense view that the host can see.
  std::span<const std::byte> bytes() const;
  std::span<std::byte> mutable_bytes() const;
  template <Element T>
  std::span<const T> elements() const {
    return {static_cast<const T*>(host_address(dtype_of<T>(), false)), static_cast<size_t>(size())};
  }
  template <Element T>
  std::span<T> mutable_elements() const {
    return {static_cast<T*>(host_address(dtype_of<T>(), true)), static_cast<size_t>(size())};
  }
  // A copy in row-major order, from any device and layout.
  template <Element T>
  std::vector<T> to_vector() const {
    const TensorData dense = is_dense() ? to("cpu") : to("cpu").copy();
    const std::span<const T> all = dense.elements<T>();
    return {all.begin(), all.end()};
  }

 private:
  friend struct detail::Access;

  // A size of -1 is whatever the shape needs.
  static TensorData borrow(const void* memory, int64_t size, bool readonly, DType dtype, const Ints& shape,
                           const Ints& strides, int64_t offset, std::shared_ptr<void> owner);
  void* host_address(DType dtype, bool writing) const;

  std::shared_ptr<const void> view_;
};

}  // namespace mpsgraph

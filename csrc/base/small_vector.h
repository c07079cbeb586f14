#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <iterator>
#include <new>
#include <type_traits>

namespace mg {

// A vector of plain values that holds its first `N` in place, so shapes cost no allocation.
template <class T, size_t N>
class SmallVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  using value_type = T;
  using iterator = T*;
  using const_iterator = const T*;

  SmallVector() {}  // NOLINT(modernize-use-equals-default): `= default` would zero the storage
  SmallVector(size_t count, T value) { resize(count, value); }
  SmallVector(std::initializer_list<T> items) : SmallVector(items.begin(), items.end()) {}
  template <std::input_iterator Iterator>
  SmallVector(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(*first);
  }
  SmallVector(const SmallVector& other) { assign(other); }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) assign(other);
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) {
      release();
      take(other);
    }
    return *this;
  }
  ~SmallVector() { release(); }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  T& operator[](size_t i) { return data_[i]; }
  const T& operator[](size_t i) const { return data_[i]; }
  T& front() { return data_[0]; }
  const T& front() const { return data_[0]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  void push_back(T value) {
    if (size_ == capacity_) grow(size_t{capacity_} * 2);
    data_[size_++] = value;
  }
  void pop_back() { --size_; }
  void clear() { size_ = 0; }
  void resize(size_t count, T value = T{}) {
    if (count > capacity_) grow(count);
    for (size_t i = size_; i < count; ++i) data_[i] = value;
    size_ = static_cast<uint32_t>(count);
  }
  T* insert(const T* position, T value) {
    const ptrdiff_t index = position - data_;
    push_back(value);
    std::rotate(data_ + index, end() - 1, end());
    return data_ + index;
  }
  T* erase(const T* position) {
    T* at = data_ + (position - data_);
    std::copy(at + 1, end(), at);
    --size_;
    return at;
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  T* in_place() { return reinterpret_cast<T*>(storage_); }
  void release() {
    if (capacity_ > N) ::operator delete(static_cast<void*>(data_));
  }
  [[gnu::noinline]] void grow(size_t capacity) {
    T* larger = static_cast<T*>(::operator new(capacity * sizeof(T)));
    std::memcpy(static_cast<void*>(larger), static_cast<const void*>(data_), size_ * sizeof(T));
    release();
    data_ = larger;
    capacity_ = static_cast<uint32_t>(capacity);
  }
  void assign(const SmallVector& other) {
    if (other.size_ > capacity_) grow(other.size_);
    size_ = other.size_;
    if (size_ <= N) {
      // A copy of fixed size is a few vector moves, with no call.
      std::memcpy(static_cast<void*>(data_), other.data_, sizeof(storage_));
    } else {
      std::memcpy(static_cast<void*>(data_), other.data_, size_ * sizeof(T));
    }
  }
  void take(SmallVector& other) {
    size_ = other.size_;
    capacity_ = other.capacity_;
    if (capacity_ > N) {
      data_ = other.data_;
      other.data_ = other.in_place();
      other.capacity_ = N;
    } else {
      data_ = in_place();
      std::memcpy(storage_, other.storage_, sizeof(storage_));
    }
    other.size_ = 0;
  }

  T* data_ = in_place();
  uint32_t size_ = 0;
  uint32_t capacity_ = N;
  alignas(T) std::byte storage_[N * sizeof(T)];
};

}  // namespace mg

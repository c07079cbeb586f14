// What is made from constants, kept once for the whole process.
//
// The cache holds nothing alive: a form lasts as long as some graph or program holds it, and whoever asks
// for it meanwhile gets the same one. Constants never change, so a form is known by where it came from.
// All of this is thread-safe. Only threads that want the same form wait for each other.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "memory/tensor_data.h"

namespace mg {

// The cache itself: the object that is alive under this key, or else the one that `make` returns.
std::shared_ptr<void> find_or_make(const std::string& key,
                                   const std::function<std::shared_ptr<void>()>& make);

// One device's part of the cache: its packed or uploaded weights. Objects with one name see the same forms.
class WeightCache {
 public:
  explicit WeightCache(std::string device) : device_(std::move(device)) {}

  // `transform` names the form, with every parameter that it depends on, and so implies `T`.
  // `make` returns a `std::shared_ptr<T>`, and may use the cache itself.
  template <class T, class Make>
  std::shared_ptr<T> get(const TensorData& constant, std::string_view transform, Make&& make) const {
    return std::static_pointer_cast<T>(find_or_make(device_ + ' ' + key(constant).append(transform), [&] {
      return std::const_pointer_cast<std::remove_const_t<T>>(std::shared_ptr<T>(make()));
    }));
  }

  // The constant itself when it is aligned, else a shared copy that is.
  std::shared_ptr<const TensorData> aligned(const TensorData& constant) const;

  // Identifies a view of a constant by its origin, dtype and shape: for a transform of several constants.
  static std::string key(const TensorData& constant);
  // The same for a dense constant, except that a short one is known by its bytes: passes make those afresh.
  static std::string value_key(const TensorData& constant);

 private:
  std::string device_;
};

// A constant that a pass computes from others. `recipe` says how, naming those by their `value_key`, and
// `make` returns the dense result. Its own key follows from the recipe, so what is made from it in turn is
// found again even after it has been freed.
TensorData derive_constant(DType dtype, const Shape& shape, const std::function<std::string()>& recipe,
                           const std::function<TensorData()>& make);

}  // namespace mg

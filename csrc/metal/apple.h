// The way into Apple's frameworks: every call runs under `guarded`, and every lasting object is `Held`.
#pragma once

#import <MetalPerformanceShadersGraph/MetalPerformanceShadersGraph.h>

#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/dtype.h"
#include "base/error.h"
#include "base/shape.h"

#if !__has_feature(objc_arc)
#error "The Metal device needs ARC"
#endif

namespace mg::metal {

// Whether Metal was started by a parent of this process, and so cannot be used here.
bool is_forked();
void refuse_if_forked();

void run_guarded(void (*call)(void*), void* context);

// Calls `body` inside an autorelease pool, turning an NSException into a device error.
template <class Body>
auto guarded(Body body) {
  if constexpr (std::is_void_v<decltype(body())>) {
    run_guarded([](void* context) { (*static_cast<Body*>(context))(); }, &body);
  } else {
    std::optional<decltype(body())> result;
    guarded([&] { result.emplace(body()); });
    return *std::move(result);
  }
}

// A strong reference that may end on any thread. A forked child leaks it, as releasing would call into Metal.
template <class Object>
class Held {
 public:
  Held() = default;
  explicit Held(Object object) : object_(object) {}
  Held(Held&&) noexcept = default;
  Held& operator=(Held&& other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Held() {
    // NOLINTNEXTLINE(bugprone-casting-through-void): the cast is the leak
    if (is_forked()) static_cast<void>((__bridge_retained void*)object_);
    @autoreleasepool {
      object_ = nil;
    }
  }

  Object get() const { return object_; }

 private:
  Object object_ = nil;
};

// Apple reports a failed allocation with nil, whatever the declaration says.
template <class Object>
Object made(Object object, const char* what) {
  if (!object) fail(ErrorKind::OutOfMemory, "Metal could not allocate ", what);
  return object;
}

std::string to_text(NSString* text);

MPSDataType to_mps(DType dtype);
// For codes in the format `u4`, `i4`, `u8` or `i8`.
MPSDataType code_type(std::string_view format);
// Raises a dtype error for one that we lack.
DType from_mps(MPSDataType type);

NSArray<NSNumber*>* to_numbers(const Ints& values);
Ints from_numbers(NSArray<NSNumber*>* numbers);
// Rank 0 becomes [1], as several of MPSGraph's ops refuse it.
Shape at_least_rank_one(const Shape& shape);
inline MPSShape* to_mps(const Shape& shape) { return to_numbers(at_least_rank_one(shape)); }

}  // namespace mg::metal

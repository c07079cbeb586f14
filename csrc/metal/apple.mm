#include "metal/apple.h"

#include <unistd.h>

#include <array>

namespace mg::metal {
namespace {

// In the order of `DType`.
constexpr std::array kDataTypes = {
    MPSDataTypeBool,   MPSDataTypeInt8,    MPSDataTypeInt16,    MPSDataTypeInt32,
    MPSDataTypeInt64,  MPSDataTypeUInt8,   MPSDataTypeUInt16,   MPSDataTypeUInt32,
    MPSDataTypeUInt64, MPSDataTypeFloat16, MPSDataTypeBFloat16, MPSDataTypeFloat32,
};

void call_translating(void (*call)(void*), void* context) {
  @try {
    call(context);
  } @catch (NSException* exception) {
    fail(ErrorKind::Device, "Metal raised ", to_text(exception.name), ": ", to_text(exception.reason));
  }
}

}  // namespace

bool is_forked() {
  static const pid_t first_user = getpid();
  return getpid() != first_user;
}

void refuse_if_forked() {
  if (!is_forked()) return;
  fail(ErrorKind::Device, "Metal cannot be used after fork, because the parent process started it; ",
       "use the 'spawn' start method, or the cpu device");
}

void run_guarded(void (*call)(void*), void* context) {
  refuse_if_forked();
  // An exception that left the pool would skip its drain.
  std::exception_ptr error;
  @autoreleasepool {
    try {
      call_translating(call, context);
    } catch (...) {
      error = std::current_exception();
    }
  }
  if (error) std::rethrow_exception(error);
}

std::string to_text(NSString* text) {
  const char* bytes = text.UTF8String;
  return bytes ? bytes : "";
}

MPSDataType to_mps(DType dtype) {
  if (dtype == DType::Float64) fail(ErrorKind::Unsupported, "Metal has no float64");
  return kDataTypes[static_cast<size_t>(dtype)];
}

MPSDataType code_type(std::string_view format) {
  if (format == "u4") return MPSDataTypeUInt4;
  if (format == "i4") return MPSDataTypeInt4;
  return format == "u8" ? MPSDataTypeUInt8 : MPSDataTypeInt8;
}

DType from_mps(MPSDataType type) {
  for (size_t i = 0; i < kDataTypes.size(); ++i) {
    if (kDataTypes[i] == type) return kAllDTypes[i];
  }
  fail(ErrorKind::DType, "there is no dtype for MPSDataType ", static_cast<uint32_t>(type));
}

NSArray<NSNumber*>* to_numbers(const Ints& values) {
  NSMutableArray<NSNumber*>* numbers = [NSMutableArray arrayWithCapacity:values.size()];
  for (const int64_t value : values) [numbers addObject:@(value)];
  return numbers;
}

Ints from_numbers(NSArray<NSNumber*>* numbers) {
  Ints values;
  for (NSNumber* number in numbers) values.push_back(number.longLongValue);
  return values;
}

Shape at_least_rank_one(const Shape& shape) { return shape.empty() ? Shape{1} : shape; }

}  // namespace mg::metal

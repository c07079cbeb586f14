#include "device/device.h"

#include "base/error.h"

namespace mg {

const char* name_of(StepKind kind) {
  constexpr const char* kNames[] = {"kernel", "segment", "library", "copy"};
  return kNames[static_cast<size_t>(kind)];
}

Program::~Program() = default;
Compiler::~Compiler() = default;
Batch::~Batch() = default;
Device::~Device() = default;

BufferPtr Device::import_handle(void* /*handle*/, bool /*readonly*/, std::shared_ptr<void> /*owner*/) {
  fail(ErrorKind::Unsupported, name(), " cannot take over another library's buffer");
}

TensorData Device::allocate_tensor(DType dtype, const Shape& shape) {
  check_shape(shape);
  return TensorData::dense(allocate(element_count(shape) * itemsize(dtype)), dtype, shape);
}

}  // namespace mg

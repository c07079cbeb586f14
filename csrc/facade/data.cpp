#include "facade/access.h"
#include "memory/stats.h"
#include "runtime/command_buffer.h"
#include "runtime/devices.h"
#include "runtime/transfer.h"

namespace mpsgraph {

using detail::Access;
using detail::device_named;
using detail::guarded;
using detail::to_core;
using detail::to_ints;
using mg::ErrorKind;

Error::Error(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
// Out of line, so that the class has one type identity across shared libraries.
Error::~Error() = default;

void detail::rethrow_as_public() {
  try {
    throw;
  } catch (const mg::Error& error) {
    throw Error(static_cast<Error::Kind>(error.kind()), error.message());
  } catch (const std::bad_alloc&) {
    throw Error(Error::Kind::OutOfMemory, "out of host memory");
  }
}

mg::DType detail::to_core(DType dtype) {
  if (dtype > DType::Float64)
    throw Error(Error::Kind::DType, mg::str(static_cast<int>(dtype), " is not a DType"));
  return static_cast<mg::DType>(dtype);
}

mg::Device& detail::device_named(const std::string& name) {
  return name.empty() ? mg::default_device() : mg::find_device(name);
}

std::string name(DType dtype) { return mg::to_string(to_core(dtype)); }
int64_t itemsize(DType dtype) { return mg::itemsize(to_core(dtype)); }

std::vector<std::string> devices() {
  std::vector<std::string> names;
  for (const mg::Device* device : guarded(mg::available_devices)) names.push_back(device->name());
  return names;
}

std::string default_device() { return guarded(mg::default_device).name(); }

Stats stats() {
  mg::release_command_buffers(false);
  const mg::Stats now = mg::stats();
  return {now.bytes_copied, now.bytes_allocated};
}

namespace {

TensorData view_of(mg::BufferPtr buffer, DType dtype, const Ints& shape, const Ints& strides,
                   int64_t offset) {
  return Access::make(mg::from_buffer(std::move(buffer), to_core(dtype), to_ints(shape), offset, std::nullopt,
                                      strides.empty() ? std::nullopt : std::optional(to_ints(strides))));
}

}  // namespace

TensorData TensorData::borrow(const void* memory, int64_t size, bool readonly, DType dtype, const Ints& shape,
                              const Ints& strides, int64_t offset, std::shared_ptr<void> owner) {
  return guarded([&] {
    const mg::Shape extents = to_ints(shape);
    mg::check_shape(extents);
    if (size < 0) size = mg::element_count(extents) * itemsize(dtype);
    if (!memory && size > 0) mg::fail(ErrorKind::Usage, "cannot wrap a null pointer");
    return view_of(mg::wrap_host(const_cast<void*>(memory), size, readonly, std::move(owner)), dtype, shape,
                   strides, offset);
  });
}

TensorData TensorData::wrap_metal(MetalBuffer buffer, DType dtype, const Ints& shape, const Ints& strides) {
  return guarded([&] {
    if (!buffer.object) mg::fail(ErrorKind::Usage, "cannot wrap a null MTLBuffer");
    return view_of(mg::find_device("metal").import_handle(buffer.object, false, nullptr), dtype, shape,
                   strides, buffer.offset);
  });
}

TensorData TensorData::empty(const Ints& shape, DType dtype, const std::string& device) {
  return guarded(
      [&] { return Access::make(device_named(device).allocate_tensor(to_core(dtype), to_ints(shape))); });
}

TensorData TensorData::zeros(const Ints& shape, DType dtype, const std::string& device) {
  return guarded(
      [&] { return Access::make(mg::zeros(device_named(device), to_core(dtype), to_ints(shape))); });
}

DType TensorData::dtype() const { return detail::to_public(Access::view(*this).dtype); }
Ints TensorData::shape() const {
  return {Access::view(*this).shape.begin(), Access::view(*this).shape.end()};
}
Ints TensorData::strides() const {
  return {Access::view(*this).strides.begin(), Access::view(*this).strides.end()};
}
int64_t TensorData::size() const { return Access::view(*this).count(); }
std::string TensorData::device() const { return mg::device_of(*Access::view(*this).buffer).name(); }
bool TensorData::is_dense() const { return Access::view(*this).is_dense(); }

TensorData TensorData::reshape(const Ints& shape) const {
  return guarded(
      [&] { return Access::make(mg::reshape(Access::view(*this), to_ints(shape), std::nullopt)); });
}

TensorData TensorData::transpose(const Ints& axes) const {
  return guarded([&] { return Access::make(mg::transposed(Access::view(*this), to_ints(axes))); });
}

TensorData TensorData::slice(int64_t axis, int64_t start, int64_t count, int64_t step) const {
  const mg::TensorData& view = Access::view(*this);
  return guarded([&] {
    return Access::make(mg::sliced(view, mg::normalize_axis(axis, view.rank()), start, count, step));
  });
}

TensorData TensorData::to(const std::string& device) const {
  return guarded([&] { return Access::make(mg::move_to(device_named(device), Access::view(*this))); });
}

TensorData TensorData::copy() const {
  const mg::TensorData& view = Access::view(*this);
  return guarded([&] { return Access::make(mg::copy_to(mg::device_of(*view.buffer), view)); });
}

namespace {

void wait_for_host_access(const mg::TensorData& view, bool writing) {
  guarded([&] {
    if (!view.buffer->host_visible())
      mg::fail(ErrorKind::Usage, "the host cannot see this memory; use to(\"cpu\")");
    if (!view.is_dense())
      mg::fail(ErrorKind::Shape, "the tensor has gaps (strides ", view.strides, "); use copy()");
    if (writing && view.buffer->readonly()) mg::fail(ErrorKind::Usage, "the memory is read-only");
    writing ? view.buffer->wait_until_idle() : view.buffer->wait_for_write();
  });
}

}  // namespace

std::span<const std::byte> TensorData::bytes() const {
  const mg::TensorData& view = Access::view(*this);
  wait_for_host_access(view, false);
  return {view.address(), static_cast<size_t>(view.nbytes())};
}

std::span<std::byte> TensorData::mutable_bytes() const {
  const mg::TensorData& view = Access::view(*this);
  wait_for_host_access(view, true);
  return {view.address(), static_cast<size_t>(view.nbytes())};
}

MetalBuffer TensorData::metal_buffer() const {
  const mg::TensorData& view = Access::view(*this);
  return guarded([&] {
    const mg::NativeHandle handle = view.buffer->native_handle();
    if (!handle.object) mg::fail(ErrorKind::Usage, "this memory is in no MTLBuffer; use to(\"metal\")");
    view.buffer->wait_until_idle();
    return MetalBuffer{handle.object, handle.offset + view.offset};
  });
}

void* TensorData::host_address(DType dtype, bool writing) const {
  const mg::TensorData& view = Access::view(*this);
  if (to_core(dtype) != view.dtype)
    throw Error(Error::Kind::DType, mg::str("the elements are ", view.dtype, ", not ", name(dtype)));
  if (!view.is_aligned()) throw Error(Error::Kind::Shape, "the elements are not aligned; use copy()");
  wait_for_host_access(view, writing);
  return view.address();
}

}  // namespace mpsgraph

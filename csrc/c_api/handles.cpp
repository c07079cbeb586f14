#include "c_api/handles.h"

#include <mutex>
#include <unordered_map>

#include "base/error.h"

namespace mpsgraph::c_api {
namespace {

struct HandleTable {
  std::mutex mutex;
  std::unordered_map<const void*, std::shared_ptr<HandleObject>> objects;
  // Like aligned addresses, for languages that keep tags in a pointer's spare bits.
  uintptr_t last = 1 << 16;
  static constexpr uintptr_t kStep = 16;
};

// Never destroyed, so that a handle may be freed while the process exits.
HandleTable& table() {
  static auto* const table = new HandleTable;
  return *table;
}

}  // namespace

HandleObject::~HandleObject() = default;

mpsg_type HandleObject::keep_type(DType dtype, std::vector<Dim> shape) {
  std::vector<mpsg_dim>& dims = keep(std::vector<mpsg_dim>());
  for (const Dim& dim : keep(std::move(shape))) {
    dims.push_back({dim.size.value_or(MPSG_OPEN), dim.name.empty() ? nullptr : dim.name.c_str()});
  }
  return {to_c(dtype), dims.data(), dims.size()};
}

GraphObject::~GraphObject() {
  for (const mpsg_tensor* tensor : tensors) remove_object(tensor);
}

mpsg_tensor* GraphObject::handle_of(const Tensor& tensor) {
  mpsg_tensor*& handle = tensors.emplace_back();
  return handle = new_handle<TensorObject>(tensor, weak_from_this());
}

mpsg_tensors GraphObject::handles_of(const Tensors& list) {
  std::vector<mpsg_tensor*>& handles = keep(std::vector<mpsg_tensor*>());
  for (const Tensor& tensor : list) handles.push_back(handle_of(tensor));
  return {handles.data(), handles.size()};
}

void* register_object(std::shared_ptr<HandleObject> object) {
  const std::lock_guard lock(table().mutex);
  void* handle = reinterpret_cast<void*>(table().last += HandleTable::kStep);  // NOLINT(*-no-int-to-ptr)
  table().objects.emplace(handle, std::move(object));
  return handle;
}

std::shared_ptr<HandleObject> find_object(const void* handle) {
  const std::lock_guard lock(table().mutex);
  const auto found = table().objects.find(handle);
  return found == table().objects.end() ? nullptr : found->second;
}

// The caller destroys the object, outside the lock: that may wait, or call the user's code.
std::shared_ptr<HandleObject> remove_object(const void* handle) {
  const std::lock_guard lock(table().mutex);
  auto entry = table().objects.extract(handle);
  return entry ? std::move(entry.mapped()) : nullptr;
}

int64_t live_handle_count() {
  const std::lock_guard lock(table().mutex);
  return std::ssize(table().objects);
}

void refuse_handle(const void* handle, const char* argument, const char* kind) {
  const std::string problem = !handle               ? "is null"
                              : find_object(handle) ? mg::str("is not an ", kind)
                                                    : mg::str("has been freed, or never was an ", kind);
  throw Error(Error::Kind::Usage, mg::str("`", argument, "` ", problem));
}

}  // namespace mpsgraph::c_api

// The C API's dtypes, devices and data.
#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "c_api/arguments.h"

using namespace mpsgraph;         // NOLINT(google-build-using-namespace)
using namespace mpsgraph::c_api;  // NOLINT(google-build-using-namespace)

namespace {

// The names as C strings, until the process ends.
const std::vector<const char*>* lasting(std::vector<std::string> names) {
  static auto* const owner = new HandleObject;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  std::vector<const char*>& pointers = owner->keep(std::vector<const char*>());
  for (const std::string& name : owner->keep(std::move(names))) pointers.push_back(name.c_str());
  return &pointers;
}

std::vector<std::string> dtype_names() {
  std::vector<std::string> names;
  for (mpsg_dtype dtype = MPSG_BOOL; dtype <= MPSG_FLOAT64; ++dtype)
    names.push_back(name(dtype_from(dtype, "dtype")));
  return names;
}

struct Layout {
  explicit Layout(const mpsg_layout* given)
      : dtype(dtype_from(required(given, "layout").dtype, "layout.dtype")),
        shape(ints_of(given->shape, given->rank, "layout.shape")),
        strides(given->strides ? ints_of(given->strides, given->rank, "layout.strides") : Ints()) {}

  DType dtype;
  Ints shape;
  Ints strides;
};

// Tells the caller when its memory is no longer used.
struct Loan {
  Loan() = default;
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    if (memory.release) memory.release(memory.context);
  }

  mpsg_memory memory{};
};

TensorData data_of(const mpsg_data* data) { return object_of<DataObject>(data, "data")->value; }

template <class Make>
mpsg_status make_data(const char* function, mpsg_data** result, const Make& make) {
  return produce(function, result, [&] { return new_handle<DataObject>(make()); });
}

}  // namespace

mpsg_status mpsg_free(const void* handle) {
  return attempt(__func__, [&] {
    if (!handle) return;
    if (std::dynamic_pointer_cast<TensorObject>(find_object(handle))) {
      refuse("handle", "is a tensor, which is freed with its graph");
    }
    if (!remove_object(handle)) refuse("handle", "has been freed, or never was a handle");
  });
}

mpsg_status mpsg_dtype_name(mpsg_dtype dtype, const char** name) {
  return produce(__func__, name, [&] {
    static const std::vector<const char*>* const names = lasting(dtype_names());
    return (*names)[static_cast<size_t>(dtype_from(dtype, "dtype"))];
  });
}

mpsg_status mpsg_dtype_size(mpsg_dtype dtype, size_t* bytes) {
  return produce(__func__, bytes, [&] { return static_cast<size_t>(itemsize(dtype_from(dtype, "dtype"))); });
}

mpsg_status mpsg_devices(const char* const** names, size_t* count) {
  return attempt(__func__, [&] {
    static const std::vector<const char*>* const all = lasting(devices());
    give_list(*all, names, count);
  });
}

mpsg_status mpsg_stats(mpsg_statistics* statistics) {
  return produce(__func__, statistics, [] {
    const Stats now = stats();
    return mpsg_statistics{now.bytes_copied, now.bytes_allocated, live_handle_count()};
  });
}

mpsg_status mpsg_data_wrap(const mpsg_memory* memory, const mpsg_layout* layout, mpsg_data** data) {
  return produce(__func__, data, [&] {
    const mpsg_memory& lent = required(memory, "memory");
    const Layout view(layout);
    const auto loan = std::make_shared<Loan>();
    const auto wrap = [&](auto* address) {
      return TensorData::wrap_bytes(address, lent.size, view.dtype, view.shape, view.strides,
                                    static_cast<int64_t>(lent.offset), loan);
    };
    mpsg_data* handle =
        new_handle<DataObject>(lent.writable ? wrap(const_cast<void*>(lent.address)) : wrap(lent.address));
    // Only now, so that a failed call leaves the memory with the caller.
    loan->memory = lent;
    return handle;
  });
}

mpsg_status mpsg_data_wrap_metal(void* buffer, size_t offset, const mpsg_layout* layout, mpsg_data** data) {
  return make_data(__func__, data, [&] {
    const Layout view(layout);
    return TensorData::wrap_metal({buffer, static_cast<int64_t>(offset)}, view.dtype, view.shape,
                                  view.strides);
  });
}

mpsg_status mpsg_data_empty(const int64_t* shape, size_t rank, mpsg_dtype dtype, const char* device,
                            mpsg_data** data) {
  return make_data(__func__, data, [&] {
    return TensorData::empty(ints_of(shape, rank, "shape"), dtype_from(dtype, "dtype"),
                             text_or_empty(device));
  });
}

mpsg_status mpsg_data_zeros(const int64_t* shape, size_t rank, mpsg_dtype dtype, const char* device,
                            mpsg_data** data) {
  return make_data(__func__, data, [&] {
    return TensorData::zeros(ints_of(shape, rank, "shape"), dtype_from(dtype, "dtype"),
                             text_or_empty(device));
  });
}

mpsg_status mpsg_data_layout(const mpsg_data* data, mpsg_layout* layout) {
  return produce(__func__, layout, [&] {
    const auto object = object_of<DataObject>(data, "data");
    return mpsg_layout{to_c(object->value.dtype()), object->shape.data(), object->shape.size(),
                       object->strides.data()};
  });
}

mpsg_status mpsg_data_device(const mpsg_data* data, const char** device) {
  return produce(__func__, device, [&] { return object_of<DataObject>(data, "data")->device.c_str(); });
}

mpsg_status mpsg_data_reshape(const mpsg_data* data, const int64_t* shape, size_t rank, mpsg_data** result) {
  return make_data(__func__, result, [&] { return data_of(data).reshape(ints_of(shape, rank, "shape")); });
}

mpsg_status mpsg_data_transpose(const mpsg_data* data, const int64_t* axes, size_t rank, mpsg_data** result) {
  return make_data(__func__, result, [&] { return data_of(data).transpose(ints_of(axes, rank, "axes")); });
}

mpsg_status mpsg_data_slice(const mpsg_data* data, int64_t axis, int64_t start, int64_t count, int64_t step,
                            mpsg_data** result) {
  return make_data(__func__, result, [&] { return data_of(data).slice(axis, start, count, step); });
}

mpsg_status mpsg_data_to(const mpsg_data* data, const char* device, mpsg_data** result) {
  return make_data(__func__, result, [&] { return data_of(data).to(text_or_empty(device)); });
}

mpsg_status mpsg_data_copy(const mpsg_data* data, mpsg_data** result) {
  return make_data(__func__, result, [&] { return data_of(data).copy(); });
}

mpsg_status mpsg_data_bytes(const mpsg_data* data, const void** bytes, size_t* size) {
  return produce(__func__, bytes, [&] {
    const std::span<const std::byte> all = data_of(data).bytes();
    required(size, "size") = all.size();
    return all.data();
  });
}

mpsg_status mpsg_data_mutable_bytes(const mpsg_data* data, void** bytes, size_t* size) {
  return produce(__func__, bytes, [&] {
    const std::span<std::byte> all = data_of(data).mutable_bytes();
    required(size, "size") = all.size();
    return all.data();
  });
}

mpsg_status mpsg_data_metal_buffer(const mpsg_data* data, void** buffer, size_t* offset) {
  return produce(__func__, buffer, [&] {
    const MetalBuffer found = data_of(data).metal_buffer();
    required(offset, "offset") = static_cast<size_t>(found.offset);
    return found.object;
  });
}

mpsg_status mpsg_data_read(const mpsg_data* data, mpsg_dtype dtype, void* destination, size_t size) {
  return attempt(__func__, [&] {
    const TensorData source = data_of(data);
    if (const DType wanted = dtype_from(dtype, "dtype"); wanted != source.dtype()) {
      throw Error(Error::Kind::DType,
                  mg::str("the elements are ", name(source.dtype()), ", not ", name(wanted)));
    }
    const auto held = static_cast<size_t>(source.size() * itemsize(source.dtype()));
    if (size != held) throw Error(Error::Kind::Shape, mg::str("the data has ", held, " bytes, not ", size));
    if (size == 0) return;
    const TensorData on_host = source.to("cpu");
    const TensorData dense = on_host.is_dense() ? on_host : on_host.copy();
    std::copy_n(dense.bytes().data(), size, &required(static_cast<std::byte*>(destination), "destination"));
  });
}

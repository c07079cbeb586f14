// The objects behind the C API's handles.
//
// A handle is a serial number in a table, not an address. So a stale or foreign one can be told from a live
// one without reading through it, and a handle may be freed while another thread's call still uses it.
#pragma once

#include "mpsgraph/mpsgraph.h"
#include "mpsgraph/mpsgraph_c.h"

namespace mpsgraph::c_api {

struct HandleObject {
  HandleObject() = default;
  HandleObject(const HandleObject&) = delete;
  HandleObject& operator=(const HandleObject&) = delete;
  virtual ~HandleObject();

  // Gives a result an address that lasts as long as this object.
  template <class T>
  T& keep(T value) {
    const auto kept = std::make_shared<T>(std::move(value));
    kept_.push_back(kept);
    return *kept;
  }
  mpsg_type keep_type(DType dtype, std::vector<Dim> shape);

 private:
  std::vector<std::shared_ptr<void>> kept_;
};

struct GraphObject final : HandleObject, std::enable_shared_from_this<GraphObject> {
  using Handle = mpsg_graph;
  static constexpr const char* kKind = "mpsg_graph";

  explicit GraphObject(Graph value) : value(std::move(value)) {}
  ~GraphObject() override;

  mpsg_tensor* handle_of(const Tensor& tensor);
  mpsg_tensors handles_of(const Tensors& list);

  Graph value;
  std::vector<mpsg_tensor*> tensors;
};

struct TensorObject final : HandleObject {
  using Handle = mpsg_tensor;
  static constexpr const char* kKind = "mpsg_tensor";

  TensorObject(const Tensor& tensor, std::weak_ptr<GraphObject> graph)
      : value(tensor), graph(std::move(graph)), type(keep_type(tensor.dtype(), tensor.shape())) {}

  Tensor value;
  std::weak_ptr<GraphObject> graph;
  mpsg_type type;
};

struct DataObject final : HandleObject {
  using Handle = mpsg_data;
  static constexpr const char* kKind = "mpsg_data";

  explicit DataObject(const TensorData& data)
      : value(data), shape(data.shape()), strides(data.strides()), device(data.device()) {}

  TensorData value;
  Ints shape;
  Ints strides;
  std::string device;
};

void* register_object(std::shared_ptr<HandleObject> object);
// Both give null if the handle is not live.
std::shared_ptr<HandleObject> find_object(const void* handle);
std::shared_ptr<HandleObject> remove_object(const void* handle);
int64_t live_handle_count();

template <class Object, class... Values>
typename Object::Handle* new_handle(Values&&... values) {
  return static_cast<typename Object::Handle*>(
      register_object(std::make_shared<Object>(std::forward<Values>(values)...)));
}

[[noreturn]] void refuse_handle(const void* handle, const char* argument, const char* kind);

template <class Object>
std::shared_ptr<Object> object_of(const typename Object::Handle* handle, const char* argument) {
  std::shared_ptr<Object> object = std::dynamic_pointer_cast<Object>(find_object(handle));
  if (!object) refuse_handle(handle, argument, Object::kKind);
  return object;
}

inline mpsg_dtype to_c(DType dtype) { return static_cast<mpsg_dtype>(dtype) + MPSG_BOOL; }

}  // namespace mpsgraph::c_api

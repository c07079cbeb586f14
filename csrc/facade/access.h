// Between the public types, which hide what they hold, and the core's.
#pragma once

#include "base/error.h"
#include "ir/graph.h"
#include "mpsgraph/executable.h"

namespace mg {
class Device;
}

namespace mpsgraph::detail {

static_assert(static_cast<int>(DType::Float64) == static_cast<int>(mg::DType::Float64));
static_assert(static_cast<int>(Error::Kind::Device) == static_cast<int>(mg::ErrorKind::Device));

// Rethrows the exception being handled, as a public error if it is the core's.
[[noreturn]] void rethrow_as_public();

template <class Work>
decltype(auto) guarded(Work&& work) {
  try {
    return work();
  } catch (...) {
    rethrow_as_public();
  }
}

mg::DType to_core(DType dtype);
inline DType to_public(mg::DType dtype) { return static_cast<DType>(dtype); }
inline mg::Ints to_ints(const Ints& values) { return {values.begin(), values.end()}; }
mg::Device& device_named(const std::string& name);
std::vector<Dim> public_shape(const mg::Graph& graph, mg::ValueId value);
// Throws, listing the names, if there is no such input or output.
size_t position_of(const std::string& name, const std::vector<TensorInfo>& infos, const char* role);

// Every getter throws for a handle that refers to nothing.
struct Access {
  static const mg::TensorData& view(const TensorData& data) {
    return held<const mg::TensorData>(data.view_.get(), "TensorData");
  }
  static TensorData make(mg::TensorData view) {
    TensorData data;
    data.view_ = std::make_shared<mg::TensorData>(std::move(view));
    return data;
  }

  static std::shared_ptr<mg::Graph> graph(const Tensor& tensor) {
    return {tensor.graph_, &held<mg::Graph>(tensor.graph_.get(), "Tensor")};
  }
  static std::shared_ptr<mg::Graph> graph(const Graph& graph) {
    return {graph.graph_, &held<mg::Graph>(graph.graph_.get(), "Graph")};
  }
  static mg::ValueId id(const Tensor& tensor) { return tensor.id_; }
  static Tensor make(const std::shared_ptr<mg::Graph>& graph, mg::ValueId id) {
    Tensor tensor;
    tensor.graph_ = graph;
    tensor.id_ = id;
    return tensor;
  }

  template <class State>
  static const State& state(const Executable& executable) {
    return held<const State>(executable.state_.get(), "Executable");
  }
  static Executable make_executable(std::shared_ptr<const void> state) {
    Executable executable;
    executable.state_ = std::move(state);
    return executable;
  }

  template <class T, class Void>
  static T& held(Void* pointer, const char* type) {
    if (!pointer) throw Error(Error::Kind::Usage, mg::str("this ", type, " is empty or has been moved from"));
    return *static_cast<T*>(pointer);
  }
};

}  // namespace mpsgraph::detail

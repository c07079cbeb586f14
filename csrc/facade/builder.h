// Calls the core's graph builder with public arguments.
#pragma once

#include "facade/access.h"
#include "ir/ops/tensor.h"

namespace mpsgraph::detail {

// Converts the arguments and results of one call, all of which belong to one graph.
class Builder {
 public:
  using GraphRef = std::shared_ptr<mg::Graph>;

  // Takes the graph from the first argument that has one.
  template <class... Arguments>
  explicit Builder(const Arguments&... arguments) {
    (notice(arguments), ...);
    if (!graph_) throw Error(Error::Kind::Usage, "at least one operand must be a Tensor");
  }

  const GraphRef& graph() const { return graph_; }
  // Leaves the graph as it was if `add_nodes` fails.
  void run(const char* function, const std::function<void()>& add_nodes) const;

  mg::ops::Tensor lower(const Tensor& tensor) const;
  mg::ops::Operand lower(const Operand& operand) const;
  mg::ops::Extent lower(const Extent& extent) const;
  mg::ops::Tensors lower(const Tensors& tensors) const;
  mg::ops::Operands lower(const std::vector<Operand>& operands) const;
  mg::ops::Extents lower(const Extents& extents) const;
  std::vector<mg::NamedValue> lower(const NamedTensors& tensors) const;
  mg::ops::OptionalOperand lower(const std::optional<Operand>& operand) const;
  static std::optional<mg::DType> lower(std::optional<DType> dtype);
  static mg::Graph& lower(const GraphRef& graph) { return *graph; }
  static mg::DType lower(DType dtype) { return to_core(dtype); }
  static mg::Ints lower(const Ints& values) { return to_ints(values); }
  template <class Plain>
  static const Plain& lower(const Plain& value) {
    return value;  // NOLINT(bugprone-return-const-ref-from-parameter): used within the caller's expression
  }

  Tensor lift(mg::ops::Tensor tensor) const { return Access::make(graph_, tensor.id); }
  Tensors lift(const mg::ops::Tensors& tensors) const;

 private:
  void notice(const GraphRef& graph) { graph_ = graph_ ? graph_ : graph; }
  void notice(const Tensor& tensor) { notice(Access::graph(tensor)); }
  void notice(const Operand& operand);
  template <class T>
  void notice(const std::vector<T>& items) {
    for (const T& item : items) notice(item);
  }
  void notice(const auto& /*plain*/) {}

  GraphRef graph_;
};

inline std::optional<mg::Ints> or_all(const Ints& axes) {
  return axes.empty() ? std::nullopt : std::optional(to_ints(axes));
}
inline std::optional<Operand> if_given(const Tensor& tensor) {
  return tensor ? std::optional<Operand>(tensor) : std::nullopt;
}
inline std::vector<Operand> operands(const Tensors& tensors) { return {tensors.begin(), tensors.end()}; }

template <class Result, class... Parameters, class... Arguments>
auto build(const char* name, Result (*function)(Parameters...), const Arguments&... arguments) {
  const Builder builder(arguments...);
  Result result;
  builder.run(name, [&] { result = function(builder.lower(arguments)...); });
  return builder.lift(result);
}

}  // namespace mpsgraph::detail

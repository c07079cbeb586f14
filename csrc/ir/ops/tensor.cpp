#include "ir/ops/tensor.h"

#include <algorithm>
#include <limits>

#include "base/element.h"
#include "ir/ops/ops.h"
#include "memory/stats.h"

namespace mg::ops {
namespace {

DType signed_integer_of_size(int64_t bytes) {
  return bytes == 2 ? DType::Int16 : bytes == 4 ? DType::Int32 : DType::Int64;
}

Graph& graph_of(const Operands& operands) {
  for (const Operand& operand : operands) {
    if (operand.graph() != nullptr) return *operand.graph();
  }
  fail(ErrorKind::Usage, "at least one operand must be a tensor");
}

void check_belongs(const Graph& graph, Tensor x) {
  if (x.graph != &graph) fail(ErrorKind::Usage, "the operands belong to different graphs");
  if (!graph.contains(x.id)) {
    fail(ErrorKind::Usage, "a tensor made inside a branch or a loop body cannot be used outside it");
  }
}

}  // namespace

std::string to_string(Tensor x) { return x.graph->describe(x.id); }

Operand Operand::weak_array(TensorData array) {
  Operand operand(0.0);
  operand.array_ = std::make_shared<const TensorData>(std::move(array));
  return operand;
}

Operand& Operand::in(Graph& graph) {
  if (is_weak()) tensor_.graph = &graph;
  return *this;
}

bool Operand::fits(DType dtype) const {
  if (!is_weak() || !is_integer(weak_dtype_) || !is_integer(dtype)) return true;
  if (weak_dtype_ == DType::UInt64) return dtype == DType::UInt64;
  if (is_unsigned_integer(dtype) && integer_ < 0) return false;
  int64_t element = 0;
  store_int64(dtype, &element, integer_);
  return load_int64(dtype, &element) == integer_;
}

Tensor Operand::to(Graph& graph, DType dtype) const {
  if (!is_weak()) {
    check_belongs(graph, tensor_);
    return astype(tensor_, dtype);
  }
  if (!fits(dtype)) {
    const bool is_large = weak_dtype_ == DType::UInt64;
    fail(ErrorKind::DType, is_large ? str(static_cast<uint64_t>(integer_)) : str(integer_),
         " is out of the range of ", dtype);
  }
  TensorData data = TensorData::allocate(dtype, array_ ? array_->shape : Shape{});
  if (array_) {
    count_copy(data.nbytes());
    for (int64_t i = 0, count = data.count(); i < count; ++i) {
      store_double(dtype, data.address() + i * itemsize(dtype),
                   load_double(DType::Float64, array_->address() + i * sizeof(double)));
    }
  } else if (is_float(weak_dtype_) || is_float(dtype)) {
    store_double(dtype, data.address(), real_);
  } else {
    store_int64(dtype, data.address(), integer_);
  }
  return {&graph, graph.add_constant(std::move(data))};
}

Tensor Operand::to(Graph& graph) const { return to(graph, result_type({*this})); }

DType promote_types(DType a, DType b) {
  if (a == b || b == DType::Bool) return a;
  if (a == DType::Bool) return b;
  if (is_float(a) != is_float(b)) return is_float(a) ? a : b;
  if (is_float(a) && itemsize(a) == itemsize(b)) return DType::Float32;
  if (is_float(a) || is_signed_integer(a) == is_signed_integer(b)) return itemsize(a) > itemsize(b) ? a : b;
  if (is_unsigned_integer(a)) std::swap(a, b);
  if (b == DType::UInt64) fail(ErrorKind::DType, a, " and uint64 have no common dtype; cast one of them");
  return signed_integer_of_size(std::max(itemsize(a), 2 * itemsize(b)));
}

DType result_type(const Operands& operands) {
  DType strong = DType::Bool;
  DType weak = DType::Bool;
  for (const Operand& operand : operands) {
    if (operand.is_weak()) {
      weak = std::max(weak, operand.dtype());
    } else {
      strong = promote_types(strong, operand.dtype());
    }
  }
  if (is_float(weak) && !is_float(strong)) return DType::Float32;
  return strong == DType::Bool ? weak : strong;
}

Tensors promote(const Operands& operands, std::optional<DType> dtype) {
  Graph& graph = graph_of(operands);
  const DType common = dtype ? *dtype : result_type(operands);
  Tensors tensors;
  tensors.reserve(operands.size());
  for (const Operand& operand : operands) tensors.push_back(operand.to(graph, common));
  return tensors;
}

Tensors promote_to_float(const Operands& operands) {
  DType dtype = DType::Bool;
  for (const Operand& operand : operands) {
    if (!operand.is_weak() && is_float(operand.dtype())) dtype = promote_types(dtype, operand.dtype());
  }
  return promote(operands, is_float(dtype) ? dtype : DType::Float32);
}

Tensor emit(Op op, const Tensors& operands, Attributes attrs) {
  Graph& graph = *operands.front().graph;
  ValueIds ids;
  for (const Tensor& operand : operands) {
    check_belongs(graph, operand);
    ids.push_back(operand.id);
  }
  return {&graph, graph.add(op, std::move(ids), std::move(attrs))};
}

Tensor constant_ints(Graph& graph, const Ints& values) { return {&graph, graph.add_ints(values)}; }

Tensor astype(Tensor x, DType dtype) {
  return x.dtype() == dtype ? x : emit(Op::Cast, {x}, {{Attr::DType, dtype}});
}

Tensor to_float(Tensor x) { return is_float(x.dtype()) ? x : astype(x, DType::Float32); }

Tensor widen(Tensor x) { return x.dtype() == DType::Float64 ? x : astype(x, DType::Float32); }

Tensor to_index(Tensor x) {
  if (!is_integer(x.dtype())) fail(ErrorKind::DType, "indices and sizes must be integers, not ", x);
  if (x.dtype() == DType::UInt64) x = emit(Op::Minimum, promote({x, std::numeric_limits<int64_t>::max()}));
  return astype(x, DType::Int64);
}

void build_as(Graph& graph, std::string_view function, const std::function<void()>& build) {
  const size_t first_node = graph.nodes().size();
  const Source source = graph.source();
  try {
    build();
  } catch (const Error& error) {
    graph.truncate(first_node);
    const std::string& message = error.message();
    const bool has_source = !source || message.find(*source) != std::string::npos;
    const std::string prefix = str(function, ": ");
    fail(error.kind(), message.starts_with(prefix) ? "" : prefix, message,
         has_source ? "" : " (at " + *source + ")");
  }
}

Ints normalize_axes(const Ints& axes, int64_t rank) {
  Ints wrapped;
  for (const int64_t axis : axes) {
    const int64_t position = normalize_axis(axis, rank);
    if (contains(wrapped, position)) fail(ErrorKind::Shape, "axis ", position, " is repeated in ", axes);
    wrapped.push_back(position);
  }
  return wrapped;
}

Ints axis_range(int64_t first, int64_t end) {
  Ints axes;
  for (int64_t axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

bool contains(const Ints& values, int64_t value) {
  return std::find(values.begin(), values.end(), value) != values.end();
}

}  // namespace mg::ops

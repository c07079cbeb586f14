// The handles that composite ops are written in, and the promotion rules.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "ir/graph.h"

namespace mg::ops {

// A value of a graph, which it does not own.
struct Tensor {
  Graph* graph = nullptr;
  ValueId id = kNoValue;

  DType dtype() const { return graph->dtype(id); }
  int64_t rank() const { return static_cast<int64_t>(graph->rank(id)); }
  const Dims& dims() const { return graph->type(id).dims; }
  // Wraps a negative axis, and raises for one that is out of range.
  int64_t axis(int64_t axis) const { return normalize_axis(axis, graph->rank(id)); }
};

using Tensors = std::vector<Tensor>;

std::string to_string(Tensor x);  // "float32[batch, 3]"

// A tensor, or a weak value: a number or a float64 array that takes its dtype from the tensors it meets.
class Operand {
 public:
  // NOLINTBEGIN(google-explicit-constructor): `x * 2` is the point
  Operand(Tensor tensor) : tensor_(tensor) {}
  Operand(double value) : weak_dtype_(DType::Float64), real_(value) {}
  template <std::integral T>
  Operand(T value) : integer_(static_cast<int64_t>(value)), real_(static_cast<double>(value)) {
    if constexpr (std::is_same_v<T, bool>) weak_dtype_ = DType::Bool;
    if (real_ > 0 && integer_ < 0) weak_dtype_ = DType::UInt64;
  }
  // NOLINTEND(google-explicit-constructor)
  // Borrows a dense float64 array until it is converted.
  static Operand weak_array(TensorData array);

  // Names the graph of a weak value, for calls in which no operand is a tensor.
  Operand& in(Graph& graph);
  Graph* graph() const { return tensor_.graph; }
  bool is_weak() const { return tensor_.id == kNoValue; }
  bool is_number() const { return is_weak() && !array_; }
  // For a weak value, the widest dtype of its kind.
  DType dtype() const { return is_weak() ? weak_dtype_ : tensor_.dtype(); }
  // Only for a number.
  double real() const { return real_; }
  int64_t integer() const { return integer_; }
  // False for a weak integer that is out of the dtype's range.
  bool fits(DType dtype) const;

  // Casts a tensor, or makes a constant of a weak value, which must fit.
  Tensor to(Graph& graph, DType dtype) const;
  // In the dtype that the operand has alone: a weak float is float32.
  Tensor to(Graph& graph) const;

 private:
  Tensor tensor_;
  DType weak_dtype_ = DType::Int64;
  int64_t integer_ = 0;
  double real_ = 0;
  std::shared_ptr<const TensorData> array_;
};

using Operands = std::vector<Operand>;
using OptionalOperand = std::optional<Operand>;

// The Array API's table. Bool yields to anything, integers yield to floats, and the two half floats give
// float32. Raises for uint64 with a signed integer.
DType promote_types(DType a, DType b);
DType result_type(const Operands& operands);
// The operands in one dtype, by default their result type.
Tensors promote(const Operands& operands, std::optional<DType> dtype = {});
// As `promote`, with float32 in place of an integer or bool result.
Tensors promote_to_float(const Operands& operands);

// Appends one primitive, with no promotion. Raises unless the operands share a graph.
Tensor emit(Op op, const Tensors& operands, Attributes attrs = {});
Tensor constant_ints(Graph& graph, const Ints& values);
// Float32 in place of integers and bool.
Tensor to_float(Tensor x);
// Float32 in place of everything but float64: what half precision computes in.
Tensor widen(Tensor x);
// Int64, from any integer dtype. A uint64 too large for it stays too large instead of turning negative.
Tensor to_index(Tensor x);

// Runs `build`. If that raises, removes its nodes and adds the function's name and the source to the message.
void build_as(Graph& graph, std::string_view function, const std::function<void()>& build);

// A size, count or offset: a number, or an integer that the graph computes. It adds no node until it is used,
// and arithmetic on numbers adds none at all.
class Extent {
 public:
  Extent(int64_t value) : value_(value) {}  // NOLINT(google-explicit-constructor)
  // From an integer tensor of one element.
  explicit Extent(Tensor tensor);
  static Extent of_axis(Tensor x, int64_t axis);
  // The elements of an integer tensor of rank 0, or of rank 1 and a static length.
  static std::vector<Extent> elements(Tensor vector);

  bool is_static() const { return source_.graph == nullptr; }
  bool is(int64_t value) const { return is_static() && value_ == value; }
  // Only when static.
  int64_t value() const { return value_; }
  // Whether it is known not to be negative.
  bool is_size() const;
  // A weak integer, or an int64 of rank 0.
  Operand operand() const;
  Graph* graph() const { return source_.graph; }

  // One int64 tensor of rank 1.
  friend Tensor pack(Graph& graph, const std::vector<Extent>& extents);

 private:
  Extent(Tensor source, int64_t position, bool is_axis)
      : source_(source), value_(position), is_axis_(is_axis) {}
  // This and the `count - 1` extents that follow it in its source.
  Tensor run(int64_t count) const;

  Tensor source_;
  int64_t value_;  // the number, or else the position among the source's axes or elements
  bool is_axis_ = false;
};

using Extents = std::vector<Extent>;

Tensor pack(Graph& graph, const Extents& extents);

Extent operator+(const Extent& a, const Extent& b);
Extent operator-(const Extent& a, const Extent& b);
Extent operator*(const Extent& a, const Extent& b);
// Truncates, and gives 0 for a divisor of 0.
Extent operator/(const Extent& a, const Extent& b);
Extent larger(const Extent& a, const Extent& b);
Extent smaller(const Extent& a, const Extent& b);

inline Extent extent(Tensor x, int64_t axis) { return Extent::of_axis(x, x.axis(axis)); }
// Of axes `first` to `end - 1`.
Extents extents(Tensor x, int64_t first, int64_t end);
inline Extents extents(Tensor x) { return extents(x, 0, x.rank()); }
Extents repeated(int64_t count, int64_t value);
Extents join(std::initializer_list<Extents> parts);
Extent product(const Extents& extents);
// Empty unless all are static.
std::optional<Ints> static_values(const Extents& extents);

// Whether both are static and unequal.
inline bool conflict(Dim a, Dim b) { return a.is_static() && b.is_static() && a != b; }

// Wrapped, in the order given. Raises for a repeat.
Ints normalize_axes(const Ints& axes, int64_t rank);
// first, first + 1, ..., end - 1.
Ints axis_range(int64_t first, int64_t end);
bool contains(const Ints& values, int64_t value);

}  // namespace mg::ops

#include "coreml/mil.h"

#include <algorithm>

#include "base/element.h"

namespace mg::coreml {
namespace {

TensorData integer_data(DType dtype, const Ints& values) {
  const TensorData data = TensorData::allocate(dtype, {std::ssize(values)});
  for (size_t i = 0; i < values.size(); ++i) {
    store_int64(dtype, data.address() + i * itemsize(dtype),
                std::clamp<int64_t>(values[i], INT32_MIN, INT32_MAX));
  }
  return data;
}

Shape broadcast_shape(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shape(b, a);
  Shape shape = a;
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& extent = shape[a.size() - b.size() + i];
    if (extent == 1 || (extent == kFlexible && b[i] != 1)) extent = b[i];
  }
  return shape;
}

std::string_view name_in_cast(MilElement element) {
  if (element == MilElement::Bool) return "bool";
  if (element == MilElement::Int32) return "int32";
  return element == MilElement::Float16 ? "fp16" : "fp32";
}

}  // namespace

DType carrier_of(DType dtype) {
  if (is_integer(dtype)) return DType::Int32;
  return dtype == DType::Bool || dtype == DType::Float16 ? dtype : DType::Float32;
}

MilElement element_of(DType dtype) {
  if (is_integer(dtype)) return MilElement::Int32;
  if (dtype == DType::Bool) return MilElement::Bool;
  return dtype == DType::Float16 ? MilElement::Float16 : MilElement::Float32;
}

MilProgram::MilProgram() { open_block(); }
MilProgram::~MilProgram() = default;

MilId MilProgram::add_value(MilValue::Origin origin, const MilType& type, std::string_view label) {
  values_.push_back({origin, type, label});
  return static_cast<MilId>(values_.size() - 1);
}

MilId MilProgram::constant(const MilType& type, TensorData data) {
  const MilId id = add_value(MilValue::Origin::Constant, type, "constant");
  (*this)[id].data = std::move(data);
  return id;
}

MilId MilProgram::number(MilElement element, double value) {
  if (element == MilElement::Bool) return flag(value != 0);
  if (element == MilElement::Int32) return integer(static_cast<int64_t>(value));
  const TensorData data =
      TensorData::allocate(element == MilElement::Float16 ? DType::Float16 : DType::Float32, {});
  store_double(data.dtype, data.address(), value);
  return constant({element, {}}, data);
}

MilId MilProgram::integer(int64_t value) {
  return constant({MilElement::Int32, {}}, integer_data(DType::Int32, {value}));
}

MilId MilProgram::integers(const Ints& values) {
  return constant({MilElement::Int32, {std::ssize(values)}}, integer_data(DType::Int32, values));
}

MilId MilProgram::flag(bool value) {
  return constant({MilElement::Bool, {}}, integer_data(DType::Bool, {value}));
}

MilId MilProgram::flags(const Ints& values) {
  return constant({MilElement::Bool, {std::ssize(values)}}, integer_data(DType::Bool, values));
}

MilId MilProgram::text(std::string_view value) {
  const MilId id = constant({MilElement::String, {}}, {});
  (*this)[id].text = value;
  return id;
}

MilId MilProgram::weight(std::string_view type, const MilType& result, MilArguments arguments) {
  const MilId id = add_value(MilValue::Origin::Weight, result, "weight");
  weights_.push_back({type, std::move(arguments), {id}, {}});
  return id;
}

MilId MilProgram::add(std::string_view type, const MilType& result, MilArguments arguments) {
  return add(type, {result}, std::move(arguments), {})[0];
}

MilIds MilProgram::add(std::string_view type, const std::vector<MilType>& results, MilArguments arguments,
                       std::vector<MilBlock> blocks) {
  MilIds ids;
  for (const MilType& result : results) ids.push_back(add_value(MilValue::Origin::Result, result, type));
  open_blocks_.back().operations.push_back({type, std::move(arguments), ids, std::move(blocks)});
  return ids;
}

MilId MilProgram::unary(std::string_view type, MilId x) { return add(type, this->type(x), {{"x", x}}); }

MilId MilProgram::binary(std::string_view type, MilId x, MilId y) {
  const MilType& left = this->type(x);
  return add(type, left.with(broadcast_shape(left.shape, this->type(y).shape)), {{"x", x}, {"y", y}});
}

MilId MilProgram::cast(MilId x, MilElement element) {
  if (type(x).element == element) return x;
  return add("cast", type(x).with(element), {{"x", x}, {"dtype", text(name_in_cast(element))}});
}

void MilProgram::open_block() { open_blocks_.emplace_back(); }

MilId MilProgram::add_parameter(const MilType& type) {
  const MilId id = add_value(MilValue::Origin::Parameter, type, "argument");
  open_blocks_.back().parameters.push_back(id);
  return id;
}

MilBlock MilProgram::close_block(const MilIds& results) {
  MilBlock& open = open_blocks_.back();
  // Values are numbered in order, and those of an inner block cannot be named here.
  const MilId first_own =
      open.operations.empty() ? static_cast<MilId>(values_.size()) : open.operations.front().results[0];
  for (const MilId result : results) {
    const bool is_own = result >= first_own && (*this)[result].origin == MilValue::Origin::Result;
    const bool is_taken = std::find(open.results.begin(), open.results.end(), result) != open.results.end();
    open.results.push_back(is_own && !is_taken ? result : unary("identity", result));
  }
  MilBlock block = std::move(open);
  open_blocks_.pop_back();
  return block;
}

}  // namespace mg::coreml

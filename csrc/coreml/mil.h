// A program in Core ML's intermediate language, MIL, while it is being written.
#pragma once

#include <deque>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "memory/tensor_data.h"

namespace mg::coreml {

// The numbers are those of `DataType` in Apple's MIL.proto.
enum class MilElement : uint8_t {
  Bool = 1,
  String = 2,
  Float16 = 10,
  Float32 = 11,
  Int8 = 21,
  Int32 = 23,
  Int4 = 25,
  UInt8 = 31,
  UInt4 = 35,
};

inline constexpr int64_t kFlexible = -1;
inline constexpr size_t kMaxMilRank = 5;

// Core ML computes in bool, int32, float16 and float32. Every dtype is held in one of those.
DType carrier_of(DType dtype);
MilElement element_of(DType dtype);

struct MilType {
  MilElement element = MilElement::Float32;
  Shape shape;  // may hold `kFlexible`

  MilType with(MilElement other) const { return {other, shape}; }
  MilType with(const Shape& other) const { return {element, other}; }
  bool operator==(const MilType&) const = default;
};

// An index into a program's values.
enum class MilId : uint32_t {};
using MilIds = SmallVector<MilId, 2>;

struct MilValue {
  enum class Origin : uint8_t { Parameter, Constant, Weight, Result };

  Origin origin;
  MilType type;
  std::string_view label;  // what a name is made from
  std::string name;        // only for the model's inputs and outputs
  TensorData data;         // a constant's bytes, as the file holds them
  std::string_view text;   // a constant string
};

struct MilArgument {
  MilArgument(std::string_view name, MilId value) : name(name), values{value} {}
  MilArgument(std::string_view name, MilIds values) : name(name), values(std::move(values)) {}

  std::string_view name;
  MilIds values;
};
using MilArguments = std::vector<MilArgument>;

struct MilOperation;

struct MilBlock {
  MilIds parameters;
  std::vector<MilOperation> operations;
  MilIds results;
};

struct MilOperation {
  std::string_view type;
  MilArguments arguments;
  MilIds results;
  std::vector<MilBlock> blocks;
};

// Ops go into the innermost open block. Constants and weights belong to no block, so all can use them. What
// no output needs is left out of the file. Every `string_view` given here must be a literal.
class MilProgram {
 public:
  MilProgram();
  MilProgram(const MilProgram&) = delete;
  MilProgram& operator=(const MilProgram&) = delete;
  ~MilProgram();

  // The data is dense, and has the element's layout.
  MilId constant(const MilType& type, TensorData data);
  MilId number(MilElement element, double value);
  // These two saturate.
  MilId integer(int64_t value);
  MilId integers(const Ints& values);
  MilId flag(bool value);
  MilId flags(const Ints& values);
  MilId text(std::string_view value);
  // A `constexpr_` op, whose result counts as a constant.
  MilId weight(std::string_view type, const MilType& result, MilArguments arguments);

  MilId add(std::string_view type, const MilType& result, MilArguments arguments);
  MilIds add(std::string_view type, const std::vector<MilType>& results, MilArguments arguments,
             std::vector<MilBlock> blocks);
  // An elementwise op whose result has x's type.
  MilId unary(std::string_view type, MilId x);
  // An elementwise op whose result has the operands' element and their broadcast shape.
  MilId binary(std::string_view type, MilId x, MilId y);
  MilId cast(MilId x, MilElement element);

  // The function's body is open from the start.
  void open_block();
  MilId add_parameter(const MilType& type);
  // Each result becomes a value that the block itself makes, and that no other result shares.
  MilBlock close_block(const MilIds& results);

  MilValue& operator[](MilId id) { return values_[static_cast<size_t>(id)]; }
  const MilValue& operator[](MilId id) const { return values_[static_cast<size_t>(id)]; }
  const MilType& type(MilId id) const { return (*this)[id].type; }
  size_t value_count() const { return values_.size(); }
  const std::vector<MilOperation>& weights() const { return weights_; }

 private:
  MilId add_value(MilValue::Origin origin, const MilType& type, std::string_view label);

  std::deque<MilValue> values_;
  std::vector<MilOperation> weights_;
  std::vector<MilBlock> open_blocks_;
};

}  // namespace mg::coreml

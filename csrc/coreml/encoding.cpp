// Field numbers are those of Model.proto, FeatureTypes.proto and MIL.proto in Apple's coremltools.
#include "coreml/encoding.h"

#include <algorithm>
#include <array>
#include <bit>
#include <unordered_set>

#include "base/element.h"
#include "base/error.h"

namespace mg::coreml {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int kSpecificationVersion = 9;  // macOS 15 and iOS 18
constexpr std::string_view kOpset = "CoreML8";
// As in coremltools, shorter constants stay in the specification.
constexpr int64_t kFewestBlobElements = 10;

// Protobuf's wire format.
class ProtoMessage {
 public:
  ProtoMessage& number(int field, int64_t value) { return varint(field * 8).varint(value); }
  ProtoMessage& bytes(int field, std::string_view value) {
    varint(field * 8 + 2).varint(std::ssize(value));
    bytes_ += value;
    return *this;
  }
  ProtoMessage& nested(int field, const ProtoMessage& value) { return bytes(field, value.bytes_); }
  ProtoMessage& entry(int field, std::string_view key, const ProtoMessage& value) {
    return nested(field, ProtoMessage().bytes(1, key).nested(2, value));
  }
  ProtoMessage& numbers(int field, const Ints& values) {
    ProtoMessage packed;
    for (const int64_t value : values) packed.varint(value);
    return values.empty() ? *this : nested(field, packed);
  }
  std::string take() { return std::move(bytes_); }

 private:
  [[gnu::noinline]] ProtoMessage& varint(int64_t value) {
    auto rest = static_cast<uint64_t>(value);
    for (; rest >= 0x80; rest >>= 7U) bytes_ += static_cast<char>(rest | 0x80U);
    bytes_ += static_cast<char>(rest);
    return *this;
  }

  std::string bytes_;
};

std::string_view bytes_of(const TensorData& data) {
  return {data.as<const char>(), static_cast<size_t>(data.nbytes())};
}

ProtoMessage value_type(const MilType& type) {
  ProtoMessage tensor;
  tensor.number(1, static_cast<int>(type.element)).number(2, std::ssize(type.shape));
  for (const int64_t extent : type.shape) {
    tensor.nested(3, extent == kFlexible ? ProtoMessage().bytes(2, "")
                                         : ProtoMessage().nested(1, ProtoMessage().number(1, extent)));
  }
  return ProtoMessage().nested(1, tensor);
}

ProtoMessage immediate(const MilType& type, int field, const ProtoMessage& elements) {
  const ProtoMessage tensor = ProtoMessage().nested(field, elements);
  return ProtoMessage().nested(2, value_type(type)).nested(3, ProtoMessage().nested(1, tensor));
}

ProtoMessage immediate_text(std::string_view text) {
  return immediate({MilElement::String, {}}, 4, ProtoMessage().bytes(1, text));
}

ProtoMessage immediate_tensor(const MilType& type, const TensorData& data) {
  if (type.element == MilElement::Int32) {
    Ints values;
    for (int64_t at = 0; at < data.nbytes(); at += 4)
      values.push_back(load_int64(data.dtype, data.address() + at));
    return immediate(type, 2, ProtoMessage().numbers(1, values));
  }
  // Packed floats and bools are their own bytes.
  const int field = type.element == MilElement::Float32 ? 1 : type.element == MilElement::Bool ? 3 : 7;
  return immediate(type, field, ProtoMessage().bytes(1, bytes_of(data)));
}

// `BlobDataType` in Apple's MILBlob.
uint32_t blob_code(MilElement element) {
  switch (element) {
    case MilElement::Float16:
      return 1;
    case MilElement::Float32:
      return 2;
    case MilElement::UInt8:
      return 3;
    case MilElement::Int8:
      return 4;
    case MilElement::Int4:
      return 8;
    case MilElement::UInt4:
      return 11;
    default:
      return 14;
  }
}

// Names are identifiers of MIL's text, and no two values share one.
class MilNames {
 public:
  static bool is_valid(const std::string& name) { return name == made_valid(name); }

  std::string take(const std::string& wanted) {
    const std::string stem = made_valid(wanted);
    std::string name = stem;
    for (int suffix = 1; !taken_.insert(name).second; ++suffix) name = str(stem, '_', suffix);
    return name;
  }
  bool is_taken(const std::string& name) const { return taken_.contains(name); }

 private:
  static std::string made_valid(std::string name) {
    constexpr std::string_view kReserved =
        " any bool program func tensor list dict tuple true false string state bf16 fp16 fp32 fp64 int4 int8 "
        "int16 int32 int64 uint1 uint2 uint3 uint4 uint6 uint8 uint16 uint32 uint64 ";
    const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
    for (char& c : name) {
      if (!is_letter(c) && (c < '0' || c > '9')) c = '_';
    }
    // Xcode makes a Swift property of each name, so coremltools avoids a leading underscore too.
    if (name.empty() || !is_letter(name[0])) return (name.starts_with('_') ? "var" : "var_") + name;
    return kReserved.find(str(' ', name, ' ')) == std::string_view::npos ? name : name + '_';
  }

  std::unordered_set<std::string> taken_;
};

class ProgramEncoder {
 public:
  ProgramEncoder(MilProgram& program, WeightFile& weights)
      : program_(program), weights_(weights), uses_(program.value_count(), Use::None) {}

  // Those that can keep their names come first, so that a changed name never displaces one.
  void name_features(const MilIds& values, const std::vector<std::string>& names) {
    for (size_t i = 0; i < names.size(); ++i) {
      if (MilNames::is_valid(names[i]) && !names_.is_taken(names[i]))
        program_[values[i]].name = names_.take(names[i]);
    }
    for (size_t i = 0; i < names.size(); ++i) {
      if (program_[values[i]].name.empty()) program_[values[i]].name = names_.take(names[i]);
    }
  }

  ProtoMessage function(const MilBlock& body) {
    mark(body);
    mark(program_.weights(), Use::InWeight);
    ProtoMessage block;
    for (size_t i = 0; i < uses_.size(); ++i) {
      const auto id = static_cast<MilId>(i);
      if (uses_[i] != Use::ByName || program_[id].origin != MilValue::Origin::Constant) continue;
      ProtoMessage operation;
      operation.bytes(1, "const").nested(3, named_type(id)).entry(5, "name", immediate_text(name_of(id)));
      block.nested(3, operation.entry(5, "val", value_of(id)));
    }
    add_operations(block, program_.weights());
    add_body(block, body);
    ProtoMessage function;
    for (const MilId parameter : body.parameters) function.nested(1, named_type(parameter));
    return function.bytes(2, kOpset).entry(3, kOpset, block);
  }

 private:
  // A weight holds its constants itself. All else refers to values by name.
  enum class Use : uint8_t { None, InWeight, ByName };

  Use& use_of(MilId id) { return uses_[static_cast<size_t>(id)]; }
  bool is_needed(const MilOperation& operation) {
    return std::any_of(operation.results.begin(), operation.results.end(),
                       [&](MilId result) { return use_of(result) != Use::None; });
  }

  void mark(const MilBlock& block) {
    for (const MilId result : block.results) use_of(result) = Use::ByName;
    mark(block.operations, Use::ByName);
  }

  void mark(const std::vector<MilOperation>& operations, Use use) {
    for (auto operation = operations.rbegin(); operation != operations.rend(); ++operation) {
      if (!is_needed(*operation)) continue;
      for (const MilBlock& block : operation->blocks) mark(block);
      for (const MilArgument& argument : operation->arguments) {
        for (const MilId value : argument.values) use_of(value) = std::max(use_of(value), use);
      }
    }
  }

  const std::string& name_of(MilId id) {
    MilValue& value = program_[id];
    if (value.name.empty()) value.name = names_.take(str(value.label, '_', static_cast<uint32_t>(id)));
    return value.name;
  }

  ProtoMessage named_type(MilId id) {
    return ProtoMessage().bytes(1, name_of(id)).nested(2, value_type(program_.type(id)));
  }

  ProtoMessage value_of(MilId id) {
    const MilValue& value = program_[id];
    if (value.type.element == MilElement::String) return immediate_text(value.text);
    if (value.type.element == MilElement::Bool || element_count(value.type.shape) < kFewestBlobElements)
      return immediate_tensor(value.type, value.data);
    ProtoMessage blob;
    blob.bytes(1, kWeightsFileName).number(2, static_cast<int64_t>(weights_.add(value)));
    return ProtoMessage().nested(2, value_type(value.type)).nested(5, blob);
  }

  void add_body(ProtoMessage& message, const MilBlock& block) {
    for (const MilId result : block.results) message.bytes(2, name_of(result));
    add_operations(message, block.operations);
  }

  void add_operations(ProtoMessage& block, const std::vector<MilOperation>& operations) {
    for (const MilOperation& operation : operations) {
      if (!is_needed(operation)) continue;
      const bool is_weight = program_[operation.results[0]].origin == MilValue::Origin::Weight;
      ProtoMessage message;
      message.bytes(1, operation.type);
      for (const MilArgument& argument : operation.arguments) {
        ProtoMessage bindings;
        for (const MilId value : argument.values) {
          const bool is_held = is_weight && program_[value].origin == MilValue::Origin::Constant;
          bindings.nested(1, is_held ? ProtoMessage().nested(2, value_of(value))
                                     : ProtoMessage().bytes(1, name_of(value)));
        }
        message.entry(2, argument.name, bindings);
      }
      for (const MilId result : operation.results) message.nested(3, named_type(result));
      for (const MilBlock& inner : operation.blocks) {
        ProtoMessage nested;
        for (const MilId parameter : inner.parameters) nested.nested(1, named_type(parameter));
        add_body(nested, inner);
        message.nested(4, nested);
      }
      block.nested(3, message.entry(5, "name", immediate_text(name_of(operation.results[0]))));
    }
  }

  MilProgram& program_;
  WeightFile& weights_;
  std::vector<Use> uses_;
  MilNames names_;
};

Ints preferred_shape(const RangedShape& shape) {
  Ints extents;
  for (const ExtentRange& range : shape) extents.push_back(range.preferred);
  return extents;
}

// An output has no choices, and declares its shape only if that is fixed.
ProtoMessage array_type(const MilType& type, const ShapeChoices& choices) {
  constexpr int kFloat16 = 0x10010;
  constexpr int kFloat32 = 0x10020;
  constexpr int kInt32 = 0x20020;
  const bool is_fixed = std::count(type.shape.begin(), type.shape.end(), kFlexible) == 0;
  ProtoMessage array;
  array.numbers(1, is_fixed ? type.shape : choices.empty() ? Ints{} : preferred_shape(choices[0]));
  array.number(2, type.element == MilElement::Float16   ? kFloat16
                  : type.element == MilElement::Float32 ? kFloat32
                                                        : kInt32);
  if (is_fixed || choices.empty()) return array;
  ProtoMessage list;
  if (choices.size() > 1) {
    for (const RangedShape& shape : choices)
      list.nested(1, ProtoMessage().numbers(1, preferred_shape(shape)));
    return array.nested(21, list);
  }
  for (const ExtentRange& range : choices[0])
    list.nested(1, ProtoMessage().number(1, range.lower).number(2, range.upper));
  return array.nested(31, list);
}

ProtoMessage feature_description(const MilValue& value, const ModelFeature& feature) {
  ProtoMessage description;
  description.bytes(1, value.name);
  if (value.name != feature.name) description.bytes(2, feature.name);
  return description.nested(3, ProtoMessage().nested(5, array_type(value.type, feature.shapes)));
}

}  // namespace

uint64_t WeightFile::add(const MilValue& constant) {
  const auto [first, last] = by_address_.equal_range(constant.data.address());
  for (auto found = first; found != last; ++found) {
    const Blob& blob = blobs_[found->second];
    if (blob.type == constant.type) return blob.offset;
  }
  by_address_.emplace(constant.data.address(), blobs_.size());
  blobs_.push_back({constant.type, constant.data, size_});
  size_ += kAlignment + (constant.data.nbytes() + kAlignment - 1) / kAlignment * kAlignment;
  return blobs_.back().offset;
}

void WeightFile::write(const std::function<void(std::string_view)>& sink) const {
  using Record = std::array<uint64_t, kAlignment / sizeof(uint64_t)>;
  const auto put = [&](const Record& record, uint64_t size = kAlignment) {
    sink({reinterpret_cast<const char*>(record.data()), size});
  };
  constexpr uint64_t kVersion = 2;
  constexpr uint64_t kSentinel = 0xDEADBEEF;
  put({blobs_.size() | kVersion << 32U});
  for (const Blob& blob : blobs_) {
    const auto size = static_cast<uint64_t>(blob.data.nbytes());
    const bool has_nibbles = blob.type.element == MilElement::Int4 || blob.type.element == MilElement::UInt4;
    const uint64_t spare_bits = has_nibbles ? element_count(blob.type.shape) % 2 * 4 : 0;
    put({kSentinel | uint64_t{blob_code(blob.type.element)} << 32U, size, blob.offset + kAlignment,
         spare_bits});
    sink(bytes_of(blob.data));
    put({}, (kAlignment - size % kAlignment) % kAlignment);
  }
}

EncodedModel encode_model(MilProgram& program, const MilBlock& body, const std::vector<ModelFeature>& inputs,
                          const std::vector<ModelFeature>& outputs) {
  EncodedModel model;
  ProgramEncoder encoder(program, model.weights);
  MilIds values = body.parameters;
  for (const MilId result : body.results) values.push_back(result);
  std::vector<std::string> names;
  for (const auto* features : {&inputs, &outputs}) {
    for (const ModelFeature& feature : *features) names.push_back(feature.name);
  }
  encoder.name_features(values, names);

  ProtoMessage description;
  for (size_t i = 0; i < inputs.size(); ++i)
    description.nested(1, feature_description(program[body.parameters[i]], inputs[i]));
  for (size_t i = 0; i < outputs.size(); ++i)
    description.nested(10, feature_description(program[body.results[i]], outputs[i]));
  const ProtoMessage mil = ProtoMessage().number(1, 1).entry(2, "main", encoder.function(body));
  model.specification =
      ProtoMessage().number(1, kSpecificationVersion).nested(2, description).nested(502, mil).take();
  return model;
}

}  // namespace mg::coreml

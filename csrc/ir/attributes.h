#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/dtype.h"
#include "base/shape.h"

namespace mg {

// X(enumerator, name, type)
#define MG_ATTRIBUTES(X)                   \
  X(Approximate, "approximate", Flag)      \
  X(Axes, "axes", Ints)                    \
  X(Axis, "axis", Integer)                 \
  X(Bits, "bits", Integer)                 \
  X(BlockSize, "block_size", Integer)      \
  X(Causal, "causal", Flag)                \
  X(Dilations, "dilations", Ints)          \
  X(DType, "dtype", DType)                 \
  X(End, "end", Integer)                   \
  X(Epsilon, "epsilon", Real)              \
  X(Format, "format", Text)                \
  X(Groups, "groups", Integer)             \
  X(Inverse, "inverse", Flag)              \
  X(KeepDims, "keep_dims", Flag)           \
  X(Largest, "largest", Flag)              \
  X(Mode, "mode", Text)                    \
  X(Mutual, "mutual", Flag)                \
  X(Order, "order", Text)                  \
  X(OutputPadding, "output_padding", Ints) \
  X(Pads, "pads", Ints)                    \
  X(Reason, "reason", Text)                \
  X(Reverse, "reverse", Flag)              \
  X(Scale, "scale", Real)                  \
  X(SkipZeros, "skip_zeros", Flag)         \
  X(Softcap, "softcap", Real)              \
  X(Start, "start", Integer)               \
  X(Strides, "strides", Ints)              \
  X(Transposed, "transposed", Flag)        \
  X(Window, "window", Ints)                \
  X(Wrap, "wrap", Flag)                    \
  X(ZeroMaskedRows, "zero_masked_rows", Flag)

enum class Attr : uint8_t {
#define MG_ENUMERATOR(id, name, type) id,
  MG_ATTRIBUTES(MG_ENUMERATOR)
#undef MG_ENUMERATOR
};

// In the order of `AttrValue`'s alternatives.
enum class AttrType : uint8_t { Flag, Integer, Real, Ints, DType, Text };
using AttrValue = std::variant<bool, int64_t, double, Ints, DType, std::string>;

std::string_view name(Attr attr);
AttrType type_of(Attr attr);
std::optional<Attr> attr_from_name(std::string_view text);

// The getters are for verified nodes, whose attributes are all present with the right types.
class Attributes {
 public:
  using Entry = std::pair<Attr, AttrValue>;

  Attributes();
  Attributes(std::initializer_list<Entry> entries);
  Attributes(const Attributes&);
  Attributes(Attributes&&) noexcept;
  Attributes& operator=(const Attributes&);
  Attributes& operator=(Attributes&&) noexcept;
  ~Attributes();

  Attributes& set(Attr attr, AttrValue value);
  const AttrValue* find(Attr attr) const;
  // Sorted by attribute.
  const std::vector<Entry>& entries() const { return entries_; }

  bool flag(Attr attr) const;
  int64_t integer(Attr attr) const;
  double real(Attr attr) const;
  const Ints& ints(Attr attr) const;
  DType dtype(Attr attr = Attr::DType) const;
  const std::string& text(Attr attr) const;

  bool operator==(const Attributes& other) const;

 private:
  const AttrValue& at(Attr attr) const;

  std::vector<Entry> entries_;
};

}  // namespace mg

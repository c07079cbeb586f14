// The structure of MLIR text, with no meaning given to it yet. Views point into the text.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/formats/scanner.h"

namespace mg::formats {

// Values are read later, by whoever knows what they should be.
struct DeclaredAttribute {
  std::string_view name;
  size_t position = 0;
  size_t end = 0;  // equal to `position` when the name stands alone

  bool has_value() const { return end != position; }
};
using DeclaredAttributes = std::vector<DeclaredAttribute>;

const DeclaredAttribute* find_attribute(const DeclaredAttributes& attributes, std::string_view name);

// "%name"; as a result it may be "%name:count", and as an operand "%name#index".
struct ValueName {
  std::string_view name;
  size_t position = 0;
  int64_t number = 0;
};

struct Argument {
  ValueName name;
  DeclaredType type;
  DeclaredAttributes attributes;
};

struct Operation;

struct Region {
  std::vector<Argument> arguments;
  std::vector<Operation> operations;
};

struct Operation {
  std::string_view name;
  size_t position = 0;
  size_t line = 0;
  std::vector<ValueName> results;
  std::vector<ValueName> operands;
  DeclaredAttributes attributes;
  std::vector<Region> regions;
  std::vector<DeclaredType> operand_types;  // only in the generic form
  std::vector<DeclaredType> result_types;
  std::string source;
};

struct ParsedModule {
  DeclaredAttributes attributes;  // the module's
  Region main;
};

// Finds the one program in the text: a module, a function, or a run of operations.
ParsedModule parse_program(std::string_view text);

}  // namespace mg::formats

// Writes a job's source and collects its parameters. Plain C++.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "metal/kernels/job.h"

namespace mg::metal {

// The source's functions take `Buffers b`, which has `result`, the body's inputs, and the parameters `p`.
class JobWriter {
 public:
  using Numbers = std::initializer_list<std::pair<const char*, int64_t>>;

  explicit JobWriter(const JobBody& body) : graph(*body.graph), job{.body = body} {}

  // Expressions. Every call for a parameter adds one, so that the source never depends on their values.
  std::string parameter(int64_t value);
  std::string real_parameter(double value);
  // A constant's one element, as it is stored.
  std::string scalar(ValueId constant);
  std::string buffer(ValueId input) const;
  size_t input_number(ValueId input) const;

  // Definitions.
  void add(std::string_view text) { job.source += text; }
  // `constant uint`s, which are part of the source.
  void add_constants(Numbers numbers);
  // The struct `Sizes` and `sizes_of(b)`, which are not.
  void add_sizes(Numbers numbers);
  // `signature` starts with the function's type.
  void add_function(std::string_view signature, const std::string& expression);
  // `name(b)` gives an input's elements.
  void add_pointer(const char* name, ValueId input);
  // `name(b, i, ...)` computes the value's element i in row-major order, as it is stored. It takes a float
  // for each value in `given`, which is that value's element i before it is rounded.
  void add_elements(const char* name, ValueId value, const ValueIds& given = {});

  const Graph& graph;
  KernelJob job;
};

}  // namespace mg::metal

// The dtypes and the elementwise ops, in the shading language. Plain C++.
#pragma once

#include <span>
#include <string>

#include "ir/graph.h"

namespace mg::metal {

// An element is stored as one type, and computed with as another, of at least 32 bits.
const char* stored_type(DType dtype);
const char* wide_type(DType dtype);
std::string widened(const std::string& stored, DType dtype);
std::string narrowed(const std::string& wide, DType dtype);
// A stored element of any dtype as a float.
std::string as_float(const std::string& stored, DType dtype);

// An op other than a select or a cast, from wide operands of the dtype to a wide result.
std::string wide_operation(Op op, DType dtype, std::span<const std::string> operands);
// Any elementwise node, from stored operands to a stored result.
std::string stored_operation(const Graph& graph, const Node& node, std::span<const std::string> operands);

}  // namespace mg::metal

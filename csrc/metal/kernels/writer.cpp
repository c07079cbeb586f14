#include "metal/kernels/writer.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "metal/kernels/operations.h"

namespace mg::metal {

std::string JobWriter::parameter(int64_t value) {
  job.parameters.push_back(static_cast<uint32_t>(value));
  return str("b.p[", job.parameters.size() - 1, ']');
}

std::string JobWriter::real_parameter(double value) {
  return str("float_from_bits(", parameter(std::bit_cast<uint32_t>(static_cast<float>(value))), ')');
}

std::string JobWriter::scalar(ValueId constant) {
  const TensorData& data = *graph.constant(constant);
  const int64_t size = itemsize(data.dtype);
  int64_t bits = 0;
  std::memcpy(&bits, data.address(), size);
  std::string word = str(size == 1 ? "uchar(" : size == 2 ? "ushort(" : "uint(", parameter(bits), ')');
  if (size == 8) word = str("ulong(", parameter(bits >> 32), ") << 32 | ", word);
  return str("as_type<", stored_type(data.dtype), ">(", word, ')');
}

size_t JobWriter::input_number(ValueId input) const {
  return std::ranges::find(graph.inputs(), input, &NamedValue::value) - graph.inputs().begin();
}

std::string JobWriter::buffer(ValueId input) const { return str("b.input", input_number(input)); }

void JobWriter::add_constants(Numbers numbers) {
  for (const auto& [name, value] : numbers) add(str("constant constexpr uint ", name, " = ", value, ";\n"));
}

void JobWriter::add_sizes(Numbers numbers) {
  std::string values;
  add("struct Sizes {");
  for (const auto& [name, value] : numbers) {
    add(str(" uint ", name, ';'));
    values += str(values.empty() ? "" : ", ", parameter(value));
  }
  add(" };\n");
  add_function("Sizes sizes_of(Buffers b)", str("Sizes{", values, '}'));
}

void JobWriter::add_function(std::string_view signature, const std::string& expression) {
  add(str("inline ", signature, " { return ", expression, "; }\n"));
}

void JobWriter::add_pointer(const char* name, ValueId input) {
  add_function(str("device const ", stored_type(graph.dtype(input)), "* ", name, "(Buffers b)"),
               buffer(input));
}

}  // namespace mg::metal

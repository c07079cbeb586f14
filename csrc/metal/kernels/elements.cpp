// Computes one element of a value from its index, through every node that leads to it. That is the whole of
// an elementwise job, and how the others read an operand that is not in memory.
#include <map>

#include "base/error.h"
#include "ir/block_decoding.h"
#include "metal/kernels/families.h"
#include "metal/kernels/operations.h"
#include "metal/kernels/writer.h"

namespace mg::metal {
namespace {

constexpr int64_t kMembers = 128;
// Each may take one of a kernel's buffers.
constexpr size_t kMaxJoined = 20;

constexpr const char* kRun = R"(
inline void run(Buffers b, Place at, threadgroup float* shared) {
  uint i = at.group * at.members + at.member;
  if (i < sizes_of(b).count) b.result[i] = element_of(b, i);
}
)";

int64_t count_from(const Shape& shape, size_t axis) {
  return element_count(std::span<const int64_t>(shape).subspan(axis));
}

// An index is the name of a variable. Statements are written in order, one call to a line, since a call may
// add a parameter.
class ElementWriter {
 public:
  explicit ElementWriter(JobWriter& writer) : w_(writer), graph_(writer.graph) {}

  void give(ValueId value, const std::string& stored) {
    known_[{value, "i"}] = declare(stored_type(graph_.dtype(value)), stored);
  }

  std::string element(ValueId value, const std::string& index) {
    if (const auto found = known_.find({value, index}); found != known_.end()) return found->second;
    const char* type = stored_type(graph_.dtype(value));
    if (graph_.constant(value)) return declare(type, w_.scalar(value));
    const Node* node = graph_.producer(value);
    std::string name = node ? compute(*node, index) : declare(type, str(w_.buffer(value), '[', index, ']'));
    return known_[{value, index}] = std::move(name);
  }

  const std::string& statements() const { return statements_; }

 private:
  std::string declare(const char* type, const std::string& expression) {
    std::string name = str('v', variables_++);
    statements_ += str("  ", type, ' ', name, " = ", expression, ";\n");
    return name;
  }
  std::string index_of(const std::string& expression) { return declare("uint", expression); }
  std::string with(const std::string& index, char operation, int64_t number) {
    return index_of(str(index, ' ', operation, ' ', w_.parameter(number)));
  }

  // Where an element of a strided view lies. Axes merge where they can, as each costs a division.
  std::string place_in(const std::string& index, const Shape& shape, const Ints& strides) {
    Ints extents;
    Ints steps;
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (shape[axis] == 1) continue;
      if (!extents.empty() && strides[axis] == steps.back() * extents.back()) {
        extents.back() *= shape[axis];
      } else {
        extents.push_back(shape[axis]);
        steps.push_back(strides[axis]);
      }
    }
    if (extents.empty() || steps == Ints{1}) return index;
    std::string sum = "0u";
    std::string rest = index;
    for (size_t i = 0; i < extents.size(); ++i) {
      if (i + 1 == extents.size() && steps[i] == 0) break;
      if (i > 0) rest = with(rest, '/', extents[i - 1]);
      if (steps[i] == 0) continue;
      const std::string position = i + 1 == extents.size() ? rest : with(rest, '%', extents[i]);
      sum += str(" + ", position, " * ", w_.parameter(steps[i]));
    }
    return index_of(sum);
  }

  View dense(ValueId value) const {
    return View::dense({}, graph_.dtype(value), graph_.shape(value), row_major(graph_.rank(value)));
  }

  std::string broadcast(ValueId value, const Shape& shape, const std::string& index) {
    if (graph_.constant(value)) return element(value, index);
    return element(value, place_in(index, shape, dense(value).broadcast(shape).strides));
  }

  std::string slice(const Node& node, const std::string& index) {
    const SliceLayout layout = slice_layout(graph_, node);
    const Shape shape = graph_.shape(node.result());
    Ints strides = dense(node.operands[0]).strides;
    int64_t offset = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      offset += layout.starts[axis] * strides[axis];
      if (shape[axis] > 1) strides[axis] *= layout.steps[axis];
    }
    return element(node.operands[0], with(place_in(index, shape, strides), '+', offset));
  }

  std::string concat(const Node& node, const std::string& index) {
    const auto axis = static_cast<size_t>(node.attrs.integer(Attr::Axis));
    const int64_t width = count_from(graph_.shape(node.result()), axis);
    const std::string outer = with(index, '/', width);
    const std::string inner = with(index, '%', width);
    const char* type = stored_type(graph_.dtype(node.result()));
    std::string result = declare(type, str(type, "(0)"));
    int64_t first = 0;
    for (const ValueId part : node.operands) {
      const int64_t length = count_from(graph_.shape(part), axis);
      // Before its part, this wraps to a large number.
      const std::string position = with(inner, '-', first);
      const std::string size = w_.parameter(length);
      statements_ += str("  if (", position, " < ", size, ") {\n");
      const auto known_outside = known_;
      const std::string value = element(part, index_of(str(outer, " * ", size, " + ", position)));
      known_ = known_outside;
      statements_ += str("  ", result, " = ", value, ";\n  }\n");
      first += length;
    }
    return result;
  }

  std::string clamped(ValueId indices, const std::string& index, int64_t last) {
    const std::string given = element(indices, index);
    return index_of(str("clamped(", given, ", ", w_.parameter(last), ')'));
  }

  // A table's extents must not shape the source, since its sample is smaller.
  std::string gather(const Node& node, const std::string& index) {
    const Shape table = graph_.shape(node.operands[0]);
    const auto axis = static_cast<size_t>(node.attrs.integer(Attr::Axis));
    const int64_t inner = count_from(table, axis + 1);
    const int64_t taken = element_count(graph_.shape(node.operands[1]));
    const std::string row = with(index, '/', inner);
    const std::string picked = clamped(node.operands[1], with(row, '%', taken), table[axis] - 1);
    const std::string outer = with(with(row, '/', taken), '*', table[axis]);
    const std::string start = with(index_of(str(outer, " + ", picked)), '*', inner);
    return element(node.operands[0], index_of(str(start, " + ", with(index, '%', inner))));
  }

  std::string dynamic_slice(const Node& node, const std::string& index) {
    const View table = dense(node.operands[0]);
    const Shape shape = graph_.shape(node.result());
    std::string sum = "0u";
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const std::string start = clamped(node.operands[1], str(axis, 'u'), table.shape[axis] - shape[axis]);
      const std::string position = with(with(index, '/', count_from(shape, axis + 1)), '%', shape[axis]);
      sum += str(" + (", start, " + ", position, ") * ", w_.parameter(table.strides[axis]));
    }
    return element(node.operands[0], index_of(sum));
  }

  std::string dequantize(const Node& node, const std::string& index) {
    const BlockFormat& format = block_format(node.attrs.text(Attr::Format));
    const std::string name = str("format", w_.job.parameters.size());
    w_.add(decoder_source(format, name));
    const std::string block = with(index, '/', node.attrs.integer(Attr::BlockSize));
    const auto of_block = [&](const char* operand) {
      const ValueId value = node.operand(operand);
      return as_float(element(value, graph_.rank(value) == 0 ? "0u" : block), graph_.dtype(value));
    };
    const std::string at = str('(', w_.buffer(node.operands[0]), " + ", index, " / ", format.elements, "u * ",
                               format.bytes, "u, ", index, " % ", format.elements, "u)");
    std::string value = str('(', name, "_scale", at, " * ", name, "_code", at, " - ", name, "_minimum", at);
    value += str(" - ", of_block("zero_points"), ')');
    value += str(" * ", of_block("scales"));
    // Adding zero would lose the sign of a zero.
    if (graph_.scalar(node.operand("biases")) != 0) value += str(" + ", of_block("biases"));
    return declare(stored_type(node.attrs.dtype()), narrowed(value, node.attrs.dtype()));
  }

  std::string compute(const Node& node, const std::string& index) {
    const Shape shape = graph_.shape(node.result());
    switch (node.op) {
      case Op::Iota:
        return declare("long", str("long(", index, ')'));
      case Op::Reshape:
        return element(node.operands[0], index);
      case Op::Broadcast:
        return broadcast(node.operands[0], shape, index);
      case Op::Transpose: {
        const View view = dense(node.operands[0]).transposed(node.attrs.ints(Attr::Axes));
        return element(node.operands[0], place_in(index, shape, view.strides));
      }
      case Op::Slice:
        return slice(node, index);
      case Op::Concat:
        return concat(node, index);
      case Op::Gather:
        return gather(node, index);
      case Op::DynamicSlice:
        return dynamic_slice(node, index);
      case Op::Dequantize:
        return dequantize(node, index);
      default:
        std::vector<std::string> operands;
        for (const ValueId operand : node.operands) operands.push_back(broadcast(operand, shape, index));
        return declare(stored_type(graph_.dtype(node.result())), stored_operation(graph_, node, operands));
    }
  }

  JobWriter& w_;
  const Graph& graph_;
  std::string statements_;
  int variables_ = 0;
  std::map<std::pair<ValueId, std::string>, std::string> known_;  // by value and index
};

}  // namespace

void JobWriter::add_elements(const char* name, ValueId value, const ValueIds& given) {
  ElementWriter elements(*this);
  std::string arguments;
  for (size_t i = 0; i < given.size(); ++i) {
    arguments += str(", float given", i);
    elements.give(given[i], narrowed(str("given", i), graph.dtype(given[i])));
  }
  const std::string result = elements.element(value, "i");
  add(str("inline ", stored_type(graph.dtype(value)), ' ', name, "(Buffers b, uint i", arguments, ") {\n",
          elements.statements(), "  return ", result, ";\n}\n"));
}

bool suits_elements(const Graph& /*graph*/, const Node& node) {
  switch (node.op) {
    case Op::Concat:
      return node.operands.size() <= kMaxJoined;
    case Op::Iota:
    case Op::Reshape:
    case Op::Broadcast:
    case Op::Transpose:
    case Op::Slice:
    case Op::Gather:
    case Op::DynamicSlice:
    case Op::Dequantize:
      return true;
    default:
      return info(node.op).kind == OpKind::Elementwise;
  }
}

KernelJob write_elements(const JobBody& body) {
  JobWriter w(body);
  const int64_t count = element_count(w.graph.shape(body.result()));
  w.add_sizes({{"count", count}});
  w.add_elements("element_of", body.result());
  w.add(kRun);
  w.job.name = "elementwise";
  w.job.members = kMembers;
  w.job.groups = divide_up(count, kMembers);
  return std::move(w.job);
}

}  // namespace mg::metal

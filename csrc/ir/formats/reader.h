// Gives meaning to parsed text: builds the graph, verifying each node on the way.
#pragma once

#include <string_view>
#include <unordered_map>

#include "ir/formats/literals.h"
#include "ir/formats/syntax.h"
#include "ir/graph.h"

namespace mg::formats {

// `weights` is null for plain text.
Graph read_graph(std::string_view text, WeightSection* weights);

struct Document {
  std::string_view text;
  WeightSection* weights;
  bool ours;  // false for text that may be MPSGraph's
};

// Reads one graph: the function, or a closed region.
class Reader {
 public:
  Reader(const Document& document, Graph& graph) : document_(document), graph_(graph) {}

  void read_function(const Region& body);

  // For MPSGraph's operations.
  Graph& graph() { return graph_; }
  std::optional<AttrValue> attribute(const Operation& op, std::string_view name, AttrType type) const;
  // The `set` of `#mps.scatter_mode<set>`. Older text has the case's number instead.
  std::string_view enumerator(const Operation& op, std::string_view name) const;
  // Reads a region that may use the values around it, into the same graph, and returns what it yields.
  ValueIds read_open_region(const Region& region, const ValueIds& arguments);
  [[noreturn]] void fail_at(size_t position, const std::string& message,
                            ErrorKind kind = ErrorKind::Format) const;

 private:
  // Returns the values of the terminator, if there is one, and else of the last operation.
  ValueIds read_operations(const Region& region);
  ValueIds read_operation(const Operation& op, const ValueIds& operands);
  ValueIds add_table_op(Op id, const Operation& op, const ValueIds& operands);
  GraphPtr read_closed_region(const Region& region) const;
  void add_arguments(const Region& region);
  ValueId add_input(const DeclaredType& type, const DeclaredAttributes& attributes, size_t position);
  Dims read_dims(const DeclaredAttribute& attribute);
  Dim read_dim(Scanner& in);
  void set_outputs(const ValueIds& values, std::vector<std::string> names);

  void define(const ValueName& name, ValueIds values);
  void define_results(const Operation& op, const ValueIds& results);
  ValueId look_up(const ValueName& name) const;
  void check_type(ValueId value, const DeclaredType& type, size_t position) const;

  const Document& document_;
  Graph& graph_;
  std::unordered_map<std::string_view, ValueIds> values_;
  std::unordered_map<int64_t, Dim> numbered_dims_;
};

bool is_apple_op(std::string_view name);

// Adds the nodes for an operation as MPSGraph spells it.
ValueIds add_apple_op(Reader& reader, const Operation& op, const ValueIds& operands);

}  // namespace mg::formats

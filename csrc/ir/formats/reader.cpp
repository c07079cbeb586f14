#include "ir/formats/reader.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ir/formats/printer.h"

namespace mg {
namespace formats {
namespace {

bool is_terminator(std::string_view name) {
  return name == "func.return" || name == "return" || name == "std.return" || name == "mps.yield" ||
         name == "mps.return" || name == "scf.yield" || name == "scf.condition";
}

bool is_constant(std::string_view name) {
  return name == "mps.constant" || name == "arith.constant" || name == "std.constant" || name == "constant";
}

std::optional<Op> table_op(std::string_view name) {
  return name.starts_with("mps.") ? op_from_name(name.substr(4)) : std::nullopt;
}

// In text with no version, an op of ours is known from MPSGraph's namesake by its attributes, and by
// its operands: MPSGraph passes an axis as one more.
std::optional<Op> own_op(const Operation& op, bool ours) {
  const std::optional<Op> id = table_op(op.name);
  if (!id || ours) return id;
  const std::vector<Attr>& wanted = info(*id).attributes;
  const auto given = [&](Attr attr) { return find_attribute(op.attributes, name(attr)) != nullptr; };
  const bool matches =
      wanted.size() == op.attributes.size() && std::all_of(wanted.begin(), wanted.end(), given);
  const bool may_be_apples = wanted.empty() || std::cmp_greater(op.operands.size(), info(*id).max_operands);
  return matches && !(may_be_apples && is_apple_op(op.name)) ? id : std::nullopt;
}

using UnknownOps = std::map<std::string_view, const Operation*>;

void find_unknown_ops(const Region& region, bool ours, UnknownOps& unknown) {
  for (const Operation& op : region.operations) {
    const bool known = own_op(op, ours) || is_terminator(op.name) || is_constant(op.name) ||
                       op.name == "mps.placeholder" || (!ours && is_apple_op(op.name));
    if (!known) unknown.try_emplace(op.name, &op);
    for (const Region& inner : op.regions) find_unknown_ops(inner, ours, unknown);
  }
}

void refuse_unknown_ops(const Document& document, const Region& main) {
  UnknownOps unknown;
  find_unknown_ops(main, document.ours, unknown);
  if (unknown.empty()) return;
  std::string list;
  size_t first = document.text.size();
  for (const auto& [name, op] : unknown) {
    list += str(list.empty() ? "" : ", ", excerpt(name), " (line ", op->line, ')');
    first = std::min(first, op->position);
  }
  const Scanner in(document.text, 0);
  if (document.ours) in.fail_at(first, str("unknown ops, misspelt or from a newer release: ", list));
  in.fail_at(first, str("unsupported ops: ", list), ErrorKind::Unsupported);
}

bool is_ours(std::string_view text, const ParsedModule& program) {
  const DeclaredAttribute* attribute = find_attribute(program.attributes, kVersionAttribute);
  if (attribute == nullptr) return false;
  const int64_t version = std::get<int64_t>(read_attribute(text, *attribute, AttrType::Integer));
  if (version != kTextVersion) {
    Scanner(text, 0).fail_at(attribute->position,
                             str("the text has version ", version, " and this release reads ", kTextVersion,
                                 "; upgrade mpsgraph"));
  }
  return true;
}

// Runs a step that verifies something, and gives its error the position unless it has one.
template <class Step>
auto at_position(const Reader& reader, size_t position, const Step& step) {
  try {
    return step();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::OutOfMemory || error.message().starts_with("line ")) throw;
    reader.fail_at(position, error.message(),
                   error.kind() == ErrorKind::Unsupported ? error.kind() : ErrorKind::Format);
  }
}

}  // namespace

void Reader::read_function(const Region& body) {
  add_arguments(body);
  const ValueIds results = read_operations(body);
  if (body.operations.empty()) return;
  const Operation& last = body.operations.back();
  if (document_.ours && !is_terminator(last.name)) fail_at(last.position, "a return must follow this op");
  const DeclaredAttribute* attribute = find_attribute(last.attributes, "names");
  std::vector<std::string> names;
  if (attribute != nullptr) {
    names = read_strings(document_.text, *attribute);
    if (names.size() != results.size()) fail_at(attribute->position, "each result needs one name");
  }
  at_position(*this, last.position, [&] { set_outputs(results, std::move(names)); });
  graph_.set_source(nullptr);
}

GraphPtr Reader::read_closed_region(const Region& region) const {
  auto graph = std::make_shared<Graph>();
  Reader(document_, *graph).read_function(region);
  return graph;
}

ValueIds Reader::read_open_region(const Region& region, const ValueIds& arguments) {
  if (region.arguments.size() != arguments.size()) {
    fail(ErrorKind::Format, "the region takes ", region.arguments.size(), " values, not ", arguments.size());
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    check_type(arguments[i], region.arguments[i].type, region.arguments[i].name.position);
    define(region.arguments[i].name, {arguments[i]});
  }
  const size_t input_count = graph_.inputs().size();
  const Source source = graph_.source();
  ValueIds results = read_operations(region);
  graph_.set_source(source);
  if (graph_.inputs().size() != input_count) fail(ErrorKind::Format, "a region cannot hold a placeholder");
  if (region.operations.empty() || !is_terminator(region.operations.back().name)) results.clear();
  for (const Argument& argument : region.arguments) values_.erase(argument.name.name);
  for (const Operation& op : region.operations) {
    for (const ValueName& result : op.results) values_.erase(result.name);
  }
  return results;
}

ValueIds Reader::read_operations(const Region& region) {
  ValueIds results;
  for (const Operation& op : region.operations) {
    ValueIds operands;
    for (const ValueName& operand : op.operands) operands.push_back(look_up(operand));
    for (size_t i = 0; i < op.operand_types.size(); ++i) {
      check_type(operands[i], op.operand_types[i], op.operands[i].position);
    }
    if (is_terminator(op.name)) {
      if (&op != &region.operations.back()) fail_at(op.position, "nothing may follow a return");
      return operands;
    }
    if (!op.source.empty() || document_.weights == nullptr) {
      graph_.set_source(std::make_shared<std::string>(op.source.empty() ? str("line ", op.line) : op.source));
    } else {
      graph_.set_source(nullptr);
    }
    results = at_position(*this, op.position, [&] { return read_operation(op, operands); });
    define_results(op, results);
  }
  return results;
}

ValueIds Reader::read_operation(const Operation& op, const ValueIds& operands) {
  if (op.name == "mps.placeholder") {
    if (op.result_types.size() != 1) fail_at(op.position, "a placeholder has one type");
    return {add_input(op.result_types[0], op.attributes, op.position)};
  }
  if (is_constant(op.name)) {
    const DeclaredAttribute* value = find_attribute(op.attributes, "value");
    if (value == nullptr) fail_at(op.position, "the constant has no value");
    return {read_constant(document_.text, *value, document_.weights, graph_)};
  }
  const std::optional<Op> id = own_op(op, document_.ours);
  return id ? add_table_op(*id, op, operands) : add_apple_op(*this, op, operands);
}

ValueIds Reader::add_table_op(Op id, const Operation& op, const ValueIds& operands) {
  Attributes attributes;
  for (const DeclaredAttribute& declared : op.attributes) {
    const std::optional<Attr> attr = attr_from_name(declared.name);
    if (!attr) fail_at(op.position, str("unknown attribute ", excerpt(declared.name)));
    attributes.set(*attr, read_attribute(document_.text, declared, type_of(*attr)));
  }
  std::vector<GraphPtr> regions;
  regions.reserve(op.regions.size());
  for (const Region& region : op.regions) regions.push_back(read_closed_region(region));
  return graph_.add_node(id, operands, std::move(attributes), std::move(regions)).results;
}

void Reader::add_arguments(const Region& region) {
  for (const Argument& argument : region.arguments) {
    const size_t position = argument.name.position;
    const auto add = [&] { return add_input(argument.type, argument.attributes, position); };
    define(argument.name, {at_position(*this, position, add)});
  }
}

ValueId Reader::add_input(const DeclaredType& type, const DeclaredAttributes& attributes, size_t position) {
  if (!type.dtype) fail_at(position, str("no dtype holds ", excerpt(type.text)), ErrorKind::Unsupported);
  if (!type.ranked) {
    fail_at(position,
            "an input needs a rank: write tensor<?x?xf32> for tensor<*xf32>, with a ? for each axis",
            ErrorKind::Unsupported);
  }
  Dims dims;
  if (const DeclaredAttribute* attribute = find_attribute(attributes, "dims")) {
    dims = read_dims(*attribute);
  } else {
    for (const int64_t extent : type.shape) {
      dims.push_back(extent == kUnknownExtent ? graph_.symbols().fresh() : Dim(extent));
    }
  }
  const DeclaredAttribute* name = find_attribute(attributes, "name");
  const ValueId value = graph_.add_input(
      name != nullptr ? std::get<std::string>(read_attribute(document_.text, *name, AttrType::Text))
                      : str("arg", graph_.inputs().size()),
      {*type.dtype, dims});
  check_type(value, type, position);
  return value;
}

Dims Reader::read_dims(const DeclaredAttribute& attribute) {
  Scanner in(document_.text, attribute.position);
  Dims dims;
  in.expect("[");
  in.list_until("]", [&] {
    if (!in.accept("[")) return dims.push_back(read_dim(in));
    const size_t position = in.position();
    const int64_t factor = in.integer();
    in.expect(",");
    const Dim symbol = read_dim(in);
    if (factor < 1 || factor > kMaxElements || symbol.is_static()) {
      fail_at(position, "expected a positive factor and a symbol");
    }
    dims.push_back(Dim(factor, symbol.term));
    in.expect("]");
  });
  return dims;
}

Dim Reader::read_dim(Scanner& in) {
  if (in.sees("\"")) return graph_.symbols().named(in.string());
  if (!in.accept("#")) return in.integer();
  const auto [entry, is_new] = numbered_dims_.try_emplace(in.integer());
  if (is_new) entry->second = graph_.symbols().fresh();
  return entry->second;
}

void Reader::set_outputs(const ValueIds& values, std::vector<std::string> names) {
  std::vector<NamedValue> outputs;
  for (size_t i = 0; i < values.size(); ++i) {
    outputs.push_back({names.empty() ? str("output", i) : std::move(names[i]), values[i]});
  }
  graph_.set_outputs(std::move(outputs));
}

void Reader::define(const ValueName& name, ValueIds values) {
  if (!values_.try_emplace(name.name, std::move(values)).second) {
    fail_at(name.position, str('%', name.name, " is defined twice"));
  }
}

void Reader::define_results(const Operation& op, const ValueIds& results) {
  const auto mismatch = [&] { fail_at(op.position, str("the op has ", results.size(), " results")); };
  if (!op.result_types.empty() && op.result_types.size() != results.size()) mismatch();
  for (size_t i = 0; i < op.result_types.size(); ++i) check_type(results[i], op.result_types[i], op.position);
  const ValueId* next = results.begin();
  for (const ValueName& name : op.results) {
    if (name.number < 1 || name.number > results.end() - next) mismatch();
    define(name, ValueIds(next, next + name.number));
    next += name.number;
  }
  if (next != results.end()) mismatch();
}

ValueId Reader::look_up(const ValueName& name) const {
  const auto found = values_.find(name.name);
  if (found == values_.end()) fail_at(name.position, str('%', name.name, " is not defined"));
  if (name.number < 0 || name.number >= std::ssize(found->second)) {
    fail_at(name.position, str('%', name.name, " has no result ", name.number));
  }
  return found->second[name.number];
}

// Either side may know more extents than the other, so that inference can improve between releases.
void Reader::check_type(ValueId value, const DeclaredType& type, size_t position) const {
  const Dims& dims = graph_.type(value).dims;
  const auto agree = [](Dim dim, int64_t extent) {
    return extent == kUnknownExtent || !dim.is_static() || dim.value() == extent;
  };
  if (type.dtype != graph_.dtype(value) ||
      (type.ranked && !std::equal(dims.begin(), dims.end(), type.shape.begin(), type.shape.end(), agree))) {
    fail_at(position,
            str("the value is ", graph_.describe(value), ", but the text says ", excerpt(type.text)));
  }
}

std::string_view Reader::enumerator(const Operation& op, std::string_view name) const {
  const DeclaredAttribute* found = find_attribute(op.attributes, name);
  if (found == nullptr) fail(ErrorKind::Format, op.name, " needs the attribute ", name);
  Scanner in(document_.text, found->position);
  if (in.sees("\"")) return in.raw_string();
  if (in.accept("#")) {
    in.word();
    in.expect("<");
  }
  return in.word();
}

std::optional<AttrValue> Reader::attribute(const Operation& op, std::string_view name, AttrType type) const {
  const DeclaredAttribute* found = find_attribute(op.attributes, name);
  if (found == nullptr) return std::nullopt;
  return read_attribute(document_.text, *found, type);
}

void Reader::fail_at(size_t position, const std::string& message, ErrorKind kind) const {
  Scanner(document_.text, 0).fail_at(position, message, kind);
}

Graph read_graph(std::string_view text, WeightSection* weights) {
  const ParsedModule program = parse_program(text);
  const Document document{text, weights, is_ours(text, program)};
  refuse_unknown_ops(document, program.main);
  Graph graph;
  Reader(document, graph).read_function(program.main);
  return graph;
}

}  // namespace formats

Graph parse(std::string_view text) { return formats::read_graph(text, nullptr); }

}  // namespace mg

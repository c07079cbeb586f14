// `_core.Graph`, and the calls that add to one. Values cross as plain ids; Python's `Tensor` wraps them.
#include "bindings/graph_arguments.h"
#include "bindings/interop.h"
#include "ir/block_formats.h"
#include "ir/ops/control.h"
#include "ir/rewrite.h"
#include "memory/copy.h"
#include "memory/stats.h"
#include "passes/constant_value.h"

namespace mg::bindings {
namespace {

using ops::Operands;
using ops::Tensors;

// Ids are never reused, so even one from a finished region still has its type.
ValueId value_of(const Graph& graph, py::handle id) {
  const int64_t value = int_from_python(id, "a value");
  if (value < 0 || static_cast<size_t>(value) >= graph.value_count()) fail(ErrorKind::Usage, "no such value");
  return static_cast<ValueId>(value);
}

py::object names_to_python(const std::vector<NamedValue>& values) {
  py::dict result;
  for (const NamedValue& entry : values) result[py::str(entry.name)] = py::int_(entry.value);
  return result;
}

py::object shape_of(const Graph& graph, py::handle id) {
  py::list shape;
  for (const Dim dim : graph.type(value_of(graph, id)).dims) {
    if (dim.is_static()) {
      shape.append(py::int_(dim.value()));
    } else {
      const std::optional<std::string> name = graph.symbols().name_of(dim);
      shape.append(name ? py::object(py::str(*name)) : py::none());
    }
  }
  return py::tuple(shape);
}

py::object dims_to_python(const Dims& dims) {
  py::list result;
  for (const Dim dim : dims) {
    if (dim == kUnknownDim) {
      result.append(py::none());
    } else {
      result.append(dim.is_static() ? py::object(py::int_(dim.value()))
                                    : ints_to_python({dim.factor, dim.term}));
    }
  }
  return result;
}

py::object add_constant(Graph& graph, py::handle object, py::handle dtype) {
  std::optional<DType> wanted;
  if (!dtype.is_none()) wanted = dtype_from_python(dtype);
  TensorData data = read_on_host(convert_from_python(object, wanted, nullptr, std::nullopt));
  if (may_change(*data.buffer) || !data.is_dense()) {
    data = dense_copy(data);
    count_copy(data.nbytes());
  }
  return py::int_(graph.add_constant(std::move(data)));
}

py::object import_value(Graph& graph, py::handle other, py::handle id) {
  const auto& source = other.cast<const Graph&>();
  return py::int_(inline_graph(extract(source, {{"value", value_of(source, id)}}), graph, {})[0]);
}

ops::Tensor add_placeholder(const Arguments& arguments, const py::tuple& values) {
  Graph& graph = arguments.graph();
  TensorType type{arguments.get<DType>(values[1]), {}};
  for (const py::handle dim : py::tuple(values[0])) {
    type.dims.push_back(dim.is_none()                ? graph.symbols().fresh()
                        : PyUnicode_Check(dim.ptr()) ? graph.symbols().named(arguments.get<std::string>(dim))
                                                     : Dim(int_from_python(dim, "a dimension")));
  }
  return {&graph, graph.add_input(arguments.get<std::string>(values[2]), type)};
}

AttrValue attribute_from_python(const Arguments& arguments, Attr attr, py::handle value) {
  switch (type_of(attr)) {
    case AttrType::Flag:
      return arguments.get<bool>(value);
    case AttrType::Integer:
      return arguments.get<int64_t>(value);
    case AttrType::Real:
      return arguments.get<double>(value);
    case AttrType::Ints:
      return arguments.get<Ints>(value);
    case AttrType::DType:
      return arguments.get<DType>(value);
    default:
      return arguments.get<std::string>(value);
  }
}

ops::Tensor add_primitive(const Arguments& arguments, std::string_view name, const py::tuple& values) {
  const std::optional<Op> op = op_from_name(name);
  if (!op) fail(ErrorKind::Unsupported, "there is no such op");
  ValueIds operands;
  for (const ops::Tensor& operand : arguments.get<Tensors>(values[0])) operands.push_back(operand.id);
  Attributes attrs;
  for (const auto [key, value] : py::dict(values[1])) {
    const std::string text = arguments.get<std::string>(key);
    const std::optional<Attr> attr = attr_from_name(text);
    if (!attr) fail(ErrorKind::Usage, "there is no attribute '", text, "'");
    attrs.set(*attr, attribute_from_python(arguments, *attr, value));
  }
  return {&arguments.graph(), arguments.graph().add(*op, operands, attrs)};
}

// A Python function from a list of ids to a list of operands.
ops::Body body_from_python(const Arguments& arguments, py::handle function) {
  return [&arguments, function](const Tensors& parameters) {
    const Source source = arguments.graph().source();
    const py::object results = function(ids_to_python(parameters));
    arguments.graph().set_source(source);
    return arguments.get<Operands>(results);
  };
}

void set_outputs(const Arguments& arguments, const py::tuple& values) {
  std::vector<NamedValue> outputs;
  for (const auto [name, value] : py::dict(values[0])) {
    outputs.push_back({arguments.get<std::string>(name), arguments.get<ops::Tensor>(value).id});
  }
  arguments.graph().set_outputs(std::move(outputs));
}

// The calls whose arguments are more than values. Their names start with a dot.
Tensors call_special(const Arguments& arguments, std::string_view name, std::string_view shown_name,
                     const py::tuple& values) {
  Graph& graph = arguments.graph();
  const auto body = [&](size_t position) { return body_from_python(arguments, values[position].ptr()); };
  if (name == ".primitive") return {add_primitive(arguments, shown_name, values)};
  if (name == ".placeholder") return {add_placeholder(arguments, values)};
  if (name == ".call")
    return ops::call(graph, values[0].cast<const Graph&>(), arguments.get<Operands>(values[1]));
  if (name == ".while") return ops::while_loop(graph, body(0), body(1), arguments.get<Tensors>(values[2]));
  if (name == ".for") {
    return ops::for_loop(arguments.get<ops::Tensor>(values[0]), body(1), arguments.get<Tensors>(values[2]));
  }
  if (name == ".cond") {
    return ops::cond(
        arguments.get<ops::Tensor>(values[0]), [&] { return body(1)({}); }, [&] { return body(2)({}); });
  }
  set_outputs(arguments, values);
  return {};
}

py::object build(py::handle owner, std::string_view name, std::string_view shown_name,
                 const py::bytes& source, const py::tuple& values) {
  const Arguments arguments(owner);
  Graph& graph = arguments.graph();
  const auto text = static_cast<std::string_view>(source);
  if (!graph.source() || *graph.source() != text) graph.set_source(std::make_shared<std::string>(text));
  if (!name.starts_with('.')) return call_builder(arguments, name, shown_name, values);
  Tensors results;
  ops::build_as(graph, shown_name, [&] { results = call_special(arguments, name, shown_name, values); });
  return ids_to_python(results);
}

py::object promoted_dtype(py::handle a, py::handle b) {
  return dtype_to_python(ops::promote_types(dtype_from_python(a), dtype_from_python(b)));
}

py::object op_rows() {
  static constexpr const char* kKinds[] = {"elementwise", "layout", "indexing", "reduction",
                                           "contraction", "fused",  "control"};
  py::list rows;
  for (const OpInfo& row : op_table()) {
    py::list attributes;
    for (const Attr attr : row.attributes) attributes.append(name(attr));
    rows.append(py::make_tuple(row.name, kKinds[static_cast<size_t>(row.kind)], row.operands, attributes,
                               row.meaning));
  }
  return rows;
}

py::object format_units() {
  py::dict units;
  for (const BlockFormat& format : block_formats())
    units[py::cast(format.name)] = py::make_tuple(format.elements, format.bytes);
  return units;
}

// Plain function pointers of one type share one instantiation of `def`.
using Query = py::object (*)(const Graph&, py::handle);
constexpr std::pair<const char*, Query> kQueries[] = {
    {"shape", shape_of},
    {"dtype",
     [](const Graph& graph, py::handle id) { return dtype_to_python(graph.dtype(value_of(graph, id))); }},
    {"dims",
     [](const Graph& graph, py::handle id) { return dims_to_python(graph.type(value_of(graph, id)).dims); }},
    {"known_elements",
     [](const Graph& graph, py::handle id) -> py::object {
       const std::optional<Dims> elements = graph.known_elements(value_of(graph, id));
       return elements ? dims_to_python(*elements) : py::none();
     }},
    {"constant",
     [](const Graph& graph, py::handle id) -> py::object {
       const std::optional<TensorData> data = constant_value(graph, value_of(graph, id));
       return data ? to_numpy(*data) : py::none();
     }},
};

using Summary = py::object (*)(const Graph&);
constexpr std::pair<const char*, Summary> kSummaries[] = {
    {"inputs", [](const Graph& graph) { return names_to_python(graph.inputs()); }},
    {"outputs", [](const Graph& graph) { return names_to_python(graph.outputs()); }},
    {"node_count", [](const Graph& graph) -> py::object { return py::int_(graph.nodes().size()); }},
};

}  // namespace

void bind_graph(py::module_& module) {
  py::class_<Graph, std::shared_ptr<Graph>> graph(module, "Graph");
  graph.def(py::init<>());
  for (const auto& [name, query] : kQueries) graph.def(name, Query{query});
  for (const auto& [name, summary] : kSummaries) graph.def(name, Summary{summary});
  graph.def("add_constant", &add_constant);
  graph.def("import_value", &import_value);
  module.def("build", &build);
  module.def("promote_types", &promoted_dtype);
  module.def("op_table", &op_rows);
  module.def("block_formats", &format_units);
}

}  // namespace mg::bindings

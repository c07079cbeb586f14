#include <unordered_set>

#include "base/error.h"
#include "bindings/bindings.h"
#include "coreml/package.h"
#include "coreml/writer.h"
#include "ir/file.h"
#include "ir/formats/replacing_file.h"
#include "ir/text.h"
#include "passes/pipeline.h"

namespace mg::bindings {
namespace {

// Running out of memory here must be an `mg.Error` too, which `py::bytes`' constructor would not give.
py::object new_bytes(size_t size) {
  PyObject* bytes = PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size));
  if (bytes == nullptr) {
    PyErr_Clear();
    fail(ErrorKind::OutOfMemory, "cannot allocate ", size, " bytes for the graph");
  }
  return py::reinterpret_steal<py::object>(bytes);
}

py::object graph_to_bytes(const Graph& graph) {
  size_t size = 0;
  serialize(graph, [&](std::string_view part) { size += part.size(); });
  py::object bytes = new_bytes(size);
  char* next = PyBytes_AsString(bytes.ptr());
  serialize(graph, [&](std::string_view part) { next += part.copy(next, part.size()); });
  return bytes;
}

std::shared_ptr<Graph> graph_from_bytes(const py::bytes& bytes) {
  const std::optional<TensorData> view = view_from_python(bytes);
  if (!view) fail(ErrorKind::Format, "the bytes cannot be read");
  return std::make_shared<Graph>(deserialize(view->buffer, view->offset, view->nbytes()));
}

void replace_file(const std::string& path, std::string_view bytes) {
  formats::ReplacingFile file(path);
  file.write(bytes);
  file.commit();
}

// Each input has a list of shapes, and each axis is (lower, upper, preferred).
void save_coreml(const Graph& graph, const std::string& path, const py::dict& shapes, py::handle precision) {
  coreml::GivenShapes given;
  for (const auto& [name, listed] : shapes) {
    coreml::ShapeChoices& choices = given[name.cast<std::string>()];
    for (const py::handle shape : listed) {
      choices.emplace_back();
      for (const py::handle axis : shape) {
        const auto [lower, upper, preferred] = axis.cast<std::tuple<int64_t, int64_t, int64_t>>();
        choices.back().push_back({lower, upper, preferred});
      }
    }
  }
  const auto dtype = precision.is_none() ? std::nullopt : std::optional(dtype_from_python(precision));
  const Graph snapshot = extract(graph, graph.outputs());
  const GilRelease without_gil;
  coreml::save_package(coreml::write_model(snapshot, given, dtype), path);
}

// (op, source, operands, results) for each node outside regions.
py::list graph_nodes(const Graph& graph) {
  const auto ids = [](const ValueIds& values) {
    py::list list;
    for (const ValueId value : values) list.append(value);
    return list;
  };
  py::list nodes;
  for (const Node& node : graph.nodes()) {
    nodes.append(py::make_tuple(info(node.op).name, py::bytes(node.source ? *node.source : ""),
                                ids(node.operands), ids(node.results)));
  }
  return nodes;
}

// Memory that several constants share counts once.
int64_t constant_bytes(const Graph& graph, std::unordered_set<const std::byte*>& seen) {
  int64_t size = 0;
  for (ValueId value = 0; value < graph.value_count(); ++value) {
    const TensorData* data = graph.constant(value);
    if (data != nullptr && seen.insert(data->address()).second) size += data->nbytes();
  }
  for (const Node& node : graph.nodes()) {
    for (const GraphPtr& region : node.regions) size += constant_bytes(*region, seen);
  }
  return size;
}

}  // namespace

void bind_formats(py::module_& module) {
  const py::call_guard<GilRelease> without_gil;
  module.def("dump_graph", [](const Graph& graph, bool elide_constants) {
    return dump(graph, {.elide_constants = elide_constants});
  });
  module.def("run_pass",
             [](std::string_view text, std::string_view name) { return dump(run_pass(parse(text), name)); });
  module.def("graph_nodes", graph_nodes);
  module.def("constant_bytes", [](const Graph& graph) {
    std::unordered_set<const std::byte*> seen;
    return constant_bytes(graph, seen);
  });
  module.def("graph_to_dot", to_dot);
  module.def("save_graph", save_graph);
  module.def("save_coreml", save_coreml);
  module.def("replace_file", replace_file, without_gil);
  module.def("graph_to_bytes", graph_to_bytes);
  module.def("graph_from_bytes", graph_from_bytes);
  module.def("decode_text", [](std::string_view bytes) { return py::bytes(decode_text(bytes)); });
  module.def(
      "parse_graph", [](std::string_view text) { return std::make_shared<Graph>(parse(decode_text(text))); },
      without_gil);
  module.def(
      "load_graph",
      [](const std::string& path, bool map) { return std::make_shared<Graph>(load_graph(path, map)); },
      without_gil);
}

}  // namespace mg::bindings

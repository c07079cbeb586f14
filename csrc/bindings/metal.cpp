// The native half of `mpsgraph.metal`.
#include <pybind11/stl.h>

#include <map>

#include "bindings/executable.h"
#include "bindings/interop.h"
#include "ir/rewrite.h"
#include "metal/objects/interop.h"
#include "runtime/devices.h"
#include "runtime/stages/staged_program.h"
#include "runtime/transfer.h"

namespace mg::bindings {
namespace {

py::tuple adopt(const std::vector<uintptr_t>& addresses, py::handle rank, bool may_copy, bool readonly,
                py::handle owner) {
  Device& device = find_device("metal");
  std::vector<void*> objects;
  for (const uintptr_t address : addresses) objects.push_back(reinterpret_cast<void*>(address));
  const metal::AdoptOptions options{optional_int_from_python(rank, "rank"), may_copy, readonly,
                                    share_reference(owner)};
  const metal::Adopted adopted = [&] {
    const GilRelease release;
    return metal::adopt(device, objects, options);
  }();
  using Kind = metal::Adopted::Kind;
  const char* kind = adopted.kind == Kind::Bytes ? "bytes" : adopted.kind == Kind::View ? "view" : "copy";
  return py::make_tuple(kind, tensor_data_to_python(adopted.data));
}

py::tuple object_for(py::handle data, const std::string& kind) {
  Device& device = find_device("metal");
  std::optional<TensorData> view = view_from_python(data);
  if (const BufferPtr bytes = as_buffer(data)) view = TensorData::dense(bytes, DType::UInt8, {bytes->size()});
  if (!view) fail(ErrorKind::DType, "expected a TensorData or an array, not ", type_name(data));
  {
    const GilRelease release;
    view->buffer->wait_for_write();
  }
  view->buffer = alias_on(device, view->buffer);
  if (!view->buffer) fail_needs_copy("Metal cannot address this memory; use TensorData.to('metal') first");

  using metal::ObjectKind;
  using Object = std::shared_ptr<void>;
  const std::map<std::string, ObjectKind> kinds{{"buffer", ObjectKind::Buffer},
                                                {"array", ObjectKind::Array},
                                                {"tensor_data", ObjectKind::TensorData},
                                                {"tensor", ObjectKind::Tensor},
                                                {"tensor_copy", ObjectKind::TensorCopy}};
  const Object object = metal::object_for(*view, kinds.at(kind));
  const py::capsule owner(new Object(object), [](void* held) { delete static_cast<Object*>(held); });
  return py::make_tuple(reinterpret_cast<uintptr_t>(object.get()), owner, view->buffer->readonly(),
                        view->buffer->native_handle().offset + view->offset);
}

// The one static graph that an executable runs for these shapes, without its report on indices.
Graph whole_program(Executable& executable, const std::vector<Shape>& shapes) {
  if (executable.device().name() != "metal") {
    fail(ErrorKind::Usage, "a package needs an executable that was compiled with device='metal'");
  }
  const GraphPtr source = executable.optimized_graph();
  const std::vector<GraphPtr> graphs = executable.specialized_graphs(shapes);
  if (!is_single_stage(*source) || graphs.size() != 1) {
    fail(ErrorKind::Unsupported, "a package cannot hold control flow, or a shape that depends on data");
  }
  std::vector<NamedValue> outputs = graphs[0]->outputs();
  outputs.resize(source->outputs().size());
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i].name = source->outputs()[i].name;
  Graph graph = extract(*graphs[0], outputs);
  for (const std::vector<NamedValue>* values : {&graph.inputs(), &graph.outputs()}) {
    for (const NamedValue& named : *values) {
      if (element_count(graph.shape(named.value)) > 0) continue;
      fail(ErrorKind::Unsupported, "a package cannot take or give '", named.name, "', which is empty");
    }
  }
  return graph;
}

// The name, shape and dtype at each position of the package's inputs, then of its outputs.
py::tuple write_package(py::handle exe, const py::list& shapes, const std::string& path) {
  const auto executable = executable_from_python(exe);
  std::vector<Shape> extents;
  for (const py::handle shape : shapes) extents.push_back(ints_from_python(shape, "a shape"));
  Graph graph;
  metal::PackageOrder order;
  {
    const GilRelease release;
    graph = whole_program(*executable, extents);
    order = metal::write_package(executable->device(), graph, path);
  }
  const auto describe = [&](const std::vector<NamedValue>& values, const std::vector<size_t>& positions) {
    py::list entries;
    for (const size_t position : positions) {
      const auto& [label, value] = values[position];
      entries.append(py::make_tuple(label, ints_to_python(graph.shape(value)), name(graph.dtype(value))));
    }
    return entries;
  };
  return py::make_tuple(describe(graph.inputs(), order.inputs), describe(graph.outputs(), order.outputs));
}

std::vector<double> run_package(const std::string& path, const py::list& inputs, const py::list& outputs,
                                int runs) {
  Device& device = find_device("metal");
  const auto views_of = [&](const py::list& tensors) {
    std::vector<TensorData> views;
    for (const py::handle tensor : tensors) {
      const std::optional<TensorData> view = view_from_python(tensor);
      if (!view || !device.owns(*view->buffer)) fail(ErrorKind::Usage, "expected a TensorData on metal");
      views.push_back(*view);
    }
    return views;
  };
  const std::vector<TensorData> reads = views_of(inputs);
  const std::vector<TensorData> writes = views_of(outputs);
  const GilRelease release;
  return metal::run_package(device, path, reads, writes, runs);
}

}  // namespace

void bind_metal(py::module_& module) {
  module.def("metal_adopt", adopt);
  module.def("metal_object", object_for);
  module.def("metal_write_package", write_package);
  module.def("metal_run_package", run_package, py::arg(), py::arg(), py::arg(), py::arg("runs") = 1);
  module.def("metal_trim", [] { metal::trim(find_device("metal")); });
}

}  // namespace mg::bindings

// The native half of Python's `Executable`: everything on the path of a warm call.

#include <pybind11/stl.h>

#include <algorithm>
#include <chrono>

#include "bindings/ctrl_c.h"
#include "bindings/docstrings.h"
#include "bindings/executable.h"
#include "bindings/interop.h"
#include "device/cuda_hooks.h"
#include "ir/rewrite.h"
#include "ir/text.h"
#include "memory/stats.h"
#include "passes/fold.h"
#include "runtime/command_buffer.h"
#include "runtime/signature.h"
#include "runtime/started_run.h"

namespace mg::bindings {
namespace {

using py::arg;
using DataList = std::vector<TensorData>;

// What calling the executable returns: the structure that was compiled.
enum class Structure : uint8_t { Dict, List, Tuple, Single };

// The inputs or the outputs, with their names as Python strings.
struct Ports {
  const char* role;
  std::vector<py::str> names;
  std::vector<DType> dtypes;

  Ports(const char* role, const Graph& graph, const std::vector<NamedValue>& values) : role(role) {
    for (const NamedValue& value : values) {
      PyObject* name = py::str(value.name).release().ptr();
      PyUnicode_InternInPlace(&name);
      names.push_back(py::reinterpret_steal<py::str>(name));
      dtypes.push_back(graph.dtype(value.value));
    }
  }

  size_t size() const { return names.size(); }
  std::string quoted(size_t i) const { return py::repr(names[i]); }

  [[noreturn]] void refuse(const std::string& reason) const {
    fail(ErrorKind::Usage, reason, "; the ", role, "s are ", std::string(py::repr(py::cast(names))));
  }

  void require_known(const py::dict& given) const {
    const py::set known(py::cast(names));
    for (const auto& [name, value] : given) {
      if (!known.contains(name)) refuse(str("there is no ", role, " ", std::string(py::repr(name))));
    }
  }

  // A new reference, because converting one value may run code that edits the dict.
  py::object find(const py::dict& given, size_t i) const {
    PyObject* value = PyDict_GetItemWithError(given.ptr(), names[i].ptr());
    if (!value && PyErr_Occurred()) throw py::error_already_set();
    return py::reinterpret_borrow<py::object>(value);
  }
};

py::dict as_dict(py::handle object, const char* what) {
  if (PyDict_Check(object.ptr())) return py::reinterpret_borrow<py::dict>(object);
  if (!py::hasattr(object, "keys")) {
    fail(ErrorKind::DType, what, " must be a dict from names to arrays, not ", type_name(object));
  }
  return {py::reinterpret_borrow<py::object>(object)};
}

bool has_loop(const Graph& graph) {
  return std::any_of(graph.nodes().begin(), graph.nodes().end(), [](const Node& node) {
    return node.op == Op::While || node.op == Op::For ||
           std::any_of(node.regions.begin(), node.regions.end(),
                       [](const GraphPtr& region) { return has_loop(*region); });
  });
}

// Raises once the Python function says that a background run should stop. It is asked only now and then,
// because that takes the GIL.
std::function<void()> stopping_when(py::handle should_stop) {
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kPeriod(50);
  return [should_stop, next = Clock::now() + kPeriod]() mutable {
    if (Clock::now() < next) return;
    bool stop = true;
    unless_exiting([&] { stop = should_stop().cast<bool>(); });
    if (stop) fail(ErrorKind::Usage, "the run was interrupted in a loop");
    next = Clock::now() + kPeriod;
  };
}

class NativeExecutable {
 public:
  NativeExecutable(std::shared_ptr<Executable> executable, Structure structure, py::object convert_feed,
                   py::dict defaults)
      : core(std::move(executable)),
        inputs_("input", *core->graph(), core->graph()->inputs()),
        outputs_("output", *core->graph(), core->graph()->outputs()),
        structure_(structure),
        convert_feed_(std::move(convert_feed)),
        defaults_(std::move(defaults)) {}

  std::shared_ptr<Executable> core;

  py::dict run(py::handle feeds, py::handle out) const {
    const DataList inputs = read_feeds(feeds);
    DataList results = read_out(out);
    run_without_gil(inputs, results);
    return by_name(std::move(results));
  }

  py::object call(const py::args& positional, const py::kwargs& named) const {
    const DataList inputs = read_arguments(positional, named);
    DataList results(outputs_.size());
    run_without_gil(inputs, results);
    if (structure_ == Structure::Single) return tensor_data_to_python(std::move(results[0]));
    const py::dict dict = by_name(std::move(results));
    if (structure_ == Structure::Dict) return dict;
    const py::list list(dict.attr("values")());
    return structure_ == Structure::List ? py::object(list) : py::tuple(list);
  }

  py::dict encode(py::handle command_buffer, py::handle feeds, py::handle out) const {
    const std::shared_ptr<CommandBuffer> commands = command_buffer_from_python(command_buffer);
    const DataList inputs = read_feeds(feeds);
    DataList results = read_out(out);
    {
      const GilRelease release;
      commands->encode(core, inputs, results);
    }
    return by_name(std::move(results));
  }

  std::unique_ptr<StartedRun> start(py::handle feeds, py::handle out, py::handle should_stop) const {
    // These outlive the scope without the GIL, so that an error releases the arrays at once.
    const DataList inputs = read_feeds(feeds);
    const DataList slots = read_out(out);
    const GilRelease release;
    return std::make_unique<StartedRun>(*core, inputs, slots,
                                        should_stop.is_none() ? nullptr : stopping_when(should_stop));
  }

  py::dict unfinished(const StartedRun& started) const { return by_name(started.unfinished()); }

  py::dict finish(StartedRun& started) const {
    DataList results;
    {
      const GilRelease release;
      results = started.finish();
    }
    return by_name(std::move(results));
  }

  py::list profile(py::handle feeds) const {
    const DataList inputs = read_feeds(feeds);
    DataList results(outputs_.size());
    std::vector<ProfileEntry> entries;
    run_without_gil(inputs, results);  // warms the caches and the memory
    {
      const GilRelease release;
      Submission submission(core->device());
      submission.profile_into(&entries);
      const auto start = std::chrono::steady_clock::now();
      core->enqueue(submission, inputs, results);
      submission.wait();
      // A device that runs a graph as one piece cannot tell its steps apart.
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
      if (entries.empty()) entries.push_back({"whole program", "", elapsed.count()});
    }
    py::list rows;
    for (const ProfileEntry& entry : entries)
      rows.append(py::make_tuple(entry.step, py::bytes(entry.source), entry.seconds));
    return rows;
  }

  py::list plan(py::handle feeds) const {
    const DataList inputs = read_feeds(feeds);
    std::vector<PlannedStep> steps;
    {
      const GilRelease release;
      steps = core->plan(inputs);
    }
    py::list rows;
    for (const PlannedStep& step : steps) rows.append(py::make_tuple(name_of(step.kind), step.name));
    return rows;
  }

  void warm_up(const py::list& shapes) const {
    std::vector<Shape> converted;
    for (const py::handle shape : shapes) converted.push_back(ints_from_python(shape, "warmup: a shape"));
    const GilRelease release;
    core->warm_up(converted);
  }

  py::bytes dump_text(py::handle feeds) const {
    std::vector<Shape> shapes;
    if (!feeds.is_none()) {
      for (const TensorData& feed : read_feeds(feeds)) shapes.push_back(feed.shape);
    }
    std::string text;
    {
      const GilRelease release;
      std::vector<GraphPtr> graphs;
      if (!feeds.is_none()) graphs = core->specialized_graphs(shapes);
      if (graphs.empty()) graphs.push_back(core->optimized_graph());
      for (const GraphPtr& graph : graphs) text += dump(*graph, {.elide_constants = true, .sources = true});
    }
    return text;
  }

  // The snapshot on the plain evaluator, with no optimisation.
  py::dict evaluate(py::handle feeds) const {
    DataList inputs = read_feeds(feeds);
    for (TensorData& input : inputs) input = read_on_host(input);
    DataList results;
    {
      const GilRelease release;
      Signature(*core->graph()).check(inputs);
      results = interpret(*core->graph(), inputs);
    }
    return by_name(std::move(results));
  }

 private:
  void run_without_gil(const DataList& inputs, DataList& results) const {
    const GilRelease release;
    core->run(inputs, results);
  }

  TensorData read_feed(py::handle value, size_t i) const {
    std::optional<TensorData> view = view_from_python(value);
    if (view && view->dtype == inputs_.dtypes[i]) return *std::move(view);
    if (view && view->buffer->has_pending_work()) {
      const GilRelease release;
      view->buffer->wait_for_write();
    }
    const py::object converted = convert_feed_(inputs_.names[i], value, dtype_to_python(inputs_.dtypes[i]));
    view = view_from_python(converted);
    count_copy(view.value().nbytes());
    return *std::move(view);
  }

  DataList read_feeds(py::handle object) const {
    const py::dict feeds = as_dict(object, "feeds");
    if (feeds.size() != inputs_.size()) inputs_.require_known(feeds);
    DataList inputs;
    inputs.reserve(inputs_.size());
    for (size_t i = 0; i < inputs_.size(); ++i) {
      py::object value = inputs_.find(feeds, i);
      if (!value) {
        inputs_.require_known(feeds);
        value = inputs_.find(defaults_, i);
        if (!value) inputs_.refuse("input " + inputs_.quoted(i) + " is missing");
      }
      inputs.push_back(read_feed(value, i));
    }
    return inputs;
  }

  DataList read_arguments(const py::args& positional, const py::kwargs& named) const {
    if (positional.size() > inputs_.size()) inputs_.refuse(str("got ", positional.size(), " arguments"));
    if (positional.size() == inputs_.size() && named.empty()) {
      DataList inputs;
      inputs.reserve(inputs_.size());
      for (size_t i = 0; i < inputs_.size(); ++i)
        inputs.push_back(read_feed(PyTuple_GET_ITEM(positional.ptr(), i), i));
      return inputs;
    }
    const py::dict feeds = named.attr("copy")();
    for (size_t i = 0; i < positional.size(); ++i) {
      if (feeds.contains(inputs_.names[i])) inputs_.refuse("input " + inputs_.quoted(i) + " is given twice");
      feeds[inputs_.names[i]] = positional[i];
    }
    return read_feeds(feeds);
  }

  DataList read_out(py::handle object) const {
    DataList results(outputs_.size());
    if (object.is_none()) return results;
    const py::dict out = as_dict(object, "out");
    size_t found = 0;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const py::object value = outputs_.find(out, i);
      if (!value) continue;
      std::optional<TensorData> view = view_from_python(value);
      if (!view) {
        fail(ErrorKind::DType, "out[", outputs_.quoted(i), "] must be a writable ", outputs_.dtypes[i],
             " array in the machine's byte order, or a TensorData, not this ", type_name(value));
      }
      results[i] = *std::move(view);
      ++found;
    }
    if (found != out.size()) outputs_.require_known(out);
    return results;
  }

  py::dict by_name(DataList results) const {
    py::dict dict;
    for (size_t i = 0; i < results.size(); ++i)
      dict[outputs_.names[i]] = tensor_data_to_python(std::move(results[i]));
    return dict;
  }

  Ports inputs_;
  Ports outputs_;
  Structure structure_;
  py::object convert_feed_;
  py::dict defaults_;  // the feeds of optional inputs that a call leaves out
};

NativeExecutable compile(const Graph& graph, const py::dict& outputs, int structure, const py::dict& options,
                         py::object convert_feed) {
  CompileOptions chosen;
  chosen.device = &device_from_python(options["device"]);
  chosen.threads = options["threads"].cast<int>();
  if (!options["precision"].is_none()) chosen.precision = dtype_from_python(options["precision"]);
  chosen.max_specializations = options["max_specializations"].cast<int64_t>();
  chosen.rounds_activations = !options["activations"].is_none();
  chosen.strict = options["strict"].cast<bool>();
  if (!options["round_shapes"].is_none()) chosen.round_shapes = options["round_shapes"].cast<bool>();
  std::vector<NamedValue> named;
  for (const auto& [name, value] : outputs)
    named.push_back({name.cast<std::string>(), value.cast<ValueId>()});
  // Other threads may edit the graph as soon as the GIL is free.
  Graph snapshot = extract(graph, named);
  std::shared_ptr<Executable> executable;
  {
    const GilRelease release;
    executable = std::make_shared<Executable>(std::move(snapshot), chosen);
  }
  return {std::move(executable), static_cast<Structure>(structure), std::move(convert_feed),
          py::dict(options["defaults"])};
}

// Compiles the stages that CUDA would have for a graph with fixed input shapes, and lists their kernels.
std::string compile_cuda_model(const Graph& graph, int architecture) {
  std::string listing;
  const std::unique_ptr<Device> gpu = make_absent_gpu(architecture, listing);
  std::vector<Shape> shapes;
  for (const NamedValue& input : graph.inputs()) shapes.push_back(graph.shape(input.value));
  Executable(graph, graph.outputs(), {.device = gpu.get()}).warm_up(shapes);
  return listing;
}

}  // namespace

std::shared_ptr<Executable> executable_from_python(py::handle object) {
  if (!py::isinstance<NativeExecutable>(object))
    fail(ErrorKind::DType, "expected an Executable, not ", type_name(object));
  return object.cast<const NativeExecutable&>().core;
}

void bind_executable(py::module_& module) {
  using Self = NativeExecutable;
  const py::none none;
  const py::class_<StartedRun> started(module, "Started");
  py::class_<Self>(module, "Executable")
      .def(py::init(&compile))
      .def("run", &Self::run, arg("feeds"), arg("out") = none, doc::kExecutableRun)
      .def("__call__", &Self::call, doc::kExecutableCall)
      .def("encode", &Self::encode, arg("command_buffer"), arg("feeds"), arg("out") = none,
           doc::kExecutableEncode)
      .def_property_readonly(
          "device", [](const Self& self) { return device_to_python(self.core->device()); },
          doc::kExecutableDevice)
      .def("_start", &Self::start)
      .def("_unfinished", &Self::unfinished)
      .def("_finish", &Self::finish)
      .def("_profile", &Self::profile)
      .def("_plan", &Self::plan)
      .def("_warm_up", &Self::warm_up)
      .def("_dump", &Self::dump_text)
      .def("_evaluate", &Self::evaluate)
      .def("_graph", [](const Self& self) { return std::const_pointer_cast<Graph>(self.core->graph()); })
      .def("_has_loop", [](const Self& self) { return has_loop(*self.core->graph()); })
      .def("_cache_info",
           [](const Self& self) {
             const CacheInfo info = self.core->cache_info();
             return py::make_tuple(info.hits, info.misses, info.evictions, info.size);
           })
      .def("_close", [](const Self& self) { self.core->close(); });
  module.def("count_ctrl_c", count_ctrl_c);
  module.def("set_package_folders", set_package_folders);
  module.def("compile_cuda_model", compile_cuda_model);
  py::module_::import("atexit").attr("register")(
      py::cpp_function(&drain_abandoned_work, py::call_guard<GilRelease>()));
}

}  // namespace mg::bindings

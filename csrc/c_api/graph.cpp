// The C API's graphs and control flow.
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "c_api/arguments.h"

using namespace mpsgraph;         // NOLINT(google-build-using-namespace)
using namespace mpsgraph::c_api;  // NOLINT(google-build-using-namespace)

namespace {

struct RegionObject final : HandleObject {
  using Handle = mpsg_region;
  static constexpr const char* kKind = "mpsg_region";

  Tensors results;
};

Graph graph_of(const mpsg_graph* graph) { return object_of<GraphObject>(graph, "graph")->value; }

void give_named(GraphObject& graph, NamedTensors tensors, const mpsg_named_tensor** items, size_t* count) {
  std::vector<mpsg_named_tensor>& list = graph.keep(std::vector<mpsg_named_tensor>());
  for (const auto& [name, tensor] : graph.keep(std::move(tensors))) {
    list.push_back({name.c_str(), graph.handle_of(tensor)});
  }
  give_list(list, items, count);
}

// A C callback as a function from a region's arguments to its results.
std::function<Tensors(const Tensors&)> region_builder(const GraphArguments& call, mpsg_callback callback,
                                                      void* context, const char* argument) {
  if (!callback) refuse(argument, "is null");
  return [&call, callback, context, argument](const Tensors& arguments) {
    const auto region = std::make_shared<RegionObject>();
    const std::shared_ptr<void> handle(register_object(region), remove_object);
    const std::string earlier_error = mpsg_last_error();
    const mpsg_status status =
        callback(context, call.owner().handles_of(arguments), static_cast<mpsg_region*>(handle.get()));
    if (status == MPSG_OK) return region->results;
    const bool is_ours = status >= MPSG_USAGE_ERROR && status <= MPSG_DEVICE_ERROR;
    throw Error(is_ours ? static_cast<Error::Kind>(status - MPSG_USAGE_ERROR) : Error::Kind::Usage,
                mg::str("`", argument, "` returned the status ", status,
                        earlier_error == mpsg_last_error() ? "" : mg::str(" after ", mpsg_last_error())));
  };
}

}  // namespace

mpsg_status mpsg_graph_new(mpsg_graph** graph) {
  return produce(__func__, graph, [] { return new_handle<GraphObject>(Graph()); });
}

mpsg_status mpsg_graph_load(const char* path, mpsg_graph** graph) {
  return produce(__func__, graph, [&] { return new_handle<GraphObject>(load(text_of(path, "path"))); });
}

mpsg_status mpsg_graph_parse(const char* text, size_t size, mpsg_graph** graph) {
  return produce(__func__, graph, [&] {
    if (size > PTRDIFF_MAX) refuse("size", "is larger than any text");
    return new_handle<GraphObject>(parse({&required(text, "text"), size}));
  });
}

mpsg_status mpsg_graph_save(const mpsg_graph* graph, const char* path) {
  return attempt(__func__, [&] { graph_of(graph).save(text_of(path, "path")); });
}

mpsg_status mpsg_graph_dump(const mpsg_graph* graph, char** text) {
  return produce(__func__, text, [&] {
    char* copy = strdup(graph_of(graph).dump().c_str());
    if (!copy) throw std::bad_alloc();
    return copy;
  });
}

mpsg_status mpsg_placeholder(mpsg_graph* graph, const mpsg_dim* shape, size_t rank, mpsg_dtype dtype,
                             const char* name, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    std::vector<Dim> dims;
    for (const mpsg_dim& dim : list_of(shape, rank, "shape")) {
      if (dim.name && dim.size != MPSG_OPEN)
        refuse("shape", "has a named extent whose size is not MPSG_OPEN");
      dims.push_back(dim.size == MPSG_OPEN ? Dim(text_or_empty(dim.name)) : Dim(dim.size));
    }
    return call.graph(graph, "graph").placeholder(dims, dtype_from(dtype, "dtype"), text_or_empty(name));
  });
}

mpsg_status mpsg_constant(mpsg_graph* graph, const mpsg_data* value, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return call.graph(graph, "graph").constant(object_of<DataObject>(value, "value")->value);
  });
}

mpsg_status mpsg_tensor_type(const mpsg_tensor* tensor, mpsg_type* type) {
  return produce(__func__, type, [&] { return object_of<TensorObject>(tensor, "tensor")->type; });
}

mpsg_status mpsg_graph_inputs(mpsg_graph* graph, const mpsg_named_tensor** inputs, size_t* count) {
  return attempt(__func__, [&] {
    const auto object = object_of<GraphObject>(graph, "graph");
    give_named(*object, object->value.inputs(), inputs, count);
  });
}

mpsg_status mpsg_graph_outputs(mpsg_graph* graph, const mpsg_named_tensor** outputs, size_t* count) {
  return attempt(__func__, [&] {
    const auto object = object_of<GraphObject>(graph, "graph");
    give_named(*object, object->value.outputs(), outputs, count);
  });
}

mpsg_status mpsg_graph_set_outputs(mpsg_graph* graph, const mpsg_named_tensor* outputs, size_t count) {
  return attempt(__func__, [&] {
    NamedTensors named;
    for (const mpsg_named_tensor& output : list_of(outputs, count, "outputs")) {
      const std::string name = text_of(output.name, "outputs.name");
      named.emplace_back(name, object_of<TensorObject>(output.tensor, "outputs.tensor")->value);
    }
    graph_of(graph).set_outputs(named);
  });
}

mpsg_status mpsg_graph_call(const mpsg_graph* graph, mpsg_tensor* const* arguments, size_t count,
                            mpsg_tensors* results) {
  return build(__func__, results, [&](GraphArguments& call) {
    return graph_of(graph)(call.tensors(arguments, count, "arguments"));
  });
}

mpsg_status mpsg_yield(mpsg_region* region, const mpsg_tensor* value) {
  return attempt(__func__, [&] {
    object_of<RegionObject>(region, "region")
        ->results.push_back(object_of<TensorObject>(value, "value")->value);
  });
}

mpsg_status mpsg_cond(const mpsg_tensor* predicate, mpsg_callback if_true, mpsg_callback if_false,
                      void* context, mpsg_tensors* results) {
  return build(__func__, results, [&](GraphArguments& call) {
    const auto on_true = region_builder(call, if_true, context, "if_true");
    const auto on_false = region_builder(call, if_false, context, "if_false");
    return cond(
        call.tensor(predicate, "predicate"), [&] { return on_true({}); }, [&] { return on_false({}); });
  });
}

mpsg_status mpsg_while_loop(mpsg_callback condition, mpsg_callback body, void* context,
                            mpsg_tensor* const* initial, size_t count, mpsg_tensors* results) {
  return build(__func__, results, [&](GraphArguments& call) {
    const auto test = region_builder(call, condition, context, "condition");
    const auto predicate = [&](const Tensors& values) {
      const Tensors yielded = test(values);
      if (yielded.size() != 1) refuse("condition", mg::str("must yield one tensor, not ", yielded.size()));
      return yielded[0];
    };
    return while_loop(predicate, region_builder(call, body, context, "body"),
                      call.tensors(initial, count, "initial"));
  });
}

mpsg_status mpsg_for_loop(const mpsg_tensor* iterations, mpsg_callback body, void* context,
                          mpsg_tensor* const* initial, size_t count, mpsg_tensors* results) {
  return build(__func__, results, [&](GraphArguments& call) {
    const auto step = region_builder(call, body, context, "body");
    const auto numbered_step = [&](const Tensor& i, Tensors values) {
      values.insert(values.begin(), i);
      return step(values);
    };
    return for_loop(call.tensor(iterations, "iterations"), numbered_step,
                    call.tensors(initial, count, "initial"));
  });
}

// The C API's executables and runs.
#include "base/error.h"
#include "c_api/arguments.h"
#include "facade/access.h"

using namespace mpsgraph;         // NOLINT(google-build-using-namespace)
using namespace mpsgraph::c_api;  // NOLINT(google-build-using-namespace)

namespace {

struct ExecutableObject final : HandleObject {
  using Handle = mpsg_executable;
  static constexpr const char* kKind = "mpsg_executable";

  explicit ExecutableObject(Executable executable)
      : value(std::move(executable)),
        device(value.device()),
        inputs(ports(value.inputs())),
        outputs(ports(value.outputs())) {}

  std::vector<mpsg_port> ports(const std::vector<TensorInfo>& infos) {
    std::vector<mpsg_port> list;
    list.reserve(infos.size());
    for (const TensorInfo& info : infos)
      list.push_back({info.name.c_str(), keep_type(info.dtype, info.shape)});
    return list;
  }

  Executable value;
  std::string device;
  std::vector<mpsg_port> inputs;
  std::vector<mpsg_port> outputs;
};

struct RunObject final : HandleObject {
  using Handle = mpsg_run;
  static constexpr const char* kKind = "mpsg_run";

  RunObject(PendingRun run, size_t outputs) : value(std::move(run)), output_count(outputs) {}

  PendingRun value;
  size_t output_count;
};

CompileOptions options_of(const mpsg_compile_options& given) {
  if (given.round_shapes < MPSG_AUTOMATIC || given.round_shapes > MPSG_NEVER) {
    refuse("options.round_shapes", "must be MPSG_AUTOMATIC, MPSG_ALWAYS or MPSG_NEVER");
  }
  CompileOptions options{.device = text_or_empty(given.device),
                         .threads = given.threads,
                         .precision = optional_dtype_from(given.precision, "options.precision"),
                         .strict = given.strict,
                         .int8_activations = given.int8_activations};
  if (given.max_specializations != 0) options.max_specializations = given.max_specializations;
  if (given.round_shapes != MPSG_AUTOMATIC) options.round_shapes = given.round_shapes == MPSG_ALWAYS;
  return options;
}

// In the order of the inputs. One that is not fed stays empty, and the run reports it.
std::vector<TensorData> feeds_of(const Executable& executable, const mpsg_feed* feeds, size_t count) {
  const std::vector<TensorInfo>& inputs = executable.inputs();
  std::vector<TensorData> ordered(inputs.size());
  size_t position = 0;
  for (const mpsg_feed& feed : list_of(feeds, count, "feeds")) {
    const size_t input = feed.name ? detail::position_of(feed.name, inputs, "input") : position;
    if (input >= inputs.size())
      refuse("feeds", mg::str("has ", count, " items for ", inputs.size(), " inputs"));
    if (ordered[input]) refuse("feeds", mg::str("has the input '", inputs[input].name, "' twice"));
    ordered[input] = object_of<DataObject>(feed.data, "feeds.data")->value;
    ++position;
  }
  return ordered;
}

std::vector<TensorData> slots_of(mpsg_data* const* handles, size_t count, const char* argument) {
  std::vector<TensorData> slots;
  for (const mpsg_data* handle : list_of(handles, count, argument)) {
    slots.push_back(handle ? object_of<DataObject>(handle, argument)->value : TensorData());
  }
  return slots;
}

}  // namespace

mpsg_status mpsg_compile(const mpsg_graph* graph, const mpsg_compile_options* options,
                         mpsg_executable** executable) {
  return produce(__func__, executable, [&] {
    return new_handle<ExecutableObject>(compile(object_of<GraphObject>(graph, "graph")->value,
                                                options ? options_of(*options) : CompileOptions()));
  });
}

mpsg_status mpsg_executable_inputs(const mpsg_executable* executable, const mpsg_port** inputs,
                                   size_t* count) {
  return attempt(__func__, [&] {
    give_list(object_of<ExecutableObject>(executable, "executable")->inputs, inputs, count);
  });
}

mpsg_status mpsg_executable_outputs(const mpsg_executable* executable, const mpsg_port** outputs,
                                    size_t* count) {
  return attempt(__func__, [&] {
    give_list(object_of<ExecutableObject>(executable, "executable")->outputs, outputs, count);
  });
}

mpsg_status mpsg_executable_device(const mpsg_executable* executable, const char** device) {
  return produce(__func__, device,
                 [&] { return object_of<ExecutableObject>(executable, "executable")->device.c_str(); });
}

mpsg_status mpsg_executable_run(const mpsg_executable* executable, const mpsg_feed* feeds, size_t feed_count,
                                mpsg_data** results, size_t result_count) {
  return attempt(__func__, [&] {
    const Executable compiled = object_of<ExecutableObject>(executable, "executable")->value;
    std::vector<TensorData> slots = slots_of(results, result_count, "results");
    compiled.run_into(feeds_of(compiled, feeds, feed_count), slots);
    for (size_t i = 0; i < result_count; ++i) {
      if (!results[i]) results[i] = new_handle<DataObject>(slots[i]);
    }
  });
}

mpsg_status mpsg_executable_submit(const mpsg_executable* executable, const mpsg_feed* feeds,
                                   size_t feed_count, mpsg_data* const* out, size_t out_count,
                                   mpsg_run** run) {
  return produce(__func__, run, [&] {
    const Executable compiled = object_of<ExecutableObject>(executable, "executable")->value;
    return new_handle<RunObject>(
        compiled.submit(feeds_of(compiled, feeds, feed_count), slots_of(out, out_count, "out")),
        compiled.outputs().size());
  });
}

mpsg_status mpsg_run_wait(const mpsg_run* run, mpsg_data** results, size_t result_count) {
  return attempt(__func__, [&] {
    const auto object = object_of<RunObject>(run, "run");
    check_list(static_cast<const void*>(results), result_count, "results");
    if (result_count != object->output_count) {
      refuse("results", mg::str("has ", result_count, " items for ", object->output_count, " outputs"));
    }
    for (const TensorData& result : object->value.wait()) *results++ = new_handle<DataObject>(result);
  });
}

#include <algorithm>

#include "facade/builder.h"
#include "runtime/command_buffer.h"
#include "runtime/run_queue.h"

namespace mpsgraph {

using detail::Access;
using detail::guarded;
using mg::ErrorKind;

namespace {

struct Compiled {
  std::shared_ptr<mg::Executable> core;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::unique_ptr<mg::RunQueue> queue;
};

const Compiled& compiled(const Executable& executable) { return Access::state<Compiled>(executable); }

std::vector<TensorInfo> describe(const mg::Graph& graph, const std::vector<mg::NamedValue>& values) {
  std::vector<TensorInfo> infos;
  for (const auto& [name, value] : values) {
    infos.push_back({name, detail::to_public(graph.dtype(value)), detail::public_shape(graph, value)});
  }
  return infos;
}

std::string names_of(const std::vector<TensorInfo>& infos) {
  std::string names;
  for (const TensorInfo& info : infos) names += mg::str(names.empty() ? "'" : ", '", info.name, "'");
  return names.empty() ? "none" : names;
}

// Those that are not given stay empty.
std::vector<TensorData> in_order(const NamedData& given, const std::vector<TensorInfo>& infos,
                                 const char* role) {
  std::vector<TensorData> ordered(infos.size());
  for (const auto& [name, data] : given) ordered[detail::position_of(name, infos, role)] = data;
  return ordered;
}

// The core's views of the feeds, and then of the results.
std::vector<mg::TensorData> views_of(const Compiled& state, std::span<const TensorData> feeds,
                                     std::span<const TensorData> results) {
  if (feeds.size() != state.inputs.size() || results.size() != state.outputs.size()) {
    mg::fail(ErrorKind::Usage, "got ", feeds.size(), " feeds and ", results.size(),
             " results, but the inputs are ", names_of(state.inputs), " and the outputs are ",
             names_of(state.outputs));
  }
  std::vector<mg::TensorData> views;
  views.reserve(feeds.size() + results.size());
  for (size_t i = 0; i < feeds.size(); ++i) {
    if (!feeds[i])
      mg::fail(ErrorKind::Usage, "input '", state.inputs[i].name, "' is missing; the inputs are ",
               names_of(state.inputs));
    views.push_back(Access::view(feeds[i]));
  }
  for (const TensorData& result : results)
    result ? views.push_back(Access::view(result)) : void(views.emplace_back());
  return views;
}

// Calls `launch` with the views of the feeds and results, and hands back the results that it made.
template <class Launch>
void call(const Compiled& state, std::span<const TensorData> feeds, std::span<TensorData> results,
          Launch launch) {
  guarded([&] {
    std::vector<mg::TensorData> views = views_of(state, feeds, results);
    const std::span<mg::TensorData> slots = std::span(views).subspan(feeds.size());
    launch(std::span(views).first(feeds.size()), slots);
    for (size_t i = 0; i < results.size(); ++i) {
      if (!results[i]) results[i] = Access::make(std::move(slots[i]));
    }
  });
}

template <class Launch>
NamedData call_by_name(const Compiled& state, const NamedData& feeds, const NamedData& out, Launch launch) {
  std::vector<TensorData> results = in_order(out, state.outputs, "output");
  call(state, in_order(feeds, state.inputs, "input"), results, launch);
  NamedData named;
  for (size_t i = 0; i < results.size(); ++i) named.emplace(state.outputs[i].name, std::move(results[i]));
  return named;
}

mg::CommandBuffer& commands_in(const std::shared_ptr<void>& handle) {
  return Access::held<mg::CommandBuffer>(handle.get(), "CommandBuffer");
}

}  // namespace

size_t detail::position_of(const std::string& name, const std::vector<TensorInfo>& infos, const char* role) {
  const auto found =
      std::find_if(infos.begin(), infos.end(), [&](const TensorInfo& info) { return info.name == name; });
  if (found != infos.end()) return found - infos.begin();
  throw Error(Error::Kind::Usage,
              mg::str("there is no ", role, " '", name, "'; the ", role, "s are ", names_of(infos)));
}

Executable compile(const Graph& graph, const CompileOptions& options) {
  return compile(graph, graph.outputs(), options);
}

Executable compile(const Graph& graph, const NamedTensors& outputs, const CompileOptions& options) {
  const detail::Builder builder(Access::graph(graph));
  return guarded([&] {
    const mg::CompileOptions core_options{.device = &detail::device_named(options.device),
                                          .threads = options.threads,
                                          .precision = detail::Builder::lower(options.precision),
                                          .max_specializations = options.max_specializations,
                                          .strict = options.strict,
                                          .rounds_activations = options.int8_activations,
                                          .round_shapes = options.round_shapes};
    const auto core =
        std::make_shared<mg::Executable>(*builder.graph(), builder.lower(outputs), core_options);
    const mg::GraphPtr snapshot = core->graph();
    return Access::make_executable(std::make_shared<Compiled>(
        Compiled{core, describe(*snapshot, snapshot->inputs()), describe(*snapshot, snapshot->outputs()),
                 std::make_unique<mg::RunQueue>(core)}));
  });
}

const std::vector<TensorInfo>& Executable::inputs() const { return compiled(*this).inputs; }
const std::vector<TensorInfo>& Executable::outputs() const { return compiled(*this).outputs; }
std::string Executable::device() const { return compiled(*this).core->device().name(); }

NamedData Executable::run(const NamedData& feeds, const NamedData& out) const {
  const Compiled& state = compiled(*this);
  return call_by_name(state, feeds, out, [&](auto views, auto slots) { state.core->run(views, slots); });
}

void Executable::run_into(std::span<const TensorData> feeds, std::span<TensorData> results) const {
  const Compiled& state = compiled(*this);
  call(state, feeds, results, [&](auto views, auto slots) { state.core->run(views, slots); });
}

PendingRun Executable::submit(std::span<const TensorData> feeds, std::span<const TensorData> out) const {
  const Compiled& state = compiled(*this);
  return guarded([&] {
    const std::vector<TensorData> unset(state.outputs.size());
    const std::vector<mg::TensorData> views = views_of(state, feeds, out.empty() ? unset : out);
    const auto slots = views.begin() + std::ssize(feeds);
    PendingRun pending;
    pending.run_ = state.queue->submit({views.begin(), slots}, {slots, views.end()});
    return pending;
  });
}

std::vector<TensorData> PendingRun::wait() const {
  const auto& run = Access::held<const mg::QueuedRun>(run_.get(), "PendingRun");
  std::vector<TensorData> results;
  for (mg::TensorData& view : guarded([&] { return run.wait(); }))
    results.push_back(Access::make(std::move(view)));
  return results;
}

void Executable::warmup(const std::vector<Ints>& shapes) const {
  std::vector<mg::Shape> core_shapes;
  for (const Ints& shape : shapes) core_shapes.push_back(detail::to_ints(shape));
  guarded([&] { compiled(*this).core->warm_up(core_shapes); });
}

CacheInfo Executable::cache_info() const {
  const mg::CacheInfo info = compiled(*this).core->cache_info();
  return {info.hits, info.misses, info.evictions, info.size};
}

CommandBuffer::CommandBuffer(const std::string& device)
    : commands_(
          guarded([&] { return std::make_shared<mg::CommandBuffer>(detail::device_named(device), false); })) {
}

NamedData CommandBuffer::encode(const Executable& executable, const NamedData& feeds, const NamedData& out) {
  const Compiled& state = compiled(executable);
  return call_by_name(state, feeds, out, [&](auto views, auto slots) {
    commands_in(commands_).encode(state.core, views, slots);
  });
}

void CommandBuffer::commit() {
  guarded([&] { commands_in(commands_).commit(); });
}

void CommandBuffer::wait() {
  guarded([&] { commands_in(commands_).wait(); });
}

}  // namespace mpsgraph

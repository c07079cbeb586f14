#include "runtime/executable.h"

#include <pthread.h>

#include <algorithm>

#include "base/error.h"
#include "ir/rewrite.h"
#include "passes/pipeline.h"
#include "runtime/devices.h"
#include "runtime/stages/padded_run.h"
#include "runtime/stages/staged_program.h"

namespace mg {
namespace {

// Never destroyed: other threads may still be running at exit.
struct Forks {
  std::mutex mutex;  // guards every executable's pointer to its state, and is free after a fork
  std::atomic<int64_t> depth{0};
};

Forks& forks() {
  static Forks* const instance = [] {
    pthread_atfork([] { forks().mutex.lock(); }, [] { forks().mutex.unlock(); },
                   [] {
                     ++forks().depth;
                     forks().mutex.unlock();
                   });
    return new Forks;
  }();
  return *instance;
}

CompileOptions resolved(CompileOptions options) {
  if (!options.device) options.device = &default_device();
  if (options.threads == 0) options.threads = default_thread_count();
  if (options.threads < 1 || options.threads > kMaxThreads) {
    fail(ErrorKind::Usage, "threads must be from 1 to ", kMaxThreads, ", not ", options.threads);
  }
  if (options.max_specializations < 1) fail(ErrorKind::Usage, "max_specializations must be at least 1");
  if (options.precision == DType::Float32) options.precision.reset();
  if (options.precision && !is_half(*options.precision)) {
    fail(ErrorKind::DType, "precision must be float16, bfloat16 or float32, not ", *options.precision);
  }
  return options;
}

rounding::Scope rounding_scope(const CompileOptions& options) {
  if (options.strict || options.round_shapes == false) return rounding::Scope::Nothing;
  return options.round_shapes || !options.device->is_host() ? rounding::Scope::Everything
                                                            : rounding::Scope::Caches;
}

std::vector<TensorData> without_memory(const Graph& graph, std::span<const Shape> shapes) {
  if (shapes.size() != graph.inputs().size())
    fail(ErrorKind::Usage, "expected a shape for each of ", graph.inputs().size(), " inputs");
  std::vector<TensorData> inputs;
  for (const Shape& shape : shapes) {
    check_shape(shape);
    inputs.push_back(TensorData::dense(nullptr, graph.dtype(graph.inputs()[inputs.size()].value), shape));
  }
  return inputs;
}

// Returns whether some destination is also a feed.
bool check_destinations(const Graph& graph, std::span<const TensorData> feeds,
                        std::span<const TensorData> results) {
  const std::vector<NamedValue>& outputs = graph.outputs();
  if (results.size() != outputs.size()) fail(ErrorKind::Usage, "expected ", outputs.size(), " result slots");
  bool in_place = false;
  for (size_t i = 0; i < results.size(); ++i) {
    const TensorData& out = results[i];
    if (!out.buffer) continue;
    const std::string& name = outputs[i].name;
    const DType dtype = graph.dtype(outputs[i].value);
    if (out.dtype != dtype) fail(ErrorKind::DType, "out['", name, "'] must be ", dtype, ", not ", out.dtype);
    if (out.buffer->readonly()) fail(ErrorKind::Usage, "out['", name, "'] is read-only");
    if (may_overlap_itself(out))
      fail(ErrorKind::Usage, "out['", name, "'] has elements that overlap each other");
    for (size_t other = 0; other < i; ++other) {
      if (results[other].buffer && may_overlap(out, results[other])) {
        fail(ErrorKind::Usage, "out['", name, "'] overlaps out['", outputs[other].name, "']");
      }
    }
    for (size_t feed = 0; feed < feeds.size(); ++feed) {
      if (!may_overlap(out, feeds[feed])) continue;
      if (!same_view(out, feeds[feed])) {
        fail(ErrorKind::Usage, "out['", name, "'] overlaps input '", graph.inputs()[feed].name,
             "'; it may be the very same view, or separate");
      }
      in_place = true;
    }
  }
  return in_place;
}

Submission::NamedViews named_views(const Graph& graph, std::span<const TensorData> feeds,
                                   std::span<const TensorData> results) {
  Submission::NamedViews views;
  for (size_t i = 0; i < feeds.size(); ++i)
    views.emplace_back(str("input '", graph.inputs()[i].name, "'"), feeds[i]);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].buffer) views.emplace_back(str("out['", graph.outputs()[i].name, "']"), results[i]);
  }
  return views;
}

// A device orders work by buffer, so two wraps of one array must become one.
std::vector<TensorData> sharing_buffers(std::span<const TensorData> feeds,
                                        std::span<const TensorData> results) {
  std::vector<TensorData> shared(feeds.begin(), feeds.end());
  for (TensorData& feed : shared) {
    for (const TensorData& out : results) {
      if (out.buffer && same_view(out, feed) && !feed.buffer->has_pending_work()) feed = out;
    }
  }
  return shared;
}

// A destination that is also a feed cannot be written while the program may still read it. The program gets
// it as an input of its own instead, which it overwrites once that is safe.
void give_up_updated_feeds(const Device& device, StagedProgram::Values& inputs,
                           std::vector<TensorData>& destinations) {
  for (TensorData& destination : destinations) {
    const auto is_it = [&](const StagedProgram::Value& input) {
      return may_overlap(input.data, destination);
    };
    const auto feed = destination.buffer ? std::find_if(inputs.begin(), inputs.end(), is_it) : inputs.end();
    if (feed == inputs.end()) continue;
    const bool fed_once = std::none_of(feed + 1, inputs.end(), is_it);
    const bool ordered = feed->data.buffer == destination.buffer || !feed->data.buffer->has_pending_work();
    const bool at_hand =
        device.owns(*destination.buffer) && destination.is_dense() && destination.is_aligned();
    if (fed_once && ordered && at_hand)
      *feed = {destination, true, static_cast<int32_t>(&destination - destinations.data())};
    destination = {};
  }
}

void run_staged(const StagedProgram& staged, Submission& submission, std::span<const TensorData> feeds,
                std::span<TensorData> results, bool in_place) {
  StagedProgram::Values inputs;
  for (const TensorData& feed : feeds) inputs.push_back({feed});
  std::vector<TensorData> destinations(results.begin(), results.end());
  if (in_place) give_up_updated_feeds(submission.device(), inputs, destinations);
  StagedProgram::Values values = staged.run(submission, std::move(inputs), destinations);
  const auto delivered = [&](size_t i) { return results[i].buffer && same_view(results[i], values[i].data); };
  const auto is_in_a_destination = [&](const TensorData& data) {
    return in_place && std::any_of(results.begin(), results.end(), [&](const TensorData& out) {
             return out.buffer && may_overlap(out, data);
           });
  };
  for (size_t i = 0; i < results.size(); ++i) {
    const TensorData data = values[i].data;
    if (results[i].buffer) check_destination(staged.graph().outputs()[i].name, results[i], data.shape);
    // A value that is someone else's is copied before any destination, which may be that very memory, is
    // written.
    if (delivered(i) || ((values[i].owned || results[i].buffer) && !is_in_a_destination(data))) continue;
    values[i].data = submission.device().allocate_tensor(data.dtype, data.shape);
    submission.copy(data, values[i].data);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].buffer) {
      results[i] = std::move(values[i].data);
    } else if (!delivered(i)) {
      submission.copy(values[i].data, results[i]);
    }
  }
}

}  // namespace

struct Executable::State {
  State(GraphPtr snapshot, GraphPtr optimized_snapshot, const CompileOptions& options)
      : graph(std::move(snapshot)),
        optimized(std::move(optimized_snapshot)),
        signature(*graph),
        context{*options.device, options.device->make_compiler({options.threads, options.rounds_activations}),
                options.max_specializations, rounding_scope(options)} {
    require_supported(*optimized, context.device);
    if (is_single_stage(*optimized)) {
      stage.emplace(optimized, context);
    } else {
      staged.emplace(optimized, context);
    }
  }

  std::optional<std::vector<TensorData>> prepare(std::span<const TensorData> inputs, const Preparation& how) {
    signature.check(inputs);
    return stage ? stage->prepare(inputs, how) : staged->prepare(inputs, how);
  }

  GraphPtr graph;
  GraphPtr optimized;
  Signature signature;
  CompileContext context;
  // One of the two. Most programs are a single stage, which runs straight on the caller's tensors.
  std::optional<Stage> stage;
  std::optional<StagedProgram> staged;
  int64_t fork_depth = forks().depth;
};

Executable::Executable(const Graph& graph, const std::vector<NamedValue>& outputs,
                       const CompileOptions& options)
    : Executable(extract(graph, outputs), options) {}

Executable::Executable(Graph snapshot, const CompileOptions& options) : options_(resolved(options)) {
  if (snapshot.outputs().empty())
    fail(ErrorKind::Usage, "there is nothing to compile: the graph has no outputs");
  const GraphPtr whole = std::make_shared<Graph>(std::move(snapshot));
  const HasFused has_loop = [&](const Graph& graph, const Node& node) {
    return options_.device->runs_loops() && options_.device->has_fused(graph, node);
  };
  state_ = std::make_shared<State>(
      whole,
      std::make_shared<Graph>(optimize(*whole, options_.precision, has_loop, options_.device->is_host())),
      options_);
}

Executable::~Executable() = default;

std::shared_ptr<Executable::State> Executable::state() const {
  std::shared_ptr<State> inherited;
  {
    const std::lock_guard lock(forks().mutex);
    if (!state_) fail(ErrorKind::Usage, "the executable is closed");
    if (state_.use_count() == 1) state_->fork_depth = forks().depth;
    if (state_->fork_depth == forks().depth) return state_;
    inherited = state_;
  }
  // A call was in progress when the process forked. Its thread is gone, and would never release its locks.
  auto fresh = std::make_shared<State>(inherited->graph, inherited->optimized, options_);
  const std::lock_guard lock(forks().mutex);
  if (state_ == inherited) state_ = fresh;
  return fresh;
}

void Executable::close() {
  std::shared_ptr<State> released_after_the_lock;
  const std::lock_guard lock(forks().mutex);
  released_after_the_lock.swap(state_);
}

GraphPtr Executable::graph() const { return state()->graph; }
GraphPtr Executable::optimized_graph() const { return state()->optimized; }
Device& Executable::device() const { return *options_.device; }
const CompileOptions& Executable::options() const { return options_; }

CacheInfo Executable::cache_info() const {
  const std::shared_ptr<State> current = state();
  return current->stage ? current->stage->cache_info() : current->staged->cache_info();
}

void Executable::run(std::span<const TensorData> feeds, std::span<TensorData> results) {
  Submission submission(device());
  enqueue(submission, feeds, results);
  submission.wait();
}

void Executable::enqueue(Submission& submission, std::span<const TensorData> feeds,
                         std::span<TensorData> results) {
  const std::shared_ptr<State> current = state();
  if (&submission.device() != &device()) {
    fail(ErrorKind::Device, "the executable is compiled for ", device().name(), ", not ",
         submission.device().name());
  }
  current->signature.check(feeds);
  const bool in_place = check_destinations(*current->graph, feeds, results);
  submission.refuse_staging(options_.strict ? named_views(*current->graph, feeds, results)
                                            : Submission::NamedViews());
  std::vector<TensorData> shared;
  if (in_place && !device().is_host()) feeds = shared = sharing_buffers(feeds, results);
  if (current->stage) {
    current->stage->run(*current->stage->specialization(feeds, submission), submission, feeds, results);
  } else {
    run_staged(*current->staged, submission, feeds, results, in_place);
  }
}

void Executable::prepare(std::span<const TensorData> feeds, std::span<TensorData> results) {
  const std::shared_ptr<State> current = state();
  current->signature.check(feeds);
  check_destinations(*current->graph, feeds, results);
  std::vector<TensorData> inputs;
  for (const TensorData& feed : feeds) inputs.push_back(TensorData::dense(nullptr, feed.dtype, feed.shape));
  const std::optional<std::vector<TensorData>> outputs = current->prepare(inputs, {.may_round = true});
  if (!outputs)
    fail(ErrorKind::Unsupported,
         "a shape in this program depends on data, so it cannot be encoded ahead; use run");
  for (size_t i = 0; i < results.size(); ++i) {
    const TensorData& layout = (*outputs)[i];
    if (results[i].buffer) {
      check_destination(current->graph->outputs()[i].name, results[i], layout.shape);
    } else {
      results[i] = device().allocate_tensor(layout.dtype, layout.shape);
    }
  }
}

void Executable::warm_up(std::span<const Shape> shapes) {
  const std::shared_ptr<State> current = state();
  current->prepare(without_memory(*current->graph, shapes), {});
}

std::vector<PlannedStep> Executable::plan(std::span<const TensorData> feeds) {
  const std::shared_ptr<State> current = state();
  current->signature.check(feeds);
  Submission::Stages stages;
  Submission submission(device());
  if (current->stage) {
    stages.push_back(current->stage->specialization(feeds, submission));
  } else {
    std::vector<TensorData> results(current->graph->outputs().size());
    submission.list_stages_into(&stages);
    run_staged(*current->staged, submission, feeds, results, false);
  }
  submission.wait();
  std::vector<PlannedStep> steps;
  for (const std::shared_ptr<const Specialization>& stage : stages) {
    if (stage->padded) steps.resize(steps.size() + count_padding_copies(*stage), {StepKind::Copy, "padding"});
    if (stage->program) std::ranges::move(stage->program->steps(), std::back_inserter(steps));
    for (const Specialization::Output& output : stage->outputs) {
      // Between stages, a constant is handed on as it is.
      const bool handed_on = current->staged && output.origin == Specialization::Origin::Constant;
      if (output.origin != Specialization::Origin::Program && !handed_on && output.data.count() > 0)
        steps.push_back({StepKind::Copy, "copy"});
    }
  }
  return steps;
}

std::vector<GraphPtr> Executable::specialized_graphs(std::span<const Shape> shapes) {
  const std::shared_ptr<State> current = state();
  std::vector<GraphPtr> graphs;
  current->prepare(without_memory(*current->graph, shapes), {.visit = [&](Graph graph) {
                     graphs.push_back(std::make_shared<Graph>(std::move(graph)));
                   }});
  return graphs;
}

}  // namespace mg

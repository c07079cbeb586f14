#include "cuda/tuning.h"

#include <chrono>
#include <cmath>
#include <cstdlib>
#include <unordered_map>

#include "base/error.h"
#include "cuda/kernel_cache.h"
#include "cuda/library_calls.h"

namespace mg::cuda {
namespace {

// A program with little scratch memory has short steps, and gains less from timing.
constexpr double kDefaultSeconds = 1, kSmallProgramSeconds = 0.5;
constexpr int64_t kSmallArena = int64_t{16} << 20;
// A later candidate must win by this factor, so that noise does not decide.
constexpr double kMargin = 0.98;
// Little more than a launch takes, so the other candidates are not worth loading.
constexpr double kShortEnough = 4e-6;
// After an algorithm this many times slower than the best, those that the library ranks lower will not win.
constexpr double kHopeless = 1.6;

double seconds_allowed(const Plan& plan) {
  const char* text = std::getenv("MPSGRAPH_CUDA_TUNING");
  if (!text || !*text) return plan.memory.arena_size < kSmallArena ? kSmallProgramSeconds : kDefaultSeconds;
  char* end = nullptr;
  const double seconds = std::strtod(text, &end);
  if (*end != '\0' || std::isnan(seconds) || seconds < 0)
    fail(ErrorKind::Usage, "MPSGRAPH_CUDA_TUNING must be a number of seconds, not '", text, "'");
  return seconds;
}

// Untimed choices are here too, so that two executables of one model give the same bits.
class KnownChoices {
 public:
  std::optional<Choice> find(const std::string& key) {
    const std::lock_guard lock(mutex_);
    if (const auto found = choices_.find(key); found != choices_.end()) return found->second;
    const std::optional<std::string> stored = read_cached(key);
    if (!stored || stored->size() != 2) return std::nullopt;
    return Choice{(*stored)[0] - '0', (*stored)[1] - '0'};
  }

  void keep(const std::string& key, Choice choice, bool was_timed) {
    constexpr size_t kMostKept = 16384;
    const std::lock_guard lock(mutex_);
    if (choices_.size() == kMostKept) choices_.clear();
    choices_[key] = choice;
    if (was_timed) write_cached(key, str(choice.route, choice.algorithm));
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, Choice> choices_;
};

KnownChoices& known_choices() {
  static auto& choices = *new KnownChoices;
  return choices;
}

Choice run_first_possible(const Step& step, const Tuner::Enqueue& enqueue, Handle stream) {
  for (int route = 0; route < std::ssize(step.routes); ++route) {
    if (enqueue({route, 0}, stream)) return {route, 0};
  }
  fail(ErrorKind::Unsupported, "cuda: NVIDIA's libraries have no algorithm for a ", step.name);
}

}  // namespace

Tuner::Tuner(Context& context, const Plan& plan)
    : context_(context), plan_(plan), seconds_left_(seconds_allowed(plan)), is_on_(seconds_left_ > 0) {}

std::string Tuner::key_of(const Step& step) const {
  std::string key = str("choice on ", context_.description(), '\n');
  for (const Route& route : step.routes) {
    for (const Launch& launch : route) {
      if (const auto* call = std::get_if<KernelCall>(&launch)) {
        key += str(std::hash<std::string>()(plan_.kernels[call->kernel].text.definition("")), ' ');
      } else if (const auto* product = std::get_if<MatmulCall>(&launch)) {
        key += signature(*product);
      } else {
        key += signature(std::get<ConvolutionCall>(launch));
      }
    }
    key += '\n';
  }
  return key;
}

// In a graph, as it will run: launching takes the host longer than a small step takes the GPU.
double Tuner::seconds_for(Choice choice, const Enqueue& enqueue) const {
  constexpr int kRepeats = 3, kMostRounds = 4;
  constexpr double kLongEnough = 300e-6;
  const Owned graph = context_.capture([&] {
    for (int i = 0; i < kRepeats; ++i) enqueue(choice, context_.capture_stream);
  });
  const Owned start = context_.timing_event();
  const Owned end = context_.timing_event();
  double least = INFINITY;
  for (int round = 0; round < kMostRounds && (round == 0 || least * round < kLongEnough); ++round) {
    check(driver().cuEventRecord(start.get(), context_.compute_stream), "record an event");
    check(driver().cuGraphLaunch(graph.get(), context_.compute_stream), "launch a graph");
    check(driver().cuEventRecord(end.get(), context_.compute_stream), "record an event");
    check(driver().cuStreamSynchronize(context_.compute_stream), "time a step");
    least = std::min(least, seconds_between(start, end));
  }
  return least / kRepeats;
}

std::optional<Choice> Tuner::fastest(const Step& step, const Enqueue& enqueue) {
  const auto start = std::chrono::steady_clock::now();
  std::optional<Choice> best;
  double least = INFINITY;
  for (int route = 0; route < std::ssize(step.routes) && least > kShortEnough; ++route) {
    const int algorithms = calls_library(step.routes[route]) ? kMostAlgorithms : 1;
    for (Choice choice{route, 0}; choice.algorithm < algorithms && least > kShortEnough; ++choice.algorithm) {
      if (!enqueue(choice, context_.compute_stream)) break;
      const double seconds = seconds_for(choice, enqueue);
      if (seconds < least * kMargin) {
        least = seconds;
        best = choice;
      }
      if (seconds > least * kHopeless) break;
    }
  }
  seconds_left_ -= std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return best;
}

Choice Tuner::run(const Step& step, const Enqueue& enqueue) {
  Handle stream = context_.compute_stream;
  if (!is_on_ || (step.routes.size() == 1 && !calls_library(step.routes[0])))
    return run_first_possible(step, enqueue, stream);
  const std::string key = key_of(step);
  std::optional<Choice> choice = known_choices().find(key);
  // Another version of a library may have fewer algorithms.
  const bool exists = choice && choice->route >= 0 && choice->route < std::ssize(step.routes) &&
                      choice->algorithm >= 0 && choice->algorithm < kMostAlgorithms;
  if (exists && enqueue(*choice, stream)) return *choice;
  choice = seconds_left_ > 0 ? fastest(step, enqueue) : std::nullopt;
  // The winner runs last, so that this run gives the same bits as all later ones.
  const bool was_timed = choice && enqueue(*choice, stream);
  if (!was_timed) choice = run_first_possible(step, enqueue, stream);
  known_choices().keep(key, *choice, was_timed);
  return *choice;
}

}  // namespace mg::cuda

// Choosing among a step's routes, and among a library's algorithms, by timing them.
#pragma once

#include <functional>
#include <optional>

#include "cuda/context.h"
#include "cuda/plan.h"

namespace mg::cuda {

struct Choice {
  int route = 0;
  int algorithm = 0;  // its rank with the library that the route calls
};

// Serves the first run of one program, and holds a scope and the queue's mutex throughout. A choice is timed
// once, and then kept in the process and on disk. When the time allowed is spent, the remaining steps take
// their first route, and are left for a later process to time.
class Tuner {
 public:
  // Puts the step on a stream, or returns false if the library has no such algorithm.
  using Enqueue = std::function<bool(Choice, Handle stream)>;

  Tuner(Context& context, const Plan& plan);
  // Runs the step on the compute stream, and says how.
  Choice run(const Step& step, const Enqueue& enqueue);

 private:
  std::string key_of(const Step& step) const;
  double seconds_for(Choice choice, const Enqueue& enqueue) const;
  std::optional<Choice> fastest(const Step& step, const Enqueue& enqueue);

  Context& context_;
  const Plan& plan_;
  double seconds_left_;
  bool is_on_;
};

}  // namespace mg::cuda

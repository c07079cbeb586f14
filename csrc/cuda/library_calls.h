#pragma once

#include <functional>
#include <unordered_map>

#include "cuda/context.h"
#include "cuda/plan.h"

namespace mg::cuda {

// What a step needs to go onto a stream. The caller holds a scope and the queue's mutex.
struct LaunchSite {
  Context& context;
  Handle stream;
  std::function<std::byte*(const View&)> address;
  // At least so many bytes that nothing else uses during the step.
  std::function<std::byte*(int64_t)> workspace;
};

bool tf32_is_requested();

// A library ranks its algorithms for each problem, and this many are worth trying.
inline constexpr int kMostAlgorithms = 6;

// Runs the algorithm of that rank, or returns false if there are not so many.
bool enqueue(const MatmulCall& call, int algorithm, const LaunchSite& site);

// cuDNN's plans are slow to make, so a program keeps them.
class ConvolutionPlans {
 public:
  bool enqueue(const ConvolutionCall& call, int algorithm, const LaunchSite& site);

 private:
  class Engines;
  std::unordered_map<std::string, std::shared_ptr<Engines>> by_signature_;
};

// Equal for calls that differ only in their addresses.
std::string signature(const MatmulCall& call);
std::string signature(const ConvolutionCall& call);

}  // namespace mg::cuda

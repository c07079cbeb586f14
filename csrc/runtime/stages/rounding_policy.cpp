#include "runtime/stages/rounding_policy.h"

#include <algorithm>

#include "base/error.h"

namespace mg {
namespace {

using rounding::Buckets;
using rounding::Scope;

constexpr size_t kExactValues = 3;
// An outer extent that has always been this small is taken for a batch, where padding costs most.
constexpr int64_t kLargestSmallBatch = 16;
// Deciding again is cheap, so these are simply forgotten when there are too many.
constexpr size_t kMaxDecisions = 256;

// Where only caches are rounded, specialising is cheap: about as dear for each node as copying this much.
constexpr int64_t kBytesPerNode = 16 << 10;
constexpr size_t kFewestNodes = 64;

bool has_cache_worth_rounding(const Graph& graph) {
  return graph.nodes().size() >= kFewestNodes &&
         std::ranges::any_of(graph.outputs(), [&](const NamedValue& output) {
           return rounding::is_cache(graph, output.value);
         });
}

}  // namespace

RoundingPolicy::RoundingPolicy(const Graph& graph, const std::vector<bool>& decides_extent, Scope scope,
                               int64_t max_programs)
    : graph_(graph),
      decides_extent_(decides_extent),
      scope_(scope == Scope::Caches && !has_cache_worth_rounding(graph) ? Scope::Nothing : scope),
      max_programs_(max_programs) {}

bool RoundingPolicy::is_worth_copying(std::span<const InputBinding> inputs) const {
  double bytes = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorType& type = graph_.type(graph_.inputs()[i].value);
    if (!type.is_static())
      bytes += static_cast<double>(element_count(inputs[i].shape) * itemsize(type.dtype));
  }
  return scope_ == Scope::Everything || bytes <= static_cast<double>(kBytesPerNode * graph_.nodes().size());
}

std::vector<Buckets> RoundingPolicy::note(std::span<const InputBinding> inputs) {
  const std::vector<rounding::FedExtent> extents = rounding::fed_extents(inputs);
  std::vector<Buckets> buckets;
  const std::lock_guard lock(mutex_);
  histories_.resize(std::max(histories_.size(), extents.size()));
  for (const auto [value, may_be_batch] : extents) {
    auto& [values, highest] = histories_[buckets.size()];
    if (values.size() <= kExactValues && std::find(values.begin(), values.end(), value) == values.end())
      values.push_back(value);
    highest = std::max(highest, value);
    const Buckets spacing = may_be_batch && highest <= kLargestSmallBatch ? Buckets::Fine : Buckets::Coarse;
    buckets.push_back(values.size() > kExactValues ? spacing : Buckets::None);
  }
  return buckets;
}

std::shared_ptr<const RoundingPolicy::Decision> RoundingPolicy::find(const Key& signature) const {
  const std::lock_guard lock(mutex_);
  const auto found = decisions_.find({signature.begin(), signature.end()});
  return found == decisions_.end() ? nullptr : found->second;
}

std::shared_ptr<const RoundingPolicy::Decision> RoundingPolicy::decide(const Key& signature,
                                                                       std::span<const InputBinding> inputs) {
  std::vector<Buckets> buckets = note(inputs);
  if (std::count(buckets.begin(), buckets.end(), Buckets::None) == std::ssize(buckets) ||
      !is_worth_copying(inputs))
    return nullptr;
  rounding::Rounded outcome = rounder().round(inputs, buckets);

  const std::lock_guard lock(mutex_);
  if (!outcome.obstacle.empty() && scope_ == Scope::Everything) obstacle_ = outcome.obstacle;
  if (!outcome.shapes) return nullptr;
  if (decisions_.size() >= kMaxDecisions) decisions_.clear();
  // By then most of the programs have been evicted.
  if (std::ssize(programs_) >= 4 * std::max<int64_t>(max_programs_, 16)) {
    programs_.clear();
    given_up_.clear();
  }
  const auto [entry, is_new] = programs_.try_emplace({outcome.sketch.begin(), outcome.sketch.end()});
  if (is_new) entry->second = program_count_++;
  if (given_up_.contains(entry->second)) return nullptr;
  return decisions_[{signature.begin(), signature.end()}] = std::make_shared<Decision>(
             Decision{*std::move(outcome.shapes), std::move(buckets), entry->second});
}

Graph RoundingPolicy::padded_graph(const Decision& decision, std::span<const InputBinding> inputs) {
  Graph padded;
  if (!rounder().round(inputs, decision.buckets, &padded).shapes)
    throw_error(ErrorKind::Unsupported, "the padded graph could not be built");
  return padded;
}

void RoundingPolicy::give_up(const Decision& decision, const std::string& reason) {
  const std::lock_guard lock(mutex_);
  given_up_.insert(decision.program);
  std::erase_if(decisions_, [&](const auto& entry) { return entry.second->program == decision.program; });
  obstacle_ = "an error with padded shapes (" + reason + ")";
}

std::string RoundingPolicy::obstacle() const {
  const std::lock_guard lock(mutex_);
  return obstacle_;
}

const rounding::Rounder& RoundingPolicy::rounder() {
  const std::lock_guard lock(mutex_);
  if (!rounder_) rounder_ = std::make_unique<rounding::Rounder>(graph_, decides_extent_, scope_);
  return *rounder_;
}

}  // namespace mg

#pragma once

#include <map>
#include <mutex>
#include <set>

#include "passes/rounding/rounder.h"
#include "runtime/stages/specialization_cache.h"

namespace mg {

// Decides which extents of one stage are rounded, and remembers the outcome for recent shapes. Thread-safe.
class RoundingPolicy {
 public:
  using Key = SpecializationCache::Key;

  struct Decision {
    rounding::RoundedShapes shapes;
    std::vector<rounding::Buckets> buckets;
    int64_t program;  // the same for all shapes that share a padded graph
  };

  RoundingPolicy(const Graph& graph, const std::vector<bool>& decides_extent, rounding::Scope scope,
                 int64_t max_programs);

  bool is_on() const { return scope_ != rounding::Scope::Nothing; }

  // Counts the extents of a new signature. One is rounded from its fourth value on.
  std::vector<rounding::Buckets> note(std::span<const InputBinding> inputs);

  // Null unless the signature was rounded recently.
  std::shared_ptr<const Decision> find(const Key& signature) const;
  // Null if the signature stays exact.
  std::shared_ptr<const Decision> decide(const Key& signature, std::span<const InputBinding> inputs);
  Graph padded_graph(const Decision& decision, std::span<const InputBinding> inputs);
  // For a padded graph that did not compile.
  void give_up(const Decision& decision, const std::string& reason);

  // What last kept an extent exact. Empty if nothing has.
  std::string obstacle() const;

 private:
  struct History {
    SmallVector<int64_t, 4> first_values;
    int64_t highest = 0;
  };

  const rounding::Rounder& rounder();
  bool is_worth_copying(std::span<const InputBinding> inputs) const;

  const Graph& graph_;
  const std::vector<bool>& decides_extent_;
  rounding::Scope scope_;
  int64_t max_programs_;
  mutable std::mutex mutex_;
  std::unique_ptr<rounding::Rounder> rounder_;  // made when first needed, which with fixed shapes is never
  std::vector<History> histories_;
  std::map<std::vector<int64_t>, std::shared_ptr<const Decision>> decisions_;
  std::map<std::vector<int64_t>, int64_t> programs_;  // by sketch
  int64_t program_count_ = 0;
  std::set<int64_t> given_up_;
  std::string obstacle_;
};

}  // namespace mg

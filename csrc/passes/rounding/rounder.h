// Rounding extents up to buckets, so that one static program serves many shapes.
//
// For each new set of shapes, the rounder follows the real extents through the graph and sketches the padded
// form of every node. Nodes that are alike, as a model's layers are, share one sketch. Extents that vary
// reach the sketches only as numbers that a run supplies, so shapes with equal sketches can share a program.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "passes/pipeline.h"
#include "passes/rounding/outline.h"

namespace mg::rounding {

// What may be rounded. `Caches` keeps every extent exact whose padding would add to a product with weights.
enum class Scope : uint8_t { Nothing, Caches, Everything };

enum class Buckets : uint8_t { None, Coarse, Fine };

// One extent of a feed, or one element of a feed that decides extents.
struct FedExtent {
  int64_t value;
  bool may_be_batch;
};
std::vector<FedExtent> fed_extents(std::span<const InputBinding> inputs);

// Whether a value is an input that has been extended, which the caller is likely to feed back.
bool is_cache(const Graph& graph, ValueId value);

// How to run a graph for one set of shapes. The padded graph takes the inputs at their capacities and then
// `numbers`, and gives the outputs that are not known already.
struct RoundedShapes {
  struct Output {
    // The dtype and the real shape, with a buffer if shapes alone decide the value.
    TensorData data;
    bool is_cache;
  };

  std::vector<Shape> inputs;
  std::vector<Shape> capacities;
  TensorData numbers;
  std::vector<Output> outputs;
  std::vector<IndexCheck> deferred_checks;

  // The checks of the specialised graph, with those in place that stand for this run's own.
  std::vector<IndexCheck> resolve(std::vector<IndexCheck> checks) const;
};

struct Rounded {
  std::optional<RoundedShapes> shapes;  // nothing if every extent stays exact
  Words sketch;                         // equal sketches have equal padded graphs
  std::string obstacle;                 // a node that kept an extent exact, if one did
};

class Rounder {
 public:
  // The graph has no control flow, and outlives the rounder.
  Rounder(const Graph& graph, const std::vector<bool>& decides_extent, Scope scope);
  ~Rounder();

  // `buckets` has an entry for each of `fed_extents`. Shapes that are in error stay exact, to raise it there.
  // Fills `padded`, an empty graph, if it is given and something is rounded.
  Rounded round(std::span<const InputBinding> inputs, std::span<const Buckets> buckets,
                Graph* padded = nullptr) const;

  struct Survey;

 private:
  std::unique_ptr<const Survey> survey_;
  Scope scope_;
};

}  // namespace mg::rounding

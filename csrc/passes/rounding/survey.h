// What the rounder works out once for a graph, whatever the shapes.
#pragma once

#include <deque>
#include <unordered_map>
#include <vector>

#include "passes/rounding/rounder.h"

namespace mg::rounding {

struct WordsHash {
  size_t operator()(const Words& words) const;
};

// Numbers outlines, so that those which are alike are one.
class Outlines {
 public:
  uint32_t add(Outline outline);
  const Outline& operator[](size_t id) const { return outlines_[id]; }
  uint32_t size() const { return static_cast<uint32_t>(outlines_.size()); }

 private:
  std::deque<Outline> outlines_;
  std::unordered_map<Words, uint32_t, WordsHash> ids_;
};

struct Rounder::Survey {
  struct Role {
    uint32_t kind;     // the same for nodes with one op, attributes and role
    bool is_computed;  // by the host, from shapes, constants and the feeds that decide extents
    bool is_passed;    // and then handed to the program, which need not compute it
    bool clears_nan;   // it is `where(isnan(x), 0, x)`
  };

  Survey(const Graph& graph, const std::vector<bool>& decides_extent);

  const Graph& graph;
  std::vector<Role> roles;  // by node
  Outlines constants;
  std::vector<uint32_t> outline_ids;  // by value, filled in for the constants
};

// Whether a run can supply a value of this type among its numbers.
bool can_pass(const TensorType& type);

}  // namespace mg::rounding

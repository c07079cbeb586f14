#include "passes/guard_indices.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/element.h"
#include "base/error.h"
#include "passes/simplify.h"

namespace mg {
namespace {

constexpr int64_t kMostScannedElements = 1 << 16;

int64_t checked(int64_t index, const IndexCheck& check) {
  const int64_t wrapped = index < 0 && check.wraps ? index + check.extent : index;
  if (wrapped >= 0 && wrapped <= check.extent - check.block) return wrapped;
  if (check.block == 1) {
    fail(ErrorKind::Bounds, check.where, ": index ", index, " is out of range for an axis of ", check.extent);
  }
  fail(ErrorKind::Bounds, check.where, ": ", check.block, " elements from index ", index,
       " do not fit in an axis of ", check.extent);
}

bool takes_indices(const Node& node) {
  return info(node.op).kind == OpKind::Indexing || node.op == Op::CachedAttention ||
         node.op == Op::WeightedGather;
}

class Guard {
 public:
  ValueId apply(Pass& pass, const Node& node) {
    if (!takes_indices(node)) {
      if (const std::optional<int64_t> bound = highest_result(pass.graph(), node))
        highest_[node.result()] = *bound;
      return simplify_node(pass, node, Folding::Small);
    }
    Graph& graph = pass.graph();
    const std::string where = Graph::describe(node);
    if (node.op == Op::CheckIndex) {
      return guard(pass, node.operands[0],
                   {{graph.ints(node.operands[1])[0], 1, node.attrs.flag(Attr::Wrap), where}});
    }
    ValueIds operands = node.operands;
    if (node.op == Op::CachedAttention) {
      operands[3] =
          guard(pass, node.operand("pages"), {{graph.shape(node.operand("keys"))[0], 1, true, where}});
      return graph.add(node.op, operands, node.attrs);
    }
    const Shape shape = graph.shape(node.operands[0]);
    std::vector<IndexCheck> checks;
    if (node.op == Op::Gather || node.op == Op::WeightedGather || node.op == Op::Scatter) {
      checks.push_back({shape[node.op == Op::Scatter ? 0 : node.attrs.integer(Attr::Axis)], 1, true, where});
    } else {
      const Shape block = graph.shape(node.op == Op::UpdateSlice ? node.operands[1] : node.result());
      for (size_t axis = 0; axis < shape.size(); ++axis)
        checks.push_back({shape[axis], block[axis], true, where});
    }
    ValueId& indices = operands[node.op == Op::UpdateSlice ? 2 : 1];
    indices = guard(pass, indices, checks);
    const ValueId result = graph.add(node.op, operands, node.attrs);
    if (const std::optional<int64_t> bound = highest_result(graph, node)) highest_[result] = *bound;
    return result;
  }

  ValueIds reported;
  std::vector<IndexCheck> report_checks;

 private:
  // The most that an element can be, if none can be negative.
  std::optional<int64_t> highest(const Graph& graph, ValueId value) const {
    if (const auto found = highest_.find(value); found != highest_.end()) return found->second;
    const TensorData* data = graph.constant(value);
    if (!data || data->count() > kMostScannedElements) return std::nullopt;
    int64_t most = 0;
    for (int64_t i = 0; i < data->count(); ++i) {
      const int64_t element = load_int64(DType::Int64, data->address() + i * sizeof(int64_t));
      if (element < 0) return std::nullopt;
      most = std::max(most, element);
    }
    return most;
  }

  // Follows the arithmetic that turns safe indices into offsets, so that those need no guard of their own.
  std::optional<int64_t> highest_result(const Graph& graph, const Node& node) const {
    if (graph.dtype(node.result()) != DType::Int64) return std::nullopt;
    const auto operand = [&](size_t i) { return highest(graph, node.operands[i]); };
    switch (node.op) {
      case Op::Iota:
        return graph.shape(node.result())[0] - 1;
      case Op::Reshape:
      case Op::Transpose:
      case Op::Slice:
      case Op::Broadcast:
      case Op::Gather:
        return operand(0);
      case Op::Add:
      case Op::Multiply:
      case Op::Minimum: {
        const std::optional<int64_t> a = operand(0);
        const std::optional<int64_t> b = operand(1);
        int64_t most = 0;
        if (!a || !b) return std::nullopt;
        if (node.op == Op::Minimum) return std::min(*a, *b);
        const bool overflows = node.op == Op::Add ? __builtin_add_overflow(*a, *b, &most)
                                                  : __builtin_mul_overflow(*a, *b, &most);
        return overflows ? std::nullopt : std::optional(most);
      }
      case Op::Maximum:
        return operand(0) || operand(1)
                   ? std::optional(std::max(operand(0).value_or(INT64_MAX), operand(1).value_or(INT64_MAX)))
                   : std::nullopt;
      default:
        return std::nullopt;
    }
  }

  // There is one check for all the indices, or one for each.
  ValueId guard(Pass& pass, ValueId indices, const std::vector<IndexCheck>& checks) {
    Graph& graph = pass.graph();
    if (graph.constant(indices)) return guard_constant(graph, indices, checks);
    if (checks.size() == 1) {
      if (checks[0].extent == 0) fail(ErrorKind::Bounds, checks[0].where, ": cannot index an axis of 0");
      const auto bound = highest_.find(indices);
      if (bound != highest_.end() && bound->second <= checks[0].extent - checks[0].block) return indices;
    }
    std::vector<int64_t> key{indices, checks[0].wraps};
    Ints extents;
    Ints limits;
    for (const IndexCheck& check : checks) {
      key.insert(key.end(), {check.extent, check.block});
      extents.push_back(check.extent);
      limits.push_back(check.extent - check.block);
    }
    const auto [entry, added] = guarded_.try_emplace(std::move(key), kNoValue);
    if (!added) return entry->second;

    report(pass, indices, checks);
    const auto constant = [&](const Ints& values) {
      return values.size() == 1 ? pass.reshape(graph.add_ints(values), {}) : graph.add_ints(values);
    };
    const ValueId zero = constant({0});
    ValueId safe = indices;
    if (checks[0].wraps) {
      safe = pass.add(Op::Select,
                      {pass.add(Op::Less, {safe, zero}), pass.add(Op::Add, {safe, constant(extents)}), safe});
    }
    safe = pass.add(Op::Minimum, {pass.add(Op::Maximum, {safe, zero}), constant(limits)});
    if (checks.size() == 1) highest_[safe] = limits[0];
    return entry->second = safe;
  }

  void report(Pass& pass, ValueId indices, const std::vector<IndexCheck>& checks) {
    const int64_t count = element_count(pass.graph().shape(indices));
    const ValueId flat = pass.reshape(indices, {count});
    if (count == static_cast<int64_t>(checks.size())) {
      reported.push_back(flat);
      report_checks.insert(report_checks.end(), checks.begin(), checks.end());
      return;
    }
    for (const Op extreme : {Op::ReduceMin, Op::ReduceMax}) {
      reported.push_back(pass.add(extreme, {flat}, {{Attr::Axes, Ints{0}}, {Attr::KeepDims, true}}));
      report_checks.push_back(checks[0]);
    }
  }

  static ValueId guard_constant(Graph& graph, ValueId indices, const std::vector<IndexCheck>& checks) {
    const TensorData& data = *graph.constant(indices);
    const auto at = [&](int64_t i) { return load_int64(DType::Int64, data.address() + i * sizeof(int64_t)); };
    const auto wrapped = [&](int64_t i) { return checked(at(i), checks[i % checks.size()]); };
    bool changes = false;
    for (int64_t i = 0; i < data.count(); ++i) changes |= wrapped(i) != at(i);
    if (!changes) return indices;
    const TensorData copy = TensorData::allocate(DType::Int64, data.shape);
    for (int64_t i = 0; i < data.count(); ++i) copy.as<int64_t>()[i] = wrapped(i);
    return graph.add_constant(copy);
  }

  std::map<std::vector<int64_t>, ValueId> guarded_;
  std::unordered_map<ValueId, int64_t> highest_;
};

}  // namespace

void verify_indices(const TensorData& report, const std::vector<IndexCheck>& checks) {
  for (size_t i = 0; i < checks.size(); ++i) checked(report.as<int64_t>()[i], checks[i]);
}

GuardedGraph guard_indices(Graph graph) {
  if (std::none_of(graph.nodes().begin(), graph.nodes().end(), takes_indices)) return {std::move(graph), {}};
  Guard guard;
  Graph guarded =
      Pass(graph).run([&](Pass& pass, const Node& node) { return guard.apply(pass, node); },
                      [&](Pass& pass) {
                        if (guard.reported.empty()) return kNoValue;
                        // Not simplified: the report is always the program's own output.
                        return pass.graph().add(Op::Concat, guard.reported, {{Attr::Axis, int64_t{0}}});
                      });
  return {std::move(guarded), std::move(guard.report_checks)};
}

}  // namespace mg

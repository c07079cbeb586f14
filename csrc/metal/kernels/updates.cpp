// Jobs that write a block, or some rows, into a tensor at places that only the GPU knows.
#include <algorithm>

#include "base/error.h"
#include "metal/kernels/families.h"
#include "metal/kernels/operations.h"
#include "metal/kernels/samples.h"
#include "metal/kernels/writer.h"

namespace mg::metal {
namespace {

constexpr int64_t kMembers = 128;

constexpr const char* kRun = R"(
inline void run(Buffers b, Place at, threadgroup float* shared) {
  Sizes s = sizes_of(b);
  uint first = at.group * at.members + at.member;
  for (uint i = first; i < s.count && first < s.threads; i += s.threads) {
    uint to = 0;
    uint from = 0;
    uint rest = i;
    for (uint axis = s.rank; axis-- > 0;) {
      uint position = rest % b.p[kExtents + axis];
      rest /= b.p[kExtents + axis];
      from += position * b.p[kUpdateStrides + axis];
      if (kScatters == 0) {
        position += clamped(places_of(b)[axis], b.p[kLastPlaces + axis]);
      } else if (axis == 0) {
        position = clamped(places_of(b)[position], b.p[kLastPlaces]);
      }
      to += position * b.p[kTargetStrides + axis];
    }
    b.result[to] = update_of(b, kUpdateIsStored != 0 ? from : i);
  }
}
)";

// Two threads that set one row could mix the words of a 64-bit element. So there, one thread writes a column
// of every row in turn, which suits only few rows.
constexpr int64_t kMaxRowsInTurn = 1024;

bool writes_in_turn(const Graph& graph, const Node& node) {
  return node.op == Op::Scatter && itemsize(graph.dtype(node.result())) == 8;
}

ValueId update_of(const Node& node) { return node.operand(node.op == Op::Scatter ? "updates" : "update"); }
ValueId places_of(const Node& node) { return node.operand(node.op == Op::Scatter ? "indices" : "starts"); }
bool is_input(const Graph& graph, ValueId value) { return !graph.producer(value) && !graph.constant(value); }

}  // namespace

bool suits_update(const Graph& graph, const Node& node) {
  if ((node.op != Op::Scatter && node.op != Op::UpdateSlice) || graph.rank(node.result()) == 0) return false;
  if (node.op == Op::Scatter && node.attrs.text(Attr::Mode) != "set") return false;
  return !writes_in_turn(graph, node) || graph.shape(update_of(node))[0] <= kMaxRowsInTurn;
}

KernelJob write_update(const JobBody& body) {
  JobWriter w(body);
  const Node& node = body.root();
  const bool scatters = node.op == Op::Scatter;
  const ValueId update = update_of(node);
  const Shape target = w.graph.shape(node.result());
  const Shape extents = w.graph.shape(update);
  Ints last_places;
  for (size_t axis = 0; axis < target.size(); ++axis)
    last_places.push_back(target[axis] - (scatters ? 1 : extents[axis]));
  const auto add_per_axis = [&](const char* name, const Ints& values) {
    const size_t first = w.job.parameters.size();
    for (size_t axis = 0; axis < kMaxRank; ++axis) w.parameter(axis < values.size() ? values[axis] : 0);
    w.add_constants({{name, first}});
    return first;
  };
  add_per_axis("kExtents", extents);
  add_per_axis("kLastPlaces", last_places);
  w.job.strided.push_back({0, add_per_axis("kTargetStrides", dense_strides(target))});
  const size_t update_strides = add_per_axis("kUpdateStrides", dense_strides(extents));
  if (is_input(w.graph, update)) w.job.strided.push_back({w.input_number(update), update_strides});

  const int64_t count = element_count(extents);
  const int64_t threads = writes_in_turn(w.graph, node) ? count / extents[0] : count;
  w.add_constants({{"kScatters", scatters}, {"kUpdateIsStored", is_input(w.graph, update)}});
  w.add_sizes({{"threads", threads}, {"count", count}, {"rank", target.size()}});
  w.add_pointer("places_of", places_of(node));
  w.add_elements("update_of", update);
  w.add(kRun);
  w.job.name = scatters ? "scatter_rows" : "write_slice";
  w.job.members = kMembers;
  w.job.groups = divide_up(threads, kMembers);
  return std::move(w.job);
}

// An update that is computed keeps its size, which is small. No row is set twice.
JobSample update_sample(const JobBody& body) {
  const Graph& graph = *body.graph;
  const Node& node = body.root();
  const bool scatters = node.op == Op::Scatter;
  Shape extents = graph.shape(update_of(node));
  for (size_t axis = 0; axis < extents.size() && is_input(graph, update_of(node)); ++axis)
    extents[axis] = std::min<int64_t>(extents[axis], axis + 1 == extents.size() ? 67 : 3);
  Shape target = extents;
  for (size_t axis = 0; axis < target.size(); ++axis) {
    const bool has_room = scatters ? axis == 0 : graph.shape(node.result())[axis] > extents[axis];
    if (has_room) target[axis] += 2;
  }
  const auto values_for = [&](const Node& user, size_t operand) -> std::optional<TensorData> {
    if (&user != &node) return std::nullopt;
    const ValueId value = node.operands[operand];
    if (value != places_of(node))
      return sample_values(graph.dtype(value), operand == 0 ? target : extents, operand);
    if (!scatters) return std::nullopt;
    const TensorData rows = TensorData::allocate(DType::Int64, {extents[0]});
    for (int64_t i = 0; i < extents[0]; ++i) rows.as<int64_t>()[i] = extents[0] + 1 - i;
    return rows;
  };
  return make_sample(body, {.values_for = values_for});
}

}  // namespace mg::metal

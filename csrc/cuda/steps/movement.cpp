// The kernels that move or index data.
#include <algorithm>
#include <numeric>
#include <utility>

#include "cuda/planner.h"

namespace mg::cuda {
namespace {

void iota(Planner& planner, const Node& node) {
  const View result = planner.place_result(node.result(), {0});
  const Space space{result.shape, {0}};
  KernelWriter kernel = planner.kernel();
  kernel.begin_map(space);
  kernel.line(kernel.element(result, space), " = i;");
  planner.launch(kernel, "iota");
}

void concat(Planner& planner, const Node& node) {
  const auto axis = static_cast<size_t>(node.attrs.integer(Attr::Axis));
  std::optional<View> first;
  for (size_t i = 0; !first && i < node.operands.size(); ++i) first = planner.leading_view(node.operands[i]);
  const bool follows = first && first->shape[axis] > 1;
  const View result = planner.place_result(
      node.result(), follows ? memory_order(*first) : row_major(planner.graph.rank(node.result())));
  constexpr size_t kMostInOneKernel = 16;
  std::vector<Planner::Write> writes;
  int64_t start = 0;
  for (const ValueId operand : node.operands) {
    if (writes.size() == kMostInOneKernel) planner.write(std::exchange(writes, {}));
    const int64_t extent = planner.graph.shape(operand)[axis];
    writes.push_back({operand, result.sliced(axis, start, extent)});
    start += extent;
  }
  planner.write(writes);
}

// Copies between a dense block and the part of `whole` that starts where `starts` says.
void move_block(Planner& planner, const View& whole, const View& starts, const View& block, bool into_whole) {
  const Space space{block.shape, memory_order(block), Space::width_for(block.count(), block.dtype)};
  View window = whole;
  window.shape = block.shape;
  const auto body = [&](KernelWriter& kernel) {
    kernel.begin_map(space, {}, kernel.blocks);
    Shift shift;
    for (size_t axis = 0; axis < whole.rank(); ++axis) {
      if (block.shape[axis] == whole.shape[axis]) continue;  // the only valid start is 0
      shift.code += str(" + S(", kernel.pointer(starts), '[', axis * starts.stride(0), "]) * ",
                        marked_offset(whole.stride(axis)));
      shift.multiple_of = std::gcd(shift.multiple_of, whole.stride(axis));
    }
    kernel.load("x", into_whole ? block : window, space, into_whole ? Shift{} : shift);
    kernel.store("x", into_whole ? window : block, space, into_whole ? shift : Shift{});
  };
  planner.launch_map(body, (into_whole ? whole : block).ref.block, "block");
}

bool is_update(const Node* node) { return node && (node->op == Op::UpdateSlice || node->op == Op::Scatter); }

// The update that alone uses another's result, and only as what it updates; else null.
const Node* next_update(const Planner& planner, ValueId value) {
  const Node* user = planner.only_user(value);
  const bool continues = is_update(planner.graph.producer(value)) && is_update(user) &&
                         user->operands[0] == value &&
                         std::count(user->operands.begin(), user->operands.end(), value) == 1;
  return continues ? user : nullptr;
}

// The result starts as the first operand. A chain of updates works in the memory of its last result.
View copy_of_first(Planner& planner, const Node& node) {
  if (next_update(planner, node.operands[0])) {
    planner.set_view(node.result(), planner.view(node.operands[0]));
  } else {
    ValueId last = node.result();
    while (const Node* next = next_update(planner, last)) last = next->result();
    const View result = planner.memory_for(last, row_major(planner.graph.rank(last)));
    planner.copy_to_update(node.operands[0], result);
    planner.set_view(node.result(), result);
  }
  return planner.view(node.result());
}

void update_slice(Planner& planner, const Node& node) {
  // These come first, as computing them may read the tensor that is about to change.
  const View update = planner.view(node.operands[1]);
  const View starts = planner.view(node.operands[2]);
  move_block(planner, copy_of_first(planner, node), starts, update, true);
}

void scatter(Planner& planner, const Node& node) {
  View indices = planner.view(node.operands[1]);
  const View updates = planner.view(node.operands[2]);
  const View result = copy_of_first(planner, node);
  while (indices.rank() < updates.rank()) indices = indices.with_unit_axis(indices.rank());
  const Space space{updates.shape, row_major(updates.rank())};
  const std::string& mode = node.attrs.text(Attr::Mode);
  const auto body = [&](KernelWriter& kernel) {
    kernel.begin_map(space, {}, kernel.blocks);
    kernel.line("auto* target = &", kernel.element(pinned(result, 0).broadcast(space.shape), space), " + S(",
                kernel.element(indices.broadcast(space.shape), space), ") * ",
                marked_offset(result.stride(0)), ';');
    kernel.line("const auto update = ", kernel.element(updates, space), ';');
    kernel.line(mode == "set"
                    ? "*target = update;"
                    : "update_atomically(target, [&](auto x) { return op_" + mode + "(x, up(update)); });");
  };
  planner.launch_map(body, result.ref.block, "scatter");
}

}  // namespace

void write_padded(Planner& planner, const View& x, const std::optional<View>& value, const Ints& before,
                  const View& destination) {
  const Space space{destination.shape, memory_order(destination),
                    Space::width_for(destination.count(), x.dtype)};
  // An axis that stands still within a vector is divided out once.
  const auto coordinate_of = [&](size_t axis) {
    return space.period(axis) % space.width == 0 ? "i" : "i + v";
  };
  const auto body = [&](KernelWriter& kernel) {
    kernel.begin_map(space, {}, kernel.blocks);
    kernel.line(computed_type(x.dtype), " x[", space.width, "];");
    kernel.line("EACH(v, ", space.width, ") {");
    std::string inside = "true";
    std::string offset = "0";
    for (size_t axis = 0; axis < x.rank(); ++axis) {
      kernel.line("  const S c", axis, " = ", space.coordinate(axis, coordinate_of(axis)), " - ",
                  marked_offset(before[axis]), ';');
      inside += str(" && U(c", axis, ") < ", marked_count(x.shape[axis]));
      offset += str(" + c", axis, " * ", marked_offset(x.stride(axis)));
    }
    kernel.line("  x[v] = ", inside, " ? up(", kernel.pointer(x), '[', offset,
                "]) : ", value ? str("up(*", kernel.pointer(*value), ')') : "0", ';');
    kernel.line('}');
    kernel.store("x", destination, space);
  };
  planner.launch_map(body, destination.ref.block, "pad");
}

void plan_movement(Planner& planner, const Node& node) {
  const ValueId result = node.result();
  const Shape shape = planner.graph.shape(result);
  const auto operand = [&](size_t i) { return planner.view(node.operands[i]); };
  switch (node.op) {
    case Op::Bitcast: {
      View bits = operand(0);
      bits.dtype = node.attrs.dtype();
      return planner.set_view(result, bits);
    }
    case Op::Iota:
      return iota(planner, node);
    case Op::Concat:
      return concat(planner, node);
    case Op::Scatter:
      return scatter(planner, node);
    case Op::Pad:
      return write_padded(planner, operand(0), operand(1), planner.graph.ints(node.operands[2]),
                          planner.place_result(result, row_major(shape.size())));
    case Op::DynamicSlice:
      return move_block(planner, operand(0), operand(1),
                        planner.place_result(result, row_major(shape.size())), false);
    case Op::UpdateSlice:
      return update_slice(planner, node);
    default:
      fail(ErrorKind::Unsupported, "cuda: there is no kernel for ", Graph::describe(node));
  }
}

}  // namespace mg::cuda

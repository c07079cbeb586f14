#include "cuda/steps/followers.h"

#include <algorithm>
#include <map>

namespace mg::cuda {
namespace {

// Bounds the registers and the code that a kernel spends on them.
constexpr size_t kMostMembers = 20;

bool is_view(const Node& node) { return node.op == Op::Transpose || node.op == Op::Reshape; }

// Whether the node's kernel computes its operand as it reads it.
bool computes_operand(const Node& node) {
  return is_elementwise(node) || info(node.op).kind == OpKind::Reduction || node.op == Op::Softmax ||
         node.op == Op::LayerNorm || node.op == Op::RmsNorm;
}

}  // namespace

Followers::Followers(Planner& planner, const Node& node, const Ints& order)
    : planner_(planner), order_(order) {
  const Graph& graph = planner.graph;
  members_.push_back({&node, View::dense({}, graph.dtype(node.result()), graph.shape(node.result()), order)});
  gather();
  for (size_t i = members_.size(); i-- > 1;) {
    if (is_better_left(members_[i])) members_.erase(members_.begin() + static_cast<ptrdiff_t>(i));
  }
  for (Member& member : members_) {
    const ValueId value = member.node->result();
    const bool needed = is_needed(value);
    // A view that others need is planned in its turn, of the memory that its operand gets here.
    if (needed && is_view(*member.node) && &member != members_.data()) continue;
    planner.absorb(*member.node);
    if (!needed) continue;
    member.is_stored = true;
    member.layout.ref = planner.memory_in_order(value, memory_order(member.layout)).ref;
  }
  suit_library_ = match_epilogue();
  for (const Member& member : members_) {
    if (member.is_stored) planner.set_view(member.node->result(), member.layout);
  }
}

const Followers::Member* Followers::find(ValueId value) const {
  const auto found = std::find_if(members_.begin(), members_.end(),
                                  [&](const Member& member) { return member.node->result() == value; });
  return found == members_.end() ? nullptr : &*found;
}

// Empty if the node cannot join.
std::optional<View> Followers::layout_after(const Node& node) const {
  const Graph& graph = planner_.graph;
  const Shape shape = graph.shape(node.result());
  if (is_view(node)) {
    const Member* source = find(node.operands[0]);
    if (!source) return std::nullopt;
    return node.op == Op::Reshape ? source->layout.reshaped(shape)
                                  : source->layout.transposed(node.attrs.ints(Attr::Axes));
  }
  if (!is_elementwise(node)) return std::nullopt;
  std::optional<View> layout;
  for (const ValueId operand : node.operands) {
    if (const Member* member = find(operand)) {
      if (member->layout.shape != shape || (layout && !member->layout.is_dense(memory_order(*layout))))
        return std::nullopt;
      layout = member->layout;
    } else if (!planner_.is_available(operand)) {
      return std::nullopt;
    }
  }
  if (layout) layout->dtype = graph.dtype(node.result());
  return layout;
}

void Followers::gather() {
  // Values are numbered in the order of their nodes.
  std::map<ValueId, const Node*> waiting;
  const auto add_users = [&] {
    for (const Node* user : planner_.users(members_.back().node->result())) waiting[user->result()] = user;
  };
  add_users();
  while (!waiting.empty() && members_.size() < kMostMembers) {
    const Node& next = *waiting.extract(waiting.begin()).mapped();
    if (std::optional<View> layout = layout_after(next)) {
      members_.push_back({&next, *std::move(layout)});
      add_users();
    }
  }
}

bool Followers::is_needed(ValueId value) const {
  const std::span<const Node* const> users = planner_.users(value);
  return planner_.is_output(value) || std::any_of(users.begin(), users.end(), [&](const Node* user) {
           return !find(user->result()) || (is_view(*user) && is_needed(user->result()));
         });
}

// A last follower is left to its user, if that can compute it, where storing it would move more bytes.
bool Followers::is_better_left(const Member& member) const {
  const Node& node = *member.node;
  const std::span<const Node* const> users = planner_.users(node.result());
  if (std::any_of(users.begin(), users.end(), [&](const Node* user) { return find(user->result()); }))
    return false;
  if (is_view(node)) return true;
  const Node* user = planner_.only_user(node.result());
  if (!user) return false;
  // A reshape may be the start of a group norm.
  if (itemsize(member.layout.dtype) > itemsize(layout().dtype))
    return computes_operand(*user) || user->op == Op::Reshape;
  return computes_operand(*user) &&
         std::all_of(node.operands.begin(), node.operands.end(),
                     [&](ValueId operand) { return !find(operand) || is_needed(operand); });
}

bool Followers::match_epilogue() {
  const Graph& graph = planner_.graph;
  for (size_t i = 1; i < members_.size(); ++i) {
    const Node& node = *members_[i].node;
    const ValueId previous = members_[i - 1].node->result();
    if (members_[i - 1].is_stored || planner_.users(previous).size() != 1) return false;
    if (is_view(node)) continue;
    if (node.operands.size() != 2 || relu_) return false;
    const ValueId other = node.operands[node.operands[0] == previous ? 1 : 0];
    if (node.op == Op::Maximum && graph.scalar(other) == 0.0 && layout().dtype != DType::Float64) {
      relu_ = true;
    } else if (node.op == Op::Add && residual_ == kNoValue && planner_.has_view(other) &&
               graph.type(other) == graph.type(previous) &&
               planner_.view(other).is_dense(memory_order(members_[i].layout))) {
      residual_ = other;
    } else {
      return false;
    }
  }
  return members_.back().is_stored && !planner_.is_callers(members_.back().layout);
}

Epilogue Followers::as_epilogue() const {
  Epilogue epilogue{.relu = relu_};
  if (residual_ != kNoValue) {
    View residual = layout();
    residual.ref = planner_.view(residual_).ref;
    epilogue.residual = planner_.for_library(residual, order_);
  }
  return epilogue;
}

View Followers::result() const {
  View view = layout();
  view.ref = members_.back().layout.ref;
  return view;
}

// All the loads come before the first store, which the compiler could not move them past.
void Followers::write(KernelWriter& kernel, int batch, int64_t width, bool are_rounded) const {
  const auto space_of = [&](const Member& member) {
    return Space{member.layout.shape, memory_order(member.layout), width};
  };
  for (size_t i = 0; i < members_.size(); ++i) {
    if (members_[i].is_stored)
      kernel.line(computed_type(members_[i].layout.dtype), " kept", i, '[', batch, "][", width, "];");
  }
  kernel.line("EACH(u, ", batch, ") {");
  kernel.line("const U i = places[u] < 0 ? 0 : places[u];");
  const std::string head =
      are_rounded ? "values[u][v]" : str("up(down<", stored_type(layout().dtype), ">(values[u][v]))");
  kernel.line(computed_type(layout().dtype), " head[", width, "]; EACH(v, ", width, ") head[v] = ", head,
              ';');
  Planner::Names names{{members_[0].node->result(), "head"}};
  for (size_t i = 0; i < members_.size(); ++i) {
    const Node& node = *members_[i].node;
    if (i > 0 && is_view(node)) {
      names[node.result()] = std::string(names.at(node.operands[0]));
    } else if (i > 0) {
      // Other operands are read afresh, as the next follower may have another shape.
      Planner::Names own = names;
      names[node.result()] = planner_.apply(kernel, node, space_of(members_[i]), own);
    }
    if (!members_[i].is_stored) continue;
    kernel.line("EACH(v, ", width, ") kept", i,
                "[u][v] = ", i == 0 ? "values[u]" : Planner::unrounded(names[node.result()]), "[v];");
  }
  kernel.line('}');
  kernel.line("EACH(u, ", batch, ") if (places[u] >= 0) {");
  kernel.line("const U i = places[u];");
  for (size_t i = 0; i < members_.size(); ++i) {
    if (members_[i].is_stored) kernel.store(str("kept", i, "[u]"), members_[i].layout, space_of(members_[i]));
  }
  kernel.line('}');
}

void Followers::apply_to(const View& computed, const std::optional<View>& bias) const {
  const Space space{computed.shape, order_, Space::width_for(computed.count(), computed.dtype)};
  KernelWriter kernel = planner_.kernel();
  kernel.begin_map(space);
  kernel.load("computed", computed, space);
  if (bias) {
    kernel.load("bias", bias->broadcast(space.shape), space);
    kernel.line("EACH(v, ", space.width, ") computed[v] += bias[v];");
  }
  kernel.line("const S places[] = {S(i)}; const auto* values = &computed;");
  write(kernel, 1, space.width, !bias);
  planner_.launch(kernel, members_.size() == 1 && !bias ? "copy" : "map");
}

void Followers::apply_to_sum(const View& parts, int64_t width) const {
  KernelWriter kernel = planner_.kernel();
  kernel.threads = 128;
  kernel.begin_map({{parts.shape[1]}, {0}, width});
  kernel.line("const S places[] = {S(i)}; f32 values[1][", width, "] = {}, term[", width, "];");
  kernel.line("EACH(part, ", parts.shape[0], ") { load(term, ", kernel.pointer(parts), " + part * ",
              marked_count(parts.shape[1]), " + i); EACH(v, ", width, ") values[0][v] += term[v]; }");
  write(kernel, 1, width);
  planner_.launch(kernel, "join");
}

}  // namespace mg::cuda

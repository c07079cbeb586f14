#include "cuda/planner.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "ir/rewrite.h"

namespace mg::cuda {
namespace {

// Bounds a kernel's size and parameters, and the depth of the recursion that writes it.
constexpr int kMaxDeferredNodes = 48;
// Few enough that their threads can be counted in 32 bits.
constexpr size_t kMostMapsTogether = 6;
constexpr int64_t kArenaAlignment = 256;
// Leaves room for the sums of offsets that kernels form.
constexpr int64_t kMaxNarrowCount = INT32_MAX / 4;
constexpr int64_t kMaxRowInRegisters = 32768;

std::string rounded(DType dtype, const std::string& value) {
  return str("up(down<", stored_type(dtype), ">(", value, "))");
}

// Before it is rounded to the node's dtype.
std::string expression(const Graph& graph, const Node& node, const std::vector<std::string>& operands) {
  const DType dtype = graph.dtype(node.result());
  if (node.op == Op::Cast) return is_half(dtype) ? operands[0] : rounded(dtype, operands[0]);
  const bool approximate = node.op == Op::Gelu && node.attrs.flag(Attr::Approximate);
  const bool has_half_form = is_half(dtype) && (node.op == Op::Gelu || node.op == Op::Sigmoid ||
                                                node.op == Op::Maximum || node.op == Op::Minimum);
  std::string call = str(has_half_form ? "half_" : "op_", info(node.op).name, approximate ? "_tanh(" : "(");
  for (size_t i = 0; i < operands.size(); ++i) call += (i ? ", " : "") + operands[i];
  return call + ')';
}

// Declares an array, and begins the statement that fills it.
std::string declaration(const std::string& name, DType dtype, const Space& space) {
  return str(computed_type(dtype), ' ', name, '[', space.width, "]; EACH(v, ", space.width, ") ", name,
             "[v] = ");
}

// The libraries multiply only floats. The products are deferred into the sum, so they never reach memory.
ValueId expand_integer_matmul(Graph& graph, const Node& node) {
  if (node.op != Op::MatMul || is_float(graph.dtype(node.result()))) return kNoValue;
  Shape a = graph.shape(node.operands[0]);
  Shape b = graph.shape(node.operands[1]);
  a.push_back(1);
  b.insert(b.end() - 2, 1);
  const ValueId products =
      graph.add(Op::Multiply, {graph.add(Op::Reshape, {node.operands[0], graph.add_ints(a)}),
                               graph.add(Op::Reshape, {node.operands[1], graph.add_ints(b)})});
  const Ints inner{static_cast<int64_t>(graph.rank(products)) - 2};
  return graph.add(Op::ReduceSum, {products}, {{Attr::Axes, inner}, {Attr::KeepDims, false}});
}

std::vector<BlockId> blocks_of(const Launch& step) {
  if (const auto* kernel = std::get_if<KernelCall>(&step)) return kernel->operands;
  const auto list = [](const View& a, const View& b, const View& result, const Epilogue& epilogue) {
    return std::vector{a.ref.block, b.ref.block, result.ref.block, epilogue.bias.value_or(a).ref.block,
                       epilogue.residual.value_or(a).ref.block};
  };
  if (const auto* call = std::get_if<MatmulCall>(&step))
    return list(call->a, call->b, call->result, call->epilogue);
  const auto& call = std::get<ConvolutionCall>(step);
  return list(call.x, call.weight, call.result, call.epilogue);
}

bool uses(const KernelWriter& kernel, BlockId block) {
  return std::ranges::count(kernel.operands(), block) > 0;
}

// Halves are copied as their bits, which converting them would not keep.
View as_integers(View view) {
  if (itemsize(view.dtype) == 2) view.dtype = DType::UInt16;
  return view;
}

Space space_to_fill(const View& destination) {
  return {destination.shape, memory_order(destination),
          Space::width_for(destination.count(), destination.dtype)};
}

bool fits_registers(const Graph& graph, const Node& norm) {
  const Shape shape = graph.shape(norm.result());
  return (norm.op == Op::Softmax ? shape[norm.attrs.integer(Attr::Axis)] : shape.back()) <=
         kMaxRowInRegisters;
}

// Marks the elementwise values whose several users all lead, through elementwise nodes of that shape, to one.
std::vector<bool> find_rejoining(const Graph& graph, const Schedule& schedule) {
  std::vector<bool> rejoins(graph.value_count());
  ValueIds ends(graph.value_count(), kNoValue);
  for (const Node& node : std::views::reverse(graph.nodes())) {
    const ValueId value = node.result();
    if (!is_elementwise(node)) continue;
    const std::span<const Node* const> users = schedule.users(value);
    const ValueId end = users.empty() || schedule.is_output(value) ? kNoValue : ends[users[0]->result()];
    rejoins[value] =
        end != kNoValue && graph.shape(end) == graph.shape(value) &&
        std::ranges::all_of(users, [&](const Node* user) { return ends[user->result()] == end; });
    ends[value] = rejoins[value] ? end : value;
  }
  return rejoins;
}

// Whether the operands are so much smaller than the result that each of its users had better compute it
// again.
bool is_spread_out(const Graph& graph, const Node& node) {
  if (!is_elementwise(node)) return false;
  int64_t left = element_count(graph.shape(node.result())) / 2;
  return std::ranges::all_of(
      node.operands, [&](ValueId operand) { return (left -= element_count(graph.shape(operand))) >= 0; });
}

// Whether a gather's indices line up with its result, so that the kernel can compute them.
bool picks_single_elements(const Graph& graph, const Node& gather) {
  return graph.rank(gather.operands[0]) == 1;
}

int64_t largest_value(const Graph& graph) {
  int64_t largest = 0;
  for (const Node& node : graph.nodes()) {
    largest = std::max(largest, element_count(graph.shape(node.result())));
    for (const ValueId operand : node.operands)
      largest = std::max(largest, element_count(graph.shape(operand)));
  }
  return largest;
}

}  // namespace

// A bitcast is a view: computing with a half would change the payload of a NaN.
bool is_elementwise(const Node& node) {
  return (info(node.op).kind == OpKind::Elementwise && node.op != Op::Bitcast) || node.op == Op::Gelu;
}

Planner::Planner(const Graph& graph, const Target& target)
    : graph(graph),
      target(target),
      schedule_(graph, callbacks()),
      deferred_size_(graph.value_count()),
      rejoins_(find_rejoining(graph, schedule_)),
      largest_count_(largest_value(graph)) {}

Schedule::Callbacks Planner::callbacks() {
  return {.compute = [this](const Node& node) { compute_into_memory(node.result()); },
          .copy = [this](const View& source, const View& destination) { copy(source, destination); },
          .add_constant = [this](const TensorData& constant) { return add_weight({constant}); }};
}

View Planner::scratch(DType dtype, const Shape& shape, const Ints& order) {
  check_shape(shape);
  largest_count_ = std::max(largest_count_, element_count(shape));
  return schedule_.reserve(dtype, shape, order);
}

int64_t Planner::add_weight(std::vector<TensorData> parts) {
  int64_t bytes = 0;
  for (const TensorData& part : parts) bytes += part.nbytes();
  plan_.weights.push_back({std::move(parts), bytes});
  return std::ssize(plan_.weights) - 1;
}

View Planner::weight(std::vector<TensorData> parts, const Shape& shape) {
  const DType dtype = parts[0].dtype;
  largest_count_ = std::max(largest_count_, element_count(shape));
  return schedule_.derived_constant(add_weight(std::move(parts)), dtype, shape);
}

View Planner::memory_for(ValueId value, const Ints& order) {
  return schedule_.memory_for(value, is_output(value) ? row_major(order.size()) : order);
}

View Planner::place_result(ValueId value, const Ints& order) {
  View result = memory_for(value, order);
  set_view(value, result);
  return result;
}

bool Planner::is_available(ValueId value) const {
  return has_view(value) || graph.constant(value) || deferred_size_[value] > 0;
}

View Planner::dense(const View& view, const Ints& order) {
  if (view.ref.offset % kVectorBytes == 0 && view.is_dense(order))
    return View::dense(view.ref, view.dtype, view.shape, order);
  View copied = scratch(view.dtype, view.shape, order);
  copy(view, copied);
  return copied;
}

View Planner::for_library(const View& view, const Ints& order) {
  if (!is_callers(view) && view.ref.offset % kVectorBytes == 0 && (order.empty() || view.is_dense(order)))
    return view;
  View dense = scratch(view.dtype, view.shape, order.empty() ? memory_order(view) : order);
  copy(view, dense);
  return dense;
}

const Node* Planner::only_user(ValueId value) const {
  const std::span<const Node* const> all = users(value);
  return !all.empty() && all.front() == all.back() && !is_output(value) ? all.front() : nullptr;
}

void Planner::compute_into_memory(ValueId value) {
  const std::optional<View> leading = leading_view(value);
  const View result = memory_for(value, leading ? memory_order(*leading) : row_major(graph.rank(value)));
  write(std::array{Write{value, result}});
  set_view(value, result);
}

std::optional<View> Planner::leading_view(ValueId value) {
  if (has_view(value)) {
    View own = view(value);
    for (size_t axis = 0; axis < own.rank(); ++axis) {
      if (own.strides[axis] == 0 && own.shape[axis] > 1) return std::nullopt;
    }
    return own;
  }
  const Node* node = graph.producer(value);
  // Picking along one axis, as resizing does, keeps the order of the axes.
  if (node && node->op == Op::Gather && graph.rank(node->operands[1]) == 1) {
    const std::optional<View> table = leading_view(node->operands[0]);
    if (!table || !table->is_dense(channels_last(table->rank()))) return std::nullopt;
    return View::dense({}, table->dtype, graph.shape(value), channels_last(table->rank()));
  }
  if (!node || !is_elementwise(*node)) return std::nullopt;
  for (const ValueId operand : node->operands) {
    if (graph.type(operand).dims != graph.type(value).dims) continue;
    if (std::optional<View> found = leading_view(operand)) return found;
  }
  return std::nullopt;
}

std::string Planner::compute(KernelWriter& kernel, ValueId value, const Space& space) {
  Names names;
  return compute(kernel, value, space, names);
}

std::string Planner::compute(KernelWriter& kernel, ValueId value, const Space& space, Names& names) {
  if (const auto found = names.find(value); found != names.end()) return found->second;
  const TensorData* constant = graph.constant(value);
  if (!constant && !has_view(value)) return apply(kernel, *graph.producer(value), space, names);
  const std::string name = names[value] = kernel.fresh_name();
  if (constant && constant->count() == 1) {
    kernel.line(declaration(name, constant->dtype, space), literal(constant->dtype, constant->address()),
                ';');
  } else {
    kernel.load(name, view(value).broadcast(space.shape), space);
  }
  return name;
}

std::string Planner::apply(KernelWriter& kernel, const Node& node, const Space& space, Names& names) {
  const std::string name = names[node.result()] = kernel.fresh_name();
  if (node.op == Op::Gather) {
    compute_gather(kernel, node, space, name);
    return name;
  }
  std::vector<std::string> operands;
  for (const ValueId operand : node.operands)
    operands.push_back(compute(kernel, operand, space, names) + "[v]");
  // Half precision rounds after every op, so that fusing changes no result.
  const DType dtype = graph.dtype(node.result());
  const bool only_picks = node.op == Op::Maximum || node.op == Op::Minimum || node.op == Op::Select;
  const std::string exact = unrounded(name) + "[v]";
  kernel.line(declaration(unrounded(name), dtype, space), expression(graph, node, operands), ';');
  kernel.line(declaration(name, dtype, space), only_picks ? exact : rounded(dtype, exact), ';');
  return name;
}

void Planner::compute_gather(KernelWriter& kernel, const Node& node, const Space& space,
                             const std::string& name) {
  const auto axis = static_cast<size_t>(node.attrs.integer(Attr::Axis));
  View table = view(node.operands[0]);
  if (picks_single_elements(graph, node) && !has_view(node.operands[1])) {
    const std::string places = compute(kernel, node.operands[1], space);
    return kernel.line(declaration(name, table.dtype, space), "up(", kernel.pointer(table), "[S(", places,
                       "[v]) * ", marked_offset(table.stride(0)), "]);");
  }
  View indices = view(node.operands[1]);
  const int64_t stride = table.stride(axis);
  const size_t index_rank = indices.rank();
  for (size_t i = axis + 1; i < table.rank(); ++i) indices = indices.with_unit_axis(indices.rank());
  table = table.without_axis(axis);
  for (size_t i = 0; i < index_rank; ++i) table = table.with_unit_axis(axis);
  table = table.broadcast(space.shape);
  indices = indices.broadcast(space.shape);

  // A whole vector shares one index when no axis of the indices moves within it.
  bool shared = true;
  for (size_t i = 0; i < indices.rank(); ++i)
    shared &= indices.strides[i] == 0 || space.period(i) % space.width == 0;
  if (shared)
    return kernel.load(name, table, space,
                       {str("S(", kernel.element(indices, space), ") * ", marked_offset(stride)), stride});
  kernel.line(computed_type(table.dtype), ' ', name, '[', space.width, "]; EACH(v, ", space.width, ") ", name,
              "[v] = up(", kernel.pointer(table), '[', space.offset(table, "i + v"), " + S(",
              kernel.element(indices, space, "i + v"), ") * ", marked_offset(stride), "]);");
}

void Planner::write(std::span<const Write> writes) {
  const auto body = [&](KernelWriter& writer) {
    for (const auto& [value, destination] : writes) {
      const Space space = space_to_fill(destination);
      writer.line("[&] {");
      writer.begin_map(space, leading_view(value), writer.blocks);
      writer.store(compute(writer, value, space), destination, space);
      writer.line("}();");
    }
  };
  launch_map(body, writes[0].destination.ref.block, "map");
}

void Planner::launch_map(const std::function<void(KernelWriter&)>& body, BlockId written, const char* role) {
  KernelWriter alone = kernel();
  alone.blocks = 0;
  // The threads that are not the body's own return from it.
  const auto add_body = [&](KernelWriter& writer) {
    writer.line("[&] {");
    body(writer);
    writer.line("}();");
  };
  add_body(alone);
  if (open_maps_ && open_maps_->written.size() < kMostMapsTogether && !uses(open_maps_->kernel, written) &&
      std::ranges::none_of(open_maps_->written, [&](BlockId block) { return uses(alone, block); })) {
    add_body(open_maps_->kernel);
    return open_maps_->written.push_back(written);
  }
  close_maps();
  if (is_choosing_) return launch(alone, role);
  open_maps_.emplace(OpenMaps{std::move(alone), {written}, role, current_});
}

void Planner::close_maps() {
  if (!open_maps_) return;
  const OpenMaps maps = *std::move(open_maps_);
  open_maps_.reset();
  launch(maps.kernel, maps.role);
  plan_.steps.back().source = maps.node->source;
}

void Planner::copy(const View& source, const View& destination) {
  const Space space = space_to_fill(destination);
  KernelWriter writer = kernel();
  writer.begin_map(space, source);
  // An update in place starts with such a copy.
  if (source.strides == destination.strides)
    writer.line("if (", writer.pointer(source), " == ", writer.pointer(destination), ") return;");
  writer.load("x", as_integers(source), space);
  writer.store("x", as_integers(destination), space);
  launch(writer, "copy");
}

void Planner::launch(const KernelWriter& kernel, const char* role, std::vector<int64_t> numbers) {
  if (kernel.blocks > INT32_MAX) fail(ErrorKind::Unsupported, "cuda: a tensor is too large for one launch");
  if (kernel.shared_bytes > kMostSharedBytes)
    fail(ErrorKind::Unsupported, "cuda: a ", role, " needs too much shared memory");
  KernelText text = kernel.text(numbers.size());
  const auto [entry, added] =
      kernels_by_definition_.try_emplace(str(kernel.shared_bytes, text.definition("")), plan_.kernels.size());
  if (added) plan_.kernels.push_back({str(role, entry->second), std::move(text)});
  add(KernelCall{entry->second, kernel.blocks, kernel.operands(), std::move(numbers)}, role);
}

void Planner::add(Launch launch, std::string name) {
  close_maps();
  for (const BlockId block : blocks_of(launch)) schedule_.touch(block);
  if (is_choosing_) return plan_.steps.back().routes.back().push_back(std::move(launch));
  schedule_.tick();
  plan_.steps.push_back({{Route{std::move(launch)}}, std::move(name), current_->source});
}

void Planner::make_room() {
  for (const Step& step : std::span(plan_.steps).last(std::min<size_t>(plan_.steps.size(), 2))) {
    for (const Route& route : step.routes) {
      if (const auto* call = std::get_if<KernelCall>(&route.back()))
        plan_.kernels[call->kernel].leaves_room = true;
    }
  }
}

void Planner::choose(const char* name, const Routes& routes) {
  if (routes.size() == 1) return routes[0]();
  close_maps();
  plan_.steps.push_back({{}, name, current_->source});
  is_choosing_ = true;
  for (const std::function<void()>& route : routes) {
    plan_.steps.back().routes.emplace_back();
    route();
  }
  is_choosing_ = false;
  schedule_.tick();
}

void Planner::include(const std::string& source) {
  if (included_.insert(source).second) plan_.helpers += source;
}

// The name follows from the members, so that equal kernel texts of two plans mean the same.
std::string Planner::define_struct(const std::string& members) {
  std::string name = str("Sizes", std::hash<std::string>()(members));
  include(str("struct ", name, " { ", members, " };\n"));
  return name;
}

void Planner::copy_to_update(ValueId source, const View& destination) {
  const View x = view(source);
  // The copy goes ahead of maps that it has nothing to do with, so that the update itself can join them.
  if (open_maps_ &&
      (uses(open_maps_->kernel, x.ref.block) || uses(open_maps_->kernel, destination.ref.block)))
    close_maps();
  std::optional<OpenMaps> later = std::move(open_maps_);
  open_maps_.reset();
  // A kernel reaches the caller's memory in another way than the arena, so a block cannot pass between them.
  const bool may_coincide = is_callers(x) == is_callers(destination);
  if (may_coincide) schedule_.allow_in_place(destination, x);
  copy(x, destination);
  if (may_coincide && x.strides == destination.strides && x.ref.offset == destination.ref.offset)
    plan_.steps.back().needless_if_same = {x.ref.block, destination.ref.block};
  if (later) open_maps_.emplace(*std::move(later));
}

void Planner::defer_or_compute(const Node& node) {
  const bool has_one_kernel = only_user(node.result()) || rejoins_[node.result()];
  const bool is_repeated = !has_one_kernel && !is_output(node.result()) && is_spread_out(graph, node);
  int size = 1;
  for (const ValueId operand : node.operands) {
    // A gather reads at other places than it writes, so what it reads must lie in memory.
    const bool must_lie =
        node.op == Op::Gather && (operand == node.operands[0] || !picks_single_elements(graph, node));
    if (must_lie || (is_repeated && !graph.constant(operand))) view(operand);
    size += has_view(operand) ? 0 : deferred_size_[operand];
  }
  deferred_size_[node.result()] = size;
  if ((!has_one_kernel && !is_repeated) || size > kMaxDeferredNodes) view(node.result());
}

void Planner::visit(const Node& node) {
  if (has_view(node.result()) || schedule_.is_absorbed(node)) return;  // an earlier step took it along
  current_ = &node;
  if (node.op == Op::Reshape && is_left_to_group_norm(*this, node)) return;
  if (schedule_.plan_view(node)) return;
  if (is_elementwise(node) || node.op == Op::Gather) return defer_or_compute(node);
  switch (node.op) {
    case Op::LayerNorm:
      if (is_group_norm(graph, node) && (is_channels_last_norm(*this, node) || !fits_registers(graph, node)))
        return plan_group_norm(*this, node);
      [[fallthrough]];
    case Op::Softmax:
    case Op::RmsNorm:
      return plan_normalization(*this, node);
    case Op::MaxPool:
    case Op::AvgPool:
      return plan_pool(*this, node);
    case Op::Conv:
    case Op::ConvTranspose:
      return plan_convolution(*this, node);
    case Op::MatMul:
      return plan_matmul(*this, node);
    case Op::Linear:
      return plan_linear(*this, node);
    case Op::Dequantize:
      return plan_dequantize(*this, node);
    case Op::BlockLinear:
      return plan_block_linear(*this, node);
    case Op::Attention:
    case Op::CachedAttention:
      return plan_attention(*this, node);
    case Op::Recurrent:
      return plan_recurrent(*this, node);
    default:
      return info(node.op).kind == OpKind::Reduction ? plan_reduction(*this, node)
                                                     : plan_movement(*this, node);
  }
}

Plan Planner::finish() && {
  for (const Node& node : graph.nodes()) {
    visit(node);
    schedule_.deliver_outputs();
  }
  close_maps();
  plan_.memory = schedule_.place_in_arena(kArenaAlignment);
  plan_.index_types = largest_count_ > kMaxNarrowCount ? "typedef ui64 U; typedef i64 S;\n"
                                                       : "typedef ui32 U; typedef i32 S;\n";
  return std::move(plan_);
}

bool has_fused_form(const Graph& graph, const Node& node) {
  switch (node.op) {
    case Op::Gelu:
    case Op::Linear:
    case Op::Dequantize:
      return true;
    case Op::BlockLinear:
      return has_packed_kernel(graph, node);
    case Op::Softmax:
    case Op::LayerNorm:
    case Op::RmsNorm:
      return fits_registers(graph, node) || is_group_norm(graph, node);
    case Op::Recurrent:
      return has_recurrent_kernel(graph, node);
    case Op::Attention:
    case Op::CachedAttention:
      return has_attention_kernel(graph, node);
    default:
      return false;
  }
}

Plan make_plan(const Graph& graph, const Target& target) {
  const Graph lowered = rewrite(graph, expand_integer_matmul);
  return Planner(lowered, target).finish();
}

}  // namespace mg::cuda

#include <algorithm>
#include <array>
#include <cstdlib>

#include "cpu/chain/chain.h"
#include "cpu/kernels/layers/idioms.h"
#include "cpu/steps/steps.h"

namespace mg::cpu {
namespace {

// Several registers and the operands' tiles have to fit in the first-level cache together.
constexpr int64_t kRegisterBytes = 2048;
// An innermost loop this long is tiled by itself, so that strided rows are read in place.
constexpr int64_t kLongRow = 256;
// An operand this small stays in cache in any order.
constexpr int64_t kSmallOperandBytes = 16 << 10;
// Rough costs per element, which decide only how work is split among threads.
constexpr double kCheapCycles = 0.2;
constexpr double kVectorMathCycles = 1.5;
constexpr double kScalarCycles = 20;

double cycles_of(Op op, DType dtype) {
  if (!element_kernels().find(op, dtype)) return kScalarCycles;
  return op >= Op::Sqrt && op <= Op::Sigmoid ? kVectorMathCycles : kCheapCycles;
}

// The view without the repeats that broadcasting made.
View distinct_part(View view) {
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] == 0) view.shape[axis] = 1;
  }
  return view;
}

// The last axis in the order that is longer than 1, or -1.
int64_t innermost_axis(const Shape& shape, const AxisOrder& order) {
  for (size_t i = order.size(); i-- > 0;) {
    if (shape[order[i]] > 1) return order[i];
  }
  return -1;
}

}  // namespace

Term ChainBuilder::new_term(DType dtype) {
  const auto term = static_cast<Term>(terms_.size());
  terms_.push_back({dtype, term});
  return term;
}

Term ChainBuilder::append(ElementFunction function, DType dtype, std::span<const Term> operands,
                          double cycles) {
  Instruction instruction{function, new_term(dtype), {operands[0], operands[0], operands[0]}};
  std::copy(operands.begin(), operands.end(), instruction.operands);
  instructions_.push_back(instruction);
  element_cycles_ += cycles;
  return instruction.result;
}

Term ChainBuilder::leaf(const View& view) {
  leaves_.push_back(view.broadcast(shape_));
  element_cycles_ += kCheapCycles;
  return leaf_terms_.emplace_back(new_term(view.dtype));
}

// The recursion is at most `kMaxChainNodes` deep.
Term ChainBuilder::value(ValueId id) {
  for (const auto& [known, term] : known_) {
    if (known == id) return term;
  }
  const Node* node = planner_.deferred(id);
  const Term term = node ? compute(*node) : leaf(planner_.read(id));
  known_.emplace_back(id, term);
  return term;
}

Term ChainBuilder::cast(Term term, DType dtype) {
  const DType from = terms_[term].dtype;
  if (from == dtype) return term;
  const auto convert = [&](Term source, DType to) {
    return append(cast_kernels().find(terms_[source].dtype, to), to, std::array{source}, kCheapCycles);
  };
  if (is_half(from)) {
    if (terms_[term].widened == term) {
      const Term widened = convert(term, DType::Float32);
      terms_[term].widened = widened;
    }
    return cast(terms_[term].widened, dtype);
  }
  return convert(is_half(dtype) ? cast(term, DType::Float32) : term, dtype);
}

Term ChainBuilder::apply(const Node& node, std::span<const Term> operands) {
  const DType dtype = terms_[operands.back()].dtype;
  const DType result = planner_.graph().dtype(node.result()) == DType::Bool ? DType::Bool : dtype;
  if (node.op == Op::Gelu) {
    const ElementKernels& kernels = element_kernels();
    return append(node.attrs.flag(Attr::Approximate) ? kernels.gelu_tanh : kernels.gelu, dtype, operands,
                  kVectorMathCycles);
  }
  return append(element_function(node.op, dtype), result, operands, cycles_of(node.op, dtype));
}

void ChainBuilder::add_name(std::string_view name) {
  if (!name_.empty()) name_ += '+';
  name_ += name;
}

const Node* ChainBuilder::pending(ValueId id, Op op) const {
  const Node* node = planner_.deferred(id);
  return node && node->op == op && planner_.graph().dtype(id) == DType::Float32 ? node : nullptr;
}

std::optional<Term> ChainBuilder::quantize(const Node& node) {
  const Graph& graph = planner_.graph();
  const DType dtype = graph.dtype(node.result());
  if (node.op != Op::Cast || !is_byte(dtype)) return std::nullopt;
  const double lowest = dtype == DType::Int8 ? -128 : 0;
  const Node* upper = pending(node.operands[0], Op::Minimum);
  const Node* lower = upper ? pending(upper->operands[0], Op::Maximum) : nullptr;
  const Node* shift = lower ? pending(lower->operands[0], Op::Add) : nullptr;
  const Node* round = shift ? pending(shift->operands[0], Op::Rint) : nullptr;
  if (!round || graph.scalar(lower->operands[1]) != lowest ||
      graph.scalar(upper->operands[1]) != lowest + 255) {
    return std::nullopt;
  }
  const Node* divide = pending(round->operands[0], Op::Divide);
  SmallVector<Term, 3> operands{value((divide ? divide : round)->operands[0]), value(shift->operands[1])};
  if (divide) operands.push_back(value(divide->operands[1]));
  add_name("quantize");
  return append(cast_kernels().quantize(dtype, divide != nullptr), dtype, operands, 3 * kCheapCycles);
}

std::optional<Term> ChainBuilder::dequantize(const Node& node) {
  if (node.op != Op::Multiply) return std::nullopt;
  const Node* shift = pending(node.operands[0], Op::Subtract);
  const Node* widen = pending((shift ? *shift : node).operands[0], Op::Cast);
  const DType dtype = widen ? planner_.graph().dtype(widen->operands[0]) : DType::Float32;
  if (!is_byte(dtype)) return std::nullopt;
  SmallVector<Term, 3> operands{value(widen->operands[0]), value(node.operands[1])};
  if (shift) operands.push_back(value(shift->operands[1]));
  add_name("dequantize");
  return append(cast_kernels().dequantize(dtype, shift != nullptr), DType::Float32, operands,
                2 * kCheapCycles);
}

ValueId ChainBuilder::applied_to_negatives(const Node* select, Op op) const {
  if (!select || select->op != Op::Select) return kNoValue;
  const ValueId x = select->operands[2];
  const Node* test = planner_.deferred(select->operands[0]);
  const Node* change = planner_.deferred(select->operands[1]);
  const bool matches = test && test->op == Op::Less && test->operands[0] == x &&
                       planner_.graph().scalar(test->operands[1]) == 0.0 && change && change->op == op &&
                       (change->operands[0] == x || change->operands[1] == x);
  return matches ? change->operands[change->operands[0] == x ? 1 : 0] : kNoValue;
}

std::optional<Term> ChainBuilder::leaky_relu(const Node& node) {
  const ValueId slope = applied_to_negatives(&node, Op::Multiply);
  if (slope == kNoValue || planner_.graph().dtype(slope) != DType::Float32) return std::nullopt;
  const std::array operands{value(node.operands[2]), value(slope)};
  add_name("leaky_relu");
  return append(idiom_kernels().leaky_relu, DType::Float32, operands, kCheapCycles);
}

std::optional<Term> ChainBuilder::guard_index(const Node& node) {
  const Graph& graph = planner_.graph();
  if (node.op != Op::Minimum || graph.dtype(node.result()) != DType::Int64) return std::nullopt;
  const Node* lower = planner_.deferred(node.operands[0]);
  if (!lower || lower->op != Op::Maximum || graph.scalar(lower->operands[1]) != 0.0) return std::nullopt;
  const Node* wrap = planner_.deferred(lower->operands[0]);
  const ValueId extent = applied_to_negatives(wrap, Op::Add);
  // A negative extent could overflow.
  if (extent == kNoValue || graph.scalar(extent).value_or(-1) < 0) return std::nullopt;
  const std::array operands{value(wrap->operands[2]), value(extent), value(node.operands[1])};
  add_name("guard_index");
  return append(idiom_kernels().guard_index, DType::Int64, operands, 3 * kCheapCycles);
}

Term ChainBuilder::compute(const Node& node) {
  if (const std::optional<Term> rectified = leaky_relu(node)) return *rectified;
  if (const std::optional<Term> index = guard_index(node)) return *index;
  if (const std::optional<Term> codes = quantize(node)) return *codes;
  if (const std::optional<Term> real = dequantize(node)) return *real;
  SmallVector<Term, 3> operands;
  for (const ValueId operand : node.operands) operands.push_back(value(operand));
  add_name(info(node.op).name);
  const DType dtype = planner_.graph().dtype(node.result());
  if (node.op == Op::Cast) return cast(operands[0], dtype);
  if (node.op == Op::Bitcast) return reinterpret(operands[0], dtype);
  if (node.op == Op::Select) return apply(node, operands);
  // A half is rounded after every op, so that results do not depend on what was fused.
  for (Term& operand : operands) operand = cast(operand, working_dtype(terms_[operand].dtype));
  return cast(apply(node, operands), dtype);
}

Term ChainBuilder::reinterpret(Term term, DType dtype) {
  const int64_t size = itemsize(dtype);
  const DType bits = size == 1   ? DType::UInt8
                     : size == 2 ? DType::UInt16
                     : size == 4 ? DType::UInt32
                                 : DType::UInt64;
  return append(cast_kernels().find(bits, bits), dtype, std::array{term}, kCheapCycles);
}

AxisOrder ChainBuilder::natural_order(const std::optional<AxisOrder>& preferred) const {
  const View* best = nullptr;
  int64_t best_score = 0;
  for (const View& leaf : leaves_) {
    const View part = distinct_part(leaf);
    const int64_t score = 2 * part.count() + (preferred && part.is_dense(*preferred));
    if (score <= best_score) continue;
    best = &leaf;
    best_score = score;
  }
  return best_score % 2 == 1 ? *preferred : best->order();
}

void ChainBuilder::transpose_leaves(const AxisOrder& order) {
  for (View& leaf : leaves_) {
    if (leaf.nbytes() <= kSmallOperandBytes) continue;
    const View part = distinct_part(leaf);
    if (part.nbytes() <= kSmallOperandBytes) continue;
    if (innermost_axis(part.shape, order) == innermost_axis(part.shape, part.order())) continue;
    const View copy = planner_.temporary(part.dtype, part.shape, order);
    emit_copy(planner_, part, copy);
    leaf = copy.broadcast(shape_);
  }
}

void ChainBuilder::choose_tiles(Chain& chain, int64_t limit) const {
  const Ints& extents = chain.loops_.extents;
  size_t split = extents.size() - 1;
  while (split > 0 && extents.back() < kLongRow && chain.inner_ * extents[split] < limit) {
    chain.inner_ *= extents[split--];
  }
  chain.split_ = split;
  chain.part_ = std::min(extents[split], limit / chain.inner_);
  chain.tiles_per_sweep_ = divide_rounding_up(extents[split], chain.part_);
  chain.tiles_ = chain.tiles_in(element_count(extents));
  chain.tile_cycles_ = 40 + static_cast<double>(chain.part_ * chain.inner_) * element_cycles_;

  for (size_t i = 0; i < leaves_.size(); ++i) {
    const Ints& strides = chain.loops_.strides[i];
    const int64_t size = itemsize(leaves_[i].dtype);
    bool contiguous = true;
    bool invariant = true;
    int64_t expected = size;
    for (size_t loop = extents.size(); loop-- > 0; expected *= extents[loop]) {
      const int64_t within = loop > split ? extents[loop] : loop == split ? chain.part_ : 1;
      contiguous &= within == 1 || strides[loop] == expected;
      invariant &= within == extents[loop] || strides[loop] == 0;
    }
    using Access = Chain::Access;
    const Access access = contiguous ? Access::InPlace : invariant ? Access::GatheredOnce : Access::Gathered;
    chain.leaves_.push_back({leaves_[i].ref, leaf_terms_[i], access, size, copy_kernels().find(size)});
  }
}

// A register is used again once its term is dead. Operands keep theirs, since they are loaded first.
void ChainBuilder::assign_registers(Chain& chain, int64_t register_size) const {
  chain.registers_.resize(terms_.size());
  const auto fresh = [&] {
    return static_cast<int32_t>((chain.scratch_size_ += register_size) - register_size);
  };
  std::vector<const Instruction*> last_use(terms_.size());
  for (const Instruction& instruction : instructions_) {
    for (const Term operand : instruction.operands) last_use[operand] = &instruction;
  }
  last_use[chain.root_] = nullptr;
  for (const Chain::Leaf& leaf : chain.leaves_) {
    last_use[leaf.term] = nullptr;
    if (leaf.access != Chain::Access::InPlace) chain.registers_[leaf.term] = fresh();
  }
  SmallVector<int32_t, 8> idle;
  for (const Instruction& instruction : instructions_) {
    if (idle.empty()) idle.push_back(fresh());
    chain.registers_[instruction.result] = idle.back();
    idle.pop_back();
    for (const Term operand : instruction.operands) {
      if (last_use[operand] != &instruction) continue;
      idle.push_back(chain.registers_[operand]);
      last_use[operand] = nullptr;
    }
  }
}

Chain ChainBuilder::finish(Term root, const AxisOrder& order, const View& divider, int64_t max_tile) {
  Chain chain;
  chain.root_ = root;
  chain.itemsize_ = itemsize(terms_[root].dtype);
  leaves_.push_back(divider);
  chain.loops_ = LoopNest(shape_, order, leaves_);
  leaves_.pop_back();
  int64_t widest = 1;
  for (const TermInfo& term : terms_) widest = std::max(widest, itemsize(term.dtype));
  const int64_t register_size = instructions_.size() > 1 ? kRegisterBytes : kMaxTileBytes;
  choose_tiles(chain, std::min(max_tile, register_size / widest));
  assign_registers(chain, register_size);
  chain.instructions_ = std::move(instructions_);
  return chain;
}

}  // namespace mg::cpu

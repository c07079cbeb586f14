// Jobs that give each row a threadgroup: norms, softmax, reductions, running sums and the largest elements.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "eval/eval.h"
#include "metal/kernels/families.h"
#include "metal/kernels/operations.h"
#include "metal/kernels/writer.h"

namespace mg::metal {
namespace {

// A running sum adds up the shares of all earlier threads, and each of the largest elements takes a round.
constexpr int64_t kMaxScanningMembers = 256;
constexpr int64_t kMaxLargest = 256;

// A row's elements lie `inner` apart.
constexpr const char* kRow = R"(
inline uint place_of(Buffers b, Place at, uint length, uint position) {
  uint inner = sizes_of(b).inner;
  return (at.group / inner * length + position) * inner + at.group % inner;
}
inline Wide term_of(Buffers b, Place at, uint position) {
  return wide(operand_of(b, place_of(b, at, sizes_of(b).length, position)));
}
#define EACH_OF_MINE(k) for (uint k = at.member; k < s.length; k += at.members)
)";

constexpr const char* kNorm = R"(
inline void run(Buffers b, Place at, threadgroup float* shared) {
  Sizes s = sizes_of(b);
  // A row that is centred is first moved to touch zero, so that its mean does not cancel. One whose squares
  // overflow is shrunk, and measured again.
  float factor = 1.0f;
  float origin = 0.0f;
  float mean = 0.0f;
  float squares = 0.0f;
  while (true) {
    if (kCentres != 0) {
      origin = term_of(b, at, 0) * factor;
      float sum = 0.0f;
      EACH_OF_MINE(k) sum += term_of(b, at, k) * factor - origin;
      mean = across_threadgroup<Adding>(sum, 0.0f, at, shared) / float(s.length);
    }
    squares = 0.0f;
    EACH_OF_MINE(k) {
      float x = term_of(b, at, k) * factor - origin - mean;
      squares = fma(x, x, squares);
    }
    squares = across_threadgroup<Adding>(squares, 0.0f, at, shared);
    if (squares < INFINITY || factor != 1.0f) break;
    factor = float_from_bits((127u - 80u) << 23);
  }
  float inverse = 1.0f / precise::sqrt(squares / float(s.length) + epsilon_of(b) * factor * factor);
  EACH_OF_MINE(k) {
    float x = (term_of(b, at, k) * factor - origin - mean) * inverse * widened(scale_of(b, k));
    b.result[at.group * s.length + k] = narrow(kCentres != 0 ? x + widened(bias_of(b, k)) : x);
  }
}
)";

constexpr const char* kSoftmax = R"(
inline void run(Buffers b, Place at, threadgroup float* shared) {
  Sizes s = sizes_of(b);
  float highest = -INFINITY;
  EACH_OF_MINE(k) highest = Largest::of(highest, term_of(b, at, k));
  highest = across_threadgroup<Largest>(highest, highest, at, shared);
  float total = 0.0f;
  EACH_OF_MINE(k) total += precise::exp(term_of(b, at, k) - highest);
  total = across_threadgroup<Adding>(total, 0.0f, at, shared);
  EACH_OF_MINE(k) b.result[place_of(b, at, s.length, k)] = narrow(precise::exp(term_of(b, at, k) - highest) / total);
}
)";

constexpr const char* kReduction = R"(
inline void run(Buffers b, Place at, threadgroup float* shared) {
  Sizes s = sizes_of(b);
  Wide neutral = neutral_of(b, at);
  Wide total = neutral;
  EACH_OF_MINE(k) total = Combining::of(total, term_of(b, at, k));
  total = across_threadgroup<Combining>(total, neutral, at, shared);
  if (at.member == 0) b.result[at.group] = narrow(kIsMean != 0 ? total / Wide(s.length) : total);
}
)";

constexpr const char* kRunningSum = R"(
inline void run(Buffers b, Place at, threadgroup float* shared) {
  Sizes s = sizes_of(b);
  threadgroup Wide* shares = (threadgroup Wide*)shared;
  uint share = (s.length + at.members - 1) / at.members;
  uint end = min((at.member + 1) * share, s.length);
  Wide sum = 0;
  for (uint k = at.member * share; k < end; ++k) sum = Combining::of(sum, term_of(b, at, k));
  shares[at.member] = sum;
  wait_for_threadgroup();
  sum = 0;
  for (uint earlier = 0; earlier < at.member; ++earlier) sum = Combining::of(sum, shares[earlier]);
  for (uint k = at.member * share; k < end; ++k) {
    sum = Combining::of(sum, term_of(b, at, k));
    b.result[place_of(b, at, s.length, k)] = narrow(sum);
  }
}
)";

// The element that comes first has the largest key, and no two keys are equal.
constexpr const char* kRanking = R"(
inline uint order_of(uint x) { return x ^ kReversal; }
inline uint order_of(int x) { return order_of(uint(x) ^ 0x80000000u); }
inline uint order_of(float x) {
  uint bits = x == 0.0f ? 0u : as_type<uint>(x);
  return isnan(x) ? kOrderOfNan : order_of(bits >> 31 != 0 ? ~bits : bits | 0x80000000u);
}
inline ulong key_of(Buffers b, Place at, uint position) {
  return ulong(order_of(term_of(b, at, position))) << 32 | ulong(~position);
}

inline void run(Buffers b, Place at, threadgroup float* shared) {
  Sizes s = sizes_of(b);
  ulong mine = 0;
  EACH_OF_MINE(k) mine = Largest::of(mine, key_of(b, at, k));
  for (uint taken = 0; true; ++taken) {
    ulong first = across_threadgroup<Largest>(mine, mine, at, shared);
    uint position = ~uint(first);
    if (at.member == 0) b.result[place_of(b, at, s.wanted, taken)] = long(position);
    if (taken + 1 == s.wanted) break;
    // All the threads look for the next among the elements of the one that had this.
    uint owner = position % at.members;
    ulong next = 0;
    for (uint k = owner + at.member * at.members; k < s.length; k += at.members * at.members) {
      ulong key = key_of(b, at, k);
      if (key < first) next = Largest::of(next, key);
    }
    next = across_threadgroup<Largest>(next, next, at, shared);
    if (at.member == owner) mine = next;
  }
}
)";

bool is_norm(Op op) { return op == Op::RmsNorm || op == Op::LayerNorm; }
bool is_ranking(Op op) { return op == Op::ArgMin || op == Op::ArgMax || op == Op::TopK; }

Ints row_axes(const Graph& graph, const Node& node) {
  if (is_norm(node.op)) return {static_cast<int64_t>(graph.rank(node.operands[0])) - 1};
  return node.attrs.find(Attr::Axes) ? node.attrs.ints(Attr::Axes) : Ints{node.attrs.integer(Attr::Axis)};
}

int64_t wanted_of(const Graph& graph, const Node& node) {
  return node.op == Op::TopK ? graph.ints(node.operands[1])[0] : 1;
}

void add_norm(JobWriter& w, const Node& node) {
  w.add_constants({{"kCentres", node.op == Op::LayerNorm}});
  w.add_function("float epsilon_of(Buffers b)", w.real_parameter(node.attrs.real(Attr::Epsilon)));
  w.add_elements("scale_of", node.operands[1]);
  w.add_elements("bias_of", node.operands.back());
  w.add(kNorm);
}

void add_ranking(JobWriter& w, const Node& node) {
  const bool largest = node.op == Op::TopK ? node.attrs.flag(Attr::Largest) : node.op == Op::ArgMax;
  // An argmin too gives the first NaN, but a sort has it largest.
  w.add_constants({{"kReversal", largest ? 0 : UINT32_MAX},
                   {"kOrderOfNan", largest || node.op == Op::ArgMin ? UINT32_MAX : 0}});
  w.add(kRanking);
}

void add_combination(JobWriter& w, const Node& node) {
  const Op step = node.op == Op::ReduceMean ? Op::Add : reduction_step(node.op);
  const std::array<std::string, 2> operands{"x", "y"};
  w.add(str("struct Combining {\n  static Wide of(Wide x, Wide y) { return ",
            wide_operation(step, w.graph.dtype(node.result()), operands), "; }\n};\n"));
  w.add_constants({{"kIsMean", node.op == Op::ReduceMean}});
  // An extreme is the same with one element counted twice.
  w.add_function("Wide neutral_of(Buffers b, Place at)", step == Op::Add        ? "0"
                                                         : step == Op::Multiply ? "1"
                                                                                : "term_of(b, at, 0)");
  w.add(node.op == Op::CumulativeSum ? kRunningSum : kReduction);
}

}  // namespace

bool suits_rows(const Graph& graph, const Node& node) {
  if (is_norm(node.op) || node.op == Op::Softmax) return true;
  if (info(node.op).kind != OpKind::Reduction || node.op == Op::CumulativeProd) return false;
  if (is_ranking(node.op))
    return itemsize(graph.dtype(node.operands[0])) <= 4 && wanted_of(graph, node) <= kMaxLargest;
  const Ints axes = row_axes(graph, node);
  return axes.back() - axes[0] + 1 == std::ssize(axes);
}

KernelJob write_rows(const JobBody& body) {
  JobWriter w(body);
  const Node& node = body.root();
  const ValueId x = node.operands[0];
  const DType dtype = w.graph.dtype(x);
  const Shape shape = w.graph.shape(x);
  const Ints axes = row_axes(w.graph, node);
  const int64_t inner = dense_strides(shape)[axes.back()];
  const int64_t length = dense_strides(shape)[axes[0]] * shape[axes[0]] / inner;

  w.add_sizes({{"length", length}, {"inner", inner}, {"wanted", wanted_of(w.graph, node)}});
  w.add(str("typedef ", wide_type(dtype), " Wide;\n"));
  w.add_function(str("Wide wide(", stored_type(dtype), " x)"), widened("x", dtype));
  w.add_function(str(stored_type(dtype), " narrow(Wide x)"), narrowed("x", dtype));
  w.add_elements("operand_of", x);
  w.add(kRow);
  if (is_norm(node.op)) {
    add_norm(w, node);
  } else if (is_ranking(node.op)) {
    add_ranking(w, node);
  } else if (node.op == Op::Softmax) {
    w.add(kSoftmax);
  } else {
    add_combination(w, node);
  }

  const bool scans = node.op == Op::CumulativeSum;
  w.job.name = info(node.op).name;
  w.job.members =
      std::min(divide_up(length, 4 * kLanes) * kLanes, scans ? kMaxScanningMembers : kMaxRowMembers);
  w.job.groups = element_count(shape) / length;
  w.job.shared_bytes = 8 * (scans ? w.job.members : kLanes);
  return std::move(w.job);
}

}  // namespace mg::metal

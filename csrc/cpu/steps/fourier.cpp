// A few signals are transposed together, so that a vector holds the same term of each. A real signal of even
// length is transformed as a complex one of half the length.
#include "cpu/kernels/layers/fourier.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "cpu/copy_kernels.h"
#include "cpu/loop_nest.h"
#include "cpu/steps/layers.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kMostSignals = 16;
constexpr int64_t kMostBlockTerms = 128 << 10;
// Keeps planes whose size is a power of two out of each other's cache sets.
constexpr int64_t kPlaneGap = 80;

// Nothing if one would be too large.
std::optional<Ints> radices_of(int64_t length) {
  Ints radices;
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (int64_t prime = 2; prime <= kLargestRadix; ++prime) {
    for (; length % prime == 0; length /= prime) radices.push_back(prime);
  }
  return length == 1 ? std::optional(radices) : std::nullopt;
}

// Quarter turns are exact.
std::shared_ptr<void> make_circle(int64_t length) {
  auto points = std::make_shared<std::vector<float>>(2 * length);
  for (int64_t step = 0; step < length; ++step) {
    const double angle =
        std::numbers::pi / 2 * static_cast<double>(4 * step % length) / static_cast<double>(length);
    auto point = std::pair(std::cos(angle), -std::sin(angle));
    for (int64_t quarter = 4 * step / length; quarter > 0; --quarter) point = {point.second, -point.first};
    (*points)[2 * step] = static_cast<float>(point.first);
    (*points)[2 * step + 1] = static_cast<float>(point.second);
  }
  return points;
}

struct FourierTransform {
  int64_t length;
  int64_t parts;
  int64_t row_floats;  // of the input
  int64_t outputs;
  bool inverse;
  bool is_packed = parts == 1 && length % 2 == 0;
  int64_t terms = is_packed ? length / 2 : length;
  Ints radices = radices_of(terms).value_or(Ints{});
  std::shared_ptr<const std::vector<float>> circle = std::static_pointer_cast<const std::vector<float>>(
      find_or_make("cpu circle " + std::to_string(length), [&] { return make_circle(length); }));
  CopyFunction copy = copy_kernels().find(kFloatBytes);

  // There are four.
  int64_t plane_floats(int64_t signals) const {
    return divide_rounding_up(std::max(terms, outputs) * signals, 16) * 16 + kPlaneGap;
  }

  void copy_terms(float* to, int64_t to_stride, const float* from, int64_t from_stride, int64_t count,
                  int64_t signals) const {
    copy(to, from,
         {count, signals, from_stride * kFloatBytes, kFloatBytes, to_stride * kFloatBytes, kFloatBytes});
  }

  void load(const float* x, int64_t signals, ComplexPlanes to, float* spare) const {
    const bool has_pairs = is_packed || parts == 2;
    float* transposed = has_pairs ? spare : to.real;
    copy(transposed, x,
         {row_floats, signals, kFloatBytes, row_floats * kFloatBytes, signals * kFloatBytes, kFloatBytes});
    std::fill(transposed + row_floats * signals, transposed + length * parts * signals, 0.0F);
    if (!has_pairs) return std::fill(to.imaginary, to.imaginary + terms * signals, 0.0F);
    copy_terms(to.real, signals, spare, 2 * signals, terms, signals);
    copy_terms(to.imaginary, signals, spare + signals, 2 * signals, terms, signals);
  }

  void run(const float* x, float* y, int64_t signals, float* scratch) const {
    const FourierKernels& kernels = fourier_kernels();
    const UnitCircle points{circle->data(), length};
    const int64_t plane = plane_floats(signals);
    ComplexPlanes from{scratch, scratch + plane};
    ComplexPlanes to{scratch + 2 * plane, scratch + 3 * plane};
    load(x, signals, from, to.real);
    // The inverse is the same transform with the two parts exchanged.
    const auto oriented = [&](ComplexPlanes planes) {
      return inverse && !is_packed ? ComplexPlanes{planes.imaginary, planes.real} : planes;
    };
    int64_t done = 1;
    for (const int64_t radix : radices) {
      kernels.pass(oriented(from), oriented(to), radix, terms / done / radix, done * signals, points);
      std::swap(from, to);
      done *= radix;
    }
    if (is_packed) {
      kernels.unpack_real(from, to.real, outputs, signals, points, inverse);
    } else {
      copy_terms(to.real, 2 * signals, from.real, signals, outputs, signals);
      copy_terms(to.real + signals, 2 * signals, from.imaginary, signals, outputs, signals);
    }
    copy(y, to.real,
         {signals, 2 * outputs, kFloatBytes, signals * kFloatBytes, 2 * outputs * kFloatBytes, kFloatBytes});
  }
};

int64_t length_of(const Graph& graph, const Node& node) {
  return std::max<int64_t>(graph.ints(node.operands[1])[0], 1);
}

}  // namespace

bool has_fourier_step(const Graph& graph, const Node& node) {
  return radices_of(length_of(graph, node)).has_value();
}

void plan_fourier(Planner& planner, const Node& node) {
  const View x = read_working(planner, node.operands[0], row_major(3));
  const WorkingResult result(planner, node.result(), row_major(3));
  const FourierTransform transform{length_of(planner.graph(), node), x.shape[2], x.shape[1] * x.shape[2],
                                   result.view().shape[1], node.attrs.flag(Attr::Inverse)};
  const int64_t rows = x.shape[0];
  const int64_t signals =
      std::min(rows, transform.terms * kMostSignals <= kMostBlockTerms ? kMostSignals : 1);
  const int64_t blocks = divide_rounding_up(rows, signals);
  const int64_t tasks = std::min<int64_t>(
      blocks, threads_for(planner.threads(), 8 * static_cast<double>(rows * transform.terms)));
  const int64_t pitch = 4 * transform.plane_floats(signals);
  const Ref scratch = planner.scratch(tasks * pitch * kFloatBytes);
  result.emit("fourier", [=, from = x.ref, to = result.view().ref](const Frame& frame) {
    parallel_tasks(frame.threads, tasks, [&](int64_t task) {
      for (int64_t block = blocks * task / tasks; block < blocks * (task + 1) / tasks; ++block) {
        const int64_t row = block * signals;
        transform.run(frame.at<float>(from) + row * transform.row_floats,
                      frame.at<float>(to) + row * 2 * transform.outputs, std::min(signals, rows - row),
                      frame.at<float>(scratch) + task * pitch);
      }
    });
  });
}

}  // namespace mg::cpu

// Non-maximum suppression. The boxes above the threshold are taken best first, and each is compared with
// those already picked. So beyond one pass over the scores, the time follows the candidates.
#include <algorithm>
#include <cmath>

#include "cpu/element_functions.h"
#include "cpu/steps/layers.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

constexpr int64_t kScoreBlock = 64;
constexpr int64_t kBlocksAtOnce = 64;
constexpr int64_t kPickBlock = 16;
constexpr int64_t kSpareCandidates = 32;

struct Candidate {
  float score;
  int64_t index;

  bool operator<(const Candidate& other) const {
    return score > other.score || (score == other.score && index < other.index);
  }
};

// A NaN in any corner makes the area NaN, and then the box overlaps nothing.
struct Rectangle {
  float top, left, bottom, right, area;

  explicit Rectangle(const float* corners)
      : top(std::min(corners[0], corners[2])),
        left(std::min(corners[1], corners[3])),
        bottom(std::max(corners[0], corners[2])),
        right(std::max(corners[1], corners[3])),
        area(std::abs(corners[2] - corners[0]) * std::abs(corners[3] - corners[1])) {}
};

// One array for each field of a `Rectangle`, in whole blocks, so that the comparisons are vectorised.
class PickedBoxes {
 public:
  static constexpr int64_t kFields = 5;

  PickedBoxes(float* memory, int64_t capacity) : fields_(memory), capacity_(capacity) {}

  int64_t count() const { return count_; }

  void add(const Rectangle& box) {
    for (int64_t i = 0; count_ % kPickBlock == 0 && i < kFields; ++i)
      std::fill_n(fields_ + i * capacity_ + count_, kPickBlock, NAN);
    float* field = fields_ + count_++;
    for (const float value : {box.top, box.left, box.bottom, box.right, box.area}) {
      *field = value;
      field += capacity_;
    }
  }

  bool overlap(const Rectangle box, float most) const {
    const auto field = [&](int64_t number, int64_t i) { return fields_[number * capacity_ + i]; };
    const auto shared_length = [](float low, float high, float other_low, float other_high) {
      const float length = (high < other_high ? high : other_high) - (low > other_low ? low : other_low);
      return (length + std::abs(length)) * 0.5F;
    };
    for (int64_t start = 0; start < count_; start += kPickBlock) {
      int found = 0;
      for (int64_t lane = 0; lane < kPickBlock; ++lane) {
        const int64_t i = start + lane;
        const float shared = shared_length(box.top, box.bottom, field(0, i), field(2, i)) *
                             shared_length(box.left, box.right, field(1, i), field(3, i));
        found |= static_cast<int>(shared / (box.area + field(4, i) - shared) > most);
      }
      if (found != 0) return true;
    }
    return false;
  }

 private:
  float* fields_;
  int64_t capacity_;
  int64_t count_ = 0;
};

struct Suppression {
  int64_t lists;  // one for each image and class
  int64_t classes;
  int64_t count;
  int64_t limit;
  int64_t tasks;
  FoldFunction highest;
  Ref boxes, scores, max_overlap, min_score, candidates, picked, result;

  int64_t most_picks() const { return (std::min(limit, count) + kPickBlock - 1) / kPickBlock * kPickBlock; }

  // Most blocks have no candidate, which their highest score shows.
  Candidate* collect(const float* line, float least, Candidate* end) const {
    for (int64_t start = 0; start < count;) {
      const int64_t width = std::min(kScoreBlock, count - start);
      const int64_t blocks = std::min(kBlocksAtOnce, (count - start) / width);
      float tops[kBlocksAtOnce];
      highest(tops, line + start, blocks, width);
      for (int64_t block = 0; block < blocks; ++block, start += width) {
        if (tops[block] <= least) continue;
        for (int64_t i = start; i < start + width; ++i) {
          if (!(line[i] <= least) && !std::isnan(line[i])) *end++ = {line[i], i};
        }
      }
    }
    return end;
  }

  // Writes the picks at the start of the list's part of the result, and -1 after them if there is room.
  void pick(const Frame& frame, int64_t list, int64_t task) const {
    Candidate* const first = frame.at<Candidate>(candidates) + task * count;
    Candidate* const end =
        collect(frame.at<float>(scores) + list * count, *frame.at<float>(min_score), first);
    const float* const corners = frame.at<float>(boxes) + list / classes * count * 4;
    int64_t* const offsets = frame.at<int64_t>(result) + list * limit;
    PickedBoxes picks(frame.at<float>(picked) + task * most_picks() * PickedBoxes::kFields, most_picks());
    Candidate* sorted = first;
    for (Candidate* next = first; next < end && picks.count() < limit; ++next) {
      // Only as many are sorted as seem to be needed.
      if (next == sorted) {
        sorted += std::min<int64_t>(
            end - next, std::max<int64_t>(2 * (next - first), most_picks() * 5 / 4 + kSpareCandidates));
        std::nth_element(next, sorted, end);
        std::sort(next, sorted);
      }
      const Rectangle box(corners + next->index * 4);
      if (picks.overlap(box, *frame.at<float>(max_overlap))) continue;
      offsets[picks.count()] = list * count + next->index;
      picks.add(box);
    }
    if (picks.count() < limit) offsets[picks.count()] = -1;
  }

  void operator()(const Frame& frame) const {
    parallel_tasks(frame.threads, tasks, [&](int64_t task) {
      for (int64_t list = task; list < lists; list += tasks) pick(frame, list, task);
    });
    int64_t* const offsets = frame.at<int64_t>(result);
    int64_t* end = offsets;
    for (int64_t list = 0; list < lists; ++list) {
      for (int64_t i = list * limit; i < (list + 1) * limit && offsets[i] >= 0; ++i) *end++ = offsets[i];
    }
    std::fill(end, offsets + lists * limit, -1);
  }
};

}  // namespace

void plan_non_max_suppression(Planner& planner, const Node& node) {
  const auto read = [&](size_t operand) {
    return read_working(planner, node.operands[operand],
                        row_major(planner.graph().rank(node.operands[operand])));
  };
  const View scores = read(1);
  const int64_t lists = scores.shape[0] * scores.shape[1];
  Suppression step{
      lists,
      scores.shape[1],
      scores.shape[2],
      planner.graph().ints(node.operands[4])[0],
      std::min<int64_t>(lists, threads_for(planner.threads(), static_cast<double>(scores.count()))),
      element_kernels().find_fold(Op::Maximum, DType::Float32),
      read(0).ref,
      scores.ref,
      read(2).ref,
      read(3).ref};
  step.candidates = planner.scratch(step.tasks * step.count * static_cast<int64_t>(sizeof(Candidate)));
  step.picked =
      planner.scratch(step.tasks * step.most_picks() * PickedBoxes::kFields * itemsize(DType::Float32));
  step.result = planner.write(node.result()).ref;
  planner.emit("non_max_suppression", step);
}

}  // namespace mg::cpu

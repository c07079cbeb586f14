// Group and instance normalisation arrive as a layer norm between two reshapes, which would make a
// channels-last image go through two transposes. These kernels read it as it lies.
#include <algorithm>

#include "cuda/steps/followers.h"

namespace mg::cuda {
namespace {

constexpr int64_t kThreads = 256, kMostChannels = 2048;
constexpr int64_t kBlocksToFill = 512, kFewestSteps = 4, kMostSteps = 64;

bool is_everywhere(const Graph& graph, ValueId value, double number) {
  const Node* broadcast = graph.producer(value, Op::Broadcast);
  return broadcast && graph.scalar(broadcast->operands[0]) == number;
}

// An instance norm along one axis needs no reshape.
ValueId image_of(const Graph& graph, const Node& norm) {
  const Node* grouping = graph.producer(norm.operands[0], Op::Reshape);
  return grouping ? grouping->operands[0] : norm.operands[0];
}

// Each block sums a stretch of one image: [samples, stretches, groups, 2], with the squares second.
View sum_stretches(Planner& planner, ValueId x, const Space& space, int64_t groups) {
  const Graph& graph = planner.graph;
  const int64_t channels = space.shape[1];
  const int64_t pixels = space.count() / space.shape[0] / channels;
  const int64_t lanes = channels / space.width;
  const int64_t shares = std::max<int64_t>(kThreads / lanes, 1);
  const int64_t steps =
      std::clamp(space.shape[0] * pixels / shares / kBlocksToFill, kFewestSteps, kMostSteps);
  const int64_t stretches = divide_up(pixels, shares * steps);
  const View sums = planner.scratch(DType::Float64, {space.shape[0], stretches, groups, 2}, row_major(4));
  // A few float16 numbers, or their squares, lose nothing that matters in float32. Others might overflow.
  const Node* cast = graph.producer(x, Op::Cast);
  const char* type = graph.dtype(cast ? cast->operands[0] : x) == DType::Float16 ? "f32" : "f64";

  KernelWriter kernel = planner.kernel();
  kernel.threads = static_cast<int>(lanes * shares);
  kernel.blocks = space.shape[0] * stretches;
  kernel.line("const U pixels = ", marked_count(pixels), ", stretches = ", marked_count(stretches),
              ", length = ", marked_count(shares * steps), ';');
  kernel.line("const U sample = blockIdx.x / stretches, start = blockIdx.x % stretches * length;");
  kernel.line("const U share = threadIdx.x / ", lanes, ", channel = threadIdx.x % ", lanes, " * ",
              space.width, ';');
  kernel.line(type, " own[2][", space.width, "] = {};");
  kernel.line(
      "_Pragma(\"unroll 4\") for (U pixel = start + share; pixel < min(start + length, pixels); pixel += ",
      shares, ") {");
  kernel.line("const U i = (sample * pixels + pixel) * ", channels, " + channel;");
  const std::string item = planner.compute(kernel, x, space) + "[v]";
  kernel.line("EACH(v, ", space.width, ") own[0][v] += ", item, ", own[1][v] += ", type, '(', item, ") * ",
              item, "; }");
  kernel.line("__shared__ ", type, " all[2][", shares, "][", channels, "];");
  kernel.line("EACH(power, 2) EACH(v, ", space.width, ") all[power][share][channel + v] = own[power][v];");
  kernel.line("__syncthreads();");
  kernel.line("for (U task = threadIdx.x; task < ", 2 * groups, "; task += ", kernel.threads, ") {");
  kernel.line("f64 total = 0;");
  kernel.line("for (U s = 0; s < ", shares, "; ++s) for (U c = 0; c < ", channels / groups,
              "; ++c) total += all[task % 2][s][task / 2 * ", channels / groups, " + c];");
  kernel.line(kernel.pointer(sums), "[U(blockIdx.x) * ", 2 * groups, " + task] = total; }");
  planner.launch(kernel, "group_sums");
  return sums;
}

// [2, samples, channels]: each channel's mean, and the reciprocal of its deviation.
View moments_of(Planner& planner, const View& sums, int64_t channels, int64_t length, double epsilon) {
  const int64_t groups = sums.shape[2];
  const View moments = planner.scratch(DType::Float32, {2, sums.shape[0], channels}, row_major(3));
  const std::string stretches = marked_count(sums.shape[1]);
  KernelWriter kernel = planner.kernel();
  kernel.begin_rows(sums.shape[0] * groups, 32);
  kernel.line("f64 means[2] = {};");
  kernel.line("_Pragma(\"unroll 4\") for (U s = lane; s < ", stretches,
              "; s += 32) EACH(power, 2) means[power] += ", kernel.pointer(sums), "[((row / ", groups, " * ",
              stretches, " + s) * ", groups, " + row % ", groups, ") * 2 + power];");
  kernel.line(
      "EACH(power, 2) means[power] = across_group<32>(means[power], [](f64 a, f64 b) { return a + b; }) / ",
      marked_count(length), ';');
  kernel.line("const f32 factor = rsqrt(op_maximum(means[1] - means[0] * means[0], 0.) + ",
              literal(DType::Float64, epsilon), ");");
  kernel.line("for (U c = row * ", channels / groups, " + lane; c < (row + 1) * ", channels / groups,
              "; c += 32) ");
  kernel.line(kernel.pointer(moments), "[c] = means[0], ", kernel.pointer(moments), "[c + ",
              marked_count(moments.stride(0)), "] = factor;");
  planner.launch(kernel, "group_moments");
  return moments;
}

}  // namespace

bool is_left_to_group_norm(Planner& planner, const Node& reshape) {
  const Node* norm = planner.only_user(reshape.result());
  return norm && is_group_norm(planner.graph, *norm) && is_channels_last_norm(planner, *norm);
}

bool is_channels_last_norm(Planner& planner, const Node& norm) {
  const std::optional<View> leading = planner.leading_view(image_of(planner.graph, norm));
  return leading && memory_order(*leading).back() == 1;
}

void plan_group_norm(Planner& planner, const Node& norm) {
  const Graph& graph = planner.graph;
  const ValueId x = image_of(graph, norm);
  const Shape shape = graph.shape(x);
  const Shape grouped = graph.shape(norm.result());
  const Space space{shape, channels_last(shape.size()), Space::width_for(shape[1], DType::Float16)};
  const View sums = sum_stretches(planner, x, space, grouped[1]);
  View moments = moments_of(planner, sums, shape[1], grouped[2], norm.attrs.real(Attr::Epsilon));
  while (moments.rank() <= shape.size()) moments = moments.with_unit_axis(3);

  KernelWriter kernel = planner.kernel();
  kernel.begin_map(space);
  const std::string item = planner.compute(kernel, x, space);
  kernel.load("mean", moments.without_axis(0).broadcast(shape), space);
  kernel.load("factor", moments.sliced(0, 1, 1).without_axis(0).broadcast(shape), space);
  kernel.line("const S places[] = {S(i)}; f32 values[1][", space.width, "];");
  kernel.line("EACH(v, ", space.width, ") values[0][v] = (", item, "[v] - mean[v]) * factor[v];");
  const Node* back = planner.only_user(norm.result());
  if (grouped == shape) {
    Followers(planner, norm, space.order).write(kernel, 1, space.width);
  } else if (back && back->op == Op::Reshape && graph.shape(back->result()) == shape) {
    Followers(planner, *back, space.order).write(kernel, 1, space.width);
  } else {
    kernel.store("values[0]", *planner.place_result(norm.result(), row_major(3)).reshaped(shape), space);
  }
  planner.launch(kernel, "group_norm");
}

bool is_group_norm(const Graph& graph, const Node& norm) {
  if (norm.op != Op::LayerNorm || graph.dtype(norm.result()) == DType::Float64) return false;
  const Shape shape = graph.shape(image_of(graph, norm));
  const Shape grouped = graph.shape(norm.result());
  return shape.size() >= 3 && grouped.size() == 3 && grouped[0] == shape[0] && shape[1] % grouped[1] == 0 &&
         shape[1] <= kMostChannels && shape[1] / Space::width_for(shape[1], DType::Float16) <= 2 * kThreads &&
         is_everywhere(graph, norm.operands[1], 1) && is_everywhere(graph, norm.operands[2], 0);
}

}  // namespace mg::cuda

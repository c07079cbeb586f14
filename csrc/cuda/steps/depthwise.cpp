// Convolutions in which each channel of the result reads one of the image.
#include <algorithm>
#include <numeric>

#include "cuda/steps/products.h"

namespace mg::cuda {
namespace {

// A thread holds at most this many inputs, and unrolls windows of at most this many taps.
constexpr int64_t kMostHeld = 64;
constexpr int64_t kMostUnrolledTaps = 9;
// Fewer threads than this leave much of a large GPU idle.
constexpr int64_t kThreadsToFill = 32768;

// A thread takes `width` channels of `length` neighbours along the last axis, which share `span` inputs.
struct Strip {
  int64_t width, length, span;
};

Strip strip_for(const View& result, int64_t multiplier, int64_t taps, int64_t stride, int64_t dilation) {
  const auto span_of = [&](int64_t length) { return (length - 1) * stride + (taps - 1) * dilation + 1; };
  const int64_t extent = result.shape.back();
  const int64_t widest = Space::width_for(multiplier > 1 ? multiplier : result.shape[1], result.dtype);
  const bool is_small = result.count() / widest < 4 * kThreadsToFill;
  const bool is_long = taps > 3 && !is_small;
  const int64_t length = is_small ? 2 : !is_long ? 4 : extent % 7 == 0 && extent % 8 != 0 ? 7 : 8;
  int64_t width = std::min<int64_t>(widest, taps > 3 || is_small || stride > 1 ? 4 : 8);
  while (width > 1 && width * span_of(length) > kMostHeld) width /= 2;
  // Taps that far apart share nothing.
  if (dilation > 1 || span_of(length) > kMostHeld) return {widest, 1, 0};
  return {width, length, span_of(length)};
}

}  // namespace

void plan_depthwise_convolution(Planner& planner, const Node& node) {
  const Ints& strides = node.attrs.ints(Attr::Strides);
  const Ints& dilations = node.attrs.ints(Attr::Dilations);
  const Ints& pads = node.attrs.ints(Attr::Pads);
  const size_t last = strides.size() - 1;
  const Ints order = channels_last(last + 3);
  const View x = planner.dense(planner.view(node.operands[0]), order);
  const Shape filter = planner.graph.shape(node.operands[1]);
  const int64_t channels = filter[0];
  const int64_t multiplier = channels / x.shape[1];
  const int64_t taps = filter.back();
  const int64_t all_taps = element_count(filter) / channels;
  const View weight = arranged(planner, node.operands[1], {channels, all_taps}, {1, 0});
  const std::optional<View> bias = bias_of(planner, node);
  const Followers followers(planner, node, order);
  const View& result = followers.layout();
  const auto [width, length, span] = strip_for(result, multiplier, taps, strides[last], dilations[last]);

  // Threads run through the channels and then down the image, so that the rows they share stay in the cache.
  Space threads{result.shape, {0, static_cast<int64_t>(last) + 2}, width};
  threads.shape.back() = (result.shape.back() + length - 1) / length;
  for (size_t i = 0; i < last; ++i) threads.order.push_back(static_cast<int64_t>(i) + 2);
  threads.order.push_back(1);

  const std::string type = computed_type(x.dtype);
  KernelWriter kernel = planner.kernel();
  kernel.threads = 128;
  kernel.begin_map(threads);
  kernel.line("const S sample = ", threads.coordinate(0), ", channel = ", threads.coordinate(1), ';');
  std::string place = str("sample * ", marked_offset(result.stride(0)), " + channel");
  for (size_t i = 0; i <= last; ++i) {
    kernel.line("const S place", i, " = ", threads.coordinate(2 + i), " * ", i == last ? length : 1, ';');
    place += str(" + place", i, " * ", marked_offset(result.stride(2 + i)));
  }
  kernel.line(type, " values[", length, "][", width, "] = {};");
  if (bias) kernel.line("EACH(u, ", length, ") load(values[u], ", kernel.pointer(*bias), " + channel);");

  std::string inside = "true";
  std::string row =
      str(kernel.pointer(x), " + sample * ", marked_offset(x.stride(0)), " + channel / ", multiplier);
  std::string tap = "0";
  for (size_t i = 0; i < last; ++i) {
    kernel.line(all_taps <= kMostUnrolledTaps ? "_Pragma(\"unroll\")" : "_Pragma(\"unroll 1\")",
                " for (int k", i, " = 0; k", i, " < ", filter[2 + i], "; ++k", i, ") {");
    kernel.line("const i64 at", i, " = i64(place", i, ") * ", strides[i], " + i64(k", i, ") * ", dilations[i],
                " - ", pads[i], ';');
    inside += str(" & (ui64(at", i, ") < ", marked_count(x.shape[2 + i]), ')');
    row += str(" + S(at", i, ") * ", marked_offset(x.stride(2 + i)));
    tap = str('(', tap, " + k", i, ") * ", filter[3 + i]);
  }
  const int64_t inputs = multiplier > 1 ? 1 : width;
  const std::string lane = multiplier > 1 ? "[0]" : "[v]";
  const auto fits_narrow = [](int64_t number) { return number < (1 << 20); };
  const bool is_near = fits_narrow(pads[last]) && fits_narrow(strides[last]) &&
                       fits_narrow(taps * dilations[last]) && fits_narrow(pads.back());
  kernel.line("const auto* const row = ", row, ';');
  kernel.line("const auto read = [&](", type, " (&to)[", inputs, "], ", is_near ? "S" : "i64", " step) {");
  kernel.line("const auto at = decltype(step)(place", last, ") * ", strides[last], " - ", pads[last],
              " + step;");
  kernel.line("load_or_zero(to, row + S(at) * ", x.shape[1], ", ", inside, " & (at >= 0) & (at < ",
              marked_offset(x.shape.back()), ")); };");
  kernel.line(type, " w[", width, "], x[", std::max<int64_t>(span, 1), "][", inputs, "];");
  const std::string read_weight =
      str("load(w, ", kernel.pointer(weight), " + (", tap, " + k) * ", channels, " + channel);");
  if (span > 0) {
    kernel.line("EACH(p, ", span, ") read(x[p], p);");
    kernel.line("EACH(k, ", taps, ") { ", read_weight);
    kernel.line("EACH(u, ", length, ") EACH(v, ", width, ") values[u][v] += x[u * ", strides[last], " + k]",
                lane, " * w[v]; }");
  } else {
    kernel.line("_Pragma(\"unroll 4\") for (S k = 0; k < ", taps, "; ++k) { ", read_weight,
                " read(x[0], i64(k) * ", dilations[last], ");");
    kernel.line("EACH(v, ", width, ") values[0][v] += x[0]", lane, " * w[v]; }");
  }
  kernel.line(std::string(last, '}'));
  kernel.line("S places[", length, "];");
  kernel.line("EACH(u, ", length, ") places[u] = place", last, " + u < ", marked_offset(result.shape.back()),
              " ? ", place, " + u * ", channels, " : -1;");
  followers.write(kernel, static_cast<int>(length), width);
  planner.launch(kernel, "depthwise_convolution");
}

}  // namespace mg::cuda

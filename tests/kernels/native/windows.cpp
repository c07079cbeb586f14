// Attention and convolution.
#include <algorithm>
#include <cfloat>
#include <cmath>

#include "base/element.h"
#include "check.h"
#include "cpu/element_functions.h"
#include "cpu/linalg/attention.h"
#include "cpu/linalg/conv.h"
#include "cpu/narrow/head.h"

namespace mg::cpu {
namespace {

// Heads interleaved within each row, as projections leave them, or each head stored transposed.
Heads<const float> lay_out(const Floats& values, int64_t heads, int64_t rows, int64_t features,
                           bool transposed) {
  if (transposed) return {values.data(), heads * rows * features, rows * features, 1, rows};
  return {values.data(), heads * rows * features, features, heads * features};
}

Pages as_pages(const Heads<const float>& x) {
  constexpr int64_t kSize = sizeof(float);
  return {{reinterpret_cast<const std::byte*>(x.data), x.batch_stride * kSize, x.head_stride * kSize,
           x.row_stride * kSize, x.feature_stride * kSize}};
}

float element(const Pages& pages, int64_t batch, int64_t head, int64_t row, int64_t feature) {
  return *reinterpret_cast<const float*>(pages.at(batch, head, row) + feature * pages.feature_stride);
}

void attend_plainly(const Attention& op, int64_t batch, int64_t head, int64_t row, Doubles& results) {
  const int64_t key_head = head / (op.heads / op.key_heads);
  Floats scores(op.causal ? std::min(op.keys, row + 1) : op.keys);
  for (int64_t j = 0; j < std::ssize(scores); ++j) {
    double dot = 0;
    for (int64_t i = 0; i < op.features; ++i) {
      dot += op.query.at(batch, head, row)[i] * element(op.key, batch, key_head, j, i);
    }
    scores[j] = static_cast<float>(dot * op.scale) + (op.mask.data ? op.mask.at(batch, head, row)[j] : 0);
  }
  const double peak = *std::max_element(scores.begin(), scores.end());
  Doubles sums(op.value_features);
  double total = 0;
  for (int64_t j = 0; j < std::ssize(scores); ++j) {
    const double weight = std::exp(scores[j] - peak);
    total += weight;
    for (int64_t i = 0; i < op.value_features; ++i) {
      sums[i] += weight * element(op.value, batch, key_head, j, i);
    }
  }
  for (const double sum : sums) results.push_back(std::isinf(peak) && op.zero_masked_rows ? 0 : sum / total);
}

// Calls visit(input position, output position, tap) wherever one axis joins them.
template <class Visit>
void for_each_pair(const ConvAxis& axis, bool transposed, const Visit& visit) {
  for (int64_t near = 0; near < (transposed ? axis.input : axis.output); ++near) {
    for (int64_t tap = 0; tap < axis.window; ++tap) {
      const int64_t far = near * axis.stride + tap * axis.dilation - axis.pad;
      if (far < 0 || far >= (transposed ? axis.output : axis.input)) continue;
      visit(transposed ? near : far, transposed ? far : near, tap);
    }
  }
}

// Returns the form of the weights, which tells the method.
std::string check_convolution(const ConvShape& s, bool transposed) {
  const auto threads = static_cast<int>(pick(1, 3));
  const auto conv = transposed ? plan_transposed_convolution(s, threads) : plan_convolution(s, threads, true);
  const int64_t depth = s.in_channels / s.groups * s.taps();
  const Floats input = random_floats(s.input_pixels() * s.in_channels);
  const Floats weights = random_floats(depth * s.out_channels);
  std::vector<std::byte> prepared(conv->weight_bytes());
  std::vector<std::byte> workspace(conv->workspace_bytes());
  Result output(s.output_pixels(), s.out_channels);
  conv->prepare_weights(weights.data(), prepared.data());
  conv->run({input.data(), prepared.data(), output.data(), output.epilogue(), workspace.data(),
             [&] { return std::shared_ptr<const float>(weights.data(), [](const float*) {}); }});
  std::string form = conv->weight_form();
  output.expect(form, convolve_plainly(s, transposed, input, weights),
                (form == "winograd 4" || form == "line winograd" ? 5e-6 : 1e-6) * std::sqrt(depth));
  return form;
}

ConvAxis sliding_axis(int64_t output, int64_t window) {
  const int64_t pad = pick(0, window / 2);
  return {output + window - 1 - pad - pick(0, window / 2), output, window, 1, 1, pad};
}

// Rounds the values in place, and gives them as halves too.
std::vector<uint16_t> round_to_halves(Floats& values, DType dtype) {
  std::vector<uint16_t> halves(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    store_double(dtype, &halves[i], values[i]);
    values[i] = static_cast<float>(load_double(dtype, &halves[i]));
  }
  return halves;
}

// `op` views the floats.
void attend_in_halves(Attention op, const NarrowKernels& kernels, DType dtype, Floats& query, Floats& key,
                      Floats& value, Floats& result) {
  const auto narrowed = [&](const Pages& wide, const std::vector<uint16_t>& halves) {
    return Pages{{reinterpret_cast<const std::byte*>(halves.data()), wide.batch_stride / 2,
                  wide.head_stride / 2, wide.row_stride / 2, 2},
                 2,
                 cast_kernels().find(dtype, DType::Float32)};
  };
  const std::vector<uint16_t> queries = round_to_halves(query, dtype);
  const std::vector<uint16_t> keys = round_to_halves(key, dtype);
  const std::vector<uint16_t> values = round_to_halves(value, dtype);
  std::vector<uint16_t> results = round_to_halves(result, dtype);
  op.narrow = &kernels;
  op.half_query = {queries.data(), op.query.batch_stride, op.query.head_stride, op.query.row_stride};
  op.half_result = {results.data(), op.result.batch_stride, op.result.head_stride, op.result.row_stride};
  op.key = narrowed(op.key, keys);
  op.value = narrowed(op.value, values);
  attend(op, static_cast<int>(pick(1, 3)));
  for (size_t i = 0; i < result.size(); ++i) result[i] = static_cast<float>(load_double(dtype, &results[i]));
}

}  // namespace

Doubles convolve_plainly(const ConvShape& s, bool transposed, const Floats& input, const Floats& weights) {
  Doubles sums(s.output_pixels() * s.out_channels);
  const int64_t ins = s.in_channels / s.groups;
  const int64_t outs = s.out_channels / s.groups;
  const auto add_pixel = [&](int64_t from, int64_t to, int64_t tap) {
    for (int64_t out = 0; out < s.out_channels; ++out) {
      for (int64_t i = 0, in = out / outs * ins; i < ins; ++i, ++in) {
        const int64_t filter = transposed ? in * outs + out % outs : out * ins + i;
        sums[to * s.out_channels + out] +=
            input[from * s.in_channels + in] * weights[filter * s.taps() + tap];
      }
    }
  };
  for (int64_t image = 0; image < s.batch; ++image) {
    for_each_pair(s.z, transposed, [&](int64_t from_z, int64_t z, int64_t tap_z) {
      for_each_pair(s.y, transposed, [&](int64_t from_y, int64_t y, int64_t tap_y) {
        for_each_pair(s.x, transposed, [&](int64_t from_x, int64_t x, int64_t tap_x) {
          add_pixel(((image * s.z.input + from_z) * s.y.input + from_y) * s.x.input + from_x,
                    ((image * s.z.output + z) * s.y.output + y) * s.x.output + x,
                    (tap_z * s.y.window + tap_y) * s.x.window + tap_x);
        });
      });
    });
  }
  return sums;
}

ConvAxis random_axis(int64_t longest, bool transposed) {
  ConvAxis axis{pick(1, longest), 0, pick(1, 4), pick(1, 3), pick(1, 2), pick(0, 2)};
  const int64_t span = (axis.window - 1) * axis.dilation + 1;
  const int64_t padding = axis.pad + pick(0, 2);
  axis.output = std::max<int64_t>(1, transposed ? (axis.input - 1) * axis.stride + span - padding
                                                : (axis.input + padding - span) / axis.stride + 1);
  return axis;
}

void check_attention(const NarrowKernels* kernels, DType dtype) {
  for (int round = 0; round < (kernels ? 40 : 100); ++round) {
    Attention op{.batch = pick(1, 2),
                 .key_heads = pick(1, 2),
                 .keys = pick(1, 140),
                 .features = pick(1, 40),
                 .value_features = pick(1, 70),
                 .scale = 0.4F,
                 .causal = pick(0, 2) == 0,
                 .zero_masked_rows = pick(0, 1) == 0};
    while (kernels && !NarrowHead::suits(*kernels, op.features)) ++op.features;
    op.heads = op.key_heads * pick(1, 2);
    op.queries = round == 1 ? 500 : pick(1, round % 2 == 0 ? 3 : 70);
    Floats query = random_floats(op.batch * op.heads * op.queries * op.features);
    Floats key = random_floats(op.batch * op.key_heads * op.keys * op.features);
    Floats value = random_floats(op.batch * op.key_heads * op.keys * op.value_features);
    op.query = lay_out(query, op.heads, op.queries, op.features, false);
    op.key = as_pages(lay_out(key, op.key_heads, op.keys, op.features, !kernels && pick(0, 2) == 0));
    op.value =
        as_pages(lay_out(value, op.key_heads, op.keys, op.value_features, !kernels && pick(0, 2) == 0));
    Floats mask = random_floats(op.batch * op.queries * op.keys);
    for (auto row = mask.begin(); row != mask.end(); row += op.keys) {
      std::fill(row + pick(0, 3) * op.keys / 3, row + op.keys, pick(0, 1) == 0 ? -INFINITY : -FLT_MAX);
    }
    if (round % 3 != 0) op.mask = {mask.data(), op.queries * op.keys, 0, pick(0, 1) * op.keys};
    const int64_t head_size = op.queries * op.value_features;
    Floats result(op.batch * op.heads * head_size, 7);
    op.result = {result.data(), op.heads * head_size, head_size, op.value_features};
    if (kernels) {
      attend_in_halves(op, *kernels, dtype, query, key, value, result);
    } else {
      attend(op, static_cast<int>(pick(1, 3)));
    }

    Doubles expected;
    for (int64_t i = 0; i < op.batch * op.heads * op.queries; ++i) {
      attend_plainly(op, i / op.queries / op.heads, i / op.queries % op.heads, i % op.queries, expected);
    }
    expect_close("attention", result, expected,
                 !kernels                   ? 2e-6
                 : dtype == DType::BFloat16 ? 0x1p-8
                                            : 0x1p-11);
  }
}

void check_convolutions() {
  for (int round = 0; round < 160; ++round) {
    const bool transposed = round % 4 == 3;
    const bool is_depthwise = round % 5 == 1;
    const int64_t groups = is_depthwise ? pick(2, 40) : pick(1, 2);
    ConvShape s{pick(1, 2), groups * (is_depthwise ? 1 : pick(1, 20)),
                groups * (is_depthwise ? 1 : pick(1, 36)), groups};
    s.x = random_axis(30, transposed);
    if (round % 3 != 0) s.y = random_axis(9, transposed);
    if (round % 9 == 1) s.z = random_axis(3, transposed);
    check_convolution(s, transposed);
  }
  for (const int64_t groups : {1, 2}) {
    for (const int64_t window : {1, 2}) {
      const ConvShape s{2, 18, 34, groups, {}, sliding_axis(40, window), sliding_axis(60, window)};
      check_convolution(s, false);
    }
  }
  // Windows so large that the work is done in several bands, which end in the middle of a line.
  const ConvAxis wide{37, 43, 15, 1, 1, 4};
  check_convolution({2, 2, 5, 1, {}, wide, wide}, true);
  check_convolution({1, 4, 2, 2, {}, {}, {900, 4790, 1000, 2, 3, 3}}, true);
  for (int round = 0; round < 3; ++round) {
    const ConvShape s{1, 3, 2, 1, {}, {}, sliding_axis(350, 3000)};
    check_convolution(s, false);
  }
  for (const int64_t size : {1, 2, 4, 8}) {
    for (const int64_t window : {3, 5, 7})
      check_convolution({1, 37 * size, 37 * size, 37, {}, sliding_axis(4, 2), sliding_axis(20, window)},
                        false);
    check_convolution({1, 50, size, 1, {}, sliding_axis(5, 3), sliding_axis(9, 3)}, false);
  }
  std::string methods = check_convolution({1, 32, 48, 1, {}, {}, sliding_axis(301, 7)}, false);
  for (const int64_t side : {7, 8, 9, 10, 13, 18, 23, 57}) {
    const int64_t channels = side < 20 ? 80 : 32;
    methods += check_convolution(
        {pick(1, 2), channels, channels + 16, 1, {}, sliding_axis(side, 3), sliding_axis(side + 1, 3)},
        false);
  }
  const auto uses = [&](const char* method) { return methods.find(method) != std::string::npos; };
  const bool is_covered =
      uses("conv rows") || (uses("winograd 2") && uses("winograd 4") && uses("line winograd"));
  expect_close("every form of Winograd", {is_covered ? 1.0F : 0.0F}, {1}, 0);
}

}  // namespace mg::cpu

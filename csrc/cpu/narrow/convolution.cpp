#include "cpu/narrow/convolution.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <string_view>

#include "cpu/element_functions.h"
#include "cpu/kernels/narrow/bfloat16.h"
#include "cpu/kernels/narrow/bytes.h"
#include "cpu/kernels/narrow/float16.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

constexpr int64_t kMostPhases = 64;
constexpr int64_t kFewestPhaseColumns = 8;

// Along one axis of a transposed convolution, the outputs that are a stride apart take the same taps. So they
// are a plain convolution, whose window is those taps in reverse.
struct Phase {
  ConvAxis axis;
  int64_t first_output = 0;
  int64_t output_step = 1;
  int64_t first_tap = 0;
  int64_t tap_step = 1;
};

std::vector<Phase> phases_of(const ConvAxis& axis, bool is_transposed) {
  if (!is_transposed) return {{axis}};
  std::vector<Phase> phases;
  const int64_t common = std::gcd(axis.stride, axis.dilation);
  const int64_t tap_step = axis.stride / common;
  for (int64_t output = 0; output < std::min(axis.stride, axis.output); ++output) {
    const auto distance = [&](int64_t tap) { return output + axis.pad - tap * axis.dilation; };
    int64_t last = axis.window - 1;
    while (last >= 0 && distance(last) % axis.stride != 0) --last;
    const ConvAxis plain{axis.input,
                         ceil_div(axis.output - output, axis.stride),
                         last < 0 ? 0 : last / tap_step + 1,
                         1,
                         axis.dilation / common,
                         -distance(last) / axis.stride};
    phases.push_back({plain, output, axis.stride, last, -tap_step});
  }
  return phases;
}

SpatialStrides dense_pixels(int64_t height, int64_t width, int64_t pixel) {
  return {height * width * pixel, width * pixel, pixel};
}

// Quantising clamps anyway, so it can take the bounds along.
void merge_bounds(Finish& finish) {
  finish.is_bounded = finish.low > -__builtin_inff() || finish.high < __builtin_inff();
  if (!is_byte(finish.dtype) || finish.activation != Activation::None) return;
  const Quantizer codes = finish.codes;
  finish.codes.low = std::clamp(finish.low, codes.low, codes.high);
  finish.codes.high = std::clamp(finish.high, codes.low, codes.high);
  finish.is_bounded = false;
}

}  // namespace

const NarrowKernels* narrow_kernels(DType dtype) {
  if (is_byte(dtype)) return &bytes_kernels();
  if (dtype == DType::BFloat16) return &bfloat16_kernels();
  return dtype == DType::Float16 && float16_kernels().name ? &float16_kernels() : nullptr;
}

bool multiplies_halves(DType dtype) {
  const NarrowKernels* kernels = is_half(dtype) ? narrow_kernels(dtype) : nullptr;
  if (!kernels) return false;
  const char* setting = std::getenv("MPSGRAPH_CPU_HALVES");  // NOLINT(concurrency-mt-unsafe)
  if (setting && *setting) return std::string_view(setting) != "0";
#if defined(__x86_64__)
  // Intel's `vdpbf16ps` does at best as many products in a cycle as float32 does.
  if (__builtin_cpu_is("intel")) return active_features().has(Feature::amx);
#endif
  return kernels->is_native;
}

Quantizer quantizer_for(DType dtype, float scale, int32_t zero_point) {
  const auto lowest = static_cast<float>((dtype == DType::Int8 ? -128 : 0) - zero_point);
  return {scale, 1 / scale, zero_point, lowest * scale, (lowest + 255) * scale};
}

NarrowImage dense_image(const ConvShape& s, DType dtype) {
  const SpatialStrides pixels = dense_pixels(s.y.input, s.x.input, s.in_channels * itemsize(dtype));
  return {dtype, s.z.input * pixels.z, pixels, itemsize(dtype)};
}

Filters dense_filters(const ConvShape& s, bool is_transposed, const void* data, DType dtype) {
  const int64_t ins = s.in_channels / s.groups;
  const int64_t outs = s.out_channels / s.groups;
  return {static_cast<const std::byte*>(data),
          dtype,
          ins * outs * s.taps(),
          (is_transposed ? 1 : ins) * s.taps(),
          (is_transposed ? outs : 1) * s.taps(),
          dense_pixels(s.y.window, s.x.window, 1)};
}

Range entries_inside(const ConvAxis& axis, int64_t start, int64_t step, int64_t count) {
  const int64_t begin = start >= 0 ? 0 : std::min((-start - 1) / step + 1, count);
  const int64_t end = start >= axis.input ? begin : std::min((axis.input - start - 1) / step + 1, count);
  return {begin, end - begin};
}

int64_t NarrowPart::term_bytes(int64_t columns) {
  return 4 * (round_up(columns, kWidestStrip) + kWidestStrip) * kWordSize;
}

ColumnTerms NarrowPart::make_terms(const WordWeights& weights, const NarrowOperands& operands,
                                   int32_t zero_point, Range channels, std::byte* memory) const {
  const auto [first, count] = channels;
  const int64_t length = term_bytes(count) / (4 * kWordSize);
  auto* bias = reinterpret_cast<float*>(memory);
  if (!has_bytes() && !operands.bias) return {};
  std::memset(memory, 0, (has_bytes() ? 4 : 1) * length * kWordSize);
  float* scales = bias + length;
  auto* offsets = reinterpret_cast<uint32_t*>(scales + length);
  auto* zero_points = reinterpret_cast<int32_t*>(offsets + length);
  if (operands.bias) {
    const std::byte* given = operands.bias + first * itemsize(operands.bias_dtype);
    if (is_half(operands.bias_dtype)) {
      cast_kernels().find(operands.bias_dtype, DType::Float32)(bias, given, nullptr, nullptr, count);
    } else {
      std::memcpy(operands.bias_dtype == DType::Int32 ? static_cast<void*>(offsets) : bias, given,
                  count * kWordSize);
    }
  }
  if (!has_bytes()) return {bias};
  const int32_t* sums = weights.column_sums.data() + first;
  for (int64_t i = 0; i < count; ++i) offsets[i] = static_cast<uint32_t>(zero_point) * sums[i] - offsets[i];
  if (operands.scales && operands.scale_stride != 0) std::copy_n(operands.scales + first, count, scales);
  if (operands.scales && operands.scale_stride == 0) std::fill_n(scales, count, *operands.scales);
  if (!weights.ones.empty()) std::copy_n(weights.zero_points.data() + first, count, zero_points);
  return {bias, scales, reinterpret_cast<const int32_t*>(offsets), zero_points};
}

bool NarrowConvolution::can_transpose(const ConvShape& s) {
  int64_t phases = 1;
  for (const ConvAxis& axis : {s.z, s.y, s.x}) {
    if (axis.stride > kMostPhases / phases) return false;
    phases *= axis.stride;
    for (const Phase& phase : phases_of(axis, true)) {
      if (phase.axis.window == 0) return false;
    }
  }
  return s.out_channels >= kFewestPhaseColumns;
}

NarrowConvolution::NarrowConvolution(const NarrowKernels& kernels, const ConvShape& s,
                                     const NarrowImage& image, const Options& options)
    : threads_(options.threads) {
  const SpatialStrides pixels = dense_pixels(s.y.output, s.x.output, s.out_channels);
  const std::vector<Phase> deep = phases_of(s.z, options.is_transposed);
  const std::vector<Phase> down = phases_of(s.y, options.is_transposed);
  const std::vector<Phase> across = phases_of(s.x, options.is_transposed);
  const auto count = static_cast<int>(deep.size() * down.size() * across.size());
  for (const Phase& z : deep) {
    for (const Phase& y : down) {
      for (const Phase& x : across) {
        const NarrowPart::Problem problem{
            kernels,
            {s.batch, s.in_channels, s.out_channels, s.groups, z.axis, y.axis, x.axis},
            image,
            {pixels.at(z.first_output, y.first_output, x.first_output),
             s.z.output * pixels.z,
             {pixels.z * z.output_step, pixels.y * y.output_step, pixels.x * x.output_step}},
            options.is_centred,
            threads_ / std::gcd(threads_, count)};
        const std::shared_ptr<const NarrowPart> depthwise = plan_narrow_depthwise(problem);
        members_.push_back({depthwise ? depthwise : plan_word_product(problem),
                            {z.first_tap, z.tap_step},
                            {y.first_tap, y.tap_step},
                            {x.first_tap, x.tap_step}});
      }
    }
  }
}

std::string NarrowConvolution::weight_form() const {
  std::string form;
  for (const Member& member : members_) {
    form += member.part->weight_form();
    for (const TapRun taps : {member.z, member.y, member.x})
      form += ' ' + std::to_string(taps.first) + ':' + std::to_string(taps.step);
  }
  return form;
}

int64_t NarrowConvolution::weight_bytes() const {
  int64_t bytes = 0;
  for (const Member& member : members_) bytes += round_up(member.part->weight_bytes(), 64);
  return bytes;
}

NarrowWeights NarrowConvolution::pack(const Filters& filters, std::byte* memory) const {
  NarrowWeights weights;
  for (const auto& [part, z, y, x] : members_) {
    Filters some = filters;
    some.data += filters.taps.at(z.first, y.first, x.first) * itemsize(filters.dtype);
    some.taps = {filters.taps.z * z.step, filters.taps.y * y.step, filters.taps.x * x.step};
    weights.push_back(part->pack(some, memory, threads_));
    memory += round_up(part->weight_bytes(), 64);
  }
  return weights;
}

void NarrowConvolution::run(const NarrowWeights& weights, NarrowOperands operands) const {
  merge_bounds(operands.finish);
  int64_t tasks = 0;
  for (const Member& member : members_) tasks = std::max(tasks, member.part->tasks());
  // The phases of one piece of the image go together, since they read the same pixels.
  const int64_t count = std::ssize(members_);
  parallel_tasks(threads_, tasks * count, [&](int64_t index) {
    const NarrowPart& part = *members_[index % count].part;
    if (index / count < part.tasks()) part.run(weights[index % count], operands, index / count);
  });
}

}  // namespace mg::cpu

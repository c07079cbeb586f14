#include "cuda/steps/kernel_writer.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>

#include "base/element.h"

namespace mg::cuda {
namespace {

struct Run {
  int64_t extent;
  int64_t stride;
};

// The view's axes in the space's order, innermost first, with those that continue each other merged.
std::vector<Run> runs_of(const View& view, const Space& space) {
  std::vector<Run> runs;
  for (size_t position = space.order.size(); position-- > 0;) {
    const int64_t axis = space.order[position];
    if (space.shape[axis] == 1) continue;
    if (!runs.empty() && runs.back().stride * runs.back().extent == view.stride(axis)) {
      runs.back().extent *= space.shape[axis];
    } else {
      runs.push_back({space.shape[axis], view.stride(axis)});
    }
  }
  return runs;
}

// Whether each vector of the space lies within one innermost run with this stride.
bool vectors_have_stride(const std::vector<Run>& runs, int64_t width, int64_t stride) {
  return runs.empty() || (runs[0].stride == stride && runs[0].extent % width == 0);
}

bool is_vectorized(const View& view, const Space& space, const Shift& shift) {
  const std::vector<Run> runs = runs_of(view, space);
  const int64_t width = space.width;
  if (width == 1) return true;
  return !runs.empty() && vectors_have_stride(runs, width, 1) &&
         view.ref.offset / itemsize(view.dtype) % width == 0 && shift.multiple_of % width == 0 &&
         std::all_of(runs.begin() + 1, runs.end(), [&](const Run& run) { return run.stride % width == 0; });
}

}  // namespace

std::string stored_type(DType dtype) { return std::string(mlir_name(dtype)); }

std::string computed_type(DType dtype) {
  return dtype == DType::Bool                         ? "bool"
         : is_float(dtype) && dtype != DType::Float64 ? "f32"
                                                      : stored_type(dtype);
}

std::string literal(DType dtype, const void* element) {
  uint64_t bits = 0;
  std::memcpy(&bits, element, itemsize(dtype));
  return str("up(bits_as<", stored_type(dtype), ">(", bits, "ull))");
}

std::string literal(DType dtype, double value) {
  uint64_t element = 0;
  store_double(dtype, &element, value);
  return literal(dtype, &element);
}

Ints memory_order(const View& view) {
  Ints order = row_major(view.rank());
  // Unit and broadcast axes say nothing about the order, so they go outermost.
  const auto weight = [&](int64_t axis) {
    return view.shape[axis] == 1 || view.strides[axis] == 0 ? INT64_MAX : std::abs(view.strides[axis]);
  };
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return weight(a) > weight(b); });
  return order;
}

View pinned(View view, size_t axis) {
  view.shape[axis] = 1;
  view.strides[axis] = 0;
  return view;
}

int64_t Space::width_for(int64_t run, DType dtype) {
  return std::gcd(run, std::min<int64_t>(8, kVectorBytes / itemsize(dtype)));
}

int64_t Space::period(size_t axis) const {
  int64_t period = 1;
  for (size_t position = order.size(); static_cast<size_t>(order[--position]) != axis;)
    period *= shape[order[position]];
  return period;
}

std::string Space::coordinate(size_t axis, const std::string& index) const {
  return str("S(U(", index, ") / ", marked_count(period(axis)), " % ", marked_count(shape[axis]), ')');
}

std::string Space::offset(const View& view, const std::string& index) const {
  const std::vector<Run> runs = runs_of(view, *this);
  std::string code = "(0";
  int64_t period = 1;
  for (const Run& run : runs) {
    if (run.stride != 0) {
      const std::string wrapped = &run == &runs.back() ? "" : str(" % ", marked_count(run.extent));
      code += str(" + S(U(", index, ") / ", marked_count(period), wrapped, ") * ", marked_offset(run.stride));
    }
    period *= run.extent;
  }
  return code + ")";
}

std::string KernelWriter::pointer(const View& view) {
  const size_t position = std::find(used_.begin(), used_.end(), view.ref.block) - used_.begin();
  if (position == used_.size()) used_.push_back(view.ref.block);
  return str("((", stored_type(view.dtype), "*)(p", position, " + ", marked_bytes(view.ref.offset), "))");
}

std::string KernelWriter::element(const View& view, const Space& space, const std::string& index) {
  return str(pointer(view), '[', space.offset(view, index), ']');
}

void KernelWriter::load(const std::string& name, const View& view, const Space& space, const Shift& shift) {
  const std::string base = str('(', pointer(view), " + ", shift.code, ')');
  line(computed_type(view.dtype), ' ', name, '[', space.width, "];");
  if (is_vectorized(view, space, shift)) {
    line("load(", name, ", ", base, " + ", space.offset(view), ");");
  } else {
    const bool uniform = vectors_have_stride(runs_of(view, space), space.width, 0);
    line("EACH(v, ", space.width, ") ", name, "[v] = up(", base, '[',
         space.offset(view, uniform ? "i" : "i + v"), "]);");
  }
}

void KernelWriter::store(const std::string& name, const View& view, const Space& space, const Shift& shift) {
  const std::string base = str('(', pointer(view), " + ", shift.code, ')');
  if (is_vectorized(view, space, shift)) {
    line("store(", base, " + ", space.offset(view), ", ", name, ");");
  } else {
    line("EACH(v, ", space.width, ") ", base, '[', space.offset(view, "i + v"), "] = down<",
         stored_type(view.dtype), ">(", name, "[v]);");
  }
}

void KernelWriter::begin_map(const Space& space, const std::optional<View>& source, int64_t first_block) {
  const int64_t vectors = space.count() / space.width;
  blocks = first_block + divide_up(vectors, threads);
  line("const U thread = (U(blockIdx.x) - ", marked_count(first_block), ") * ", threads, " + threadIdx.x;");
  line("if (thread >= ", marked_count(vectors), ") return;");
  int64_t period = 1;
  for (const Run& run : source ? runs_of(*source, space) : std::vector<Run>()) {
    if (run.stride == 1 && period > space.width && period % space.width == 0) {
      // A few neighbours fill whole sectors of the destination, and the next ones read on in the source.
      const int64_t together = std::gcd<int64_t>(period / space.width, 4);
      const std::string across = marked_count(period / space.width / together);
      const std::string along = marked_count(run.extent);
      line("const U bundle = thread / ", together, ", strip = bundle / ", along, ';');
      line("const U i = (((strip / ", across, " * ", along, " + bundle % ", along, ") * ", across,
           " + strip % ", across, ") * ", together, " + thread % ", together, ") * ", space.width, ';');
      return;
    }
    period *= run.extent;
  }
  line("const U i = thread * ", space.width, ';');
}

void KernelWriter::begin_rows(int64_t rows, int group) {
  threads = group > 32 ? group : 128;
  const int rows_per_block = threads / group;
  blocks = divide_up(rows, rows_per_block);
  line("const U row = U(blockIdx.x) * ", rows_per_block, " + threadIdx.x / ", group,
       ", lane = threadIdx.x % ", group, ';');
  line("if (row >= ", marked_count(rows), ") return;");
}

KernelText KernelWriter::text(size_t numbers) const {
  std::string parameters;
  std::string lookups =
      str("  await_earlier_kernels();", admits_next_itself ? "" : " admit_next_kernel();", '\n');
  for (size_t i = 0; i < used_.size(); ++i) {
    const bool external = is_callers(schedule_.placement(used_[i]));
    parameters += str(i ? ", " : "", external ? "char* const* slot" : "char* p", i);
    if (external) lookups += str("  char* const p", i, " = callers_memory(slot", i, ");\n");
  }
  for (size_t i = 0; i < numbers; ++i) parameters += str(", i64 n", i);
  return {{threads, shared_bytes, resident, cluster},
          parameters,
          std::string(body_).insert(awaits_at_.value_or(0), lookups)};
}

}  // namespace mg::cuda

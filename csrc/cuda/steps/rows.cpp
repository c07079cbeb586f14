// Kernels in which a group of threads works along one row: reductions, scans, sorts and normalisations.
#include <algorithm>
#include <cmath>

#include "cuda/steps/followers.h"

namespace mg::cuda {
namespace {

// A space in which the given axes are innermost, so that element `j` of a row is `row * length + j`.
struct Rows {
  Space space;
  int64_t length = 1;
  int64_t count = 1;

  Rows(const Shape& shape, const Ints& axes) : space{shape, {}} {
    for (int64_t axis = 0; axis < static_cast<int64_t>(shape.size()); ++axis) {
      if (std::find(axes.begin(), axes.end(), axis) != axes.end()) continue;
      space.order.push_back(axis);
      count *= shape[axis];
    }
    for (const int64_t axis : axes) {
      space.order.push_back(axis);
      length *= shape[axis];
    }
  }
  std::string index(const std::string& j) const { return str("row * ", marked_count(length), " + ", j); }
};

Ints axes_of(const Node& node) {
  return node.attrs.find(Attr::Axes) ? node.attrs.ints(Attr::Axes) : Ints{node.attrs.integer(Attr::Axis)};
}

std::string identity_of(Op op, DType dtype) {
  if (op == Op::ReduceMin || op == Op::ReduceMax) {
    return dtype == DType::Bool ? literal(dtype, op == Op::ReduceMin)
                                : literal(dtype, op == Op::ReduceMin ? INFINITY : -INFINITY);
  }
  return literal(dtype, op == Op::ReduceProd || op == Op::CumulativeProd ? 1 : 0);
}

std::string combiner_of(Op op) {
  const char* name = op == Op::ReduceProd || op == Op::CumulativeProd ? "op_multiply"
                     : op == Op::ReduceMin                            ? "op_minimum"
                     : op == Op::ReduceMax                            ? "op_maximum"
                     : op == Op::ArgMin                               ? "better<false>"
                     : op == Op::ArgMax                               ? "better<true>"
                                                                      : "op_add";
  return str("[](auto a, auto b) { return ", name, "(a, b); }");
}

// For rows that lie side by side in memory, as a channels-last image's do when it is pooled. A block takes a
// few vectors of neighbouring rows, and its other threads share out their length. So may several blocks.
void reduce_columns(Planner& planner, const Node& node, int64_t inner) {
  constexpr int64_t kThreads = 256, kBlocksToFill = 256, kFewestSteps = 16;
  const ValueId x = node.operands[0];
  const DType dtype = planner.graph.dtype(x);
  Rows rows(planner.graph.shape(x), axes_of(node));
  Ints& order = rows.space.order;
  auto* const place = std::find(order.begin(), order.end(), inner);
  std::rotate(place, place + 1, order.end());
  const int64_t columns = rows.space.shape[inner];
  const int64_t width = rows.space.width = Space::width_for(columns, dtype);
  const auto lanes = std::min<int64_t>(16, power_above(columns / width));
  const int64_t shares = kThreads / lanes;
  const int64_t strips = divide_up(columns / width, lanes);
  const int64_t blocks = rows.count / columns * strips;
  const int64_t parts =
      std::clamp<int64_t>(std::min(kBlocksToFill / blocks, rows.length / (shares * kFewestSteps)), 1, 64);

  const std::string type = computed_type(dtype);
  const View result = planner.place_result(node.result(), row_major(planner.graph.rank(node.result())));
  Shape totals = rows.space.shape;
  for (const int64_t axis : axes_of(node)) totals[axis] = 1;
  const Space space{totals, order, width};
  const auto finish = [&](KernelWriter& kernel) {
    if (node.op == Op::ReduceMean)
      kernel.line("EACH(v, ", width, ") total[v] /= ", marked_offset(rows.length), ';');
    kernel.store("total", *result.reshaped(totals), space);
  };
  const auto begin = [&](KernelWriter& kernel) {
    kernel.line("const auto combine = ", combiner_of(node.op), ';');
    kernel.line(type, " total[", width, "]; EACH(v, ", width, ") total[v] = ", identity_of(node.op, dtype),
                ';');
  };

  KernelWriter kernel = planner.kernel();
  kernel.blocks = blocks * parts;
  const std::string length = marked_count(rows.length);
  kernel.line("const U parts = ", marked_count(parts),
              ", part = blockIdx.x % parts, columns = ", marked_count(columns), ';');
  kernel.line("const U lanes = ", marked_count(lanes), ", shares = ", marked_count(shares), ';');
  kernel.line("const U strips = (columns / ", width, " + lanes - 1) / lanes;");
  kernel.line("const U outer = blockIdx.x / parts / strips, share = threadIdx.x / lanes;");
  kernel.line("const U column = (blockIdx.x / parts % strips * lanes + threadIdx.x % lanes) * ", width, ';');
  begin(kernel);
  kernel.line("if (column < columns) _Pragma(\"unroll 4\") for (U j = part * shares + share; j < ", length,
              "; j += parts * shares) {");
  kernel.line("const U i = (outer * ", length, " + j) * columns + column;");
  const std::string item = planner.compute(kernel, x, rows.space);
  kernel.line("EACH(v, ", width, ") total[v] = combine(total[v], ", item, "[v]);");
  kernel.line('}');
  kernel.line("__shared__ ", type, " others[", width, "][", kThreads, "];");
  kernel.line("for (U half = shares / 2; half > 0; half /= 2) {");
  kernel.line("if (share >= half && share < 2 * half) EACH(v, ", width,
              ") others[v][threadIdx.x] = total[v];");
  kernel.line("__syncthreads();");
  kernel.line("if (share < half) EACH(v, ", width,
              ") total[v] = combine(total[v], others[v][threadIdx.x + half * lanes]); }");
  kernel.line("if (share > 0 || column >= columns) return;");
  kernel.line("const U i = outer * columns + column;");
  if (parts == 1) {
    finish(kernel);
    return planner.launch(kernel, "reduce");
  }
  const View partial = planner.scratch(is_half(dtype) ? DType::Float32 : dtype, {parts, rows.count}, {0, 1});
  kernel.line("store(", kernel.pointer(partial), " + part * ", marked_count(rows.count), " + i, total);");
  planner.launch(kernel, "reduce");

  KernelWriter joining = planner.kernel();
  joining.begin_map(space);
  begin(joining);
  joining.line("_Pragma(\"unroll 8\") for (U part = 0; part < ", marked_count(parts), "; ++part) {");
  joining.line(type, " term[", width, "]; load(term, ", joining.pointer(partial), " + part * ",
               marked_count(rows.count), " + i);");
  joining.line("EACH(v, ", width, ") total[v] = combine(total[v], term[v]); }");
  finish(joining);
  planner.launch(joining, "join");
}

void reduce(Planner& planner, const Node& node) {
  const ValueId x = node.operands[0];
  const DType dtype = planner.graph.dtype(x);
  const Ints axes = axes_of(node);
  Rows rows(planner.graph.shape(x), axes);
  // Where rows lie side by side in memory, a thread for each keeps the reads together.
  const std::optional<View> leading = planner.leading_view(x);
  const bool finds_index = node.op == Op::ArgMin || node.op == Op::ArgMax;
  if (leading && !finds_index && rows.length > 16) {
    const int64_t inner = memory_order(*leading).back();
    if (leading->shape[inner] >= 8 && std::find(axes.begin(), axes.end(), inner) == axes.end())
      return reduce_columns(planner, node, inner);
  }
  const bool across =
      leading && leading->stride(axes.back()) != 1 && rows.count >= 1024 && rows.length <= 4096;
  // A whole warp for each would have too few loads under way.
  const bool is_many_and_short = rows.length <= 128 && rows.count >= 65536;
  const int group = across || rows.length <= 16 ? 1
                    : is_many_and_short         ? 8
                    : rows.length <= 1024       ? 32
                    : rows.count >= 256         ? 256
                                                : 1024;
  if (group > 1) rows.space.width = Space::width_for(rows.length, dtype);

  // A few long rows would leave most of the GPU idle, so several blocks share each.
  constexpr int64_t kFewestSteps = 2, kFewestParts = 4;
  const int64_t stride = group * rows.space.width;
  int64_t parts =
      std::min(2 * planner.target.multiprocessors / rows.count, rows.length / stride / kFewestSteps);
  if (parts < kFewestParts || group < 1024) parts = 1;

  const std::string type = computed_type(dtype);
  const View result = planner.place_result(node.result(), row_major(planner.graph.rank(node.result())));
  const auto begin = [&](KernelWriter& kernel, int64_t count, int threads) {
    kernel.begin_rows(count, threads);
    kernel.line("const auto combine = ", combiner_of(node.op), ';');
    kernel.line("auto total = ", finds_index ? "Ranked<" + type + ">{0, -1}" : identity_of(node.op, dtype),
                ';');
  };
  const auto finish = [&](KernelWriter& kernel, const char* role) {
    const std::string value = finds_index                 ? "total.index"
                              : node.op == Op::ReduceMean ? str("total / ", marked_offset(rows.length))
                                                          : "total";
    kernel.line("if (lane == 0) ", kernel.pointer(result), "[row] = down<", stored_type(result.dtype), ">(",
                value, ");");
    planner.launch(kernel, role);
  };

  KernelWriter kernel = planner.kernel();
  begin(kernel, rows.count * parts, group);
  const std::string length = marked_count(rows.length);
  kernel.line("const U parts = ", parts > 1 ? marked_count(parts) : "1", ';');
  kernel.line("for (U j = row % parts * ", stride, " + lane * ", rows.space.width, "; j < ", length,
              "; j += parts * ", stride, ") {");
  kernel.line("const U i = row / parts * ", length, " + j;");
  const std::string item = planner.compute(kernel, x, rows.space) + "[v]";
  kernel.line("EACH(v, ", rows.space.width, ") total = combine(total, ",
              finds_index ? str("Ranked<", type, ">{", item, ", i64(j + v)}") : item, ");");
  kernel.line('}');
  kernel.line("total = across_group<", group, ">(total, combine);");
  if (parts == 1) return finish(kernel, "reduce");

  // No total takes more than two of these.
  const View totals = planner.scratch(DType::Int64, {rows.count * parts, 2}, {0, 1});
  kernel.line("if (lane == 0) ((decltype(total)*)", kernel.pointer(totals), ")[row] = total;");
  planner.launch(kernel, "reduce");
  KernelWriter joining = planner.kernel();
  begin(joining, rows.count, 32);
  joining.line("const U parts = ", marked_count(parts), ';');
  joining.line("for (U part = lane; part < parts; part += 32) total = combine(total, ((decltype(total)*)",
               joining.pointer(totals), ")[row * parts + part]);");
  joining.line("total = across_group<32>(total, combine);");
  finish(joining, "join");
}

// Each thread sums its own stretch of the row, learns what comes before that, and goes over it again.
void scan(Planner& planner, const Node& node) {
  const View x = planner.view(node.operands[0]);
  const View result = planner.place_result(node.result(), memory_order(x));
  const Rows rows(x.shape, axes_of(node));
  const int group = rows.length <= 256 || rows.count >= 4096 ? 1 : 256;
  const int64_t stretch = divide_up(rows.length, group);
  const std::string identity = identity_of(node.op, x.dtype);
  const std::string loop = str("for (U j = lane * ", marked_count(stretch), "; j < (lane + 1) * ",
                               marked_count(stretch), " && j < ", marked_count(rows.length), "; ++j) ");
  KernelWriter kernel = planner.kernel();
  const std::string step =
      str("total = combine(total, up(", kernel.element(x, rows.space, rows.index("j")), "))");
  kernel.begin_rows(rows.count, group);
  kernel.line("const auto combine = ", combiner_of(node.op), ';');
  kernel.line("auto total = ", identity, ';');
  if (group > 1) {
    kernel.line("__shared__ decltype(total) totals[", group, "];");
    kernel.line(loop, step, ';');
    kernel.line("totals[lane] = total; __syncthreads(); total = ", identity, ';');
    kernel.line("for (U other = 0; other < lane; ++other) total = combine(total, totals[other]);");
  }
  kernel.line(loop, kernel.element(result, rows.space, rows.index("j")), " = down<", stored_type(x.dtype),
              ">(", step, ");");
  planner.launch(kernel, "scan");
}

// A bitonic sort of each row's indices, padded to a power of two with indices that sort last.
void top_k(Planner& planner, const Node& node) {
  const View x = planner.view(node.operands[0]);
  const Ints axes = axes_of(node);
  const Rows rows(x.shape, axes);
  const auto padded = power_above(rows.length);
  const View order = planner.scratch(DType::Int64, {rows.count, padded}, {0, 1});
  const Space slots{order.shape, {0, 1}};

  KernelWriter start = planner.kernel();
  start.begin_map(slots);
  start.line(start.element(order, slots), " = i % ", marked_count(padded), ';');
  planner.launch(start, "sort_start");

  KernelWriter pass = planner.kernel();
  pass.begin_map(slots);
  pass.line("const U row = i / ", marked_count(padded), ", partner = i ^ n1;");
  pass.line("if (partner < i) return;");
  pass.line("i64* order = ", pass.pointer(order), ';');
  pass.line("const i64 a = order[i], b = order[partner];");
  pass.line("const auto ranked = [&](i64 j) { return Ranked<", computed_type(x.dtype), ">{up(",
            pass.element(x, rows.space, rows.index("j")), "), j}; };");
  pass.line("const bool in_order = max(a, b) >= ", marked_count(rows.length), " ? a < b : comes_before<",
            node.attrs.flag(Attr::Largest), ">(ranked(a), ranked(b));");
  pass.line("if (in_order != ((i % ", marked_count(padded),
            " & n0) == 0)) order[i] = b, order[partner] = a;");
  for (int64_t size = 2; size <= padded; size *= 2) {
    for (int64_t distance = size / 2; distance > 0; distance /= 2)
      planner.launch(pass, "sort_pass", {size, distance});
  }

  View result = order;
  result.shape = planner.graph.shape(node.result());
  result.strides = Ints(x.rank(), 0);
  int64_t stride = 1;
  for (size_t position = x.rank(); position-- > 0;) {
    const int64_t axis = rows.space.order[position];
    result.strides[axis] = stride;
    stride *= axis == axes[0] ? padded : x.shape[axis];
  }
  planner.set_view(node.result(), result);
}

}  // namespace

void plan_reduction(Planner& planner, const Node& node) {
  if (node.op == Op::TopK) return top_k(planner, node);
  node.op == Op::CumulativeSum || node.op == Op::CumulativeProd ? scan(planner, node) : reduce(planner, node);
}

// The row stays in registers, so memory is read once and written once.
void plan_normalization(Planner& planner, const Node& node) {
  const Shape shape = planner.graph.shape(node.result());
  const DType dtype = planner.graph.dtype(node.result());
  Rows rows(shape, node.op == Op::Softmax ? axes_of(node) : Ints{static_cast<int64_t>(shape.size()) - 1});
  int group = rows.length <= 8 ? 1 : rows.length <= 1024 ? 32 : rows.length <= 8192 ? 256 : 1024;
  // A softmax keeps a whole warp, so that one kernel serves all the lengths that a sequence may have.
  if (node.op != Op::Softmax && group == 32 && rows.length <= 256) group = rows.length <= 128 ? 8 : 16;
  int64_t& width = rows.space.width = Space::width_for(rows.length, dtype);
  // Narrower vectors, where that leaves no thread idle.
  if (width == 8 && rows.length % (group * 8) != 0 && rows.length % (group * 4) == 0) width = 4;
  const auto steps_for = [&](int64_t length) { return divide_up(length, group * width); };
  const std::string steps = marked_capacity(steps_for(rows.length), steps_for(group == 1 ? 8 : 32 * group));

  const std::string type = computed_type(dtype);
  const std::string each_step = str("EACH(s, ", steps, ") if (const U j = (s * ", group, " + lane) * ", width,
                                    ", i = ", rows.index("j"), "; j < ", marked_count(rows.length), ") ");
  const std::string each = str(each_step, "EACH(v, ", width, ") ");
  KernelWriter kernel = planner.kernel();
  const auto fold = [&](const char* name, Op op, const char* term) {
    kernel.line("const auto combine_", name, " = ", combiner_of(op), ';');
    kernel.line(type, ' ', name, " = ", identity_of(op, dtype), ';');
    kernel.line(each, name, " = combine_", name, '(', name, ", ", term, ");");
    kernel.line(name, " = across_group<", group, ">(", name, ", combine_", name, ");");
  };
  kernel.begin_rows(rows.count, group);
  kernel.line(type, " x[", steps, "][", width, "];");
  kernel.line(each_step, '{');
  const std::string input = planner.compute(kernel, node.operands[0], rows.space);
  kernel.line("EACH(v, ", width, ") x[s][v] = ", input, "[v];");
  kernel.line('}');

  if (node.op == Op::Softmax) {
    fold("highest", Op::ReduceMax, "x[s][v]");
    fold("total", Op::ReduceSum, "x[s][v] = exp(x[s][v] - highest)");
    kernel.line("const ", type, " factor = 1 / total;");
  } else {
    if (dtype != DType::Float16) {
      // A row whose squares would overflow shrinks by a power of two. Epsilon still counts for nothing then.
      fold("largest", Op::ReduceMax, "fabs(x[s][v])");
      kernel.line("for (; largest > ", dtype == DType::Float64 ? "0x1p480" : "0x1p54f",
                  " && isfinite(largest); largest *= 0x1p-16f) { ", each, "x[s][v] *= 0x1p-16f; }");
    }
    if (node.op == Op::LayerNorm) {
      // The second round takes out the rounding error of the first, which is all that a flat row has left.
      for (const char* total : {"total", "error"}) {
        fold(total, Op::ReduceSum, "x[s][v]");
        kernel.line(each, "x[s][v] -= ", total, " / ", marked_offset(rows.length), ';');
      }
    }
    fold("squares", Op::ReduceSum, "x[s][v] * x[s][v]");
    kernel.line("const ", type, " factor = 1 / sqrt(squares / ", marked_offset(rows.length), " + ", type, '(',
                literal(DType::Float64, node.attrs.real(Attr::Epsilon)), "));");
  }
  kernel.line(each_step, '{');
  std::string value = "x[s][v] * factor";
  for (size_t i = 1; i < node.operands.size(); ++i)
    value += str(i == 1 ? " * " : " + ", planner.compute(kernel, node.operands[i], rows.space), "[v]");
  kernel.line("EACH(v, ", width, ") x[s][v] = ", value, ';');
  if (rows.space.order == row_major(shape.size())) {
    kernel.line("const S places[] = {S(i)}; const auto* values = &x[s];");
    Followers(planner, node, rows.space.order).write(kernel, 1, width);
  } else {
    kernel.store("x[s]", planner.place_result(node.result(), row_major(shape.size())), rows.space);
  }
  kernel.line('}');
  planner.launch(kernel, "normalize");
}

}  // namespace mg::cuda

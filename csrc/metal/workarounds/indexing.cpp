// Gather, scatter, slices at computed offsets, and padding.
#include <unistd.h>

#include <numeric>

#include "metal/workarounds/rules.h"
#include "metal/workarounds/workarounds.h"

namespace mg::metal {
namespace {

// A smaller table is copied once, which costs less than a second gather on every run.
constexpr int64_t kMinSplitTableBytes = int64_t{1} << 20;

// So many selects are still one pass over the table.
constexpr int64_t kMaxSelectedRows = 8;

ValueId start_on(Rewriter& r, ValueId starts, size_t axis) {
  return r.slice(starts, 0, static_cast<int64_t>(axis), static_cast<int64_t>(axis) + 1);
}

Op combining_op(const std::string& mode) {
  if (mode == "add") return Op::Add;
  if (mode == "multiply") return Op::Multiply;
  return mode == "minimum" ? Op::Minimum : Op::Maximum;
}

// Row i becomes the combination of the rows up to i that have its index. Equal indices are adjacent.
ValueId scan_runs(Rewriter& r, Op op, ValueId rows, ValueId indices) {
  const int64_t count = r.shape(rows)[0];
  for (int64_t reach = 1; reach < count; reach *= 2) {
    const auto earlier = [&](ValueId x) { return r.slice(x, 0, 0, count - reach); };
    const auto later = [&](ValueId x) { return r.slice(x, 0, reach, count); };
    const ValueId same_run =
        r.reshape(r.add(Op::Equal, {earlier(indices), later(indices)}), {count - reach, 1});
    const ValueId combined = r.select(same_run, r.add(op, {earlier(rows), later(rows)}), later(rows));
    rows = r.concat({r.slice(rows, 0, 0, reach), combined}, 0);
  }
  return rows;
}

// A fed table, such as a cache, may lie at an offset. Unlike a scatter, selects read it there.
ValueId select_few_rows(Rewriter& r, const Node& scatter) {
  ValueId x = scatter.operands[0];
  const ValueId source = ViewChain(r.graph, x).source;
  const int64_t count = r.shape(scatter.operands[1])[0];
  if (scatter.attrs.text(Attr::Mode) != "set" || count > kMaxSelectedRows || r.graph.producer(source) ||
      r.graph.constant(source)) {
    return kNoValue;
  }
  const ValueId places = r.positions(DType::Int32, r.shape(x)[0], 0, r.graph.rank(x));
  const ValueId indices = r.cast(scatter.operands[1], DType::Int32);
  for (int64_t i = 0; i < count; ++i) {
    x = r.select(r.add(Op::Equal, {places, r.slice(indices, 0, i, i + 1)}),
                 r.slice(scatter.operands[2], 0, i, i + 1), x);
  }
  return x;
}

// Gather and scatter get bool and uint8 as int8, as shipping code gives them.
ValueId to_carrier(Rewriter& r, ValueId x) {
  if (r.dtype(x) == DType::Bool) return r.cast(x, DType::Int8);
  return r.dtype(x) == DType::UInt8 ? r.bitcast(x, DType::Int8) : x;
}

ValueId from_carrier(Rewriter& r, ValueId x, DType dtype) {
  return dtype == DType::UInt8 ? r.bitcast(x, dtype) : r.cast(x, dtype);
}

}  // namespace

// MPSGraph's slice at a tensor's offsets needs macOS 15.2.
ValueId gather_dynamic_slice(Rewriter& r, const Node& node) {
  if (node.op != Op::DynamicSlice) return kNoValue;
  const Shape sizes = r.shape(node.result());
  ValueId x = node.operands[0];
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == r.shape(x)[axis]) continue;
    const ValueId start = start_on(r, node.operands[1], axis);
    x = r.gather(x, r.add(Op::Add, {r.positions(DType::Int64, sizes[axis]), start}), axis);
  }
  return x;
}

// A select keeps every shape static, and for one new row of a cache it is a single elementwise kernel.
ValueId select_updated_slice(Rewriter& r, const Node& node) {
  if (node.op != Op::UpdateSlice) return kNoValue;
  const Shape shape = r.shape(node.result());
  const Shape sizes = r.shape(node.operands[1]);
  ValueId update = node.operands[1];
  ValueId inside = kNoValue;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (sizes[axis] == shape[axis]) continue;
    const ValueId start = r.cast(start_on(r, node.operands[2], axis), DType::Int32);
    const ValueId offsets = r.add(Op::Subtract, {r.positions(DType::Int32, shape[axis]), start});
    const ValueId clamped = r.with(Op::Minimum, r.with(Op::Maximum, offsets, 0), sizes[axis] - 1);
    if (sizes[axis] > 1) update = r.gather(update, r.cast(clamped, DType::Int64), axis);
    Shape along(shape.size(), 1);
    along[axis] = shape[axis];
    const ValueId within = r.reshape(r.add(Op::Equal, {offsets, clamped}), along);
    inside = inside == kNoValue ? within : r.add(Op::And, {inside, within});
  }
  return inside == kNoValue ? update : r.select(inside, update, node.operands[0]);
}

// MPSGraph's scatter combines in float32, where integers lose bits and a minimum or maximum loses NaN. It
// moves 64-bit values as two halves, which two updates of one row could mix. So the updates are sorted by
// index and combined beforehand, and each row is set at most once.
ValueId combine_before_scatter(Rewriter& r, const Node& node) {
  if (node.op != Op::Scatter) return kNoValue;
  if (const ValueId selected = select_few_rows(r, node); selected != kNoValue) return selected;
  const std::string& mode = node.attrs.text(Attr::Mode);
  const DType dtype = r.dtype(node.result());
  if (mode == "set" && itemsize(dtype) < 8) return kNoValue;
  if (is_float(dtype) && (mode == "add" || mode == "multiply")) {
    const auto wide = [&](size_t operand) { return r.cast(node.operands[operand], DType::Float32); };
    return r.cast(r.add(Op::Scatter, {wide(0), node.operands[1], wide(2)}, node.attrs), dtype);
  }

  const Shape shape = merge_around(r.shape(node.result()), 0, 0);
  const int64_t count = r.shape(node.operands[1])[0];
  const ValueId x = r.reshape(node.operands[0], {shape[1], shape[2]});
  ValueId indices = r.cast(node.operands[1], DType::Int32);
  const ValueId order = r.add(Op::TopK, {indices, r.graph.add_ints({count})},
                              {{Attr::Axis, int64_t{0}}, {Attr::Largest, false}});
  indices = r.gather(indices, order);
  ValueId rows = r.gather(r.reshape(node.operands[2], {count, shape[2]}), order);
  if (mode != "set") {
    const Op op = combining_op(mode);
    rows = r.add(op, {r.gather(x, r.cast(indices, DType::Int64)), scan_runs(r, op, rows, indices)});
  }
  // All but the last of each run go to a spare row.
  const ValueId is_last = r.add(Op::NotEqual, {indices, r.pad_axis(indices, 0, -1, 1, -1)});
  const ValueId targets = r.cast(r.select(is_last, indices, r.integer(indices, shape[1])), DType::Int64);
  const ValueId scattered =
      r.add(Op::Scatter, {r.pad_axis(x, 0, 0, 1, 0), targets, rows}, {{Attr::Mode, std::string("set")}});
  return r.reshape(r.slice(scattered, 0, 0, shape[1]), r.shape(node.result()));
}

// A table must start its buffer, and a buffer over a mapped file starts on a page. So the rows before the
// table's first page boundary become a small table of their own, and the rest are gathered in pieces that
// divide both a row and the distance from that boundary to the next row.
ValueId gather_from_whole_pages(Rewriter& r, const Node& node) {
  const TensorData* table = node.op == Op::Gather ? r.graph.constant(node.operands[0]) : nullptr;
  if (!table || node.attrs.integer(Attr::Axis) != 0 || table->nbytes() < kMinSplitTableBytes) return kNoValue;
  const int64_t page = sysconf(_SC_PAGESIZE);
  const auto address = static_cast<int64_t>(reinterpret_cast<uintptr_t>(table->address()));
  const int64_t lead = (page - address % page) % page;
  const int64_t row_bytes = table->nbytes() / table->shape[0];
  const int64_t early_rows = (lead + row_bytes - 1) / row_bytes;
  const int64_t piece = std::gcd(lead, row_bytes);
  if (lead == 0 || piece % kWeightAlignment != 0 || early_rows == table->shape[0]) return kNoValue;

  const int64_t count = element_count(r.shape(node.operands[1]));
  const int64_t item = itemsize(table->dtype);
  const auto part = [&](int64_t begin, int64_t end, int64_t width) {
    return r.graph.add_constant(TensorData::dense(
        table->buffer, table->dtype, {(end - begin) / width, width / item}, table->offset + begin));
  };
  const ValueId rows = r.reshape(node.operands[1], {count, 1});
  const ValueId early =
      r.gather(part(0, early_rows * row_bytes, row_bytes), r.with(Op::Minimum, rows, early_rows - 1));
  const ValueId starts = r.with(Op::Multiply, r.with(Op::Maximum, rows, early_rows), row_bytes / piece);
  const ValueId places = r.add(Op::Add, {r.with(Op::Subtract, starts, lead / piece),
                                         r.positions(DType::Int64, row_bytes / piece, 1, 2)});
  const ValueId late = r.gather(part(lead, table->nbytes(), piece), places);
  const Shape flat{count, row_bytes / item};
  return r.reshape(
      r.select(r.with(Op::Less, rows, early_rows), r.reshape(early, flat), r.reshape(late, flat)),
      r.shape(node.result()));
}

// Leaves a vector of indices, and a last axis that is not the indexed one, along which the lowering can split
// wide integers.
ValueId flatten_indexing(Rewriter& r, const Node& node) {
  if (node.op != Op::Gather && node.op != Op::Scatter) return kNoValue;
  const size_t axis = node.op == Op::Gather ? node.attrs.integer(Attr::Axis) : 0;
  Shape shape = merge_around(r.shape(node.operands[0]), axis, axis);
  if (shape[0] == 1) shape.erase(shape.begin());
  const int64_t count = element_count(r.shape(node.operands[1]));
  const ValueId x = r.reshape(to_carrier(r, node.operands[0]), shape);
  const ValueId indices = r.reshape(node.operands[1], {count});
  const ValueId result =
      node.op == Op::Gather
          ? r.gather(x, indices, shape.size() - 2)
          : r.add(Op::Scatter, {x, indices, r.reshape(to_carrier(r, node.operands[2]), {count, shape[1]})},
                  node.attrs);
  return r.reshape(from_carrier(r, result, r.dtype(node.result())), r.shape(node.result()));
}

// MPSGraph's pad takes its value as a double, and wipes out large tensors above rank 4.
ValueId pad_by_concat(Rewriter& r, const Node& node) {
  if (node.op != Op::Pad) return kNoValue;
  ValueId x = node.operands[0];
  const ValueId value = node.operands[1];
  const size_t rank = r.graph.rank(x);
  if (is_float(r.dtype(x)) && r.graph.constant(value) && rank >= 1 && rank <= kMaxKernelRank) return kNoValue;
  const Ints pads = r.graph.ints(node.operands[2]);
  for (size_t axis = 0; axis < rank; ++axis) {
    ValueIds parts;
    const auto add_margin = [&](int64_t width) {
      Shape margin = r.shape(x);
      margin[axis] = width;
      if (width > 0) parts.push_back(r.broadcast(value, margin));
    };
    add_margin(pads[axis]);
    parts.push_back(x);
    add_margin(pads[rank + axis]);
    x = r.concat(parts, axis);
  }
  return x;
}

}  // namespace mg::metal

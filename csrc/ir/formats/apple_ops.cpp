// The operations of MPSGraph's own dumps, in terms of ours.
#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>

#include "ir/formats/apple_call.h"
#include "ir/rewrite.h"

namespace mg::formats {
namespace {

ValueId swap_axes(const AppleCall& c, ValueId value, int64_t first, int64_t second) {
  const size_t rank = c.graph.rank(value);
  Ints axes(rank, 0);
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[normalize_axis(first, rank)], axes[normalize_axis(second, rank)]);
  return c.add(Op::Transpose, {value}, {{Attr::Axes, axes}});
}

ValueId get_coordinates(const AppleCall& c) {
  const ValueId shape = c.extents(0);
  const int64_t rank = c.graph.shape(shape)[0];
  if (rank > int64_t{kMaxRank}) fail(ErrorKind::Format, "a tensor may have at most ", kMaxRank, " axes");
  const int64_t axis = c.axis(1, rank);
  const ValueId extent = c.add(Op::Gather, {shape, c.graph.add_ints({axis})}, {{Attr::Axis, int64_t{0}}});
  Ints line(rank, 1);
  line[axis] = -1;
  const ValueId coordinates = c.reshape(c.as_declared(c.add(Op::Iota, {extent})), line);
  return c.add(Op::Broadcast, {coordinates, shape}, {{Attr::Mutual, false}});
}

ValueId gather(const AppleCall& c) {
  if (c.integer("batch_dims") != 0) c.refuse("batch dimensions");
  return c.add(Op::Gather, {c[0], c.cast(c[1], DType::Int64)}, {{Attr::Axis, c.axis(2, c.rank())}});
}

ValueId concat(const AppleCall& c) {
  if (c.flag("interleave")) c.refuse("interleaving");
  const ValueIds parts(c.operands.begin(), c.operands.end() - 1);
  return c.add(Op::Concat, parts, {{Attr::Axis, c.axis(parts.size(), c.rank())}});
}

ValueId expand_dims(const AppleCall& c) {
  const size_t rank = c.rank() + std::min<size_t>(c.graph.shape(c.extents(1))[0], kMaxRank + 1);
  const Ints added = c.axes(1, rank);
  ValueIds shape;
  for (int64_t axis = 0, old = 0; axis < static_cast<int64_t>(rank); ++axis) {
    const bool is_new = std::count(added.begin(), added.end(), axis) > 0;
    shape.push_back(is_new ? c.graph.add_ints({1}) : c.shape_of(c[0], old, old + 1));
    old += is_new ? 0 : 1;
  }
  return c.add(Op::Reshape, {c[0], c.join(shape)});
}

ValueId squeeze(const AppleCall& c) {
  const Dims& dims = c.graph.type(c[0]).dims;
  const bool listed = c.operands.size() > 1;
  if (!listed && !c.graph.type(c[0]).is_static()) c.refuse("unknown extents and no axes");
  const Ints removed = listed ? c.axes(1, c.rank()) : Ints();
  ValueIds shape;
  for (int64_t axis = 0; axis < std::ssize(dims); ++axis) {
    const bool remove = listed ? std::count(removed.begin(), removed.end(), axis) > 0 : dims[axis] == Dim(1);
    if (!remove) shape.push_back(c.shape_of(c[0], axis, axis + 1));
  }
  return c.add(Op::Reshape, {c[0], c.join(shape)});
}

// (x, axis, start, length), where a negative start counts from the end.
ValueId slice(const AppleCall& c) {
  const Attributes axis = {{Attr::Axes, Ints{c.axis(1, c.rank())}}};
  const ValueId step = c.graph.add_ints({1});
  const ValueId end = c.graph.add_ints({std::numeric_limits<int64_t>::max()});
  const ValueId tail = c.add(Op::Slice, {c[0], c.extents(2), end, step}, axis);
  return c.add(Op::Slice, {tail, c.graph.add_ints({0}), c.extents(3), step}, axis);
}

ValueId matmul(const AppleCall& c) {
  return c.add(Op::MatMul, {c.flag("transpose_lhs") ? swap_axes(c, c[0], -2, -1) : c[0],
                            c.flag("transpose_rhs") ? swap_axes(c, c[1], -2, -1) : c[1]});
}

ValueId reduce(const AppleCall& c, Op id) {
  Ints axes = c.axes(1, c.rank());
  if (axes.empty()) c.refuse("an empty list of axes");
  std::sort(axes.begin(), axes.end());
  return c.add(id, {c[0]}, {{Attr::Axes, axes}, {Attr::KeepDims, c.flag("keep_dims")}});
}

ValueId arg_reduce(const AppleCall& c, Op id) {
  return c.as_declared(
      c.add(id, {c[0]}, {{Attr::Axis, c.axis(1, c.rank())}, {Attr::KeepDims, c.flag("keep_dims")}}));
}

ValueId logical(const AppleCall& c, Op id) {
  ValueIds truths;
  for (const ValueId operand : c.operands) truths.push_back(c.cast(operand, DType::Bool));
  return c.as_declared(c.add(id, truths));
}

ValueId extract(const AppleCall& c) {
  ValueId value = c[0];
  for (size_t i = 1; i < c.operands.size(); ++i) {
    value = c.add(Op::Gather, {value, c[i]}, {{Attr::Axis, int64_t{0}}});
  }
  return value;
}

ValueId from_elements(const AppleCall& c) {
  ValueIds parts;
  for (const ValueId operand : c.operands) parts.push_back(c.reshape(operand, {1}));
  const bool declared = c.op.result_types.size() == 1 && c.op.result_types[0].ranked;
  return declared ? c.reshape(c.join(parts), c.op.result_types[0].shape) : c.join(parts);
}

// Traces the regions of a control-flow operation in place, then lifts them out.
class Regions {
 public:
  Regions(const AppleCall& call, size_t count) : call_(call), tracer_(call.graph) {
    if (call.op.regions.size() != count) fail(ErrorKind::Format, call.op.name, " needs ", count, " regions");
  }

  // A carried value keeps only the extents that its region declares.
  void trace(size_t index, const ValueIds& initial, const std::function<ValueIds(ValueIds)>& body) {
    const std::vector<Argument>& declared = call_.op.regions[index].arguments;
    std::vector<TensorType> types;
    for (size_t i = 0; i < initial.size(); ++i) {
      TensorType& type = types.emplace_back(call_.graph.type(initial[i]));
      const Shape shape = i < declared.size() ? declared[i].type.shape : Shape();
      for (size_t axis = 0; axis < type.rank(); ++axis) {
        const bool fixed = axis < shape.size() && shape[axis] != kUnknownExtent;
        if (!fixed) type.dims[axis] = call_.graph.symbols().fresh();
      }
    }
    tracer_.end(body(tracer_.begin(types)));
  }
  ValueIds read(size_t index, const ValueIds& arguments) const {
    return call_.reader.read_open_region(call_.op.regions[index], arguments);
  }
  ValueIds finish(Op id, ValueIds operands) {
    auto [regions, captures] = tracer_.finish();
    for (const ValueId capture : captures) operands.push_back(capture);
    return call_.graph.add_node(id, operands, {}, std::move(regions)).results;
  }

 private:
  const AppleCall& call_;
  RegionTracer tracer_;
};

// (start, end, step, values...)
ValueIds for_loop(const AppleCall& c) {
  const ValueId zero = c.number(0);
  const ValueId span =
      c.add(Op::Add, {c.add(Op::Subtract, {c[1], c[0]}), c.add(Op::Subtract, {c[2], c.number(1)})});
  ValueIds operands(c.operands.begin() + 2, c.operands.end());
  operands[0] = c.add(Op::Maximum, {c.add(Op::Divide, {span, c[2]}), zero});
  Regions regions(c, 1);
  regions.trace(0, operands, [&](ValueIds arguments) {
    arguments[0] = c.add(Op::Add, {c[0], c.add(Op::Multiply, {arguments[0], c[2]})});
    return regions.read(0, arguments);
  });
  return regions.finish(Op::For, operands);
}

ValueIds if_else(const AppleCall& c) {
  Regions regions(c, 2);
  for (const size_t index : {0, 1}) {
    regions.trace(index, {}, [&](const ValueIds& none) { return regions.read(index, none); });
  }
  return regions.finish(Op::If, c.operands);
}

ValueIds while_loop(const AppleCall& c) {
  Regions regions(c, 2);
  regions.trace(0, c.operands, [&](const ValueIds& arguments) -> ValueIds {
    const ValueIds results = regions.read(0, arguments);
    if (results.empty() || ValueIds(results.begin() + 1, results.end()) != arguments) {
      c.refuse("a condition that changes the loop's values");
    }
    return {results[0]};
  });
  regions.trace(1, c.operands, [&](const ValueIds& arguments) { return regions.read(1, arguments); });
  return regions.finish(Op::While, c.operands);
}

constexpr size_t kAny = std::numeric_limits<size_t>::max();

struct Translation {
  std::string_view name;
  size_t min_operands;
  size_t max_operands;
  ValueId (*add)(const AppleCall&);
};

using C = const AppleCall&;

// clang-format off
constexpr Translation kTranslations[] = {  // NOLINT(modernize-avoid-c-arrays): the length is deduced
    {"mps.identity", 1, 1, [](C c) { return c[0]; }},
    {"mps.cast", 1, 1, [](C c) { return c.as_declared(c[0]); }},
    {"mps.square", 1, 1, [](C c) { return c.add(Op::Multiply, {c[0], c[0]}); }},
    {"mps.reciprocal", 1, 1, [](C c) { return c.add(Op::Divide, {c.number(1), c[0]}); }},
    {"mps.reciprocal_square_root", 1, 1, [](C c) { return c.add(Op::Divide, {c.number(1), c.add(Op::Sqrt, {c[0]})}); }},
    {"mps.exponent_base_2", 1, 1, [](C c) { return c.add(Op::Power, {c.number(2), c[0]}); }},
    {"mps.exponent_base_10", 1, 1, [](C c) { return c.add(Op::Power, {c.number(10), c[0]}); }},
    {"mps.relu", 1, 1, [](C c) { return c.add(Op::Maximum, {c[0], c.number(0)}); }},
    {"mps.swish", 1, 1, [](C c) { return c.add(Op::Multiply, {c[0], c.add(Op::Sigmoid, {c[0]})}); }},
    {"mps.gelu", 1, 1, [](C c) { return c.add(Op::Gelu, {c[0]}, {{Attr::Approximate, false}}); }},
    {"mps.greater", 2, 2, [](C c) { return c.add(Op::Less, {c[1], c[0]}); }},
    {"mps.greater_equal", 2, 2, [](C c) { return c.add(Op::LessEqual, {c[1], c[0]}); }},
    {"mps.not", 1, 1, [](C c) { return logical(c, Op::Not); }},
    {"mps.and", 2, 2, [](C c) { return logical(c, Op::And); }},
    {"mps.or", 2, 2, [](C c) { return logical(c, Op::Or); }},
    {"mps.xor", 2, 2, [](C c) { return logical(c, Op::Xor); }},
    {"mps.select", 3, 3, [](C c) { return c.add(Op::Select, {c.cast(c[0], DType::Bool), c[1], c[2]}); }},
    {"mps.clamp", 3, 3, [](C c) { return c.add(Op::Minimum, {c.add(Op::Maximum, {c[0], c[1]}), c[2]}); }},
    {"mps.shape", 1, 1, [](C c) { return c.as_declared(c.shape_of(c[0], 0, static_cast<int64_t>(c.rank()))); }},
    {"mps.reshape", 2, 2, [](C c) { return c.add(Op::Reshape, {c[0], c.extents(1)}); }},
    {"mps.broadcast_to", 2, 2, [](C c) { return c.add(Op::Broadcast, {c[0], c.extents(1)}, {{Attr::Mutual, true}}); }},
    {"mps.transpose", 3, 3, [](C c) { return swap_axes(c, c[0], c.axis(1, c.rank()), c.axis(2, c.rank())); }},
    {"mps.permute", 2, 2, [](C c) { return c.add(Op::Transpose, {c[0]}, {{Attr::Axes, c.axes(1, c.rank())}}); }},
    {"mps.expand_dims", 2, 2, expand_dims},
    {"mps.squeeze", 1, 2, squeeze},
    {"mps.concat", 2, kAny, concat},
    {"mps.slice", 4, 4, slice},
    {"mps.get_coordinates", 2, 2, get_coordinates},
    {"mps.gather", 3, 3, gather},
    {"mps.strided_slice", 4, 4, strided_slice},
    {"mps.strided_slice_update", 5, 5, strided_slice_update},
    {"mps.tile", 2, 2, tile},
    {"mps.reverse", 1, 2, reverse},
    {"mps.gather_nd", 2, 2, gather_nd},
    {"mps.gather_along_axis", 3, 3, gather_along_axis},
    {"mps.scatter", 4, 4, scatter},
    {"mps.scatter_nd", 3, 3, scatter_nd},
    {"mps.scatter_along_axis", 4, 4, scatter_along_axis},
    {"mps.normalization", 5, 5, normalization},
    {"mps.layer_norm", 4, 4, layer_norm},
    {"mps.matmul", 2, 2, matmul},
    {"mps.softmax", 2, 2, [](C c) { return c.add(Op::Softmax, {c[0]}, {{Attr::Axis, c.axis(1, c.rank())}}); }},
    {"mps.reduction_sum", 2, 2, [](C c) { return reduce(c, Op::ReduceSum); }},
    {"mps.reduction_prod", 2, 2, [](C c) { return reduce(c, Op::ReduceProd); }},
    {"mps.reduction_mean", 2, 2, [](C c) { return reduce(c, Op::ReduceMean); }},
    {"mps.reduction_variance", 2, 2, variance},
    {"mps.reduction_min", 2, 2, [](C c) { return reduce(c, Op::ReduceMin); }},
    {"mps.reduction_max", 2, 2, [](C c) { return reduce(c, Op::ReduceMax); }},
    {"mps.reduction_argmin", 2, 2, [](C c) { return arg_reduce(c, Op::ArgMin); }},
    {"mps.reduction_argmax", 2, 2, [](C c) { return arg_reduce(c, Op::ArgMax); }},
    {"tensor.cast", 1, 1, [](C c) { return c[0]; }},
    {"tensor.extract", 1, kAny, extract},
    {"tensor.from_elements", 1, kAny, from_elements},
    {"arith.index_cast", 1, 1, [](C c) { return c.as_declared(c[0]); }},
    {"std.index_cast", 1, 1, [](C c) { return c.as_declared(c[0]); }},
    {"index_cast", 1, 1, [](C c) { return c.as_declared(c[0]); }},
};
// clang-format on

struct Synonym {
  std::string_view name;
  Op op;
};

// NOLINTNEXTLINE(modernize-avoid-c-arrays): the length is deduced
constexpr Synonym kSynonyms[] = {
    {"mps.absolute", Op::Abs},
    {"mps.square_root", Op::Sqrt},
    {"mps.exponent", Op::Exp},
    {"mps.logarithm", Op::Log},
    {"mps.logarithm_base_2", Op::Log2},
    {"mps.logarithm_base_10", Op::Log10},
    {"mps.bitwise_not", Op::Not},
    {"mps.bitwise_and", Op::And},
    {"mps.bitwise_or", Op::Or},
    {"mps.bitwise_xor", Op::Xor},
    {"mps.bitwise_left_shift", Op::ShiftLeft},
    {"mps.bitwise_right_shift", Op::ShiftRight},
};

template <class Rows>
auto find_row(const Rows& rows, std::string_view name) -> decltype(&rows[0]) {
  const auto row =
      std::find_if(std::begin(rows), std::end(rows), [&](const auto& r) { return r.name == name; });
  return row == std::end(rows) ? nullptr : row;
}

}  // namespace

bool is_apple_op(std::string_view name) {
  return name == "scf.for" || name == "scf.if" || name == "scf.while" || name == "mps.split" ||
         find_row(kSynonyms, name) != nullptr || find_row(kTranslations, name) != nullptr;
}

ValueIds add_apple_op(Reader& reader, const Operation& op, const ValueIds& operands) {
  const AppleCall call(reader, op, operands);
  if (const Synonym* synonym = find_row(kSynonyms, op.name)) return {call.add(synonym->op, operands)};
  if (op.name == "scf.while") return while_loop(call);
  if (op.name == "scf.if" && operands.size() == 1) return if_else(call);
  if (op.name == "scf.for" && operands.size() >= 3) return for_loop(call);
  if (op.name == "mps.split" && (operands.size() == 2 || operands.size() == 3)) return split(call);
  const Translation* row = find_row(kTranslations, op.name);
  if (row == nullptr || operands.size() < row->min_operands || operands.size() > row->max_operands) {
    fail(ErrorKind::Format, op.name, " cannot take ", operands.size(), " operands");
  }
  return {row->add(call)};
}

}  // namespace mg::formats

// Inference rules of the ops that move or index data.
#include <algorithm>

#include "ir/inference.h"

namespace mg::infer {
namespace {

std::string describe(const Inference& in, const Dims& dims) {
  std::string text = "[";
  for (size_t i = 0; i < dims.size(); ++i) text += (i ? ", " : "") + in.symbols().describe(dims[i]);
  return text + "]";
}

Dims as_dims(const Inference& in, Dims extents) {
  for (Dim& extent : extents) extent = in.to_dim(extent);
  return extents;
}

Dim sliced(const Inference& in, Dim extent, Dim start, Dim end, Dim step) {
  in.require(step != Dim(0), "a step is 0");
  if (!start.is_static() || !step.is_static()) return in.symbols().fresh();
  if (extent.is_static() && end.is_static()) {
    return resolve_slice(extent.value(), start.value(), end.value(), step.value()).count;
  }
  const bool to_last = end == extent || (end.is_static() && end.value() >= kMaxElements);
  const bool to_first = end.is_static() && end.value() < -kMaxElements;
  const bool from_last = start == Dim(-1) || start.value() >= kMaxElements;
  if ((step == Dim(1) && start == Dim(0) && to_last) || (step == Dim(-1) && from_last && to_first))
    return extent;
  return in.symbols().derived(str("slice", start.value(), ':', step.value()), extent, end);
}

void require_indices(const Inference& in, size_t operand) {
  in.require_dtype(in.dtype(operand) == DType::Int64, "indices must be int64");
}

void require_block(const Inference& in, const Dims& block, size_t starts) {
  require_indices(in, starts);
  in.require(in.dims(starts) == Dims{Dim(static_cast<int64_t>(in.rank(0)))}, "needs one start for each axis");
  in.require(block.size() == in.rank(0), "the block must have the tensor's rank");
  for (size_t axis = 0; axis < block.size(); ++axis) {
    const Dim extent = in.dims(0)[axis];
    if (block[axis].is_static() && extent.is_static() && block[axis].value() > extent.value()) {
      in.refuse(ErrorKind::Shape, "a block of " + describe(in, block) + " does not fit");
    }
  }
}

}  // namespace

void shape(Inference& in) {
  const int64_t start = in.attrs.integer(Attr::Start);
  const int64_t end = in.attrs.integer(Attr::End);
  in.require(0 <= start && start <= end && end <= static_cast<int64_t>(in.rank(0)),
             "the axes are out of range");
  in.result(DType::Int64, {Dim(end - start)});
}

void assume(Inference& in) {
  const Dim found = in.extents(0, 1)[0];
  const Dim expected = in.extents(1, 1)[0];
  if (found.is_static() && expected.is_static() && found != expected)
    fail(ErrorKind::Shape, in.attrs.text(Attr::Reason), " [found ", found.value(), "]");
  in.result(DType::Int64, {Dim(1)});
}

void iota(Inference& in) { in.result(DType::Int64, as_dims(in, in.extents(0, 1))); }

void reshape(Inference& in) {
  const Dims wanted = in.extents(1);
  const auto refuse = [&] { in.refuse(ErrorKind::Shape, "cannot reshape to " + describe(in, wanted)); };
  Dims dims = wanted;
  Dims others;
  Dim* open = nullptr;  // the -1, else an extent that only the run knows: either is what the others leave
  size_t open_count = 0;
  for (Dim& dim : dims) {
    if (dim == Dim(-1) || dim == kUnknownDim) {
      open = &dim;
      ++open_count;
    } else {
      if (dim.factor < 0) refuse();
      others.push_back(dim);
    }
  }
  if (std::count(dims.begin(), dims.end(), Dim(-1)) > 1) refuse();

  const Dim total = in.product(in.dims(0));
  const Dim known = in.product(others);
  const bool decided = total.is_static() && known.is_static();
  if (open_count == 0 && decided && total != known) refuse();
  if (open_count == 1 && *open == Dim(-1)) {
    const std::optional<Dim> rest = in.symbols().divide(total, known);
    if (!rest && decided) refuse();
    *open = rest ? *rest : in.symbols().derived("/", total, known);
  } else if (open_count == 1 && known.is_static()) {
    *open = in.symbols().divide(total, known).value_or(kUnknownDim);
  }
  for (Dim& dim : dims) {
    if (dim == Dim(-1) || dim == kUnknownDim) dim = in.symbols().fresh();
  }
  in.result(in.dtype(0), dims);
}

void broadcast(Inference& in) {
  Dims dims = as_dims(in, in.extents(1));
  try {
    if (in.attrs.flag(Attr::Mutual)) {
      dims = in.broadcast(in.dims(0), dims);
    } else {
      in.require_broadcasts(in.dims(0), dims, "");
    }
  } catch (const Error&) {
    in.refuse(ErrorKind::Shape, "cannot broadcast to " + describe(in, dims));
  }
  in.result(in.dtype(0), dims);
}

void transpose(Inference& in) {
  const Ints& axes = in.attrs.ints(Attr::Axes);
  if (axes.size() != in.rank(0))
    in.refuse(ErrorKind::Shape, str("the permutation has ", axes.size(), " axes"));
  in.axis_mask(in.rank(0));
  Dims dims;
  for (const int64_t axis : axes) dims.push_back(in.dims(0)[axis]);
  in.result(in.dtype(0), dims);
}

void concat(Inference& in) {
  Dims dims = in.dims(0);
  const size_t joined = in.axis(dims.size());
  for (size_t i = 1; i < in.operand_count(); ++i) {
    in.require(in.rank(i) == dims.size(), "the ranks differ");
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      const Dim other = in.dims(i)[axis];
      dims[axis] =
          axis == joined ? in.sum(dims[axis], other) : in.unify(dims[axis], other, "the other axes differ");
    }
  }
  dims[joined] = in.to_dim(dims[joined]);
  in.result(in.common_dtype(0, in.operand_count()), dims);
}

void slice(Inference& in) {
  const Ints& axes = in.attrs.ints(Attr::Axes);
  in.axis_mask(in.rank(0));
  const Dims starts = in.extents(1, axes.size());
  const Dims ends = in.extents(2, axes.size());
  const Dims steps = in.extents(3, axes.size());
  Dims dims = in.dims(0);
  for (size_t i = 0; i < axes.size(); ++i)
    dims[axes[i]] = sliced(in, dims[axes[i]], starts[i], ends[i], steps[i]);
  in.result(in.dtype(0), dims);
}

void pad(Inference& in) {
  in.require(in.rank(1) == 0, "the value must have rank 0");
  Dims dims = in.dims(0);
  const Dims pads = as_dims(in, in.extents(2, 2 * dims.size()));
  for (const Dim pad : pads) in.require(pad.factor <= kMaxElements, "the padding is too large");
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    dims[axis] = in.to_dim(in.sum(dims[axis], in.sum(pads[axis], pads[dims.size() + axis])));
  }
  in.result(in.common_dtype(0, 2), dims);
}

void check_index(Inference& in) {
  require_indices(in, 0);
  in.to_dim(in.extents(1, 1)[0]);
  in.result(DType::Int64, in.dims(0));
}

void gather(Inference& in) {
  require_indices(in, 1);
  const size_t axis = in.axis(in.rank(0));
  Dims dims(in.dims(0).begin(), in.dims(0).begin() + axis);
  for (const Dim dim : in.dims(1)) dims.push_back(dim);
  for (size_t i = axis + 1; i < in.rank(0); ++i) dims.push_back(in.dims(0)[i]);
  in.result(in.dtype(0), dims);
}

void scatter(Inference& in) {
  require_indices(in, 1);
  in.require_dtype(in.dtype(0) == in.dtype(2), "the updates must have the tensor's dtype");
  const std::string& mode = in.attrs.text(Attr::Mode);
  if (mode != "set" && mode != "add" && mode != "multiply" && mode != "minimum" && mode != "maximum") {
    in.refuse(ErrorKind::Usage, "there is no mode '" + mode + "'");
  }
  in.require_dtype(mode == "set" || in.dtype(0) != DType::Bool, "bools can only be set");
  constexpr const char* kReason = "needs a vector of indices, and one row of updates for each";
  in.require(in.rank(0) >= 1 && in.rank(1) == 1 && in.rank(2) == in.rank(0), kReason);
  for (size_t axis = 0; axis < in.rank(0); ++axis)
    in.unify(in.dims(2)[axis], in.dims(axis ? 0 : 1)[axis], kReason);
  in.result(in.dtype(0), in.dims(0));
}

void dynamic_slice(Inference& in) {
  const Dims sizes = as_dims(in, in.extents(2));
  require_block(in, sizes, 1);
  in.result(in.dtype(0), sizes);
}

void update_slice(Inference& in) {
  require_block(in, in.dims(1), 2);
  in.result(in.common_dtype(0, 2), in.dims(0));
}

}  // namespace mg::infer

// Inference rules of the elementwise ops and the reductions.
#include <algorithm>

#include "ir/inference.h"

namespace mg::infer {
namespace {

Dims broadcast_all(const Inference& in) {
  Dims dims = in.dims(0);
  for (size_t i = 1; i < in.operand_count(); ++i) dims = in.broadcast(dims, in.dims(i));
  return dims;
}

DType common_numeric(const Inference& in) {
  const DType dtype = in.common_dtype(0, in.node.data_operands().size());
  in.require_dtype(dtype != DType::Bool, "needs a numeric dtype");
  return dtype;
}

Dims reduced(const Inference& in, std::span<const bool> mask) {
  Dims dims;
  for (size_t axis = 0; axis < mask.size(); ++axis) {
    if (!mask[axis]) {
      dims.push_back(in.dims(0)[axis]);
    } else if (in.attrs.flag(Attr::KeepDims)) {
      dims.push_back(1);
    }
  }
  return dims;
}

}  // namespace

void same_numeric(Inference& in) { in.result(common_numeric(in), broadcast_all(in)); }

void same_float(Inference& in) { in.result(in.common_float(), broadcast_all(in)); }

void same_bits(Inference& in) {
  in.require_dtype(!is_float(in.common_dtype(0, in.operand_count())), "needs a bool or integer dtype");
  in.result(in.dtype(0), broadcast_all(in));
}

void same_integer(Inference& in) {
  in.require_dtype(is_integer(in.common_dtype(0, 2)), "needs an integer dtype");
  in.result(in.dtype(0), broadcast_all(in));
}

void float_predicate(Inference& in) {
  in.common_float();
  in.result(DType::Bool, in.dims(0));
}

void comparison(Inference& in) {
  in.common_dtype(0, 2);
  in.result(DType::Bool, broadcast_all(in));
}

void ordering(Inference& in) {
  common_numeric(in);
  in.result(DType::Bool, broadcast_all(in));
}

void select(Inference& in) {
  in.require_dtype(in.dtype(0) == DType::Bool, "the condition must be bool");
  in.result(in.common_dtype(1, 3), broadcast_all(in));
}

void cast(Inference& in) { in.result(in.attrs.dtype(), in.dims(0)); }

void bitcast(Inference& in) {
  const DType target = in.attrs.dtype();
  if (target == DType::Bool || itemsize(target) != itemsize(common_numeric(in))) {
    in.refuse(ErrorKind::DType, str("cannot read the bits as ", target));
  }
  in.result(target, in.dims(0));
}

void reduce(Inference& in) {
  const Ints& axes = in.attrs.ints(Attr::Axes);
  in.require(!axes.empty() && std::is_sorted(axes.begin(), axes.end()),
             "the axes must be sorted and not empty");
  if (in.node.op == Op::ReduceMean) in.common_float();
  if (in.node.op == Op::ReduceSum || in.node.op == Op::ReduceProd) common_numeric(in);
  in.result(in.dtype(0), reduced(in, in.axis_mask(in.rank(0))));
}

void arg_reduce(Inference& in) {
  common_numeric(in);
  const size_t axis = in.axis(in.rank(0));
  in.require(in.dims(0)[axis] != Dim(0), "the axis is empty");
  SmallVector<bool, kMaxRank> mask(in.rank(0), false);
  mask[axis] = true;
  in.result(DType::Int64, reduced(in, mask));
}

void cumulative(Inference& in) {
  in.axis(in.rank(0));
  in.result(common_numeric(in), in.dims(0));
}

void top_k(Inference& in) {
  common_numeric(in);
  Dims dims = in.dims(0);
  Dim& extent = dims[in.axis(dims.size())];
  const Dim k = in.to_dim(in.extents(1, 1)[0]);
  if (k.is_static() && extent.is_static() && k.value() > extent.value()) {
    in.refuse(ErrorKind::Shape,
              str("k is ", k.value(), ", but the axis has only ", extent.value(), " elements"));
  }
  extent = k;
  in.result(DType::Int64, dims);
}

}  // namespace mg::infer

// Written by scripts/generate from the public C++ functions. Do not edit.
// clang-format off
#include "c_api/arguments.h"

using namespace mpsgraph::c_api;  // NOLINT(google-build-using-namespace)

mpsg_status mpsg_full(mpsg_graph* graph, const mpsg_operand* shape, size_t shape_count, mpsg_operand value,
                      mpsg_dtype dtype, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return call.graph(graph, "graph").full(call.extents(shape, shape_count, "shape"),
                                           call.operand(value, "value"), optional_dtype_from(dtype, "dtype"));
  });
}
mpsg_status mpsg_arange(mpsg_graph* graph, mpsg_operand start, mpsg_operand stop, mpsg_operand step,
                        mpsg_dtype dtype, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return call.graph(graph, "graph").arange(call.operand(start, "start"), call.operand(stop, "stop"),
                                             call.operand(step, "step"), optional_dtype_from(dtype, "dtype"));
  });
}
mpsg_status mpsg_abs(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::abs(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_acos(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::acos(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_acosh(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::acosh(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_asin(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::asin(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_asinh(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::asinh(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_atan(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::atan(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_atanh(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::atanh(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_bitwise_invert(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::bitwise_invert(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_ceil(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::ceil(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_cos(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::cos(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_cosh(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::cosh(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_erf(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::erf(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_exp(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::exp(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_expm1(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::expm1(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_floor(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::floor(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_isfinite(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::isfinite(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_isinf(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::isinf(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_isnan(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::isnan(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_log(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::log(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_log10(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::log10(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_log1p(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::log1p(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_log2(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::log2(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_logical_not(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::logical_not(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_negative(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::negative(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_positive(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::positive(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_reciprocal(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::reciprocal(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_round(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::round(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_sign(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::sign(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_signbit(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::signbit(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_sin(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::sin(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_sinh(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::sinh(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_sqrt(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::sqrt(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_square(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::square(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_tan(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::tan(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_tanh(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::tanh(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_trunc(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::trunc(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_add(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::add(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_atan2(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::atan2(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_bitwise_and(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::bitwise_and(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_bitwise_left_shift(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::bitwise_left_shift(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_bitwise_or(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::bitwise_or(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_bitwise_right_shift(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::bitwise_right_shift(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_bitwise_xor(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::bitwise_xor(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_copysign(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::copysign(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_divide(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::divide(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_equal(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::equal(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_floor_divide(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::floor_divide(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_greater(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::greater(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_greater_equal(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::greater_equal(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_hypot(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::hypot(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_less(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::less(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_less_equal(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::less_equal(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_logaddexp(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::logaddexp(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_logical_and(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::logical_and(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_logical_or(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::logical_or(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_logical_xor(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::logical_xor(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_maximum(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::maximum(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_minimum(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::minimum(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_multiply(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::multiply(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_nextafter(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nextafter(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_not_equal(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::not_equal(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_pow(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::pow(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_remainder(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::remainder(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_subtract(mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::subtract(call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_where(const mpsg_tensor* condition, mpsg_operand a, mpsg_operand b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::where(call.tensor(condition, "condition"), call.operand(a, "a"), call.operand(b, "b"));
  });
}
mpsg_status mpsg_clip(const mpsg_tensor* x, mpsg_operand low, mpsg_operand high, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::clip(call.tensor(x, "x"), call.optional_operand(low, "low"),
                          call.optional_operand(high, "high"));
  });
}
mpsg_status mpsg_astype(const mpsg_tensor* x, mpsg_dtype dtype, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::astype(call.tensor(x, "x"), dtype_from(dtype, "dtype"));
  });
}
mpsg_status mpsg_linspace(mpsg_graph* graph, mpsg_operand start, mpsg_operand stop, mpsg_operand count,
                          mpsg_dtype dtype, bool endpoint, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::linspace(call.graph(graph, "graph"), call.operand(start, "start"),
                              call.operand(stop, "stop"), call.extent(count, "count"),
                              dtype_from(dtype, "dtype"), endpoint);
  });
}
mpsg_status mpsg_full_like(const mpsg_tensor* x, mpsg_operand value, mpsg_dtype dtype, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::full_like(call.tensor(x, "x"), call.operand(value, "value"),
                               optional_dtype_from(dtype, "dtype"));
  });
}
mpsg_status mpsg_eye(mpsg_graph* graph, mpsg_operand rows, mpsg_operand columns, mpsg_operand diagonal,
                     mpsg_dtype dtype, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::eye(call.graph(graph, "graph"), call.extent(rows, "rows"),
                         call.extent(columns, "columns"), call.extent(diagonal, "diagonal"),
                         dtype_from(dtype, "dtype"));
  });
}
mpsg_status mpsg_tril(const mpsg_tensor* x, mpsg_operand diagonal, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::tril(call.tensor(x, "x"), call.extent(diagonal, "diagonal"));
  });
}
mpsg_status mpsg_triu(const mpsg_tensor* x, mpsg_operand diagonal, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::triu(call.tensor(x, "x"), call.extent(diagonal, "diagonal"));
  });
}
mpsg_status mpsg_shape(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::shape(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_reshape(const mpsg_tensor* x, const mpsg_operand* shape, size_t shape_count,
                         mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::reshape(call.tensor(x, "x"), call.extents(shape, shape_count, "shape"));
  });
}
mpsg_status mpsg_expand_dims(const mpsg_tensor* x, const int64_t* axes, size_t axes_count,
                             mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::expand_dims(call.tensor(x, "x"), ints_of(axes, axes_count, "axes"));
  });
}
mpsg_status mpsg_squeeze(const mpsg_tensor* x, const int64_t* axes, size_t axes_count, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::squeeze(call.tensor(x, "x"), ints_of(axes, axes_count, "axes"));
  });
}
mpsg_status mpsg_broadcast_to(const mpsg_tensor* x, const mpsg_operand* shape, size_t shape_count,
                              mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::broadcast_to(call.tensor(x, "x"), call.extents(shape, shape_count, "shape"));
  });
}
mpsg_status mpsg_broadcast_arrays(mpsg_tensor* const* tensors, size_t tensors_count, mpsg_tensors* result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::broadcast_arrays(call.tensors(tensors, tensors_count, "tensors"));
  });
}
mpsg_status mpsg_permute_dims(const mpsg_tensor* x, const int64_t* axes, size_t axes_count,
                              mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::permute_dims(call.tensor(x, "x"), ints_of(axes, axes_count, "axes"));
  });
}
mpsg_status mpsg_moveaxis(const mpsg_tensor* x, const int64_t* source, size_t source_count,
                          const int64_t* destination, size_t destination_count, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::moveaxis(call.tensor(x, "x"), ints_of(source, source_count, "source"),
                              ints_of(destination, destination_count, "destination"));
  });
}
mpsg_status mpsg_matrix_transpose(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::matrix_transpose(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_stack(mpsg_tensor* const* operands, size_t operands_count, int64_t axis,
                       mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::stack(call.tensors(operands, operands_count, "operands"), axis);
  });
}
mpsg_status mpsg_unstack(const mpsg_tensor* x, int64_t axis, mpsg_tensors* result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::unstack(call.tensor(x, "x"), axis);
  });
}
mpsg_status mpsg_flip(const mpsg_tensor* x, const int64_t* axes, size_t axes_count, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::flip(call.tensor(x, "x"), ints_of(axes, axes_count, "axes"));
  });
}
mpsg_status mpsg_roll(const mpsg_tensor* x, const mpsg_operand* shifts, size_t shifts_count,
                      const int64_t* axes, size_t axes_count, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::roll(call.tensor(x, "x"), call.extents(shifts, shifts_count, "shifts"),
                          ints_of(axes, axes_count, "axes"));
  });
}
mpsg_status mpsg_tile(const mpsg_tensor* x, const mpsg_operand* repetitions, size_t repetitions_count,
                      mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::tile(call.tensor(x, "x"), call.extents(repetitions, repetitions_count, "repetitions"));
  });
}
mpsg_status mpsg_repeat(const mpsg_tensor* x, mpsg_operand repeats, mpsg_operand axis, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::repeat(call.tensor(x, "x"), call.operand(repeats, "repeats"),
                            optional_int_from(axis, "axis"));
  });
}
mpsg_status mpsg_pad(const mpsg_tensor* x, const mpsg_operand* before, size_t before_count,
                     const mpsg_operand* after, size_t after_count, const char* mode, mpsg_operand value,
                     mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::pad(call.tensor(x, "x"), call.extents(before, before_count, "before"),
                         call.extents(after, after_count, "after"), text_of(mode, "mode"),
                         call.operand(value, "value"));
  });
}
mpsg_status mpsg_take(const mpsg_tensor* x, const mpsg_tensor* indices, mpsg_operand axis,
                      mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::take(call.tensor(x, "x"), call.tensor(indices, "indices"),
                          optional_int_from(axis, "axis"));
  });
}
mpsg_status mpsg_take_along_axis(const mpsg_tensor* x, const mpsg_tensor* indices, int64_t axis,
                                 mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::take_along_axis(call.tensor(x, "x"), call.tensor(indices, "indices"), axis);
  });
}
mpsg_status mpsg_gather_nd(const mpsg_tensor* x, const mpsg_tensor* indices, int64_t batch_dims,
                           mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::gather_nd(call.tensor(x, "x"), call.tensor(indices, "indices"), batch_dims);
  });
}
mpsg_status mpsg_scatter_nd(const mpsg_tensor* x, const mpsg_tensor* indices, mpsg_operand updates,
                            const char* reduction, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::scatter_nd(call.tensor(x, "x"), call.tensor(indices, "indices"),
                                call.operand(updates, "updates"), text_of(reduction, "reduction"));
  });
}
mpsg_status mpsg_dynamic_slice(const mpsg_tensor* x, const mpsg_operand* starts, size_t starts_count,
                               const mpsg_operand* sizes, size_t sizes_count, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::dynamic_slice(call.tensor(x, "x"), call.extents(starts, starts_count, "starts"),
                                   call.extents(sizes, sizes_count, "sizes"));
  });
}
mpsg_status mpsg_update_slice(const mpsg_tensor* x, mpsg_operand update, const mpsg_operand* starts,
                              size_t starts_count, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::update_slice(call.tensor(x, "x"), call.operand(update, "update"),
                                  call.extents(starts, starts_count, "starts"));
  });
}
mpsg_status mpsg_mean(const mpsg_tensor* x, const int64_t* axes, size_t axes_count, bool keepdims,
                      mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::mean(call.tensor(x, "x"), ints_of(axes, axes_count, "axes"), keepdims);
  });
}
mpsg_status mpsg_min(const mpsg_tensor* x, const int64_t* axes, size_t axes_count, bool keepdims,
                     mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::min(call.tensor(x, "x"), ints_of(axes, axes_count, "axes"), keepdims);
  });
}
mpsg_status mpsg_max(const mpsg_tensor* x, const int64_t* axes, size_t axes_count, bool keepdims,
                     mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::max(call.tensor(x, "x"), ints_of(axes, axes_count, "axes"), keepdims);
  });
}
mpsg_status mpsg_all(const mpsg_tensor* x, const int64_t* axes, size_t axes_count, bool keepdims,
                     mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::all(call.tensor(x, "x"), ints_of(axes, axes_count, "axes"), keepdims);
  });
}
mpsg_status mpsg_any(const mpsg_tensor* x, const int64_t* axes, size_t axes_count, bool keepdims,
                     mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::any(call.tensor(x, "x"), ints_of(axes, axes_count, "axes"), keepdims);
  });
}
mpsg_status mpsg_count_nonzero(const mpsg_tensor* x, const int64_t* axes, size_t axes_count, bool keepdims,
                               mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::count_nonzero(call.tensor(x, "x"), ints_of(axes, axes_count, "axes"), keepdims);
  });
}
mpsg_status mpsg_variance(const mpsg_tensor* x, const int64_t* axes, size_t axes_count, bool keepdims,
                          double correction, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::variance(call.tensor(x, "x"), ints_of(axes, axes_count, "axes"), keepdims, correction);
  });
}
mpsg_status mpsg_standard_deviation(const mpsg_tensor* x, const int64_t* axes, size_t axes_count,
                                    bool keepdims, double correction, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::standard_deviation(call.tensor(x, "x"), ints_of(axes, axes_count, "axes"), keepdims,
                                        correction);
  });
}
mpsg_status mpsg_argmin(const mpsg_tensor* x, mpsg_operand axis, bool keepdims, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::argmin(call.tensor(x, "x"), optional_int_from(axis, "axis"), keepdims);
  });
}
mpsg_status mpsg_argmax(const mpsg_tensor* x, mpsg_operand axis, bool keepdims, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::argmax(call.tensor(x, "x"), optional_int_from(axis, "axis"), keepdims);
  });
}
mpsg_status mpsg_diff(const mpsg_tensor* x, int64_t axis, int64_t order, mpsg_operand prepend,
                      mpsg_operand append, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::diff(call.tensor(x, "x"), axis, order, call.optional_operand(prepend, "prepend"),
                          call.optional_operand(append, "append"));
  });
}
mpsg_status mpsg_top_k(const mpsg_tensor* x, mpsg_operand k, int64_t axis, bool largest,
                       mpsg_tensors* result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::top_k(call.tensor(x, "x"), call.extent(k, "k"), axis, largest);
  });
}
mpsg_status mpsg_argsort(const mpsg_tensor* x, int64_t axis, bool descending, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::argsort(call.tensor(x, "x"), axis, descending);
  });
}
mpsg_status mpsg_sort(const mpsg_tensor* x, int64_t axis, bool descending, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::sort(call.tensor(x, "x"), axis, descending);
  });
}
mpsg_status mpsg_nonzero(const mpsg_tensor* x, mpsg_tensors* result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nonzero(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_searchsorted(mpsg_operand sorted, mpsg_operand values, bool right, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::searchsorted(call.operand(sorted, "sorted"), call.operand(values, "values"), right);
  });
}
mpsg_status mpsg_unique_all(const mpsg_tensor* x, mpsg_tensors* result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::unique_all(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_isin(mpsg_operand values, mpsg_operand members, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::isin(call.operand(values, "values"), call.operand(members, "members"));
  });
}
mpsg_status mpsg_vecdot(mpsg_operand a, mpsg_operand b, int64_t axis, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::vecdot(call.operand(a, "a"), call.operand(b, "b"), axis);
  });
}
mpsg_status mpsg_einsum(const char* equation, mpsg_tensor* const* operands, size_t operands_count,
                        mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::einsum(text_of(equation, "equation"),
                            call.tensors(operands, operands_count, "operands"));
  });
}
mpsg_status mpsg_concat(mpsg_tensor* const* tensors, size_t tensors_count, int64_t axis,
                        mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::concat(call.tensors(tensors, tensors_count, "tensors"), axis);
  });
}
mpsg_status mpsg_slice(const mpsg_tensor* x, int64_t axis, mpsg_operand start, mpsg_operand stop,
                       mpsg_operand step, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::slice(call.tensor(x, "x"), axis, call.extent(start, "start"), call.extent(stop, "stop"),
                           call.extent(step, "step"));
  });
}
mpsg_status mpsg_sum(const mpsg_tensor* x, const int64_t* axes, size_t axes_count, bool keepdims,
                     mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::sum(call.tensor(x, "x"), ints_of(axes, axes_count, "axes"), keepdims);
  });
}
mpsg_status mpsg_prod(const mpsg_tensor* x, const int64_t* axes, size_t axes_count, bool keepdims,
                      mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::prod(call.tensor(x, "x"), ints_of(axes, axes_count, "axes"), keepdims);
  });
}
mpsg_status mpsg_cumulative_sum(const mpsg_tensor* x, mpsg_operand axis, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::cumulative_sum(call.tensor(x, "x"), optional_int_from(axis, "axis"));
  });
}
mpsg_status mpsg_cumulative_prod(const mpsg_tensor* x, mpsg_operand axis, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::cumulative_prod(call.tensor(x, "x"), optional_int_from(axis, "axis"));
  });
}
mpsg_status mpsg_matmul(const mpsg_tensor* a, const mpsg_tensor* b, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::matmul(call.tensor(a, "a"), call.tensor(b, "b"));
  });
}
mpsg_status mpsg_tensordot(const mpsg_tensor* a, const mpsg_tensor* b, const int64_t* a_axes,
                           size_t a_axes_count, const int64_t* b_axes, size_t b_axes_count,
                           mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::tensordot(call.tensor(a, "a"), call.tensor(b, "b"),
                               ints_of(a_axes, a_axes_count, "a_axes"),
                               ints_of(b_axes, b_axes_count, "b_axes"));
  });
}
mpsg_status mpsg_extent(const mpsg_tensor* x, int64_t axis, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::extent(call.tensor(x, "x"), axis);
  });
}
mpsg_status mpsg_nn_relu(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::relu(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_nn_leaky_relu(const mpsg_tensor* x, double slope, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::leaky_relu(call.tensor(x, "x"), slope);
  });
}
mpsg_status mpsg_nn_elu(const mpsg_tensor* x, double alpha, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::elu(call.tensor(x, "x"), alpha);
  });
}
mpsg_status mpsg_nn_gelu(const mpsg_tensor* x, bool approximate, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::gelu(call.tensor(x, "x"), approximate);
  });
}
mpsg_status mpsg_nn_silu(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::silu(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_nn_softplus(const mpsg_tensor* x, double beta, double threshold, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::softplus(call.tensor(x, "x"), beta, threshold);
  });
}
mpsg_status mpsg_nn_mish(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::mish(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_nn_hardsigmoid(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::hardsigmoid(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_nn_hardswish(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::hardswish(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_nn_softmax(const mpsg_tensor* x, int64_t axis, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::softmax(call.tensor(x, "x"), axis);
  });
}
mpsg_status mpsg_nn_log_softmax(const mpsg_tensor* x, int64_t axis, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::log_softmax(call.tensor(x, "x"), axis);
  });
}
mpsg_status mpsg_nn_embedding(const mpsg_tensor* indices, const mpsg_tensor* weight, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::embedding(call.tensor(indices, "indices"), call.tensor(weight, "weight"));
  });
}
mpsg_status mpsg_nn_dequantize(const mpsg_tensor* data, const char* format, const mpsg_tensor* scales,
                               const mpsg_tensor* zero_points, const mpsg_tensor* biases,
                               mpsg_operand block_size, mpsg_dtype dtype, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::dequantize(call.tensor(data, "data"), text_of(format, "format"),
                                    call.optional_tensor(scales, "scales"),
                                    call.optional_tensor(zero_points, "zero_points"),
                                    call.optional_tensor(biases, "biases"),
                                    optional_int_from(block_size, "block_size"), dtype_from(dtype, "dtype"));
  });
}
mpsg_status mpsg_nn_layer_norm(const mpsg_tensor* x, int64_t axis_count, const mpsg_tensor* weight,
                               const mpsg_tensor* bias, double epsilon, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::layer_norm(call.tensor(x, "x"), axis_count, call.optional_tensor(weight, "weight"),
                                    call.optional_tensor(bias, "bias"), epsilon);
  });
}
mpsg_status mpsg_nn_rms_norm(const mpsg_tensor* x, int64_t axis_count, const mpsg_tensor* weight,
                             double epsilon, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::rms_norm(call.tensor(x, "x"), axis_count, call.optional_tensor(weight, "weight"),
                                  epsilon);
  });
}
mpsg_status mpsg_nn_group_norm(const mpsg_tensor* x, int64_t groups, const mpsg_tensor* weight,
                               const mpsg_tensor* bias, double epsilon, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::group_norm(call.tensor(x, "x"), groups, call.optional_tensor(weight, "weight"),
                                    call.optional_tensor(bias, "bias"), epsilon);
  });
}
mpsg_status mpsg_nn_batch_norm(const mpsg_tensor* x, const mpsg_tensor* mean, const mpsg_tensor* variance,
                               const mpsg_tensor* weight, const mpsg_tensor* bias, double epsilon,
                               mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::batch_norm(call.tensor(x, "x"), call.optional_tensor(mean, "mean"),
                                    call.optional_tensor(variance, "variance"),
                                    call.optional_tensor(weight, "weight"),
                                    call.optional_tensor(bias, "bias"), epsilon);
  });
}
mpsg_status mpsg_nn_cached_attention(const mpsg_tensor* query, const mpsg_tensor* keys,
                                     const mpsg_tensor* values, const mpsg_tensor* ends,
                                     const mpsg_tensor* starts, const mpsg_tensor* pages,
                                     const mpsg_tensor* mask, const mpsg_tensor* sinks, mpsg_operand scale,
                                     double softcap, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::cached_attention(call.tensor(query, "query"), call.tensor(keys, "keys"),
                                          call.tensor(values, "values"), call.tensor(ends, "ends"),
                                          call.optional_tensor(starts, "starts"),
                                          call.optional_tensor(pages, "pages"),
                                          call.optional_tensor(mask, "mask"),
                                          call.optional_tensor(sinks, "sinks"),
                                          optional_real_from(scale, "scale"), softcap);
  });
}
mpsg_status mpsg_nn_sigmoid(const mpsg_tensor* x, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::sigmoid(call.tensor(x, "x"));
  });
}
mpsg_status mpsg_nn_linear(const mpsg_tensor* x, const mpsg_tensor* weight, const mpsg_tensor* bias,
                           mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::linear(call.tensor(x, "x"), call.tensor(weight, "weight"),
                                call.optional_tensor(bias, "bias"));
  });
}
mpsg_status mpsg_nn_scaled_dot_product_attention(const mpsg_tensor* query, const mpsg_tensor* key,
                                                 const mpsg_tensor* value, const mpsg_tensor* mask,
                                                 bool is_causal, mpsg_operand scale, bool enable_gqa,
                                                 mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::scaled_dot_product_attention(call.tensor(query, "query"), call.tensor(key, "key"),
                                                      call.tensor(value, "value"),
                                                      call.optional_tensor(mask, "mask"), is_causal,
                                                      optional_real_from(scale, "scale"), enable_gqa);
  });
}
mpsg_status mpsg_nn_conv(const mpsg_tensor* x, const mpsg_tensor* weight, const mpsg_tensor* bias,
                         const int64_t* strides, size_t strides_count, const int64_t* padding,
                         size_t padding_count, const int64_t* dilations, size_t dilations_count,
                         int64_t groups, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::conv(call.tensor(x, "x"), call.tensor(weight, "weight"),
                              call.optional_tensor(bias, "bias"), {ints_of(strides, strides_count, "strides"),
                              ints_of(padding, padding_count, "padding"),
                              ints_of(dilations, dilations_count, "dilations")}, groups);
  });
}
mpsg_status mpsg_nn_conv_transpose(const mpsg_tensor* x, const mpsg_tensor* weight, const mpsg_tensor* bias,
                                   const int64_t* strides, size_t strides_count, const int64_t* padding,
                                   size_t padding_count, const int64_t* dilations, size_t dilations_count,
                                   const int64_t* output_padding, size_t output_padding_count, int64_t groups,
                                   mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::conv_transpose(call.tensor(x, "x"), call.tensor(weight, "weight"),
                                        call.optional_tensor(bias, "bias"),
                                        {ints_of(strides, strides_count, "strides"),
                                        ints_of(padding, padding_count, "padding"),
                                        ints_of(dilations, dilations_count, "dilations")},
                                        ints_of(output_padding, output_padding_count, "output_padding"),
                                        groups);
  });
}
mpsg_status mpsg_nn_max_pool(const mpsg_tensor* x, const int64_t* size, size_t size_count,
                             const int64_t* strides, size_t strides_count, const int64_t* padding,
                             size_t padding_count, const int64_t* dilations, size_t dilations_count,
                             bool ceil_mode, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::max_pool(call.tensor(x, "x"), ints_of(size, size_count, "size"),
                                  {ints_of(strides, strides_count, "strides"),
                                  ints_of(padding, padding_count, "padding"),
                                  ints_of(dilations, dilations_count, "dilations"), ceil_mode});
  });
}
mpsg_status mpsg_nn_max_pool_indices(const mpsg_tensor* x, const int64_t* size, size_t size_count,
                                     const int64_t* strides, size_t strides_count, const int64_t* padding,
                                     size_t padding_count, const int64_t* dilations, size_t dilations_count,
                                     bool ceil_mode, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::max_pool_indices(call.tensor(x, "x"), ints_of(size, size_count, "size"),
                                          {ints_of(strides, strides_count, "strides"),
                                          ints_of(padding, padding_count, "padding"),
                                          ints_of(dilations, dilations_count, "dilations"), ceil_mode});
  });
}
mpsg_status mpsg_nn_avg_pool(const mpsg_tensor* x, const int64_t* size, size_t size_count,
                             const int64_t* strides, size_t strides_count, const int64_t* padding,
                             size_t padding_count, const int64_t* dilations, size_t dilations_count,
                             bool ceil_mode, bool count_include_pad, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::avg_pool(call.tensor(x, "x"), ints_of(size, size_count, "size"),
                                  {ints_of(strides, strides_count, "strides"),
                                  ints_of(padding, padding_count, "padding"),
                                  ints_of(dilations, dilations_count, "dilations"), ceil_mode},
                                  count_include_pad);
  });
}
mpsg_status mpsg_nn_interpolate(const mpsg_tensor* x, const mpsg_operand* size, size_t size_count,
                                const char* mode, bool align_corners, mpsg_tensor** result) {
  return build(__func__, result, [&](GraphArguments& call) {
    return mpsgraph::nn::interpolate(call.tensor(x, "x"), call.extents(size, size_count, "size"),
                                     text_of(mode, "mode"), align_corners);
  });
}

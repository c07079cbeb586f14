// The builder functions, reached by name. One adapter per signature compiles far faster than a `def` for
// each.
#include <unordered_map>
#include <utility>

#include "bindings/graph_arguments.h"

namespace mg::bindings {
namespace {

using ops::Tensors;

struct Builder {
  void (*function)();
  Tensors (*invoke)(void (*function)(), const Arguments& arguments, PyObject** values);
  size_t arity;
  bool returns_list;
};

// A `Graph&` comes first, and Python passes None in its place.
template <class Parameter>
decltype(auto) convert(const Arguments& arguments, PyObject* value) {
  if constexpr (std::is_same_v<Parameter, Graph&>) {
    return arguments.graph();
  } else {
    return arguments.get<std::remove_cvref_t<Parameter>>(value);
  }
}

template <class Result, class... Parameters, size_t... I>
Builder make_builder(Result (*function)(Parameters...), std::index_sequence<I...> /*positions*/) {
  const auto invoke = [](void (*erased)(), const Arguments& arguments, PyObject** values) {
    return Tensors{
        reinterpret_cast<decltype(function)>(erased)(convert<Parameters>(arguments, values[I])...)};
  };
  return {reinterpret_cast<void (*)()>(function), invoke, sizeof...(I), std::is_same_v<Result, Tensors>};
}

template <class Result, class... Parameters>
Builder make_builder(Result (*function)(Parameters...)) {
  return make_builder(function, std::index_sequence_for<Parameters...>{});
}

// clang-format off
#define MG_OTHER_FUNCTIONS(X)                                                                                 \
  X(all) X(any) X(arange) X(argmax) X(argmin) X(argsort) X(astype) X(attention) X(avg_pool) X(batch_norm)     \
  X(bitcast) X(broadcast_arrays) X(broadcast_to) X(clip) X(concat) X(conv) X(conv_transpose) X(count_nonzero) \
  X(cumulative_prod) X(cumulative_sum) X(diff) X(dynamic_slice) X(einsum) X(elu) X(embedding) X(expand)       \
  X(expand_dims) X(eye) X(flip) X(full) X(full_like) X(gather_elements) X(gather_nd) X(gelu) X(group_norm)    \
  X(hardsigmoid) X(hardswish) X(interpolate) X(isin) X(layer_norm) X(leaky_relu) X(linear) X(linspace)        \
  X(log_softmax) X(matmul) X(matrix_transpose) X(max) X(max_pool) X(max_pool_indices) X(mean) X(min) X(mish)  \
  X(moveaxis) X(nonzero) X(pad) X(pad_or_crop) X(permute_dims) X(prod) X(random_normal) X(random_uniform)     \
  X(relu) X(repeat) X(reshape) X(rms_norm) X(roll) X(scatter_elements) X(scatter_nd) X(searchsorted) X(shape) \
  X(silu) X(slice) X(softmax) X(softplus) X(sort) X(squeeze) X(stack) X(standard_deviation) X(subscript)      \
  X(sum) X(take) X(take_along_axis) X(tensordot) X(tile) X(top_k) X(tril) X(triu) X(unique_all) X(unstack)    \
  X(update_slice) X(variance) X(vecdot) X(vector_norm) X(where)
// clang-format on

const Builder& find_builder(std::string_view name) {
#define MG_ENTRY(function, ...) {#function, make_builder(&ops::function)},
  static const std::unordered_map<std::string_view, Builder> kBuilders{MG_FLOAT_FUNCTIONS(
      MG_ENTRY) MG_UNARY_FUNCTIONS(MG_ENTRY) MG_BINARY_FUNCTIONS(MG_ENTRY) MG_OTHER_FUNCTIONS(MG_ENTRY)};
#undef MG_ENTRY
  return kBuilders.at(name);
}

}  // namespace

py::object call_builder(const Arguments& arguments, std::string_view name, std::string_view shown_name,
                        const py::tuple& values) {
  const Builder& builder = find_builder(name);
  if (values.size() != builder.arity) fail(ErrorKind::Usage, name, " takes ", builder.arity, " arguments");
  Tensors results;
  ops::build_as(arguments.graph(), shown_name, [&] {
    results = builder.invoke(builder.function, arguments, PySequence_Fast_ITEMS(values.ptr()));
  });
  return builder.returns_list ? ids_to_python(results) : py::int_(results[0].id);
}

}  // namespace mg::bindings

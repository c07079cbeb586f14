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

const Builder& find_builder(std::string_view name) {
  static const std::unordered_map<std::string_view, Builder> kBuilders{
#define MG_FUNCTION(function) {#function, make_builder(&ops::function)},
#include "bindings/functions.def"
#undef MG_FUNCTION
  };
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

#include "base/error.h"
#include "bindings/python_host.h"

namespace mg::bindings {
namespace {

// Closes two ways in which any pybind11 class can end the process.
void guard_classes(const py::module_& module) {
  for (const auto& [name, member] : py::dict(module.attr("__dict__"))) {
    if (!PyType_Check(member.ptr())) continue;
    py::detail::type_info* info = py::detail::get_type_info(reinterpret_cast<PyTypeObject*>(member.ptr()));
    if (!info) continue;
    // An instance that only `__new__` has made would be given raw memory from here, and used as it is.
    info->operator_new = [](size_t) -> void* {
      fail(ErrorKind::DType, "this object has not been initialised: call its class to make one");
    };
    // Pickle's oldest protocols would instantiate pybind11's base class, which aborts.
    if (member.attr("__dict__").contains("__reduce__")) continue;
    member.attr("__reduce__") =
        py::cpp_function([](py::handle self) { fail(ErrorKind::DType, "cannot pickle a ", type_name(self)); },
                         py::is_method(member));
  }
}

}  // namespace
}  // namespace mg::bindings

PYBIND11_MODULE(_core, module) {
  module.doc() = "The native core of mpsgraph. Private: use the names in `mpsgraph`.";
  using namespace mg::bindings;
  bind_errors(module);
  bind_dtypes(module);
  bind_devices(module);
  bind_buffer(module);
  bind_tensor_data(module);
  bind_tensor_factories(module);
  bind_commands(module);
  bind_graph(module);
  bind_formats(module);
  bind_executable(module);
  bind_metal(module);
  bind_sentences(module);
  guard_classes(module);
}

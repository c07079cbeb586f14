// Checks a C call's arguments and gives their C++ forms, and turns its exceptions into a status.
#pragma once

#include "c_api/handles.h"

namespace mpsgraph::c_api {

// Keeps the message of the exception being handled, for `mpsg_last_error`.
mpsg_status status_of_exception(const char* function) noexcept;

template <class Work>
mpsg_status attempt(const char* function, const Work& work) noexcept {
  try {
    work();
    return MPSG_OK;
  } catch (...) {
    return status_of_exception(function);
  }
}

[[noreturn]] void refuse(const char* argument, const std::string& problem);

template <class T>
T& required(T* pointer, const char* argument) {
  if (!pointer) refuse(argument, "is null");
  return *pointer;
}

// A call with one result, whose place is checked before any work is done.
template <class Result, class Work>
mpsg_status produce(const char* function, Result* result, const Work& work) noexcept {
  return attempt(function, [&] {
    if (!result) throw Error(Error::Kind::Usage, "the place for the result is null");
    *result = work();
  });
}

void check_list(const void* items, size_t count, const char* argument);

template <class T>
std::span<T> list_of(T* items, size_t count, const char* argument) {
  check_list(static_cast<const void*>(items), count, argument);
  return {items, count};
}

// Sets a pointer and a count.
template <class T>
void give_list(const std::vector<T>& list, const T** items, size_t* count) {
  if (!items || !count) throw Error(Error::Kind::Usage, "the place for the result is null");
  *items = list.data();
  *count = list.size();
}

std::string text_of(const char* text, const char* argument);
inline std::string text_or_empty(const char* text) { return text ? text : ""; }
Ints ints_of(const int64_t* items, size_t count, const char* argument);
DType dtype_from(mpsg_dtype dtype, const char* argument);
std::optional<DType> optional_dtype_from(mpsg_dtype dtype, const char* argument);
std::optional<int64_t> optional_int_from(mpsg_operand operand, const char* argument);
std::optional<double> optional_real_from(mpsg_operand operand, const char* argument);

// The graph and the tensors of one call that adds to a graph. It learns from them where the results belong.
class GraphArguments {
 public:
  Graph graph(const mpsg_graph* handle, const char* argument);
  Tensor tensor(const mpsg_tensor* handle, const char* argument);
  Tensor optional_tensor(const mpsg_tensor* handle, const char* argument);
  Tensors tensors(mpsg_tensor* const* handles, size_t count, const char* argument);
  Operand operand(mpsg_operand given, const char* argument);
  std::optional<Operand> optional_operand(mpsg_operand given, const char* argument);
  Extent extent(mpsg_operand given, const char* argument);
  Extents extents(const mpsg_operand* given, size_t count, const char* argument);

  GraphObject& owner() const;

 private:
  std::shared_ptr<GraphObject> owner_;
};

mpsg_status build(const char* function, mpsg_tensor** result,
                  const std::function<Tensor(GraphArguments&)>& add) noexcept;
mpsg_status build(const char* function, mpsg_tensors* results,
                  const std::function<Tensors(GraphArguments&)>& add) noexcept;

}  // namespace mpsgraph::c_api

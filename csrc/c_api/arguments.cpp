#include "c_api/arguments.h"

#include "base/error.h"

namespace mpsgraph::c_api {
namespace {

// A larger count is a mistake, such as a negative number, and reading that far would crash.
constexpr size_t kLongestList = size_t{1} << 24;

static_assert(static_cast<int>(Error::Kind::Device) + MPSG_USAGE_ERROR == MPSG_DEVICE_ERROR);
static_assert(static_cast<int>(DType::Float64) + MPSG_BOOL == MPSG_FLOAT64);

thread_local std::string last_message;
// Apart from the message, so that failing to store one still leaves something to say.
thread_local const char* last_error = "";

mpsg_status record(mpsg_status status, const char* function, const char* message) noexcept {
  try {
    last_message = mg::str(function, ": ", message);
    last_error = last_message.c_str();
  } catch (...) {
    last_error = "out of host memory";
  }
  return status;
}

}  // namespace

mpsg_status status_of_exception(const char* function) noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return record(static_cast<mpsg_status>(error.kind()) + MPSG_USAGE_ERROR, function, error.what());
  } catch (const std::bad_alloc&) {
    return record(MPSG_OUT_OF_MEMORY_ERROR, function, "out of host memory");
  } catch (const std::exception& error) {
    return record(MPSG_USAGE_ERROR, function, error.what());
  } catch (...) {
    return record(MPSG_USAGE_ERROR, function, "an exception of an unknown type was thrown");
  }
}

void refuse(const char* argument, const std::string& problem) {
  throw Error(Error::Kind::Usage, mg::str("`", argument, "` ", problem));
}

void check_list(const void* items, size_t count, const char* argument) {
  if (count > kLongestList) refuse(argument, mg::str("has ", count, " items; the limit is ", kLongestList));
  if (!items && count > 0) refuse(argument, mg::str("is null, but its count is ", count));
}

std::string text_of(const char* text, const char* argument) { return &required(text, argument); }

Ints ints_of(const int64_t* items, size_t count, const char* argument) {
  const std::span<const int64_t> list = list_of(items, count, argument);
  return {list.begin(), list.end()};
}

DType dtype_from(mpsg_dtype dtype, const char* argument) {
  if (dtype < MPSG_BOOL || dtype > MPSG_FLOAT64) {
    throw Error(Error::Kind::DType, mg::str("`", argument, "` is ", dtype, ", which is not a dtype"));
  }
  return static_cast<DType>(dtype - MPSG_BOOL);
}

std::optional<DType> optional_dtype_from(mpsg_dtype dtype, const char* argument) {
  return dtype == MPSG_NO_DTYPE ? std::nullopt : std::optional(dtype_from(dtype, argument));
}

std::optional<int64_t> optional_int_from(mpsg_operand operand, const char* argument) {
  if (operand.kind == MPSG_OPERAND_NONE) return std::nullopt;
  if (operand.kind != MPSG_OPERAND_INT) refuse(argument, "must come from mpsg_int or mpsg_none");
  return operand.integer;
}

std::optional<double> optional_real_from(mpsg_operand operand, const char* argument) {
  if (operand.kind == MPSG_OPERAND_NONE) return std::nullopt;
  if (operand.kind == MPSG_OPERAND_INT) return static_cast<double>(operand.integer);
  if (operand.kind != MPSG_OPERAND_REAL) refuse(argument, "must come from mpsg_real, mpsg_int or mpsg_none");
  return operand.real;
}

Graph GraphArguments::graph(const mpsg_graph* handle, const char* argument) {
  owner_ = object_of<GraphObject>(handle, argument);
  return owner_->value;
}

Tensor GraphArguments::tensor(const mpsg_tensor* handle, const char* argument) {
  const auto object = object_of<TensorObject>(handle, argument);
  if (!owner_) owner_ = object->graph.lock();
  return object->value;
}

Tensor GraphArguments::optional_tensor(const mpsg_tensor* handle, const char* argument) {
  return handle ? tensor(handle, argument) : Tensor();
}

Tensors GraphArguments::tensors(mpsg_tensor* const* handles, size_t count, const char* argument) {
  Tensors list;
  for (const mpsg_tensor* handle : list_of(handles, count, argument)) {
    list.push_back(tensor(handle, mg::str(argument, '[', list.size(), ']').c_str()));
  }
  return list;
}

Operand GraphArguments::operand(mpsg_operand given, const char* argument) {
  switch (given.kind) {
    case MPSG_OPERAND_TENSOR:
      return tensor(given.tensor, argument);
    case MPSG_OPERAND_REAL:
      return given.real;
    case MPSG_OPERAND_INT:
      return given.integer;
    case MPSG_OPERAND_BOOL:
      return given.integer != 0;
    default:
      refuse(argument, "must come from mpsg_of, mpsg_real, mpsg_int or mpsg_bool");
  }
}

std::optional<Operand> GraphArguments::optional_operand(mpsg_operand given, const char* argument) {
  return given.kind == MPSG_OPERAND_NONE ? std::nullopt : std::optional(operand(given, argument));
}

Extent GraphArguments::extent(mpsg_operand given, const char* argument) {
  if (given.kind == MPSG_OPERAND_TENSOR) return tensor(given.tensor, argument);
  if (given.kind != MPSG_OPERAND_INT) refuse(argument, "must come from mpsg_of or mpsg_int");
  return given.integer;
}

Extents GraphArguments::extents(const mpsg_operand* given, size_t count, const char* argument) {
  Extents list;
  for (const mpsg_operand item : list_of(given, count, argument)) {
    list.push_back(extent(item, mg::str(argument, '[', list.size(), ']').c_str()));
  }
  return list;
}

GraphObject& GraphArguments::owner() const {
  if (!owner_) throw Error(Error::Kind::Usage, "no argument belongs to a live graph");
  return *owner_;
}

mpsg_status build(const char* function, mpsg_tensor** result,
                  const std::function<Tensor(GraphArguments&)>& add) noexcept {
  return produce(function, result, [&] {
    GraphArguments arguments;
    const Tensor tensor = add(arguments);
    return arguments.owner().handle_of(tensor);
  });
}

mpsg_status build(const char* function, mpsg_tensors* results,
                  const std::function<Tensors(GraphArguments&)>& add) noexcept {
  return produce(function, results, [&] {
    GraphArguments arguments;
    const Tensors tensors = add(arguments);
    return arguments.owner().handles_of(tensors);
  });
}

}  // namespace mpsgraph::c_api

const char* mpsg_last_error() { return mpsgraph::c_api::last_error; }

mpsg_operand mpsg_of(const mpsg_tensor* tensor) { return {.kind = MPSG_OPERAND_TENSOR, .tensor = tensor}; }
mpsg_operand mpsg_real(double number) { return {.kind = MPSG_OPERAND_REAL, .real = number}; }
mpsg_operand mpsg_int(int64_t number) { return {.kind = MPSG_OPERAND_INT, .integer = number}; }
mpsg_operand mpsg_bool(bool truth) { return {.kind = MPSG_OPERAND_BOOL, .integer = truth ? 1 : 0}; }
mpsg_operand mpsg_none() { return {.kind = MPSG_OPERAND_NONE}; }

#include "bindings/python_host.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <thread>

#include "base/host.h"
#include "bindings/docstrings.h"

namespace mg::bindings {
namespace {

struct LeftReference {
  PyObject* object;
  LeftReference* next;
};

std::atomic<LeftReference*> left_references{nullptr};
std::atomic<unsigned long> main_thread{0};
std::atomic<bool> exiting{false};
std::atomic<int> visitors{0};
std::atomic<int> calls_without_gil{0};

// Holds back the interpreter's shutdown, which kills any other thread that then asks for the GIL.
struct Visit {
  Visit() { ++visitors; }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() { --visitors; }
  static bool allowed() { return !exiting; }
};

bool holds_gil() {
  if (!Py_IsInitialized()) return false;
  const PyThreadState* running = py::detail::get_thread_state_unchecked();
  return running && running == PyGILState_GetThisThreadState();
}

void check_signals() {
  if (PyThread_get_thread_ident() != main_thread) {
    // Such a thread can no longer return to Python, and `finish_exit` would wait for it.
    if (!Py_IsInitialized()) fail(ErrorKind::Usage, "the process is exiting");
    return;
  }
  if (!Py_IsInitialized()) return;
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

void issue_warning(const std::string& message) {
  const bool issued = unless_exiting([&] {
    if (PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "%s", message.c_str()) != 0) throw py::error_already_set();
  });
  if (!issued) std::fprintf(stderr, "mpsgraph: %s\n", message.c_str());
}

void begin_exit() {
  exiting = true;
  release_left_references();
  const GilRelease release;
  while (visitors > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

// Libraries such as a GPU's driver are taken down next, which would crash a daemon thread that is inside one.
// Its waits and loops end at their next check, so only a call that is stuck or very long meets the limit.
void finish_exit() {
  using namespace std::chrono;
  const steady_clock::time_point limit = steady_clock::now() + seconds(10);
  while (calls_without_gil > 0 && steady_clock::now() < limit) std::this_thread::sleep_for(milliseconds(1));
}

enum ExtraError : uint8_t { kCopyError = static_cast<uint8_t>(ErrorKind::Device) + 1, kExchangeError };

// By `ErrorKind`, then by `ExtraError`. Never released.
std::array<PyObject*, kExchangeError + 1> error_classes;

// Messages quote names from files, which need not be valid UTF-8.
void set_error(size_t index, const std::string& message) {
  const auto text = py::reinterpret_steal<py::object>(
      PyUnicode_DecodeUTF8(message.data(), static_cast<Py_ssize_t>(message.size()), "backslashreplace"));
  if (text) PyErr_SetObject(error_classes[index], text.ptr());
}

void translate(std::exception_ptr exception) {  // NOLINT(performance-unnecessary-value-param)
  constexpr auto kOutOfMemory = static_cast<size_t>(ErrorKind::OutOfMemory);
  try {
    if (exception) std::rethrow_exception(exception);
  } catch (const Error& error) {
    set_error(static_cast<size_t>(error.kind()), error.message());
  } catch (const py::cast_error&) {
    set_error(static_cast<size_t>(ErrorKind::DType), "an argument has the wrong type, or is out of range");
  } catch (const std::bad_alloc&) {
    set_error(kOutOfMemory, "out of host memory");
  } catch (const std::length_error&) {
    set_error(kOutOfMemory, "out of host memory: the size asked for is larger than any allocation");
  }
}

}  // namespace

PyThreadState* GilRelease::let_go() {
  ++calls_without_gil;
  return PyEval_SaveThread();
}

// An exiting interpreter ends the threads that ask for the GIL by unwinding their stacks, which C++ answers
// with `terminate` inside a destructor. Such a thread sleeps until the process ends instead, as in
// Python 3.14.
void GilRelease::take_back(PyThreadState* state) {
  struct SleepIfUnwound {
    bool returned = false;
    ~SleepIfUnwound() {
      if (returned) return;
      for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  } guard;
  --calls_without_gil;
  PyEval_RestoreThread(state);
  guard.returned = true;
}

int64_t int_from_python(py::handle object, const char* what) {
  const auto index = py::reinterpret_steal<py::object>(PyNumber_Index(object.ptr()));
  if (!index) {
    if (!PyErr_ExceptionMatches(PyExc_TypeError)) throw py::error_already_set();
    PyErr_Clear();
    fail(ErrorKind::DType, what, ": expected an integer, not ", type_name(object));
  }
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(index.ptr(), &overflow);
  if (overflow) fail(ErrorKind::Shape, what, ": the integer does not fit in 64 bits");
  return value;
}

std::optional<int64_t> optional_int_from_python(py::handle object, const char* what) {
  return object.is_none() ? std::nullopt : std::optional(int_from_python(object, what));
}

Ints ints_from_python(py::handle object, const char* what) {
  const auto items = py::reinterpret_steal<py::iterator>(PyObject_GetIter(object.ptr()));
  if (!items) {
    PyErr_Clear();
    return {int_from_python(object, what)};
  }
  Ints values;
  for (const py::handle item : items) {
    if (values.size() == kMaxRank)
      fail(ErrorKind::Shape, what, ": the rank is above the limit of ", kMaxRank);
    values.push_back(int_from_python(item, what));
  }
  return values;
}

py::tuple ints_to_python(const Ints& values) {
  py::tuple tuple(values.size());
  for (size_t i = 0; i < values.size(); ++i) tuple[i] = py::int_(values[i]);
  return tuple;
}

std::optional<bool> optional_bool_from_python(py::handle object) {
  if (object.is_none()) return std::nullopt;
  const int truth = PyObject_IsTrue(object.ptr());
  if (truth >= 0) return truth != 0;
  // NumPy's answer for an array of several elements.
  if (!PyErr_ExceptionMatches(PyExc_ValueError)) throw py::error_already_set();
  PyErr_Clear();
  fail(ErrorKind::DType, "expected True or False, not this ", type_name(object));
}

std::string text_from_python(py::handle text) {
  const auto bytes =
      py::reinterpret_steal<py::bytes>(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "backslashreplace"));
  if (!bytes) throw py::error_already_set();
  return bytes;
}

std::string type_name(py::handle object) { return Py_TYPE(object.ptr())->tp_name; }

void set_python_error() noexcept { py::detail::try_translate_exceptions(); }

void fail_needs_copy(const std::string& reason) {
  set_error(kCopyError, "copy=False, but " + reason);
  throw py::error_already_set();
}

void fail_exchange(const std::string& message) {
  set_error(kExchangeError, message);
  throw py::error_already_set();
}

bool unless_exiting(const std::function<void()>& action) {
  const Visit visit;
  if (!Visit::allowed()) return false;
  const py::gil_scoped_acquire gil;
  action();
  return true;
}

void release_reference(PyObject* object) noexcept {
  if (holds_gil()) {
    Py_DECREF(object);
    return;
  }
  const Visit visit;
  auto* left = Visit::allowed() ? new (std::nothrow) LeftReference{object, nullptr} : nullptr;
  if (!left) return;
  LeftReference* head = left_references;
  do {
    left->next = head;
  } while (!left_references.compare_exchange_weak(head, left));
  const auto release = [](void*) {
    release_left_references();
    return 0;
  };
  if (!head) Py_AddPendingCall(release, nullptr);
}

void release_left_references() noexcept {
  if (!left_references.load(std::memory_order_relaxed)) return;
  for (LeftReference* left = left_references.exchange(nullptr); left;) {
    Py_DECREF(left->object);
    delete std::exchange(left, left->next);
  }
}

std::shared_ptr<void> share_reference(py::handle object) {
  return {object.inc_ref().ptr(), release_reference};
}

void install_host_hooks() {
  main_thread = py::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>();
  pthread_atfork(nullptr, nullptr, [] {
    main_thread = PyThread_get_thread_ident();
    visitors = calls_without_gil = 0;
  });
  py::module_::import("atexit").attr("register")(py::cpp_function(begin_exit));
  Py_AtExit(finish_exit);
  set_host_hooks({check_signals, issue_warning});
}

void bind_errors(py::module_& module) {
  struct Class {
    std::string name;
    PyObject* builtin;
    const char* doc;
  };
  const std::array<Class, error_classes.size()> classes = {{
      {"mpsgraph.Error", PyExc_Exception, doc::kError},
      {"mpsgraph.ShapeError", PyExc_ValueError, doc::kShapeError},
      {"mpsgraph.DTypeError", PyExc_TypeError, doc::kDTypeError},
      {"mpsgraph.BoundsError", PyExc_IndexError, doc::kBoundsError},
      {"mpsgraph.FormatError", PyExc_ValueError, doc::kFormatError},
      {"mpsgraph.UnsupportedError", PyExc_NotImplementedError, doc::kUnsupportedError},
      {"mpsgraph.OutOfMemoryError", PyExc_MemoryError, doc::kOutOfMemoryError},
      {"mpsgraph.DeviceError", PyExc_RuntimeError, doc::kDeviceError},
      {"mpsgraph._core.CopyError", PyExc_ValueError, doc::kCopyError},
      {"mpsgraph._core.ExchangeError", PyExc_BufferError, doc::kExchangeError},
  }};
  for (size_t i = 0; i < classes.size(); ++i) {
    const auto& [name, builtin, doc] = classes[i];
    const py::tuple bases =
        i == 0 ? py::tuple(py::make_tuple(py::handle(builtin)))
               : py::tuple(py::make_tuple(py::handle(error_classes[0]), py::handle(builtin)));
    error_classes[i] = PyErr_NewExceptionWithDoc(name.c_str(), doc, bases.ptr(), nullptr);
    if (!error_classes[i]) throw py::error_already_set();
    module.attr(name.substr(name.rfind('.') + 1).c_str()) = py::handle(error_classes[i]);
  }
  py::register_local_exception_translator(translate);
  install_host_hooks();
}

}  // namespace mg::bindings

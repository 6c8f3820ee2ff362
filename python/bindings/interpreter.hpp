// Crossing into and out of the interpreter, in ways that are safe while it exits.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

namespace shardwise::python {

namespace nb = nanobind;

/// An exiting interpreter ends a daemon thread that asks for the GIL, by unwinding its stack. That
/// would run destructors without the GIL and abort, so such a thread sleeps here until the end.
template <class Body>
auto parking_at_exit(Body body) {
  try {
    return body();
  } catch (const abi::__forced_unwind&) {
    for (;;) pause();
  }
}

/// Runs `body` while other Python threads run.
template <class Body>
auto without_gil(Body body) {
  struct Released {
    PyThreadState* state = PyEval_SaveThread();
    ~Released() {
      parking_at_exit([&] { PyEval_RestoreThread(state); });
    }
  } const released;
  return body();
}

/// Runs `body` with the GIL, on any thread.
template <class Body>
auto with_gil(Body body) {
  struct Held {
    PyGILState_STATE state = parking_at_exit(PyGILState_Ensure);
    ~Held() {
      parking_at_exit([&] { PyGILState_Release(state); });
    }
  } const held;
  return body();
}

/// Calls Python code, which may let go of the GIL at any point.
template <class... Objects>
nb::object call_python(nb::handle function, const Objects&... arguments) {
  PyObject* const result = parking_at_exit(
      [&] { return PyObject_CallFunctionObjArgs(function.ptr(), arguments.ptr()..., nullptr); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

}  // namespace shardwise::python

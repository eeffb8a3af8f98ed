// Cooperating with the Python interpreter: the GIL, interpreter exit, and fork.
#ifndef PEERMAP_PYTHON_NATIVE_BINDING_INTERPRETER_H_
#define PEERMAP_PYTHON_NATIVE_BINDING_INTERPRETER_H_

#include <nanobind/nanobind.h>

#include <cstdint>
#include <memory>

namespace peermap::python {

namespace nb = nanobind;

// Releases the GIL. Everything else in the extension needs the GIL unless its comment says
// otherwise. The GIL is also the only lock on the extension's own state.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
};

// Takes the GIL on any thread, even a thread that already holds it. Converts to false once the
// interpreter is exiting; the caller then leaves its cleanup to the kernel.
class WithGil {
 public:
  WithGil();
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil();
  explicit operator bool() const { return held_; }

 private:
  PyGILState_STATE state_{};
  bool held_ = false;
};

// Blocks for ever. Used when Python terminates a thread inside the extension's frames, where
// unwinding would abort the process.
[[noreturn]] void Park();

// Reports the exception that is being handled.
void ReportUnraisable(const char* what);

bool IsMainThread();

// Makes the main thread call `function` between two bytecode instructions, like a signal handler.
// `function` may raise. InterruptMainThread may be called on any thread without the GIL, and never
// blocks.
void InterruptMainThread(int (*function)(void*));

// The result changes in a forked child, where the parent's handles and memory are invalid.
uint32_t ForkCount();

// Returns the process's instance of T. A forked child gets a new instance. None is ever destroyed.
template <typename T>
T& PerProcess() {
  static T* instance = nullptr;
  static uint32_t forks = 0;
  if (instance == nullptr || forks != ForkCount()) {
    instance = new T;
    forks = ForkCount();
  }
  return *instance;
}

void WatchInterpreter();

// Runs `body` with the GIL, for a caller that cannot receive a Python exception. Does nothing if
// the interpreter is exiting.
template <typename Body>
void EnterPython(const char* what, Body body) {
  const WithGil gil;
  if (!gil) return;
  const nb::error_scope pending;
  try {
    body();
  } catch (const std::exception&) {
    ReportUnraisable(what);
  } catch (...) {
    Park();
  }
}

// Adds one to `count` while the result is kept. Every drop of a tensor calls it, so it does not
// allocate.
inline std::unique_ptr<int, void (*)(int*)> Counted(int& count) {
  ++count;
  return {&count, [](int* counted) { --*counted; }};
}

}  // namespace peermap::python

#endif  // PEERMAP_PYTHON_NATIVE_BINDING_INTERPRETER_H_

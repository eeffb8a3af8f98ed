#include "python/native/binding/calls.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <thread>

namespace peermap::python {
namespace {

constexpr std::chrono::nanoseconds kSlice = std::chrono::milliseconds(100);
// About a century. Longer timeouts count as unlimited, so that nanoseconds cannot overflow.
constexpr double kLongestSeconds = 3e9;

void Translate(const std::exception_ptr& thrown, void* error_class) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Failure& failure) {
    const nb::handle type(static_cast<PyObject*>(error_class));
    // The message may quote a path that is not valid UTF-8.
    const char* text = failure.what();
    const nb::object message = nb::steal(PyUnicode_DecodeUTF8(text, std::strlen(text), "replace"));
    PyErr_SetObject(type.ptr(), type(peermap_status_name(failure.code()), message).ptr());
  }
}

}  // namespace

void RefuseType(const std::string& wanted, nb::handle given) {
  throw nb::type_error((wanted + ", not " + nb::inst_name(given).c_str()).c_str());
}

peermap_timeout ToNanoseconds(Seconds seconds) {
  if (!seconds || *seconds > kLongestSeconds) return PEERMAP_FOREVER;
  if (std::isnan(*seconds) || *seconds < 0) {
    throw BadArgument("a time must be 0 or more seconds, or None for no limit");
  }
  return static_cast<peermap_timeout>(std::ceil(*seconds * 1e9));
}

peermap_timeout ToTerm(Seconds seconds) {
  const peermap_timeout term = ToNanoseconds(seconds);
  return term == PEERMAP_FOREVER ? 0 : std::max<peermap_timeout>(term, 1);
}

InterruptibleDeadline::InterruptibleDeadline(Seconds timeout) {
  const peermap_timeout length = ToNanoseconds(timeout);
  deadline_ = length == PEERMAP_FOREVER ? Clock::time_point::max()
                                        : Clock::now() + std::chrono::nanoseconds(length);
}

InterruptibleDeadline InterruptibleDeadline::ForEachCall(Seconds timeout) {
  InterruptibleDeadline deadline(std::nullopt);
  if (const peermap_timeout length = ToNanoseconds(timeout); length != PEERMAP_FOREVER) {
    deadline.for_each_call_ = std::chrono::nanoseconds(length);
  }
  return deadline;
}

InterruptibleDeadline::Slice InterruptibleDeadline::NextSlice(
    std::chrono::nanoseconds spent) const {
  const Clock::time_point now = Clock::now();
  const std::chrono::nanoseconds left =
      for_each_call_ ? *for_each_call_ - spent : std::max(deadline_, now) - now;
  // Avoid a very short last slice, in which a retire would have no time to ask who the holders are.
  const bool last = left < 2 * kSlice;
  return {now, last ? left : kSlice, last};
}

bool InterruptibleDeadline::GoesOn(peermap_status status, const Slice& slice) {
  const bool used_up = Clock::now() - slice.start >= slice.length;
  // A call that spends its whole slice waiting for a daemon to restart returns UNAVAILABLE.
  const bool unfinished = status == PEERMAP_TIMEOUT || (status == PEERMAP_UNAVAILABLE && used_up);
  if (slice.last || !unfinished) return false;
  if (!used_up) {
    const WithoutGil unlocked;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  return true;
}

void TranslateFailures() {
  nb::object error_class = nb::module_::import_("peermap._errors").attr("Error");
  nb::register_exception_translator(Translate, error_class.release().ptr());
}

}  // namespace peermap::python

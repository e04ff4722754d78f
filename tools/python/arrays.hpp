#pragma once

// NumPy arrays and Python's exceptions, as the bindings use them.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <string>
#include <thread>
#include <type_traits>
#include <vector>

#include "llmcore/base/result.hpp"

namespace llmcore::python {

namespace nb = nanobind;

using Shape = std::vector<std::size_t>;

/// An argument that NumPy can make an array of.
class ArrayLike : public nb::object {
  NB_OBJECT_DEFAULT(ArrayLike, object, "numpy.typing.ArrayLike", [](nb::handle) { return true; })
};

template <typename T>
using Input = nb::ndarray<const T, nb::c_contig, nb::device::cpu>;

template <typename T>
using Array = nb::ndarray<nb::numpy, T>;

/// Needs the interpreter's lock.
[[noreturn]] inline void raise(const Error& error) {
  PyObject* type = PyExc_RuntimeError;
  switch (error.code) {
    case ErrorCode::invalid_argument:
    case ErrorCode::invalid_data:
    case ErrorCode::unsupported:
    case ErrorCode::limit_exceeded: type = PyExc_ValueError; break;
    case ErrorCode::not_found:
      type = error.system_error != 0 ? PyExc_FileNotFoundError : PyExc_LookupError;
      break;
    case ErrorCode::out_of_memory: type = PyExc_MemoryError; break;
    case ErrorCode::io: type = PyExc_OSError; break;
    default: break;
  }
  // A path in the message need not be UTF-8.
  const nb::object message = nb::steal(
      PyUnicode_DecodeUTF8(error.message.data(), static_cast<Py_ssize_t>(error.message.size()), "replace"));
  PyErr_SetObject(type, message.ptr());
  throw nb::python_error();
}

[[noreturn]] inline void refuse(const std::string& message) { raise({ErrorCode::invalid_argument, message}); }

template <typename T>
T take(Result<T> result) {
  if (!result) raise(result.error());
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

/// Lets other Python threads run while it lives.
class Unlocked {
 public:
  Unlocked() = default;
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {  // At exit, Python before 3.14 unwinds a daemon thread, which would abort the process.
      for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

/// The value of `work()`, which runs without the interpreter's lock.
template <typename Work>
auto unlocked(const Work& work) {
  return take([&] {
    const Unlocked released;
    return work();
  }());
}

inline nb::object numpy(const char* name) { return nb::module_::import_("numpy").attr(name); }

template <typename T>
std::string type_name() {
  return (std::is_floating_point_v<T> ? "f" : std::is_signed_v<T> ? "i" : "u") + std::to_string(sizeof(T));
}

/// Copies only an array that has another type, has gaps or is not aligned. Only floats may be rounded.
template <typename T>
Input<T> input(nb::handle given) {
  using namespace nb::literals;
  const char* casting = std::is_floating_point_v<T> ? "same_kind" : "safe";
  nb::object array = numpy("asarray")(given).attr("astype")(type_name<T>(), "order"_a = "C",
                                                            "casting"_a = casting, "copy"_a = false);
  if (!nb::cast<bool>(array.attr("flags").attr("aligned"))) array = array.attr("copy")();
  return nb::cast<Input<T>>(array);
}

template <typename T = std::int32_t>
std::vector<T> integers(const ArrayLike& given) {
  std::vector<T> values;
  if (!nb::try_cast(numpy("asarray")(given).attr("tolist")(), values))
    refuse("expected a list of integers that fit " + std::to_string(8 * sizeof(T)) + " bits");
  return values;
}

template <typename Any>
auto span_of(const Any& array) {
  return std::span(array.data(), array.size());
}

template <typename Any>
Shape shape_of(const Any& array) {
  if (array.ndim() == 0) refuse("expected an array, got a single number");
  return {array.shape_ptr(), array.shape_ptr() + array.ndim()};
}

inline std::size_t rows_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end() - 1, std::size_t{1}, std::multiplies());
}

/// A new array that `fill(span)` writes without the lock. NumPy allocates it, and so owns it.
template <typename T, typename Fill>
Array<T> filled(const Shape& shape, const Fill& fill) {
  nb::list extents;
  for (const std::size_t extent : shape) extents.append(extent);
  auto array = nb::cast<Array<T>>(numpy("empty")(extents, type_name<T>()));
  unlocked([&] { return fill(span_of(array)); });
  return array;
}

}  // namespace llmcore::python

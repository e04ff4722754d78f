#pragma once

// NumPy arrays and Python's exceptions, as the bindings use them.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstddef>
#include <functional>
#include <numeric>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "llmcore/base/result.hpp"

namespace llmcore::python {

namespace nb = nanobind;

using Shape = std::vector<std::size_t>;

/// An argument. One of another type, or that is not contiguous, is converted.
template <typename T>
using Input = nb::ndarray<const T, nb::c_contig, nb::device::cpu>;

/// An argument, marked `noconvert`, that would lose its meaning in another type. It may have any strides.
template <typename T>
using Exact = nb::ndarray<const T, nb::device::cpu>;

template <typename T>
Input<T> contiguous(const Exact<T>& array) {
  return nb::cast<Input<T>>(nb::find(array));
}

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

/// The value of `work()`, which runs while other Python threads do.
template <typename Work>
auto unlocked(const Work& work) {
  return take([&] {
    const nb::gil_scoped_release released;
    return work();
  }());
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
  const std::string type = (std::is_floating_point_v<T> ? "f"
                            : std::is_signed_v<T>       ? "i"
                                                        : "u") +
                           std::to_string(sizeof(T));
  auto array = nb::cast<Array<T>>(nb::module_::import_("numpy").attr("empty")(extents, type.c_str()));
  unlocked([&] { return fill(span_of(array)); });
  return array;
}

}  // namespace llmcore::python

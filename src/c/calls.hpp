#pragma once

// What the functions of the C interface share: errors, handles and the checks on what C passes.

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "base/error.hpp"
#include "base/pool.hpp"
#include "llmcore/backend/backend.hpp"
#include "llmcore/llmcore.h"

struct llmcore_backend {
  struct Shared {
    Shared(const llmcore::Backend& opened, std::shared_ptr<llmcore::Executor> threads)
        : backend(opened), executor(std::move(threads)) {}

    llmcore::Backend backend;
    std::shared_ptr<llmcore::Executor> executor;
    llmcore::Pool<std::optional<llmcore::CommandList>> lists{};
  };
  std::shared_ptr<Shared> shared;
};

struct llmcore_matrix {
  llmcore::Matrix matrix;
  llmcore_backend owner;
};

namespace llmcore::c {

llmcore_status report(const Error& failure, llmcore_error** error) noexcept;

template <typename Body>
llmcore_status call(llmcore_error** error, const Body& body) noexcept {
  const Result<void> result = guarded("", body);
  return result ? llmcore_status{LLMCORE_OK} : report(result.error(), error);
}

template <typename T>
T& required(T* pointer, const char* name) {
  if (!pointer) fail(ErrorCode::invalid_argument, "`{}` is null", name);
  return *pointer;
}

inline std::string text(const char* pointer, const char* name) { return &required(pointer, name); }

template <typename T>
std::span<T> array(T* pointer, std::size_t count, const char* name) {
  if (count > PTRDIFF_MAX / sizeof(T))
    fail(ErrorCode::invalid_argument, "no memory holds {} elements of `{}`", count, name);
  if (reinterpret_cast<std::uintptr_t>(pointer) % alignof(T) != 0)
    fail(ErrorCode::invalid_argument, "`{}` is not aligned to {} bytes", name, alignof(T));
  return {count == 0 ? pointer : &required(pointer, name), count};
}

/// Sets `*handle` to a new one that holds what `make` returns, or to null if that fails.
template <typename Handle, typename Make>
llmcore_status create(Handle** handle, llmcore_error** error, const Make& make) noexcept {
  return call(error, [&] {
    required(handle, "the handle's address") = nullptr;
    *handle = new Handle{make()};
  });
}

/// The size that a caller's struct gives for itself. Fails if no struct has that size.
std::size_t checked_struct_size(std::size_t size, const char* name);

/// A caller's struct of any release. Fields that it lacks are zero, and so must be those that we lack.
template <typename Struct>
Struct read_struct(const Struct* pointer, const char* name) {
  const std::size_t size = checked_struct_size(required(pointer, name).struct_size, name);
  const std::size_t known = std::min(size, sizeof(Struct));
  const auto* bytes = reinterpret_cast<const char*>(pointer);
  if (std::any_of(bytes + known, bytes + size, [](char byte) { return byte != 0; })) {
    fail(ErrorCode::unsupported, "`{}` sets a field that this release lacks", name);
  }
  Struct copy{};
  std::memcpy(&copy, bytes, known);
  return copy;
}

template <typename Struct>
Struct read_optional_struct(const Struct* pointer, const char* name) {
  return pointer ? read_struct(pointer, name) : Struct{};
}

/// Writes the fields that both releases have, and leaves the size as it is.
template <typename Struct>
void write_struct(Struct* pointer, const char* name, Struct value) {
  value.struct_size = checked_struct_size(required(pointer, name).struct_size, name);
  std::memcpy(pointer, &value, std::min(value.struct_size, sizeof(Struct)));
}

/// A format's handle is the `Format` itself, so that a view can point to a file's.
inline const Format& format_of(const llmcore_format* format) {
  return required(reinterpret_cast<const Format*>(format), "format");
}

inline const Backend& backend_of(const llmcore_backend* backend) {
  return required(backend, "backend").shared->backend;
}

inline Range range_of(std::size_t first, std::size_t count) {
  return {first, checked_sum(first, count, "a range")};
}

Precision precision_of(llmcore_precision precision);

}  // namespace llmcore::c

#pragma once

// The Objective-C runtime's C interface, typed. It needs no Objective-C compiler and no Apple header.

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

namespace llmcore::gpu::metal {

/// An object or a class, borrowed. A message to null does nothing and returns zero.
using Id = struct Object*;
using Selector = const struct SelectorName*;

struct Runtime {
  Id (*find_class)(const char* name) = nullptr;
  Selector (*find_selector)(const char* name) = nullptr;
  /// `objc_msgSend`, which has to be cast to the exact type of the method that it jumps to.
  void (*send)() = nullptr;
  void* (*push_pool)() = nullptr;
  void (*pop_pool)(void* pool) = nullptr;
  Id (*copy_all_devices)() = nullptr;
};

/// Loads Metal, and with it the runtime, for the rest of the program's life.
const Runtime& runtime();

template <std::size_t length>
struct MethodName {
  consteval MethodName(const char (&name)[length]) { std::copy_n(name, length, text); }
  constexpr std::size_t arguments() const { return std::count(text, text + length, ':'); }

  char text[length]{};
};

template <MethodName name, typename Signature>
struct Method;

/// Called as `method(receiver, arguments...)`.
template <MethodName name, typename Return, typename... Arguments>
struct Method<name, Return(Arguments...)> {
  static_assert(name.arguments() == sizeof...(Arguments));
  static_assert(!std::is_class_v<Return>, "on Intel, returning a struct takes objc_msgSend_stret");

  Return operator()(Id receiver, Arguments... arguments) const {
    static const Selector selector = runtime().find_selector(name.text);
    using Function = Return (*)(Id, Selector, Arguments...);
    return reinterpret_cast<Function>(runtime().send)(receiver, selector, arguments...);
  }
};

struct Release {
  void operator()(Id object) const;
};

/// One reference. Methods whose names start with `new` or `copy` return one; others only lend their result.
using Owned = std::unique_ptr<Object, Release>;

Owned retained(Id object);

/// `[[class_name alloc] init]`.
Owned make_object(const char* class_name);

/// What a method lends lives until the innermost pool of the thread ends. A C++ thread starts with none.
class AutoreleasePool {
 public:
  AutoreleasePool() : token_(runtime().push_pool()) {}
  AutoreleasePool(const AutoreleasePool&) = delete;
  AutoreleasePool& operator=(const AutoreleasePool&) = delete;
  ~AutoreleasePool() { runtime().pop_pool(token_); }

 private:
  void* token_;
};

/// An `NSString` with a copy of `utf8`.
Owned make_string(std::string_view utf8);

/// The contents of an `NSString`, and an `NSError`'s account of itself on one line. Both need a pool.
std::string text_of(Id string);
std::string describe_error(Id error);

}  // namespace llmcore::gpu::metal

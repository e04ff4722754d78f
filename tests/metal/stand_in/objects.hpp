#pragma once

// Reference-counted objects whose member functions answer Objective-C messages.

#include <atomic>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "metal/stand_in/stand_in.hpp"

namespace stand_in {

using UInteger = unsigned long;

struct Method {
  std::string_view selector{};
  void (*function)() = nullptr;
};
using Methods = std::vector<Method>;

/// Starts with one reference.
class Object {
 public:
  Object() { ++counts.live_objects; }
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() { --counts.live_objects; }

  /// Those of the class, without `NSObject`'s.
  virtual const Methods& methods() const = 0;

  Object* init() { return this; }
  Object* retain();
  void release();

 private:
  std::atomic<int> references_{1};
};

template <typename Member, Member member>
struct Implementation;

template <typename Class, typename Return, typename... Arguments, Return (Class::*member)(Arguments...)>
struct Implementation<Return (Class::*)(Arguments...), member> {
  static Return call(Object* self, const char* /*selector*/, Arguments... arguments) {
    return (static_cast<Class*>(self)->*member)(arguments...);
  }
};

template <auto member>
Method method(std::string_view selector) {
  return {selector, reinterpret_cast<void (*)()>(Implementation<decltype(member), member>::call)};
}

/// An argument, which has to be of the class that its method expects.
template <typename T>
T& as(Object* object) {
  auto* const typed = dynamic_cast<T*>(object);
  if (!typed) reject("an argument is nil or of the wrong class");
  return *typed;
}

/// A reference of the stand-in's own.
template <typename T>
std::shared_ptr<T> hold(T& object) {
  object.retain();
  return {&object, [](T* held) { held->release(); }};
}

/// Hands a reference to the thread's innermost pool.
Object* autoreleased(Object* object);

/// Lets `[name alloc]` call `make`.
struct Class {
  Class(std::string_view name, Object* (*make)());
};

Object* make_string(std::string text);
const std::string& text_of(Object* string);
/// Takes over a reference to each item.
Object* make_array(std::vector<Object*> items);
Object* make_error(long code, std::string description);

}  // namespace stand_in

// The Objective-C runtime, and the few classes of Foundation.

#include "metal/stand_in/objects.hpp"

#include <cstdio>
#include <cstdlib>
#include <map>

#include "base/text.hpp"

// Like the real one, it jumps to the method with every argument where the caller put it.
asm(R"(
  .pushsection .text
  .globl objc_msgSend
  .type objc_msgSend, @function
objc_msgSend:
  push %rdi; push %rsi; push %rdx; push %rcx; push %r8; push %r9; sub $8, %rsp
  call stand_in_find_method@PLT
  add $8, %rsp; pop %r9; pop %r8; pop %rcx; pop %rdx; pop %rsi; pop %rdi
  jmp *%rax
  .popsection
)");

namespace stand_in {
namespace {

using llmcore::formatted;

thread_local std::vector<std::vector<Object*>> pools;

class ClassObject final : public Object {
 public:
  /// A class lives for ever, which is no leak.
  explicit ClassObject(Object* (*make)()) : make_(make) { --counts.live_objects; }

  const Methods& methods() const override {
    static const Methods table{method<&ClassObject::alloc>("alloc")};
    return table;
  }

 private:
  Object* alloc() { return make_(); }

  Object* (*make_)();
};

std::map<std::string_view, ClassObject>& classes() {
  static std::map<std::string_view, ClassObject> known;
  return known;
}

struct String final : Object {
  const Methods& methods() const override {
    static const Methods table{method<&String::init_with_bytes>("initWithBytes:length:encoding:"),
                               method<&String::utf8>("UTF8String")};
    return table;
  }

  Object* init_with_bytes(const char* bytes, UInteger length, UInteger encoding) {
    if (encoding != 4) reject("a string's encoding is not NSUTF8StringEncoding");
    text.assign(bytes, length);
    return this;
  }

  /// The characters belong to the pool, not to the string.
  const char* utf8() { return text_of(autoreleased(make_string(text))).c_str(); }

  std::string text;
};

const Class string_class("NSString", []() -> Object* { return new String; });

class Array final : public Object {
 public:
  explicit Array(std::vector<Object*> items) : items_(std::move(items)) {}
  ~Array() override {
    for (Object* item : items_) item->release();
  }

  const Methods& methods() const override {
    static const Methods table{method<&Array::count>("count"), method<&Array::at>("objectAtIndex:")};
    return table;
  }

 private:
  UInteger count() { return items_.size(); }
  Object* at(UInteger index) { return items_.at(index); }

  std::vector<Object*> items_;
};

class Error final : public Object {
 public:
  Error(long code, std::string description) : code_(code), description_(std::move(description)) {}

  const Methods& methods() const override {
    static const Methods table{method<&Error::code>("code"),
                               method<&Error::describe>("localizedDescription")};
    return table;
  }

 private:
  long code() { return code_; }
  Object* describe() { return autoreleased(make_string(description_)); }

  long code_;
  std::string description_;
};

UInteger answer_of_nil() { return 0; }

}  // namespace

void reject(std::string_view reason) {
  std::fputs(formatted("Metal stand-in: {}\n", reason).c_str(), stderr);
  std::abort();
}

void check_for_leaks(int expected) {
  if (counts.live_objects != expected) reject(formatted("{} leaked objects", counts.live_objects - expected));
}

Object* Object::retain() {
  ++references_;
  return this;
}

void Object::release() {
  if (--references_ == 0) delete this;
}

Object* autoreleased(Object* object) {
  if (pools.empty()) reject("an object is autoreleased with no pool in place");
  pools.back().push_back(object);
  return object;
}

Class::Class(std::string_view name, Object* (*make)()) { classes().emplace(name, make); }

Object* make_string(std::string text) {
  auto* const string = new String;
  string->text = std::move(text);
  return string;
}

const std::string& text_of(Object* string) { return as<String>(string).text; }
Object* make_array(std::vector<Object*> items) { return new Array(std::move(items)); }
Object* make_error(long code, std::string description) { return new Error(code, std::move(description)); }

extern "C" {

void* stand_in_find_method(Object* self, const char* selector) {
  static const Methods common{method<&Object::init>("init"), method<&Object::retain>("retain"),
                              method<&Object::release>("release")};
  if (!self) return reinterpret_cast<void*>(answer_of_nil);
  for (const Methods* table : {&self->methods(), &common}) {
    for (const Method& each : *table) {
      if (each.selector == selector) return reinterpret_cast<void*>(each.function);
    }
  }
  reject(formatted("unknown selector {}", selector));
}

Object* objc_getClass(const char* name) {
  const auto known = classes().find(name);
  return known == classes().end() ? nullptr : &known->second;
}

/// The device's names are constants, so each can be its own selector.
const char* sel_registerName(const char* name) { return name; }

std::size_t objc_autoreleasePoolPush() {
  pools.emplace_back();
  return pools.size();
}

void objc_autoreleasePoolPop(std::size_t token) {
  if (token != pools.size()) reject("autorelease pools end out of order");
  for (Object* object : pools.back()) object->release();
  pools.pop_back();
}

}  // extern "C"

}  // namespace stand_in

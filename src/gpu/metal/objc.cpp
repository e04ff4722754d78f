#include "gpu/metal/objc.hpp"

#include "base/error.hpp"
#include "gpu/metal/framework.hpp"
#include "io/system/os.hpp"

namespace llmcore::gpu::metal {
namespace {

#ifdef __APPLE__
constexpr const char* framework_path = "/System/Library/Frameworks/Metal.framework/Metal";
#else
/// Only the tests build this file elsewhere, and there the program itself has the functions.
constexpr const char* framework_path = nullptr;
#endif

/// This also searches what the framework depends on, which includes the runtime.
template <typename Function>
void look_up(const os::Library& framework, const char* name, Function& function) {
  function = reinterpret_cast<Function>(os::find_symbol(framework, name));
  if (!function) fail(ErrorCode::unsupported, "this system's Metal lacks {}", name);
}

Runtime load_runtime() {
  const os::Library framework = os::load_library(framework_path, /*lazy=*/true);
  if (!framework.handle) fail(ErrorCode::unsupported, "cannot load Metal: {}", framework.problem);
  Runtime loaded;
  look_up(framework, "objc_getClass", loaded.find_class);
  look_up(framework, "sel_registerName", loaded.find_selector);
  look_up(framework, "objc_msgSend", loaded.send);
  look_up(framework, "objc_autoreleasePoolPush", loaded.push_pool);
  look_up(framework, "objc_autoreleasePoolPop", loaded.pop_pool);
  look_up(framework, "MTLCopyAllDevices", loaded.copy_all_devices);
  return loaded;
}

Id allocate(const char* class_name) {
  const Id object = ns::alloc(runtime().find_class(class_name));
  if (!object) fail(ErrorCode::unsupported, "this system cannot make an {}", class_name);
  return object;
}

}  // namespace

const Runtime& runtime() {
  static const Runtime loaded = load_runtime();
  return loaded;
}

void Release::operator()(Id object) const {
  const AutoreleasePool pool;  // An object's last moments may autorelease others.
  ns::release(object);
}

Owned retained(Id object) { return Owned(ns::retain(object)); }

Owned make_object(const char* class_name) { return Owned(ns::init(allocate(class_name))); }

Owned make_string(std::string_view utf8) {
  return Owned(ns::init_with_bytes(allocate("NSString"), utf8.data(), utf8.size(), ns::utf8_encoding));
}

std::string text_of(Id string) {
  const char* const text = ns::utf8_string(string);
  return text ? text : "";
}

std::string describe_error(Id error) {
  if (!error) return "it gave no reason";
  std::string text = text_of(ns::localized_description(error));
  std::replace(text.begin(), text.end(), '\n', ' ');
  return std::string(trimmed(text));
}

}  // namespace llmcore::gpu::metal

// MTLDevice, and the steps from source to pipeline.

#include <algorithm>
#include <cstring>

#include "metal/stand_in/resources.hpp"

namespace stand_in {
namespace {

/// Returns nil, as a method does that fails.
Object* failure(Object** error, std::string description) {
  if (error) *error = autoreleased(make_error(1, std::move(description)));
  return nullptr;
}

struct CompileOptions final : Object {
  const Methods& methods() const override {
    static const Methods table{method<&CompileOptions::set_fast_math>("setFastMathEnabled:"),
                               method<&CompileOptions::set_version>("setLanguageVersion:")};
    return table;
  }

  void set_fast_math(bool enabled) { fast_math = enabled; }
  void set_version(UInteger version) {
    if (version != 0x20003) reject("the language version is not MTLLanguageVersion2_3");
  }

  bool fast_math = true;
};

struct ConstantValues final : Object {
  const Methods& methods() const override {
    static const Methods table{method<&ConstantValues::set>("setConstantValue:type:atIndex:")};
    return table;
  }

  void set(const void* value, UInteger type, UInteger index) {
    if (type != 33) reject("a function constant is not of MTLDataTypeUInt");
    if (index >= FunctionConstants::capacity) reject("the index of a function constant is too large");
    std::memcpy(&constants.values[index], value, sizeof(unsigned));
    constants.defined[index] = true;
  }

  FunctionConstants constants;
};

struct PipelineDescriptor final : Object {
  const Methods& methods() const override {
    static const Methods table{method<&PipelineDescriptor::set_function>("setComputeFunction:"),
                               method<&PipelineDescriptor::set_threads>("setMaxTotalThreadsPerThreadgroup:")};
    return table;
  }

  void set_function(Object* object) { function = hold(as<Function>(object)); }
  void set_threads(UInteger most) { threads = most; }

  std::shared_ptr<Function> function;
  UInteger threads = 1024;
};

const Class options_class("MTLCompileOptions", []() -> Object* { return new CompileOptions; });
const Class constants_class("MTLFunctionConstantValues", []() -> Object* { return new ConstantValues; });
const Class descriptor_class("MTLComputePipelineDescriptor",
                             []() -> Object* { return new PipelineDescriptor; });

class Library final : public Object {
 public:
  explicit Library(Kernel kernel) : kernel_(std::move(kernel)) { ++counts.libraries; }

  const Methods& methods() const override {
    static const Methods table{method<&Library::new_function>("newFunctionWithName:constantValues:error:")};
    return table;
  }

 private:
  Object* new_function(Object* name, Object* values, Object** error) {
    if (text_of(name) != "main0") return failure(error, "Function " + text_of(name) + " was not found");
    return new Function(kernel_, as<ConstantValues>(values).constants);
  }

  Kernel kernel_;
};

class Device final : public Object {
 public:
  explicit Device(bool backward) : backward_(backward) {}

  const Methods& methods() const override {
    static const Methods table{
        method<&Device::name>("name"),
        method<&Device::is_low_power>("isLowPower"),
        method<&Device::supports_family>("supportsFamily:"),
        method<&Device::max_buffer_length>("maxBufferLength"),
        method<&Device::new_queue>("newCommandQueue"),
        method<&Device::new_buffer>("newBufferWithLength:options:"),
        method<&Device::new_library>("newLibraryWithSource:options:error:"),
        method<&Device::new_pipeline>("newComputePipelineStateWithDescriptor:options:reflection:error:")};
    return table;
  }

 private:
  Object* name() { return autoreleased(make_string(backward_ ? "stand-in, backward" : "stand-in, forward")); }
  bool is_low_power() { return !backward_; }
  bool supports_family(long family) { return backward_ && family >= 1001 && family <= 1007; }
  UInteger max_buffer_length() { return max_buffer_bytes; }
  Object* new_queue() { return make_command_queue(backward_); }

  Object* new_buffer(UInteger length, UInteger options) {
    if (options != 0) reject("a buffer is not in shared storage with tracked hazards");
    if (length == 0 || length > max_buffer_bytes) reject("a buffer is empty or longer than maxBufferLength");
    return faults.no_memory ? nullptr : new Buffer(length);
  }

  Object* new_library(Object* source, Object* options, Object** error) {
    if (as<CompileOptions>(options).fast_math) reject("fast math is on");
    std::string messages;
    const std::optional<Kernel> kernel = compile(text_of(source), messages);
    if (!kernel) return failure(error, messages);
    failure(error, "Compilation succeeded with warnings");
    return new Library(*kernel);
  }

  Object* new_pipeline(Object* object, UInteger options, Object** reflection, Object** /*error*/) {
    const PipelineDescriptor& descriptor = as<PipelineDescriptor>(object);
    if (!descriptor.function) reject("a pipeline has no function");
    if (options != 0 || reflection) reject("the stand-in has no reflection");
    ++counts.pipelines;
    return new PipelineState(descriptor.function, std::min(descriptor.threads, faults.pipeline_threads));
  }

  bool backward_;
};

}  // namespace

/// The better device comes last, so that the caller has to sort them.
extern "C" Object* MTLCopyAllDevices() {
  if (faults.no_devices) return make_array({});
  return make_array({new Device(false), new Device(true)});
}

}  // namespace stand_in

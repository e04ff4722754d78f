#pragma once

// What a device makes, and commands use.

#include <cstddef>
#include <memory>
#include <vector>

#include "metal/stand_in/compiler.hpp"
#include "metal/stand_in/objects.hpp"

namespace stand_in {

struct Buffer final : Object {
  explicit Buffer(std::size_t length) : bytes(length) {}

  const Methods& methods() const override {
    static const Methods table{method<&Buffer::contents>("contents")};
    return table;
  }

  void* contents() { return bytes.data(); }

  std::vector<std::byte> bytes;
};

struct Function final : Object {
  Function(const Kernel& compiled, const FunctionConstants& constants)
      : kernel(compiled), specialized(kernel.entry.specialize(constants), kernel.entry.destroy) {}

  const Methods& methods() const override {
    static const Methods none;
    return none;
  }

  Kernel kernel;
  std::unique_ptr<void, void (*)(void*)> specialized;
};

struct PipelineState final : Object {
  PipelineState(std::shared_ptr<Function> compiled, UInteger most_threads)
      : function(std::move(compiled)), threads(most_threads) {}

  const Methods& methods() const override {
    static const Methods table{method<&PipelineState::max_threads>("maxTotalThreadsPerThreadgroup")};
    return table;
  }

  UInteger max_threads() { return threads; }

  std::shared_ptr<Function> function;
  UInteger threads;
};

Object* make_command_queue(bool backward);

}  // namespace stand_in

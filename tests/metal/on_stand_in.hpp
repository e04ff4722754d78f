#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <utility>

#include "base/text.hpp"
#include "gpu/metal/metal.hpp"
#include "metal/stand_in/stand_in.hpp"

namespace llmcore::test {

inline constexpr std::size_t backward_device = 0;
inline constexpr std::size_t forward_device = 1;

/// The norm as spirv-cross writes it from 2024 on, with a shared array in a template.
inline std::string with_array_templates(std::string source) {
  if (source.find("spvUnsafeArray") != std::string::npos) return source;
  const auto replace_all = [&](std::string_view old, std::string_view text) {
    for (std::size_t at = 0; (at = source.find(old, at)) != std::string::npos; at += text.size())
      source.replace(at, old.size(), text);
  };
  replace_all("threadgroup float (&reduced)[1024]", "threadgroup spvUnsafeArray<float, 1024>& reduced");
  replace_all("threadgroup float reduced[1024]", "threadgroup spvUnsafeArray<float, 1024> reduced");
  // The product kernel has the template's definition with any version.
  const std::string_view product = as_text(gpu::metal::msl("product"));
  const std::size_t start = product.rfind("template", product.find("struct spvUnsafeArray"));
  return source.insert(source.find("struct "),
                       product.substr(start, product.find("\n};", start) + 4 - start));
}

/// Each test has to release every object that it makes, even on a path that fails.
class OnStandIn : public testing::Test {
 protected:
  void TearDown() override {
    stand_in::faults = {};
    stand_in::check_for_leaks(objects_before_);
  }

  /// A device on which every shader is `source`.
  static std::shared_ptr<gpu::Api> open_with(std::string source, std::size_t device = backward_device) {
    static std::string kept;
    kept = std::move(source);
    return gpu::metal::open_api(device, false, [](std::string_view) { return bytes_of(kept); });
  }

  const int objects_before_ = stand_in::counts.live_objects;
};

}  // namespace llmcore::test

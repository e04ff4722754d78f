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

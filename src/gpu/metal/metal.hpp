#pragma once

// The way into Metal.
//
// The kernels are the GLSL shaders that need no optional feature, which the build translates to MSL 2.3
// (macOS 11). They are compiled on first use with fast math off, because the language then lets a product and
// a sum fuse only within a statement, and decoding never has both in one. The option for that,
// `fastMathEnabled`, is deprecated from macOS 15, but its successor does not exist before.
//
// A Mac allows 31 buffers, 4 KB through `setBytes` and 32 KB of threadgroup memory. The kernels use at most
// 20, 128 bytes and 16 KiB. The specification lets a GPU round toward zero and flush subnormals, which would
// cost decoding its exact bits.

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gpu/api.hpp"

namespace llmcore::gpu::metal {

/// Describes the devices, best first. Fails, saying why, if there is none.
std::vector<std::string> describe_devices();

/// The MSL of a shader, whose kernel is `main0`, or nothing. The build generates the definition.
std::span<const std::byte> msl(std::string_view shader);
using FindShader = decltype(&msl);

/// Opens device `index` of that list. `plain` keeps dispatches from overlapping.
std::shared_ptr<Api> open_api(std::size_t index, bool plain, FindShader find_shader = msl);

}  // namespace llmcore::gpu::metal

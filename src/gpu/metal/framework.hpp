#pragma once

// All that the device uses of Foundation and Metal, with the types and values of Apple's headers.
// Everything here exists in macOS 11.

#include <cstddef>

#include "gpu/metal/objc.hpp"

namespace llmcore::gpu::metal {

/// `NSUInteger`, which every enumeration here is too.
using UInteger = unsigned long;

namespace ns {

inline constexpr UInteger utf8_encoding = 4;

// NSObject
inline constexpr Method<"alloc", Id()> alloc;
inline constexpr Method<"init", Id()> init;
inline constexpr Method<"retain", Id()> retain;
inline constexpr Method<"release", void()> release;

// NSString
inline constexpr Method<"initWithBytes:length:encoding:", Id(const void*, UInteger, UInteger)>
    init_with_bytes;
inline constexpr Method<"UTF8String", const char*()> utf8_string;

// NSArray
inline constexpr Method<"count", UInteger()> count;
inline constexpr Method<"objectAtIndex:", Id(UInteger)> object_at;

// NSError
inline constexpr Method<"code", long()> code;
inline constexpr Method<"localizedDescription", Id()> localized_description;

}  // namespace ns

namespace mtl {

struct Size {
  UInteger width = 1;
  UInteger height = 1;
  UInteger depth = 1;
};

inline constexpr long family_apple7 = 1007;  ///< The M1 and later.
inline constexpr UInteger storage_mode_shared = 0;
inline constexpr UInteger language_version_2_3 = (2 << 16) + 3;
inline constexpr UInteger data_type_uint = 33;
inline constexpr UInteger pipeline_option_none = 0;
inline constexpr UInteger dispatch_type_serial = 0;
inline constexpr UInteger dispatch_type_concurrent = 1;
inline constexpr UInteger barrier_scope_buffers = 1;
inline constexpr UInteger status_completed = 4;
inline constexpr long error_out_of_memory = 8;

// MTLDevice
inline constexpr Method<"name", Id()> name;
inline constexpr Method<"isLowPower", bool()> is_low_power;
inline constexpr Method<"supportsFamily:", bool(long)> supports_family;
inline constexpr Method<"maxBufferLength", UInteger()> max_buffer_length;
inline constexpr Method<"newCommandQueue", Id()> new_command_queue;
inline constexpr Method<"newBufferWithLength:options:", Id(UInteger, UInteger)> new_buffer;
inline constexpr Method<"newLibraryWithSource:options:error:", Id(Id, Id, Id*)> new_library;
inline constexpr Method<"newComputePipelineStateWithDescriptor:options:reflection:error:",
                        Id(Id, UInteger, Id*, Id*)>
    new_pipeline_state;

// MTLBuffer
inline constexpr Method<"contents", void*()> contents;

// MTLCompileOptions
inline constexpr Method<"setFastMathEnabled:", void(bool)> set_fast_math;
inline constexpr Method<"setLanguageVersion:", void(UInteger)> set_language_version;

// MTLFunctionConstantValues
inline constexpr Method<"setConstantValue:type:atIndex:", void(const void*, UInteger, UInteger)> set_constant;

// MTLLibrary
inline constexpr Method<"newFunctionWithName:constantValues:error:", Id(Id, Id, Id*)> new_function;

// MTLComputePipelineDescriptor
inline constexpr Method<"setComputeFunction:", void(Id)> set_function;
inline constexpr Method<"setMaxTotalThreadsPerThreadgroup:", void(UInteger)> set_max_threads;

// MTLComputePipelineState
inline constexpr Method<"maxTotalThreadsPerThreadgroup", UInteger()> max_threads;

// MTLCommandQueue
inline constexpr Method<"commandBuffer", Id()> command_buffer;

// MTLCommandBuffer
inline constexpr Method<"computeCommandEncoderWithDispatchType:", Id(UInteger)> compute_encoder;
inline constexpr Method<"blitCommandEncoder", Id()> blit_encoder;
inline constexpr Method<"commit", void()> commit;
inline constexpr Method<"waitUntilCompleted", void()> wait_until_completed;
inline constexpr Method<"status", UInteger()> status;
inline constexpr Method<"error", Id()> error;

// MTLCommandEncoder
inline constexpr Method<"endEncoding", void()> end_encoding;

// MTLComputeCommandEncoder
inline constexpr Method<"setComputePipelineState:", void(Id)> set_pipeline_state;
inline constexpr Method<"setBytes:length:atIndex:", void(const void*, UInteger, UInteger)> set_bytes;
inline constexpr Method<"setBuffer:offset:atIndex:", void(Id, UInteger, UInteger)> set_buffer;
inline constexpr Method<"dispatchThreadgroups:threadsPerThreadgroup:", void(Size, Size)>
    dispatch_threadgroups;
inline constexpr Method<"memoryBarrierWithScope:", void(UInteger)> memory_barrier;

// MTLBlitCommandEncoder
inline constexpr Method<"copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:",
                        void(Id, UInteger, Id, UInteger, UInteger)>
    copy_buffer;

}  // namespace mtl
}  // namespace llmcore::gpu::metal

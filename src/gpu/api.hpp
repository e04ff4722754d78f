// What a GPU API has to provide. Everything else in src/gpu is written once, on top of this.
// Failures are thrown with `fail`, and carry the API's own account of the cause.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace llmcore::gpu {

/// Buffers are bound at 1, 2, ... Binding 0 stays free, because Metal receives the arguments there.
inline constexpr std::uint32_t first_binding = 1;
inline constexpr std::uint32_t max_bindings = 19;
inline constexpr std::uint32_t max_argument_bytes = 128;
/// A multiple of every API's alignment for the offset of a binding.
inline constexpr std::uint64_t binding_alignment = 256;
/// The most workgroups that any axis of a dispatch has.
inline constexpr std::uint32_t max_workgroups_per_axis = 65535;

struct Capabilities {
  std::string description{};
  std::uint64_t max_binding_bytes = std::uint64_t{1} << 27;  ///< No more than one allocation can hold.
  std::uint32_t max_threads = 128;                           ///< In a workgroup, for any kernel.
  std::uint32_t compute_units = 32;                          ///< An estimate, where the API does not say.
  /// The multiply-adds that one submission may hold. Drivers end one that takes seconds, and lose the device.
  std::uint64_t submission_work = std::uint64_t{1} << 34;
  /// The turns that all loops of a thread may make together.
  std::uint64_t max_loop_turns = UINT64_MAX;
  bool packs_nearest_halves = false;  ///< Whether `packHalf2x16` is known to round to nearest.
  bool unpacks_subnormals = false;    ///< Whether `unpackHalf2x16` is known not to flush them.
  bool software = false;              ///< Runs on the CPU, so that compiling costs more than running.
  bool unified_memory = false;        ///< Whether `MemoryKind::device` is mapped too.
  bool integer_dot = false;           ///< Whether the shader `product_dot` can run.
  /// "khr" or "nv" if the shaders for 16 x 16 cooperative matrices on subgroups of 32 can run, and else
  /// empty.
  std::string_view matrix_extension{};
};

enum class MemoryKind {
  device,    ///< Fastest for kernels.
  upload,    ///< Mapped, and fast for the host to write.
  download,  ///< Mapped, and fast for the host to read.
};

/// One allocation. It has to outlive the submissions that use it.
class Memory {
 public:
  virtual ~Memory() = default;

  /// The bytes as the host sees them, with no need to flush, or null if it cannot.
  virtual std::byte* mapped() const = 0;
};

struct Extent {
  const Memory* memory = nullptr;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

/// A shader with its constants fixed.
class Pipeline {
 public:
  virtual ~Pipeline() = default;
};

struct Dispatch {
  const Pipeline* pipeline = nullptr;
  std::span<const Extent> bindings{};  ///< All that the shader declares: aligned, and none empty.
  std::span<const std::byte> arguments{};
  std::array<std::uint32_t, 2> workgroups{1, 1};
};

/// Commands for one submission at a time, used by one thread at a time. Commands may overlap on the
/// device unless a barrier parts them. A submission sees the effects of all earlier submissions.
class Commands {
 public:
  virtual ~Commands() = default;

  /// Starts afresh, dropping whatever was recorded. Any earlier submission has been waited for.
  virtual void begin() = 0;
  virtual void dispatch(const Dispatch& dispatch) = 0;
  /// The ranges are equally long and apart. Offsets and lengths are multiples of 4.
  virtual void copy(const Extent& from, const Extent& to) = 0;
  /// Later commands start after earlier ones have ended, and see what they wrote.
  virtual void barrier() = 0;
  /// Ends the recording. After its wait, it may be submitted again.
  virtual void submit() = 0;
  /// Blocks until the submission has ended and the host can read what it wrote.
  virtual void wait() = 0;
};

/// An open device. It may be called from several threads, and outlives everything that it makes.
class Api {
 public:
  virtual ~Api() = default;

  virtual const Capabilities& capabilities() const = 0;
  virtual std::unique_ptr<Memory> allocate(std::uint64_t bytes, MemoryKind kind) = 0;
  /// `shader` is a name from tools/cmake/gpu.cmake, without that of `matrix_extension`. `constants[i]` is the
  /// `uint` constant of id `i`, and constant 0 is the number of threads in a workgroup. A shader need not use
  /// every id.
  virtual std::unique_ptr<Pipeline> compile(std::string_view shader,
                                            std::span<const std::uint32_t> constants) = 0;
  virtual std::unique_ptr<Commands> make_commands() = 0;

  /// All that has been compiled or restored, if the API leaves it to the program to keep.
  virtual std::vector<std::uint8_t> saved_pipelines() { return {}; }
  /// Takes what any device has saved, intact, before anything is compiled.
  virtual void restore_pipelines(std::span<const std::byte> /*saved*/) {}
};

}  // namespace llmcore::gpu

#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/arithmetic.hpp"
#include "compute/handles.hpp"
#include "gpu/context.hpp"

namespace llmcore::gpu {

class GpuStorage final : public compute::Storage {
 public:
  GpuStorage(std::shared_ptr<const compute::Device> device, Allocation allocation)
      : Storage(std::move(device), nullptr), allocation_(std::move(allocation)) {}

  const Extent& range() const { return allocation_.range(); }

 private:
  Allocation allocation_;
};

/// Vectors of 4-byte elements in device memory, or none.
struct Vectors {
  Vectors() = default;
  Vectors(const Extent& range, std::size_t vector_stride)
      : memory(range.memory), start(range.offset / 4), size(range.bytes / 4), stride(vector_stride) {}
  template <typename T>
  Vectors(const Buffer<T>& buffer) {
    if (!buffer) return;
    const Extent& range = compute::storage_of<GpuStorage>(buffer).range();
    memory = range.memory;
    start = range.offset / 4 + buffer.offset();
    size = buffer.size();
    stride = buffer.stride();
  }

  explicit operator bool() const { return memory != nullptr; }

  bool operator==(const Vectors&) const = default;

  /// The bytes from the first of `count` vectors to the last.
  Extent extent(std::size_t count, std::size_t width) const {
    return memory ? Extent{memory, 4 * start, 4 * ((count - 1) * stride + width)} : Extent{};
  }

  /// Whether both begin at one element. An input that does so with an output is that output.
  bool starts_with(const Vectors& other) const { return memory == other.memory && start == other.start; }

  /// The view that begins at this element of this vector.
  Vectors from(std::size_t vector, std::size_t element = 0) const {
    Vectors part = *this;
    part.start += vector * stride + element;
    part.size -= vector * stride + element;
    return part;
  }

  const Memory* memory = nullptr;
  std::size_t start = 0;
  std::size_t size = 0;  ///< Up to the end of the buffer.
  std::size_t stride = 0;
};

enum class Access {
  constant,  ///< Weights, which no submission writes. They come last among bindings, and have no view.
  read,
  write,  ///< And perhaps read.
};

struct Binding {
  /// Null for a buffer that the shader declares but will not touch.
  Extent range{};
  Access access = Access::read;
  /// Where the vectors lie within the range, as shaders/arguments.inc says.
  std::uint32_t view = 0;
};

inline Binding constant(const Allocation& allocation) { return {allocation.range(), Access::constant}; }

/// The size of a dispatch.
struct Grid {
  std::size_t workgroups = 0;
  std::size_t work = 0;  ///< Its time, as so many multiply-adds of a large product.
};

/// The work of passing one value through a kernel that is no product.
inline constexpr std::size_t value_work = 32;

/// Calls `body(first, count)` for chunks of `total` things, `step` at a time.
template <typename Body>
void for_each_chunk(std::size_t total, std::size_t step, const Body& body) {
  for (std::size_t first = 0; first < total; first += step) body(first, std::min(step, total - first));
}

/// Every device allows workgroups of this size.
inline constexpr std::size_t usual_threads = 128;

inline Grid a_thread_each(std::size_t values) {
  return {divide_up(values, usual_threads), value_work * values};
}

inline bool overlap(const Extent& a, const Extent& b) {
  return a.memory == b.memory && a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes;
}

/// Something that an earlier command of the list has left in memory. It is forgotten when a later one writes
/// to any of `ranges`.
template <typename Fact>
struct Known {
  std::optional<Fact> fact{};
  std::array<Extent, 3> ranges{};

  bool depends_on(const Extent& range) const {
    return std::any_of(ranges.begin(), ranges.end(), [&](const Extent& own) { return overlap(own, range); });
  }
};

/// `output` holds the RMS norm of `input`.
struct NormedVectors {
  Vectors input{}, output{}, gain{};
  std::size_t count = 0;
  std::size_t width = 0;
  float epsilon = 0;
};

/// The scratch memory for F16 holds these vectors.
struct ConvertedVectors {
  Vectors input{}, gain{};
  float epsilon = 0;
  std::size_t count = 0;
  Range columns{};
  std::size_t parts = 0;

  bool operator==(const ConvertedVectors&) const = default;
};

/// Records one list of commands at a time, with barriers only where one command depends on another. A list
/// goes to the device in as many submissions as keep each of them short.
class Encoder {
 public:
  /// Memory that lasts from the command that writes it to the commands that read it.
  enum class Scratch {
    gate,
    sorted_input,
    phase_ids,
    phase_sums,
    sums,
    routes,
    halves,
    vector_scales,
    logits,
    summaries,
    splits
  };

  explicit Encoder(Context& context);

  const Capabilities& capabilities() const { return context_.capabilities(); }

  /// Drops the last list, which has ended or never started.
  void begin();
  /// If either fails, nothing is left running. Else the list may be submitted again.
  void submit();
  void wait();

  /// Binds `count` vectors of `width`.
  Binding bind(const Vectors& vectors, std::size_t count, std::size_t width, Access access) const {
    return bind_elements(vectors, (count - 1) * vectors.stride + width, access);
  }
  /// Binds consecutive elements.
  Binding read_run(const Vectors& run, std::size_t first, std::size_t length) const {
    return bind(run.from(0, first), 1, length, Access::read);
  }

  /// How many vectors, but at least one, fit a binding at any of these strides and a submission at `work`
  /// each.
  std::size_t most_vectors(std::initializer_list<std::size_t> strides, std::size_t work = 1) const;
  /// Refuses `operation`, over `length` values, if the device would cut its loops short.
  void require_loop_turns(std::size_t turns, std::string_view operation, std::size_t length) const;

  /// The first binding that has memory is one that the shader writes. `arguments` is a struct of
  /// shaders/arguments.inc.
  template <typename Arguments>
  void dispatch(std::string_view shader, const Constants& constants, std::initializer_list<Binding> bindings,
                const Arguments& arguments, Grid grid) {
    dispatch(context_.pipeline(shader, constants), bindings, std::as_bytes(std::span(&arguments, 1)), grid);
  }
  void copy(const Extent& from, const Extent& to);

  Extent scratch(Scratch purpose, std::size_t bytes);

  Known<NormedVectors>& normed() { return normed_; }
  Known<ConvertedVectors>& converted() { return converted_; }

 private:
  Binding bind_elements(const Vectors& vectors, std::size_t elements, Access access) const;
  void dispatch(const Pipeline& pipeline, std::initializer_list<Binding> bindings,
                std::span<const std::byte> arguments, Grid grid);
  void begin_submission();
  /// Where the next command goes, after any barrier that it needs.
  Commands& commands_for(std::initializer_list<Binding> uses, std::size_t work);

  Context& context_;
  std::array<Allocation, static_cast<std::size_t>(Scratch::splits) + 1> scratch_;
  std::vector<Allocation> outgrown_;
  Known<NormedVectors> normed_;
  Known<ConvertedVectors> converted_;
  /// What has been read and written since the last barrier.
  std::vector<Binding> unordered_;
  std::vector<std::unique_ptr<Commands>> submissions_;
  std::size_t recorded_ = 0;  ///< How many of them the list has.
  std::size_t submitted_ = 0;
  std::size_t work_ = 0;  ///< In the last one.
};

}  // namespace llmcore::gpu

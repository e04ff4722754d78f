#pragma once

#include <cstddef>
#include <memory>

namespace llmcore {

/// Uninitialised memory that starts on a cache line. Large blocks ask the system for huge pages, which are
/// quicker to fill and to stream through.
class AlignedBytes {
 public:
  AlignedBytes() = default;
  /// Throws `std::bad_alloc`.
  explicit AlignedBytes(std::size_t size);

  /// Null if the size is zero.
  std::byte* data() const { return bytes_.get(); }
  std::size_t size() const { return bytes_ ? bytes_.get_deleter().size : 0; }

 private:
  struct Release {
    std::size_t size;
    void operator()(std::byte* bytes) const;
  };

  std::unique_ptr<std::byte, Release> bytes_{nullptr, Release{0}};
};

}  // namespace llmcore

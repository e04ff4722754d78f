#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace llmcore {
namespace detail {
class Storage;
struct Handles;
}  // namespace detail

/// What a buffer can hold: activations, or ids.
template <typename T>
concept BufferElement = std::same_as<T, float> || std::same_as<T, std::int32_t>;

/// A view of memory on a backend's device, from `Backend::allocate` or `borrow`. Copies and views share the
/// memory, which lives as long as any of them. An operation finds vector `v` at element `v * stride()` of the
/// view.
template <BufferElement T>
class Buffer {
 public:
  /// No buffer, for an optional argument or after a move.
  Buffer() = default;

  /// The host's own memory, as a buffer of any CPU backend. Nothing is copied, allocated or kept alive.
  /// Operations refuse to write to a read-only one.
  static Buffer borrow(std::span<T> values);
  static Buffer borrow_read_only(std::span<const T> values);

  explicit operator bool() const { return storage_ != nullptr; }

  /// The number of elements from the start of the view to the end of the memory.
  std::size_t size() const { return storage_ ? size_ : 0; }
  /// Where the view starts in the memory, in elements. Borrowed memory counts from address 0.
  std::size_t offset() const { return offset_; }
  /// The elements from one vector's start to the next; 0 means that each follows the last without a gap.
  std::size_t stride() const { return stride_; }

  /// The view that starts `offset` elements into this one. Operations refuse a view that is too short.
  Buffer view(std::size_t offset, std::size_t stride = 0) const {
    Buffer part = *this;
    const std::size_t skipped = offset < size_ ? offset : size_;
    part.offset_ += skipped;
    part.size_ -= skipped;
    part.stride_ = stride;
    return part;
  }

 private:
  friend struct detail::Handles;

  std::shared_ptr<detail::Storage> storage_;
  std::size_t offset_ = 0;
  std::size_t size_ = 0;
  std::size_t stride_ = 0;
};

}  // namespace llmcore

#include "llmcore/compute/buffer.hpp"

#include <cstdint>
#include <new>

#include "compute/handles.hpp"

namespace llmcore {
namespace {

/// Never destroyed, and not counted, so that threads share no cache line by copying a buffer.
template <bool writable>
std::shared_ptr<detail::Storage> address_space() {
  alignas(detail::Storage) static std::byte room[sizeof(detail::Storage)];
  static auto* const storage = new (room) detail::Storage(nullptr, nullptr, writable);
  return {std::shared_ptr<void>(), storage};
}

template <bool writable, typename T>
Buffer<T> borrowed(std::span<const T> values) {
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(values.data()) / sizeof(T);
  return detail::Handles::buffer<T>(address_space<writable>(), offset, values.size());
}

}  // namespace

template <BufferElement T>
Buffer<T> Buffer<T>::borrow(std::span<T> values) {
  return borrowed<true, T>(values);
}

template <BufferElement T>
Buffer<T> Buffer<T>::borrow_read_only(std::span<const T> values) {
  return borrowed<false>(values);
}

template class Buffer<float>;
template class Buffer<std::int32_t>;

}  // namespace llmcore

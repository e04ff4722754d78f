#pragma once

#include <cstddef>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

namespace llmcore {

/// A parameter that borrows a list of texts for the length of a call: braces, or any contiguous container
/// of `std::string` or `std::string_view`. Do not store one.
class TextList {
 public:
  TextList() = default;
  TextList(std::initializer_list<std::string_view> texts) noexcept : views_(texts.begin(), texts.size()) {}

  template <typename Texts>
  requires std::is_convertible_v<const Texts&, std::span<const std::string>> TextList(const Texts& texts)
  noexcept : strings_(texts) {}

  template <typename Texts>
  requires std::is_convertible_v<const Texts&, std::span<const std::string_view>> TextList(const Texts& texts)
  noexcept : views_(texts) {}

  std::size_t size() const noexcept { return strings_.size() + views_.size(); }

  /// Requires `index < size()`.
  std::string_view operator[](std::size_t index) const noexcept {
    return strings_.empty() ? views_[index] : strings_[index];
  }

 private:
  std::span<const std::string> strings_;
  std::span<const std::string_view> views_;
};

}  // namespace llmcore

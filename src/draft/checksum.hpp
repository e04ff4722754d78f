#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace llmcore::drafting {

/// XXH64 with seed 0, for data whose size is a multiple of 8 bytes.
class Checksum {
 public:
  Checksum();

  /// Each piece is a multiple of 8 bytes too.
  void add(std::span<const std::byte> bytes);
  std::uint64_t value() const;

 private:
  using Stripe = std::array<std::uint64_t, 4>;

  void add_word(std::uint64_t word);

  Stripe lanes_;
  Stripe pending_{};
  std::uint64_t words_ = 0;
};

}  // namespace llmcore::drafting

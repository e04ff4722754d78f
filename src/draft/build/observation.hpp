#pragma once

// An observation is one place in the corpus: the key of a context, and the token that followed it. Building a
// table is mostly moving them about, so each format has the smallest type that holds them.

#include <cstdint>

#include "draft/table/native_format.hpp"
#include "llmcore/draft/detail/ember_format.hpp"

namespace llmcore::drafting {

class EmberObservation {
 public:
  using Hasher = detail::EmberHasher;

  EmberObservation() = default;
  EmberObservation(std::uint64_t key, std::uint32_t token) : bits_(key << 16 | token) {}

  std::uint64_t key() const { return bits_ >> 16; }
  std::uint32_t token() const { return bits_ & 0xFFFF; }

 private:
  std::uint64_t bits_;
};

class [[gnu::packed, gnu::aligned(4)]] NativeObservation {
 public:
  using Hasher = NativeHasher;

  NativeObservation() = default;
  NativeObservation(std::uint64_t key, std::uint32_t token) : key_(key), token_(token) {}

  std::uint64_t key() const { return key_; }
  std::uint32_t token() const { return token_; }

 private:
  std::uint64_t key_;
  std::uint32_t token_;
};

}  // namespace llmcore::drafting

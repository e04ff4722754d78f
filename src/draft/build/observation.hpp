#pragma once

// An observation is one place in the corpus: the key of a context, and the token that followed it. Building a
// table is mostly moving them about, so each format has the smallest type that holds them.

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "draft/build/spool.hpp"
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

/// Which contexts a table stores.
struct EntryRule {
  std::size_t vocab_size = 0;
  std::uint64_t min_count = 1;
  double min_confidence = 0;

  /// Adds the entry for `key` to `out` if it qualifies: `token` followed it in `count` of `observations`
  /// cases.
  void keep(std::uint64_t key, std::uint32_t token, std::uint64_t count, std::uint64_t observations,
            Spool<Entry>& out) const {
    const double share = static_cast<double>(count) / static_cast<double>(observations);
    if (observations < min_count || share < min_confidence) return;
    out.push(Entry::of(key, token, confidence_of(share), observations));
  }

  /// A share in 255ths, with halves rounded to even.
  static std::uint8_t confidence_of(double share) {
    return static_cast<std::uint8_t>(std::lrint(share * 255));
  }
};

}  // namespace llmcore::drafting

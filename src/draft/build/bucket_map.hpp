#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

namespace llmcore::drafting {

/// Assigns keys to buckets by their leading bits, so that a greater key never gets an earlier bucket.
struct BucketMap {
  static constexpr std::size_t bucket_count = 256;

  /// For keys that differ only in their low `key_bits` bits, and are spread evenly there.
  static BucketMap even(unsigned key_bits) {
    BucketMap map{key_bits - std::min(key_bits, 8U), std::vector<std::uint8_t>(bucket_count)};
    std::iota(map.buckets.begin(), map.buckets.end(), 0);
    return map;
  }

  /// For keys of which about `counts[i]` have `key >> shift` equal to i. There is a power of two of counts.
  static BucketMap balanced(unsigned shift, std::span<const std::uint64_t> counts) {
    const std::uint64_t per_bucket =
        std::accumulate(counts.begin(), counts.end(), std::uint64_t{0}) / bucket_count + 1;
    BucketMap map{shift, {}};
    std::uint64_t before = 0;
    for (const std::uint64_t count : counts) {
      // By its middle, a very common value gets a bucket to itself.
      map.buckets.push_back(static_cast<std::uint8_t>((before + count / 2) / per_bucket));
      before += count;
    }
    return map;
  }

  unsigned shift = 0;
  /// Indexed by the low bits of `key >> shift`.
  std::vector<std::uint8_t> buckets{};
};

}  // namespace llmcore::drafting

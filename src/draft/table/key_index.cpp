#include "draft/table/key_index.hpp"

#include <span>

#include "base/error.hpp"

namespace llmcore::drafting {
namespace {

constexpr std::uint64_t most_cells = std::uint64_t{1} << 31;
/// A search among more keys than this halves the range rather than stepping through it.
constexpr std::size_t longest_scan = 24;

}  // namespace

void check_entry_count(std::uint64_t count) {
  if (count <= UINT32_MAX) return;
  fail(ErrorCode::limit_exceeded, "draft table: an order holds at most {} entries, found {}", UINT32_MAX,
       count);
}

KeyIndex::KeyIndex(detail::KeyColumn keys, Options options) : keys_(keys) {
  check_entry_count(keys.count);
  if (options.scramble) scramble();
  if (keys.count != 0) largest_ = keys_[keys.count - 1];
  shift_ = static_cast<unsigned>(std::bit_width(largest_ >> 32));
  const std::uint64_t cells =
      std::min<std::uint64_t>(keys.count * cells_per_bucket / options.keys_per_bucket, most_cells);
  const std::uint64_t range = (largest_ >> shift_) + 1;
  scale_ = (cells << 32) / range;
  fill_buckets();
}

void KeyIndex::scramble() {
  multiplier_ = detail::golden_gamma;
  scrambled_.resize(keys_.count);
  for (std::size_t i = 0; i < keys_.count; ++i) scrambled_[i] = {keys_[i] * multiplier_, i};
  std::sort(scrambled_.begin(), scrambled_.end(), [](const auto& a, const auto& b) { return a.key < b.key; });
  keys_ = {std::as_bytes(std::span(scrambled_)).data(), sizeof(ScrambledKey), keys_.count};
}

void KeyIndex::fill_buckets() {
  const detail::KeyColumn keys = keys_;
  const auto count = static_cast<std::uint32_t>(keys.count);
  buckets_.assign(cell_of(largest_) / cells_per_bucket + 2, {});
  // Each key overwrites the start of the next bucket, without a branch. Those after an empty one are set
  // below.
  Bucket* const buckets = buckets_.data();
  const unsigned shift = shift_;
  const std::uint64_t scale = scale_;
  for (std::uint32_t i = 0; i < count; ++i) {
    const std::uint64_t cell = (keys[i] >> shift) * scale >> 32;
    Bucket* const bucket = &buckets[cell / cells_per_bucket];
    bucket[0].cells_in_use |= 1U << cell % cells_per_bucket;
    bucket[1].first = i + 1;
  }
  std::uint32_t first = 0;
  for (Bucket& bucket : buckets_) bucket.first = first = std::max(first, bucket.first);
}

std::size_t KeyIndex::search_on(Probe probe, std::size_t from) const {
  const std::size_t end = buckets_[probe.cell / cells_per_bucket + 1].first;
  if (end - from > longest_scan) return keys_.find(probe.key, from, end - from);
  while (from + 1 < end && keys_[from] < probe.key) ++from;
  return keys_[from] == probe.key ? from : detail::no_entry;
}

}  // namespace llmcore::drafting

#include "draft/order_counter.hpp"

#include <algorithm>
#include <bit>

namespace llmcore::drafting {
namespace {

constexpr std::size_t shortest_chunk = 67;
/// Not a multiple of a page, so that the open chunks do not share cache sets.
constexpr std::size_t longest_chunk = 1371;
constexpr std::size_t longest_sort = std::size_t{1} << 22;

}  // namespace

// An eighth of the memory is for open chunks, up to half for sorting, and three eighths for full chunks.
OrderCounter::OrderCounter(const EntryRule& rule, std::uint64_t memory, const std::string& directory,
                           ProgressMeter& progress)
    : rule_(rule),
      progress_(progress),
      chunk_length_(std::clamp<std::uint64_t>(memory / 8 / bucket_count / sizeof(Observation), shortest_chunk,
                                              longest_chunk)),
      sort_capacity_(
          std::clamp<std::uint64_t>(memory / 4 / sizeof(Observation), longest_chunk, longest_sort)),
      space_(memory / 8 * 3, directory),
      sorter_(rule),
      open_chunks_(bucket_count * chunk_length_),
      chunk_(chunk_length_) {
  sorting_.reserve(2 * sort_capacity_);  // Pages cost nothing until a bucket needs them.
}

void OrderCounter::start(unsigned key_bits) {
  shift_ = key_bits - std::min(key_bits, radix_bits);
  first_offset_ = space_.size();
  buckets_.assign(bucket_count, {});
  open_lengths_.fill(1);
}

void OrderCounter::add(std::span<const Observation> observations) {
  const unsigned shift = shift_;
  const std::size_t chunk_length = chunk_length_;
  Observation* const chunks = open_chunks_.data();
  for (const Observation& observation : observations) {
    const std::size_t bucket = (observation.key >> shift) % bucket_count;
    const std::uint32_t length = open_lengths_[bucket]++;
    chunks[bucket * chunk_length + length] = observation;
    if (length + 1 == chunk_length) [[unlikely]] {
      flush(bucket);
    }
  }
}

void OrderCounter::flush(std::size_t bucket) {
  const std::span chunk(&open_chunks_[bucket * chunk_length_], std::exchange(open_lengths_[bucket], 1));
  if (chunk.size() == 1) return;
  Bucket chain = buckets_[bucket];
  for (const Observation& observation : chunk.subspan(1)) {
    chain.any_bits |= observation.key;
    chain.all_bits &= observation.key;
  }
  chunk.front() = {std::exchange(chain.last_chunk, space_.size()), 0};
  chain.size += chunk.size() - 1;
  buckets_[bucket] = chain;
  space_.append(std::as_bytes(chunk));
}

template <typename Visit>
void OrderCounter::for_each_chunk(const Bucket& bucket, const Visit& visit) {
  std::uint64_t offset = bucket.last_chunk;
  for (std::uint64_t left = bucket.size; left > 0;) {
    const std::size_t count = (left - 1) % (chunk_length_ - 1) + 1;
    const std::span chunk(chunk_.data(), count + 1);
    space_.read_at(offset, std::as_writable_bytes(chunk));
    offset = chunk.front().key;
    left -= count;
    visit(chunk.subspan(1));
  }
}

void OrderCounter::finish(Spool<Entry>& out) {
  for (std::size_t bucket = 0; bucket < bucket_count; ++bucket) flush(bucket);
  const std::vector<Bucket> buckets = std::move(buckets_);
  const std::uint64_t first_offset = first_offset_;
  for (const Bucket& bucket : buckets) {
    if (bucket.size == 0) continue;
    const std::uint64_t differing_bits = bucket.any_bits ^ bucket.all_bits;
    if (bucket.size > sort_capacity_ && differing_bits != 0) {
      start(static_cast<unsigned>(std::bit_width(differing_bits)));
      for_each_chunk(bucket, [&](std::span<const Observation> chunk) { add(chunk); });
      finish(out);
      continue;
    }
    bucket.size > sort_capacity_ ? reduce_single_key(bucket, out) : reduce_in_memory(bucket, out);
    progress_.advance(bucket.size);
  }
  space_.truncate(first_offset);
}

void OrderCounter::reduce_in_memory(const Bucket& bucket, Spool<Entry>& out) {
  const std::size_t size = bucket.size;
  if (sorting_.size() < 2 * size) sorting_.resize(2 * size);
  auto next = sorting_.begin();
  for_each_chunk(bucket, [&](std::span<const Observation> chunk) {
    next = std::copy(chunk.begin(), chunk.end(), next);
  });
  sorter_.reduce({sorting_.data(), size}, {sorting_.data() + size, size}, out);
}

/// Counts a window of token ids in each pass over the bucket. One pass covers any real vocabulary.
void OrderCounter::reduce_single_key(const Bucket& bucket, Spool<Entry>& out) {
  std::vector<std::uint64_t> counts;
  std::uint32_t best_token = 0;
  std::uint64_t best_count = 0;
  for (std::uint32_t first = 0; first < rule_.vocabulary_size;) {
    counts.assign(std::min(rule_.vocabulary_size - first, ObservationSorter::most_counters), 0);
    std::uint32_t next_first = UINT32_MAX;
    for_each_chunk(bucket, [&](std::span<const Observation> chunk) {
      for (const Observation& observation : chunk) {
        const std::uint32_t token = observation.token;
        if (token < first) continue;
        if (token - first < counts.size()) {
          ++counts[token - first];
        } else {
          next_first = std::min(next_first, token);
        }
      }
    });
    const auto best = std::max_element(counts.begin(), counts.end());
    if (*best > best_count) {
      best_count = *best;
      best_token = first + static_cast<std::uint32_t>(best - counts.begin());
    }
    first = next_first;
  }
  rule_.keep(bucket.any_bits, best_token, best_count, bucket.size, out);
}

}  // namespace llmcore::drafting

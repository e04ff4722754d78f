#include "draft/build/order_counter.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace llmcore::drafting {
namespace {

constexpr std::size_t shortest_chunk = 67;
/// Not a multiple of a page, so that the open chunks do not share cache sets.
constexpr std::size_t longest_chunk = 1037;
constexpr std::size_t prefetch_distance = 16;
constexpr std::size_t longest_sort = std::size_t{1} << 22;

}  // namespace

// An eighth of the memory is for open chunks, up to half for sorting, and three eighths for full chunks.
template <typename Observation>
OrderCounter<Observation>::OrderCounter(const EntryRule& rule, std::uint64_t memory,
                                        const std::string& directory, ProgressMeter& progress)
    : rule_(rule),
      progress_(progress),
      chunk_length_(std::clamp<std::uint64_t>(memory / 8 / bucket_count / sizeof(Observation), shortest_chunk,
                                              longest_chunk)),
      sort_capacity_(
          std::clamp<std::uint64_t>(memory / 4 / sizeof(Observation), longest_chunk, longest_sort)),
      space_(memory / 8 * 3, directory),
      sorter_(rule),
      open_chunks_(bucket_count * chunk_length_ + prefetch_distance),
      chunk_(chunk_length_),
      sorting_(new Observation[2 * sort_capacity_ + 1]) {}

template <typename Observation>
void OrderCounter<Observation>::start(BucketMap map) {
  map_ = std::move(map);
  first_offset_ = space_.size();
  buckets_.assign(bucket_count, {});
  open_lengths_.fill(1);
}

template <typename Observation>
void OrderCounter<Observation>::add(std::span<const Observation> observations) {
  const unsigned shift = map_.shift;
  const std::span<const std::uint8_t> buckets = map_.buckets;
  const std::size_t chunk_length = chunk_length_;
  Observation* const chunks = open_chunks_.data();
  for (const Observation& observation : observations) {
    const std::size_t bucket = buckets[observation.key() >> shift & (buckets.size() - 1)];
    const std::uint32_t length = open_lengths_[bucket]++;
    Observation* const place = &chunks[bucket * chunk_length + length];
    *place = observation;
    __builtin_prefetch(place + prefetch_distance, 1);
    if (length + 1 == chunk_length) [[unlikely]] {
      flush(bucket);
    }
  }
}

template <typename Observation>
void OrderCounter<Observation>::flush(std::size_t bucket) {
  const std::span chunk(&open_chunks_[bucket * chunk_length_], std::exchange(open_lengths_[bucket], 1));
  if (chunk.size() == 1) return;
  Bucket& chain = buckets_[bucket];
  chunk.front() = {std::exchange(chain.last_chunk, space_.size()), 0};
  chain.size += chunk.size() - 1;
  space_.append(std::as_bytes(chunk));
}

template <typename Observation>
template <typename Visit>
void OrderCounter<Observation>::for_each_chunk(const Bucket& bucket, const Visit& visit) {
  std::uint64_t offset = bucket.last_chunk;
  for (std::uint64_t left = bucket.size; left > 0;) {
    const std::size_t count = last_chunk_size(left);
    const std::span chunk(chunk_.data(), count + 1);
    space_.read_at(offset, std::as_writable_bytes(chunk));
    offset = chunk.front().key();
    left -= count;
    visit(chunk.subspan(1));
  }
}

template <typename Observation>
void OrderCounter<Observation>::finish(Spool<Entry>& out) {
  for (std::size_t bucket = 0; bucket < bucket_count; ++bucket) flush(bucket);
  const std::vector<Bucket> buckets = std::move(buckets_);
  const std::uint64_t first_offset = first_offset_;
  for (const Bucket& bucket : buckets) {
    if (bucket.size == 0) continue;
    bucket.size <= sort_capacity_ ? reduce_in_memory(bucket, out) : reduce_large(bucket, out);
  }
  space_.truncate(first_offset);
}

template <typename Observation>
void OrderCounter<Observation>::reduce_in_memory(const Bucket& bucket, Spool<Entry>& out) {
  // Read from the back, each chunk's link lands where the end of the chunk before it goes next.
  const std::span<Observation> room(sorting_.get(), 2 * bucket.size + 1);
  std::uint64_t offset = bucket.last_chunk;
  for (std::size_t left = bucket.size; left > 0;) {
    const std::size_t count = last_chunk_size(left);
    left -= count;
    space_.read_at(offset, std::as_writable_bytes(room.subspan(left, count + 1)));
    offset = room[left].key();
  }
  sorter_.reduce(room.subspan(1, bucket.size), room.last(bucket.size), out);
  progress_.advance(bucket.size);
}

template <typename Observation>
void OrderCounter<Observation>::reduce_large(const Bucket& bucket, Spool<Entry>& out) {
  std::uint64_t any_bits = 0;
  std::uint64_t all_bits = UINT64_MAX;
  for_each_chunk(bucket, [&](std::span<const Observation> chunk) {
    for (const Observation& observation : chunk) {
      any_bits |= observation.key();
      all_bits &= observation.key();
    }
  });
  if (any_bits == all_bits) return reduce_single_key(bucket, all_bits, out);
  start(BucketMap::even(static_cast<unsigned>(std::bit_width(any_bits ^ all_bits))));
  for_each_chunk(bucket, [&](std::span<const Observation> chunk) { add(chunk); });
  finish(out);
}

/// Counts a window of token ids in each pass over the bucket. One pass covers any real vocabulary.
template <typename Observation>
void OrderCounter<Observation>::reduce_single_key(const Bucket& bucket, std::uint64_t key,
                                                  Spool<Entry>& out) {
  std::vector<std::uint64_t> counts;
  FollowerRanking ranking;
  for (std::uint32_t first = 0; first < rule_.vocab_size;) {
    counts.assign(std::min(rule_.vocab_size - first, most_counters), 0);
    std::uint32_t next_first = UINT32_MAX;
    for_each_chunk(bucket, [&](std::span<const Observation> chunk) {
      for (const Observation& observation : chunk) {
        const std::uint32_t token = observation.token();
        if (token < first) continue;
        if (token - first < counts.size()) {
          ++counts[token - first];
        } else {
          next_first = std::min(next_first, token);
        }
      }
    });
    for (std::uint32_t i = 0; i < counts.size(); ++i) ranking.offer(first + i, counts[i]);
    first = next_first;
  }
  rule_.keep(key, ranking, bucket.size, out);
  progress_.advance(bucket.size);
}

template class OrderCounter<EmberObservation>;
template class OrderCounter<NativeObservation>;

}  // namespace llmcore::drafting

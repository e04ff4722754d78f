#include "draft/build/observation_sorter.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace llmcore::drafting {
namespace {

constexpr std::size_t longest_short_range = 48;
constexpr unsigned most_radix_bits = 12;
/// Pivots split long ranges only down to this depth, so that no input can make them quadratic.
constexpr std::size_t deepest_pivot = 8;
/// From there on, each split of a long range uses up at least 5 bits of the key.
constexpr std::size_t deepest_radix = deepest_pivot + 64 / 5 + 1;

unsigned bits_of(std::uint64_t value) { return static_cast<unsigned>(std::bit_width(value)); }

template <typename Observation>
std::uint64_t differing_bits(std::span<Observation> observations) {
  const std::uint64_t first = observations.front().key();
  std::uint64_t bits = 0;
  for (const Observation& observation : observations) bits |= observation.key() ^ first;
  return bits;
}

/// Orders followers by count, and then puts the lowest token highest.
std::uint64_t rank_of(std::uint32_t token, std::uint64_t count) { return count << 32 | ~token; }

}  // namespace

template <typename Observation>
ObservationSorter<Observation>::ObservationSorter(const EntryRule& rule)
    : rule_(rule),
      follower_counts_(rule.vocab_size <= most_counters ? rule.vocab_size : 0),
      bin_ends_(deepest_radix) {}

template <typename Observation>
void ObservationSorter<Observation>::reduce(std::span<Observation> observations, std::span<Observation> spare,
                                            Spool<Entry>& out) {
  out_ = &out;
  if (observations.size() >= rule_.min_count) split(observations, spare, 0);
}

template <typename Observation>
void ObservationSorter<Observation>::split(Range observations, Range spare, std::size_t depth) {
  const std::size_t size = observations.size();
  const std::uint64_t first = observations.front().key();
  const std::uint64_t middle = observations[size / 2].key();
  const std::uint64_t last = observations.back().key();
  // In text, most ranges are one common context with a few strays.
  const bool dominated = first == last || middle == first || middle == last;
  if (size <= longest_short_range || (dominated && depth < deepest_pivot)) {
    split_around(first == last ? first : middle, observations, spare, depth);
  } else {
    split_by_radix(observations, spare, depth);
  }
}

/// Without a branch: the pivot's observations stay, lesser keys go to the start of `spare` and greater to its
/// end.
template <typename Observation>
void ObservationSorter<Observation>::split_around(std::uint64_t pivot, Range observations, Range spare,
                                                  std::size_t depth) {
  std::size_t less = 0;
  std::size_t equal = 0;
  std::size_t greater = 0;
  for (const Observation observation : observations) {
    observations[equal] = spare[less] = spare[spare.size() - 1 - greater] = observation;
    less += observation.key() < pivot;
    equal += observation.key() == pivot;
    greater += observation.key() > pivot;
  }
  const Range rest = observations.subspan(equal);
  if (less >= rule_.min_count) split(spare.first(less), rest.first(less), depth + 1);
  if (equal >= rule_.min_count) tally(observations.first(equal));
  if (greater >= rule_.min_count) split(spare.last(greater), rest.last(greater), depth + 1);
}

template <typename Observation>
void ObservationSorter<Observation>::split_by_radix(Range observations, Range spare, std::size_t depth) {
  const unsigned key_bits = bits_of(differing_bits(observations));
  if (key_bits == 0) return tally(observations);
  const unsigned bits = std::min({key_bits, bits_of(observations.size()), most_radix_bits});
  const auto bin_of = [shift = key_bits - bits, mask = (1U << bits) - 1](const Observation& observation) {
    return observation.key() >> shift & mask;
  };
  std::vector<std::uint32_t>& ends = bin_ends_[depth];
  ends.assign(std::size_t{1} << bits, 0);
  for (const Observation& observation : observations) ++ends[bin_of(observation)];
  std::uint32_t start = 0;
  for (std::uint32_t& bin : ends) start += std::exchange(bin, start);
  for (const Observation& observation : observations) spare[ends[bin_of(observation)]++] = observation;

  start = 0;
  for (const std::uint32_t end : ends) {
    const std::size_t count = end - start;
    if (count >= rule_.min_count)
      split(spare.subspan(start, count), observations.subspan(start, count), depth + 1);
    start = end;
  }
}

template <typename Observation>
void ObservationSorter<Observation>::tally(Range same_key) {
  FollowerRanking ranking;
  if (follower_counts_.empty()) {
    std::sort(same_key.begin(), same_key.end(),
              [](const auto& a, const auto& b) { return a.token() < b.token(); });
    for (std::size_t first = 0, end = 1; end <= same_key.size(); ++end) {
      if (end < same_key.size() && same_key[end].token() == same_key[first].token()) continue;
      ranking.offer(same_key[first].token(), end - first);
      first = end;
    }
  } else {
    std::uint64_t best = 0;
    for (const Observation& each : same_key)
      best = std::max(best, rank_of(each.token(), ++follower_counts_[each.token()]));
    if (rule_.with_runners_up && best >> 32 < same_key.size()) {
      for (const Observation& each : same_key)
        ranking.offer(each.token(), std::exchange(follower_counts_[each.token()], 0));
    } else {
      ranking.offer(~static_cast<std::uint32_t>(best), best >> 32);
      for (const Observation& each : same_key) follower_counts_[each.token()] = 0;
    }
  }
  rule_.keep(same_key.front().key(), ranking, same_key.size(), *out_);
}

template class ObservationSorter<EmberObservation>;
template class ObservationSorter<NativeObservation>;

}  // namespace llmcore::drafting

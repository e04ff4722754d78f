#include "draft/build/corpus.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.hpp"
#include "llmcore/draft/detail/ember_format.hpp"

namespace llmcore::drafting {
namespace {

// A word is a token, a token with this flag, or the break. No token has all of its 31 bits set.
constexpr std::uint32_t context_only_flag = 1U << 31;
constexpr std::uint32_t break_word = UINT32_MAX;

using Words = Spool<std::uint32_t>;

/// `tokens` has `order` earlier tokens before its start. Returns the observation of `tokens[0]`.
template <typename Observation, std::size_t order>
Observation observation_at(const std::uint32_t* tokens) {
  typename Observation::Hasher hasher;
  std::uint64_t key = 0;
#pragma GCC unroll 8
  for (std::size_t length = 1; length <= order; ++length)
    key = hasher.extend(length, *(tokens - length) & ~context_only_flag);
  return {key, tokens[0]};
}

template <typename Observation, std::size_t order>
void observe_order(const Words& words, const ObservationSink<Observation>& sink) {
  // Each block of words follows the last `order` of the one before. The corpus begins after a break.
  std::vector<std::uint32_t> window(order, break_word);
  std::vector<Observation> observations(Words::block_length);
  words.for_each_block([&](std::span<const std::uint32_t> block) {
    window.erase(window.begin(), window.end() - order);
    window.insert(window.end(), block.begin(), block.end());
    const std::uint32_t* const end = window.data() + window.size();
    Observation* out = observations.data();
    for (const std::uint32_t* word = window.data() + order; word < end;) {
      if (*word >= context_only_flag || std::find(word - order, word, break_word) != word) {
        ++word;
        continue;
      }
      do {
        *out++ = observation_at<Observation, order>(word);
      } while (++word < end && *word < context_only_flag);
    }
    sink({observations.data(), out});
  });
}

template <typename Observation, std::size_t... index>
constexpr auto observers_for(std::index_sequence<index...>) {
  return std::array{&observe_order<Observation, index + 1>...};
}

}  // namespace

Corpus::Corpus(DraftTableFormat format, std::size_t vocab_size, std::uint64_t memory, std::string directory)
    : format_(format), vocab_size_(vocab_size), words_(memory, std::move(directory)) {}

inline std::uint32_t Corpus::word_for(std::int32_t token, Role role, std::uint64_t position) const {
  const auto id = static_cast<std::uint32_t>(token);
  if (id < vocab_size_) return role == Role::counted ? id : id | context_only_flag;
  if (token == ember_break_id && format_ == DraftTableFormat::ember) return break_word;
  fail(ErrorCode::invalid_argument, "the id {} at position {} is out of range for a vocabulary size of {}",
       token, position, vocab_size_);
}

void Corpus::add(std::span<const std::int32_t> tokens, Role role) {
  const std::uint64_t size_before = words_.size();
  try {
    std::array<std::uint32_t, 1024> block;
    for (std::size_t first = 0; first < tokens.size(); first += block.size()) {
      const std::size_t count = std::min(block.size(), tokens.size() - first);
      for (std::size_t i = 0; i < count; ++i)
        block[i] = word_for(tokens[first + i], role, stream_length_ + first + i);
      words_.append({block.data(), count});
    }
  } catch (...) {
    words_.truncate(size_before);
    throw;
  }
  stream_length_ += tokens.size();
}

void Corpus::end_stream() {
  words_.push(break_word);
  stream_length_ = 0;
}

BucketMap Corpus::bucket_map(std::size_t order) const {
  if (format_ == DraftTableFormat::native) return BucketMap::even(64);
  if (order > detail::ember_packed_orders) return BucketMap::even(48);
  // These keys begin with a token. Blocks from all over the corpus show how common each is.
  constexpr std::uint64_t sampled_blocks = 256;
  constexpr std::size_t block_length = 512;
  std::vector<std::uint64_t> counts(detail::ember_id_limit);
  std::vector<std::uint32_t> block;
  for (std::uint64_t first = 0; first < size(); first += size() / sampled_blocks + block_length) {
    words_.read(first, block_length, block);
    for (const std::uint32_t word : block) ++counts[word % counts.size()];
  }
  return BucketMap::balanced(static_cast<unsigned>(16 * (order - 1)), counts);
}

template <typename Observation>
void Corpus::observe(std::size_t order, const ObservationSink<Observation>& sink) const {
  constexpr auto observers = observers_for<Observation>(std::make_index_sequence<max_draft_orders>());
  observers[order - 1](words_, sink);
}

template void Corpus::observe(std::size_t, const ObservationSink<EmberObservation>&) const;
template void Corpus::observe(std::size_t, const ObservationSink<NativeObservation>&) const;

}  // namespace llmcore::drafting

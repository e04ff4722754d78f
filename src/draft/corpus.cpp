#include "draft/corpus.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/error.hpp"
#include "llmcore/draft/detail/ember_format.hpp"

namespace llmcore::drafting {
namespace {

// A word is a token, a token with this flag, or the break. No token has all of its 31 bits set.
constexpr std::uint32_t context_only_flag = 1U << 31;
constexpr std::uint32_t break_word = UINT32_MAX;

using Words = Spool<std::uint32_t>;

template <typename Hasher, std::size_t order>
void observe_order(const Words& words, const Corpus::ObservationSink& sink) {
  // Each block of words follows the last `order` tokens of the one before.
  std::vector<std::uint32_t> tokens(order + Words::block_length);
  std::vector<Observation> observations(Words::block_length);
  std::uint64_t run_before = 0;
  words.for_each_block([&](std::span<const std::uint32_t> block) {
    std::uint64_t run = run_before;  // Tokens since the last break.
    std::size_t count = 0;
    for (std::size_t i = 0; i < block.size(); ++i) {
      const std::uint32_t word = block[i];
      tokens[order + i] = word & ~context_only_flag;
      Hasher hasher;
      std::uint64_t key = 0;
#pragma GCC unroll 8
      for (std::size_t length = 1; length <= order; ++length)
        key = hasher.extend(length, tokens[order + i - length]);
      observations[count] = {key, word};
      count += run >= order && word < context_only_flag;
      run = word == break_word ? 0 : run + 1;
    }
    run_before = run;
    for (std::size_t i = 0; i < order; ++i) tokens[i] = tokens[block.size() + i];
    sink(std::span(observations).first(count));
  });
}

template <typename Hasher, std::size_t... index>
constexpr auto observers_for(std::index_sequence<index...>) {
  return std::array{&observe_order<Hasher, index + 1>...};
}

template <typename Hasher>
constexpr auto observers = observers_for<Hasher>(std::make_index_sequence<max_draft_orders>());

}  // namespace

Corpus::Corpus(DraftTableFormat format, std::size_t vocabulary_size, std::uint64_t memory,
               std::string directory)
    : format_(format), vocabulary_size_(vocabulary_size), words_(memory, std::move(directory)) {}

inline std::uint32_t Corpus::word_for(std::int32_t token, Role role, std::uint64_t position) const {
  const auto id = static_cast<std::uint32_t>(token);
  if (id < vocabulary_size_) return role == Role::counted ? id : id | context_only_flag;
  if (token == ember_break_id && format_ == DraftTableFormat::ember) return break_word;
  fail(ErrorCode::invalid_argument, "the id {} at position {} is out of range for a vocabulary size of {}",
       token, position, vocabulary_size_);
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

unsigned Corpus::key_bits(std::size_t order) const {
  if (format_ == DraftTableFormat::native) return 64;
  if (order > detail::ember_packed_orders) return 48;
  return static_cast<unsigned>(16 * (order - 1) + std::bit_width(vocabulary_size_ - 1));
}

void Corpus::observe(std::size_t order, const ObservationSink& sink) const {
  const auto& by_order =
      format_ == DraftTableFormat::native ? observers<NativeHasher> : observers<detail::EmberHasher>;
  by_order[order - 1](words_, sink);
}

}  // namespace llmcore::drafting

#include "draft/memory.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "draft/table/native_format.hpp"
#include "llmcore/draft/builder.hpp"

namespace llmcore {
namespace drafting {
namespace {

// A word of the ring is a token of an output, a token of a prompt with this flag, or the gap.
constexpr std::uint32_t prompt_flag = 1U << 31;
constexpr std::uint32_t gap_word = UINT32_MAX;

constexpr std::size_t least_memory_limit = 16 << 10;
constexpr std::size_t largest_capacity = (1 << 24) - 1;
constexpr std::size_t tokens_per_lock = 64;

}  // namespace

DraftMemory Memory::create(const DraftMemoryOptions& options) {
  constexpr ErrorCode wrong = ErrorCode::invalid_argument;
  if (options.vocab_size < 1 || options.vocab_size > native_id_limit)
    fail(wrong, "expected a vocabulary size of 1 to {}, got {}", native_id_limit, options.vocab_size);
  if (options.memory_limit < least_memory_limit)
    fail(wrong, "expected a memory limit of at least {} bytes, got {}", least_memory_limit,
         options.memory_limit);
  constexpr std::size_t fixed_bytes = 1024;
  constexpr std::size_t bytes_per_token = slots_for(1000) * sizeof(Slot) / 1000 + 1 + sizeof(std::uint32_t);
  const std::size_t capacity =
      std::min((options.memory_limit - fixed_bytes) / bytes_per_token, largest_capacity);
  return DraftMemory(std::make_shared<Memory>(static_cast<std::uint32_t>(options.vocab_size), capacity));
}

Memory::Memory(std::uint32_t vocab_size, std::size_t capacity)
    : vocab_size_(vocab_size), ring_(capacity + longest_context, gap_word), slots_(slots_for(capacity)) {}

void Memory::Slot::swap_followers(std::size_t a, std::size_t b) {
  std::swap(tokens[a], tokens[b]);
  std::swap(counts[a], counts[b]);
}

/// A token without a place wears down the last follower, and takes its place once that is gone. Of equal
/// counts, the latest comes first.
void Memory::Slot::count(std::int32_t token) {
  ++observations;
  std::size_t rank = 0;
  while (rank + 1 < most_followers && counts[rank] != 0 && tokens[rank] != token) ++rank;
  if (tokens[rank] != token && counts[rank] != 0 && --counts[rank] != 0) return;
  tokens[rank] = token;
  if (counts[rank] < UINT16_MAX) ++counts[rank];
  for (; rank > 0 && counts[rank] >= counts[rank - 1]; --rank) swap_followers(rank, rank - 1);
}

void Memory::Slot::uncount(std::int32_t token) {
  --observations;
  auto rank = static_cast<std::size_t>(std::find(tokens.begin(), tokens.end(), token) - tokens.begin());
  if (rank == most_followers || counts[rank] == 0) return;
  --counts[rank];
  for (; rank + 1 < most_followers && counts[rank] < counts[rank + 1]; ++rank) swap_followers(rank, rank + 1);
}

template <typename TokenAt>
Memory::Keys Memory::keys_of(const TokenAt& token_at) const {
  Keys keys;
  NativeHasher hasher;
  for (std::size_t age = 0; age < longest_context; ++age) {
    const std::uint32_t token = token_at(age);
    if (token >= vocab_size_) break;
    const std::uint64_t key = hasher.extend(age + 1, token) >> 24;
    if (age + 1 != context_lengths[keys.count]) continue;
    __builtin_prefetch(&slots_[home_of(key)]);
    keys.items[keys.count++] = key;
  }
  return keys;
}

Memory::Keys Memory::keys_before(std::size_t place) const {
  return keys_of([&](std::size_t age) {
    return ring_[place + (place > age ? 0 : ring_.size()) - age - 1] & ~prompt_flag;
  });
}

std::size_t Memory::slot_of(std::uint64_t key) const {
  std::size_t slot = home_of(key);
  while (slots_[slot].observations != 0 && slots_[slot].key != key) slot = next_slot(slot);
  return slot;
}

/// Moves back each later slot of the run that a search would no longer reach.
void Memory::erase(std::size_t slot) {
  for (std::size_t later = next_slot(slot); slots_[later].observations != 0; later = next_slot(later)) {
    const auto steps_from = [&](std::size_t start) {
      return later + (later < start ? slots_.size() : 0) - start;
    };
    if (steps_from(home_of(slots_[later].key)) < steps_from(slot)) continue;
    slots_[std::exchange(slot, later)] = slots_[later];
  }
  slots_[slot] = {};
}

Hits Memory::find(std::span<const std::int32_t> history) const {
  const Keys keys = keys_of([&](std::size_t age) {
    return age < history.size() ? static_cast<std::uint32_t>(history[history.size() - 1 - age]) : gap_word;
  });
  Hits hits;
  const std::shared_lock lock(slots_mutex_);
  for (std::size_t level = keys.count; level-- > 0;) {
    const Slot& slot = slots_[slot_of(keys.items[level])];
    if (slot.counts[0] == 0) continue;
    const auto observations = static_cast<std::uint32_t>(slot.observations);
    Hit& hit = hits.add(context_lengths[level], observations, 0);
    for (std::size_t rank = 0; rank < most_followers; ++rank) {
      hit.followers[rank] = {slot.tokens[rank],
                             static_cast<float>(slot.counts[rank]) / static_cast<float>(observations)};
      hit.count += slot.counts[rank] != 0;
    }
  }
  return hits;
}

void Memory::forget_oldest() {
  const std::size_t place = oldest();
  --size_;
  if (ring_[place] >= prompt_flag) return;
  const Keys keys = keys_before(place);
  for (const std::uint64_t key : std::span(keys.items).first(keys.count)) {
    const std::size_t slot = slot_of(key);
    slots_[slot].uncount(static_cast<std::int32_t>(ring_[place]));
    if (slots_[slot].observations == 0) erase(slot);
  }
}

void Memory::push(std::uint32_t word) {
  const Keys keys = word < prompt_flag ? keys_before(end_) : Keys{};
  if (size_ == capacity()) forget_oldest();
  for (const std::uint64_t key : std::span(keys.items).first(keys.count)) {
    Slot& slot = slots_[slot_of(key)];
    slot.key = key & ((std::uint64_t{1} << 40) - 1);
    slot.count(static_cast<std::int32_t>(word));
  }
  ring_[end_] = word;
  end_ = (end_ + 1) % ring_.size();
  ++size_;
}

void Memory::remember(std::span<const std::int32_t> prompt, std::span<const std::int32_t> output) {
  if (output.empty()) return;
  const auto push_all = [&](std::span<const std::int32_t> tokens, std::uint32_t flag) {
    for (std::size_t first = 0; first < tokens.size(); first += tokens_per_lock) {
      const std::lock_guard lock(slots_mutex_);
      for (const std::int32_t token :
           tokens.subspan(first, std::min(tokens_per_lock, tokens.size() - first))) {
        const auto id = static_cast<std::uint32_t>(token);
        push(id < vocab_size_ ? id | flag : gap_word);
      }
    }
  };
  const std::lock_guard lock(ring_mutex_);
  push_all(prompt.last(std::min(prompt.size(), longest_context)), prompt_flag);
  push_all(output, 0);
  push_all(std::array{-1}, 0);
}

void Memory::add_to(DraftBuilder& builder) const {
  std::vector<std::uint32_t> words;
  {
    const std::lock_guard lock(ring_mutex_);
    words.resize(ring_.size());
    std::rotate_copy(ring_.begin(), ring_.begin() + static_cast<std::ptrdiff_t>(oldest()), ring_.end(),
                     words.begin());
    words.resize(size_);
  }
  take(builder.end_stream());
  std::vector<std::int32_t> run;
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (words[i] == gap_word) {
      take(builder.end_stream());
      continue;
    }
    run.push_back(static_cast<std::int32_t>(words[i] & ~prompt_flag));
    // The last word is always a gap.
    if (words[i + 1] != gap_word && (words[i + 1] ^ words[i]) < prompt_flag) continue;
    take(words[i] < prompt_flag ? builder.add(run) : builder.add_context(run));
    run.clear();
  }
}

}  // namespace drafting

Result<DraftMemory> DraftMemory::create(const DraftMemoryOptions& options) {
  return guarded("create draft memory", [&] { return drafting::Memory::create(options); });
}

Result<void> DraftMemory::remember(std::span<const std::int32_t> prompt,
                                   std::span<const std::int32_t> output) {
  return guarded("remember", [&] { memory_->remember(prompt, output); });
}

std::size_t DraftMemory::vocab_size() const noexcept { return memory_->vocab_size(); }
std::size_t DraftMemory::capacity() const noexcept { return memory_->capacity(); }
std::size_t DraftMemory::size() const noexcept { return memory_->size(); }

Result<void> DraftMemory::write_file(const std::string& path) const {
  return guarded("save draft memory", [&] {
    DraftBuilder builder = take(DraftBuilder::create({.vocab_size = vocab_size(), .min_count = 1}));
    memory_->add_to(builder);
    take(builder.write_file(path));
  });
}

Result<void> DraftMemory::add_to(DraftBuilder& builder) const {
  return guarded("save draft memory", [&] { memory_->add_to(builder); });
}

}  // namespace llmcore

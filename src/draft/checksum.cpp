#include "draft/checksum.hpp"

#include <bit>

#include "llmcore/draft/detail/table_layout.hpp"

namespace llmcore::drafting {
namespace {

constexpr std::uint64_t prime1 = 0x9E3779B185EBCA87;
constexpr std::uint64_t prime2 = 0xC2B2AE3D27D4EB4F;
constexpr std::uint64_t prime3 = 0x165667B19E3779F9;
constexpr std::uint64_t prime4 = 0x85EBCA77C2B2AE63;
constexpr std::uint64_t prime5 = 0x27D4EB2F165667C5;

std::uint64_t absorb(std::uint64_t lane, std::uint64_t word) {
  return std::rotl(lane + word * prime2, 31) * prime1;
}

std::uint64_t word_at(std::span<const std::byte> bytes, std::size_t i) {
  return detail::load_unaligned<std::uint64_t>(&bytes[8 * i]);
}

}  // namespace

Checksum::Checksum() : lanes_{prime1 + prime2, prime2, 0, 0 - prime1} {}

void Checksum::add_word(std::uint64_t word) {
  pending_[words_++ % 4] = word;
  if (words_ % 4 != 0) return;
  for (std::size_t i = 0; i < 4; ++i) lanes_[i] = absorb(lanes_[i], pending_[i]);
}

void Checksum::add(std::span<const std::byte> bytes) {
  const std::size_t count = bytes.size() / 8;
  std::size_t next = 0;
  while (next < count && words_ % 4 != 0) add_word(word_at(bytes, next++));

  Stripe lanes = lanes_;  // A local, so that the bytes cannot alias it.
  const std::size_t first = next;
  for (; count - next >= 4; next += 4) {
    for (std::size_t i = 0; i < 4; ++i) lanes[i] = absorb(lanes[i], word_at(bytes, next + i));
  }
  lanes_ = lanes;
  words_ += next - first;

  while (next < count) add_word(word_at(bytes, next++));
}

std::uint64_t Checksum::value() const {
  std::uint64_t hash = prime5;
  if (words_ >= 4) {
    hash = std::rotl(lanes_[0], 1) + std::rotl(lanes_[1], 7) + std::rotl(lanes_[2], 12) +
           std::rotl(lanes_[3], 18);
    for (const std::uint64_t lane : lanes_) hash = (hash ^ absorb(0, lane)) * prime1 + prime4;
  }
  hash += 8 * words_;
  for (std::size_t i = 0; i < words_ % 4; ++i)
    hash = std::rotl(hash ^ absorb(0, pending_[i]), 27) * prime1 + prime4;
  hash = (hash ^ (hash >> 33)) * prime2;
  hash = (hash ^ (hash >> 29)) * prime3;
  return hash ^ (hash >> 32);
}

}  // namespace llmcore::drafting

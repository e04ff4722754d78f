#pragma once

#include <array>
#include <cstddef>
#include <memory>

#include "cpu/isa.hpp"
#include "llmcore/quant/format.hpp"

namespace llmcore::cpu {

/// `Plan(format, isa)`, from among those that the calling thread made last, or else a new one. Planning takes
/// microseconds, as long as decoding a few rows; a cache per thread saves them without a lock.
template <class Plan>
std::shared_ptr<const Plan> cached_plan(const Format& format, Isa isa) {
  struct Entry {
    Format format{};
    Isa isa{};
    std::shared_ptr<const Plan> plan{};
  };
  constexpr std::size_t capacity = 16;  // More formats than a model mixes.
  thread_local std::array<Entry, capacity> entries;
  thread_local std::size_t oldest = 0;

  for (const Entry& entry : entries) {
    if (entry.plan && entry.isa == isa && entry.format == format) return entry.plan;
  }
  Entry& entry = entries[oldest++ % capacity];
  entry = {format, isa, std::make_shared<const Plan>(format, isa)};
  return entry.plan;
}

}  // namespace llmcore::cpu

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "draft/build/bucket_map.hpp"
#include "draft/build/observation.hpp"
#include "draft/build/spool.hpp"
#include "llmcore/draft/table.hpp"

namespace llmcore::drafting {

template <typename Observation>
using ObservationSink = std::function<void(std::span<const Observation>)>;

/// The tokens that a builder was given, which it reads once for each order.
class Corpus {
 public:
  enum class Role { counted, context_only };

  Corpus(DraftTableFormat format, std::size_t vocab_size, std::uint64_t memory, std::string directory);

  std::uint64_t size() const { return words_.size(); }

  /// Takes all of `tokens` or, on any failure, none.
  void add(std::span<const std::int32_t> tokens, Role role);
  void end_stream();

  /// Spreads the observations of `order` about evenly.
  BucketMap bucket_map(std::size_t order) const;
  /// Gives `sink` all observations of `order`, a block at a time.
  template <typename Observation>
  void observe(std::size_t order, const ObservationSink<Observation>& sink) const;

 private:
  std::uint32_t word_for(std::int32_t token, Role role, std::uint64_t position) const;

  DraftTableFormat format_;
  std::size_t vocab_size_;
  Spool<std::uint32_t> words_;
  std::uint64_t stream_length_ = 0;  ///< Since `end_stream`, for messages.
};

}  // namespace llmcore::drafting

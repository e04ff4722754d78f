#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "draft/table/key_index.hpp"
#include "draft/table/native_format.hpp"
#include "llmcore/draft/detail/ember_format.hpp"
#include "llmcore/draft/table.hpp"

namespace llmcore::drafting {

/// A lookup of one context in all orders, half done.
struct Lookup {
  std::array<KeyIndex::Probe, max_draft_orders> probes;  // Only those in `possible` are initialised.
  /// A bit for each order that may hit, from order 1 at bit 0.
  std::uint32_t possible = 0;
};

/// The checked and indexed bytes behind a `DraftTable`.
class Table {
 public:
  /// `owner`, which may be null, keeps `bytes` alive.
  static DraftTable open(std::span<const std::byte> bytes, std::shared_ptr<const void> owner,
                         std::size_t expected_vocabulary);
  static const Table& behind(const DraftTable& handle) { return *handle.table_; }

  Table(std::span<const std::byte> bytes, std::shared_ptr<const void> owner, std::size_t expected_vocabulary);

  DraftTableFormat format() const { return format_; }
  std::uint32_t version() const { return has_runners_up(layout_.block(1)) ? 2 : 1; }
  const detail::TableLayout& layout() const { return layout_; }
  std::span<const std::byte> bytes() const { return bytes_; }
  Entry entry(std::size_t order, std::size_t i) const;

  detail::Context context_of(std::span<const std::int32_t> history) const {
    return {history, format_ == DraftTableFormat::ember ? detail::ember_id_limit : native_id_limit};
  }

  /// One step of the table's own walk, which heeds only the commonest follower of each context.
  std::optional<detail::Prediction> predict(const detail::Context& context) const;
  std::size_t draft(std::span<const std::int32_t> history, std::span<std::int32_t> out, double theta) const;

  /// Finding every stored suffix of a context waits for memory twice. It comes in three steps, of which the
  /// first is optional, so that other work can fill the waits.
  void prefetch(const detail::Context& context) const;
  Lookup begin_lookup(const detail::Context& context) const;
  Hits finish_lookup(const Lookup& lookup) const;

  /// How often the corpus had `token` before another one. 0 unless the table records it.
  std::uint32_t occurrences(std::int32_t token) const;
  /// Roughly the number of tokens in the corpus; 0 unless the table records it.
  std::uint64_t corpus_size() const { return corpus_size_; }

 private:
  template <typename Hasher>
  void probe_orders(const detail::Context& context, Lookup& lookup) const;
  std::optional<detail::Prediction> predict_ember(const detail::Context& context) const;
  std::optional<detail::Prediction> predict_native(const detail::Context& context) const;

  std::shared_ptr<const void> owner_;
  std::span<const std::byte> bytes_;
  DraftTableFormat format_;
  detail::TableLayout layout_;
  std::array<KeyIndex, max_draft_orders> indexes_;
  std::uint64_t corpus_size_ = 0;
};

}  // namespace llmcore::drafting

#include "draft/table/table.hpp"

#include <bit>

#include "base/error.hpp"
#include "io/file_kind.hpp"
#include "io/system/file.hpp"

namespace llmcore {
namespace drafting {
namespace {

/// Up to this many entries the index is made for speed. Beyond, it takes a byte for each.
constexpr std::uint64_t most_entries_of_small_table = 1 << 21;

KeyIndex::Options index_options(DraftTableFormat format, const detail::TableLayout& layout,
                                std::size_t order) {
  if (layout.entries() > most_entries_of_small_table) return {.keys_per_bucket = 8};
  const bool crowded = format == DraftTableFormat::ember && order > 1 && order <= detail::ember_packed_orders;
  return {.keys_per_bucket = 2, .scramble = crowded};
}

/// Removes the highest of a set of orders, whose bit 0 is order 1, and returns it.
std::uint32_t pop_longest(std::uint32_t& orders) {
  const auto order = static_cast<std::uint32_t>(std::bit_width(orders));
  orders ^= 1U << (order - 1);
  return order;
}

Hit::Follower follower_of(std::uint32_t token, std::uint8_t confidence) {
  return {static_cast<std::int32_t>(token), static_cast<float>(detail::confidence_values[confidence])};
}

DraftTableFormat format_of(std::span<const std::byte> bytes) {
  if (detail::has_magic(bytes, native_magic)) return DraftTableFormat::native;
  if (detail::has_magic(bytes, detail::ember_magic)) return DraftTableFormat::ember;
  refuse_lookalike(bytes);
  if (bytes.size() < native_magic.size()) fail(detail::truncation_error(bytes.size(), "the magic"));
  fail(
      detail::table_error(formatted("wrong magic: expected {} or {}, found {}", native_magic,
                                    detail::ember_magic, quoted(as_text(bytes.first(native_magic.size()))))));
}

}  // namespace

DraftTable Table::open(std::span<const std::byte> bytes, std::shared_ptr<const void> owner,
                       std::size_t expected_vocabulary) {
  return DraftTable(std::make_shared<const Table>(bytes, std::move(owner), expected_vocabulary));
}

Table::Table(std::span<const std::byte> bytes, std::shared_ptr<const void> owner,
             std::size_t expected_vocabulary)
    : owner_(std::move(owner)), bytes_(bytes), format_(format_of(bytes)) {
  const bool native = format_ == DraftTableFormat::native;
  layout_ = native ? read_native_layout(bytes, expected_vocabulary)
                   : take(detail::read_ember_layout(bytes, expected_vocabulary));
  for (std::size_t order = 1; order <= layout_.orders; ++order) {
    native ? check_native_order(layout_, order) : take(detail::check_ember_order(layout_, order));
    indexes_[order - 1] = KeyIndex(layout_.block(order).keys, index_options(format_, layout_, order));
  }
  for (std::size_t i = 0; native && i < layout_.entries(1); ++i) corpus_size_ += entry(1, i).observations();
}

Entry Table::entry(std::size_t order, std::size_t i) const {
  const detail::OrderBlock& block = layout_.block(order);
  if (format_ == DraftTableFormat::native) return native_entry(block, i);
  return Entry::of(block.keys[i], detail::ember_token(block, i), detail::ember_confidence(block, i), 0);
}

template <typename Hasher>
inline void Table::probe_orders(const detail::Context& context, Lookup& lookup) const {
  const std::size_t count = std::min(context.size(), layout_.orders);
  std::uint32_t possible = 0;
  Hasher hasher;
#pragma GCC unroll 8
  for (std::size_t age = 0; age < max_draft_orders; ++age) {
    if (age == count) break;
    lookup.probes[age] = indexes_[age].probe(hasher.extend(age + 1, context[age]));
    possible |= std::uint32_t{lookup.probes[age].may_hit()} << age;
  }
  lookup.possible = possible;
}

void Table::prefetch(const detail::Context& context) const {
  if (format_ != DraftTableFormat::native)
    return;  // EMBERDT1 tables are small, and their keys slow to compute.
  NativeHasher hasher;
  for (std::size_t age = 0; age < std::min(context.size(), layout_.orders); ++age) {
    indexes_[age].prefetch(hasher.extend(age + 1, context[age]));
  }
}

Lookup Table::begin_lookup(const detail::Context& context) const {
  Lookup lookup;
  format_ == DraftTableFormat::native ? probe_orders<NativeHasher>(context, lookup)
                                      : probe_orders<detail::EmberHasher>(context, lookup);
  for (std::uint32_t left = lookup.possible; left != 0;) {
    const std::uint32_t order = pop_longest(left);
    indexes_[order - 1].prefetch(lookup.probes[order - 1]);
  }
  return lookup;
}

Hits Table::finish_lookup(const Lookup& lookup) const {
  Hits hits;
  for (std::uint32_t left = lookup.possible; left != 0;) {
    const std::uint32_t order = pop_longest(left);
    const std::size_t i = indexes_[order - 1].resolve(lookup.probes[order - 1]);
    if (i == detail::no_entry) continue;
    const Entry found = entry(order, i);
    const RunnersUp others = runners_up(layout_.block(order), i);
    Hit& hit = hits.add(order, found.observations(), 1U + others.count);
    hit.followers[0] = follower_of(found.token, found.confidence());
    for (std::size_t rank = 1; rank < most_followers; ++rank)
      hit.followers[rank] = follower_of(others.tokens[rank - 1], others.confidences[rank - 1]);
  }
  return hits;
}

std::uint32_t Table::occurrences(std::int32_t token) const {
  if (format_ != DraftTableFormat::native) return 0;
  const std::size_t i = indexes_[0].find(NativeHasher().extend(1, static_cast<std::uint32_t>(token)));
  return i == detail::no_entry ? 0 : native_entry(layout_.block(1), i).observations();
}

inline std::optional<detail::Prediction> Table::predict_ember(const detail::Context& context) const {
  Lookup lookup;
  probe_orders<detail::EmberHasher>(context, lookup);
  // A branch for each order lets the processor guess which one hits, and fetch its token early.
#pragma GCC unroll 8
  for (std::size_t order = max_draft_orders; order > 0; --order) {
    if ((lookup.possible >> (order - 1) & 1) == 0) continue;
    const std::size_t i = indexes_[order - 1].resolve(lookup.probes[order - 1]);
    if (i != detail::no_entry) return detail::ember_prediction(layout_.block(order), i);
  }
  return std::nullopt;
}

std::optional<detail::Prediction> Table::predict_native(const detail::Context& context) const {
  const Guesses guesses = interpolate(finish_lookup(begin_lookup(context)), 1);
  if (guesses.count == 0) return std::nullopt;
  return detail::Prediction{guesses.best().token, guesses.best().probability};
}

std::optional<detail::Prediction> Table::predict(const detail::Context& context) const {
  return format_ == DraftTableFormat::native ? predict_native(context) : predict_ember(context);
}

[[gnu::flatten]] std::size_t Table::draft(std::span<const std::int32_t> history, std::span<std::int32_t> out,
                                          double theta) const {
  return detail::walk(context_of(history), out, theta,
                      [this](const auto& context) { return predict(context); });
}

}  // namespace drafting

Result<DraftTable> DraftTable::open(const std::string& path, std::size_t vocab_size) {
  return guarded({}, [&] {
    const auto mapping = std::make_shared<const MappedFile>(InputFile(path));
    return within(path, [&] { return drafting::Table::open(mapping->bytes(), mapping, vocab_size); });
  });
}

Result<DraftTable> DraftTable::from_bytes(std::span<const std::byte> bytes, std::size_t vocab_size,
                                          std::shared_ptr<const void> owner) {
  return guarded({}, [&] { return drafting::Table::open(bytes, std::move(owner), vocab_size); });
}

Result<DraftTableFormat> DraftTable::format_of(std::span<const std::byte> start) {
  return guarded({}, [&] { return drafting::format_of(start); });
}

DraftTableFormat DraftTable::format() const noexcept { return table_->format(); }
std::uint32_t DraftTable::version() const noexcept { return table_->version(); }
std::size_t DraftTable::vocab_size() const noexcept { return table_->layout().vocab_size; }
std::size_t DraftTable::orders() const noexcept { return table_->layout().orders; }
std::uint64_t DraftTable::entries() const noexcept { return table_->layout().entries(); }
std::uint64_t DraftTable::entries(std::size_t order) const noexcept {
  return table_->layout().entries(order);
}
std::span<const std::byte> DraftTable::bytes() const noexcept { return table_->bytes(); }

Result<std::size_t> DraftTable::draft(std::span<const std::int32_t> history, std::span<std::int32_t> out,
                                      double theta) const {
  if (detail::is_nan(theta)) return detail::nan_theta_error();
  const DefaultFloatEnvironment environment(&theta);
  return table_->draft(history, out, theta);
}

}  // namespace llmcore

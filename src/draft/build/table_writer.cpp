#include "draft/build/table_writer.hpp"

#include <array>

#include "base/error.hpp"
#include "base/xxhash.hpp"
#include "io/system/output_file.hpp"
#include "llmcore/draft/detail/ember_format.hpp"

namespace llmcore::drafting {
namespace {

template <typename T>
void write_value(const ByteSink& sink, const T& value) {
  sink(std::as_bytes(std::span(&value, 1)));
}

/// Writes one field of every entry as a `T`, and pads to 8 bytes.
template <typename T, typename Field>
void write_column(const ByteSink& sink, const Spool<Entry>& entries, Field field) {
  std::vector<T> column;
  entries.for_each_block([&](std::span<const Entry> block) {
    column.clear();
    for (const Entry& entry : block) column.push_back(static_cast<T>(std::invoke(field, entry)));
    sink(std::as_bytes(std::span(column)));
  });
  constexpr std::array<std::byte, 8> zeros{};
  const std::uint64_t size = entries.size() * sizeof(T);
  sink(std::span(zeros).first(detail::padded_to_8(size) - size));
}

void write_ember(const TableContents& contents, const ByteSink& sink) {
  sink(bytes_of(detail::ember_magic));
  write_value(sink, contents.vocab_size);
  write_value(sink, static_cast<std::uint32_t>(contents.orders.size()));
  for (const Spool<Entry>& entries : contents.orders) write_value(sink, entries.size());
  for (const Spool<Entry>& entries : contents.orders) {
    write_column<std::uint64_t>(sink, entries, &Entry::key);
    write_column<std::uint16_t>(sink, entries, &Entry::token);
    write_column<std::uint8_t>(sink, entries, &Entry::confidence);
  }
}

void write_native(const TableContents& contents, const ByteSink& sink) {
  NativeHeader header{.version = contents.with_runners_up ? native_version : 1,
                      .vocab_size = contents.vocab_size,
                      .orders = static_cast<std::uint32_t>(contents.orders.size())};
  native_magic.copy(header.magic.data(), header.magic.size());
  for (std::size_t i = 0; i < contents.orders.size(); ++i)
    header.counts[i] = contents.orders[i].size() * sizeof(Entry) / native_entry_bytes(header.version);

  XXH64_state_t checksum;
  XXH64_reset(&checksum, 0);
  const ByteSink summing_sink = [&](std::span<const std::byte> bytes) {
    XXH64_update(&checksum, bytes.data(), bytes.size());
    sink(bytes);
  };
  write_value(summing_sink, header);
  for (const Spool<Entry>& entries : contents.orders) {
    entries.for_each_block([&](std::span<const Entry> block) { summing_sink(std::as_bytes(block)); });
  }
  write_value<std::uint64_t>(sink, XXH64_digest(&checksum));
}

}  // namespace

TableContents::TableContents(DraftTableFormat table_format, bool runners_up, std::size_t vocabulary,
                             std::size_t order_count, std::uint64_t memory, const std::string& directory)
    : format(table_format), with_runners_up(runners_up), vocab_size(static_cast<std::uint32_t>(vocabulary)) {
  for (std::size_t i = 0; i < order_count; ++i) orders.emplace_back(memory / order_count, directory);
}

void write_table(const TableContents& contents, const ByteSink& sink) {
  contents.format == DraftTableFormat::native ? write_native(contents, sink) : write_ember(contents, sink);
}

void write_whole_file(const std::string& path, const std::function<void(const ByteSink&)>& write) {
  OutputFile file(path);
  write([&](std::span<const std::byte> piece) { file.write(piece); });
  file.commit();
}

ByteSink throwing(const DraftSink& sink) {
  return [&sink](std::span<const std::byte> piece) { take(sink(piece)); };
}

}  // namespace llmcore::drafting

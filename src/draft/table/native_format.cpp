#include "draft/table/native_format.hpp"

#include "base/error.hpp"
#include "base/xxhash.hpp"
#include "draft/table/key_index.hpp"

namespace llmcore::drafting {
namespace {

NativeHeader read_header(std::span<const std::byte> bytes) {
  if (bytes.size() < sizeof(NativeHeader)) fail(detail::truncation_error(bytes.size(), "the header"));
  const auto header = detail::load_unaligned<NativeHeader>(bytes.data());
  if (header.version < 1 || header.version > native_version) {
    fail(ErrorCode::unsupported,
         "draft table: this release reads versions 1 to {} of the format, found version {}", native_version,
         header.version);
  }
  return header;
}

void check_unused_fields(const NativeHeader& header) {
  const auto is_set = [](std::uint64_t field) { return field != 0; };
  if (std::any_of(header.reserved.begin(), header.reserved.end(), is_set) ||
      std::any_of(header.counts.begin() + header.orders, header.counts.end(), is_set)) {
    fail(detail::table_error("the header is corrupt: an unused field is not zero"));
  }
}

/// The checksum starts at `offset` and ends the file.
void check_checksum(std::span<const std::byte> bytes, std::size_t offset) {
  const std::size_t end = offset + sizeof(std::uint64_t);
  if (bytes.size() < end) fail(detail::truncation_error(bytes.size(), "the checksum"));
  if (bytes.size() > end) fail(detail::trailing_bytes_error(bytes.size() - end));
  const std::uint64_t checksum = XXH64(bytes.data(), offset, 0);
  const auto stored = detail::load_unaligned<std::uint64_t>(&bytes[offset]);
  if (checksum != stored) {
    fail(detail::table_error(
        formatted("corrupt: the checksum is {:016x}, but the contents give {:016x}", stored, checksum)));
  }
}

}  // namespace

detail::TableLayout read_native_layout(std::span<const std::byte> bytes, std::size_t expected_vocabulary) {
  const NativeHeader header = read_header(bytes);
  detail::TableLayout layout{.vocab_size = header.vocab_size, .orders = header.orders};
  take(detail::check_table_shape(layout, native_id_limit, expected_vocabulary));
  check_unused_fields(header);

  const std::size_t entry_bytes = native_entry_bytes(header.version);
  std::size_t offset = sizeof header;
  for (std::size_t i = 0; i < layout.orders; ++i) {
    const std::uint64_t count = header.counts[i];
    if (count > (bytes.size() - offset) / entry_bytes) {
      fail(detail::truncation_error(bytes.size(), formatted("the {} entries of order {}", count, i + 1)));
    }
    check_entry_count(count);
    layout.blocks[i].keys = {bytes.data() + offset, entry_bytes, count};
    offset += count * entry_bytes;
  }
  check_checksum(bytes, offset);
  return layout;
}

void check_native_order(const detail::TableLayout& layout, std::size_t order) {
  const detail::OrderBlock block = layout.block(order);
  take(detail::check_entries(layout, order, [&](std::size_t i) {
    const RunnersUp others = runners_up(block, i);
    if (others.count > others.tokens.size()) {
      fail(detail::table_error(formatted("entry {} of order {} claims {} runners-up, but has room for {}", i,
                                         order, others.count, others.tokens.size())));
    }
    return std::max(native_entry(block, i).token,
                    *std::max_element(others.tokens.begin(), others.tokens.end()));
  }));
}

}  // namespace llmcore::drafting

#include "draft/build/prune.hpp"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "llmcore/draft/detail/ember_format.hpp"

namespace llmcore::drafting {
namespace {

constexpr std::uint32_t no_token = UINT32_MAX;
constexpr std::uint64_t shortest_slice = 256;

// The key of a shorter context is the low bits of a longer one's.
std::uint64_t last_token_of(const Entry& entry) { return entry.key & 0xFFFF; }
std::uint64_t last_pair_of(const Entry& entry) { return entry.key & 0xFFFFFFFF; }

std::vector<std::uint32_t> predictions_by_token(const Spool<Entry>& first_order) {
  std::vector<std::uint32_t> predictions(detail::ember_id_limit, no_token);
  first_order.for_each_block([&](std::span<const Entry> block) {
    for (const Entry& entry : block) predictions[entry.key] = entry.token;
  });
  return predictions;
}

/// Replaces `entries` by those that are not redundant. `spare` is empty before and after.
template <typename IsRedundant>
void remove_if(Spool<Entry>& entries, Spool<Entry>& spare, const IsRedundant& is_redundant) {
  entries.for_each_block([&](std::span<const Entry> block) {
    for (const Entry& entry : block) {
      if (!is_redundant(entry)) spare.push(entry);
    }
  });
  std::swap(entries, spare);
  spare.truncate(0);
}

/// Order 2 may not fit in memory, so each slice of it judges the entries that end in its range of keys.
void prune_third_order(TableContents& contents, Spool<Entry>& spare,
                       std::span<const std::uint32_t> after_token, std::size_t slice_length) {
  const Spool<Entry>& pairs = contents.orders[1];
  std::vector<Entry> slice;
  std::uint64_t done = 0;
  std::uint64_t lowest = 0;
  do {
    pairs.read(done, slice_length, slice);
    done += slice.size();
    const std::uint64_t highest = done == pairs.size() ? UINT32_MAX : slice.back().key;
    const detail::KeyColumn keys{std::as_bytes(std::span(slice)).data(), sizeof(Entry), slice.size()};
    remove_if(contents.orders[2], spare, [&](const Entry& entry) {
      const std::uint64_t pair = last_pair_of(entry);
      if (pair < lowest || pair > highest) return false;
      const std::size_t found = keys.find(pair, 0, keys.count);
      return entry.token ==
             (found != detail::no_entry ? slice[found].token : after_token[last_token_of(entry)]);
    });
    lowest = highest + 1;
  } while (done < pairs.size());
}

}  // namespace

void prune_ember(TableContents& contents, std::uint64_t memory, const std::string& directory) {
  if (contents.orders.size() < 2) return;
  const std::vector<std::uint32_t> after_token = predictions_by_token(contents.orders[0]);
  Spool<Entry> spare(memory / 4, directory);
  if (contents.orders.size() >= 3) {
    prune_third_order(contents, spare, after_token, std::max(memory / 2 / sizeof(Entry), shortest_slice));
  }
  remove_if(contents.orders[1], spare,
            [&](const Entry& entry) { return entry.token == after_token[last_token_of(entry)]; });
}

}  // namespace llmcore::drafting

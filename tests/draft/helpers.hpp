#pragma once

#include <cstdint>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "io/json.hpp"
#include "llmcore/draft/builder.hpp"
#include "llmcore/draft/drafter.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"

namespace llmcore::test {

using Tokens = std::vector<std::int32_t>;

inline constexpr std::size_t golden_vocabulary = 50257;
inline constexpr std::int32_t golden_separator = 50256;

inline std::string draft_fixture(std::string_view name) { return fixture_path(formatted("draft/{}", name)); }

inline DraftTable fixture_table(std::string_view name) { return take(DraftTable::open(draft_fixture(name))); }

template <typename Id = std::uint16_t>
Tokens read_stream(const std::string& path) {
  const auto ids = values_in<Id>(contents_of(path));
  return {ids.begin(), ids.end()};
}

inline std::vector<Json> fixture_lines(std::string_view name) {
  const std::string text = contents_of(draft_fixture(name));
  std::vector<Json> lines;
  for (std::size_t start = 0, end = 0; (end = text.find('\n', start)) != std::string::npos; start = end + 1) {
    lines.push_back(Json::parse(text.substr(start, end - start)));
  }
  return lines;
}

inline DraftTable table_from(const Tokens& corpus, DraftBuilderOptions options) {
  DraftBuilder builder = take(DraftBuilder::create(std::move(options)));
  take(builder.add(corpus));
  return take(builder.build());
}

inline Tokens counting(std::int32_t first, std::size_t count) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

inline Tokens operator+(Tokens first, const Tokens& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline Tokens copy_of(std::span<const std::int32_t> tokens) { return {tokens.begin(), tokens.end()}; }

inline Tokens repeated(const Tokens& pattern, std::size_t times) {
  Tokens result;
  for (std::size_t i = 0; i < times; ++i) result.insert(result.end(), pattern.begin(), pattern.end());
  return result;
}

/// `table` is a `DraftTable` or an `EmberView`.
template <typename AnyTable>
Tokens table_draft(const AnyTable& table, const Tokens& history, std::size_t k = 8, double theta = 0.02) {
  Tokens out(k);
  out.resize(take(table.draft(history, out, theta)));
  return out;
}

inline Drafter drafter_after(std::span<const std::int32_t> history, DrafterOptions options = {}) {
  Drafter drafter = take(Drafter::create(std::move(options)));
  take(drafter.append(history));
  return drafter;
}

inline Tokens next_draft(Drafter& drafter, std::size_t budget = SIZE_MAX) {
  return copy_of(take(drafter.draft(budget)).tokens);
}

inline Tokens draft_after(const Tokens& history, DrafterOptions options = {}) {
  Drafter drafter = drafter_after(history, std::move(options));
  return next_draft(drafter);
}

}  // namespace llmcore::test

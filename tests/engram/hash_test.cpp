#include <gtest/gtest.h>

#include <cfenv>
#include <numeric>
#include <random>

#include "engram/golden.hpp"
#include "engram/owned_layout.hpp"
#include "support/expect.hpp"

namespace llmcore::test {
namespace {

using engram::layout_from_json;
using Ids = std::vector<uint32_t>;
using Tokens = std::vector<int32_t>;

static_assert(is_valid(deepseek_v41_engram));
static_assert(deepseek_v41_engram.ids_per_token() == 48);
static_assert(!is_valid(EngramLayout{}));
static_assert(std::is_trivially_copyable_v<EngramHistory> && sizeof(EngramHistory) <= 64);

std::vector<EngramHasher> every_hasher(const EngramLayout& layout) {
  std::vector<EngramHasher> hashers{take(EngramHasher::create_header_only(layout))};
  for (const std::string& backend : cpu_backends())
    hashers.push_back(take(EngramHasher::create(layout, backend)));
  return hashers;
}

Ids hashed(const EngramHasher& hasher, EngramHistory& history, std::span<const int32_t> tokens,
           std::span<const uint8_t> mask = {}) {
  Ids ids(tokens.size() * hasher.layout().ids_per_token());
  take(hasher.hash(history, tokens, ids, mask));
  return ids;
}

Ids hashed_from_start(const EngramHasher& hasher, const Tokens& tokens, std::span<const uint8_t> mask = {}) {
  EngramHistory history;
  return hashed(hasher, history, tokens, mask);
}

Ids last_token(const Ids& ids, const EngramLayout& layout) {
  return {ids.end() - static_cast<ptrdiff_t>(layout.ids_per_token()), ids.end()};
}

/// The definition, one column at a time, for a layout without a token map.
Ids reference_ids(const EngramLayout& layout, const Tokens& tokens, const std::vector<uint8_t>& mask) {
  const auto seen = [&](size_t position, size_t back) -> uint64_t {
    for (size_t k = 0; k <= back; ++k) {
      if (k > position || mask[position - k] == 0) return layout.pad_id;
      if (k > 0 && tokens[position - k] == layout.end_of_text_id) return layout.pad_id;
    }
    return tokens[position - back];
  };
  Ids ids;
  for (size_t position = 0; position < tokens.size(); ++position) {
    for (size_t layer = 0; layer < layout.layers; ++layer) {
      const uint32_t* moduli = &layout.moduli[layer * layout.columns()];
      for (size_t column = 0; column < layout.columns(); ++column) {
        uint64_t mix = 0;
        for (size_t back = 0; back < 2 + column / layout.heads; ++back) {
          mix ^= seen(position, back) * layout.multipliers[layer * layout.max_order + back];
        }
        ids.push_back(static_cast<uint32_t>(mix % moduli[column]) +
                      std::accumulate(moduli, moduli + column, 0u));
      }
    }
  }
  return ids;
}

void expect_case(const EngramHasher& hasher, const HashCase& golden) {
  SCOPED_TRACE(golden.name);
  const Ids untouched(golden.tokens.size() * 48, 0xABABABAB);
  Ids ids = untouched;
  EngramHistory history = golden.before;
  EXPECT_EQ(hasher.hash(history, golden.tokens, ids, golden.mask).ok(), golden.ok);
  EXPECT_EQ(ids, golden.ok ? golden.row_ids : untouched);
  EXPECT_EQ(history, golden.after);

  history = golden.before;
  EXPECT_EQ(hasher.advance(history, golden.tokens, golden.mask).ok(), golden.ok);
  EXPECT_EQ(history, golden.after);
  if (!golden.ok) return;

  history = golden.before;
  for (size_t i = 0; i < golden.tokens.size(); ++i) {
    const auto mask = golden.mask.empty() ? std::span<const uint8_t>() : std::span(&golden.mask[i], 1);
    EXPECT_EQ(hashed(hasher, history, {&golden.tokens[i], 1}, mask),
              Ids(golden.row_ids.data() + 48 * i, golden.row_ids.data() + 48 * (i + 1)));
  }
}

TEST(EngramHash, GivesEveryGoldenCaseWholeAndTokenByToken) {
  std::vector<Json> sets = engram_json("hash_edge.json")["sets"].items();
  sets.push_back(engram_json("hash_real.json"));
  for (const Json& set : sets) {
    for (const EngramHasher& hasher : every_hasher(layout_from_json(set["layout"]).view())) {
      for (const Json& golden : set["cases"].items()) expect_case(hasher, HashCase(golden));
    }
  }
}

TEST(EngramHash, DeepSeekConstantIsThePublishedOne) {
  const OwnedEngramLayout golden = layout_from_json(engram_json("hash_real.json")["layout"]);
  EXPECT_TRUE(std::ranges::equal(deepseek_v41_engram.multipliers, golden.multipliers));
  EXPECT_TRUE(std::ranges::equal(deepseek_v41_engram.moduli, golden.moduli));
  const Ids ids = hashed_from_start(take(EngramHasher::create(deepseek_v41_engram)), {0});
  EXPECT_EQ((Ids{ids[0], ids[1], ids[8], ids[23], ids[24], ids[47]}),
            (Ids{5702652, 24393184, 131476717, 380066193, 14361964, 372375971}));
}

/// Moduli of every magnitude: in the range of the SIMD kernel, or else from 2 to almost 2^32.
OwnedEngramLayout random_layout(std::mt19937_64& random, uint32_t layers, uint32_t max_order,
                                uint32_t heads) {
  const uint32_t vocab = std::array{2u, 7u, 99092u, 0x7FFFFFFFu}[random() % 4];
  OwnedEngramLayout layout{{layers, max_order, heads, vocab, vocab, static_cast<int32_t>(random() % vocab)}};
  if (random() % 2) layout.numbers.end_of_text_id = 1;
  while (layout.multipliers.size() < layers * max_order) {
    layout.multipliers.push_back(random() % (INT64_MAX / vocab / 2) * 2 + 1);
  }
  const size_t columns = layout.numbers.columns();
  const bool extreme = random() % 3 == 0;
  for (size_t layer = 0; layer < layers; ++layer) {
    uint32_t sum = 0;
    for (size_t column = 0; column < columns; ++column) {
      const uint64_t spread = random() % (0x70000000 / columns);
      const auto modulus = static_cast<uint32_t>((extreme ? 2 : 65536) + (spread >> random() % 28));
      const uint32_t largest = extreme ? UINT32_MAX - sum : 0x80000000;
      sum += layout.moduli.emplace_back(column + 1 == columns && random() % 2 ? largest : modulus);
    }
    layout.rows.push_back(sum);
  }
  return layout;
}

TEST(EngramHash, MatchesTheDefinitionForAnyShapeInEveryRoundingMode) {
  std::mt19937_64 random(1);
  for (const int mode : {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}) {
    for (const uint32_t heads : {1, 3, 4, 8, 9, 16, 21}) {
      for (const uint32_t max_order : {2, 3, 5, 16}) {
        const OwnedEngramLayout layout = random_layout(random, 1 + random() % 3, max_order, heads);
        Tokens tokens(heads == 8 ? 300 : 50);
        std::vector<uint8_t> mask(tokens.size());
        for (int32_t& token : tokens) token = static_cast<int32_t>(random() % layout.numbers.vocab_size);
        for (uint8_t& live : mask) live = max_order == 3 || random() % 20 != 0;
        const Ids expected = reference_ids(layout.view(), tokens, mask);
        std::fesetround(mode);
        for (const EngramHasher& hasher : every_hasher(layout.view())) {
          EXPECT_EQ(hashed_from_start(hasher, tokens, mask), expected)
              << heads << " heads, order " << max_order;
        }
        std::fesetround(FE_TONEAREST);
      }
    }
  }
}

TEST(EngramHash, RemaindersAreExactBesideMultiplesOfTheModulus) {
  for (const uint32_t modulus : {2u, 3u, 49u, 65535u, 65536u, 65537u, 0x7FFFFFFFu, 0x80000001u, 16000057u,
                                 0x80000000u, 0xFFFFFFFBu, 0xFFFFFFFFu}) {
    const uint64_t largest = uint64_t{INT64_MAX} / 2 / modulus * modulus;
    for (uint64_t x = largest - 2; x <= largest + 2; ++x) {
      if (x % 2 == 0 || x > uint64_t{INT64_MAX} / 2) continue;
      const OwnedEngramLayout layout{{1, 2, 1, 2, 2, 0}, {}, {x, 1}, {modulus}, {modulus}};
      for (const EngramHasher& hasher : every_hasher(layout.view())) {
        EXPECT_EQ(hashed_from_start(hasher, {1, 1}), reference_ids(layout.view(), {1, 1}, {1, 1})) << x;
      }
    }
  }
}

TEST(EngramHash, EndOfTextKeepsItsContextButHidesItFromLaterTokens) {
  constexpr int32_t end = 248044;
  const OwnedEngramLayout qwen{.numbers = {1, 3, 1, 248320, 248320, end, {}, {}, {}, {}, end},
                               .multipliers = {23703573157769, 20109073645365, 8052911324071},
                               .moduli = {20000003, 20000023},
                               .rows = {40000026}};
  const EngramHasher hasher = take(EngramHasher::create(qwen.view()));
  const auto last = [&](const Tokens& tokens) {
    return last_token(hashed_from_start(hasher, tokens), qwen.view());
  };
  EXPECT_NE(last({5, 6, end}), last({7, 6, end}));
  EXPECT_EQ(last({5, end, 9}), last({9}));
  EXPECT_EQ(last({5, end, 9, 10}), last({9, 10}));
}

TEST(EngramHash, GoesBackAfterRejectedDraftTokens) {
  const EngramHasher hasher = take(EngramHasher::create(deepseek_v41_engram));
  const Tokens prefix{11, 12, 13}, draft{21, 22, 23, 24, 25}, next{99};
  EngramHistory history;
  hashed(hasher, history, prefix);
  for (size_t accepted = 0; accepted <= draft.size(); ++accepted) {
    EngramHistory speculative = history, committed = history;
    hashed(hasher, speculative, draft);
    take(hasher.advance(committed, std::span(draft).first(accepted)));

    Tokens whole = prefix;
    whole.insert(whole.end(), draft.begin(), draft.begin() + static_cast<ptrdiff_t>(accepted));
    EXPECT_EQ(committed, take(hasher.history_after(whole)));
    EXPECT_EQ(committed, take(hasher.history_after(std::span(whole).last(3))));
    whole.push_back(next[0]);
    EXPECT_EQ(hashed(hasher, committed, next),
              last_token(hashed_from_start(hasher, whole), deepseek_v41_engram));
  }
}

TEST(EngramHash, RebuildsAHistoryFromAShortOrMaskedPrefix) {
  const EngramHasher hasher = take(EngramHasher::create(deepseek_v41_engram));
  const auto first_three = [&](const Tokens& prefix, const std::vector<uint8_t>& mask) {
    const EngramHistory history = take(hasher.history_after(prefix, mask));
    return Tokens(history.ids.begin(), history.ids.begin() + 3);
  };
  EXPECT_EQ(first_three({}, {}), (Tokens{-1, -1, -1}));
  EXPECT_EQ(first_three({4}, {}), (Tokens{4, -1, -1}));
  EXPECT_EQ(first_three({4, 5, 6, 7}, {1, 1, 0, 1}), (Tokens{7, -1, 5}));
  EXPECT_TRUE(
      fails_with(hasher.history_after(Tokens{1, 2, 3, -4}), ErrorCode::invalid_argument, "tokens[3] is -4"));
}

TEST(EngramHash, RefusalsSayWhatIsWrong) {
  const EngramHasher hasher = take(EngramHasher::create(deepseek_v41_engram));
  EngramHistory history;
  Ids ids(96);
  const auto refused = [&](const Tokens& tokens, const std::vector<uint8_t>& mask, std::string_view part) {
    return fails_with(hasher.hash(history, tokens, ids, mask), ErrorCode::invalid_argument, part);
  };
  EXPECT_TRUE(refused({5, -1}, {}, "tokens[1] is -1, but must be from 0 to 99091"));
  EXPECT_TRUE(refused({5, 6}, {1}, "the length of mask is 1"));
  EXPECT_TRUE(refused({5, 6, 7}, {}, "row_ids is 96, but must be at least 144"));
  EXPECT_EQ(history, EngramHistory{});
  history.ids[2] = 99092;
  EXPECT_TRUE(refused({5}, {}, "history[2] is 99092"));
  EXPECT_TRUE(
      fails_with(EngramHasher::create(deepseek_v41_engram, "abacus"), ErrorCode::not_found, "cpu:portable"));
}

TEST(EngramLayout, AgreesWithTheGoldenVerdicts) {
  for (const Json& golden : engram_json("hash_edge.json")["validity"].items()) {
    const auto layout = guarded("", [&] { return layout_from_json(golden["layout"]); });
    EXPECT_EQ(layout.ok(), golden["valid"].boolean())
        << golden["name"].string() << ": " << layout.error().message;
  }
}

TEST(EngramLayout, ValidationNamesTheValue) {
  const auto refused = [](auto change, std::string_view part) {
    OwnedEngramLayout layout{{1, 2, 2, 3, 5, 0}, {0, 1, 4}, {3, 5}, {7, 11}, {18}};
    change(layout);
    EXPECT_TRUE(fails_with(validate(layout.view()), ErrorCode::invalid_argument, part));
    EXPECT_TRUE(fails_with(EngramHasher::create(layout.view()), ErrorCode::invalid_argument, part));
  };
  refused([](OwnedEngramLayout& l) { l.multipliers[1] = 6; }, "multipliers[1] is 6, but must be odd");
  refused([](OwnedEngramLayout& l) { l.moduli[0] = 1; }, "moduli[0] is 1, but must be at least 2");
  refused([](OwnedEngramLayout& l) { l.moduli.pop_back(); }, "the number of moduli is 1, but must be 2");
  refused([](OwnedEngramLayout& l) { l.rows[0] = 19; },
          "rows[0] is 19, but must be the sum of the layer's moduli, 18");
  refused([](OwnedEngramLayout& l) { l.token_map[2] = -3; }, "token_map[2] is -3, but must be from 0 to 4");
  refused([](OwnedEngramLayout& l) { l.numbers.max_order = 17; },
          "the highest order is 17, but must be at most 16");
  refused([](OwnedEngramLayout& l) { l.numbers.end_of_text_id = 5; }, "end_of_text_id is 5");
}

}  // namespace
}  // namespace llmcore::test

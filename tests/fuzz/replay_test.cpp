#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>

#include "base/text.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"
#include "support/random_matrix.hpp"
#include "targets.hpp"

namespace llmcore::test {
namespace {

class Replay : public testing::TestWithParam<FuzzTarget> {};

TEST_P(Replay, SeedsLoadAndTheirFirstHalvesDoNot) {
  const std::vector<std::string> seeds = GetParam().seeds();
  ASSERT_FALSE(seeds.empty());
  for (const std::string& seed : seeds) {
    EXPECT_TRUE(GetParam().run(bytes_of(seed)));
    EXPECT_FALSE(GetParam().run(bytes_of(seed).first(seed.size() / 2)));
  }
}

/// Inputs that once crashed are in tests/fixtures/fuzz, named after their target.
TEST_P(Replay, FindingsAndDamagedHeadersDoNoHarm) {
  for (const auto& file : std::filesystem::directory_iterator(fixture_path("fuzz"))) {
    if (!file.path().filename().string().starts_with(GetParam().name)) continue;
    EXPECT_NO_THROW(GetParam().run(bytes_of(contents_of(file.path().string())))) << file.path();
  }
  const std::vector<std::string> seeds = GetParam().seeds();
  Random random(1);
  for (int round = 0; round < 300; ++round) {
    std::string damaged = seeds[random.below(seeds.size())];
    damaged[random.below(std::min<std::size_t>(damaged.size(), 2048))] ^=
        static_cast<char>(1 << random.below(8));
    EXPECT_NO_THROW(GetParam().run(bytes_of(damaged))) << "round " << round;
  }
}

INSTANTIATE_TEST_SUITE_P(Fuzz, Replay, testing::ValuesIn(fuzz_targets().begin(), fuzz_targets().end()),
                         [](const auto& target) { return std::string(target.param.name); });

}  // namespace
}  // namespace llmcore::test

#include "gpu/heap.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "support/random_matrix.hpp"

namespace llmcore::gpu {
namespace {

constexpr std::uint64_t mebibyte = 1 << 20;

/// Counts allocations, and has no memory behind them.
class CountingApi final : public Api {
 public:
  const Capabilities& capabilities() const override { return capabilities_; }
  std::unique_ptr<Memory> allocate(std::uint64_t bytes, MemoryKind) override {
    return std::make_unique<Counted>(*this, bytes);
  }
  std::unique_ptr<Pipeline> compile(std::string_view, std::span<const std::uint32_t>) override { return {}; }
  std::unique_ptr<Commands> make_commands() override { return {}; }

  static std::uint64_t size_of(const Memory* memory) { return static_cast<const Counted*>(memory)->bytes; }

  int live = 0;

 private:
  struct Counted final : Memory {
    Counted(CountingApi& owner, std::uint64_t size) : api(owner), bytes(size) { ++api.live; }
    ~Counted() override { --api.live; }
    std::byte* mapped() const override { return nullptr; }

    CountingApi& api;
    std::uint64_t bytes;
  };

  Capabilities capabilities_;
};

TEST(Heap, ALayersMatricesShareMemoryAndAHeadHasItsOwn) {
  CountingApi api;
  Heap heap(api);
  std::vector<Allocation> matrices;
  for (int i = 0; i < 1000; ++i) matrices.push_back(heap.allocate(mebibyte));
  EXPECT_LT(api.live, 20);

  const Allocation head = heap.allocate(128256 * 4096);
  EXPECT_EQ(CountingApi::size_of(head.range().memory), head.range().bytes);
}

TEST(Heap, AllocationsNeverOverlapAndAllMemoryGoesBack) {
  CountingApi api;
  Heap heap(api);
  test::Random random(1);
  std::vector<Allocation> held(100);
  for (int turn = 0; turn < 5000; ++turn) {
    const std::uint64_t bytes = random.below(std::size_t{1} << random.below(27));
    Allocation fresh = heap.allocate(bytes);
    const Extent range = fresh.range();
    ASSERT_GE(range.bytes, bytes);
    ASSERT_EQ(range.offset % binding_alignment, 0U);
    ASSERT_LE(range.offset + range.bytes, CountingApi::size_of(range.memory));
    ASSERT_TRUE(std::none_of(held.begin(), held.end(), [&](const Allocation& each) {
      const Extent& other = each.range();
      return other.memory == range.memory && other.offset < range.offset + range.bytes &&
             range.offset < other.offset + other.bytes;
    }));
    held[random.below(held.size())] = std::move(fresh);
  }
  held.clear();
  EXPECT_EQ(api.live, 0);
}

}  // namespace
}  // namespace llmcore::gpu

#include <cstdlib>
#include <new>

#include "scorer/small_model.hpp"

namespace {
thread_local std::size_t allocations = 0;
}

// Not inlined, so that the compiler does not see `free` meet a pointer from `new`.
[[gnu::noinline]] void* operator new(std::size_t size, const std::nothrow_t&) noexcept {
  ++allocations;
  return std::malloc(size == 0 ? 1 : size);
}

[[gnu::noinline]] void* operator new(std::size_t size) {
  if (void* memory = operator new(size, std::nothrow)) return memory;
  throw std::bad_alloc();
}

[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace llmcore::test {
namespace {

TEST(Allocation, AWarmScorerNeedsNone) {
  Scorer scorer = SmallModel().scorer({.memory_limit = 0});
  std::vector<double> scores(2);
  for (std::int32_t call = 0; call < 10; ++call) {
    const std::string context = spelled(run_of(3 + call, 8 + call));
    const std::vector<std::string> texts{spelled(run_of(20 + call, 30 + call)), spelled(run_of(40, 50))};
    const std::size_t before = allocations;
    take(scorer.score(context, texts, scores));
    const std::size_t made = allocations - before;
    EXPECT_TRUE(call == 0 ? made > 0 : call < 3 || made == 0) << made << " allocations in call " << call;
  }
}

}  // namespace
}  // namespace llmcore::test

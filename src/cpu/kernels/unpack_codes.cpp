#include "cpu/dispatch.hpp"
#include "cpu/kernels/code_readers.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

/// Each step goes through all periods, so that its controls are loaded once. The last step goes first: it
/// may write past the end of a period, over codes that the earlier steps then put in place.
template <class Map>
[[gnu::flatten]] void run_steps(const CodePlan& plan, const std::byte* blocks, std::size_t periods,
                                std::uint8_t* codes, Map map) {
  const std::size_t period_bytes = plan.period_bytes;
  const std::size_t period_codes = plan.period_codes;
  const std::byte* end = blocks + periods * period_bytes;
  for (std::size_t step = plan.step_count; step-- > 0;) {
    with_reader(plan, plan.steps[step], [=](auto read) {
      std::uint8_t* to = codes + step * vector_bytes;
      for (const std::byte* period = blocks; period != end; period += period_bytes, to += period_codes) {
        store(to, map(read(period)));
      }
    });
  }
}

void unpack(const CodePlan& plan, const std::byte* blocks, std::size_t periods, std::uint8_t* codes) {
  if (plan.map.kind == ByteMap::Kind::table) {
    const U8 values = broadcast_16_bytes(plan.map.table);
    run_steps(plan, blocks, periods, codes, [values](U8 bits) { return lookup(values, bits); });
  } else if (plan.map.kind == ByteMap::Kind::offset) {
    const U8 flip = broadcast<U8>(plan.map.flip);
    const U8 add = broadcast<U8>(plan.map.add);
    run_steps(plan, blocks, periods, codes, [flip, add](U8 bits) { return (bits ^ flip) + add; });
  } else {
    run_steps(plan, blocks, periods, codes, [](U8 bits) { return bits; });
  }
}

}  // namespace

template <>
const CodeKernels& table<CodeKernels>() {
  static constexpr CodeKernels functions{.unpack = unpack};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA

#include "cpu/decode/code_readers.hpp"
#include "cpu/simd/dispatch.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

/// Each step goes through all periods, so that its controls are loaded once. The last step goes first: it
/// may write past the end of a period, over codes that the earlier steps then put in place.
template <class Reader, class Map>
[[gnu::flatten]] void unpack(const CodePlan& plan, const std::byte* blocks, std::size_t periods,
                             std::uint8_t* codes) {
  const Map map(plan.map);
  const std::size_t period_bytes = plan.period_bytes;
  const std::size_t period_codes = plan.period_codes;
  for (std::size_t step = plan.steps; step-- > 0;) {
    const Reader read(Step(plan, step));
    const std::byte* from = blocks;
    std::uint8_t* to = codes + step * vector_bytes;
    const auto unpack_period = [&] {
      store(to, map(read(from)));
      from += period_bytes;
      to += period_codes;
    };
    std::size_t left = periods;
    for (; left >= 4; left -= 4) {
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) unpack_period();
    }
    for (; left > 0; --left) unpack_period();
  }
}

UnpackCodes find_unpack(const CodePlan& plan) {
  return with_reader(plan, [&]<class Reader>(std::type_identity<Reader>) -> UnpackCodes {
    if (plan.map.kind == ByteMap::Kind::table) return unpack<Reader, TableMap>;
    if (plan.map.kind == ByteMap::Kind::offset) return unpack<Reader, OffsetMap>;
    return unpack<Reader, IdentityMap>;
  });
}

}  // namespace

template <>
const CodeKernels& table<CodeKernels>() {
  static constexpr CodeKernels functions{.find_unpack = find_unpack};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA

// Normalises and rotates heads, and stores keys and values.

#include "cpu/ops/rope.hpp"

#include <cstring>

#include "cpu/context.hpp"
#include "cpu/simd/dispatch.hpp"

namespace llmcore::cpu {

void execute(const AttentionInputs& op, Context& context) {
  using compute::host_vector;
  const RopeKernels& rope = kernels<RopeKernels>(context.isa);
  const std::size_t width = op.heads.width;
  const std::size_t key_width = op.heads.keys * width;
  const std::size_t slot_bytes = slot_elements(op.heads, op.cache.type) * sizeof(float);
  const std::size_t table = round_up(2 * op.rope.pairs, cache_line / sizeof(float));
  const Work work{op.count, (op.heads.queries * width + 2 * key_width) / 2,
                  (2 * table + key_width) * sizeof(float)};

  context.workers.share(work, [&](std::size_t v, std::byte* scratch) {
    if (const std::size_t next = op.keys && v + 1 < op.count ? index_at(op.slots, v + 1) : SIZE_MAX;
        next < op.cache.slots) {  // A slot is seldom in the processor's cache.
      prefetch(host_vector(op.cache.keys, next), slot_bytes);
      prefetch(host_vector(op.cache.values, next), slot_bytes);
    }
    const Rotation rotation{op.rope.pairs, op.rope.pairing == RopePairing::halves, as_floats(scratch),
                            as_floats(scratch) + table};
    if (rotation.pairs > 0) {
      rope.tabulate(rotation, host_vector(op.rope.frequencies),
                    static_cast<std::uint32_t>(host_vector(op.rope.positions)[v]));
    }
    const auto transform = [&](float* heads, std::size_t count, const Buffer<float>& gain) {
      const NormJob norm{.width = width, .gain = host_vector(gain), .epsilon = op.epsilon};
      for (float* head = heads; head < heads + count * width; head += width) {
        if (gain) context.kernels.normalize(norm, head, head);
        if (rotation.pairs > 0) rope.rotate(rotation, head);
      }
    };
    if (op.queries) transform(host_vector(op.queries, v), op.heads.queries, op.query_gain);

    const std::size_t slot = op.keys ? index_at(op.slots, v) : SIZE_MAX;
    if (slot >= op.cache.slots) return;
    const bool rounds = op.cache.type == CacheType::f16;
    float* const keys = rounds ? as_floats(scratch) + 2 * table : host_vector(op.cache.keys, slot);
    std::memcpy(keys, host_vector(op.keys, v), key_width * sizeof(float));
    transform(keys, op.heads.keys, op.key_gain);
    if (rounds) {
      rope.to_f16(keys, key_width, host_vector(op.cache.keys, slot));
      rope.to_f16(host_vector(op.values, v), key_width, host_vector(op.cache.values, slot));
    } else {
      std::memcpy(host_vector(op.cache.values, slot), host_vector(op.values, v), slot_bytes);
    }
  });
}

}  // namespace llmcore::cpu

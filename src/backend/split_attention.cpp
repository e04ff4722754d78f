#include "llmcore/compute/split_attention.hpp"

#include <algorithm>

#include "backend/split_parts.hpp"
#include "backend/state.hpp"
#include "compute/checks.hpp"
#include "cpu/device.hpp"
#include "cpu/ops/attention_plan.hpp"

namespace llmcore {
namespace {

cpu::AttentionPlan plan_attention(const Attention& attention, int isa, std::size_t parts) {
  return {attention, static_cast<cpu::Isa>(isa), parts, attention.max_length};
}

std::size_t attention_bytes(const cpu::AttentionPlan& plan, std::size_t parts) {
  return plan.shared_bytes() + parts * plan.worker_bytes();
}

}  // namespace

Result<SplitAttention> SplitAttention::create(const Backend& backend, const Attention& attention) {
  return guarded("SplitAttention", [&] {
    const compute::Device& device = *device_of(backend);
    if (!device.is_host()) fail(ErrorCode::unsupported, "{} is no CPU", device.info().name);
    compute::Operation operation = attention;
    compute::check(operation, device);
    SplitAttention split;
    split.attention_ = std::get<Attention>(std::move(operation));
    split.instruction_set_ = static_cast<int>(static_cast<const cpu::HostDevice&>(device).isa());
    return split;
  });
}

std::size_t SplitAttention::scratch_bytes(std::size_t parts) const {
  if (attention_.count == 0) return 0;
  parts = std::clamp<std::size_t>(parts, 1, max_parts);
  return attention_bytes(plan_attention(attention_, instruction_set_, parts), parts) + cpu::cache_line;
}

Result<void> SplitAttention::attend(std::size_t part, std::size_t parts, std::span<std::byte> scratch) const {
  return guarded("attend", [&] {
    check_part(part, parts, max_parts);
    if (attention_.count == 0) return;
    const cpu::AttentionPlan plan = plan_attention(attention_, instruction_set_, parts);
    std::byte* const shared = aligned_scratch(scratch, attention_bytes(plan, parts));
    std::byte* const own = shared + attention_bytes(plan, part);
    const std::size_t jobs = plan.jobs(cpu::AttentionPlan::longest_path(attention_));
    if (plan.is_split()) {  // The jobs are equal, and neighbours read neighbouring memory.
      for (std::size_t job = jobs * part / parts; job < jobs * (part + 1) / parts; ++job)
        plan.run(job, shared, own);
    } else {
      for (std::size_t job = part; job < jobs; job += parts) plan.run(job, shared, own);
    }
  });
}

Result<void> SplitAttention::join(std::size_t part, std::size_t parts, std::span<std::byte> scratch) const {
  return guarded("join", [&] {
    check_part(part, parts, max_parts);
    if (attention_.count == 0) return;
    const cpu::AttentionPlan plan = plan_attention(attention_, instruction_set_, parts);
    std::byte* const shared = aligned_scratch(scratch, attention_bytes(plan, parts));
    for (std::size_t item = plan.joins() * part / parts; item < plan.joins() * (part + 1) / parts; ++item)
      plan.join(item, shared);
  });
}

}  // namespace llmcore

#include "gpu/context.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/text.hpp"

namespace llmcore::gpu {
namespace {

constexpr std::uint64_t staging_bytes = std::uint64_t{8} << 20;
/// Shaders count bytes in 32 bits.
constexpr std::uint64_t addressable_bytes = std::uint64_t{1} << 31;

}  // namespace

Context::Context(std::shared_ptr<Api> api, const std::string& pipeline_file)
    : api_(std::move(api)),
      // A binding is widened to the alignment at both ends.
      binding_limit_(std::min(capabilities().max_binding_bytes, addressable_bytes) - 2 * binding_alignment),
      heap_(*api_),
      pipeline_file_(*api_, pipeline_file) {}

const Pipeline& Context::pipeline(std::string_view shader, const Constants& constants) {
  const auto words = std::bit_cast<std::array<std::uint32_t, sizeof(Constants) / 4>>(constants);
  const std::string_view key = as_text(std::as_bytes(std::span(words)));
  std::unique_lock lock(pipelines_mutex_);
  auto& variants = pipelines_[shader];
  if (const auto known = variants.find(key); known != variants.end()) return *known->second;
  lock.unlock();  // Compiling is slow, and other threads may need only what is already here.
  std::unique_ptr<Pipeline> compiled = api_->compile(shader, words);
  has_new_pipelines_ = true;
  lock.lock();
  return *variants.emplace(key, std::move(compiled)).first->second;
}

void Context::copy_and_wait(const Extent& from, const Extent& to) {
  if (!transfers_) transfers_ = api_->make_commands();
  transfers_->begin();
  transfers_->copy(from, to);
  transfers_->submit();
  transfers_->wait();
}

/// `fill_part(part, offset)` writes the bytes of `target` from `offset` on.
template <typename Fill>
void Context::fill(const Extent& target, const Fill& fill_part) {
  if (std::byte* mapped = target.memory->mapped())
    return fill_part({mapped + target.offset, target.bytes}, 0);
  const std::lock_guard lock(transfer_mutex_);
  if (!staging_) staging_ = api_->allocate(staging_bytes, MemoryKind::upload);
  for (std::uint64_t done = 0; done < target.bytes; done += staging_bytes) {
    const std::uint64_t bytes = std::min(staging_bytes, target.bytes - done);
    fill_part({staging_->mapped(), bytes}, done);
    const std::uint64_t padded = round_up(bytes, 4);
    copy_and_wait({staging_.get(), 0, padded}, {target.memory, target.offset + done, padded});
  }
}

void Context::write(const Extent& target, std::uint64_t offset, std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  fill({target.memory, target.offset + offset, bytes.size()},
       [&](std::span<std::byte> part, std::uint64_t done) {
         std::memcpy(part.data(), bytes.data() + done, part.size());
       });
}

void Context::clear(const Extent& target) {
  fill(target, [](std::span<std::byte> part, std::uint64_t) { std::memset(part.data(), 0, part.size()); });
}

}  // namespace llmcore::gpu

#include "gpu/encoder.hpp"

#include <utility>

#include "base/arithmetic.hpp"
#include "base/error.hpp"

namespace llmcore::gpu {
namespace {

/// Past this many uses, a barrier costs less than comparing with them all.
constexpr std::size_t max_unordered = 256;

bool conflict(const Binding& a, const Binding& b) {
  return a.range.memory == b.range.memory && (a.access == Access::write || b.access == Access::write) &&
         a.range.offset < b.range.offset + b.range.bytes && b.range.offset < a.range.offset + a.range.bytes;
}

bool is_tracked(const Binding& binding) { return binding.range.memory && binding.access != Access::constant; }

}  // namespace

void Encoder::begin() {
  unordered_.clear();
  commands_->begin();
}

void Encoder::release() {
  outgrown_.clear();
  held_.clear();
}

Binding Encoder::bind(const Vectors& vectors, std::size_t count, std::size_t width, Access access) const {
  if (!vectors) return {};
  const std::size_t bytes = 4 * ((count - 1) * vectors.stride + width);
  if (bytes > context_.binding_limit()) {
    fail(ErrorCode::limit_exceeded,
         "an operation needs {} bytes of one buffer, but this device binds at most {}", bytes,
         context_.binding_limit());
  }
  const std::size_t lead = 4 * vectors.start % binding_alignment;
  // Whole vec4s, which shaders load at the end of an input too.
  const Extent range{vectors.memory, 4 * vectors.start - lead, round_up(lead + bytes, 16)};
  return {range, access, lead / 4, vectors.stride};
}

void Encoder::order_after_earlier(std::initializer_list<Binding> uses) {
  const auto depends = [&](const Binding& use) {
    return is_tracked(use) && std::any_of(unordered_.begin(), unordered_.end(),
                                          [&](const Binding& earlier) { return conflict(use, earlier); });
  };
  if (unordered_.size() > max_unordered || std::any_of(uses.begin(), uses.end(), depends)) {
    commands_->barrier();
    unordered_.clear();
  }
  std::copy_if(uses.begin(), uses.end(), std::back_inserter(unordered_), is_tracked);
}

void Encoder::dispatch(std::string_view shader, const Constants& constants,
                       std::initializer_list<Binding> bindings, const Arguments& arguments,
                       std::size_t groups) {
  const Pipeline& pipeline = context_.pipeline(shader, constants);
  order_after_earlier(bindings);
  // The output stands in for unused buffers: whatever they are declared as, it is already ordered.
  std::array<Extent, max_bindings> ranges;
  std::transform(bindings.begin(), bindings.end(), ranges.begin(), [&](const Binding& binding) {
    return binding.range.memory ? binding.range : bindings.begin()->range;
  });
  const std::size_t rows = divide_up(groups, max_groups_per_axis);
  commands_->dispatch(
      {&pipeline,
       std::span(ranges).first(bindings.size()),
       std::as_bytes(arguments.span()),
       {static_cast<std::uint32_t>(divide_up(groups, rows)), static_cast<std::uint32_t>(rows)}});
}

void Encoder::copy(const Extent& from, const Extent& to) {
  order_after_earlier({{from, Access::read}, {to, Access::write}});
  commands_->copy(from, to);
}

Extent Encoder::scratch(Scratch purpose, std::size_t bytes) {
  Allocation& allocation = scratch_[static_cast<std::size_t>(purpose)];
  if (allocation.range().bytes < bytes) {
    outgrown_.push_back(context_.allocate(std::max<std::size_t>(bytes, allocation.range().bytes * 3 / 2)));
    std::swap(allocation, outgrown_.back());
  }
  return {allocation.range().memory, allocation.range().offset, bytes};
}

}  // namespace llmcore::gpu

#include "gpu/encoder.hpp"

#include <cstring>
#include <exception>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/error.hpp"

namespace llmcore::gpu {
namespace {

/// Past this many uses, a barrier costs less than comparing with them all.
constexpr std::size_t max_unordered = 256;
/// What a view has room for.
constexpr std::size_t max_stride = (shader::no_view >> shader::view_offset_bits) - 1;
static_assert(binding_alignment / 4 == 1U << shader::view_offset_bits);

bool conflict(const Binding& a, const Binding& b) {
  return (a.access == Access::write || b.access == Access::write) && overlap(a.range, b.range);
}

bool is_tracked(const Binding& binding) { return binding.range.memory && binding.access != Access::constant; }

}  // namespace

Encoder::Encoder(Context& context) : context_(context) {
  submissions_.push_back(context.api().make_commands());
}

void Encoder::begin() {
  recorded_ = 0;
  outgrown_.clear();
  normed_ = {};
  converted_ = {};
  begin_submission();
}

void Encoder::begin_submission() {
  if (recorded_ == submissions_.size()) submissions_.push_back(context_.api().make_commands());
  submissions_[recorded_++]->begin();
  unordered_.clear();
  work_ = 0;
}

void Encoder::submit() {
  try {
    for (submitted_ = 0; submitted_ < recorded_; ++submitted_) submissions_[submitted_]->submit();
  } catch (...) {
    wait();
    throw;
  }
}

void Encoder::wait() {
  std::exception_ptr failure;
  for (const auto& submission : std::span(submissions_).first(std::exchange(submitted_, 0))) {
    try {
      submission->wait();
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

Binding Encoder::bind_elements(const Vectors& vectors, std::size_t elements, Access access) const {
  if (!vectors) return {};
  if (4 * elements > context_.binding_limit()) {
    fail(ErrorCode::limit_exceeded,
         "an operation needs {} bytes of one buffer, but this device binds at most {}", 4 * elements,
         context_.binding_limit());
  }
  const std::size_t stride = vectors.stride < elements ? vectors.stride : 0;
  if (stride > max_stride) {
    fail(ErrorCode::limit_exceeded, "indexed vectors on a GPU have a stride of at most {}, not {}",
         max_stride, stride);
  }
  const std::size_t lead = 4 * vectors.start % binding_alignment;
  // Whole vec4s, which shaders load at the end of an input too.
  const Extent range{vectors.memory, 4 * vectors.start - lead, round_up(lead + 4 * elements, 16)};
  return {range, access, static_cast<std::uint32_t>(stride << shader::view_offset_bits | lead / 4)};
}

std::size_t Encoder::most_vectors(std::initializer_list<std::size_t> strides, std::size_t work) const {
  std::size_t most = capabilities().submission_work / work;
  for (const std::size_t stride : strides) {
    if (stride > 0)
      most = std::min<std::size_t>(most, stride > max_stride ? 1 : context_.binding_limit() / 4 / stride);
  }
  return std::max<std::size_t>(most, 1);
}

void Encoder::require_loop_turns(std::size_t turns, std::string_view operation, std::size_t length) const {
  if (turns <= capabilities().max_loop_turns) return;
  fail(ErrorCode::limit_exceeded,
       "{} over {} values is too long for this device, which ends loops after {} turns", operation, length,
       capabilities().max_loop_turns);
}

Commands& Encoder::commands_for(std::initializer_list<Binding> uses, std::size_t work) {
  if (work_ > 0 && work_ + work > capabilities().submission_work) begin_submission();
  work_ += work;
  Commands& commands = *submissions_[recorded_ - 1];
  const auto depends = [&](const Binding& use) {
    return is_tracked(use) && std::any_of(unordered_.begin(), unordered_.end(),
                                          [&](const Binding& earlier) { return conflict(use, earlier); });
  };
  if (unordered_.size() > max_unordered || std::any_of(uses.begin(), uses.end(), depends)) {
    commands.barrier();
    unordered_.clear();
  }
  std::copy_if(uses.begin(), uses.end(), std::back_inserter(unordered_), is_tracked);
  for (const Binding& use : uses) {
    if (use.access != Access::write) continue;
    if (normed_.depends_on(use.range)) normed_ = {};
    if (converted_.depends_on(use.range)) converted_ = {};
  }
  return commands;
}

void Encoder::dispatch(const Pipeline& pipeline, std::initializer_list<Binding> bindings,
                       std::span<const std::byte> arguments, Grid grid) {
  std::array<std::uint32_t, max_argument_bytes / 4> words{};
  std::memcpy(words.data(), arguments.data(), arguments.size());
  std::size_t word_count = arguments.size() / 4;
  std::array<Extent, max_bindings> ranges;
  std::size_t range_count = 0;
  // An output stands in for unused buffers: whatever they are declared as, it is already ordered.
  const Extent& output = std::find_if(bindings.begin(), bindings.end(), is_tracked)->range;
  for (const Binding& binding : bindings) {
    ranges.at(range_count++) = binding.range.memory ? binding.range : output;
    if (binding.access != Access::constant)
      words.at(word_count++) = binding.range.memory ? binding.view : shader::no_view;
  }
  const std::size_t rows = divide_up(grid.workgroups, max_workgroups_per_axis);
  commands_for(bindings, grid.work)
      .dispatch(
          {&pipeline,
           std::span(ranges).first(range_count),
           std::as_bytes(std::span(words).first(word_count)),
           {static_cast<std::uint32_t>(divide_up(grid.workgroups, rows)), static_cast<std::uint32_t>(rows)}});
}

void Encoder::copy(const Extent& from, const Extent& to) {
  commands_for({{from, Access::read}, {to, Access::write}}, value_work * from.bytes / 4).copy(from, to);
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

// Encodes one block in each lane of a vector. No lane looks at another and nothing is fused, so the bytes are
// the same for every width of vector.
//
// Each group finds the scale and offset that it would like. The block's fields are chosen so that the groups'
// codes come near those. Then each group tries the codes around its wish.

#include <new>

#include "cpu/simd/dispatch.hpp"
#include "cpu/simd/shuffles.hpp"
#include "encode/group_search.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace search {
namespace {

/// A block gets the later attempts if storing its scales and offsets multiplies its error by more than this.
constexpr float tolerated_loss = 1.25F;

/// A scale or a minimum, as indices into its two ladders.
struct Stored {
  I32 field{};
  I32 code{};
};

Stored select(I32 mask, Stored a, Stored b) { return {mask ? a.field : b.field, mask ? a.code : b.code}; }

F32 value_of(const FactorPlan& factor, Stored stored) {
  return value_at(factor.field, stored.field) * value_at(factor.code, stored.code);
}

/// Swaps lane i of vector j with lane j of vector i.
template <std::size_t run = lanes / 2>
[[gnu::always_inline]] inline void transpose(F32 (&vectors)[lanes]) {
  unrolled<lanes>([&](std::size_t i) {
    if (i & run) return;
    const F32 first = vectors[i];
    vectors[i] = pick<even_run<run>>(first, vectors[i | run]);
    vectors[i | run] = pick<odd_run<run>>(first, vectors[i | run]);
  });
  if constexpr (run > 1) transpose<run / 2>(vectors);
}

bool has_choice(const Ladder& ladder) { return ladder.least != ladder.most; }

struct Choice {
  Stored scale{};
  Stored min{};
};

/// The largest magnitudes that a block has to store.
struct Needs {
  F32 scale{};
  F32 min{};
};

struct GroupState {
  Group group;
  Fit wish{};
  /// For the field being chosen: what the group would store, and the cost of a squared difference from it.
  F32 target{};
  F32 cost{};
  /// In this attempt, and in the best one so far.
  Choice tried{};
  Choice best{};
};

std::size_t elements_of(const SearchPlan& plan) { return plan.groups * plan.group_elements; }
std::size_t numbers_of(const SearchPlan& plan) { return elements_of(plan) + 2 * plan.groups + 2; }

class BlockSearch {
 public:
  BlockSearch(const SearchPlan& plan, BlockJob* jobs, std::size_t count, void* scratch)
      : plan_(plan),
        jobs_(jobs),
        count_(count),
        values_(static_cast<F32*>(scratch)),
        weights_(values_ + elements_of(plan)),
        numbers_(reinterpret_cast<U32*>(weights_ + elements_of(plan))),
        first_(reinterpret_cast<GroupState*>(numbers_ + numbers_of(plan))),
        end_(first_ + plan.groups) {}

  void run() {
    load_values();
    load_weights();
    // With equal weights, the error of even levels has few local minimums worth telling apart.
    const bool is_brief =
        !jobs_->importances && plan_.groups == 1 && plan_.element.kind == Ladder::Kind::even;
    for (std::size_t i = 0; i < plan_.groups; ++i) {
      const std::size_t start = i * plan_.group_elements;
      new (first_ + i) GroupState{Group(plan_, values_ + start, weights_ + start, is_brief)};
    }
    choose_scales();
    const F32 error = choose_codes();
    write_blocks();
    report_grids(error);
  }

 private:
  bool has_min() const { return plan_.min_multiplier != 0; }

  // Between the search's lines and the numbers that a block stores.
  F32 scale_for(F32 unit) const { return unit * (1 / plan_.gauge) * size_; }
  F32 min_for(F32 offset) const { return offset * (1 / plan_.min_multiplier) * size_; }
  F32 unit_of(F32 scale) const { return scale * inverse_size_ * plan_.gauge; }
  F32 offset_of(F32 min) const { return min * inverse_size_ * plan_.min_multiplier; }

  /// A block keeps its first fault.
  void report(I32 mask, BlockJob::Fault fault, F32 amount) const {
    if (!any(mask)) return;
    for (std::size_t lane = 0; lane < count_; ++lane) {
      if (!mask[lane] || jobs_[lane].fault != BlockJob::Fault::none) continue;
      jobs_[lane].fault = fault;
      jobs_[lane].amount = amount[lane];
    }
  }

  /// Spare lanes repeat the last block.
  void load_columns(const float* BlockJob::*source, F32* to) const {
    const float* from[lanes];
    for (std::size_t lane = 0; lane < lanes; ++lane) from[lane] = jobs_[min(lane, count_ - 1)].*source;
    const std::size_t count = elements_of(plan_);
    std::size_t i = 0;
    for (; i + lanes <= count; i += lanes) {
      F32 square[lanes];
      unrolled<lanes>([&](auto lane) { square[lane] = load<F32>(from[lane] + i); });
      transpose(square);
      unrolled<lanes>([&](auto lane) { to[i + lane] = square[lane]; });
    }
    for (; i < count; ++i) {
      for (std::size_t lane = 0; lane < lanes; ++lane) to[i][lane] = from[lane][i];
    }
  }

  void load_values() {
    load_columns(&BlockJob::values, values_);
    I32 peak{};
    for (std::size_t i = 0; i < elements_of(plan_); ++i) peak = max(peak, I32(abs(values_[i])));
    const I32 is_finite = peak < 0x7F800000;
    report(~is_finite, BlockJob::Fault::not_finite, F32{});
    size_ = clamped(F32(peak & 0x7F800000), 0x1p-126F, 0x1p126F);
    size_ = peak == 0 ? splat(1) : size_;
    inverse_size_ = 1 / size_;
    for (std::size_t i = 0; i < elements_of(plan_); ++i)
      values_[i] = is_finite ? values_[i] * inverse_size_ : F32{};
  }

  void load_weights() {
    const std::size_t count = elements_of(plan_);
    F32 squares = splat(0x1p-60F);
    for (std::size_t i = 0; i < count; ++i) squares += values_[i] * values_[i];
    const F32 emphasis = (jobs_->importances ? plan_.weighted_emphasis : plan_.plain_emphasis) *
                         static_cast<float>(count) / squares;
    if (jobs_->importances) load_columns(&BlockJob::importances, weights_);
    for (std::size_t i = 0; i < count; ++i) {
      const F32 weight = sqrt(1 + emphasis * values_[i] * values_[i]);
      weights_[i] = jobs_->importances ? weights_[i] * weight : weight;
    }
  }

  /// Leaves in each group's `best` the scale and the minimum that it stores.
  void choose_scales() {
    F32 least{};
    F32 hoped = splat(infinity);
    I32 is_open = ~I32{};
    Needs needed;
    for (std::size_t i = 0; i < plan_.all_attempts; ++i) {
      if (i >= plan_.first_attempts) is_open &= least > tolerated_loss * hoped;
      if (!any(is_open)) break;
      const Attempt& attempt = plan_.attempts[i];
      const F32 wished = make_wishes(attempt);
      if (i == 0) needed = needs(attempt);
      hoped = is_open ? min(wished, hoped) : hoped;
      const F32 error = store_wishes(attempt);
      const I32 better = i == 0 ? is_open : is_open & (error < least);
      least = better ? error : least;
      for (GroupState* state = first_; state != end_; ++state) {
        state->best = {select(better, state->tried.scale, state->best.scale),
                       select(better, state->tried.min, state->best.min)};
      }
    }
    // A later attempt may have made do with a smaller minimum.
    constexpr float rounding = 1 + 0x1p-12F;
    report(needed.scale > plan_.scale.reach * rounding, BlockJob::Fault::large_scale, needed.scale);
    report((needed.min > plan_.min.reach * rounding) & ~(least <= tolerated_loss * hoped),
           BlockJob::Fault::large_min, needed.min);
  }

  /// Returns the error that the block would have if every wish could be stored.
  F32 make_wishes(const Attempt& attempt) {
    F32 error{};
    for (GroupState* state = first_; state != end_; ++state) {
      const Group& group = state->group;
      state->wish = has_min()          ? group.fit_line(attempt.positive)
                    : plan_.few_scales ? Fit{group.covering(attempt), splat(infinity)}
                                       : group.fit_scale(F32{}, attempt);
      error += state->wish.error;
    }
    return error;
  }

  /// A group can do with its wish, or with the line that just covers its values.
  Needs needs(const Attempt& attempt) const {
    Needs most;
    for (GroupState* state = first_; state != end_; ++state) {
      const Line wish = state->wish.line;
      const Line covering =
          has_min() ? state->group.spanning(attempt.positive) : state->group.covering(attempt);
      most.scale = max(most.scale, scale_for(min(abs(wish.unit), abs(covering.unit))));
      if (has_min()) most.min = max(most.min, abs(min_for(min(abs(wish.offset), abs(covering.offset)))));
    }
    return most;
  }

  /// Fills in each group's `tried`, and returns the block's error.
  F32 store_wishes(const Attempt& attempt) {
    I32 m{};
    if (attempt.offsets_first) {
      for (GroupState* state = first_; state != end_; ++state) aim_at_min(*state, state->wish.line.unit);
      m = choose_field(plan_.min, inverse_size_, attempt.step);
      for (GroupState* state = first_; state != end_; ++state) fit_to_stored_min(*state, m, attempt);
    }
    for (GroupState* state = first_; state != end_; ++state) {
      state->target = scale_for(state->wish.line.unit);
      state->cost = state->wish.stiffness;
    }
    const I32 d = choose_field(plan_.scale, unit_of(splat(1)), attempt.offsets_first ? 0 : attempt.step);
    if (has_min() && !attempt.offsets_first) {
      for (GroupState* state = first_; state != end_; ++state)
        aim_at_min(*state, unit_of(value_of(plan_.scale, nearest(plan_.scale, d, state->target))));
      m = choose_field(plan_.min, inverse_size_, 0);
    }
    F32 error{};
    for (GroupState* state = first_; state != end_; ++state) error += settle(*state, d, m, attempt);
    return error;
  }

  /// The minimum that best makes up for storing `unit` in place of the group's wish.
  F32 min_with(const Fit& wish, F32 unit) const {
    return min_for(wish.line.offset + (wish.line.unit - unit) * wish.mean_level);
  }

  void aim_at_min(GroupState& state, F32 unit) const {
    state.target = min_with(state.wish, unit);
    state.cost = state.group.weight();
  }

  void fit_to_stored_min(GroupState& state, I32 m, const Attempt& attempt) const {
    const Stored centre = nearest(plan_.min, m, state.target);
    const int reach = has_choice(plan_.min.code) ? 1 : 0;
    state.wish.error = splat(infinity);
    for (int step = -reach; step <= reach; ++step) {
      const F32 minimum = value_of(plan_.min, neighbour(plan_.min, centre, step, state.target));
      keep_better(state.wish, state.group.fit_scale(offset_of(minimum), attempt));
    }
  }

  static Stored nearest(const FactorPlan& factor, I32 field, F32 target) {
    if (!has_choice(factor.code)) return {field, I32{}};
    return {field, index_of(factor.code, target * reciprocal(value_at(factor.field, field)))};
  }

  /// Moves the code if there is one, and otherwise the field, which only a block's lone group may do.
  static Stored neighbour(const FactorPlan& factor, Stored from, int step, F32 target) {
    if (!has_choice(factor.code)) return {stepped(factor.field, from.field, step, target), from.code};
    return {from.field, stepped(factor.code, from.code, step, target)};
  }

  /// The field with which the codes come nearest to the groups' targets, moved by `shift`. Times `relative`,
  /// a difference from a target is small enough to square.
  I32 choose_field(const FactorPlan& factor, F32 relative, int shift) const {
    if (!has_choice(factor.field)) return I32{};
    F32 peak{};
    for (GroupState* state = first_; state != end_; ++state)
      peak = abs(state->target) > abs(peak) ? state->target : peak;
    if (!has_choice(factor.code)) return stepped(factor.field, index_of(factor.field, peak), shift, peak);

    I32 best = index_of(factor.field, F32{});
    F32 least = splat(infinity);
    const auto try_peak_at = [&](I32 code, int step) {
      const F32 wish = peak * reciprocal(value_at(factor.code, code));
      const I32 field = stepped(factor.field, index_of(factor.field, wish), step, wish);
      const F32 value = value_at(factor.field, field);
      const F32 inverse = reciprocal(value);
      F32 sum{};
      for (GroupState* state = first_; state != end_; ++state) {
        const F32 stored = value * value_at(factor.code, index_of(factor.code, state->target * inverse));
        const F32 difference = (stored - state->target) * relative;
        sum += state->cost * difference * difference;
      }
      best = sum < least ? field : best;
      least = min(sum, least);
    };
    // The largest target goes to a code near either end. Float codes reach so far that the field could
    // underflow there, so they also try the code that leaves it near 2^-8.
    const Ladder& code = factor.code;
    for (std::int32_t inwards = 0; inwards < 4 && inwards <= code.most - code.least; ++inwards) {
      // The nearest value of a coarse field may fall far short.
      for (int step = 0; step <= (inwards == 0 ? 1 : 0); ++step) {
        if (code.most > 0) try_peak_at(broadcast<I32>(code.most - inwards), step);
        if (code.least < 0) try_peak_at(broadcast<I32>(code.least + inwards), step);
      }
    }
    if (code.kind == Ladder::Kind::floating) try_peak_at(index_of(code, abs(peak) * 0x1p8F), 0);
    // A field that underflows would lose the block. With its least value each group can still choose zero.
    const I32 is_lost = (value_at(factor.field, best) == 0) & (peak != 0) & (value_at(code, I32{}) == 0);
    best = is_lost ? stepped(factor.field, best, 1, peak) : best;
    return stepped(factor.field, best, shift, value_at(factor.field, best));
  }

  /// Tries what the group could store around its wish, and returns the least error.
  F32 settle(GroupState& state, I32 d, I32 m, const Attempt& attempt) const {
    const F32 wished_scale = scale_for(state.wish.line.unit);
    const Stored centre = nearest(plan_.scale, d, wished_scale);
    const bool owns_m = plan_.groups == 1 && !has_choice(plan_.min.code) && !attempt.offsets_first;
    F32 least = splat(infinity);
    state.tried = {centre, nearest(plan_.min, m, F32{})};
    for (int step = plan_.scale.first_step; step <= plan_.scale.last_step; ++step) {
      const Stored scale = neighbour(plan_.scale, centre, step, wished_scale);
      const F32 unit = unit_of(value_of(plan_.scale, scale));
      const F32 wished_min = has_min() ? min_with(state.wish, unit) : F32{};
      const Stored min_centre =
          nearest(plan_.min, owns_m ? index_of(plan_.min.field, wished_min) : m, wished_min);
      for (int min_step = plan_.min.first_step; min_step <= plan_.min.last_step; ++min_step) {
        const Stored minimum = neighbour(plan_.min, min_centre, min_step, wished_min);
        const F32 error = state.group.error_on({unit, offset_of(value_of(plan_.min, minimum))});
        const I32 better = error < least;
        least = better ? error : least;
        state.tried = {select(better, scale, state.tried.scale), select(better, minimum, state.tried.min)};
      }
    }
    return least;
  }

  /// Fills in the block's numbers, and returns the plain squared error of what a decoder makes of them.
  F32 choose_codes() {
    U32* const scale_codes = numbers_ + elements_of(plan_);
    U32* const min_codes = scale_codes + plan_.groups;
    min_codes[plan_.groups] = bits_at(plan_.scale.field, first_->best.scale.field);
    min_codes[plan_.groups + 1] = bits_at(plan_.min.field, first_->best.min.field);
    F32 total{};
    for (std::size_t g = 0; g < plan_.groups; ++g) {
      const auto& [stored_scale, stored_min] = first_[g].best;
      scale_codes[g] = bits_at(plan_.scale.code, stored_scale.code);
      min_codes[g] = bits_at(plan_.min.code, stored_min.code);
      const F32 scale = value_of(plan_.scale, stored_scale);
      const F32 minimum = value_of(plan_.min, stored_min);
      const F32 inverse = reciprocal(unit_of(scale));
      const F32 base = offset_of(minimum) + plan_.origin * unit_of(scale);
      const F32* const values = first_[g].group.values();
      U32* const codes = numbers_ + g * plan_.group_elements;
      I32 is_finite = ~I32{};
      with_levels(plan_, [&](auto levels) {
        for (std::size_t i = 0; i < plan_.group_elements; ++i) {
          const F32 position = (values[i] - base) * inverse;
          const F32 level = (levels.nearest(position) + plan_.origin) * plan_.gauge;
          const F32 decoded = level * scale + plan_.min_multiplier * minimum;
          const F32 error = values[i] - decoded * inverse_size_;
          codes[i] = levels.bits(position);
          is_finite &= abs(decoded) < infinity;
          total += error * error;
        }
      });
      report(~is_finite, BlockJob::Fault::decodes_infinite, scale);
    }
    return total;
  }

  void write_blocks() const {
    const Deposit* deposit = plan_.deposits;
    for (const BlockWord* word = plan_.words; word != plan_.words + plan_.word_count; ++word) {
      U32 bits{};
      for (const Deposit* const end = deposit + word->deposits; deposit != end; ++deposit)
        bits |= (numbers_[deposit->number] >> deposit->from & deposit->mask) << deposit->to;
      const std::size_t offset = word->offset;
      if (offset + 4 <= plan_.block_bytes) {
        for (std::size_t lane = 0; lane < count_; ++lane) store(jobs_[lane].block + offset, bits[lane]);
        continue;
      }
      for (std::size_t byte = offset; byte < plan_.block_bytes; ++byte, bits >>= 8) {
        for (std::size_t lane = 0; lane < count_; ++lane)
          jobs_[lane].block[byte] = static_cast<std::byte>(bits[lane]);
      }
    }
  }

  void report_grids(F32 error) {
    I32 on_grid = error > 0;
    for (GroupState* state = first_; state != end_ && any(on_grid); ++state)
      on_grid = state->group.lies_on_grid(on_grid, weights_);
    for (std::size_t lane = 0; lane < count_; ++lane) {
      if (on_grid[lane]) jobs_[lane].grid_error = double{error[lane]} * size_[lane] * size_[lane];
    }
  }

  const SearchPlan& plan_;
  BlockJob* jobs_;
  std::size_t count_;
  /// A block's values are divided by its `size_`, a power of two that brings the largest near 1.
  F32* values_;
  F32* weights_;
  U32* numbers_;
  GroupState* first_;
  GroupState* end_;
  F32 size_{};
  F32 inverse_size_{};
};

std::size_t scratch_bytes(const SearchPlan& plan) {
  return (2 * elements_of(plan) + numbers_of(plan)) * vector_bytes + plan.groups * sizeof(GroupState);
}

void encode(const SearchPlan& plan, BlockJob* jobs, std::size_t count, void* scratch) {
  BlockSearch(plan, jobs, count, scratch).run();
}

}  // namespace
}  // namespace search

template <>
const encoding::SearchKernels& table<encoding::SearchKernels>() {
  static constexpr encoding::SearchKernels functions{lanes, search::scratch_bytes, search::encode};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA

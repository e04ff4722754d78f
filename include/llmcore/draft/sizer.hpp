#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "llmcore/draft/drafter.hpp"

namespace llmcore {

/// Cuts each draft to the size that gives the most tokens a second. It learns what a pass of each size costs,
/// and how far to trust the drafter, from the passes that the host runs anyway. Keep one for a model and
/// device across requests. It reads no clock and does not allocate. One thread at a time may use it.
class DraftSizer {
 public:
  /// No draft comes out longer.
  static constexpr std::size_t most_tokens = 255;

  /// The part of `draft` that is worth verifying. It is empty for two passes at first, and again if 200 go by
  /// without an empty one, to time a plain pass.
  Draft trim(const Draft& draft) const noexcept;
  /// Tells of a pass over the newest token and `verified`, which may be empty: it accepted `accepted` of the
  /// draft's tokens, and took `seconds`. Leave out passes over a prompt. A time that is not positive and
  /// finite is ignored.
  void record(const Draft& verified, std::size_t accepted, double seconds) noexcept;
  /// The estimated time of a pass with `tokens` drafted, over that of a pass with none.
  double relative_cost(std::size_t tokens) const noexcept;

 private:
  /// The latest times of passes of one size, each over the `pace_` at the time.
  struct Timings {
    std::array<float, 5> latest{};
    float typical = 0;
    std::uint64_t count = 0;
    std::uint64_t last_pass = 0;
  };
  using Costs = std::array<float, most_tokens + 1>;

  bool is_sure(std::size_t tokens) const noexcept;
  Costs costs(bool hopeful) const noexcept;

  std::array<Timings, most_tokens + 1> timings_{};
  std::uint64_t passes_ = 0;
  double pace_ = 0;  ///< Follows what slows all sizes alike, such as a longer context.
  // Tokens that were, and were expected to be, accepted in recent passes.
  double accepted_ = 0;
  double expected_ = 0;
};

}  // namespace llmcore

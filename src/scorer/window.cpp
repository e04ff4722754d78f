#include "scorer/window.hpp"

#include <algorithm>

namespace llmcore::scorer {
namespace {

/// The end of `context`, at most `limit` long, from a multiple of `step`.
Ids trim_in_steps(Ids context, std::size_t limit, std::size_t step) noexcept {
  if (context.size() <= limit) return context;
  while (step > 1 && step > limit / 2) step /= 2;
  const std::size_t excess = context.size() - limit;
  return context.subspan((excess + step - 1) / step * step);
}

}  // namespace

Window::Window(std::size_t positions, std::size_t context_chars, const ScoreRules& rules) noexcept
    : positions_(positions),
      most_context_(rules.honor_context_chars && context_chars > 0 ? context_chars : positions),
      rules_(rules) {}

Ids Window::cut_text(Ids text) const noexcept {
  const std::size_t kept = std::min(text.size(), positions_ - 1);
  return rules_.keep_text_start ? text.first(kept) : text.last(kept);
}

void Window::cut_context(Ids context, std::optional<std::int32_t> bos, std::size_t longest,
                         std::vector<std::int32_t>& lead_in) const {
  const std::size_t room = positions_ - longest;
  const bool all_fits = std::min(context.size(), most_context_) < room;
  lead_in.clear();
  if (bos && (all_fits || rules_.keep_bos)) lead_in.push_back(*bos);
  const Ids kept =
      trim_in_steps(context, std::min(room - lead_in.size(), most_context_), rules_.context_step);
  lead_in.insert(lead_in.end(), kept.begin(), kept.end());
}

}  // namespace llmcore::scorer

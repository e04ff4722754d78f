#include "llmcore/draft/replay.hpp"

#include "base/error.hpp"

namespace llmcore {

Result<ReplayCounts> replay(Drafter& drafter, std::span<const std::int32_t> prompt,
                            std::span<const std::int32_t> output) {
  return guarded("replay", [&] {
    ReplayCounts counts;
    drafter.clear();
    take(drafter.append(prompt));
    if (output.empty()) return counts;
    take(drafter.append(output.front()));
    for (std::span rest = output.subspan(1); !rest.empty();) {
      // The pass yields one token of the model's own, so a guess at the very last one would be no use.
      const Draft draft = take(drafter.draft(rest.size() - 1));
      std::size_t accepted = 0;
      for (auto node = draft.child(-1, rest[0]); node; node = draft.child(*node, rest[accepted])) ++accepted;
      counts += {.tokens = accepted + 1, .passes = 1, .drafted = draft.tokens.size(), .accepted = accepted};
      take(drafter.append(rest.first(accepted + 1)));
      rest = rest.subspan(accepted + 1);
    }
    return counts;
  });
}

}  // namespace llmcore

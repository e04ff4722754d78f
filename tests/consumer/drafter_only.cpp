// Uses one part, so that the check can see that it links no other.

#include <llmcore/draft/drafter.hpp>

#include "must.hpp"

int main() {
  auto drafter = must(llmcore::Drafter::create({.mode = llmcore::DraftMode::lookup}));
  for (const std::int32_t token : {1, 2, 3, 1, 2}) must(drafter.append(token));
  require(must(drafter.draft(1)).tokens[0] == 3, "the draft is wrong");
}

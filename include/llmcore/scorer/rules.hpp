#pragma once

#include <cstddef>

namespace llmcore {

/// How texts are fitted into a model's window of W positions and turned into scores. L is the length of
/// the longest text of a call, after cutting. The defaults are those of the C++ port of the model.
struct ScoreRules {
  /// Give the mean log-probability of a text's characters instead of their sum.
  bool mean = false;
  /// When the context is cut, keep `<bos>` before its last W - L - 1 characters. Otherwise the last W - L
  /// characters stand alone. Ids have no `<bos>`, and ignore this.
  bool keep_bos = false;
  /// Cut a text longer than W - 1 to its start instead of its end.
  bool keep_text_start = false;
  /// Give an empty text negative infinity instead of 0, which outranks every real text.
  bool empty_ranks_last = false;
  /// See no more context than the model's `context_chars`, if it names one.
  bool honor_context_chars = false;
  /// Drop the start of a long context in multiples of this many characters, so that what remains keeps its
  /// positions, and its cached results, while the texts or the context grow. The step is halved as needed
  /// to keep at least half of what would fit. At least 1.
  std::size_t context_step = 1;
  /// Give an unknown character an equal share of the probability of `<unk>`, which stands for all the Unicode
  /// characters that the model lacks, instead of the whole. That costs it about 13.9 nats.
  bool share_unknown = false;

  /// The preset for scoring on every keystroke: a long context is trimmed in steps, and unknown characters
  /// get only their share.
  static constexpr ScoreRules typing() noexcept {
    return {.keep_bos = true, .honor_context_chars = true, .context_step = 16, .share_unknown = true};
  }

  /// The rules of the Rust reference implementation, chinese-ime-lm.
  static constexpr ScoreRules reference() noexcept {
    return {.mean = true, .keep_bos = true, .keep_text_start = true, .empty_ranks_last = true};
  }
};

}  // namespace llmcore

#pragma once

// The training streams of the corpus, cut into folds. The test streams are never read.

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "llmcore/draft/builder.hpp"

namespace llmcore::fit {

using Tokens = std::vector<std::int32_t>;

enum Kind : std::size_t { chat, prose, code, edit, kind_count };

struct Request {
  Tokens prompt;
  Tokens output;
};

/// One tokenizer's training stream. Fold f is the documents whose number is f modulo `folds`.
class TrainingText {
 public:
  static constexpr std::size_t folds = 8;

  /// Both streams in `folder`.
  static std::vector<TrainingText> read_all(const std::string& folder);

  std::size_t vocab_size() const { return vocab_size_; }
  /// A table of everything but `fold`, and without one kind of text if that is given.
  DraftTable table_without(std::size_t fold, DraftBuilderOptions options,
                           std::optional<Kind> kind = {}) const;
  /// A table of `fold` alone.
  DraftTable table_of(std::size_t fold, DraftBuilderOptions options) const;
  bool fits(DraftTableFormat format) const {
    return format == DraftTableFormat::native || vocab_size_ < 65536;
  }

  /// The requests of a fold. The corpus has no edits to train on, so those are its code with random changes.
  std::vector<Request> requests(std::size_t fold, Kind kind, std::mt19937& random) const;

 private:
  TrainingText(const Tokens& stream, std::size_t vocab_size, std::int32_t separator,
               std::array<std::size_t, edit> document_counts);

  template <typename Wanted>
  DraftTable table_where(DraftBuilderOptions options, const Wanted& wanted) const;

  std::size_t vocab_size_;
  std::array<std::vector<Tokens>, edit> documents_;
};

}  // namespace llmcore::fit

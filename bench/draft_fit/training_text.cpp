#include "training_text.hpp"

#include <algorithm>
#include <span>

#include "base/error.hpp"
#include "io/system/file.hpp"
#include "llmcore/draft/detail/table_layout.hpp"
#include "llmcore/draft/replay.hpp"

namespace llmcore::fit {
namespace {

constexpr std::size_t longest_request = 4096;

template <typename Id>
Tokens read_stream(const std::string& path) {
  const std::string bytes = read_file(path, std::uint64_t{1} << 30);
  Tokens tokens(bytes.size() / sizeof(Id));
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    tokens[i] = static_cast<std::int32_t>(detail::load_unaligned<Id>(&bytes_of(bytes)[i * sizeof(Id)]));
  }
  return tokens;
}

/// 1 to 2^`bits`, with each doubling about as likely.
std::size_t random_length(std::mt19937& random, unsigned bits) {
  const std::size_t most = std::size_t{1} << random() % (bits + 1);
  return 1 + random() % most;
}

/// `original` with runs deleted, inserted and replaced. New text comes from `source`.
Tokens edited(std::span<const std::int32_t> original, const Tokens& source, std::mt19937& random) {
  const std::size_t longest_kept = std::size_t{16} << random() % 5;
  Tokens result;
  const auto take_from = [](std::span<const std::int32_t>& text, std::size_t count) {
    const auto taken = text.first(std::min(count, text.size()));
    text = text.subspan(taken.size());
    return taken;
  };
  const auto append = [&](auto run) { result.insert(result.end(), run.begin(), run.end()); };
  while (!original.empty()) {
    append(take_from(original, 1 + random() % longest_kept));
    const auto change = random() % 4;
    if (change != 0) take_from(original, random_length(random, 5));
    std::span insertion = std::span(source).subspan(random() % source.size());
    if (change != 1) append(take_from(insertion, random_length(random, 6)));
  }
  return result;
}

/// Makes an edit request of each piece of the first half of a file, with new text from the second half.
void add_edits(const Tokens& file, std::mt19937& random, std::vector<Request>& requests) {
  const std::size_t half = file.size() / 2;
  const Tokens source(file.begin() + static_cast<std::ptrdiff_t>(half), file.end());
  for (std::size_t first = 0, length = 0; first + 100 < half; first += length) {
    length = std::min<std::size_t>(100 + random() % 2000, half - first);
    const std::span piece = std::span(file).subspan(first, length);
    Request& request =
        requests.emplace_back(Request{{piece.begin(), piece.end()}, edited(piece, source, random)});
    request.prompt.push_back(file.back());
  }
}

}  // namespace

std::vector<TrainingText> TrainingText::read_all(const std::string& folder) {
  return {{read_stream<std::uint16_t>(folder + "/gpt2.train.u16"), 50257, 50256, {7149, 80, 144}},
          {read_stream<std::uint32_t>(folder + "/o200k.train.u32"), 200019, 199999, {2248, 47, 80}}};
}

TrainingText::TrainingText(const Tokens& stream, std::size_t vocab_size, std::int32_t separator,
                           std::array<std::size_t, edit> document_counts)
    : vocab_size_(vocab_size) {
  std::size_t kind = chat;
  for (const ReplayExchange& exchange : split_exchanges(stream, separator, false)) {
    if (documents_[kind].size() == document_counts[kind] && kind != code) ++kind;
    documents_[kind].emplace_back(exchange.output.begin(), exchange.output.end());
  }
}

template <typename Wanted>
DraftTable TrainingText::table_where(DraftBuilderOptions options, const Wanted& wanted) const {
  options.vocab_size = vocab_size_;
  DraftBuilder builder = take(DraftBuilder::create(std::move(options)));
  for (const Kind kind : {chat, prose, code}) {
    for (std::size_t i = 0; i < documents_[kind].size(); ++i) {
      if (wanted(kind, i % folds)) take(builder.add(documents_[kind][i]));
    }
  }
  return take(builder.build());
}

DraftTable TrainingText::table_without(std::size_t fold, DraftBuilderOptions options,
                                       std::optional<Kind> kind) const {
  return table_where(std::move(options), [&](Kind its_kind, std::size_t its_fold) {
    return its_kind != kind && its_fold != fold;
  });
}

DraftTable TrainingText::table_of(std::size_t fold, DraftBuilderOptions options) const {
  return table_where(std::move(options), [&](Kind, std::size_t its_fold) { return its_fold == fold; });
}

std::vector<Request> TrainingText::requests(std::size_t fold, Kind kind, std::mt19937& random) const {
  const std::vector<Tokens>& documents = documents_[kind == edit ? code : kind];
  std::vector<Request> requests;
  for (std::size_t i = fold; i < documents.size(); i += folds) {
    if (kind == edit) {
      add_edits(documents[i], random, requests);
    } else {
      requests.push_back({{}, documents[i]});
      requests.back().output.resize(std::min(documents[i].size(), longest_request));
    }
  }
  return requests;
}

}  // namespace llmcore::fit

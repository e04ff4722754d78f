#include "llmcore/draft/drafter.hpp"

#include <algorithm>
#include <functional>

#include "base/error.hpp"
#include "draft/blend/mixer.hpp"
#include "draft/history.hpp"
#include "draft/table/table.hpp"

namespace llmcore {
namespace {

using drafting::History;

/// Room for drafts up to this length is made ahead of time.
constexpr std::size_t usual_draft_length = 64;

double checked_theta(double theta) {
  if (detail::is_nan(theta)) fail(ErrorCode::invalid_argument, "theta must be a number, got NaN");
  return theta;
}

void check_options(const DrafterOptions& options) {
  const bool needs_table = options.mode == DraftMode::table || options.mode == DraftMode::fill;
  if (needs_table && !options.table)
    fail(ErrorCode::invalid_argument, "the modes table and fill need a table");
  if (options.max_tokens > max_draft_tokens) {
    fail(ErrorCode::limit_exceeded, "a draft has at most {} tokens, got a limit of {}", max_draft_tokens,
         options.max_tokens);
  }
}

/// The chance that a copy goes on after `length` equal tokens.
float copy_probability(std::size_t length) {
  return static_cast<float>(length) / static_cast<float>(length + 3);
}

/// Takes the tokens of a draft out of the history again.
class Rewind {
 public:
  explicit Rewind(History& history) : history_(history), size_(history.size()) {}
  Rewind(const Rewind&) = delete;
  Rewind& operator=(const Rewind&) = delete;
  ~Rewind() { history_.truncate(size_); }

 private:
  History& history_;
  std::size_t size_;
};

}  // namespace

class Drafter::State {
 public:
  explicit State(DrafterOptions options)
      : options_(std::move(options)),
        table_(options_.table ? &drafting::Table::behind(*options_.table) : nullptr),
        theta_(checked_theta(options_.theta.value_or(
            options_.mode == DraftMode::blend ? default_blend_theta : default_table_theta))),
        draft_room_(std::min(options_.max_tokens, usual_draft_length)) {
    check_options(options_);
    std::sort(options_.stop_tokens.begin(), options_.stop_tokens.end());
    tokens_.reserve(draft_room_);
    probabilities_.reserve(draft_room_);
  }

  History& history() { return history_; }
  double theta() const { return theta_; }
  void set_theta(double theta) { theta_ = checked_theta(theta); }

  void append(std::span<const std::int32_t> tokens) {
    // The tokens may be a part of the history itself, which growing moves.
    const std::int32_t* old_start = history_.at(0);
    const bool own =
        !std::less()(tokens.data(), old_start) && std::less()(tokens.data(), old_start + history_.size());
    const std::ptrdiff_t offset = own ? tokens.data() - old_start : 0;
    history_.reserve_more(tokens.size() + draft_room_);
    if (own) tokens = {history_.at(0) + offset, tokens.size()};
    for (const std::int32_t token : tokens) history_.push(token);
  }

  Draft draft(std::size_t budget) {
    tokens_.clear();
    probabilities_.clear();
    limit_ = std::min(budget, options_.max_tokens);
    if (limit_ == 0 || history_.size() == 0) return {};
    const DraftMode mode = options_.mode;
    if (mode == DraftMode::blend) draft_blend();
    if (mode == DraftMode::lookup || mode == DraftMode::fill) draft_lookup();
    if (mode == DraftMode::table || (mode == DraftMode::fill && tokens_.empty())) draft_table();
    return {tokens_, probabilities_};
  }

 private:
  /// Adds a token to the draft, and returns whether another may follow. An id that no model can produce, such
  /// as a placeholder for an image, ends the draft instead.
  bool emit(std::int32_t token, float probability) {
    if (token < 0 || (table_ && static_cast<std::size_t>(token) >= table_->layout().vocab_size)) return false;
    tokens_.push_back(token);
    probabilities_.push_back(probability);
    return tokens_.size() < limit_ &&
           !std::binary_search(options_.stop_tokens.begin(), options_.stop_tokens.end(), token);
  }

  /// Emits what `predict` returns while the threshold allows, telling `advance` each token but the last.
  template <typename Predict, typename Advance>
  void walk(const Predict& predict, const Advance& advance) {
    double product = 1;
    while (const std::optional<detail::Prediction> next = predict()) {
      product *= next->probability;
      if (product < theta_ || !emit(next->token, static_cast<float>(next->probability))) return;
      advance(next->token);
    }
  }

  void draft_table() {
    detail::Context context = table_->context_of(history_.tokens());
    walk([&] { return table_->predict(context); }, [&](std::int32_t token) { context.push(token); });
  }

  /// The draft joins the history while it grows, so that it can match and repeat itself.
  void draft_blend() {
    const Rewind rewind(history_);
    walk([&] { return predict_blend(history_, table_, candidates_); },
         [&](std::int32_t token) {
           history_.reserve_more(1);
           history_.push(token);
         });
  }

  void draft_lookup() {
    static_assert(History::level_lengths[1] == 2 && History::level_lengths[2] == 3);
    std::uint32_t source = history_.previous(history_.size(), 2);
    if (source == 0) source = history_.previous(history_.size(), 1);
    if (source == 0) return;
    std::size_t length = history_.match_length(source);
    while (source < history_.size() && emit(*history_.at(source), copy_probability(length)))
      ++source, ++length;
  }

  DrafterOptions options_;
  const drafting::Table* table_;
  double theta_;
  std::size_t draft_room_;
  History history_;
  drafting::Candidates candidates_;
  std::size_t limit_ = 0;
  std::vector<std::int32_t> tokens_;
  std::vector<float> probabilities_;
};

Result<Drafter> Drafter::create(DrafterOptions options) {
  return guarded("create drafter", [&] { return Drafter(std::make_unique<State>(std::move(options))); });
}

Drafter::Drafter(std::unique_ptr<State> state) noexcept : state_(std::move(state)) {}
Drafter::Drafter(Drafter&&) noexcept = default;
Drafter& Drafter::operator=(Drafter&&) noexcept = default;
Drafter::~Drafter() = default;

Result<void> Drafter::append(std::span<const std::int32_t> tokens) {
  return guarded("append to drafter", [&] { state_->append(tokens); });
}

void Drafter::truncate(std::size_t length) noexcept { state_->history().truncate(length); }

std::span<const std::int32_t> Drafter::history() const noexcept { return state_->history().tokens(); }

Result<Draft> Drafter::draft(std::size_t budget) {
  return guarded("draft", [&] { return state_->draft(budget); });
}

double Drafter::theta() const noexcept { return state_->theta(); }

Result<void> Drafter::set_theta(double theta) {
  return guarded("set theta", [&] { state_->set_theta(theta); });
}

}  // namespace llmcore

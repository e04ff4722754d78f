#include "llmcore/draft/drafter.hpp"

#include <algorithm>
#include <functional>

#include "base/error.hpp"
#include "draft/blend/mixer.hpp"
#include "draft/history.hpp"
#include "draft/memory.hpp"
#include "draft/table/table.hpp"
#include "draft/tree.hpp"

namespace llmcore {
namespace {

using drafting::History;

/// Room for drafts up to this length is made ahead of time.
constexpr std::size_t usual_draft_length = 64;
/// After a less likely path, only the few best tokens can get into a tree.
constexpr double least_chance_to_look_wide = 0.15;

double checked_theta(double theta) {
  if (detail::is_nan(theta)) fail(ErrorCode::invalid_argument, "theta must be a number, got NaN");
  return theta;
}

/// `options` with the defaults of its mode filled in, after checking them.
DrafterOptions completed(DrafterOptions options) {
  constexpr ErrorCode wrong = ErrorCode::invalid_argument;
  const bool blend = options.mode == DraftMode::blend;
  options.theta = checked_theta(options.theta.value_or(blend ? default_blend_theta : default_table_theta));
  if (!blend && options.mode != DraftMode::lookup && !options.table)
    fail(wrong, "the modes table and fill need a table");
  if (options.memory && !blend) fail(wrong, "only the mode blend uses a memory");
  if (options.memory && options.table && options.memory->vocab_size() != options.table->vocab_size()) {
    fail(wrong, "the memory's vocabulary has {} ids, but the table's has {}", options.memory->vocab_size(),
         options.table->vocab_size());
  }
  const std::size_t length = options.max_tokens.value_or(default_draft_tokens(options.mode));
  if (const std::size_t most = options.tree ? max_draft_tree_tokens : max_draft_tokens; length > most) {
    fail(ErrorCode::limit_exceeded, "a {} has at most {} tokens, got a limit of {}",
         options.tree ? "tree" : "draft", most, length);
  }
  options.max_tokens = length;
  std::sort(options.stop_tokens.begin(), options.stop_tokens.end());
  return options;
}

/// The chance that a copy goes on after `length` equal tokens.
float copy_probability(std::size_t length) {
  return static_cast<float>(length) / static_cast<float>(length + 3);
}

}  // namespace

class Drafter::State {
 public:
  explicit State(DrafterOptions options)
      : options_(completed(std::move(options))),
        sources_{options_.table ? &drafting::Table::behind(*options_.table) : nullptr,
                 options_.memory ? &drafting::Memory::behind(*options_.memory) : nullptr},
        theta_(*options_.theta),
        draft_room_(std::min(*options_.max_tokens, usual_draft_length)),
        tree_(draft_room_, options_.tree) {}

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
    tree_.clear();
    limit_ = std::min(budget, *options_.max_tokens);
    if (limit_ == 0 || history_.size() == 0) return {};
    const DraftMode mode = options_.mode;
    if (mode == DraftMode::blend) draft_blend();
    if (mode == DraftMode::lookup || mode == DraftMode::fill) draft_lookup();
    if (mode == DraftMode::table || (mode == DraftMode::fill && tree_.size() == 0)) draft_table();
    return tree_.draft();
  }

 private:
  bool is_stop(std::int32_t token) const {
    return std::binary_search(options_.stop_tokens.begin(), options_.stop_tokens.end(), token);
  }

  /// Adds a token to a chain, and returns whether another may follow. An id that no model can produce, such
  /// as a placeholder for an image, ends the draft instead.
  bool emit(std::int32_t token, float probability) {
    if (static_cast<std::uint32_t>(token) >= sources_.id_limit()) return false;
    tree_.extend(token, probability);
    return tree_.size() < limit_ && !is_stop(token);
  }

  /// `guess` takes the chance of the path at the end of the history, and returns what may follow it.
  template <typename Guess>
  void grow(const Guess& guess) {
    drafting::Tree::Growth growth(tree_, history_, theta_);
    growth.offer(guess(1.0));
    while (growth.add_likeliest() && tree_.size() < limit_) {
      if (is_stop(tree_.draft().tokens.back())) continue;
      growth.move_to_newest();
      growth.offer(guess(growth.chance()));
    }
  }

  void draft_table() {
    const drafting::Table& table = *sources_.table;
    if (options_.tree) {
      return grow([&](double /*chance*/) {
        return interpolate(table.finish_lookup(table.begin_lookup(table.context_of(history_.tokens()))),
                           drafting::most_followers);
      });
    }
    detail::Context context = table.context_of(history_.tokens());
    double product = 1;
    while (const std::optional<detail::Prediction> next = table.predict(context)) {
      product *= next->probability;
      if (product < theta_ || !emit(next->token, static_cast<float>(next->probability))) return;
      context.push(next->token);
    }
  }

  void draft_blend() {
    grow([&](double chance) {
      const bool wide = options_.tree && chance >= least_chance_to_look_wide;
      return predict_blend(history_, sources_, wide ? drafting::Breadth::wide : drafting::Breadth::narrow,
                           candidates_);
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
  drafting::Sources sources_;
  double theta_;
  std::size_t draft_room_;
  History history_;
  drafting::Candidates candidates_;
  std::size_t limit_ = 0;
  drafting::Tree tree_;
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

#include "llmcore/draft/builder.hpp"

#include <algorithm>
#include <atomic>

#include "base/error.hpp"
#include "base/parallel.hpp"
#include "draft/build/corpus.hpp"
#include "draft/build/order_counter.hpp"
#include "draft/build/prune.hpp"
#include "draft/build/table_writer.hpp"
#include "draft/table/table.hpp"

namespace llmcore {
namespace {

using drafting::Corpus;
using drafting::TableContents;

constexpr std::size_t most_pruned_orders = 4;
/// A thread with less than this would spend its time spilling.
constexpr std::uint64_t least_memory_per_worker = std::uint64_t{16} << 20;

/// `options` with the defaults of its format filled in, after checking them.
DraftBuilderOptions completed(DraftBuilderOptions options) {
  const bool ember = options.format == DraftTableFormat::ember;
  const std::size_t orders = options.orders.value_or(ember ? 4 : 6);
  const std::uint64_t min_count = options.min_count.value_or(ember ? 8 : 2);
  const double min_confidence = options.min_confidence.value_or(ember ? 0.1 : 0);
  const std::size_t vocabulary = options.vocab_size;
  constexpr ErrorCode wrong = ErrorCode::invalid_argument;
  if (ember && vocabulary > ember_break_id) {
    fail(wrong,
         "a vocabulary size of {} is too large for the ember format, whose 16-bit ids allow at most {}; use "
         "the native format",
         vocabulary, ember_break_id);
  }
  if (vocabulary < 1 || vocabulary > drafting::native_id_limit) {
    fail(wrong, "expected a vocabulary size of 1 to {}, got {}", drafting::native_id_limit, vocabulary);
  }
  if (orders < 1 || orders > max_draft_orders)
    fail(wrong, "expected 1 to {} orders, got {}", max_draft_orders, orders);
  if (!(min_confidence >= 0 && min_confidence <= 1)) {
    fail(wrong, "expected a minimum confidence of 0 to 1, got {}", min_confidence);
  }
  options.orders = orders;
  options.min_count = std::max<std::uint64_t>(min_count, 1);
  options.min_confidence = min_confidence;
  options.prune = options.prune && ember && orders <= most_pruned_orders;
  options.one_follower = options.one_follower || ember;
  return options;
}

}  // namespace

/// The memory limit is shared out in eighths: one each for the corpus, the finished entries and pruning, and
/// five for counting. No stage relies on the allocator to return what another has freed.
class DraftBuilder::State {
 public:
  explicit State(DraftBuilderOptions options)
      : options_(completed(std::move(options))),
        corpus_(options_.format, options_.vocab_size, options_.memory_limit / 8,
                options_.temporary_directory) {}

  Corpus& corpus() { return corpus_; }

  void write(const drafting::ByteSink& sink) const {
    // Each order passes every token twice: into a bucket, and out of it.
    drafting::ProgressMeter progress(options_.progress, 2 * *options_.orders * corpus_.size());
    TableContents contents(options_.format, !options_.one_follower, options_.vocab_size, *options_.orders,
                           options_.memory_limit / 8, options_.temporary_directory);
    options_.format == DraftTableFormat::native ? count<drafting::NativeObservation>(contents, progress)
                                                : count<drafting::EmberObservation>(contents, progress);
    if (options_.prune) prune_ember(contents, options_.memory_limit / 8, options_.temporary_directory);
    write_table(contents, sink);
    progress.finish();
  }

 private:
  template <typename Observation>
  void count(TableContents& contents, drafting::ProgressMeter& progress) const {
    const std::uint64_t memory = options_.memory_limit / 8 * 5;
    const std::size_t orders = contents.orders.size();
    const std::size_t workers = std::clamp<std::uint64_t>(
        memory / least_memory_per_worker, 1, std::min(orders, concurrency_of(options_.executor.get())));
    const drafting::EntryRule rule{options_.vocab_size, *options_.min_count, *options_.min_confidence,
                                   contents.with_runners_up};
    std::atomic<std::size_t> taken = 0;
    parallel_for(options_.executor.get(), workers, [&](std::size_t) {
      drafting::OrderCounter<Observation> counter(rule, memory / workers, options_.temporary_directory,
                                                  progress);
      for (std::size_t order = ++taken; order <= orders; order = ++taken) {
        counter.start(corpus_.bucket_map(order));
        corpus_.observe<Observation>(order, [&](std::span<const Observation> block) {
          counter.add(block);
          progress.advance(block.size());
        });
        counter.finish(contents.orders[order - 1]);
      }
    });
  }

  DraftBuilderOptions options_;
  Corpus corpus_;
};

Result<DraftBuilder> DraftBuilder::create(DraftBuilderOptions options) {
  return guarded("draft builder", [&] { return DraftBuilder(std::make_unique<State>(std::move(options))); });
}

DraftBuilder::DraftBuilder(std::unique_ptr<State> state) noexcept : state_(std::move(state)) {}
DraftBuilder::DraftBuilder(DraftBuilder&&) noexcept = default;
DraftBuilder& DraftBuilder::operator=(DraftBuilder&&) noexcept = default;
DraftBuilder::~DraftBuilder() = default;

Result<void> DraftBuilder::add(std::span<const std::int32_t> tokens) {
  return guarded("add tokens", [&] { state_->corpus().add(tokens, Corpus::Role::counted); });
}

Result<void> DraftBuilder::add_context(std::span<const std::int32_t> tokens) {
  return guarded("add context", [&] { state_->corpus().add(tokens, Corpus::Role::context_only); });
}

Result<void> DraftBuilder::end_stream() {
  return guarded("end stream", [&] { state_->corpus().end_stream(); });
}

Result<void> DraftBuilder::write_file(const std::string& path) const {
  return guarded("build draft table", [&] {
    drafting::write_whole_file(path, [&](const drafting::ByteSink& sink) { state_->write(sink); });
  });
}

Result<void> DraftBuilder::write(const DraftSink& sink) const {
  return guarded("build draft table", [&] { state_->write(drafting::throwing(sink)); });
}

Result<DraftTable> DraftBuilder::build() const {
  return guarded("build draft table", [&] {
    const auto bytes = std::make_shared<std::vector<std::byte>>();
    state_->write(
        [&](std::span<const std::byte> piece) { bytes->insert(bytes->end(), piece.begin(), piece.end()); });
    bytes->shrink_to_fit();
    return drafting::Table::open(*bytes, bytes, 0);
  });
}

}  // namespace llmcore

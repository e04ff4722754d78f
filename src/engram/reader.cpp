#include "llmcore/engram/reader.hpp"

#include <algorithm>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <numeric>
#include <thread>
#include <utility>

#include "base/error.hpp"
#include "base/process.hpp"
#include "engram/table_file.hpp"

namespace llmcore {
namespace {

using engram::RowRequest;
using engram::TableFile;

constexpr std::size_t max_threads = 256;

void check_tables(std::span<const EngramTable> tables) {
  if (tables.empty()) fail(ErrorCode::invalid_argument, "expected at least one table");
  for (const EngramTable& table : tables) {
    if (table.source().width == tables[0].source().width) continue;
    fail(ErrorCode::invalid_argument, "expected tables of one width, got {} and {}", tables[0].source().width,
         table.source().width);
  }
}

std::vector<std::uint32_t> chosen_columns(std::size_t columns, std::vector<std::uint32_t> chosen) {
  for (const std::size_t count : {columns, chosen.size()}) {
    if (columns > 0 && count <= RowRequest::max_columns) continue;
    fail(ErrorCode::invalid_argument, "expected 1 to {} columns, got {}", RowRequest::max_columns, count);
  }
  for (const std::uint32_t column : chosen) {
    if (column >= columns)
      fail(ErrorCode::invalid_argument, "column {} is out of range: a layer has {}", column, columns);
  }
  if (chosen.empty()) {
    chosen.resize(columns);
    std::iota(chosen.begin(), chosen.end(), 0);
  }
  return chosen;
}

}  // namespace

/// A request is cut into jobs, each some columns of one layer. The threads take them in order, and a
/// caller that waits for a layer takes those of its jobs that no thread has reached.
class EngramReader::State {
 public:
  State(std::span<const EngramTable> tables, std::size_t columns, const EngramReaderOptions& options)
      : tables_(tables.begin(), tables.end()),
        all_columns_(columns),
        columns_(chosen_columns(columns, options.columns)),
        waited_(tables.size(), true) {
    check_tables(tables);
    if (options.threads > max_threads) {
      fail(ErrorCode::limit_exceeded, "expected at most {} threads, got {}", max_threads, options.threads);
    }
    plan_jobs(options.threads);
    start_threads(std::min(options.threads, jobs_.size()));
  }

  ~State() {
    if (origin_.forked()) {
      abandon_crew();
      return;
    }
    {
      const std::lock_guard lock(crew_->mutex);
      stopping_ = true;
    }
    crew_->work_ready.notify_all();
    for (std::thread& thread : crew_->threads) thread.join();
  }

  std::size_t layers() const { return tables_.size(); }
  std::size_t threads() const { return origin_.forked() ? 0 : crew_->threads.size(); }
  std::size_t values_per_token() const { return layers() * columns_.size() * width(); }

  void start(std::span<const std::uint32_t> row_ids, std::span<float> values) {
    recover_from_fork();
    if (const auto layer = std::find(waited_.begin(), waited_.end(), false); layer != waited_.end()) {
      fail(ErrorCode::busy, "layer {} of the last request has not been waited for", layer - waited_.begin());
    }
    accept(row_ids, values);
    // Waking a thread costs more than copying rows that are cached.
    for (Job& job : jobs_) job.cached = table_of(job).read_cached(request_of(job));

    std::unique_lock lock(crew_->mutex);
    for (Job& job : jobs_) {
      job.stage = job.cached ? Stage::done : Stage::queued;
      job.result = {};
    }
    std::fill(waited_.begin(), waited_.end(), false);
    started_ = true;
    while (crew_->threads.empty() && next_queued()) run(*next_queued(), lock);
    const bool queued = next_queued() != nullptr;
    lock.unlock();
    if (queued) crew_->work_ready.notify_one();  // That thread wakes the next, which spares the caller.
  }

  void wait(std::size_t layer) {
    recover_from_fork();
    if (layer >= layers())
      fail(ErrorCode::invalid_argument, "layer {} is out of range: there are {}", layer, layers());
    if (!started_) fail(ErrorCode::invalid_argument, "nothing has been started");
    std::unique_lock lock(crew_->mutex);
    for (Job& job : jobs_) {
      if (job.layer == layer && job.stage == Stage::queued) run(job, lock);
    }
    for (const Job& job : jobs_) {
      if (job.layer == layer) crew_->job_done.wait(lock, [&] { return job.stage == Stage::done; });
    }
    waited_[layer] = true;
    for (const Job& job : jobs_) {
      if (job.layer == layer && !job.result)
        within(formatted("layer {}", layer), [&] { fail(job.result.error()); });
    }
  }

 private:
  enum class Stage { queued, running, done };

  struct Job {
    std::size_t layer = 0;
    std::size_t first_column = 0;
    std::size_t columns = 0;
    bool cached = false;
    Stage stage = Stage::done;  // Guarded by the mutex, as is the result.
    Result<void> result{};
  };

  /// All that is useless in a forked child.
  struct Crew {
    std::mutex mutex;
    std::condition_variable work_ready;
    std::condition_variable job_done;
    std::vector<std::thread> threads;
  };

  void abandon_crew() noexcept { [[maybe_unused]] const Crew* never_destroyed = crew_.release(); }

  /// A child goes on without threads, and repeats the jobs that they had begun.
  void recover_from_fork() {
    if (!origin_.forked()) return;
    auto fresh = std::make_unique<Crew>();
    abandon_crew();
    crew_ = std::move(fresh);
    origin_ = {};
    for (Job& job : jobs_) {
      if (job.stage == Stage::running) job.stage = Stage::queued;
    }
  }

  std::size_t width() const { return tables_[0].source().width; }
  const TableFile& table_of(const Job& job) const { return TableFile::of(tables_[job.layer]); }

  /// One thread keeps a whole layer in flight, except where reads can only be made one after another.
  void plan_jobs(std::size_t threads) {
    const std::size_t columns = columns_.size();
    for (std::size_t layer = 0; layer < layers(); ++layer) {
      const bool serial = TableFile::of(tables_[layer]).method() == RecordFile::Method::uncached;
      const std::size_t parts = serial ? std::clamp<std::size_t>(threads, 1, columns) : 1;
      for (std::size_t part = 0; part < parts; ++part) {
        const std::size_t first = columns * part / parts;
        jobs_.push_back(
            {.layer = layer, .first_column = first, .columns = columns * (part + 1) / parts - first});
      }
    }
  }

  void start_threads(std::size_t count) {
    crew_->threads.reserve(count);
    try {
      while (crew_->threads.size() < count) crew_->threads.emplace_back([this] { work(); });
    } catch (const std::exception&) {
      // Fewer threads, or none, can do the same work.
    }
  }

  /// Checks a request, and copies the ids of the chosen columns.
  void accept(std::span<const std::uint32_t> row_ids, std::span<float> values) {
    tokens_ = engram::count_tokens(row_ids, layers() * all_columns_);
    engram::require_room(values, tokens_ * layers() * columns_.size(), width());
    values_ = values.data();
    ids_.clear();
    for (std::size_t first = 0; first < row_ids.size(); first += all_columns_) {
      for (const std::uint32_t column : columns_) ids_.push_back(row_ids[first + column]);
    }
    for (const Job& job : jobs_) table_of(job).check_ids(request_of(job));
  }

  RowRequest request_of(const Job& job) const {
    const std::size_t first = tokens_ == 0 ? 0 : job.layer * columns_.size() + job.first_column;
    return {.ids = ids_.data() + first,
            .tokens = tokens_,
            .columns = job.columns,
            .id_stride = layers() * columns_.size(),
            .values = values_ + first * width(),
            .value_stride = values_per_token()};
  }

  Job* next_queued() {
    const auto job =
        std::find_if(jobs_.begin(), jobs_.end(), [](const Job& j) { return j.stage == Stage::queued; });
    return job == jobs_.end() ? nullptr : &*job;
  }

  void run(Job& job, std::unique_lock<std::mutex>& lock) {
    job.stage = Stage::running;
    const bool more = next_queued() != nullptr;
    lock.unlock();
    if (more) crew_->work_ready.notify_one();
    Result<void> result = guarded({}, [&] { table_of(job).read(request_of(job)); });
    lock.lock();
    job.result = std::move(result);
    job.stage = Stage::done;
    crew_->job_done.notify_one();
  }

  void work() {
    std::unique_lock lock(crew_->mutex);
    while (true) {
      crew_->work_ready.wait(lock, [this] { return stopping_ || next_queued(); });
      Job* job = next_queued();
      if (!job) return;
      run(*job, lock);
    }
  }

  std::vector<EngramTable> tables_;
  std::size_t all_columns_;
  std::vector<std::uint32_t> columns_;

  // The request. Only the owner writes these, and only while no job is queued or running.
  std::vector<std::uint32_t> ids_;
  std::size_t tokens_ = 0;
  float* values_ = nullptr;

  bool started_ = false;
  std::vector<bool> waited_;

  std::vector<Job> jobs_;
  bool stopping_ = false;
  ForkWatch origin_;
  std::unique_ptr<Crew> crew_ = std::make_unique<Crew>();
};

Result<EngramReader> EngramReader::create(std::span<const EngramTable> tables, std::size_t columns,
                                          const EngramReaderOptions& options) {
  return guarded("create Engram reader",
                 [&] { return EngramReader(std::make_unique<State>(tables, columns, options)); });
}

EngramReader::EngramReader(std::unique_ptr<State> state) : state_(std::move(state)) {}
EngramReader::EngramReader(EngramReader&&) noexcept = default;
EngramReader& EngramReader::operator=(EngramReader&&) noexcept = default;
EngramReader::~EngramReader() = default;

std::size_t EngramReader::threads() const noexcept { return state_->threads(); }
std::size_t EngramReader::values_per_token() const noexcept { return state_->values_per_token(); }

Result<void> EngramReader::start(std::span<const std::uint32_t> row_ids, std::span<float> values) {
  return guarded("start Engram reads", [&] { state_->start(row_ids, values); });
}

Result<void> EngramReader::wait(std::size_t layer) {
  return guarded("wait for Engram rows", [&] { state_->wait(layer); });
}

Result<void> EngramReader::wait_all() {
  Result<void> first_failure;
  for (std::size_t layer = 0; layer < state_->layers(); ++layer) {
    Result<void> result = wait(layer);
    if (first_failure.ok()) first_failure = std::move(result);
  }
  return first_failure;
}

}  // namespace llmcore

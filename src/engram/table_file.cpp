#include "engram/table_file.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <optional>
#include <utility>

#include "base/error.hpp"
#include "base/parallel.hpp"
#include "engram/backend_name.hpp"

namespace llmcore::engram {
namespace {

constexpr std::size_t least_window_tokens = 1024;
/// Keeps a place within 32 bits.
constexpr std::size_t most_window_ids = std::size_t{1} << 28;
/// Fewer rows are not worth waking a thread for.
constexpr std::size_t least_rows_per_task = 8;

/// Numbers each id of a window by its token and column, in 32 bits.
class Places {
 public:
  Places(const RowRequest& window, std::size_t width)
      : window_(window), width_(width), shift_(std::bit_width(window.columns - 1)) {}

  std::uint32_t id(std::uint32_t place) const {
    return window_.ids[token(place) * window_.id_stride + column(place)];
  }
  std::span<float> row(std::uint32_t place) const {
    return {window_.values + token(place) * window_.value_stride + column(place) * width_, width_};
  }

  /// Lists every place, in the order of their ids.
  void sort_into(std::vector<std::uint32_t>& order) const {
    order.clear();
    order.reserve(window_.tokens * window_.columns);
    for (std::size_t token = 0; token < window_.tokens; ++token) {
      for (std::size_t column = 0; column < window_.columns; ++column) {
        order.push_back(static_cast<std::uint32_t>(token << shift_ | column));
      }
    }
    const auto by_id = [this](std::uint32_t a, std::uint32_t b) { return id(a) < id(b); };
    // One token's ids ascend as the hasher writes them.
    if (!std::is_sorted(order.begin(), order.end(), by_id)) std::sort(order.begin(), order.end(), by_id);
  }

  /// The first index from `index` on at which a new id starts.
  std::size_t next_distinct(std::span<const std::uint32_t> order, std::size_t index) const {
    while (index > 0 && index < order.size() && id(order[index]) == id(order[index - 1])) ++index;
    return index;
  }

 private:
  std::size_t token(std::uint32_t place) const { return place >> shift_; }
  std::size_t column(std::uint32_t place) const { return place & ((std::uint32_t{1} << shift_) - 1); }

  RowRequest window_;
  std::size_t width_;
  std::size_t shift_;
};

/// Reads each distinct row of a sorted run of places once, and copies it to all its places.
class RowJob final : public RecordJob {
 public:
  RowJob(const EngramTableSource& source, const RowDecoder& decoder, const Places& places,
         std::span<const std::uint32_t> order)
      : source_(source), decoder_(decoder), places_(places), order_(order) {}

  std::optional<Read> next() noexcept override {
    if (next_ == order_.size() || fault_) return std::nullopt;
    const std::size_t index = std::exchange(next_, places_.next_distinct(order_, next_ + 1));
    return Read{source_.offset + std::uint64_t{id_at(index)} * decoder_.row_bytes(), index};
  }

  void deliver(std::size_t index, const std::byte* record) noexcept override {
    const std::span<float> row = places_.row(order_[index]);
    if (!decoder_.decode(record, row.data())) return report(index, EDOM);
    if (const float factor = source_.factor; factor != 1) {
      for (float& value : row) value *= factor;
    }
    for (std::size_t copy = index + 1; copy < order_.size() && id_at(copy) == id_at(index); ++copy) {
      std::copy(row.begin(), row.end(), places_.row(order_[copy]).begin());
    }
  }

  /// Rows are asked for in ascending order, so keeping the lowest makes the error independent of timing.
  void report(std::size_t index, int error_number) noexcept override {
    if (!fault_ || id_at(index) < fault_->row) fault_ = Fault{id_at(index), error_number};
  }

  bool failed() const { return fault_.has_value(); }

  void throw_if_failed() const {
    if (!fault_) return;
    const std::string row =
        formatted("row {} of the table at byte {} of {}", fault_->row, source_.offset, quoted(source_.path));
    if (fault_->error_number == EDOM) {
      fail({ErrorCode::invalid_data, row + " is invalid: a code or scale is NaN, or their product overflows",
            EDOM});
    }
    if (fault_->error_number == end_of_file) {
      fail({ErrorCode::io, "cannot read " + row + ": the file has shrunk since it was opened", EIO});
    }
    os::fail(fault_->error_number, "cannot read " + row);
  }

 private:
  struct Fault {
    std::uint32_t row;
    int error_number;
  };

  std::uint32_t id_at(std::size_t index) const { return places_.id(order_[index]); }

  const EngramTableSource& source_;
  const RowDecoder& decoder_;
  const Places& places_;
  std::span<const std::uint32_t> order_;
  std::size_t next_ = 0;
  std::optional<Fault> fault_;
};

const EngramTableSource& checked(const EngramTableSource& source) {
  if (source.path.empty()) fail(ErrorCode::invalid_argument, "the path is empty");
  if (source.rows == 0 || source.rows > std::uint64_t{1} << 32) {
    fail(ErrorCode::invalid_argument, "expected 1 to 2^32 rows, got {}", source.rows);
  }
  if (source.width == 0 || source.width > TableFile::max_width) {
    fail(ErrorCode::invalid_argument, "expected rows of 1 to {} values, got {}", TableFile::max_width,
         source.width);
  }
  return source;
}

RecordFile::Method method_for(EngramIo io) {
  if (io == EngramIo::page_cache) return RecordFile::Method::cached;
  return io == EngramIo::pread ? RecordFile::Method::uncached : RecordFile::Method::direct;
}

std::size_t window_ids_within(std::size_t memory_limit) {
  const std::size_t spare = memory_limit - std::min(memory_limit, RecordFile::scratch_bytes);
  return std::min(spare / sizeof(std::uint32_t), most_window_ids);
}

}  // namespace

std::size_t count_tokens(std::span<const std::uint32_t> row_ids, std::size_t ids_per_token) {
  if (row_ids.size() % ids_per_token == 0) return row_ids.size() / ids_per_token;
  fail(ErrorCode::invalid_argument, "expected {} row ids for each token, got {}", ids_per_token,
       row_ids.size());
}

void require_room(std::span<const float> values, std::size_t rows, std::size_t width) {
  if (values.size() / width >= rows) return;
  fail(ErrorCode::invalid_argument, "expected room for {} rows of {} values, got {} floats", rows, width,
       values.size());
}

TableFile::TableFile(const EngramTableSource& source, const EngramTableOptions& options,
                     std::shared_ptr<const RecordCalls> calls)
    : source_(checked(source)),
      decoder_(source.format, source.width, isa_of_backend(options.backend)),
      records_(source.path, decoder_.row_bytes(), method_for(options.io), std::move(calls)),
      window_ids_(window_ids_within(options.memory_limit)) {
  const std::uint64_t size = records_.size();
  if (source.offset > size || source.rows > (size - source.offset) / decoder_.row_bytes()) {
    fail(ErrorCode::invalid_data,
         "{} is truncated: it has {} bytes, too few for {} rows of {} bytes from byte {}",
         quoted(source.path), size, source.rows, decoder_.row_bytes(), source.offset);
  }
}

EngramTable TableFile::open(const EngramTableSource& source, const EngramTableOptions& options,
                            std::shared_ptr<const RecordCalls> calls) {
  return EngramTable(std::make_shared<TableFile>(source, options, std::move(calls)));
}

void TableFile::check_ids(const RowRequest& request) const {
  for (std::size_t token = 0; token < request.tokens; ++token) {
    for (const std::uint32_t id : std::span(request.ids + token * request.id_stride, request.columns)) {
      if (id < source_.rows) continue;
      fail(ErrorCode::invalid_argument, "row {} is out of range: the table has {} rows", id, source_.rows);
    }
  }
}

void TableFile::read(const RowRequest& request, Executor* executor) const {
  const std::size_t window_tokens = std::max(least_window_tokens, window_ids_ / request.columns);
  for (std::size_t first = 0; first < request.tokens; first += window_tokens) {
    RowRequest window = request;
    window.ids += first * request.id_stride;
    window.values += first * request.value_stride;
    window.tokens = std::min(window_tokens, request.tokens - first);
    read_window(window, executor);
  }
}

void TableFile::read_window(const RowRequest& window, Executor* executor) const {
  const Places places(window, source_.width);
  const auto loan = orders_.borrow();
  places.sort_into(*loan);
  const std::span<const std::uint32_t> order = *loan;

  // One queue of direct reads keeps a device busy, and a second would double the scratch.
  const std::size_t most_tasks =
      method() == RecordFile::Method::direct ? 1 : RecordFile::scratch_bytes / decoder_.row_bytes();
  const std::size_t tasks = std::clamp<std::size_t>(
      std::min(concurrency_of(executor), order.size() / least_rows_per_task), 1, most_tasks);
  parallel_for(executor, tasks, [&](std::size_t task) {
    const std::size_t first = places.next_distinct(order, order.size() * task / tasks);
    const std::size_t end = places.next_distinct(order, order.size() * (task + 1) / tasks);
    RowJob job(source_, decoder_, places, order.subspan(first, end - first));
    records_.read(job);
    job.throw_if_failed();
  });
}

bool TableFile::read_cached(const RowRequest& request) const {
  if (method() != RecordFile::Method::cached || request.tokens > least_window_tokens) return false;
  const Places places(request, source_.width);
  const auto order = orders_.borrow();
  places.sort_into(*order);
  RowJob job(source_, decoder_, places, *order);
  return records_.read_cached(job) && !job.failed();
}

}  // namespace llmcore::engram

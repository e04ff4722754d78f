#include "llmcore/engram/table.hpp"

#include "base/error.hpp"
#include "engram/table_file.hpp"

namespace llmcore {
namespace {

void check_batch(const EngramBatch& batch, std::size_t id_count) {
  if (batch.columns == 0 || batch.columns > engram::RowRequest::max_columns) {
    fail(ErrorCode::invalid_argument, "expected 1 to {} columns, got {}", engram::RowRequest::max_columns,
         batch.columns);
  }
  if (batch.stride < batch.columns) {
    fail(ErrorCode::invalid_argument, "expected a stride of at least the {} columns, got {}", batch.columns,
         batch.stride);
  }
  const std::size_t tokens_present =
      id_count < batch.columns ? 0 : (id_count - batch.columns) / batch.stride + 1;
  if (tokens_present < batch.tokens) {
    fail(ErrorCode::invalid_argument,
         "expected the ids of {} tokens, got {} ids, which is {} at a stride of {}", batch.tokens, id_count,
         tokens_present, batch.stride);
  }
}

}  // namespace

Result<EngramTable> EngramTable::open(const EngramTableSource& source, const EngramTableOptions& options) {
  return guarded("open Engram table", [&] { return engram::TableFile::open(source, options); });
}

const EngramTableSource& EngramTable::source() const noexcept { return file_->source(); }

EngramIo EngramTable::io() const noexcept {
  const RecordFile::Method method = file_->method();
  if (method == RecordFile::Method::cached) return EngramIo::page_cache;
  return method == RecordFile::Method::direct ? EngramIo::direct : EngramIo::pread;
}

Result<void> EngramTable::read(std::span<const std::uint32_t> ids, std::span<float> values) const {
  return read_batch(ids, {.tokens = ids.size(), .columns = 1, .stride = 1}, values);
}

Result<void> EngramTable::read_batch(std::span<const std::uint32_t> ids, const EngramBatch& batch,
                                     std::span<float> values, Executor* executor) const {
  return guarded("read Engram rows", [&] {
    check_batch(batch, ids.size());
    engram::require_room(values, batch.tokens * batch.columns, source().width);
    const engram::RowRequest request{.ids = ids.data(),
                                     .tokens = batch.tokens,
                                     .columns = batch.columns,
                                     .id_stride = batch.stride,
                                     .values = values.data(),
                                     .value_stride = batch.columns * source().width};
    file_->check_ids(request);
    file_->read(request, executor);
  });
}

}  // namespace llmcore

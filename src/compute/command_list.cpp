#include "llmcore/compute/command_list.hpp"

#include <utility>

#include "base/error.hpp"
#include "compute/recorder.hpp"

namespace llmcore {
namespace {

compute::Recorder& usable(const std::shared_ptr<compute::Recorder>& recorder) {
  if (!recorder) fail(ErrorCode::invalid_argument, "the command list has been moved from");
  return *recorder;
}

Result<void> record(std::string_view name, const std::shared_ptr<compute::Recorder>& recorder,
                    compute::Operation operation) {
  return guarded(name, [&] { usable(recorder).record(std::move(operation)); });
}

}  // namespace

Ticket& Ticket::operator=(Ticket&& other) noexcept {
  if (this != &other) {
    static_cast<void>(wait());
    recorder_ = std::move(other.recorder_);
  }
  return *this;
}

Ticket::~Ticket() { static_cast<void>(wait()); }

Result<void> Ticket::wait() {
  return guarded("wait", [&] {
    if (const auto recorder = std::move(recorder_)) recorder->wait();
  });
}

Result<void> CommandList::upload(std::span<const float> values, const Buffer<float>& buffer) {
  return guarded("upload", [&] { usable(recorder_).upload(values, buffer); });
}

Result<void> CommandList::upload(std::span<const std::int32_t> values, const Buffer<std::int32_t>& buffer) {
  return guarded("upload", [&] { usable(recorder_).upload(values, buffer); });
}

Result<void> CommandList::download(const Buffer<float>& buffer, std::span<float> values) {
  return guarded("download", [&] { usable(recorder_).download(buffer, values); });
}

Result<void> CommandList::download(const Buffer<std::int32_t>& buffer, std::span<std::int32_t> values) {
  return guarded("download", [&] { usable(recorder_).download(buffer, values); });
}

Result<void> CommandList::decode(const Matrix& matrix, const Buffer<float>& output, Range rows) {
  return record("decode", recorder_, compute::Decode{matrix, rows, output});
}

Result<void> CommandList::gather(const Matrix& matrix, const Buffer<std::int32_t>& ids, std::size_t count,
                                 const Buffer<float>& output, bool accumulate) {
  return record("gather", recorder_, compute::Gather{matrix, ids, count, output, accumulate});
}

Result<void> CommandList::multiply(const Product& product) {
  return record("multiply", recorder_, compute::Multiply{product});
}

Result<void> CommandList::multiply(const Product& first, const Product& second) {
  return guarded("multiply", [&] {
    if (!second.matrix) fail(ErrorCode::invalid_argument, "the second matrix is missing");
    usable(recorder_).record(compute::Multiply{first, second});
  });
}

Result<void> CommandList::multiply_gated(const Product& gate, const Product& product) {
  return record("multiply_gated", recorder_, compute::Multiply{gate, product, /*gated=*/true});
}

Result<void> CommandList::fold(const Buffer<float>& input, std::size_t count, const FoldedCopy& copy) {
  return record("fold", recorder_, compute::Fold{input, count, copy});
}

Result<void> CommandList::normalize(const Norm& norm) { return record("normalize", recorder_, norm); }

Result<void> CommandList::rotate_and_store(const AttentionInputs& inputs) {
  return record("rotate_and_store", recorder_, inputs);
}

Result<void> CommandList::attend(const Attention& attention) {
  return record("attend", recorder_, attention);
}

Result<void> CommandList::route(const Routing& routing) { return record("route", recorder_, routing); }

Result<void> CommandList::sum_experts(const ExpertSum& sum) { return record("sum_experts", recorder_, sum); }

Result<void> CommandList::copy_rows(const CopyRows& copy) { return record("copy_rows", recorder_, copy); }

Result<void> CommandList::log_softmax(const LogSoftmax& softmax) {
  return record("log_softmax", recorder_, softmax);
}

Result<void> CommandList::reduce_logits(const ReduceLogits& reduction) {
  return record("reduce_logits", recorder_, reduction);
}

Result<void> CommandList::score_targets(const TargetLogProbabilities& targets) {
  return record("score_targets", recorder_, targets);
}

Result<void> CommandList::freeze() {
  return guarded("freeze", [&] { usable(recorder_).freeze(); });
}

Result<Ticket> CommandList::submit() {
  return guarded("submit", [&] {
    usable(recorder_).submit();
    Ticket ticket;
    ticket.recorder_ = recorder_;
    return ticket;
  });
}

Result<void> CommandList::run() {
  return guarded("run", [&] { usable(recorder_).run(); });
}

void CommandList::clear() {
  if (recorder_) recorder_->clear();
}

}  // namespace llmcore

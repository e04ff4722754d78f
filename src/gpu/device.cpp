#include "gpu/device.hpp"

#include <algorithm>
#include <cstring>
#include <utility>
#include <variant>

#include "base/error.hpp"
#include "gpu/encoder.hpp"
#include "gpu/operations.hpp"
#include "gpu/products.hpp"
#include "gpu/weights.hpp"

namespace llmcore::gpu {
namespace {

/// Mapped memory that one submission's uploads, or downloads, pass through one after another.
class Staging {
 public:
  explicit Staging(MemoryKind kind) : kind_(kind) {}

  void reset(Api& api, std::size_t bytes) {
    used_ = 0;
    if (bytes <= capacity_) return;
    const std::size_t capacity = std::max({bytes, capacity_ * 3 / 2, std::size_t{1} << 16});
    memory_ = api.allocate(capacity, kind_);
    capacity_ = capacity;
  }

  Extent take(std::size_t bytes) { return {memory_.get(), std::exchange(used_, used_ + bytes), bytes}; }
  std::byte* data() const { return memory_->mapped(); }

 private:
  MemoryKind kind_;
  std::unique_ptr<Memory> memory_;
  std::size_t capacity_ = 0;
  std::size_t used_ = 0;
};

Extent first_bytes(const Vectors& vectors, std::size_t bytes) {
  return {vectors.memory, 4 * vectors.start, bytes};
}

class GpuQueue final : public compute::Queue {
 public:
  explicit GpuQueue(Context& context) : context_(context), encoder_(context) {}

  // A submission cannot be called back, so `cancel` counts only until the work is sent.
  void submit(std::span<const compute::Operation> operations, const std::atomic<bool>* cancel) override {
    operations_ = operations;
    if (operations.empty()) return;
    reserve_staging();
    encoder_.begin();
    for (const compute::Operation& operation : operations) {
      if (cancel && *cancel) fail(ErrorCode::cancelled, "the call was cancelled");
      std::visit([this](const auto& each) { record(each); }, operation);
    }
    send();
    context_.save_pipelines();
  }

  void submit_again(std::span<const compute::Operation> operations,
                    const std::atomic<bool>* cancel) override {
    if (cancel && *cancel) fail(ErrorCode::cancelled, "the call was cancelled");
    if (!operations.empty()) send();
  }

  void wait() override {
    if (operations_.empty()) return;
    encoder_.wait();
    std::size_t offset = 0;
    for (const compute::Operation& operation : operations_) {
      if (const auto* download = std::get_if<compute::Download>(&operation)) {
        std::memcpy(download->target.data(), downloads_.data() + offset, download->target.size());
        offset += download->target.size();
      }
    }
  }

 private:
  void send() {
    std::size_t offset = 0;
    for (const compute::Operation& operation : operations_) {
      if (const auto* upload = std::get_if<compute::Upload>(&operation)) {
        std::memcpy(uploads_.data() + offset, upload->source.data(), upload->source.size());
        offset += upload->source.size();
      }
    }
    encoder_.submit();
  }

  void reserve_staging() {
    std::size_t up = 0;
    std::size_t down = 0;
    for (const compute::Operation& operation : operations_) {
      if (const auto* upload = std::get_if<compute::Upload>(&operation)) up += upload->source.size();
      if (const auto* download = std::get_if<compute::Download>(&operation)) down += download->target.size();
    }
    uploads_.reset(context_.api(), up);
    downloads_.reset(context_.api(), down);
  }

  void record(const compute::Upload& upload) {
    const Extent staged = uploads_.take(upload.source.size());
    encoder_.copy(staged, first_bytes(upload.target, staged.bytes));
  }

  void record(const compute::Download& download) {
    const Extent staged = downloads_.take(download.target.size());
    encoder_.copy(first_bytes(download.source, staged.bytes), staged);
  }

  template <typename Operation>
  void record(const Operation& operation) {
    encode(encoder_, operation);
  }

  Context& context_;
  Staging uploads_{MemoryKind::upload};
  Staging downloads_{MemoryKind::download};
  Encoder encoder_;
  std::span<const compute::Operation> operations_;
};

class GpuDevice final : public compute::Device {
 public:
  GpuDevice(std::string name, std::shared_ptr<Api> api, std::shared_ptr<Executor> executor,
            const std::string& pipeline_file)
      : context_(std::move(api), pipeline_file),
        info_{std::move(name), context_.capabilities().description},
        executor_(std::move(executor)) {}

  const DeviceInfo& info() const override { return info_; }
  bool is_host() const override { return false; }

  std::shared_ptr<compute::Storage> allocate(std::size_t bytes) override {
    auto storage = std::make_shared<GpuStorage>(shared_from_this(), context_.allocate(bytes));
    context_.clear(storage->range());
    return storage;
  }

  Executor* executor() const override { return executor_.get(); }

  std::shared_ptr<const compute::DeviceMatrix> prepare_mapped(const MatrixView& view,
                                                              const ColumnMap& map) override {
    return std::make_shared<GpuMatrix>(shared_from_this(), context_, executor_.get(), view, map);
  }

  // The bytes have to be copied anyway, and every kernel reads the planar form.
  std::shared_ptr<const compute::DeviceMatrix> in_place(const MatrixView& view) override {
    return prepare(view);
  }

  std::unique_ptr<compute::Queue> make_queue() override { return std::make_unique<GpuQueue>(context_); }

 private:
  Context context_;
  DeviceInfo info_;
  std::shared_ptr<Executor> executor_;
};

}  // namespace

std::shared_ptr<compute::Device> make_device(std::string name, std::shared_ptr<Api> api,
                                             std::shared_ptr<Executor> executor,
                                             const std::string& pipeline_file) {
  return std::make_shared<GpuDevice>(std::move(name), std::move(api), std::move(executor), pipeline_file);
}

}  // namespace llmcore::gpu

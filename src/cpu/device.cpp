#include "cpu/device.hpp"

#include <cstdint>
#include <cstdlib>
#include <utility>
#include <variant>

#include "base/error.hpp"
#include "cpu/context.hpp"
#include "cpu/simd/dispatch.hpp"

namespace llmcore::cpu {
namespace {

/// From calloc, whose large blocks take no memory until they are written.
using ZeroedBlock = std::unique_ptr<void, decltype(&std::free)>;

std::byte* aligned_start(const ZeroedBlock& block) {
  return reinterpret_cast<std::byte*>(round_up(reinterpret_cast<std::uintptr_t>(block.get()), cache_line));
}

class HostStorage final : public compute::Storage {
 public:
  HostStorage(std::shared_ptr<const compute::Device> device, ZeroedBlock memory)
      : Storage(std::move(device), aligned_start(memory)), memory_(std::move(memory)) {}

 private:
  ZeroedBlock memory_;
};

/// Does the work in `submit`.
class HostQueue final : public compute::Queue {
 public:
  HostQueue(Isa isa, Executor* executor)
      : context_{isa, kernels<ActivationKernels>(isa), Workers(executor)} {}

  void submit(std::span<const compute::Operation> operations, const std::atomic<bool>* cancel) override {
    for (const compute::Operation& operation : operations) {
      if (cancel && cancel->load(std::memory_order_relaxed))
        fail(ErrorCode::cancelled, "the call was cancelled");
      std::visit([&](const auto& op) { execute(op, context_); }, operation);
    }
  }

  void wait() override {}

 private:
  Context context_;
};

std::string_view description_of(Isa isa) {
  switch (isa) {
    case Isa::avx2: return "AVX2";
    case Isa::avx512: return "AVX-512 and VNNI";
    case Isa::neon: return "NEON and its dot products";
    case Isa::portable: break;
  }
  return "its baseline instructions";
}

class CpuDevice final : public HostDevice {
 public:
  CpuDevice(Isa isa, std::shared_ptr<Executor> executor)
      : isa_(isa),
        executor_(std::move(executor)),
        plans_(isa),
        info_{formatted("cpu:{}", name_of(isa)), formatted("the processor, with {}", description_of(isa))} {}

  const DeviceInfo& info() const override { return info_; }
  Isa isa() const override { return isa_; }

  std::shared_ptr<compute::Storage> allocate(std::size_t bytes) override {
    ZeroedBlock memory(std::calloc(bytes + cache_line, 1), std::free);
    if (!memory) fail(ErrorCode::out_of_memory, "cannot allocate {} bytes", bytes);
    return std::make_shared<HostStorage>(shared_from_this(), std::move(memory));
  }

  Executor* executor() const override { return executor_.get(); }

  std::shared_ptr<const compute::DeviceMatrix> prepare_mapped(const MatrixView& view,
                                                              const ColumnMap& map) override {
    const std::size_t columns = map.columns != 0 && map.sources.empty() ? map.columns : view.columns;
    return std::make_shared<Weights>(shared_from_this(), view,
                                     plans_.get(view.format, columns, Placement::prepared), nullptr,
                                     executor_.get(), map);
  }

  std::shared_ptr<const compute::DeviceMatrix> prepare_into(const MatrixView& view,
                                                            std::byte* memory) override {
    return std::make_shared<Weights>(shared_from_this(), view,
                                     plans_.get(view.format, view.columns, Placement::prepared), memory,
                                     executor_.get());
  }

  std::size_t prepared_bytes(const Format& format, std::size_t rows, std::size_t columns) override {
    return Weights::prepared_bytes(*plans_.get(format, columns, Placement::prepared), format, rows);
  }

  std::shared_ptr<const compute::DeviceMatrix> in_place(const MatrixView& view) override {
    return std::make_shared<Weights>(shared_from_this(), view,
                                     plans_.get(view.format, view.columns, Placement::in_place));
  }

  std::unique_ptr<compute::Queue> make_queue() override {
    return std::make_unique<HostQueue>(isa_, executor_.get());
  }

 private:
  Isa isa_;
  std::shared_ptr<Executor> executor_;
  TilePlans plans_;
  DeviceInfo info_;
};

}  // namespace

std::shared_ptr<compute::Device> open_device(Isa isa, std::shared_ptr<Executor> executor) {
  return std::make_shared<CpuDevice>(isa, std::move(executor));
}

}  // namespace llmcore::cpu

#include "llmcore/backend/backend.hpp"

#include <algorithm>
#include <utility>

#include "backend/state.hpp"
#include "base/error.hpp"
#include "compute/handles.hpp"
#include "cpu/device.hpp"
#include "cpu/simd/isa.hpp"
#include "cpu/tiles/weights.hpp"

namespace llmcore {
namespace {

using detail::Handles;

/// No operation on a matrix without values reaches a device, so devices need not know of them.
struct EmptyMatrix final : compute::DeviceMatrix {
  using DeviceMatrix::DeviceMatrix;
  std::size_t owned_bytes() const override { return 0; }
};

template <auto make>
Matrix make_matrix(const std::shared_ptr<compute::Device>& device, const MatrixView& view) {
  take(validate(view));
  if (view.rows == 0 || view.columns == 0)
    return Handles::matrix(std::make_shared<EmptyMatrix>(device, view));
  return Handles::matrix(((*device).*make)(view));
}

cpu::HostDevice& host_device(const Backend& backend) {
  compute::Device& device = *device_of(backend);
  if (!device.is_host())
    fail(ErrorCode::unsupported, "{} keeps matrices in memory of its own", device.info().name);
  return static_cast<cpu::HostDevice&>(device);
}

}  // namespace

Backend make_backend(std::shared_ptr<compute::Device> device) {
  auto state = std::make_shared<detail::BackendState>();
  state->device = std::move(device);
  return Handles::with_state<Backend>(std::move(state));
}

Result<Backend> Backend::cpu(const BackendOptions& options) {
  return guarded("Backend::cpu",
                 [&] { return make_backend(cpu::open_device(cpu::best_isa(), options.executor)); });
}

const DeviceInfo& Backend::info() const { return state_->device->info(); }

Result<Matrix> Backend::prepare(const MatrixView& view) const {
  return guarded("prepare", [&] { return make_matrix<&compute::Device::prepare>(state_->device, view); });
}

Result<std::size_t> Backend::prepared_bytes(const Format& format, std::size_t rows,
                                            std::size_t columns) const {
  return guarded("prepared_bytes", [&]() -> std::size_t {
    cpu::HostDevice& device = host_device(*this);
    take(detail::validate_format(format));
    // With its padding, a tile has less than 64 KiB for each column.
    if (!format.matrix_bytes(rows, columns) || columns > SIZE_MAX >> 16) {
      fail(ErrorCode::invalid_argument,
           "a matrix of {}x{} is too large, or its rows are not whole blocks of {}", rows, columns,
           format.block_elements());
    }
    return rows == 0 || columns == 0 ? 0 : device.prepared_bytes(format, rows, columns);
  });
}

Result<Matrix> Backend::prepare_into(const MatrixView& view, std::span<std::byte> memory) const {
  return guarded("prepare_into", [&] {
    take(validate(view));
    const std::size_t needed = take(prepared_bytes(view.format, view.rows, view.columns));
    if (needed == 0) return take(prepare(view));
    if (memory.size() < needed)
      fail(ErrorCode::invalid_argument, "expected {} bytes of memory, got {}", needed, memory.size());
    const auto start = reinterpret_cast<std::uintptr_t>(memory.data());
    const auto stored = reinterpret_cast<std::uintptr_t>(view.bytes.data());
    if (start % prepared_alignment != 0)
      fail(ErrorCode::invalid_argument, "the memory must be aligned to {} bytes", prepared_alignment);
    if (start < stored + view.bytes.size() && stored < start + needed)
      fail(ErrorCode::invalid_argument, "the memory overlaps the stored bytes");
    return Handles::matrix(host_device(*this).prepare_into(view, memory.data()));
  });
}

Result<Matrix> Backend::in_place(const MatrixView& view) const {
  return guarded("in_place", [&] {
    compute::Device& device = *state_->device;
    Matrix matrix = make_matrix<&compute::Device::in_place>(state_->device, view);
    // Here, so that no product has to.
    if (device.is_host() && view.rows != 0 && view.columns != 0)
      compute::weights_of<cpu::Weights>(matrix).rounding_errors(device.executor());
    return matrix;
  });
}

template <BufferElement T>
Result<Buffer<T>> Backend::allocate(std::size_t count) const {
  return guarded("allocate", [&] {
    if (count > PTRDIFF_MAX / sizeof(T)) fail(ErrorCode::out_of_memory, "no memory holds {} elements", count);
    return Handles::buffer<T>(state_->device->allocate(std::max<std::size_t>(count, 1) * sizeof(T)), 0,
                              count);
  });
}

template Result<Buffer<float>> Backend::allocate(std::size_t) const;
template Result<Buffer<std::int32_t>> Backend::allocate(std::size_t) const;

Result<CommandList> Backend::make_command_list() const {
  return guarded("make_command_list",
                 [&] { return Handles::command_list(std::make_shared<compute::Recorder>(state_->device)); });
}

}  // namespace llmcore

#include "read_peer.hpp"

#ifdef LLMCORE_HAS_VULKAN

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "gpu/encoder.hpp"
#include "gpu/vulkan/vulkan.hpp"

namespace llmcore::embedded {
std::span<const std::byte> read_spv();
}

namespace llmcore::bench {
namespace {

struct Shape {
  std::size_t threads = 0;
  std::size_t loads = 0;
};

constexpr Shape shapes[] = {{128, 8}, {256, 4}, {256, 8},  {256, 16},
                            {512, 4}, {512, 8}, {1024, 4}, {1024, 8}};

class Reader {
 public:
  Reader(std::shared_ptr<gpu::Api> api, std::span<const std::byte> bytes, std::size_t copies,
         std::size_t dispatches)
      : context_(std::move(api), {}),
        bytes_(bytes.size()),
        dispatches_(dispatches),
        sink_(context_.allocate(4)) {
    for (std::size_t i = 0; i < copies; ++i) {
      context_.write(copies_.emplace_back(context_.allocate(bytes_)).range(), 0, bytes);
    }
  }

  /// Like a chain of products, it records one submission while those before it run.
  void run(Shape shape) {
    std::size_t lists = 0;
    for (std::size_t first = 0; first < dispatches_; first += dispatches_per_list, ++lists) {
      if (lists == encoders_.size()) encoders_.push_back(std::make_unique<gpu::Encoder>(context_));
      gpu::Encoder& encoder = *encoders_[lists];
      encoder.begin();
      for (std::size_t i = first; i < std::min(dispatches_, first + dispatches_per_list); ++i) {
        encoder.dispatch("read", {shape.threads, shape.loads},
                         {{sink_.range(), gpu::Access::write}, gpu::constant(copies_[i % copies_.size()])},
                         0x9E3779B9U, {bytes_ / 16 / shape.threads / shape.loads});
      }
      encoder.submit();
    }
    for (const auto& encoder : encoders_) encoder->wait();
  }

  Shape fastest_shape() {
    Shape fastest;
    double least = 1e9;
    for (int turn = 0; turn < 4; ++turn) {
      for (const Shape& shape : shapes) {
        const bool fits = shape.threads <= context_.capabilities().max_threads &&
                          bytes_ / 16 / shape.threads / shape.loads <= gpu::max_workgroups_per_axis;
        const double seconds = fits ? seconds_of([&] { run(shape); }) : least;
        if (seconds < least) fastest = shape;
        least = std::min(least, seconds);
      }
    }
    return fastest;
  }

 private:
  static constexpr std::size_t dispatches_per_list = 64;

  gpu::Context context_;
  std::size_t bytes_;
  std::size_t dispatches_;
  gpu::Allocation sink_;
  std::vector<gpu::Allocation> copies_;
  std::vector<std::unique_ptr<gpu::Encoder>> encoders_;
};

}  // namespace

std::optional<Contender> read_peer(const Backend& backend, std::span<const std::byte> bytes,
                                   std::size_t copies, std::size_t dispatches) {
  const std::string& name = backend.info().name;
  if (!name.starts_with("vulkan:")) return std::nullopt;
  auto api =
      gpu::vulkan::open_api(gpu::vulkan::system_instance(), std::stoul(name.substr(name.find(':') + 1)),
                            false, [](std::string_view) { return embedded::read_spv(); });
  if (bytes.size() > api->capabilities().max_binding_bytes) return std::nullopt;
  const auto reader = std::make_shared<Reader>(std::move(api), bytes, copies, dispatches);
  return Contender{.name = "read",
                   .run = [reader, shape = reader->fastest_shape()] { reader->run(shape); },
                   .repeats = static_cast<double>(dispatches)};
}

}  // namespace llmcore::bench

#else

std::optional<llmcore::bench::Contender> llmcore::bench::read_peer(const Backend&, std::span<const std::byte>,
                                                                   std::size_t, std::size_t) {
  return std::nullopt;
}

#endif

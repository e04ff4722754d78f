#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>

#include "gpu/api.hpp"
#include "gpu/heap.hpp"
#include "gpu/pipeline_file.hpp"
#include "gpu/shader_interface.hpp"

namespace llmcore::gpu {

/// What all work on one device shares. Safe to call from any thread.
class Context {
 public:
  Context(std::shared_ptr<Api> api, const std::string& pipeline_file);

  Api& api() const { return *api_; }
  const Capabilities& capabilities() const { return api_->capabilities(); }
  /// The most bytes that a binding may need, wherever they start.
  std::uint64_t binding_limit() const { return binding_limit_; }

  Allocation allocate(std::uint64_t bytes) { return heap_.allocate(bytes); }

  /// Built on first use, and kept. `shader` is a string literal.
  const Pipeline& pipeline(std::string_view shader, const Constants& constants);
  /// Writes the pipeline file, if any have been built since the last call.
  void save_pipelines() {
    if (has_new_pipelines_.exchange(false)) pipeline_file_.update();
  }

  /// Transfers that wait for their end, for memory that no submission is writing. They start at a multiple
  /// of 4, and may touch the bytes up to the next one.
  void write(const Extent& target, std::uint64_t offset, std::span<const std::byte> bytes);
  void clear(const Extent& target);

 private:
  template <typename Fill>
  void fill(const Extent& target, const Fill& fill_part);
  void copy_and_wait(const Extent& from, const Extent& to);

  std::shared_ptr<Api> api_;
  std::uint64_t binding_limit_;
  Heap heap_;

  std::mutex pipelines_mutex_;
  /// By shader, then by the bytes of the constants.
  std::map<std::string_view, std::map<std::string, std::unique_ptr<Pipeline>, std::less<>>> pipelines_;
  std::atomic<bool> has_new_pipelines_ = false;
  PipelineFile pipeline_file_;

  std::mutex transfer_mutex_;
  std::unique_ptr<Memory> staging_;
  std::unique_ptr<Commands> transfers_;
};

}  // namespace llmcore::gpu

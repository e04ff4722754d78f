#include "gpu/pipeline_file.hpp"

#include <vector>

#include "base/error.hpp"
#include "base/xxhash.hpp"
#include "io/system/file.hpp"
#include "io/system/output_file.hpp"
#include "io/system/path.hpp"

namespace llmcore::gpu {
namespace {

/// Drivers never drop the pipelines of an older release, so a file that has grown past this starts afresh.
constexpr std::uint64_t max_pipeline_file_bytes = std::uint64_t{64} << 20;

std::uint64_t checksum_of(std::span<const std::byte> bytes) { return XXH64(bytes.data(), bytes.size(), 0); }

}  // namespace

PipelineFile::PipelineFile(Api& api, const std::string& path) : api_(api) {
  if (path.empty()) return;
  static_cast<void>(guarded("", [&] {
    if (path_exists(path) && !is_regular_file(path)) return;
    path_ = os::absolute_path(path);
    const InputFile file(path_);
    std::uint64_t checksum = 0;
    if (file.size() <= sizeof checksum || file.size() > max_pipeline_file_bytes) return;
    std::vector<std::byte> bytes(file.size() - sizeof checksum);
    file.read_at(0, std::as_writable_bytes(std::span(&checksum, 1)));
    file.read_at(sizeof checksum, bytes);
    if (checksum != checksum_of(bytes)) return;
    api_.restore_pipelines(bytes);
    kept_bytes_ = bytes.size();
  }));
}

void PipelineFile::update() {
  if (path_.empty()) return;
  static_cast<void>(guarded("", [&] {
    const std::lock_guard lock(mutex_);
    const std::vector<std::uint8_t> saved = api_.saved_pipelines();
    if (saved.size() == kept_bytes_) return;
    const auto bytes = std::as_bytes(std::span(saved));
    const std::uint64_t checksum = checksum_of(bytes);
    create_folders(parent_of(path_));
    OutputFile file(path_);
    file.write(std::as_bytes(std::span(&checksum, 1)));
    file.write(bytes);
    file.commit();
    kept_bytes_ = bytes.size();
  }));
}

}  // namespace llmcore::gpu

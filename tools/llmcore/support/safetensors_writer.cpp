#include "support/safetensors_writer.hpp"

#include <array>
#include <set>

#include "base/error.hpp"
#include "io/json.hpp"

namespace llmcore::cli {

SafetensorsWriter::SafetensorsWriter(const std::string& path, std::span<const SafetensorsTensor> tensors,
                                     std::span<const SafetensorsFile::Entry> metadata)
    : file_(path) {
  JsonValue::object_t header;
  JsonValue::object_t entries;
  for (const SafetensorsFile::Entry& entry : metadata) entries.emplace_back(entry.key, entry.value);
  if (!metadata.empty()) header.emplace_back("__metadata__", entries);
  // Names from another format may be reserved here, or differ only in bytes that JSON cannot hold.
  std::set<std::string> keys{json_text("__metadata__")};
  for (const SafetensorsTensor& tensor : tensors) {
    if (!keys.insert(json_text(tensor.name)).second)
      fail(ErrorCode::invalid_data, "safetensors: the name {} is reserved or would appear twice",
           quoted(tensor.name));
    const std::array offsets{announced_, checked_sum(announced_, tensor.size, "the file's size")};
    header.emplace_back(
        tensor.name, JsonValue{{"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", offsets}});
    announced_ = offsets[1];
  }

  std::string text = json_text(std::move(header));
  text.append((8 - text.size() % 8) % 8, ' ');  // Some readers want the data aligned.
  const std::uint64_t length = text.size();
  if (length > SafetensorsFile::max_header_bytes) {
    fail(ErrorCode::limit_exceeded, "safetensors: a header of {} bytes would be over the limit of {}", length,
         SafetensorsFile::max_header_bytes);
  }
  file_.write(std::as_bytes(std::span(&length, 1)));
  file_.write(text);
}

void SafetensorsWriter::write(std::span<const std::byte> bytes) {
  file_.write(bytes);
  written_ += bytes.size();
}

void SafetensorsWriter::commit(const std::function<void()>& last_step) {
  if (written_ != announced_) {
    fail(ErrorCode::invalid_argument, "safetensors: expected {} bytes of tensors, got {}", announced_,
         written_);
  }
  file_.commit(last_step);
}

}  // namespace llmcore::cli

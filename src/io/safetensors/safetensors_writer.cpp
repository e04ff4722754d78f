#include "io/safetensors/safetensors_writer.hpp"

#include <array>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "io/json.hpp"
#include "io/safetensors/safetensors_header.hpp"

namespace llmcore {

SafetensorsWriter::SafetensorsWriter(const std::string& path, std::span<const SafetensorsTensor> tensors,
                                     std::span<const SafetensorsFile::Entry> metadata)
    : file_(path) {
  JsonObject header;
  JsonObject entries;
  for (const SafetensorsFile::Entry& entry : metadata) entries.add(entry.key, entry.value);
  if (!metadata.empty()) header.add("__metadata__", entries);
  for (const SafetensorsTensor& tensor : tensors) {
    const std::array offsets{announced_, checked_sum(announced_, tensor.size, "the file's size")};
    header.add(
        tensor.name,
        JsonObject().add("dtype", tensor.dtype).add("shape", tensor.shape).add("data_offsets", offsets));
    announced_ = offsets[1];
  }

  std::string text = header.text();
  text.resize(round_up(text.size(), 8), ' ');  // Some readers want the data aligned.
  const std::uint64_t length = text.size();
  if (length > SafetensorsFile::max_header_bytes) {
    fail(ErrorCode::limit_exceeded, "safetensors: a header of {} bytes would be over the limit of {}", length,
         SafetensorsFile::max_header_bytes);
  }
  // Names from another format may be no valid keys here: write nothing that cannot be read back.
  parse_safetensors_header(text, SafetensorsHeader::length_bytes + length + announced_);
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

}  // namespace llmcore

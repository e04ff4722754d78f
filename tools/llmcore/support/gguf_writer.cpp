#include "support/gguf_writer.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace llmcore::cli {
namespace {

constexpr std::uint32_t written_version = 3;

template <typename T>
void append_number(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

void append_string(std::string& bytes, std::string_view text) {
  append_number<std::uint64_t>(bytes, text.size());
  bytes.append(text);
}

}  // namespace

void GgufWriter::add_key(const GgufValue& value) {
  append_string(keys_, value.key());
  append_number(keys_, value.type());
  keys_.append(as_text(value.encoded()));
  ++key_count_;
}

void GgufWriter::add_key(std::string_view key, std::uint32_t value) {
  append_string(keys_, key);
  append_number(keys_, GgufType::u32);
  append_number(keys_, value);
  ++key_count_;
}

void GgufWriter::add_key(std::string_view key, std::string_view text) {
  append_string(keys_, key);
  append_number(keys_, GgufType::string);
  append_string(keys_, text);
  ++key_count_;
}

void GgufWriter::add_tensor(std::string_view name, std::span<const std::uint64_t> extents, std::uint32_t type,
                            std::uint64_t size) {
  append_string(records_, name);
  append_number(records_, static_cast<std::uint32_t>(extents.size()));
  for (const std::uint64_t extent : extents) append_number(records_, extent);
  append_number(records_, type);
  append_number(records_, data_size_);
  data_size_ = checked_sum(data_size_, size + padding_after(size), "the size of the tensors");
  sizes_.push_back(size);
}

void GgufWriter::pad(std::uint64_t length) {
  static constexpr std::byte zeros[4096]{};
  const std::uint64_t padding = padding_after(length);
  for (std::uint64_t done = 0; done < padding; done += sizeof(zeros)) {
    file_.write(std::span(zeros, std::min<std::uint64_t>(padding - done, sizeof(zeros))));
  }
}

void GgufWriter::start_data() {
  if (std::exchange(started_, true)) return;
  std::string start("GGUF");
  append_number(start, written_version);
  append_number<std::uint64_t>(start, sizes_.size());
  append_number(start, key_count_);
  for (const std::string* part : {&start, &keys_, &records_}) file_.write(*part);
  pad(start.size() + keys_.size() + records_.size());
}

void GgufWriter::write(std::span<const std::byte> bytes) {
  start_data();
  for (; current_ < sizes_.size(); ++current_) {
    const std::uint64_t count = std::min<std::uint64_t>(bytes.size(), sizes_[current_] - written_);
    file_.write(bytes.first(count));
    bytes = bytes.subspan(count);
    written_ += count;
    if (written_ < sizes_[current_]) return;
    pad(std::exchange(written_, 0));
  }
  if (!bytes.empty())
    fail(ErrorCode::invalid_argument, "{} bytes are left after the last tensor", bytes.size());
}

void GgufWriter::commit(const std::function<void()>& last_step) {
  write({});
  if (current_ < sizes_.size()) {
    fail(ErrorCode::invalid_argument, "tensor {} has only {} of its {} bytes", current_, written_,
         sizes_[current_]);
  }
  file_.commit(last_step);
}

}  // namespace llmcore::cli

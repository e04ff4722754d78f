#include "llmcore/io/safetensors.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/error.hpp"
#include "io/safetensors/safetensors_header.hpp"
#include "io/system/file.hpp"

namespace llmcore {

struct SafetensorsFile::State {
  std::optional<InputFile> file;  ///< Without one, `bytes` are the caller's.
  std::span<const std::byte> bytes;
  SafetensorsHeader header;
  std::vector<const SafetensorsTensor*> by_name;
  mutable std::mutex mapping_mutex;
  mutable MappedFile mapping;

  std::string name() const { return file ? printable(file->path()) : "safetensors"; }
  std::uint64_t size() const { return file ? file->size() : bytes.size(); }

  void copy(std::uint64_t offset, std::span<std::byte> out) const {
    if (file) return file->read_at(offset, out);
    std::copy_n(bytes.data() + offset, out.size(), out.data());
  }

  std::span<const std::byte> all_bytes() const {
    if (!file) return bytes;
    const std::lock_guard lock(mapping_mutex);
    if (mapping.bytes().empty()) mapping = MappedFile(*file);
    return mapping.bytes();
  }

  void read_header() {
    std::string text(std::min<std::uint64_t>(size(), 64), '\0');
    copy(0, std::as_writable_bytes(std::span(text)));
    text.resize(safetensors_header_length(bytes_of(text), size()));
    copy(SafetensorsHeader::length_bytes, std::as_writable_bytes(std::span(text)));
    header = parse_safetensors_header(text, size());
    for (const SafetensorsTensor& tensor : header.tensors) by_name.push_back(&tensor);
    std::sort(by_name.begin(), by_name.end(), [](const auto* a, const auto* b) { return a->name < b->name; });
  }
};

SafetensorsFile::SafetensorsFile(std::shared_ptr<const State> state) : state_(std::move(state)) {}

Result<SafetensorsFile> SafetensorsFile::open(const std::string& path) {
  return guarded("", [&] {
    const auto state = std::make_shared<State>();
    state->file.emplace(path);
    within(state->name(), [&] { state->read_header(); });
    return SafetensorsFile(state);
  });
}

Result<SafetensorsFile> SafetensorsFile::from_bytes(std::span<const std::byte> bytes) {
  return guarded("safetensors", [&] {
    const auto state = std::make_shared<State>();
    state->bytes = bytes;
    state->read_header();
    return SafetensorsFile(state);
  });
}

std::span<const SafetensorsFile::Entry> SafetensorsFile::metadata() const noexcept {
  return state_->header.metadata;
}

std::optional<std::string_view> SafetensorsFile::find(std::string_view key) const noexcept {
  const auto entries = metadata();
  const auto entry =
      std::partition_point(entries.begin(), entries.end(), [&](const Entry& e) { return e.key < key; });
  if (entry == entries.end() || entry->key != key) return std::nullopt;
  return entry->value;
}

std::span<const SafetensorsTensor> SafetensorsFile::tensors() const noexcept {
  return state_->header.tensors;
}

const SafetensorsTensor* SafetensorsFile::find_tensor(std::string_view name) const noexcept {
  const auto& sorted = state_->by_name;
  const auto found =
      std::partition_point(sorted.begin(), sorted.end(), [&](const auto* t) { return t->name < name; });
  return found != sorted.end() && (*found)->name == name ? *found : nullptr;
}

const SafetensorsTensor& SafetensorsFile::require(std::string_view name) const {
  if (const SafetensorsTensor* found = find_tensor(name)) return *found;
  constexpr std::size_t most_listed = 12;
  std::vector<std::string> names;
  for (const SafetensorsTensor& other : tensors().first(std::min(tensors().size(), most_listed))) {
    names.push_back(quoted(other.name));
  }
  if (tensors().size() > most_listed) names.push_back(formatted("{} more", tensors().size() - most_listed));
  fail(ErrorCode::not_found, "{}: no tensor {}; it has {}", state_->name(), quoted(name),
       names.empty() ? "none" : joined(names));
}

Result<MatrixView> SafetensorsFile::matrix(std::string_view name) const {
  return guarded("", [&] {
    const SafetensorsTensor& found = require(name);
    if (!found.format) {
      fail(ErrorCode::unsupported, "{}: tensor {} has the dtype {}, which this release cannot decode",
           state_->name(), quoted(name), quoted(found.dtype));
    }
    return MatrixView{*found.format, found.rows(), found.columns(),
                      state_->all_bytes().subspan(found.offset, found.size)};
  });
}

Result<void> SafetensorsFile::read(std::string_view name, std::uint64_t offset,
                                   std::span<std::byte> out) const {
  return guarded("", [&] {
    const SafetensorsTensor& tensor = require(name);
    if (offset > tensor.size || out.size() > tensor.size - offset) {
      fail(ErrorCode::invalid_argument, "{}: cannot read {} bytes at offset {} of tensor {}, which has {}",
           state_->name(), out.size(), offset, quoted(tensor.name), tensor.size);
    }
    state_->copy(tensor.offset + offset, out);
  });
}

}  // namespace llmcore

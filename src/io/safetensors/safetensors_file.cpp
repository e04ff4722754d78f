#include <algorithm>
#include <tuple>
#include <utility>

#include "base/error.hpp"
#include "io/file_kind.hpp"
#include "io/json.hpp"
#include "io/names.hpp"
#include "io/safetensors/dtypes.hpp"
#include "io/system/file.hpp"
#include "llmcore/io/safetensors.hpp"

namespace llmcore {
namespace {

constexpr ErrorCode invalid = ErrorCode::invalid_data;
/// For one tensor, or for the metadata.
constexpr JsonLimits entry_limits{.values = 1 << 17, .compounds = 1 << 18};

/// The JSON, which follows its length.
std::string read_header(const InputBytes& input) {
  require_kind(input.start(), {FileKind::safetensors});
  std::uint64_t length = 0;
  input.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > input.size() - sizeof(length))
    fail(invalid, "the header's length is {} bytes, but the file is truncated after {}", length,
         input.size());
  if (length > SafetensorsFile::max_header_bytes) {
    fail(ErrorCode::limit_exceeded, "the header's {} bytes are over the limit of {}", length,
         SafetensorsFile::max_header_bytes);
  }
  std::string text(length, '\0');
  input.read(sizeof(length), std::as_writable_bytes(std::span(text)));
  return text;
}

SafetensorsTensor parse_tensor(const std::string& name, const Json& entry, std::uint64_t data_start,
                               std::uint64_t data_size) {
  SafetensorsTensor tensor{.name = name, .dtype = entry["dtype"].string()};
  if (const std::size_t rank = entry["shape"].size(); rank > SafetensorsFile::max_rank)
    fail(ErrorCode::limit_exceeded, "{} extents are over the limit of {}", rank, SafetensorsFile::max_rank);
  tensor.shape = entry["shape"].integers<std::uint64_t>();
  const auto offsets = entry["data_offsets"].integers<std::uint64_t>();
  if (offsets.size() != 2) fail(invalid, "expected 2 data offsets, found {}", offsets.size());
  if (offsets[0] > offsets[1]) fail(invalid, "its data offsets {} are reversed", json_text(offsets));
  if (offsets[1] > data_size) {
    fail(invalid, "its data ends at offset {}, but the file is truncated after {} bytes of data", offsets[1],
         data_size);
  }
  tensor.offset = data_start + offsets[0];
  tensor.size = offsets[1] - offsets[0];
  apply_dtype(tensor);
  return tensor;
}

void sort_by_place(std::vector<SafetensorsTensor>& tensors) {
  std::sort(tensors.begin(), tensors.end(), [](const auto& a, const auto& b) {
    return std::tie(a.offset, a.size, a.name) < std::tie(b.offset, b.size, b.name);
  });
}

void refuse_overlaps(std::span<const SafetensorsTensor> sorted) {
  const SafetensorsTensor* last = nullptr;
  for (const SafetensorsTensor& tensor : sorted) {
    if (tensor.size == 0) continue;
    if (last && tensor.offset < last->offset + last->size)
      fail(invalid, "tensors {} and {} overlap", quoted(last->name), quoted(tensor.name));
    last = &tensor;
  }
}

}  // namespace

struct SafetensorsFile::State {
  std::shared_ptr<const InputBytes> input;
  std::string label;
  std::optional<std::vector<Entry>> metadata;
  std::vector<SafetensorsTensor> tensors;
  NameIndex<SafetensorsTensor> index;

  void parse() {
    const std::string header = read_header(*input);
    const std::uint64_t data_start = sizeof(std::uint64_t) + header.size();
    Json::parse(header, entry_limits, [&](const std::string& name, const Json& entry) {
      if (name == "__metadata__") return within(name, [&] { parse_metadata(entry); });
      naming("tensor", name,
             [&] { tensors.push_back(parse_tensor(name, entry, data_start, input->size() - data_start)); });
    });
    sort_by_place(tensors);
    index = index_tensors(tensors);
    refuse_overlaps(tensors);
  }

  void parse_metadata(const Json& entry) {
    if (metadata) fail(invalid, "the key appears twice");
    metadata.emplace();
    if (entry.node->is_null()) return;
    for (auto& [key, value] : entry.members()) metadata->push_back({std::move(key), value.string()});
  }
};

SafetensorsFile::SafetensorsFile(std::shared_ptr<const InputBytes> input) {
  const auto state = std::make_shared<State>();
  state->label = printable(input->name());
  state->input = std::move(input);
  within_file(state->input->name(), [&] { state->parse(); });
  state_ = state;
}

Result<SafetensorsFile> SafetensorsFile::open(const std::string& path) {
  return guarded("", [&] { return SafetensorsFile(std::make_shared<InputBytes>(InputFile(path))); });
}

Result<SafetensorsFile> SafetensorsFile::from_bytes(std::span<const std::byte> bytes) {
  return guarded("", [&] { return SafetensorsFile(std::make_shared<InputBytes>(bytes, "safetensors")); });
}

std::span<const SafetensorsFile::Entry> SafetensorsFile::metadata() const noexcept {
  return state_->metadata ? *state_->metadata : std::span<const Entry>();
}

std::optional<std::string_view> SafetensorsFile::find(std::string_view key) const noexcept {
  const auto entries = metadata();
  const auto entry =
      std::partition_point(entries.begin(), entries.end(), [&](const Entry& e) { return e.key < key; });
  if (entry == entries.end() || entry->key != key) return std::nullopt;
  return entry->value;
}

std::span<const SafetensorsTensor> SafetensorsFile::tensors() const noexcept { return state_->tensors; }

const SafetensorsTensor* SafetensorsFile::find_tensor(std::string_view name) const noexcept {
  return state_->index.find(name);
}

Result<MatrixView> SafetensorsFile::matrix(std::string_view name) const {
  return guarded(state_->label, [&] {
    const SafetensorsTensor& tensor = decodable(state_->index.at(name));
    return MatrixView{*tensor.format, tensor.rows(), tensor.columns(),
                      state_->input->map().subspan(tensor.offset, tensor.size)};
  });
}

Result<void> SafetensorsFile::read(std::string_view name, std::uint64_t offset,
                                   std::span<std::byte> out) const {
  return guarded(state_->label, [&] { state_->input->read_part(state_->index.at(name), offset, out); });
}

}  // namespace llmcore

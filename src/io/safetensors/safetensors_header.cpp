#include "io/safetensors/safetensors_header.hpp"

#include <algorithm>
#include <cstring>
#include <deque>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "base/error.hpp"
#include "io/json.hpp"
#include "io/naming.hpp"
#include "io/system/file.hpp"

namespace llmcore {
namespace {

constexpr ErrorCode invalid = ErrorCode::invalid_data;
constexpr std::string_view metadata_key = "__metadata__";
/// For one tensor, or for the metadata.
constexpr JsonLimits entry_limits{.values = 1 << 17, .compounds = 1 << 18};

struct Dtype {
  std::string_view name{};
  unsigned bits = 0;
  std::optional<NumberLayout> number{};
};

constexpr Dtype dtypes[] = {
    {"F32", 32, numbers::f32},
    {"F16", 16, numbers::f16},
    {"BF16", 16, numbers::bf16},
    {"F64", 64, numbers::f64},
    {"F8_E4M3", 8, numbers::e4m3},
    {"F8_E8M0", 8, numbers::e8m0},
    {"BOOL", 8, numbers::unsigned_integer(8)},
    {"U8", 8, numbers::unsigned_integer(8)},
    {"U16", 16, numbers::unsigned_integer(16)},
    {"U32", 32, numbers::unsigned_integer(32)},
    {"U64", 64, numbers::unsigned_integer(64)},
    {"I8", 8, numbers::signed_integer(8)},
    {"I16", 16, numbers::signed_integer(16)},
    {"I32", 32, numbers::signed_integer(32)},
    {"I64", 64, numbers::signed_integer(64)},
    {"F8_E5M2", 8},
    {"F6_E2M3", 6},
    {"F6_E3M2", 6},
    {"F4", 4},
    {"C64", 64},
};

void parse_shape(const Json& shape, SafetensorsTensor& tensor) {
  if (shape.size() > SafetensorsFile::max_rank) {
    fail(ErrorCode::limit_exceeded, "{} extents are over the limit of {}", shape.size(),
         SafetensorsFile::max_rank);
  }
  tensor.shape = shape.integers<std::uint64_t>();
}

void parse_span(const Json& offsets, std::uint64_t data_start, std::uint64_t file_size,
                SafetensorsTensor& tensor) {
  if (offsets.size() != 2) fail(invalid, "expected 2 data offsets, found {}", offsets.size());
  const auto begin = offsets.at(0).integer<std::uint64_t>();
  const auto end = offsets.at(1).integer<std::uint64_t>();
  if (begin > end) fail(invalid, "its data offsets [{}, {}] are reversed", begin, end);
  if (end > file_size - data_start) {
    fail(invalid, "its data ends at offset {}, but the file is truncated after {} bytes of data", end,
         file_size - data_start);
  }
  tensor.offset = data_start + begin;
  tensor.size = end - begin;
}

/// Gives the tensor its format, and compares its shape with its span if the dtype's size is known.
void apply_dtype(SafetensorsTensor& tensor) {
  std::uint64_t values = 1;
  for (const std::uint64_t extent : tensor.shape) values = checked_product(values, extent, "the shape");
  for (const Dtype& dtype : dtypes) {
    if (dtype.name != tensor.dtype) continue;
    const std::uint64_t bits = checked_product(values, dtype.bits, "the shape");
    if (bits % 8 != 0 || bits / 8 != tensor.size) {
      fail(invalid, "shape {} of {} takes {} bytes, but its data offsets span {}", json_text(tensor.shape),
           dtype.name, bits / 8, tensor.size);
    }
    if (dtype.number) tensor.format = *dtype.number;
  }
}

SafetensorsTensor parse_tensor(std::string name, const Json& entry, std::uint64_t data_start,
                               std::uint64_t file_size) {
  SafetensorsTensor tensor{.name = std::move(name)};
  naming("tensor", tensor.name, [&] {
    tensor.dtype = entry["dtype"].string();
    parse_shape(entry["shape"], tensor);
    parse_span(entry["data_offsets"], data_start, file_size, tensor);
    apply_dtype(tensor);
  });
  return tensor;
}

[[noreturn]] void refuse_repeated(std::string_view key) {
  fail(invalid, "the key {} appears twice", quoted(key));
}

std::vector<SafetensorsFile::Entry> parse_metadata(const Json& entry) {
  std::vector<SafetensorsFile::Entry> metadata;
  if (entry.is_null()) return metadata;
  for (auto& [key, value] : entry.members()) metadata.push_back({std::move(key), value.string()});
  return metadata;
}

/// Holds tensors compactly until the whole header has proved good, so that a late fault costs little memory.
class PendingTensors {
 public:
  void add(SafetensorsTensor tensor) {
    extents_.insert(extents_.end(), tensor.shape.begin(), tensor.shape.end());
    records_.push_back({std::move(tensor.name), &*dtypes_.insert(std::move(tensor.dtype)).first,
                        tensor.shape.size(), tensor.offset, tensor.size});
  }

  void refuse_conflicts() const {
    std::vector<const Record*> sorted;
    sorted.reserve(records_.size());
    for (const Record& record : records_) sorted.push_back(&record);
    std::sort(sorted.begin(), sorted.end(),
              [](const Record* a, const Record* b) { return a->name < b->name; });
    for (std::size_t i = 1; i < sorted.size(); ++i) {
      if (sorted[i - 1]->name == sorted[i]->name) refuse_repeated(sorted[i]->name);
    }
    std::erase_if(sorted, [](const Record* record) { return record->size == 0; });
    std::sort(sorted.begin(), sorted.end(),
              [](const Record* a, const Record* b) { return a->offset < b->offset; });
    for (std::size_t i = 1; i < sorted.size(); ++i) {
      if (sorted[i]->offset >= sorted[i - 1]->offset + sorted[i - 1]->size) continue;
      fail(invalid, "tensors {} and {} overlap", quoted(sorted[i - 1]->name), quoted(sorted[i]->name));
    }
  }

  std::vector<SafetensorsTensor> release() {
    std::vector<SafetensorsTensor> tensors;
    tensors.reserve(records_.size());
    auto extent = extents_.begin();
    for (Record& record : records_) {
      const auto first = std::exchange(extent, extent + static_cast<std::ptrdiff_t>(record.rank));
      tensors.push_back({.name = std::move(record.name),
                         .dtype = *record.dtype,
                         .shape = {first, extent},
                         .offset = record.offset,
                         .size = record.size});
      apply_dtype(tensors.back());
    }
    return tensors;
  }

 private:
  struct Record {
    std::string name;
    const std::string* dtype;
    std::size_t rank;
    std::uint64_t offset;
    std::uint64_t size;
  };

  std::deque<Record> records_;
  std::deque<std::uint64_t> extents_;
  std::set<std::string> dtypes_;
};

}  // namespace

bool looks_like_safetensors(std::span<const std::byte> start) {
  if (start.size() <= SafetensorsHeader::length_bytes) return false;
  return trimmed(as_text(start.subspan(SafetensorsHeader::length_bytes))).starts_with('{');
}

void require_safetensors(std::span<const std::byte> start) {
  if (looks_like_safetensors(start)) return;
  refuse_lookalike(start);
  if (as_text(start).starts_with("GGUF")) fail(invalid, "expected a safetensors file, found GGUF");
  if (start.size() <= SafetensorsHeader::length_bytes) {
    fail(invalid, "the file is truncated: {} bytes cannot hold a safetensors header", start.size());
  }
  fail(invalid, "not a safetensors file: no JSON header follows the first 8 bytes");
}

std::uint64_t safetensors_header_length(std::span<const std::byte> start, std::uint64_t file_size) {
  require_safetensors(start);
  std::uint64_t length = 0;
  std::memcpy(&length, start.data(), sizeof length);
  if (length > file_size - SafetensorsHeader::length_bytes) {
    fail(invalid, "the header's length is {} bytes, but the file is truncated after {}", length, file_size);
  }
  if (length > SafetensorsFile::max_header_bytes) {
    fail(ErrorCode::limit_exceeded, "the header's {} bytes are over the limit of {}", length,
         SafetensorsFile::max_header_bytes);
  }
  return length;
}

SafetensorsHeader parse_safetensors_header(std::string_view json, std::uint64_t file_size) {
  const std::uint64_t data_start = SafetensorsHeader::length_bytes + json.size();
  SafetensorsHeader header;
  PendingTensors pending;
  bool has_metadata = false;
  within("header", [&] {
    Json::parse_members(json, entry_limits, [&](std::string name, const Json& entry) {
      if (name != metadata_key)
        return pending.add(parse_tensor(std::move(name), entry, data_start, file_size));
      if (std::exchange(has_metadata, true)) refuse_repeated(name);
      header.metadata = within(name, [&] { return parse_metadata(entry); });
    });
    pending.refuse_conflicts();
  });
  header.tensors = pending.release();
  std::sort(header.tensors.begin(), header.tensors.end(), [](const auto& a, const auto& b) {
    return std::tie(a.offset, a.size, a.name) < std::tie(b.offset, b.size, b.name);
  });
  return header;
}

}  // namespace llmcore

#include "io/safetensors_header.hpp"

#include <algorithm>
#include <cstring>
#include <optional>
#include <tuple>
#include <utility>

#include "base/error.hpp"
#include "io/file.hpp"
#include "io/json.hpp"

namespace llmcore {
namespace {

constexpr ErrorCode invalid = ErrorCode::invalid_data;
/// Well above `max_rank`, so that a shape which is merely too long is refused with its tensor's name.
constexpr std::size_t max_list_items = 4096;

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

void sort_and_refuse_overlaps(std::vector<SafetensorsTensor>& tensors) {
  std::sort(tensors.begin(), tensors.end(), [](const auto& a, const auto& b) {
    return std::tie(a.offset, a.size, a.name) < std::tie(b.offset, b.size, b.name);
  });
  const SafetensorsTensor* previous = nullptr;
  for (const SafetensorsTensor& tensor : tensors) {
    if (tensor.size == 0) continue;
    if (previous && tensor.offset < previous->offset + previous->size) {
      fail(invalid, "tensors {} and {} overlap", quoted(previous->name), quoted(tensor.name));
    }
    previous = &tensor;
  }
}

}  // namespace

bool looks_like_safetensors(std::span<const std::byte> start) {
  if (start.size() <= SafetensorsHeader::length_bytes) return false;
  return trimmed(as_text(start.subspan(SafetensorsHeader::length_bytes))).starts_with('{');
}

std::uint64_t safetensors_header_length(std::span<const std::byte> start, std::uint64_t file_size) {
  if (!looks_like_safetensors(start)) {
    refuse_lookalike(start);
    if (as_text(start).starts_with("GGUF")) fail(invalid, "expected a safetensors file, found GGUF");
    if (start.size() <= SafetensorsHeader::length_bytes) {
      fail(invalid, "the file is truncated: {} bytes cannot hold a safetensors header", start.size());
    }
    fail(invalid, "not a safetensors file: no JSON header follows the first 8 bytes");
  }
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
  for (auto& member : within("header", [&] { return Json::parse(json, max_list_items).members(); })) {
    const Json& entry = member.second;
    if (member.first == "__metadata__") {
      if (entry.is_null()) continue;
      for (auto& [key, value] : entry.members()) header.metadata.push_back({std::move(key), value.string()});
      continue;
    }
    SafetensorsTensor& tensor = header.tensors.emplace_back();
    tensor.name = std::move(member.first);
    within(formatted("tensor {}", quoted(tensor.name)), [&] {
      tensor.dtype = entry["dtype"].string();
      parse_shape(entry["shape"], tensor);
      parse_span(entry["data_offsets"], data_start, file_size, tensor);
      apply_dtype(tensor);
    });
  }
  sort_and_refuse_overlaps(header.tensors);
  return header;
}

}  // namespace llmcore

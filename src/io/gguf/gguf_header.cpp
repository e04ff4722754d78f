#include "io/gguf/gguf_header.hpp"

#include <algorithm>
#include <bit>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "io/naming.hpp"

namespace llmcore {
namespace {

constexpr std::uint32_t max_rank = 4;
constexpr std::uint64_t least_key_bytes = 13;
constexpr std::uint64_t least_record_bytes = 24;
constexpr std::uint64_t max_tensor_elements = std::uint64_t{1} << 60;

std::uint32_t read_version(GgufReader& reader) {
  const std::string_view start = reader.peek(std::min<std::uint64_t>(reader.size(), 64), "the signature");
  if (start.empty() || !start.starts_with(gguf_magic.substr(0, start.size()))) {
    refuse_lookalike(bytes_of(start));
    fail(ErrorCode::invalid_data, "not a GGUF file: expected the magic 'GGUF', found {}",
         quoted(start.substr(0, 4)));
  }
  reader.bytes(gguf_magic.size(), "the signature");
  const auto version = reader.number<std::uint32_t>("the version");
  if (version != 0 && version % 0x10000 == 0)
    fail(ErrorCode::unsupported, "big-endian GGUF is not supported");
  if (version != 2 && version != 3)
    fail(ErrorCode::unsupported, "expected GGUF version 2 or 3, found {}", version);
  return version;
}

void add_within(std::uint64_t count, std::uint64_t& total, std::uint64_t limit, std::string_view what) {
  if (count > limit - total)
    fail(ErrorCode::limit_exceeded, "{} {} take the model past the limit of {}", count, what, limit);
  total += count;
}

std::string read_key(GgufReader& reader) {
  std::string key = reader.name("a key");
  if (key.empty()) fail(ErrorCode::invalid_data, "the key before byte {} is empty", reader.position());
  return key;
}

std::uint32_t alignment_of(const GgufValue& value) {
  const std::uint32_t alignment = take(value.as<std::uint32_t>());
  if (alignment == 0 || (alignment % 8 != 0 && !std::has_single_bit(alignment))) {
    fail(ErrorCode::invalid_data, "key {}: expected a power of two or a multiple of 8, found {}",
         quoted(value.key()), alignment);
  }
  return alignment;
}

/// Whether the key says how the file is laid out.
bool is_outline_key(std::string_view key) {
  return key == gguf_alignment_key || key == "split.no" || key == "split.count" ||
         key == "split.tensors.count";
}

void apply_outline_key(const GgufValue& value, GgufOutline& outline) {
  if (value.key() == gguf_alignment_key) outline.alignment = alignment_of(value);
  if (value.key() == "split.no") outline.split.index = take(value.as<std::uint32_t>());
  if (value.key() == "split.count") outline.split.count = take(value.as<std::uint32_t>());
  if (value.key() == "split.tensors.count") outline.split_tensors = take(value.as<std::uint64_t>());
}

GgufValue read_scalar(GgufReader& reader, const std::string& key) {
  const GgufType type = reader.type();
  if (type == GgufType::string || type == GgufType::array)
    fail(ErrorCode::invalid_data, "expected an integer, found a value of type {}", to_string(type));
  return reader.value(key, type);
}

void check_keys(GgufReader& reader, GgufOutline& outline) {
  RepeatFinder names;
  for (std::uint64_t i = 0; i < outline.key_count; ++i) {
    const auto position = static_cast<std::uint32_t>(reader.position());
    const std::string key = read_key(reader);
    names.add(key, {.position = position});
    if (is_outline_key(key)) {
      apply_outline_key(naming("key", key, [&] { return read_scalar(reader, key); }), outline);
    } else {
      naming("key", key, [&] { reader.skip_value(reader.type()); });
    }
  }
  outline.records_start = reader.position();
  names.refuse_repeat("key", [&](RepeatFinder::Place place) { return reader.name_at(place.position); });
}

void check_split(GgufSplit& split) {
  // Merging the shards again leaves a count of 0.
  if (split.count <= 1) split = {};
  if (split.index < split.count) return;
  fail(ErrorCode::invalid_data, "key 'split.no': expected less than {}, found {}", split.count, split.index);
}

void read_record(GgufReader& reader, GgufTensor& tensor) {
  const auto rank = reader.number<std::uint32_t>("its rank");
  if (rank > max_rank)
    fail(ErrorCode::invalid_data, "expected a rank of at most {}, found {}", max_rank, rank);
  tensor.extents.reserve(rank);
  std::uint64_t elements = 1;
  for (std::uint32_t i = 0; i < rank; ++i) {
    tensor.extents.push_back(reader.number<std::uint64_t>("an extent"));
    // Zeros are left out, so that they cannot hide an overflow in the product of the other extents.
    const std::uint64_t factor = std::max<std::uint64_t>(tensor.extents.back(), 1);
    if (factor > max_tensor_elements / elements) fail(ErrorCode::invalid_data, "its extents overflow");
    elements *= factor;
  }
  tensor.ggml_id = reader.number<std::uint32_t>("its type");
  tensor.offset = reader.number<std::uint64_t>("its offset");
}

GgufTensor read_tensor(GgufReader& reader) {
  GgufTensor tensor{.name = reader.name("a tensor's name")};
  naming("tensor", tensor.name, [&] { read_record(reader, tensor); });
  return tensor;
}

void find_size(GgufTensor& tensor) {
  for (const NamedFormat& named : named_formats()) {
    if (named.ggml_id == tensor.ggml_id) tensor.format = named.format;
  }
  if (!tensor.format) return;
  const auto size = tensor.format->matrix_bytes(tensor.rows(), tensor.columns());
  if (!size) {
    fail(ErrorCode::invalid_data, "its row length {} is not a multiple of the {} elements in a block of {}",
         tensor.columns(), tensor.format->block_elements(), tensor.format->name());
  }
  tensor.size = *size;
}

/// Turns the tensor's offset in the data section into one in the file.
void place(GgufTensor& tensor, std::uint64_t data_start, std::uint32_t alignment, std::uint64_t file_size) {
  if (tensor.offset % alignment != 0) {
    fail(ErrorCode::invalid_data, "its offset {} is not a multiple of the alignment {}", tensor.offset,
         alignment);
  }
  const std::uint64_t data_size = file_size - std::min(data_start, file_size);
  if (tensor.offset > data_size || tensor.size > data_size - tensor.offset) {
    fail(ErrorCode::invalid_data,
         "truncated or corrupt: it needs {} bytes at offset {} of the data, which has {}", tensor.size,
         tensor.offset, data_size);
  }
  tensor.offset = std::min(data_start + tensor.offset, file_size);
}

GgufTensor read_placed_tensor(GgufReader& reader, const GgufOutline& outline) {
  GgufTensor tensor = read_tensor(reader);
  naming("tensor", tensor.name, [&] {
    find_size(tensor);
    place(tensor, round_up(outline.end, outline.alignment), outline.alignment, reader.size());
  });
  return tensor;
}

/// No record holds a size, so a tensor of unknown type is taken to fill the room before the next.
void bound_unknown_sizes(std::span<GgufTensor> tensors, std::uint64_t file_size) {
  std::vector<std::uint64_t> starts{file_size};
  for (const GgufTensor& tensor : tensors) starts.push_back(tensor.offset);
  std::sort(starts.begin(), starts.end());
  for (GgufTensor& tensor : tensors) {
    if (tensor.format || tensor.rows() == 0 || tensor.columns() == 0) continue;
    tensor.size = *std::upper_bound(starts.begin(), starts.end() - 1, tensor.offset) - tensor.offset;
  }
}

}  // namespace

void RepeatFinder::refuse_repeat(std::string_view kind, const std::function<std::string(Place)>& name_at) {
  std::sort(seen_.begin(), seen_.end(), [](const Seen& a, const Seen& b) { return a.hash < b.hash; });
  const auto pair = std::adjacent_find(seen_.begin(), seen_.end(),
                                       [](const Seen& a, const Seen& b) { return a.hash == b.hash; });
  if (pair == seen_.end()) return;
  const std::string name = name_at(pair[0].place);
  if (name == name_at(pair[1].place)) fail(ErrorCode::invalid_data, "duplicate {} {}", kind, quoted(name));
}

GgufOutline GgufChecker::check(GgufReader& reader) {
  GgufOutline outline{.version = read_version(reader)};
  outline.tensor_count = reader.number<std::uint64_t>("the tensor count");
  outline.key_count = reader.number<std::uint64_t>("the key count");
  reader.require(outline.tensor_count, least_record_bytes, "the list of tensors");
  reader.require(outline.key_count, least_key_bytes, "the list of keys");
  add_within(outline.tensor_count, tensors, GgufFile::max_tensors, "tensors");
  add_within(outline.key_count, keys, GgufFile::max_keys, "keys");
  outline.keys_start = reader.position();
  check_keys(reader, outline);
  check_split(outline.split);

  reader.seek(outline.records_start);
  for (std::uint64_t i = 0; i < outline.tensor_count; ++i) {
    const auto position = static_cast<std::uint32_t>(reader.position());
    tensor_names.add(read_tensor(reader).name, {shards, position});
  }
  outline.end = reader.position();
  // Only now is it known where the data starts.
  reader.seek(outline.records_start);
  for (std::uint64_t i = 0; i < outline.tensor_count; ++i) read_placed_tensor(reader, outline);
  header_bytes += outline.end;
  ++shards;
  return outline;
}

std::vector<GgufValue> read_gguf_metadata(GgufReader& reader, const GgufOutline& outline) {
  reader.seek(outline.keys_start);
  std::vector<GgufValue> metadata;
  metadata.reserve(outline.key_count);
  for (std::uint64_t i = 0; i < outline.key_count; ++i) {
    std::string key = read_key(reader);
    metadata.push_back(reader.value(std::move(key), reader.type()));
  }
  return metadata;
}

void read_gguf_tensors(GgufReader& reader, const GgufOutline& outline, std::size_t shard,
                       std::vector<GgufTensor>& tensors) {
  reader.seek(outline.records_start);
  for (std::uint64_t i = 0; i < outline.tensor_count; ++i)
    tensors.emplace_back(read_placed_tensor(reader, outline)).shard = shard;
  bound_unknown_sizes(std::span(tensors).last(outline.tensor_count), reader.size());
}

}  // namespace llmcore

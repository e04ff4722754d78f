#include "io/gguf/gguf_header.hpp"

#include <algorithm>
#include <bit>

#include "base/arithmetic.hpp"
#include "io/file_kind.hpp"
#include "io/gguf/gguf_reader.hpp"

namespace llmcore {
namespace {

constexpr std::uint64_t least_key_bytes = 13;
constexpr std::uint64_t least_record_bytes = 24;
constexpr std::uint64_t max_tensor_elements = std::uint64_t{1} << 60;

std::uint32_t read_version(GgufReader& reader) {
  reader.bytes(4, "the signature");
  const auto version = reader.number<std::uint32_t>("the version");
  if (version != 0 && version % 0x10000 == 0)
    fail(ErrorCode::unsupported, "big-endian GGUF is not supported");
  if (version != 2 && version != 3)
    fail(ErrorCode::unsupported, "expected GGUF version 2 or 3, found {}", version);
  return version;
}

void spend(std::uint64_t count, std::uint64_t& allowance, std::uint64_t limit, std::string_view what) {
  if (count > allowance)
    fail(ErrorCode::limit_exceeded, "{} {} take the model past the limit of {}", count, what, limit);
  allowance -= count;
}

GgufValue read_key(GgufReader& reader) {
  const std::string key = reader.name("a key");
  if (key.empty()) fail(ErrorCode::invalid_data, "the key before byte {} is empty", reader.position());
  return naming("key", key, [&] { return reader.value(key, reader.type()); });
}

/// Reads the keys that say how the file is laid out.
void apply_keys(GgufHeader& header) {
  const auto read = [&]<typename T>(std::string_view key, T& value) {
    if (const GgufValue* found = header.keys.find(key)) value = take(found->as<T>());
  };
  read("general.alignment", header.alignment);
  if (header.alignment == 0 || (header.alignment % 8 != 0 && !std::has_single_bit(header.alignment))) {
    fail(ErrorCode::invalid_data,
         "key 'general.alignment': expected a power of two or a multiple of 8, found {}", header.alignment);
  }
  GgufSplit& split = header.split;
  read("split.no", split.index);
  read("split.count", split.count);
  if (header.keys.find("split.tensors.count")) read("split.tensors.count", header.split_tensors.emplace());
  if (split.count <= 1) split = {};  // Merging the shards again leaves a count of 0.
  if (split.index >= split.count)
    fail(ErrorCode::invalid_data, "key 'split.no': expected less than {}, found {}", split.count,
         split.index);
}

void read_record(GgufReader& reader, std::uint32_t alignment, GgufTensor& tensor) {
  const auto rank = reader.number<std::uint32_t>("its rank");
  if (rank > GgufFile::max_rank)
    fail(ErrorCode::invalid_data, "expected a rank of at most {}, found {}", GgufFile::max_rank, rank);
  tensor.extents.resize(rank);
  std::uint64_t elements = 1;
  for (std::uint64_t& extent : tensor.extents) {
    extent = reader.number<std::uint64_t>("an extent");
    // Zeros are left out, so that they cannot hide an overflow in the product of the other extents.
    if (extent > max_tensor_elements / elements) fail(ErrorCode::invalid_data, "its extents overflow");
    elements *= std::max<std::uint64_t>(extent, 1);
  }
  tensor.ggml_id = reader.number<std::uint32_t>("its type");
  tensor.offset = reader.number<std::uint64_t>("its offset");
  if (tensor.offset % alignment != 0)
    fail(ErrorCode::invalid_data, "its offset {} is not a multiple of the alignment {}", tensor.offset,
         alignment);
}

}  // namespace

GgufHeader::GgufHeader(const InputBytes& input, GgufAllowance& allowance) {
  require_kind(input.start(), {FileKind::gguf});
  GgufReader reader(input, allowance.header_bytes);
  version = read_version(reader);
  const auto tensor_count = reader.number<std::uint64_t>("the tensor count");
  const auto key_count = reader.number<std::uint64_t>("the key count");
  reader.require(tensor_count, least_record_bytes, "the list of tensors");
  reader.require(key_count, least_key_bytes, "the list of keys");
  spend(tensor_count, allowance.tensors, GgufFile::max_tensors, "tensors");
  spend(key_count, allowance.keys, GgufFile::max_keys, "keys");

  while (metadata.size() < key_count) metadata.push_back(read_key(reader));
  keys = {metadata, [](const GgufValue& value) { return std::string_view(value.key()); }, "key"};
  apply_keys(*this);

  records.reserve(tensor_count);
  while (records.size() < tensor_count) {
    GgufTensor& tensor = records.emplace_back(GgufTensor{.name = reader.name("a tensor's name")});
    naming("tensor", tensor.name, [&] { read_record(reader, alignment, tensor); });
  }
  allowance.header_bytes -= reader.position();
  data_start = std::min<std::uint64_t>(round_up(reader.position(), alignment), input.size());
}

}  // namespace llmcore

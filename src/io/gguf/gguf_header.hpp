#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "io/gguf/gguf_reader.hpp"
#include "llmcore/io/gguf.hpp"

namespace llmcore {

inline constexpr std::string_view gguf_magic = "GGUF";
inline constexpr std::string_view gguf_alignment_key = "general.alignment";
inline constexpr std::uint32_t gguf_default_alignment = 32;

/// A file's place in a split model, counted from 0.
struct GgufSplit {
  std::uint32_t index = 0;
  std::uint32_t count = 1;

  bool operator==(const GgufSplit&) const = default;
};

/// The fixed facts of a checked header, and where its lists start.
struct GgufOutline {
  std::uint32_t version = 0;
  std::uint32_t alignment = gguf_default_alignment;
  GgufSplit split{};
  /// What the file says that all shards hold together.
  std::optional<std::uint64_t> split_tensors{};
  std::uint64_t key_count = 0;
  std::uint64_t tensor_count = 0;
  std::uint64_t keys_start = 0;
  std::uint64_t records_start = 0;
  std::uint64_t end = 0;
};

/// Finds a repeated name without keeping the names. Names made to collide can hide one from it.
class RepeatFinder {
 public:
  struct Place {
    std::uint32_t shard = 0;
    std::uint32_t position = 0;
  };

  void add(std::string_view name, Place place) {
    seen_.push_back({std::hash<std::string_view>()(name), place});
  }
  void refuse_repeat(std::string_view kind, const std::function<std::string(Place)>& name_at);

 private:
  struct Seen {
    std::size_t hash;
    Place place;
  };
  std::vector<Seen> seen_;
};

/// Checks the headers of a model's shards in turn. It keeps 16 bytes a name and nothing else, so a refusal
/// costs little memory wherever the fault lies.
struct GgufChecker {
  /// Reads from the start of `reader`, and adds to the totals.
  GgufOutline check(GgufReader& reader);

  std::uint32_t shards = 0;
  std::uint64_t header_bytes = 0;
  std::uint64_t keys = 0;
  std::uint64_t tensors = 0;
  RepeatFinder tensor_names{};
};

std::vector<GgufValue> read_gguf_metadata(GgufReader& reader, const GgufOutline& outline);

/// Appends the file's tensors, each of which lies inside it.
void read_gguf_tensors(GgufReader& reader, const GgufOutline& outline, std::size_t shard,
                       std::vector<GgufTensor>& tensors);

}  // namespace llmcore

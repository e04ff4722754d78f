#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "cpu/simd/isa.hpp"
#include "io/json.hpp"
#include "llmcore/engram/hasher.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"

namespace llmcore::test {

inline std::string engram_fixture(const std::string& name) { return fixture_path("engram/" + name); }
inline Json engram_json(const std::string& name) { return Json::parse(contents_of(engram_fixture(name))); }

inline std::vector<std::string> cpu_backends() {
  std::vector<std::string> names;
  for (const cpu::Isa isa : cpu::supported_isas()) names.push_back(formatted("cpu:{}", cpu::name_of(isa)));
  return names;
}

/// An array of arrays as one.
inline std::vector<uint32_t> flat_ids(const Json& lists) {
  std::vector<uint32_t> flat;
  for (const Json& list : lists.items()) {
    for (const uint32_t id : list.integers<uint32_t>()) flat.push_back(id);
  }
  return flat;
}

/// A golden case of the hash.
struct HashCase {
  explicit HashCase(const Json& json)
      : name(json["name"].string()),
        tokens(json["tokens"].integers<int32_t>()),
        before(history_from(json["history_in"])),
        after(history_from(json["history_out"])),
        ok(json["ok"].boolean()) {
    if (const auto bytes = json.find("mask")) mask = bytes->integers<uint8_t>();
    if (ok) row_ids = flat_ids(json["row_ids"]);
  }

  static EngramHistory history_from(const Json& json) {
    EngramHistory history;
    const std::vector<int32_t> ids = json.integers<int32_t>();
    std::copy(ids.begin(), ids.end(), history.ids.begin());
    return history;
  }

  std::string name;
  std::vector<int32_t> tokens;
  std::vector<uint8_t> mask;
  EngramHistory before, after;
  bool ok;
  std::vector<uint32_t> row_ids;
};

/// zlib's CRC-32 of the bytes of `values`.
inline uint32_t crc32(std::span<const float> values) {
  uint32_t crc = ~0u;
  for (const std::byte byte : std::as_bytes(values)) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0xEDB88320;
  }
  return ~crc;
}

/// The CRC of each run of `length` values.
inline std::vector<uint32_t> crcs_of(std::span<const float> values, size_t length) {
  std::vector<uint32_t> crcs;
  for (size_t first = 0; first < values.size(); first += length)
    crcs.push_back(crc32(values.subspan(first, length)));
  return crcs;
}

}  // namespace llmcore::test

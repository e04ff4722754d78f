#include "engram/owned_layout.hpp"

#include <charconv>
#include <numeric>

#include "base/error.hpp"

namespace llmcore::engram {
namespace {

/// Multipliers may be decimal strings, because many JSON writers round numbers above 2^53.
std::uint64_t multiplier_from(const Json& json) {
  if (!json.node->is_string()) return json.integer<std::uint64_t>();
  const std::string& text = json.string();
  std::uint64_t value = 0;
  const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (status != std::errc() || end != text.data() + text.size()) {
    json.refuse(formatted("expected a decimal number below 2^64, got {}", quoted(text)));
  }
  return value;
}

std::uint32_t modulus_from(const Json& json) {
  const auto modulus = json.integer<std::uint32_t>();
  if (modulus < 2) json.refuse(formatted("expected a modulus of at least 2, got {}", modulus));
  return modulus;
}

/// Joins an array of equally long arrays into `flat`, and returns their length.
template <typename T, typename Convert>
std::uint32_t flatten(const Json& lists, std::vector<T>& flat, Convert convert) {
  if (lists.size() == 0) lists.refuse("expected an array for each layer, got none");
  const std::size_t length = lists.at(0).size();
  for (const Json& list : lists.items()) {
    if (list.size() != length)
      list.refuse(formatted("expected {} entries like the first layer, got {}", length, list.size()));
    for (const Json& item : list.items()) flat.push_back(convert(item));
  }
  return static_cast<std::uint32_t>(length);
}

void read_constants(const Json& json, OwnedEngramLayout& layout) {
  const Json multipliers = json["multipliers"], primes = json["primes"];
  const std::uint32_t max_order = flatten(multipliers, layout.multipliers, multiplier_from);
  const std::uint32_t columns = flatten(primes, layout.moduli, modulus_from);
  if (max_order < 2) multipliers.refuse(formatted("expected at least 2 for each layer, got {}", max_order));
  if (columns % (max_order - 1) != 0) {
    primes.refuse(
        formatted("expected as many for each of the {} orders, got {} in all", max_order - 1, columns));
  }
  layout.numbers.layers = static_cast<std::uint32_t>(primes.size());
  layout.numbers.max_order = max_order;
  layout.numbers.heads = columns / (max_order - 1);
  layout.rows = json["rows"].integers<std::uint32_t>();
}

void read_vocabulary(const Json& json, OwnedEngramLayout& layout) {
  EngramLayout& numbers = layout.numbers;
  numbers.vocab_size = json["vocab_size"].integer<std::uint32_t>();
  numbers.compressed_vocab_size = json["compressed_vocab_size"].integer<std::uint32_t>();
  numbers.pad_id = json["pad_id"].integer<std::int32_t>();
  if (const auto id = json.find("end_of_text_id")) numbers.end_of_text_id = id->integer<std::int32_t>();
  if (const auto map = json.find("token_map")) {
    if (map->size() != numbers.vocab_size) {
      map->refuse(
          formatted("expected vocab_size entries, which is {}, got {}", numbers.vocab_size, map->size()));
    }
    layout.token_map = map->integers<std::int32_t>();
  }
}

}  // namespace

void check_layout(const OwnedEngramLayout& layout) {
  if (const Result<void> valid = validate(layout.view()); !valid)
    fail(ErrorCode::invalid_data, "{}", valid.error().message);
}

OwnedEngramLayout layout_from_json(const Json& json) {
  OwnedEngramLayout layout;
  read_vocabulary(json, layout);
  read_constants(json, layout);
  check_layout(layout);

  layout.layer_ids.resize(layout.numbers.layers);
  std::iota(layout.layer_ids.begin(), layout.layer_ids.end(), 0);
  if (const auto ids = json.find("layer_ids")) {
    if (ids->size() != layout.numbers.layers) {
      ids->refuse(
          formatted("expected one for each of the {} layers, got {}", layout.numbers.layers, ids->size()));
    }
    layout.layer_ids = ids->integers<std::uint32_t>();
  }
  return layout;
}

}  // namespace llmcore::engram

llmcore::Result<llmcore::OwnedEngramLayout> llmcore::engram_layout_from_file(const std::string& path) {
  return guarded("", [&] {
    constexpr std::uint64_t max_bytes = std::uint64_t{16} << 20;
    OwnedEngramLayout layout;
    read_json_file(path, max_bytes, [&](const Json& json) {
      layout = engram::layout_from_json(json.find("layout").value_or(json));
    });
    return layout;
  });
}

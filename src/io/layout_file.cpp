#include "llmcore/io/layout_file.hpp"

#include <algorithm>
#include <vector>

#include "base/error.hpp"
#include "io/file_kind.hpp"
#include "io/json.hpp"
#include "io/system/file.hpp"
#include "llmcore/quant/block_parts.hpp"
#include "llmcore/quant/validation.hpp"

namespace llmcore {
namespace {

constexpr std::size_t max_name_bytes = 256;

void allow_only(const Json& object, std::initializer_list<std::string_view> keys) {
  for (const auto& [key, value] : object.members()) {
    if (std::find(keys.begin(), keys.end(), key) == keys.end())
      object.refuse(formatted("unknown key {}; the keys are {}", quoted(key), joined(keys)));
  }
}

std::int32_t integer_or(const Json& object, std::string_view key, std::int32_t absent) {
  const std::optional<Json> value = object.find(key);
  return value ? value->integer<std::int32_t>() : absent;
}

template <typename Read>
auto read_optional(const Json& object, std::string_view key, const Read& read) {
  const std::optional<Json> value = object.find(key);
  return value ? std::optional(read(*value)) : std::nullopt;
}

NumberLayout parse_number(const Json& json) {
  std::vector<std::string> names;
  for (const NumberLayout& number : layout_numbers()) {
    if (equal_ignoring_case(names.emplace_back(number_name(number)), json.string())) return number;
  }
  json.refuse(formatted("unknown number {}; the numbers are {}", quoted(json.string()), joined(names)));
}

Plane parse_plane(const Json& json) {
  allow_only(json, {"bits", "base_bits", "digits"});
  Plane plane{json["bits"].integer<std::uint32_t>(), json["base_bits"].integer<std::uint32_t>()};
  const Json digits = json["digits"];
  if (digits.size() > plane.digits.size()) {
    digits.refuse(formatted("expected at most {} digits, found {}", plane.digits.size(), digits.size()));
  }
  for (std::size_t i = 0; i < digits.size(); ++i) {
    const Json digit = digits.at(i);
    allow_only(digit, {"radix", "stride_bits"});
    plane.digits[i] = {digit["radix"].integer<std::uint32_t>(), digit["stride_bits"].integer<std::int32_t>()};
  }
  return plane;
}

Code parse_code(const Json& json) {
  allow_only(json, {"code", "bias", "low", "high"});
  return {parse_number(json["code"]), integer_or(json, "bias", 0), parse_plane(json["low"]),
          read_optional(json, "high", parse_plane)};
}

Field parse_field(const Json& json) {
  allow_only(json, {"layout", "byte_offset"});
  return {parse_number(json["layout"]), json["byte_offset"].integer<std::uint32_t>()};
}

SubBlocks parse_sub(const Json& json) {
  allow_only(json, {"count", "scale", "min"});
  return {json["count"].integer<std::uint32_t>(), parse_code(json["scale"]),
          read_optional(json, "min", parse_code)};
}

Codebook parse_codebook(const Json& json) {
  if (json.size() == 0) json.refuse("needs a value for each code, found none");
  std::vector<float> values;
  for (const Json& item : json.items()) {
    if (!detail::is_finite(values.emplace_back(static_cast<float>(item.number()))))
      item.refuse("does not fit F32");
  }
  return Codebook(values);
}

std::string parse_name(const Json& json) {
  if (json.string().size() > max_name_bytes)
    json.refuse(formatted("expected at most {} bytes", max_name_bytes));
  return json.string();
}

Format parse_layout(std::string_view text) {
  if (text.size() > max_layout_file_bytes) {
    fail(ErrorCode::limit_exceeded, "a layout may have {} bytes, but this has {}", max_layout_file_bytes,
         text.size());
  }
  const Json json = Json::parse(text);
  // The version comes first: a later one is the likely reason for any unknown key.
  if (const std::int32_t version = integer_or(json, "version", 1); version != 1) {
    fail(ErrorCode::unsupported, "version: this release reads version 1, found {}", version);
  }
  allow_only(json, {"version", "name", "elements", "block_bytes", "multiplier", "min_multiplier", "element",
                    "scale", "min", "sub", "codebook"});
  const BlockLayout layout{.elements = json["elements"].integer<std::uint32_t>(),
                           .block_bytes = json["block_bytes"].integer<std::uint32_t>(),
                           .element = parse_code(json["element"]),
                           .scale = read_optional(json, "scale", parse_field),
                           .min = read_optional(json, "min", parse_field),
                           .sub = read_optional(json, "sub", parse_sub),
                           .multiplier = integer_or(json, "multiplier", 1),
                           .min_multiplier = integer_or(json, "min_multiplier", 1),
                           .codebook = read_optional(json, "codebook", parse_codebook).value_or(Codebook())};
  if (const Result<void> valid = validate(layout); !valid)
    fail(ErrorCode::invalid_data, "{}", valid.error().message);
  return {layout, read_optional(json, "name", parse_name).value_or("")};
}

JsonValue plane_json(const Plane& plane) {
  std::size_t used = plane.digits.size();
  while (used > 0 && plane.digits[used - 1] == Digit{}) --used;
  JsonValue::array_t digits;
  for (const Digit& digit : std::span(plane.digits).first(used))
    digits.push_back({{"radix", digit.radix}, {"stride_bits", digit.stride_bits}});
  return {{"bits", plane.bits}, {"base_bits", plane.base_bits}, {"digits", digits}};
}

JsonValue code_json(const Code& code) {
  return {{"code", number_name(code.number)},
          {"bias", code.bias},
          {"low", plane_json(code.low)},
          {"high", code.high ? plane_json(*code.high) : nullptr}};
}

JsonValue field_json(const std::optional<Field>& field) {
  if (!field) return nullptr;
  return {{"layout", number_name(field->number)}, {"byte_offset", field->byte_offset}};
}

JsonValue sub_json(const std::optional<SubBlocks>& sub) {
  if (!sub) return nullptr;
  return {{"count", sub->count},
          {"scale", code_json(sub->scale)},
          {"min", sub->min ? code_json(*sub->min) : nullptr}};
}

}  // namespace

Result<Format> layout_from_json(std::string_view json) {
  return guarded("", [&] { return parse_layout(json); });
}

Result<Format> layout_from_file(const std::string& path) {
  return guarded("", [&] {
    const std::string text = read_text_file(path, max_layout_file_bytes);
    return within(input_name(path), [&] {
      refuse_lookalike(bytes_of(text), FileKind::json);
      return parse_layout(text);
    });
  });
}

Result<std::string> layout_to_json(const Format& format) {
  return guarded("", [&] {
    const BlockLayout* layout = format.layout();
    if (!layout)
      fail(ErrorCode::unsupported, "format {} has no layout file: no block descriptor fits it",
           quoted(format.name()));
    take(validate(*layout));
    JsonValue json{{"version", 1},
                   {"name", format.name()},
                   {"elements", layout->elements},
                   {"block_bytes", layout->block_bytes},
                   {"multiplier", layout->multiplier},
                   {"min_multiplier", layout->min_multiplier},
                   {"element", code_json(layout->element)},
                   {"scale", field_json(layout->scale)},
                   {"min", field_json(layout->min)},
                   {"sub", sub_json(layout->sub)}};
    for (const float value : layout->codebook) json["codebook"].push_back(value);
    return json_text(json);
  });
}

}  // namespace llmcore

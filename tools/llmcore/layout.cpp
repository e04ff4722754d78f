#include "base/error.hpp"
#include "format_timing.hpp"
#include "io/json.hpp"
#include "layout_drawing.hpp"
#include "llmcore/io/layout_file.hpp"
#include "llmcore/quant/block_parts.hpp"
#include "llmcore/quant/shader_source.hpp"
#include "support/console.hpp"
#include "support/options.hpp"
#include "support/table.hpp"
#include "support/tensors.hpp"

namespace llmcore::cli {
namespace {

std::string kind_of(const Format& format) {
  return format.layout()       ? "layout"
         : format.decoder()    ? "decoder"
         : format.row_scaled() ? "row-scaled"
                               : "numbers";
}

/// For a row-scaled format, without the scales, whose share depends on the shape.
double bits_per_weight(const Format& format) {
  return 8.0 * static_cast<double>(format.block_bytes()) / static_cast<double>(format.block_elements());
}

void list_formats(bool as_json) {
  constexpr Align right = Align::right;
  Table table({{"name"},
               {"ggml id", right},
               {"elements", right},
               {"bytes", right},
               {"bits/weight", right},
               {"kind"}});
  for (const auto& [name, id, format] : named_formats()) {
    if (as_json) {
      print(json_text({{"name", name},
                       {"ggml_id", id ? JsonValue(*id) : nullptr},
                       {"elements", format.block_elements()},
                       {"block_bytes", format.block_bytes()},
                       {"bits_per_weight", bits_per_weight(format)},
                       {"kind", kind_of(format)}}));
    }
    table.add({std::string(name), id ? std::to_string(*id) : "-", std::to_string(format.block_elements()),
               std::to_string(format.block_bytes()),
               formatted("{:.4f}{}", bits_per_weight(format), format.row_scaled() ? "+" : " "),
               kind_of(format)});
  }
  if (!as_json) table.print();
}

void draw_row_scaled(const RowScaledLayout& layout) {
  print(formatted("value[r, c] = q[r, c] * row[r]{}\n", layout.column_field ? " * column[c]" : ""));
  Table table({{"symbol"}, {"number"}, {"count"}, {"from byte"}});
  table.add({"q", "INT8", "R * C", "0"});
  table.add({"row", number_name(layout.scale), "R", "R * C"});
  if (layout.column_field)
    table.add({"column", "F16", "C", formatted("R * C + {} * R", layout.scale.bytes())});
  table.print();
}

void draw(const Format& format) {
  const std::string name = printable(format.name());
  if (const RowScaledLayout* layout = format.row_scaled()) {
    print(formatted("{}: a matrix of R rows and C columns, 8 bits per weight and the scales", name));
    return draw_row_scaled(*layout);
  }
  if (const NumberLayout* number = format.number()) {
    if (number->is_integer()) return print(formatted("{}: plain integers of {} bits", name, number->bits()));
    return print(formatted("{}: plain floats of {} bits: a sign, {} of exponent and {} of mantissa", name,
                           number->bits(), number->exponent_bits, number->mantissa_bits));
  }
  print(formatted("{}: {} elements in {} bytes, {:.5g} bits per weight", name, format.block_elements(),
                  format.block_bytes(), bits_per_weight(format)));
  if (format.decoder())
    return print("No layout fits it, as several elements share a code: it has a decoder of its own.");
  for (const std::string& line : draw_layout(*format.layout())) print(line);
}

void emit(const Arguments& arguments, ShaderLanguage language) {
  if (arguments.operands().empty()) wrong_usage("--emit needs a FORMAT");
  const std::optional<std::string> name = arguments.text("--function");
  if (name == "") wrong_usage("--function: expected an identifier");
  const auto source = emit_decoder(load_format(arguments.operands()[0]), language, name.value_or(""));
  // A format that loads is valid, which leaves the name.
  if (!source && source.error().code == ErrorCode::invalid_argument)
    wrong_usage("--function: {}", source.error().message);
  print(trimmed(take(source)));
}

int run_layout(const Arguments& arguments) {
  arguments.forbid_together("--json", "--time");
  arguments.forbid_together("--emit", "--json");
  arguments.forbid_together("--emit", "--time");
  if (const auto language = arguments.choice<ShaderLanguage>(
          "--emit", {{"msl", ShaderLanguage::msl}, {"glsl", ShaderLanguage::glsl}})) {
    emit(arguments, *language);
    return 0;
  }
  if (arguments.has("--function")) wrong_usage("--function needs --emit");

  const bool has_format = !arguments.operands().empty();
  std::vector<Format> formats;
  if (has_format) {
    formats.push_back(load_format(arguments.operands()[0]));
  } else {
    for (const NamedFormat& named : named_formats()) formats.push_back(named.format);
  }

  if (arguments.has("--time")) {
    print_timings(formats, arguments);
  } else if (!has_format) {
    list_formats(arguments.has("--json"));
  } else if (arguments.has("--json")) {
    print(take(layout_to_json(formats[0])));
  } else {
    draw(formats[0]);
  }
  return 0;
}

const Registration layout_command({
    .name = "layout",
    .summary = "List the weight formats, or draw where the bits of one lie",
    .usage = "[FORMAT] [--json | --emit msl|glsl | --time]",
    .details = "FORMAT is a name or the path of a layout file.",
    .example = "llmcore layout q4_K",
    .most_operands = 1,
    .options = {{"--json", "", "Print the format as a layout file, or the list as one object a line"},
                {"--emit", "LANGUAGE", "Print a function that decodes a block, in msl or glsl"},
                {"--function", "NAME", "Name that function (default: decode_FORMAT)"},
                {"--time", "", "Time its decoding and products"},
                backend_option,
                threads_option,
                precision_option},
    .run = run_layout,
});

}  // namespace
}  // namespace llmcore::cli

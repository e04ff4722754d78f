#include "describe_engram.hpp"

#include "base/error.hpp"
#include "llmcore/engram/description.hpp"
#include "support/console.hpp"

namespace llmcore::cli {

std::vector<Fact> describe_engram(const GgufFile& file) {
  if (!mentions_engram(file)) return {};
  const auto model = engram_description(file);
  if (!model) return {fact("engram_error", model.error().message)};

  const EngramLayout layout = model->layout.view();
  std::vector<std::string_view> encodings;
  std::uint64_t bytes = 0;
  for (const EngramTableSource& table : model->tables) {
    const std::string_view encoding =
        table.format ? table.format->name() : EngramDescription::packed_row_encoding;
    if (encodings.empty() || encodings.back() != encoding) encodings.push_back(encoding);
    bytes += table.rows * (table.format ? table.format->row_bytes(table.width) : EngramRow::bytes);
  }
  std::vector<Fact> facts{
      fact("engram_convention", model->convention),
      fact("engram_layers", model->layout.layer_ids),
      {"engram_max_order", layout.max_order,
       formatted("{} (orders 2 to {})", layout.max_order, layout.max_order)},
      fact("engram_heads", layout.heads),
      fact("engram_columns", layout.columns()),
      fact("engram_rows", layout.rows),
      fact("engram_width", model->tables[0].width),
      fact("engram_encoding", joined(encodings)),
      {"engram_bytes", bytes, size_text(bytes)},
      fact("engram_vocab_size", layout.vocab_size),
      fact("engram_compressed_vocab_size", layout.compressed_vocab_size),
      fact("engram_pad_id", layout.pad_id),
  };
  if (layout.end_of_text_id) facts.push_back(fact("engram_end_of_text_id", *layout.end_of_text_id));
  return facts;
}

}  // namespace llmcore::cli

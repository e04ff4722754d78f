#include "llmcore/engram/model.hpp"

#include "base/error.hpp"
#include "engram/table_file.hpp"
#include "llmcore/engram/description.hpp"

namespace llmcore {

Result<EngramModel> EngramModel::open(const std::string& path, const EngramTableOptions& options) {
  return guarded("open Engram model", [&] {
    const GgufFile file = take(GgufFile::open(path));
    const EngramDescription stored = within(path, [&] { return take(engram_description(file)); });
    EngramModel model(take(EngramHasher::create(stored.layout.view(), options.backend)));
    model.layer_ids_ = stored.layout.layer_ids;
    model.image_token_ = stored.image_token;
    for (const EngramTableSource& table : stored.tables) {
      model.tables_.push_back(within(path, [&] { return engram::TableFile::open(table, options); }));
    }
    return model;
  });
}

Result<void> EngramModel::read(std::span<const std::uint32_t> row_ids, std::span<float> values,
                               Executor* executor) const {
  return guarded("read Engram rows", [&] {
    const std::size_t columns = layout().columns(),
                      tokens = engram::count_tokens(row_ids, layout().ids_per_token());
    engram::require_room(values, row_ids.size(), width());
    if (tokens == 0) return;
    const auto request_of = [&](std::size_t layer) {
      return engram::RowRequest{.ids = &row_ids[layer * columns],
                                .tokens = tokens,
                                .columns = columns,
                                .id_stride = layout().ids_per_token(),
                                .values = &values[layer * columns * width()],
                                .value_stride = values_per_token()};
    };
    for (std::size_t layer = 0; layer < tables_.size(); ++layer) {
      engram::TableFile::of(tables_[layer]).check_ids(request_of(layer));
    }
    for (std::size_t layer = 0; layer < tables_.size(); ++layer) {
      engram::TableFile::of(tables_[layer]).read(request_of(layer), executor);
    }
  });
}

}  // namespace llmcore

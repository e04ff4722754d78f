#include "support/table.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "support/console.hpp"
#include "tokenizer/unicode.hpp"

namespace llmcore::cli {

Table::Table(std::vector<Column> columns) : columns_(std::move(columns)) {
  std::vector<std::string> headings;
  for (const Column& column : columns_) headings.push_back(column.heading);
  if (!joined(headings, "").empty()) add(std::move(headings));
}

void Table::add(std::vector<std::string> cells) {
  cells.resize(columns_.size());
  for (std::string& cell : cells) cell = printable(cell);
  rows_.push_back(std::move(cells));
}

std::vector<std::string> Table::lines() const {
  // One very long cell spoils its own line, rather than padding every other.
  constexpr std::size_t widest = 120;
  std::vector<std::size_t> widths(columns_.size());
  for (const auto& row : rows_) {
    for (std::size_t i = 0; i < row.size(); ++i)
      widths[i] = std::clamp(display_width(row[i]), widths[i], widest);
  }
  std::vector<std::string> lines;
  for (const auto& row : rows_) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - std::min(widths[i], display_width(row[i])), ' ');
      line += columns_[i].align == Align::left ? formatted("{}{}  ", row[i], padding)
                                               : formatted("{}{}  ", padding, row[i]);
    }
    lines.push_back(line.substr(0, line.find_last_not_of(' ') + 1));
  }
  return lines;
}

void Table::print() const {
  for (const std::string& line : lines()) cli::print(line);
}

}  // namespace llmcore::cli

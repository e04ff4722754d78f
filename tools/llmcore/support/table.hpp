#pragma once

#include <string>
#include <vector>

namespace llmcore::cli {

enum class Align { left, right };

struct Column {
  std::string heading{};
  Align align = Align::left;
};

/// An aligned table for people. Cells are made printable, and wide characters count as two columns.
/// If no column has a heading, there is no heading line.
class Table {
 public:
  explicit Table(std::vector<Column> columns);

  /// A short row is filled up with empty cells.
  void add(std::vector<std::string> cells);

  std::vector<std::string> lines() const;
  void print() const;

 private:
  std::vector<Column> columns_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace llmcore::cli

#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "io/system/output_file.hpp"

namespace llmcore::drafting {

/// The file for a table that takes long to make. A path that cannot be written fails at once, but nothing is
/// in its folder until the first bytes come, so a process that is killed before then leaves nothing there.
class TableFile {
 public:
  explicit TableFile(std::string path) : path_(std::move(path)), file_(std::in_place, path_) {
    // A pipe stays open, since its reader would take closing it for the end.
    struct stat existing {};
    if (::stat(path_.c_str(), &existing) != 0 || S_ISREG(existing.st_mode)) file_.reset();
  }

  void write(std::span<const std::byte> bytes) { opened().write(bytes); }
  void commit() { opened().commit(); }

 private:
  OutputFile& opened() { return file_ ? *file_ : file_.emplace(path_); }

  std::string path_;
  std::optional<OutputFile> file_;
};

}  // namespace llmcore::drafting

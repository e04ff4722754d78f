#include "support/console.hpp"

#include <utility>

#include "base/error.hpp"
#include "io/system/file.hpp"
#include "support/process.hpp"

namespace llmcore::cli {
namespace {

// The C library's streams lose bytes when a non-blocking pipe is full.

constexpr std::size_t gathered_output_bytes = std::size_t{1} << 16;

std::string unwritten_output;
bool progress_is_shown = false;

/// Nothing could be done about a failure.
void write_to_standard_error(std::string_view text) {
  write_all(os::descriptor_of(os::Stream::error), bytes_of(text));
}

void erase_progress() {
  if (std::exchange(progress_is_shown, false)) write_to_standard_error("\r\x1b[K");
}

}  // namespace

void print_part(std::string_view text) {
  erase_progress();
  unwritten_output += text;
  if (unwritten_output.size() >= gathered_output_bytes) flush_output();
}

void print(std::string_view line) {
  static const bool on_terminal = is_terminal(os::Stream::output);
  print_part(line);
  print_part("\n");
  if (on_terminal) flush_output();
}

void flush_output() {
  const int error = write_all(os::descriptor_of(os::Stream::output), bytes_of(unwritten_output));
  unwritten_output.clear();
  if (error != 0) os::fail(error, "cannot write to standard output");
}

void note(std::string_view line) {
  erase_progress();
  write_to_standard_error(printable(line) + '\n');
}

std::string size_text(std::uint64_t bytes) {
  if (bytes < 1024) return formatted("{} B", bytes);
  double size = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; size >= 1024; size /= 1024) ++prefix;
  return formatted("{:.1f} {}iB", size, *prefix);
}

Progress::~Progress() { erase_progress(); }

void Progress::update(std::uint64_t done, std::uint64_t total) {
  static const bool on_terminal = is_terminal(os::Stream::error);
  if (!on_terminal || Clock::now() < next_) return;
  next_ = Clock::now() + std::chrono::milliseconds(100);
  const std::string amount = total == 0 ? formatted("{}", done) : formatted("{:.0f}%", 100.0 * done / total);
  write_to_standard_error(formatted("\r{} {}\x1b[K", printable(label_), amount));
  progress_is_shown = true;
}

}  // namespace llmcore::cli

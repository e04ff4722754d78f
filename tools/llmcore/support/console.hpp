#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace llmcore::cli {

/// Writes a line of results to standard output. Text from a file or a user must be `printable` first.
void print(std::string_view line);

/// The same without ending the line.
void print_part(std::string_view text);

/// Writes what has been gathered, or fails.
void flush_output();

/// Writes a line to standard error, made printable.
void note(std::string_view line);

/// A size for people, such as "1.5 GiB".
std::string size_text(std::uint64_t bytes);

/// Shows how far a job is on standard error, if that is a terminal and the job has taken a second.
class Progress {
 public:
  explicit Progress(std::string label) : label_(std::move(label)) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// With a `total` of 0, for unknown, it shows the count in place of a percentage.
  void update(std::uint64_t done, std::uint64_t total);

 private:
  using Clock = std::chrono::steady_clock;

  std::string label_;
  Clock::time_point next_ = Clock::now() + std::chrono::seconds(1);
};

}  // namespace llmcore::cli

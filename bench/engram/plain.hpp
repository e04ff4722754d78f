#pragma once

// The straightforward methods, for DeepSeek V4.1's shape: the peers `plain` and `floor`.

#include <array>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "llmcore/engram/layout.hpp"

namespace llmcore::bench::plain {

inline constexpr size_t columns = 24;
inline constexpr size_t ids_per_token = 2 * columns;

struct Table {
  int descriptor = -1;
  uint64_t offset = 0;
};
using Tables = std::array<Table, 2>;

/// A `%` for each column. False if a token is out of range.
bool hash(const EngramLayout& layout, std::array<int32_t, 3>& history, std::span<const int32_t> tokens,
          uint32_t* row_ids);

/// One value at a time. False if the row is invalid.
bool decode(const std::byte* row, float* values);

/// Sorts one layer's ids, and shares the distinct rows among 16 new threads.
void read_batch(Table table, std::span<const uint32_t> row_ids, float* values);

/// Four waiting threads, each of which reads 6 columns of one table and then of the other.
class Reader {
 public:
  explicit Reader(Tables tables);
  ~Reader();

  void read(const uint32_t* row_ids, float* values);

 private:
  void work(size_t worker);

  Tables tables_;
  const uint32_t* row_ids_ = nullptr;
  float* values_ = nullptr;
  std::mutex mutex_;
  std::condition_variable started_, finished_;
  uint64_t request_ = 0;
  size_t working_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

/// The floor: a pread at each offset with nothing decoded, after advice to fetch them all if `cold`.
void read_only(int descriptor, std::span<const uint64_t> offsets, bool cold);

}  // namespace llmcore::bench::plain

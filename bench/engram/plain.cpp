#include "engram/plain.hpp"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cmath>
#include <utility>

#include "base/error.hpp"
#include "io/system/os.hpp"
#include "llmcore/engram/row.hpp"

namespace llmcore::bench::plain {
namespace {

constexpr size_t reader_threads = 4;
constexpr size_t batch_threads = 16;

const std::array<float, 256> code_values = [] {
  std::array<float, 256> values{};
  for (int code = 0; code < 256; ++code) {
    const int exponent = code >> 3 & 15, fraction = code & 7;
    const float magnitude = exponent == 0 ? std::ldexp(static_cast<float>(fraction), -9)
                                          : std::ldexp(static_cast<float>(8 + fraction), exponent - 10);
    values[code] = code & 0x80 ? -magnitude : magnitude;
  }
  return values;
}();

/// A failed read leaves a NaN, for the check of the results to find.
void read_row(Table table, uint32_t id, float* values) {
  std::byte row[EngramRow::bytes];
  const auto offset = static_cast<off_t>(table.offset + uint64_t{id} * sizeof row);
  if (pread(table.descriptor, row, sizeof row, offset) != sizeof row || !decode(row, values)) values[0] = NAN;
}

}  // namespace

bool hash(const EngramLayout& layout, std::array<int32_t, 3>& history, std::span<const int32_t> tokens,
          uint32_t* row_ids) {
  for (const int32_t token : tokens) {
    if (static_cast<uint32_t>(token) >= layout.vocab_size) return false;
  }
  for (const int32_t token : tokens) {
    const int32_t recent[4] = {layout.token_map[token], history[0], history[1], history[2]};
    uint64_t window[4];
    bool dead = false;
    for (size_t back = 0; back < 4; ++back) {
      dead = dead || recent[back] < 0;
      window[back] = dead ? layout.pad_id : recent[back];
    }
    for (size_t layer = 0; layer < 2; ++layer) {
      uint64_t mix = window[0] * layout.multipliers[layer * 4];
      uint32_t first_row = 0;
      for (size_t back = 1; back < 4; ++back) {
        mix ^= window[back] * layout.multipliers[layer * 4 + back];
        for (const uint32_t modulus : layout.moduli.subspan(layer * columns + (back - 1) * 8, 8)) {
          *row_ids++ = first_row + static_cast<uint32_t>(mix % modulus);
          first_row += modulus;
        }
      }
    }
    history = {recent[0], recent[1], recent[2]};
  }
  return true;
}

bool decode(const std::byte* row, float* values) {
  for (size_t first = 0; first < EngramRow::width; first += EngramRow::group) {
    const auto scale = static_cast<uint32_t>(row[EngramRow::width + first / EngramRow::group]);
    if (scale == 255) return false;
    const float factor = scale == 0 ? 0x1p-127f : std::bit_cast<float>(scale << 23);
    for (size_t i = first; i < first + EngramRow::group; ++i) {
      const auto code = static_cast<uint8_t>(row[i]);
      const auto bits = std::bit_cast<uint32_t>(code_values[code] * factor);
      values[i] = std::bit_cast<float>((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000);
      if ((code & 0x7F) == 0x7F || !std::isfinite(values[i])) return false;
    }
  }
  return true;
}

void read_batch(Table table, std::span<const uint32_t> row_ids, float* values) {
  std::vector<std::pair<uint32_t, uint32_t>> order;
  for (uint32_t place = 0; place < row_ids.size() / ids_per_token * columns; ++place) {
    order.emplace_back(row_ids[place / columns * ids_per_token + place % columns], place);
  }
  std::sort(order.begin(), order.end());
  const auto read_part = [&](size_t first, size_t end) {
    const auto row_at = [&](size_t i) { return values + order[i].second * EngramRow::width; };
    for (size_t i = first; i < end; ++i) {
      if (i > first && order[i].first == order[i - 1].first) {
        std::copy_n(row_at(i - 1), EngramRow::width, row_at(i));
      } else {
        read_row(table, order[i].first, row_at(i));
      }
    }
  };
  std::vector<std::thread> threads;
  for (size_t part = 0; part < batch_threads; ++part) {
    threads.emplace_back(read_part, order.size() * part / batch_threads,
                         order.size() * (part + 1) / batch_threads);
  }
  for (std::thread& thread : threads) thread.join();
}

Reader::Reader(Tables tables) : tables_(tables) {
  for (size_t worker = 0; worker < reader_threads; ++worker)
    threads_.emplace_back([this, worker] { work(worker); });
}

Reader::~Reader() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  started_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Reader::read(const uint32_t* row_ids, float* values) {
  std::unique_lock lock(mutex_);
  row_ids_ = row_ids;
  values_ = values;
  working_ = reader_threads;
  ++request_;
  started_.notify_all();
  finished_.wait(lock, [this] { return working_ == 0; });
}

void Reader::work(size_t worker) {
  constexpr size_t share = columns / reader_threads;
  std::unique_lock lock(mutex_);
  for (uint64_t served = 0;; ++served) {
    started_.wait(lock, [&] { return stopping_ || request_ > served; });
    if (stopping_) return;
    lock.unlock();
    for (size_t layer = 0; layer < 2; ++layer) {
      const size_t first = layer * columns + worker * share;
      for (size_t i = first; i < first + share; ++i)
        read_row(tables_[layer], row_ids_[i], values_ + i * EngramRow::width);
    }
    lock.lock();
    if (--working_ == 0) finished_.notify_one();
  }
}

void read_only(int descriptor, std::span<const uint64_t> offsets, bool cold) {
  std::byte row[EngramRow::bytes];
  const RecordCalls calls;
  if (cold) {
    for (const uint64_t offset : offsets) calls.prefetch(descriptor, {offset, sizeof row});
  }
  for (const uint64_t offset : offsets) {
    if (pread(descriptor, row, sizeof row, static_cast<off_t>(offset)) != sizeof row)
      os::fail(errno, "cannot read a row");
  }
}

}  // namespace llmcore::bench::plain

#pragma once

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "engram/golden.hpp"
#include "engram/table_file.hpp"
#include "io/system/os.hpp"

namespace llmcore::test {

inline constexpr EngramIo every_io[] = {EngramIo::direct, EngramIo::pread, EngramIo::page_cache};

/// tiny.gguf and what is known about it.
struct TinyModel {
  std::string path = engram_fixture("tiny.gguf");
  Json json = engram_json("tiny.json");
  HashCase golden{json["case"]};
  std::vector<uint32_t> token_crcs = json["token_crc32"].integers<uint32_t>();
  std::vector<uint32_t> row_crcs[2] = {json["row_crc32"].at(0).integers<uint32_t>(),
                                       json["row_crc32"].at(1).integers<uint32_t>()};

  EngramTableSource source(size_t layer) const {
    return {path, json["table_offsets"].at(layer).integer<uint64_t>(), row_crcs[layer].size()};
  }
  std::string table_bytes(size_t layer) const {
    return contents_of(path).substr(source(layer).offset, source(layer).rows * EngramRow::bytes);
  }
  std::vector<uint32_t> crcs_of_rows(size_t layer, std::span<const uint32_t> ids) const {
    std::vector<uint32_t> crcs;
    for (const uint32_t id : ids) crcs.push_back(row_crcs[layer][id]);
    return crcs;
  }
};

/// The real system calls, with faults. Queued reads go through `read` too, and end newest first.
class FaultyCalls : public RecordCalls {
 public:
  /// May shorten the range, or give the result in place of the system.
  std::function<std::optional<int64_t>(FileRange&)> before_read = [](FileRange&) { return std::nullopt; };
  bool allow_direct = true;
  bool allow_queue = true;
  size_t alignment = 512;
  std::function<void()> on_queue_close = [] {};
  /// Behave like macOS, where reads are made one at a time.
  bool serial = false;
  /// What `read_if_cached` fails with, if not 0.
  int cache_test_error = EAGAIN;

  mutable std::atomic<bool> direct = false;
  mutable std::atomic<size_t> reads = 0;
  mutable std::atomic<size_t> most_in_flight = 0;

  int64_t read(int descriptor, FileRange range, std::byte* to) const override {
    ++reads;
    if (const auto result = before_read(range)) return *result;
    return RecordCalls::read(descriptor, range, to);
  }
  int64_t read_if_cached(int descriptor, FileRange range, std::byte* to) const override {
    return cache_test_error != 0 ? -cache_test_error : RecordCalls::read(descriptor, range, to);
  }
  bool disable_caching(int /*descriptor*/) const override { return serial; }
  bool set_direct(int /*descriptor*/, bool on) const override {
    direct = on && allow_direct && !serial;
    return direct == on;
  }
  size_t direct_alignment(int /*descriptor*/) const override { return alignment; }
  std::unique_ptr<DirectQueue> open_queue(int descriptor) const override {
    return allow_queue ? std::make_unique<Queue>(*this, descriptor) : nullptr;
  }

 private:
  class Queue : public DirectQueue {
   public:
    Queue(const FaultyCalls& calls, int descriptor) : calls_(calls), descriptor_(descriptor) {}
    ~Queue() override { calls_.on_queue_close(); }

    void add(size_t slot, FileRange range, std::byte* to) override {
      pending_.push_back([=, this] { return Completion{slot, calls_.read(descriptor_, range, to)}; });
      calls_.most_in_flight = std::max(calls_.most_in_flight.load(), pending_.size());
    }
    std::span<const Completion> exchange(size_t least) override {
      for (ended_.clear(); ended_.size() < least && !pending_.empty(); pending_.pop_back()) {
        ended_.push_back(pending_.back()());
      }
      return ended_;
    }

   private:
    const FaultyCalls& calls_;
    int descriptor_;
    std::vector<std::function<Completion()>> pending_;
    std::vector<Completion> ended_;
  };
};

/// Calls `check(calls, options)` for each of the ways in which a table can read.
template <typename Check>
void for_each_method(const Check& check) {
  for (const EngramIo io : every_io) check(std::make_shared<FaultyCalls>(), EngramTableOptions{.io = io});
  const auto calls = std::make_shared<FaultyCalls>();
  calls->serial = true;
  check(calls, EngramTableOptions{});
}

}  // namespace llmcore::test

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "base/error.hpp"
#include "base/process.hpp"
#include "llmcore/base/executor.hpp"

namespace llmcore {
namespace {

/// A place to wait for a condition on atomics. Operations follow each other faster than a sleeping thread
/// wakes, so a waiter polls for a moment before it sleeps.
class Signal {
 public:
  template <typename Condition>
  void await(const Condition& holds) {
    if (poll(holds)) return;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, holds);
    --sleepers_;
  }

  /// Call after making a condition true.
  void notify() {
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    changed_.notify_all();
  }

 private:
  template <typename Condition>
  static bool poll(const Condition& holds) {
    using Clock = std::chrono::steady_clock;
    const auto deadline = Clock::now() + std::chrono::microseconds(200);
    do {
      for (int i = 0; i < 2048; ++i) {
        if (holds()) return true;
      }
      std::this_thread::yield();
    } while (Clock::now() < deadline);
    return false;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<int> sleepers_ = 0;
};

class ThreadPool final : public Executor {
 public:
  ~ThreadPool() override {
    stopping_ = true;
    work_arrived_.notify();
    for (std::thread& worker : workers_) worker.join();
  }

  /// A forked child leaves its copy alone.
  static void destroy(ThreadPool* pool) {
    if (!pool->origin_.forked()) delete pool;
  }

  void add_worker() {
    workers_.emplace_back([this] {
      while (!stopping_) {
        work_arrived_.await([this] { return unclaimed_ > 0 || stopping_; });
        run_unclaimed();
      }
    });
  }

  std::size_t concurrency() const override { return workers_.size() + 1; }

  void run(std::size_t count, Task task) override {
    if (origin_.forked() || busy_.exchange(true)) {
      for (std::size_t i = 0; i < count; ++i) task(i);
      return;
    }
    task_ = &task;
    count_ = count;
    unfinished_ = count;
    unclaimed_ = count;
    work_arrived_.notify();
    run_unclaimed();
    work_finished_.await([this] { return unfinished_ == 0; });
    busy_ = false;
  }

 private:
  /// A claimed task keeps its call from returning, so `task_` and `count_` are read only after a claim.
  void run_unclaimed() {
    std::size_t left = unclaimed_;
    while (left > 0) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
      (*task_)(count_ - left);
      if (--unfinished_ == 0) work_finished_.notify();
      left = unclaimed_;
    }
  }

  ForkWatch origin_;
  std::vector<std::thread> workers_;
  Signal work_arrived_;
  Signal work_finished_;
  alignas(64) const Task* task_ = nullptr;
  std::size_t count_ = 0;
  std::atomic<std::size_t> unclaimed_ = 0;
  std::atomic<std::size_t> unfinished_ = 0;
  std::atomic<bool> busy_ = false;
  std::atomic<bool> stopping_ = false;
};

}  // namespace

Result<std::shared_ptr<Executor>> make_thread_pool(std::size_t threads) {
  return guarded("make_thread_pool", [&]() -> std::shared_ptr<Executor> {
    if (threads > max_pool_threads) {
      fail(ErrorCode::limit_exceeded, "expected at most {} threads, got {}", max_pool_threads, threads);
    }
    if (threads == 0) threads = std::min(usable_processors(), max_pool_threads);
    std::shared_ptr<ThreadPool> pool(new ThreadPool, ThreadPool::destroy);
    for (std::size_t i = 1; i < threads; ++i) pool->add_worker();
    return pool;
  });
}

}  // namespace llmcore

#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

namespace llmcore {

/// Lends scratch objects to concurrent calls, so that a shared object stops allocating once warm.
template <typename T>
class Pool {
  struct GiveBack {
    void operator()(T* item) const noexcept {
      const std::lock_guard lock(pool->mutex_);
      pool->idle_.emplace_back(item);
    }
    Pool* pool;
  };

 public:
  /// Must not outlive the pool.
  using Loan = std::unique_ptr<T, GiveBack>;

  /// An idle object as its last user left it, or a new one.
  Loan borrow() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) {
      idle_.reserve(++created_);  // So that giving back cannot fail.
      return Loan(new T, {this});
    }
    Loan loan(idle_.back().release(), {this});
    idle_.pop_back();
    return loan;
  }

  /// For the pool's last user.
  std::vector<std::unique_ptr<T>> take_idle() noexcept { return std::move(idle_); }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<T>> idle_;
  std::size_t created_ = 0;
};

}  // namespace llmcore

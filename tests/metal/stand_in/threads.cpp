#include "metal/stand_in/threads.hpp"

#include <algorithm>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "metal/stand_in/msl/kernel_interface.hpp"
#include "metal/stand_in/stand_in.hpp"

/// Leaves the caller's stack pointer in `*from` and goes on at `to`. `swapcontext` makes a system call each
/// time, and the tests switch many millions of times.
extern "C" void stand_in_switch(void** from, void* to);
asm(R"(
  .pushsection .text
  .globl stand_in_switch
  .type stand_in_switch, @function
stand_in_switch:
  push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
  ret
  .popsection
)");

namespace stand_in {
namespace {

constexpr std::size_t stack_words = std::size_t{1} << 14;
constexpr std::size_t saved_registers = 6;
constexpr std::size_t max_threadgroup_bytes = 32768;

enum class State { at_simd_function, at_barrier, finished };

struct Fiber {
  std::unique_ptr<void* []> stack {};
  void* stack_pointer = nullptr;
  State state = State::finished;
  unsigned offered_bits = 0;
};

/// Fibers are kept from one threadgroup to the next.
std::vector<Fiber> fibers;

struct Threadgroup {
  std::span<Fiber> threads{};
  bool backward = false;
  const std::function<void(unsigned)>* body = nullptr;
  unsigned running = 0;
  void* scheduler = nullptr;
  std::map<int, std::vector<unsigned char>> variables{};
  std::size_t variable_bytes = 0;
} group;

void yield(State state) {
  Fiber& fiber = group.threads[group.running];
  fiber.state = state;
  stand_in_switch(&fiber.stack_pointer, group.scheduler);
}

void fiber_main() {
  for (;;) {
    (*group.body)(group.running);
    yield(State::finished);
  }
}

Fiber make_fiber() {
  Fiber fiber{std::make_unique_for_overwrite<void*[]>(stack_words)};
  // The first switch pops the registers and returns into `fiber_main`, on a stack aligned as after a call.
  void** const return_address = &fiber.stack[stack_words - 2];
  std::fill(return_address - saved_registers, return_address + 2, nullptr);
  *return_address = reinterpret_cast<void*>(fiber_main);
  fiber.stack_pointer = return_address - saved_registers;
  return fiber;
}

std::size_t in_order(std::size_t i, std::size_t count) { return group.backward ? count - 1 - i : i; }

std::span<Fiber> simd_group_of(std::size_t thread) {
  const std::span<Fiber> rest = group.threads.subspan(thread - thread % simd_width);
  return rest.first(std::min<std::size_t>(simd_width, rest.size()));
}

/// Where all of `threads` have stopped.
State common_state(std::span<const Fiber> threads) {
  for (const Fiber& fiber : threads) {
    if (fiber.state != threads[0].state) reject("a barrier or a SIMD function is in divergent control flow");
  }
  return threads[0].state;
}

void run_simd_group(std::size_t first) {
  const std::span<Fiber> lanes = simd_group_of(first);
  do {
    for (std::size_t i = 0; i < lanes.size(); ++i) {
      group.running = first + in_order(i, lanes.size());
      stand_in_switch(&group.scheduler, group.threads[group.running].stack_pointer);
    }
  } while (common_state(lanes) == State::at_simd_function);
}

}  // namespace

void run_threadgroup(unsigned threads, bool backward, const std::function<void(unsigned)>& body) {
  while (fibers.size() < threads) fibers.push_back(make_fiber());
  group = {std::span(fibers).first(threads), backward, &body};
  const std::size_t simd_groups = (threads + simd_width - 1) / simd_width;
  do {
    for (std::size_t i = 0; i < simd_groups; ++i) run_simd_group(in_order(i, simd_groups) * simd_width);
  } while (common_state(group.threads) == State::at_barrier);
}

void wait_for_threadgroup() { yield(State::at_barrier); }

unsigned exchange_in_simd_group(unsigned bits, unsigned (&all)[simd_width]) {
  group.threads[group.running].offered_bits = bits;
  yield(State::at_simd_function);
  const std::span<Fiber> lanes = simd_group_of(group.running);
  std::transform(lanes.begin(), lanes.end(), all, [](const Fiber& lane) { return lane.offered_bits; });
  yield(State::at_simd_function);  // Nobody offers again until all have read.
  return lanes.size();
}

void* threadgroup_variable(int line, std::size_t bytes) {
  const auto [variable, is_new] = group.variables.try_emplace(line, bytes, 0xFF);
  if (is_new) group.variable_bytes += bytes;
  if (group.variable_bytes > max_threadgroup_bytes) reject("a kernel has too much threadgroup memory");
  return variable->second.data();
}

}  // namespace stand_in

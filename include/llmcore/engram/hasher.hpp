#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "llmcore/base/result.hpp"
#include "llmcore/engram/layout.hpp"

namespace llmcore {

/// All that the hash remembers of a sequence. A new one is the start of a sequence; to go back to an
/// earlier position, keep a copy.
struct EngramHistory {
  /// A masked position, or one before the start.
  static constexpr int32_t dead = -1;

  /// Compressed ids, newest first. A layout uses the first `max_order - 1`.
  std::array<int32_t, EngramLayout::order_limit - 1> ids{dead, dead, dead, dead, dead, dead, dead, dead,
                                                         dead, dead, dead, dead, dead, dead, dead};

  friend constexpr bool operator==(const EngramHistory&, const EngramHistory&) = default;
};

namespace detail {

/// A valid layout with its own arrays, and a kernel with the constants that it derived from them.
struct EngramPlan {
  /// Turns `windows`, [token][max_order] compressed ids, into row ids.
  using Kernel = void (*)(const EngramPlan&, const uint32_t* windows, size_t tokens, uint32_t* row_ids);

  explicit EngramPlan(const EngramLayout& source)
      : token_map(source.token_map.begin(), source.token_map.end()),
        multipliers(source.multipliers.begin(), source.multipliers.end()),
        moduli(source.moduli.begin(), source.moduli.end()),
        rows(source.rows.begin(), source.rows.end()),
        layout(source) {
    layout.token_map = token_map;
    layout.multipliers = multipliers;
    layout.moduli = moduli;
    layout.rows = rows;
  }
  EngramPlan(const EngramPlan&) = delete;
  EngramPlan& operator=(const EngramPlan&) = delete;

  std::vector<int32_t> token_map;
  std::vector<uint64_t> multipliers;
  std::vector<uint32_t> moduli;
  std::vector<uint32_t> rows;
  EngramLayout layout;
  Kernel kernel = nullptr;
};

struct ScalarEngramPlan : EngramPlan {
  explicit ScalarEngramPlan(const EngramLayout& source) : EngramPlan(source) {
    for (const uint32_t modulus : moduli) reciprocals.push_back(UINT64_MAX / modulus);
    kernel = &run;
  }

  /// The estimated quotient falls short by at most 1, because `x` is below 2^63.
  static uint32_t remainder(uint64_t x, uint64_t modulus, uint64_t reciprocal) noexcept {
    const auto quotient = static_cast<uint64_t>(static_cast<__uint128_t>(x) * reciprocal >> 64);
    const uint64_t rest = x - quotient * modulus;
    return static_cast<uint32_t>(std::min(rest, rest - modulus));
  }

  static void run(const EngramPlan& plan, const uint32_t* windows, size_t tokens,
                  uint32_t* row_ids) noexcept {
    const size_t layers = plan.layout.layers, max_order = plan.layout.max_order, heads = plan.layout.heads;
    for (size_t token = 0; token < tokens; ++token, windows += max_order) {
      const uint64_t* multipliers = plan.multipliers.data();
      const uint32_t* modulus = plan.moduli.data();
      const uint64_t* reciprocal = static_cast<const ScalarEngramPlan&>(plan).reciprocals.data();
      for (size_t layer = 0; layer < layers; ++layer, multipliers += max_order) {
        uint64_t mix = windows[0] * multipliers[0];
        uint32_t first_row = 0;
        for (size_t back = 1; back < max_order; ++back) {
          mix ^= windows[back] * multipliers[back];
          for (size_t head = 0; head < heads; ++head) {
            const uint32_t rows = *modulus++;
            *row_ids++ = first_row + remainder(mix, rows, *reciprocal++);
            first_row += rows;
          }
        }
      }
    }
  }

  std::vector<uint64_t> reciprocals;
};

}  // namespace detail

/// Turns tokens into the row ids of an Engram layout. Immutable, cheap to copy and shareable between
/// threads. Its calls do not allocate, and a refused call changes nothing.
///
/// A `mask` is empty, or has a byte per token with 0 for a dead position such as an image patch. No
/// n-gram reaches across a dead position. It still gets row ids, whose rows the engine must ignore.
class EngramHasher {
 public:
  /// Validates and copies `layout`. Hashes with the SIMD kernel of `backend`: "cpu" for the best one,
  /// or a name like "cpu:avx2".
  static Result<EngramHasher> create(const EngramLayout& layout, std::string_view backend = "cpu");

  /// As `create`, with scalar code that needs nothing from the compiled library.
  static Result<EngramHasher> create_header_only(const EngramLayout& layout) {
    if (auto checked = layout.validate(); !checked) return checked.error();
    return EngramHasher(std::make_shared<detail::ScalarEngramPlan>(layout));
  }

  /// Its arrays live as long as any copy of this hasher.
  const EngramLayout& layout() const noexcept { return plan_->layout; }

  /// Writes the ids of `tokens` as [token][layer][column] to the front of `row_ids`, and moves
  /// `history` past them. How a sequence is split into calls never changes its ids.
  /// Refuses a token (even a masked one) or history entry out of range, and spans of the wrong size.
  Result<void> hash(EngramHistory& history, std::span<const int32_t> tokens, std::span<uint32_t> row_ids,
                    std::span<const uint8_t> mask = {}) const {
    const size_t per_token = layout().ids_per_token(), max_order = layout().max_order;
    if (row_ids.size() < tokens.size() * per_token) {
      return refusal({"the length of row_ids", {}, row_ids.size(), "be at least", tokens.size() * per_token});
    }
    if (const auto fault = find_fault(history, tokens, mask, 0)) return refusal(*fault);

    int32_t recent[chunk + EngramLayout::order_limit];
    uint32_t windows[chunk * EngramLayout::order_limit];
    for (size_t first = 0; first < tokens.size(); first += chunk) {
      const size_t count = std::min(chunk, tokens.size() - first);
      // Newest first, like the history, so that the context of a token is what follows it.
      for (size_t back = 0; back + 1 < max_order; ++back) recent[count + back] = history.ids[back];
      for (size_t i = 0; i < count; ++i) {
        recent[count - 1 - i] = compressed_id(tokens, mask, first + i);
        fill_window(&recent[count - 1 - i], &windows[i * max_order]);
      }
      for (size_t back = 0; back + 1 < max_order; ++back) history.ids[back] = recent[back];
      plan_->kernel(*plan_, windows, count, &row_ids[first * per_token]);
    }
    return {};
  }

  /// Moves `history` past `tokens` without hashing them, as for the accepted part of a draft.
  Result<void> advance(EngramHistory& history, std::span<const int32_t> tokens,
                       std::span<const uint8_t> mask = {}) const {
    if (const auto fault = find_fault(history, tokens, mask, 0)) return refusal(*fault);
    history = advanced(history, tokens, mask);
    return {};
  }

  /// The history at the end of a sequence that starts with `prefix`. Looks only at its last
  /// `max_order - 1` tokens, so passing just those gives the same.
  Result<EngramHistory> history_after(std::span<const int32_t> prefix,
                                      std::span<const uint8_t> mask = {}) const {
    const size_t first = prefix.size() - std::min<size_t>(prefix.size(), layout().max_order - 1);
    if (const auto fault = find_fault({}, prefix, mask, first)) return refusal(*fault);
    return advanced({}, prefix, mask);
  }

 private:
  /// Tokens given to the kernel at a time.
  static constexpr size_t chunk = 32;

  explicit EngramHasher(std::shared_ptr<const detail::EngramPlan> plan) : plan_(std::move(plan)) {}

  static Error refusal(const detail::EngramFault& fault) {
    return {ErrorCode::invalid_argument, "Engram hash: " + fault.describe()};
  }

  std::optional<detail::EngramFault> find_fault(const EngramHistory& history, std::span<const int32_t> tokens,
                                                std::span<const uint8_t> mask, size_t first) const noexcept {
    if (!mask.empty() && mask.size() != tokens.size()) {
      return detail::EngramFault{
          "the length of mask", {}, mask.size(), "be the number of tokens,", tokens.size()};
    }
    const uint32_t compressed = layout().compressed_vocab_size, vocab_size = layout().vocab_size;
    for (size_t back = 0; back + 1 < layout().max_order; ++back) {
      const int32_t id = history.ids[back];
      if (id == EngramHistory::dead || static_cast<uint32_t>(id) < compressed) continue;
      return detail::EngramFault{"history",       back,           static_cast<uint64_t>(id),
                                 "be from -1 to", compressed - 1, true};
    }
    for (size_t i = first; i < tokens.size(); ++i) {
      if (static_cast<uint32_t>(tokens[i]) < vocab_size) continue;
      return detail::engram_id_fault("tokens", i, tokens[i], vocab_size);
    }
    return std::nullopt;
  }

  int32_t compressed_id(std::span<const int32_t> tokens, std::span<const uint8_t> mask,
                        size_t i) const noexcept {
    if (!mask.empty() && mask[i] == 0) return EngramHistory::dead;
    return layout().token_map.empty() ? tokens[i] : layout().token_map[static_cast<size_t>(tokens[i])];
  }

  /// Copies the ids that the token at `recent[0]` can see, and pads the rest.
  void fill_window(const int32_t* recent, uint32_t* window) const noexcept {
    const size_t max_order = layout().max_order;
    const int32_t pad = layout().pad_id, end_of_text = layout().end_of_text_id.value_or(EngramHistory::dead);
    bool hidden = recent[0] == EngramHistory::dead;
    window[0] = static_cast<uint32_t>(hidden ? pad : recent[0]);
    for (size_t back = 1; back < max_order; ++back) {
      hidden = hidden || recent[back] == EngramHistory::dead || recent[back] == end_of_text;
      window[back] = static_cast<uint32_t>(hidden ? pad : recent[back]);
    }
  }

  EngramHistory advanced(const EngramHistory& before, std::span<const int32_t> tokens,
                         std::span<const uint8_t> mask) const noexcept {
    EngramHistory after = before;
    const size_t count = tokens.size();
    for (size_t back = 0; back + 1 < layout().max_order; ++back) {
      after.ids[back] =
          back < count ? compressed_id(tokens, mask, count - 1 - back) : before.ids[back - count];
    }
    return after;
  }

  std::shared_ptr<const detail::EngramPlan> plan_;
};

}  // namespace llmcore

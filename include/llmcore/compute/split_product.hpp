#pragma once

#include <cstddef>
#include <span>

#include "llmcore/base/result.hpp"
#include "llmcore/compute/product.hpp"

namespace llmcore {

/// A product on the CPU, for threads that the host runs itself. The work is cut into any number of parts:
///
///     split.quantize(i, n, scratch);   // for each i below n, in any order or at once
///     // the host's barrier
///     split.multiply(i, n, scratch);   // likewise, with the same n
///     // another barrier, before the output is read or the scratch is used again
///
/// The bits are those of `CommandList::multiply`. No call that succeeds allocates, locks or waits. The object
/// is immutable, so threads may share one or each create an equal one, and it may run in several contexts
/// with a scratch for each.
class SplitProduct {
 public:
  static constexpr std::size_t max_parts = 1 << 16;

  /// As `multiply` and `multiply_gated` of a `CommandList`. Two products that read the same input quantize it
  /// once if their formats allow. Unlike there, the output may overlap the input.
  static Result<SplitProduct> create(const Product& product);
  static Result<SplitProduct> create(const Product& first, const Product& second);
  static Result<SplitProduct> create_gated(const Product& gate, const Product& product);

  /// The size of the one scratch that all parts share, at any alignment and with any contents. It is enough
  /// for fewer parts too.
  std::size_t scratch_bytes(std::size_t parts) const;

  /// Reads the input vectors and the experts' ids.
  Result<void> quantize(std::size_t part, std::size_t parts, std::span<std::byte> scratch) const;

  /// Writes the output, which is whole when every part has returned. A part that finishes early takes work
  /// from the others.
  Result<void> multiply(std::size_t part, std::size_t parts, std::span<std::byte> scratch) const;

 private:
  SplitProduct() = default;
  static Result<SplitProduct> checked(const Product& first, const Product& second, bool gated);

  Product first_;
  Product second_;
  bool gated_ = false;
};

}  // namespace llmcore

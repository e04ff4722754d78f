#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <span>
#include <vector>

#include "backend/backends_under_test.hpp"
#include "backend/reference.hpp"
#include "compute/operations.hpp"
#include "llmcore/quant/layouts.hpp"
#include "support/expect.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::test {

using Floats = std::vector<float>;
using Ids = std::vector<std::int32_t>;

inline constexpr Precision precisions[] = {Precision::exact, Precision::high, Precision::fast};

enum class Placement { prepared, in_place };
inline constexpr Placement placements[] = {Placement::prepared, Placement::in_place};

/// A failure's context, such as "q4_K 17x256 in place, fast".
std::string describe(const StoredMatrix& stored, Placement placement, Precision precision);

/// Vectors in a buffer that has an offset and gaps between them, filled with a value that must survive.
struct Spaced {
  Buffer<float> whole;
  Buffer<float> view;
  std::size_t count;
  std::size_t width;
};

/// Each test runs once for each of `backends_under_test`. The helpers throw on any error.
class OnEveryBackend : public testing::TestWithParam<BackendUnderTest> {
 public:
  OnEveryBackend();

  /// Goes on with a backend of its own that works on this executor.
  void reopen(std::shared_ptr<Executor> executor);

  bool on_cpu() const;

  Matrix matrix(const StoredMatrix& stored, Placement placement = Placement::prepared) const;

  Buffer<float> zeros(std::size_t count) const;
  Buffer<float> buffer(const Floats& values) const;
  Buffer<std::int32_t> ids(const Ids& values) const;
  Spaced spaced(const Floats& values, std::size_t width) const;

  Floats read(const Buffer<float>& buffer) const;
  Ids read(const Buffer<std::int32_t>& buffer) const;
  /// Also fails the test if anything between the vectors has changed.
  Floats read(const Spaced& vectors) const;

  void run(const compute::Operation& operation) const;
  Floats matmul(const Matrix& matrix, std::span<const float> input, Precision precision) const;

 protected:
  Backend backend_;
};

testing::AssertionResult same_bits(std::span<const float> actual, std::span<const float> expected);

}  // namespace llmcore::test

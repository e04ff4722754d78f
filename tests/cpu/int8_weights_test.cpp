// What the backend suite cannot see of row-scaled matrices: where they read, and what they own.

#include "cpu/int8_weights.hpp"

#include <gtest/gtest.h>

#include "cpu/each_isa.hpp"
#include "cpu/fenced_bytes.hpp"
#include "llmcore/backend/backend.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::test {
namespace {

class Int8Weights : public EachIsa {
 protected:
  static Backend backend() { return take(Backend::open(formatted("cpu:{}", cpu::name_of(isa())))); }
};

std::vector<float> product(const Backend& backend, const Matrix& matrix, std::size_t count,
                           Precision precision) {
  const std::vector<float> values = gaussian_values(count * matrix.columns(), 2);
  const FencedBytes input(std::as_bytes(std::span(values)), FencedBytes::Fence::after);
  std::vector<float> output(count * matrix.rows());
  take(backend.matmul(matrix, {reinterpret_cast<const float*>(input.bytes().data()), values.size()}, output,
                      precision));
  return output;
}

TEST_P(Int8Weights, BothPlacementsAgreeAndStayWithinTheirBytes) {
  const Backend cpu = backend();
  for (const std::size_t rows : {1, 19, 257}) {
    for (const std::size_t columns : {1, 67, 259}) {
      const StoredMatrix stored = random_matrix(layouts::q8_row, rows, columns, 1);
      for (const auto fence : {FencedBytes::Fence::before, FencedBytes::Fence::after}) {
        const FencedBytes fenced(stored.bytes, fence);
        const MatrixView view{stored.format, rows, columns, fenced.bytes()};
        const Matrix prepared = take(cpu.prepare(view));
        const Matrix in_place = take(cpu.in_place(view));
        for (const Precision precision : {Precision::exact, Precision::high, Precision::fast}) {
          for (const std::size_t count : {1, 3}) {
            EXPECT_EQ(product(cpu, in_place, count, precision), product(cpu, prepared, count, precision))
                << rows << "x" << columns;
          }
        }
      }
    }
  }
}

TEST_P(Int8Weights, CodesStayOneByteEach) {
  const StoredMatrix stored = random_matrix(layouts::q8_row_f32, 448, 448, 1);
  EXPECT_EQ(cpu::prepare_int8(stored.view(), isa(), nullptr)->owned_bytes(), stored.bytes.size());
  EXPECT_EQ(cpu::borrow_int8(stored.view(), isa())->owned_bytes(), 0u);
}

INSTANTIATE_TEST_SUITE_P(Isa, Int8Weights, compiled_isas(), isa_name);

}  // namespace
}  // namespace llmcore::test

#include "compute/planar.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "llmcore/quant/number.hpp"

namespace llmcore {
namespace {

/// Euclid's algorithm, which is exact on floating-point numbers too.
double common_divisor(double a, double b) {
  while (b != 0) a = std::exchange(b, std::fmod(a, b));
  return a;
}

}  // namespace

std::optional<IntegerLevels> integer_levels_of(const std::vector<float>& codebook) {
  if (codebook.empty() || !std::all_of(codebook.begin(), codebook.end(), detail::is_finite))
    return std::nullopt;
  const double lowest = *std::min_element(codebook.begin(), codebook.end());
  double unit = 0;
  for (const float value : codebook) unit = common_divisor(value - lowest, unit);
  if (unit == 0) unit = 1;
  IntegerLevels result{.unit = static_cast<float>(unit), .zero = static_cast<float>(-lowest / unit)};
  for (const float value : codebook) {
    const double level = (value - lowest) / unit;
    if (level > 255 || result.unit * (level - result.zero) != value) return std::nullopt;
    result.levels.push_back(static_cast<std::uint8_t>(level));
  }
  return result;
}

}  // namespace llmcore

#pragma once

#include <span>
#include <string>
#include <string_view>

namespace llmcore::cli {

struct ChartPoint {
  std::string label{};
  double bits_per_weight = 0;
  double kl = 0;
  double kl_error = 0;
};

/// An SVG picture of divergence, on a logarithmic scale, against size. There is at least one point.
std::string divergence_chart(std::span<const ChartPoint> points, std::string_view title,
                             std::string_view subtitle);

}  // namespace llmcore::cli

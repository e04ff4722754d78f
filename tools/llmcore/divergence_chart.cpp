#include "divergence_chart.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/text.hpp"

namespace llmcore::cli {
namespace {

constexpr double chart_width = 760, chart_height = 480;
constexpr double plot_left = 84, plot_right = 730, plot_top = 72, plot_bottom = 420;
/// Roughly, at the labels' size.
constexpr double letter_width = 7.5, line_height = 15;

std::string xml_text(std::string_view text) {
  const std::string visible = printable(text);
  std::string out;
  for (std::string_view rest = visible; !rest.empty();) {
    const char32_t c = pop_code_point(rest);
    if (c == '<' || c == '>' || c == '&') {
      out += c == '<' ? "&lt;" : c == '>' ? "&gt;" : "&amp;";
    } else {
      append_utf8(out, c == 0xFFFE || c == 0xFFFF ? U'\uFFFD' : c);  // XML forbids those two.
    }
  }
  return out;
}

std::string svg_text(double x, double y, std::string_view text, std::string_view attributes = {}) {
  return formatted("<text x=\"{:.1f}\" y=\"{:.1f}\" {}>{}</text>\n", x, y, attributes, xml_text(text));
}

std::string svg_line(double x1, double y1, double x2, double y2, std::string_view colour) {
  return formatted("<path d=\"M{:.1f} {:.1f}L{:.1f} {:.1f}\" stroke=\"{}\"/>\n", x1, y1, x2, y2, colour);
}

/// Where the points lie. A divergence of 0 lies on the lower edge.
class ChartAxes {
 public:
  explicit ChartAxes(std::span<const ChartPoint> points) {
    for (const ChartPoint& point : points) {
      least_bits_ = std::min(least_bits_, point.bits_per_weight);
      most_bits_ = std::max(most_bits_, point.bits_per_weight);
      if (point.kl > 0) least_kl_ = std::min(least_kl_, point.kl);
      most_kl_ = std::max(most_kl_, point.kl + point.kl_error);
    }
    if (most_kl_ == 0) least_kl_ = most_kl_ = 1e-6;
    const double margin = 1.25 * std::pow(most_kl_ / least_kl_, 0.06);
    least_kl_ /= margin;
    most_kl_ *= margin;
    while (10 * bits_step_ < most_bits_ - least_bits_) bits_step_ *= 2;
    least_bits_ = std::max(0.0, (std::floor(least_bits_ / bits_step_) - 1) * bits_step_);
    most_bits_ = (std::ceil(most_bits_ / bits_step_) + 1) * bits_step_;
  }

  double x(double bits) const {
    return std::lerp(plot_left, plot_right, (bits - least_bits_) / (most_bits_ - least_bits_));
  }

  double y(double kl) const {
    return std::lerp(plot_bottom, plot_top,
                     std::log(std::max(kl / least_kl_, 1.0)) / std::log(most_kl_ / least_kl_));
  }

  std::string grid() const {
    std::string svg;
    for (double bits = least_bits_; bits <= most_bits_; bits += bits_step_) {
      svg += svg_line(x(bits), plot_top, x(bits), plot_bottom, "#e4e4e4");
      svg += svg_text(x(bits), plot_bottom + 19, formatted("{:g}", bits), R"(text-anchor="middle")");
    }
    const double decades = std::log10(most_kl_ / least_kl_);
    const auto multiples = decades > 4   ? std::vector{1.0}
                           : decades > 1 ? std::vector{1.0, 2.0, 5.0}
                                         : std::vector{1.0, 1.5, 2.0, 3.0, 4.0, 5.0, 7.0};
    for (double power = std::floor(std::log10(least_kl_)); power <= std::log10(most_kl_); ++power) {
      for (const double multiple : multiples) {
        const double kl = multiple * std::pow(10, power);
        if (kl < least_kl_ || kl > most_kl_) continue;
        svg += svg_line(plot_left, y(kl), plot_right, y(kl), "#e4e4e4");
        svg += svg_text(plot_left - 8, y(kl) + 4, formatted("{:.3g}", kl), R"(text-anchor="end")");
      }
    }
    return svg + svg_line(plot_left, plot_bottom, plot_right, plot_bottom, "#777");
  }

 private:
  double least_bits_ = INFINITY, most_bits_ = 0, bits_step_ = 0.25;
  double least_kl_ = INFINITY, most_kl_ = 0;
};

/// The room that a dot or a label takes, which is a line high.
struct ChartBox {
  double left, right, y;

  bool overlaps(const ChartBox& other) const {
    return left < other.right && other.left < right && std::abs(y - other.y) < line_height;
  }
};

/// The nearest free place on either side of a dot.
ChartBox place_label(double x, double y, double width, std::span<const ChartBox> taken) {
  constexpr double gap = 9;
  for (double shift = 0; shift < plot_bottom - plot_top; shift += line_height / 2) {
    for (const double label_y : {y - shift, y + shift}) {
      for (const double left : {x + gap, x - gap - width}) {
        const ChartBox box{left, left + width, label_y};
        const bool is_inside =
            left > plot_left && box.right < chart_width && label_y > plot_top && label_y <= plot_bottom;
        if (is_inside && std::none_of(taken.begin(), taken.end(),
                                      [&](const ChartBox& other) { return box.overlaps(other); }))
          return box;
      }
    }
  }
  return {x + gap, x + gap + width, y};
}

std::string draw_points(std::span<const ChartPoint> points, const ChartAxes& axes) {
  std::vector<ChartBox> taken;
  for (const ChartPoint& point : points)
    taken.push_back({axes.x(point.bits_per_weight) - 6, axes.x(point.bits_per_weight) + 6, axes.y(point.kl)});
  std::string svg;
  for (const ChartPoint& point : points) {
    const double x = axes.x(point.bits_per_weight), y = axes.y(point.kl);
    const std::string text = point.kl > 0 ? point.label : formatted("{} (0)", point.label);
    const ChartBox label = place_label(x, y, letter_width * static_cast<double>(text.size()), taken);
    taken.push_back(label);
    const bool on_left = label.right < x;
    const double anchor = on_left ? label.right : label.left;
    if (label.y != y) svg += svg_line(x, y, anchor, label.y, "#999");
    svg += svg_line(x, axes.y(point.kl - point.kl_error), x, axes.y(point.kl + point.kl_error), "#1f66b0");
    svg += formatted("<circle cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"3.5\" fill=\"#1f66b0\"/>\n", x, y);
    svg += svg_text(anchor, label.y + 4, text, on_left ? R"(text-anchor="end")" : "");
  }
  return svg;
}

}  // namespace

std::string divergence_chart(std::span<const ChartPoint> points, std::string_view title,
                             std::string_view subtitle) {
  std::vector<ChartPoint> drawn(points.begin(), points.end());
  for (ChartPoint& point : drawn) point.kl_error = std::isfinite(point.kl_error) ? point.kl_error : 0;
  const ChartAxes axes(drawn);
  std::string svg =
      formatted(R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" )"
                R"(font-family="sans-serif" font-size="13" fill="#222">)",
                chart_width, chart_height);
  svg += "\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n";
  svg += svg_text(plot_left, 30, title, R"(font-size="16" font-weight="bold")");
  svg += svg_text(plot_left, 52, subtitle, R"(fill="#666")");
  svg += axes.grid();
  svg += svg_text((plot_left + plot_right) / 2, plot_bottom + 44, "bits a weight", R"(text-anchor="middle")");
  svg += svg_text(-(plot_top + plot_bottom) / 2, 22, "KL divergence in nats (lower is better)",
                  R"svg(text-anchor="middle" transform="rotate(-90)")svg");
  return svg + draw_points(drawn, axes) + "</svg>\n";
}

}  // namespace llmcore::cli

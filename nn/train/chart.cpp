// Axes with round ticks, a line for each curve, and a legend to the right of them.
#include <heddle/nn/data/files.h>
#include <heddle/nn/train/chart.h>
#include <heddle/nn/train/svg.h>
#include <heddle/tensor/check.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace heddle::train {
namespace {

using svg::text_at;

constexpr double kLeft = 80;
constexpr double kRight = 640;
constexpr double kTop = 50;
constexpr double kBottom = 380;
constexpr size_t kMaxMarkedPoints = 30;
// Okabe and Ito's colours, which colour-blind readers can tell apart.
constexpr std::array kColours{"#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"};

// Covers the values with ticks at multiples of 1, 2 or 5 times a power of ten.
class Axis {
 public:
  Axis(const std::vector<double>& values, double from, double to) : from_(from), to_(to) {
    const double low = values.empty() ? 0 : *std::min_element(values.begin(), values.end());
    const double high = values.empty() ? 1 : *std::max_element(values.begin(), values.end());
    double rough = high / 6 - low / 6;
    if (rough <= 1e-9 * std::abs(high) + 1e-300) rough = std::max(std::abs(high) / 10, 0.1);  // a flat curve
    const double power = std::pow(10, std::floor(std::log10(rough)));
    for (const double multiple : {10, 5, 2, 1}) {
      if (multiple * power >= rough * 0.999) step_ = multiple * power;
    }
    first_ = std::floor(low / step_);
    count_ = std::max(1, static_cast<int>(std::ceil(high / step_) - first_));
  }

  std::vector<double> ticks() const {
    std::vector<double> values;
    for (int i = 0; i <= count_; ++i) values.push_back((first_ + i) * step_);
    return values;
  }
  double place(double value) const { return std::lerp(from_, to_, (value / step_ - first_) / count_); }

 private:
  double from_, to_;
  double step_ = 1;
  double first_ = 0;  // in steps
  int count_ = 1;
};

}  // namespace

void save_chart(const std::string& path, const std::vector<Curve>& curves, const ChartOptions& options) {
  std::vector<Curve> finite = curves;
  std::vector<double> xs;
  std::vector<double> ys;
  size_t longest_name = 0;
  for (Curve& curve : finite) {
    std::erase_if(curve.points, [](const auto& p) { return !std::isfinite(p.first) || !std::isfinite(p.second); });
    for (const auto& [x, y] : curve.points) {
      xs.push_back(x);
      ys.push_back(y);
    }
    longest_name = std::max(longest_name, curve.name.size());
  }
  const Axis across(xs, kLeft, kRight);
  const Axis up(ys, kBottom, kTop);

  std::string svg;
  for (const double x : across.ticks()) {
    svg += message("<path d='M{:.1f} {}V{}' stroke='#e4e4e4'/>\n", across.place(x), kTop, kBottom);
    svg += text_at(across.place(x), kBottom + 20, "text-anchor='middle'", message("{:.10g}", x));
  }
  for (const double y : up.ticks()) {
    svg += message("<path d='M{} {:.1f}H{}' stroke='#e4e4e4'/>\n", kLeft, up.place(y), kRight);
    svg += text_at(kLeft - 8, up.place(y) + 4, "text-anchor='end'", message("{:.6g}", y));
  }
  svg += text_at((kLeft + kRight) / 2, 30, "text-anchor='middle' font-size='17'", options.title);
  svg += text_at((kLeft + kRight) / 2, kBottom + 45, "text-anchor='middle'", options.x_label);
  svg += text_at(-(kTop + kBottom) / 2, 20, "text-anchor='middle' transform='rotate(-90)'", options.y_label);

  for (size_t i = 0; i < finite.size(); ++i) {
    const char* colour = kColours[i % kColours.size()];
    std::string line;
    for (const auto& [x, y] : finite[i].points) {
      line += message("{:.1f},{:.1f} ", across.place(x), up.place(y));
      if (finite[i].points.size() > kMaxMarkedPoints) continue;
      svg += message("<circle cx='{:.1f}' cy='{:.1f}' r='3' fill='{}'/>\n", across.place(x), up.place(y), colour);
    }
    svg += message("<polyline points='{}' fill='none' stroke='{}' stroke-width='2'/>\n", line, colour);
    const double y = kTop + 10 + 20 * static_cast<double>(i);
    svg += message("<path d='M{} {}h20' stroke='{}' stroke-width='3'/>\n", kRight + 14, y, colour);
    svg += text_at(kRight + 40, y + 4, "", finite[i].name);
  }
  const double width = kRight + 60 + 8.0 * static_cast<double>(longest_name);
  const double height = std::max(440.0, 70 + 20 * static_cast<double>(curves.size()));
  data::write_file(path, svg::document(width, height, svg), "save_chart");
}

}  // namespace heddle::train

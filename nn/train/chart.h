// A line chart as an SVG file.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace heddle::train {

struct Curve {
  std::string name;
  std::vector<std::pair<double, double>> points;  // (x, y); those that are not finite are left out
};

struct ChartOptions {
  std::string title{};
  std::string x_label{};
  std::string y_label{};
};

void save_chart(const std::string& path, const std::vector<Curve>& curves, const ChartOptions& options = {});

}  // namespace heddle::train

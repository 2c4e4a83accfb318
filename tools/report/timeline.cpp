#include "tools/report/timeline.hpp"

#include <algorithm>
#include <utility>

namespace spillway::inspect {
namespace {

constexpr std::size_t kMostStretches = 600;

}  // namespace

void Timeline::advance(double seconds, const Levels& levels, const ResidencyMap& map) {
  if (stretches_.empty()) {
    first_ = seconds;
    stretches_.push_back({levels});
  }
  latest_ = std::max(latest_, seconds);
  const auto is_behind = [&] {
    return latest_ - first_ >= length_ * static_cast<double>(stretches_.size());
  };
  if (!is_behind()) return;
  now().cells = map.cells();
  while (latest_ - first_ >= length_ * kMostStretches) halve();
  while (is_behind()) stretches_.push_back({.levels = levels, .cells = now().cells});
}

void Timeline::note_levels(const Levels& levels) {
  if (levels.allocated >= now().levels.allocated) now().levels = levels;
}

void Timeline::spread(double Stretch::*figure, double amount, double seconds) {
  double room = latest_ - first_ - length_ * static_cast<double>(stretches_.size() - 1);
  auto stretch = stretches_.rbegin();
  for (; seconds > room && std::next(stretch) != stretches_.rend(); ++stretch) {
    const double part = room > 0 ? amount * room / seconds : 0;
    (*stretch).*figure += part;
    amount -= part;
    seconds -= std::exchange(room, length_);
  }
  (*stretch).*figure += amount;
}

void Timeline::halve() {
  length_ *= 2;
  std::vector<Stretch> longer;
  for (std::size_t i = 0; i < stretches_.size(); ++i) {
    Stretch& stretch = stretches_[i];
    if (i % 2 == 0) {
      longer.push_back(std::move(stretch));
      continue;
    }
    Stretch& joined = longer.back();
    if (stretch.levels.allocated >= joined.levels.allocated) joined.levels = stretch.levels;
    joined.copied_in += stretch.copied_in;
    joined.copied_out += stretch.copied_out;
    joined.stall_seconds += stretch.stall_seconds;
    joined.idle_seconds += stretch.idle_seconds;
    joined.refetch_seconds += stretch.refetch_seconds;
    joined.cells = std::move(stretch.cells);
  }
  stretches_ = std::move(longer);
}

}  // namespace spillway::inspect

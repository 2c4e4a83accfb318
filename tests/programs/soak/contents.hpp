// What a buffer should hold, as stretches that each follow from a seed.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

// Words [first, end).
struct Range {
  std::uint64_t first;
  std::uint64_t end;

  [[nodiscard]] std::uint64_t words() const { return end - first; }
  [[nodiscard]] std::uint64_t bytes() const { return words() * sizeof(std::uint32_t); }
};

struct Stretch {
  Range range;
  std::uint64_t seed;  // of its first word
};

class Contents {
 public:
  [[nodiscard]] std::vector<Stretch> within(Range wanted) const {
    std::vector<Stretch> parts;
    for (const Stretch& stretch : stretches_) {
      const Range part{std::max(stretch.range.first, wanted.first),
                       std::min(stretch.range.end, wanted.end)};
      if (part.first < part.end) {
        parts.push_back({part, stretch.seed + (part.first - stretch.range.first)});
      }
    }
    return parts;
  }

  void write(const Stretch& written) {
    std::vector<Stretch> kept = within({0, written.range.first});
    kept.push_back(written);
    for (const Stretch& after : within({written.range.end, UINT64_MAX})) kept.push_back(after);
    stretches_ = kept;
  }

 private:
  std::vector<Stretch> stretches_;
};

#include "policy/paging/use_history.hpp"

#include <algorithm>
#include <limits>

namespace spillway {
namespace {

// A visit ends once others have begun on this part of the budget, as the page could have left and
// come back meanwhile. Open visits are also kept within the rest of it.
constexpr double kVisitFractionOfBudget = 0.2;
// Allocators and threads reorder about this many steps, from one iteration to the next.
constexpr std::int64_t kSlipSteps = 8;
// Averages follow this many events, which is enough to tell a habit from chance. As many cursors
// are kept, since each has to outlast a few misses to prove itself.
constexpr std::size_t kRecentEvents = 8;
// For each page, at least. A phase of more iterations loses its start, so its end is not foreseen.
constexpr std::size_t kVisitsKept = 64;

}  // namespace

void UseHistory::added(PageId page) {
  if (pages_.contains(page)) end_visit(pages_[page]);
  pages_.reset(page);
  now_ += kLaunchSeconds;
  pages_[page].visits = {{.at = now_, .step = step_}};
  pages_[page].used_at = now_;
}

bool UseHistory::record(std::uint64_t kernel, std::span<const PageId> pages, double seconds,
                        const Residency& residency) {
  visited_.clear();
  for (const PageId id : pages) {
    auto& open = pages_[id].open;
    if (open) {
      open_.splice(open_.end(), open_, *open);
    } else {
      const Bytes bytes = residency.pages[id].bytes;
      if (spare_.empty()) spare_.emplace_back();
      open = spare_.begin();
      **open = {id, bytes};
      open_.splice(open_.end(), spare_, *open);
      open_bytes_ += bytes;
      visited_bytes_ += bytes;
      visited_.push_back(id);
    }
  }
  if (!visited_.empty()) take_step(static_cast<std::uint32_t>(kernel ^ kernel >> 32U));
  for (const PageId id : pages) {
    Page& page = pages_[id];
    ++page.visits.back().uses;
    page.used_at = page.usual_until = now_;
    if (page.open) (*page.open)->visited_before = visited_bytes_;
  }
  const auto part =
      static_cast<Bytes>(kVisitFractionOfBudget * static_cast<double>(residency.budget));
  while (!open_.empty() && (visited_bytes_ - open_.front().visited_before > part ||
                            open_bytes_ > residency.budget - part)) {
    end_visit(pages_[open_.front().page]);
  }
  now_ += std::max(seconds, kLaunchSeconds);
  return !visited_.empty();
}

void UseHistory::end_visit(Page& page) {
  if (const auto entry = std::exchange(page.open, std::nullopt)) {
    open_bytes_ -= (*entry)->bytes;
    spare_.splice(spare_.begin(), open_, *entry);
  }
}

void UseHistory::take_step(std::uint32_t kernel) {
  // The page that was away longest says most about where the program is.
  const Page* key = nullptr;
  for (const PageId id : visited_) {
    Page& page = pages_[id];
    const bool was_made_for_it = page.visits.back().uses == 0 && page.visits.back().step == step_;
    if (was_made_for_it) continue;
    if (key == nullptr || page.used_at < key->used_at) key = &page;
    // A first time could not have been foreseen.
    if (std::ranges::find(page.visits, kernel, &Visit::kernel) == page.visits.end()) continue;
    const bool is_hit = !cursors_.empty() && visit_near(page, cursors_.front().step + 1) != nullptr;
    if (!is_hit) learn_from_surprise(page);
    const double hit = is_hit ? 1 : 0;
    page.hits += hit - page.hits / kRecentEvents;
    page.judged += 1 - page.judged / kRecentEvents;
    hit_rate_ += (hit - hit_rate_) / kVisitsKept;
  }
  for (Cursor& cursor : cursors_) ++cursor.step;
  if (key != nullptr) follow(*key, kernel);
  ++step_;
  for (const PageId id : visited_) begin_visit(pages_[id], kernel);
}

void UseHistory::begin_visit(Page& page, std::uint32_t kernel) {
  std::vector<Visit>& visits = page.visits;
  const Visit* match = cursors_.empty() ? nullptr : visit_near(page, cursors_.front().step);
  page.repeated = match != nullptr ? *match : visits.back();
  // The latest visit had the best estimates of reads, and another kernel's say nothing.
  if (visits.back().kernel == kernel) {
    page.repeated.times_read = visits.back().times_read;
  } else if (page.repeated.kernel != kernel) {
    page.repeated.times_read = 0;
  }
  if (visits.back().uses == 0) visits.clear();
  if (visits.size() == 2 * kVisitsKept) visits.erase(visits.begin(), visits.begin() + kVisitsKept);
  visits.push_back({.at = now_, .step = step_, .kernel = kernel});
}

void UseHistory::follow(const Page& key, std::uint32_t kernel) {
  // A page that is visited all the time is near any cursor.
  const double evidence =
      std::log1p(static_cast<double>(step_ - key.visits.back().step) / kSlipSteps);
  const std::int64_t before = cursors_.empty() ? 0 : cursors_.front().step;
  for (Cursor& cursor : cursors_) {
    if (const Visit* match = visit_near(key, cursor.step)) {
      cursor = {match->step, cursor.misses, match->at, now_};
    } else {
      cursor.misses += evidence;
      ++cursor.unmatched_steps;
    }
  }
  // std::stable_sort would take heap memory, in nearly every launch.
  for (auto next = cursors_.begin(); next != cursors_.end(); ++next) {
    const auto place =
        std::ranges::upper_bound(cursors_.begin(), next, next->misses, {}, &Cursor::misses);
    std::rotate(place, next, std::next(next));
  }
  if (cursors_.empty() || cursors_.front().unmatched_steps != 0)
    start_cursors(key, kernel, cursors_.empty() ? 0 : cursors_.front().misses);
  // Until a kernel has come round once, there was no better place for the cursor to be.
  const bool is_familiar = std::ranges::count(key.visits, kernel, &Visit::kernel) > 1;
  if (is_familiar && std::abs(cursors_.front().step - before) > kSlipSteps) {
    jumps_ = std::min<double>(jumps_ + 1, kRecentEvents);
    usual_run_ += (now_ - std::exchange(jumped_at_, now_) - usual_run_) / jumps_;
  }
}

const UseHistory::Visit* UseHistory::visit_near(const Page& page, std::int64_t step) {
  auto nearest = std::ranges::lower_bound(page.visits, step, {}, &Visit::step);
  if (nearest == page.visits.end() ||
      (nearest != page.visits.begin() && step - nearest[-1].step < nearest->step - step)) {
    --nearest;
  }
  return std::abs(nearest->step - step) <= kSlipSteps ? &*nearest : nullptr;
}

// Of the visits by the same kernel, this phase once began with the last that followed an absence
// like this one, or else with the earliest. The latest is one iteration back. The latest by any
// kernel is for a new phase, which probably keeps the old order.
void UseHistory::start_cursors(const Page& page, std::uint32_t kernel, double misses) {
  // Older ones are about to be forgotten.
  const std::span visits = std::span(page.visits).last(std::min(page.visits.size(), kVisitsKept));
  const auto absence_before = [&](std::size_t i) {
    return i == 0 ? 0 : visits[i].step - visits[i - 1].step;
  };
  const std::int64_t long_absence =
      (step_ - visits.back().step + absence_before(visits.size() - 1)) / 2;
  const Visit* beginning = nullptr;
  const Visit* latest = nullptr;
  for (std::size_t i = 0; i < visits.size(); ++i) {
    if (visits[i].kernel != kernel) continue;
    latest = &visits[i];
    if (beginning == nullptr || absence_before(i) > long_absence) beginning = latest;
  }
  for (const Visit* visit : {beginning, latest, &visits.back()}) {
    if (visit == nullptr) continue;
    const auto same = std::ranges::find(cursors_, visit->step, &Cursor::step);
    if (same != cursors_.end() && same->misses <= misses) continue;
    if (same != cursors_.end()) cursors_.erase(same);
    cursors_.insert(std::ranges::upper_bound(cursors_, misses, {}, &Cursor::misses),
                    {visit->step, misses, visit->at, now_});
  }
  if (cursors_.size() > kRecentEvents) cursors_.resize(kRecentEvents);
}

// Between its recent visits. The present absence counts once it is the longer.
double UseHistory::mean_gap(const Page& page) const {
  const std::size_t count = std::min(page.visits.size(), kRecentEvents);
  const double first = page.visits[page.visits.size() - count].at;
  const auto gaps = static_cast<double>(count);
  return kLaunchSeconds +
         std::max((now_ - first) / gaps, (page.visits.back().at - first) / std::max(gaps - 1, 1.0));
}

// One that is overdue does not become ever more urgent.
double UseHistory::absence_in_gaps(const Page& page) const {
  const double gaps = (now_ - page.used_at + kLaunchSeconds) / mean_gap(page);
  return weight_of_absence_ < 0 ? std::min(gaps, 1.0) : gaps;
}

double UseHistory::usual_seconds(const Page& page) const {
  return mean_gap(page) * std::pow(absence_in_gaps(page), weight_of_absence_);
}

// Every plan asks this of every page, and it changes only as fast as the page's absence grows.
double UseHistory::recent_usual_seconds(const Page& page) const {
  if (now_ > page.usual_until) {
    page.usual_seconds = usual_seconds(page);
    page.usual_until = now_ + (now_ - page.used_at) / kVisitsKept;
  }
  return page.usual_seconds;
}

// A step of logistic regression: this page should have been expected before one picked at random.
void UseHistory::learn_from_surprise(const Page& page) {
  const Page& other = pages_[static_cast<PageId>(random_() % pages_.size())];
  if (other.open || other.visits.empty()) return;
  const double own_seconds = usual_seconds(page);
  const double error = own_seconds / (own_seconds + usual_seconds(other));
  const double slope = std::log(absence_in_gaps(other) / absence_in_gaps(page));
  weight_of_absence_ = std::clamp(weight_of_absence_ + error * slope / kVisitsKept, -1.0, 1.0);
}

double UseHistory::add_reads(PageId page, double times_read) {
  Page& own = pages_[page];
  own.visits.back().times_read += static_cast<float>(times_read);
  return std::max(own.visits.back().times_read, own.repeated.times_read);
}

bool UseHistory::expects_write_back(PageId page) const {
  const Page& own = pages_[page];
  const Visit& latest = own.visits.back();
  return own.repeated.written_back && !latest.written_back &&
         own.repeated.kernel == latest.kernel && (!own.open || latest.uses == own.repeated.uses);
}

UseHistory::Forecast UseHistory::forecast(PageId page) const {
  const Page& own = pages_[page];
  const std::vector<Visit>& visits = own.visits;
  const Visit& latest = visits.back();
  if (own.open && latest.uses != own.repeated.uses)
    return {idle(page), 0, idle(page), std::max(latest.times_read, own.repeated.times_read)};

  Forecast forecast{.seconds = std::numeric_limits<double>::infinity(),
                    .usual_seconds = recent_usual_seconds(own),
                    .times_read = latest.uses == 0 ? 1 : latest.times_read};
  if (cursors_.empty() || cursors_.front().unmatched_steps > kSlipSteps) return forecast;

  const Cursor& cursor = cursors_.front();
  std::size_t next = std::min(own.next, visits.size());
  while (next > 0 && visits[next - 1].at > cursor.then) --next;
  while (next < visits.size() && visits[next].at <= cursor.then) ++next;
  if (next != own.next) own.next = next;
  const bool came_early = next < visits.size() && visits[next].at == own.repeated.at &&
                          step_ - latest.step <= kSlipSteps;
  const std::size_t coming = next + (came_early ? 1 : 0);
  double ahead = now_ - cursor.then;
  // No record of so many visits proves more.
  forecast.confidence = hit_rate_ * (1 - 1.0 / kVisitsKept);
  if (coming < visits.size()) {
    const Visit& visit = visits[coming];
    ahead = forecast.seconds = std::max(visit.at - cursor.then - (now_ - cursor.again), 0.0);
    forecast.confidence = (own.hits + forecast.confidence) / (own.judged + 1);
    // A cursor in a phase of other kernels shows only the order.
    if (visit.kernel != latest.kernel && own.repeated.kernel == latest.kernel)
      forecast.times_read = visit.times_read;
  }
  // The chance that the cursor lasts until then.
  if (jumps_ != 0)
    forecast.confidence *=
        std::exp(-ahead / (std::max(usual_run_, now_ - jumped_at_) + kLaunchSeconds));
  return forecast;
}

}  // namespace spillway

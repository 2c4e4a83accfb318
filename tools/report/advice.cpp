// What to change: first what stopped the program, then whatever would save the most time.

#include <algorithm>

#include <fmt/format.h>

#include "tools/output/terminal.hpp"
#include "tools/report/report.hpp"

namespace spillway::inspect {
namespace {

constexpr Bytes kUsualHeadroom = 512 * kMiB;
constexpr double kSlowLinkRate = 8e9;

// A remedy is named if it would save this much of the lost time, and of the run.
constexpr double kLeastFractionOfLost = 0.1;
constexpr double kLeastFractionOfRun = 0.01;

using Advice = std::vector<std::string>;

struct Remedy {
  double seconds;  // the lost time whose cause it removes
  std::string text;
};
using Remedies = std::vector<Remedy>;

Bytes size_step(Bytes bytes) { return bytes < 4 * kGiB ? kMiB : kGiB / 4; }

// The size is a multiple of its size_step().
std::string as_setting(Bytes bytes) {
  if (bytes < 4 * kGiB) return fmt::format("{}M", bytes / kMiB);
  return fmt::format("{}G", static_cast<double>(bytes) / kGiB);
}

std::string where_to_find(const GpuReport& gpu) {
  const Bytes needed = gpu.peak_pages + std::min(kUsualHeadroom, gpu.total / 16);
  const Bytes others = minus_or_zero(gpu.other, gpu.unpaged);
  if (needed + others <= gpu.total)
    return fmt::format("The card has room for that: use --vram {}.",
                       as_setting(round_up(gpu.peak_pages, size_step(gpu.peak_pages))));
  if (needed <= gpu.total && others > 2 * kUsualHeadroom)
    return fmt::format(
        "Contexts and other programs hold {} of the card; spillway status shows them.",
        format_bytes(others));
  return "This card cannot give that much, so use a larger one, or a smaller batch or model.";
}

// Empty unless the program found its size by probing, and was let past the budget.
std::string on_probing(const Report& report) {
  const Refusals& refusals = report.refusals;
  const Refusal& fullest = refusals.fullest_given_up;
  const auto gpu = report.gpus.find(fullest.device);
  if (refusals.given_up == 0 || refusals.fatal || gpu == report.gpus.end()) return {};
  const Bytes budget = gpu->second.budget;
  if (budget < kMiB || fullest.allocated <= budget) return {};
  return fmt::format(
      "The program ran out of memory {} and went on with less, as a search for a batch size does. "
      "It got up to {}, so what it chose does not fit on the GPU. With --limit {} it will choose "
      "what does.",
      counted(refusals.given_up, "time"), format_bytes(fullest.allocated),
      as_setting(round_down(budget, size_step(budget))));
}

void advise_on_link(const Report& report, double seconds, Remedies& remedies) {
  for (const auto& [device, gpu] : report.gpus) {
    if (gpu.shortfall == 0) continue;
    const std::string which = report.gpus.size() > 1 ? fmt::format(" on GPU {}", device) : "";
    remedies.push_back(
        {seconds,
         fmt::format(
             "{}{} more{} would hold everything. {}",
             report.time.is_measured
                 ? "The overflow takes longer to cross the link than the kernels take to run. "
                 : "",
             format_bytes(gpu.shortfall), which, where_to_find(gpu))});
    if (gpu.link_rate > 0 && gpu.link_rate < kSlowLinkRate)
      remedies.push_back(
          {seconds,
           fmt::format("Pages came{} at only {:.1f} GB/s; spillway doctor checks the link.", which,
                       gpu.link_rate / 1e9)});
  }
}

std::string after_gpu_error(const Report& report) {
  const std::string& overlap = report.facts.overlap;
  if (report.stored_pages && overlap != "off")
    return "If the program works without Spillway, it may hide pointers to pages that were "
           "compressed or on the disk: try --overlap off.";
  if (overlap == "allocations" || overlap == "extents")
    return fmt::format(
        "--overlap {} is a promise that kernels keep to their arguments. If the program works "
        "without Spillway, use --overlap auto.",
        overlap);
  return "Look for the fault in the program first, as with compute-sanitizer. If it has none, this "
         "is a bug in Spillway.";
}

void advise_on_failures(const Report& report, Advice& advice) {
  for (const auto& [device, gpu] : report.gpus)
    if (gpu.is_unpaged)
      advice.push_back(fmt::format("GPU {} ran unpaged; spillway doctor says why.", device));
  if (!report.gpu_error.empty())
    advice.push_back(
        fmt::format("The GPU reported {}. {}", report.gpu_error, after_gpu_error(report)));
  if (const std::optional<Refusal>& refusal = report.refusals.fatal)
    advice.push_back(
        fmt::format("An allocation of {} was refused: {}.", format_bytes(refusal->bytes),
                    refusal->reason.empty() ? "raise --limit or --host if they are set, or free RAM"
                                            : refusal->reason));
  if (report.size_reached)
    advice.push_back(
        fmt::format("The program failed after it had used most of the {} that it was told the card "
                    "has. If it ran "
                    "out of memory, tell it of a larger card with --size.",
                    format_bytes(*report.size_reached)));
  if (report.was_growing && (report.refusals.given_up == 0 || report.refusals.fatal))
    advice.emplace_back(
        "Memory kept growing towards the limit. Run with --stacks, and spillway leaks shows "
        "where.");
}

void advise_on_mishaps(const Report& report, Advice& advice) {
  if (report.counted.timeouts > report.window_timeouts)
    advice.push_back(fmt::format(
        "{} gave up waiting and read from the host, behind a long kernel or one that waits for "
        "another; spillway log --event timeout shows when.",
        counted(report.counted.timeouts - report.window_timeouts, "launch")));
  if (report.counted.failed_moves > 0)
    advice.push_back(fmt::format("{} had to be undone; spillway log --event move_failed says why.",
                                 counted(report.counted.failed_moves, "move")));
}

std::string on_unknown_reach(const Report& report) {
  if (report.facts.overlap == "off")
    return fmt::format("With --overlap off, pages move only while the GPU is idle. Leave it out{}.",
                       report.stored_pages ? " unless the program disguises its pointers"
                                           : ": the default is safe for any kernel");
  if (report.unknown_code_lost_seconds <= report.unknown_reach_lost_seconds / 2)
    return "No page moves during opaque launches. Graphs and allocators with one arena cause them; "
           "turn those off if the program can.";
  const auto most = std::ranges::find(report.libraries, false, &LibraryCost::is_known);
  return fmt::format(
      "No page moves beside unknown code{}. If all of the program's kernels keep to the "
      "allocations that their arguments point into, --overlap allocations promises that and lets "
      "pages move; a kernel that does not will then fault.",
      most == report.libraries.end() ? "" : ", above all from " + most->name);
}

const char* on_policy(const Report& report) {
  const std::string& policy = report.facts.policy;
  if (policy == "first-fit")
    return "Under first-fit, what does not fit is read over the link at every use. "
           "--policy learned moves what is reused.";
  if (policy == "lru" && report.thrashing.refetched > report.counted.evicted_bytes / 2)
    return "Most of what lru evicted was needed again. On a loop, --policy learned "
           "moves less, and fetches ahead.";
  // A dead page is fetched without a copy, so fetching it in vain costs little.
  const bool were_copied = report.counted.copied_in_bytes > report.counted.prefetched_bytes / 2;
  if (policy == "learned" && were_copied && report.prefetch_accuracy().value_or(1) < 0.5)
    return "Most prefetches were evicted again unused, so the order of use is hard to "
           "predict. Try --policy lru.";
  return "Pages were not on the GPU when they were needed. To see what another policy or budget "
         "would do, run with --trace job.trace, and then spillway replay job.trace.";
}

Remedies remedies_for(const Report& report) {
  const TimeSpent& time = report.time;
  const TimeSpent::Causes causes = report.causes();
  Remedies remedies;
  // An older log has no floor, so the link may be to blame for all that the policy seems to be.
  if (on_probing(report).empty())
    advise_on_link(report, time.is_measured ? causes.link : causes.policy, remedies);
  remedies.insert(
      remedies.end(),
      {{causes.unknown_reach, on_unknown_reach(report)},
       {causes.policy, on_policy(report)},
       {causes.frames,
        "RAM is pinned once in each process. Give one process more work, instead of starting "
        "many."},
       {time.turns, "The program waited for its turn on a shared GPU. Give it a --guarantee."}});
  const double least = std::max(kLeastFractionOfLost * time.lost(), kLeastFractionOfRun * time.run);
  std::erase_if(remedies, [&](const Remedy& remedy) { return remedy.seconds <= least; });
  std::ranges::stable_sort(remedies, std::greater(), &Remedy::seconds);
  return remedies;
}

const char* with_nothing_to_change(const Report& report) {
  if (std::ranges::any_of(report.gpus, [](const auto& gpu) { return gpu.second.shortfall != 0; }))
    return report.time.is_measured
               ? "The program did not fit, but paging cost it too little to be worth a change."
               : "The program did not fit, and hardly waited. This log cannot say what reading in "
                 "place cost.";
  if (report.peak_on_host != 0 || report.counted.evictions != 0)
    return "The allocations fit in the budget; pages left only to make room for the driver, or for "
           "gaps between small allocations.";
  if (report.summary && !report.has_failed)
    return "Everything fitted on the GPU, so paging cost nothing.";
  return "No page had to move, but the program has not ended with success. If it ran out of "
         "memory, "
         "it stopped at the card's size without asking for more: raise that with --size.";
}

}  // namespace

std::vector<std::string> advice_for(const Report& report) {
  Advice advice;
  advise_on_failures(report, advice);
  if (std::string text = on_probing(report); !text.empty()) advice.push_back(std::move(text));
  for (const auto& [seconds, text] : remedies_for(report))
    advice.push_back(fmt::format("[{}] {}", format_seconds(seconds), text));
  // An older log does not time what first-fit costs.
  if (report.facts.policy == "first-fit" && report.peak_on_host > 0 && !report.time.is_measured)
    advice.emplace_back(on_policy(report));
  if (advice.empty()) advice.emplace_back(with_nothing_to_change(report));
  advise_on_mishaps(report, advice);
  return advice;
}

}  // namespace spillway::inspect

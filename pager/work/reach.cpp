#include "pager/work/reach.hpp"

#include <algorithm>
#include <array>
#include <span>

namespace spillway {
namespace {

// Calls visit(region, its pointers) once for each region that some pointers lead to.
template <typename Visit>
void for_each_pointee(const PageTable& table, std::vector<DeviceAddress>& pointers, Visit visit) {
  std::ranges::sort(pointers);
  for (auto first = pointers.begin(); first != pointers.end();) {
    auto end = std::next(first);
    if (Region* region = table.find(*first)) {
      end = std::lower_bound(end, pointers.end(), region->span.end() + kGranule);
      visit(*region, std::span<const DeviceAddress>(first, end));
    }
    first = end;
  }
}

class ReachFinder {
 public:
  ReachFinder(PageTable& table, const Work& work, Overlap overlap, InFlightWork& submitted,
              Reach& reach)
      : table_(table),
        work_(work),
        scans_(work.kernel != 0 && overlap == Overlap::allocations),
        submitted_(submitted),
        reach_(reach) {}

  void find() {
    start();
    for_each_pointee(table_, reach_.pointers,
                     [&](Region& region, std::span<const DeviceAddress> own) {
                       refer_to(region);
                       if (work_.has_operands && is_arena(region) && use_operands(region, own))
                         return;
                       const bool by_tensor = use_tensors(region, own);
                       if (!by_tensor) page_ranges_.add(region, own);
                       if (by_tensor && keeps_to_tensors()) {
                         reach_tensors(region, own);
                       } else {
                         reach_into(region);
                       }
                       if (scans_) look_behind(region);
                     });
    submitted_.arguments = submitted_.regions.size();
    if (work_.kernel != 0) add_hints();
    fit_to_budget(page_ranges_.likely, table_.residency, page_ranges_.uncut);
    for (const Span& span : work_.spans)
      work_.has_operands ? reach_operand(span) : add_copied(span);
    describe_use();
  }

 private:
  void refer_to(Region& region) {
    ++region.users;
    submitted_.regions.push_back(&region);
  }

  void start() {
    submitted_.pins.follows_addresses = work_.kernel != 0;
    reach_.needs_check = work_.unknown_reach == UnknownReach::not_scanned;
    reach_.unknown_reach = reach_.needs_check ? UnknownReach::no : work_.unknown_reach;
    reach_.unscanned.clear();
    reach_.pointers = work_.pointers;
    reach_.hints = work_.hints;
    page_ranges_.start(work_, table_.residency.expected_budget());
    if (!scans_ || table_.variables.empty()) return;
    // What a variable leads to is as good as an argument.
    Region& variables = table_.variables.holder;
    add_targets(variables, reach_.pointers);
    if (!variables.stored.seen_by(work_.kernel)) reach_.unscanned.push_back(&variables);
  }

  static void add_targets(const Region& holder, std::vector<DeviceAddress>& pointers) {
    pointers.insert(pointers.end(), holder.stored.targets.begin(), holder.stored.targets.end());
  }

  // A kernel of unknown reach will probably use what the addresses stored in its arguments lead to.
  void add_hints() {
    if (!scans_ && reach_.unknown_reach != UnknownReach::no) {
      for (const Region* region : submitted_.regions) add_targets(*region, reach_.hints);
      for (const DeviceAddress pointer : reach_.pointers)
        table_.pointer_tables.add_targets(pointer, reach_.hints, work_.kernel);
      if (work_.is_unknown_code()) add_targets(table_.variables.holder, reach_.hints);
    }
    for_each_pointee(table_, reach_.hints, [&](Region& region, std::span<const DeviceAddress> own) {
      if (std::ranges::count(std::span(submitted_.regions).first(submitted_.arguments), &region) !=
          0)
        return;
      refer_to(region);
      if (!use_tensors(region, own)) page_ranges_.add(region, own);
    });
  }

  // False if some pointer is in no operand, so that it may lead anywhere in the arena. One to an
  // operand's end is no exception: the next tensor begins there, and may be a bias.
  bool use_operands(Region& region, std::span<const DeviceAddress> pointers) {
    for (const DeviceAddress pointer : pointers) {
      if (std::ranges::none_of(work_.spans, [&](const Span& it) { return it.contains(pointer); }))
        return false;
    }
    for (const Span& operand : work_.spans) {
      if (std::ranges::any_of(pointers, [&](DeviceAddress at) { return operand.contains(at); })) {
        use_span(region, operand);
      }
    }
    return true;
  }

  // False, and does nothing, unless adapters know what each of the pointers leads to.
  bool use_tensors(Region& region, std::span<const DeviceAddress> pointers) {
    const auto is_known = [&](DeviceAddress at) { return table_.has_bounds_for(region, at); };
    if (region.pages.empty() || !std::ranges::all_of(pointers, is_known)) return false;
    for (const DeviceAddress pointer : pointers) {
      const std::optional<Span> tensor = table_.tensor_at(region, pointer);
      if (!tensor) continue;
      DeviceAddress end = 0;
      for (const Span& operand : work_.spans) {
        if (operand.contains(pointer)) end = std::max(end, operand.end());
      }
      end = end != 0 ? std::min(end, tensor->end()) : tensor->end();
      page_ranges_.add_tensor(region, {pointer, end - pointer});
    }
    return true;
  }

  // The other mode promises only allocations, and its scans read all of one.
  [[nodiscard]] bool keeps_to_tensors() const { return work_.kernel != 0 && !scans_; }

  // As with allocations, a pointer may lie up to a granule outside its tensor: at its end, or
  // before its start by a convolution's padding. Wide loads can go a little past a tensor's end.
  void reach_tensors(const Region& region, std::span<const DeviceAddress> pointers) {
    constexpr Bytes kLongestOverrun = 64 * kKiB;
    std::size_t reached = 0;
    for (const DeviceAddress pointer : pointers) {
      const Span near = table_.tensors.widened({pointer - kGranule, 2 * kGranule});
      const std::size_t first = std::max(reached, region.page_index(near.address));
      reached = std::max(first, region.pages_before(near.end() + kLongestOverrun));
      reach_pages(std::span(region.pages).subspan(first, reached - first));
    }
  }

  // Strides can carry an operand from one allocation into others.
  void reach_operand(Span operand) {
    table_.for_each_region_in(operand, [&](Region& region) {
      refer_to(region);
      reach_pages(region.pages_in(operand));
    });
  }

  [[nodiscard]] bool is_arena(const Region& region) const {
    return region.is_arena(table_.residency.expected_budget());
  }

  // Such as the pool that ggml maps piece by piece for its temporaries.
  [[nodiscard]] bool is_small(const Region& region) const {
    return region.paged_bytes <= table_.residency.expected_budget() / 4;
  }

  void reach_into(const Region& region) {
    if (keeps_to_tensors() && is_small(region)) return reach_pages(region.pages);
    if (!region.whole) {
      make_reach_unknown(UnknownReach::mapped_in_pieces);
    } else if (work_.kernel != 0 && is_arena(region)) {
      // Little else could move beside it.
      make_reach_unknown(UnknownReach::larger_than_budget);
    } else {
      reach_pages(region.pages);
    }
  }

  void reach_pages(std::span<const PageId> pages) {
    submitted_.pins.pages.insert(submitted_.pins.pages.end(), pages.begin(), pages.end());
  }

  void make_reach_unknown(UnknownReach reason) {
    if (reach_.unknown_reach == UnknownReach::no) reach_.unknown_reach = reason;
  }

  void look_behind(Region& region) {
    if (region.given_to.size() >= kMostKernelsKept) region.given_to.clear();
    if (region.given_to.insert(work_.kernel).second) submitted_.has_new_argument = true;
    const std::optional<bool> holds_pointers = region.stored.seen_by(work_.kernel);
    if (!holds_pointers) {
      reach_.unscanned.push_back(&region);
    } else if (*holds_pointers) {
      make_reach_unknown(UnknownReach::stored_pointers);
      add_targets(region, reach_.hints);
    }
  }

  void add_copied(Span span) {
    Region* region = span.bytes == 0 ? nullptr : table_.find(span.address);
    if (region == nullptr || region->pages.empty()) return;
    refer_to(*region);
    reach_pages(use_span(*region, span));
  }

  // Returns the region's pages that the span lies on.
  std::span<const PageId> use_span(Region& region, Span span) {
    if (region.pages.empty()) return {};
    const DeviceAddress last = span.address + std::min(span.bytes - 1, region.span.bytes);
    if (is_arena(region) && span.bytes >= kGranule) {
      region.ranges.note(std::array{std::max(span.address, region.span.address),
                                    std::min(last + 1, region.span.end())});
    }
    const PageRange page_range{&region, region.page_index(span.address),
                               region.page_index(last) + 1};
    if (page_range.bytes(table_.residency) <= table_.residency.expected_budget() / 2) {
      page_ranges_.likely.push_back(page_range);
    }
    return page_range.pages();
  }

  void describe_use() {
    Use& use = reach_.use;
    use.extents.clear();
    use.pages.clear();
    use = {.kernel = work_.kernel,
           .shape = work_.shape,
           .traffic = work_.traffic,
           .unknown_reach = reach_.unknown_reach != UnknownReach::no,
           .extents = std::move(use.extents),
           .pages = std::move(use.pages)};
    for (const PageRange& page_range : page_ranges_.likely) {
      const std::span<const PageId> pages = page_range.pages();
      if (pages.empty()) continue;
      use.extents.push_back({page_range.region->starts[page_range.first],
                             page_range.bytes(table_.residency),
                             static_cast<std::uint32_t>(pages.size()), page_range.last_pointer});
      use.pages.insert(use.pages.end(), pages.begin(), pages.end());
    }
  }

  PageTable& table_;
  const Work& work_;
  const bool scans_;  // every kernel is trusted for as long as scans find no address behind it
  InFlightWork& submitted_;
  Reach& reach_;
  PageRangeFinder& page_ranges_ = reach_.page_ranges;
};

// What a table leads to changes whenever the kernel that fills it runs.
void note_filled_tables(const Work& work, std::span<Region* const> arguments, PageTable& table) {
  for (const Region* holder : arguments) {
    if (!holder->stored.is_filled_by_kernels) continue;
    const auto is_in_holder = [&](DeviceAddress at) { return holder->span.contains(at); };
    std::vector<DeviceAddress> targets = work.pointers;
    std::erase_if(targets, is_in_holder);
    for (const DeviceAddress pointer : work.pointers) {
      if (is_in_holder(pointer))
        table.pointer_tables.set({pointer, sizeof pointer}, targets, work.kernel);
    }
  }
}

}  // namespace

void find_reach(PageTable& table, const Work& work, Overlap overlap, InFlightWork& submitted,
                Reach& reach) {
  ReachFinder(table, work, overlap, submitted, reach).find();
}

void note_possible_stores(const Work& work, const InFlightWork& submitted, PageTable& table) {
  const std::span arguments = std::span(submitted.regions).first(submitted.arguments);
  if (work.function && work.function->stores_arguments) note_filled_tables(work, arguments, table);
  // A kernel that is given a region for the first time may store its address in any other that it
  // was given, or in a variable.
  if (!submitted.has_new_argument) return;
  const StreamKey stream(work.context, work.stream);
  table.variables.holder.stored.may_be_written(stream);
  if (arguments.size() < 2) return;
  for (Region* region : arguments) region->stored.may_be_written(stream);
}

}  // namespace spillway

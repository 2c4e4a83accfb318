#include "pager/state/page_mapper.hpp"

#include <algorithm>

#include "pager/state/device_state.hpp"

namespace spillway {

std::vector<Page*> PageMapper::pages_of(std::span<const PageId> ids) {
  std::vector<Page*> pages;
  pages.reserve(ids.size());
  for (const PageId id : ids) pages.push_back(&state_.table[id]);
  return pages;
}

CUresult PageMapper::with_pages(Lock& lock, std::span<const PageId> pages,
                                const std::function<CUresult()>& action) {
  for (const PageId id : pages) state_.residency.pages[id].moving = true;
  ++owners_;
  CUresult result = CUDA_SUCCESS;
  try {
    const Unlocked unlocked(lock);
    result = action();
  } catch (const std::bad_alloc&) {
    result = CUDA_ERROR_OUT_OF_MEMORY;
  }
  --owners_;
  for (const PageId id : pages) state_.residency.pages[id].moving = false;
  state_.changed.notify_all();
  return result;
}

bool PageMapper::map_to_scratch(Lock& lock, PageId id) {
  Page& page = state_.table[id];
  const std::shared_ptr<const GpuTools> tools = state_.tools;
  const CUresult result = with_pages(lock, {&id, 1}, [&] {
    SPILLWAY_TRY(state_.scratch.map(state_.space, page));
    const bool poisons = state_.services.settings.poison && tools;
    return poisons ? tools->fill_with_nans({page.address(), page.bytes}) : CUDA_SUCCESS;
  });
  const bool is_usable = result == CUDA_SUCCESS && state_.residency.pages[id].is_dropped();
  state_.table.set_usable(id, is_usable);
  return is_usable;
}

bool PageMapper::begin_showing_scratch(Lock& lock, std::span<const PageId> pages) {
  if (pages.empty()) return false;
  const std::vector<Page*> shown = pages_of(pages);
  for (const PageId id : pages) state_.table.set_usable(id, false);
  const CUresult result = with_pages(lock, pages, [&] {
    for (Page* page : shown) SPILLWAY_TRY(state_.scratch.map(state_.space, *page));
    return CUDA_SUCCESS;
  });
  for (const PageId id : pages) state_.residency.pages[id].moving = true;
  ++owners_;
  if (result != CUDA_SUCCESS) end_showing_scratch(lock, pages);
  return result == CUDA_SUCCESS;
}

void PageMapper::end_showing_scratch(Lock& lock, std::span<const PageId> pages) {
  const std::vector<Page*> shown = pages_of(pages);
  --owners_;
  with_pages(lock, pages, [&] {
    for (Page* page : shown) page->unmap(state_.space);  // if this fails, map() tries again
    return CUDA_SUCCESS;
  });
}

bool PageMapper::drop(Lock& lock, PageId id) {
  Page& page = state_.table[id];
  state_.table.set_usable(id, false);
  const CUresult result = with_pages(lock, {&id, 1}, [&] {
    SPILLWAY_TRY(page.unmap(state_.space));
    page.fingerprints.clear();
    page.stored_page.reset();
    state_.frames.keep_spare(page.host);
    return CUDA_SUCCESS;
  });
  state_.table.set_usable(id, page.mapped);
  if (result != CUDA_SUCCESS) return false;
  state_.residency.pages[id].stored = Stored::empty;
  state_.residency.pages[id].blank = true;
  state_.lower_tier->settle(id, {});
  return true;
}

// Its bytes have been counted on the host all along, so only other processes can have taken the
// RAM.
CUresult PageMapper::give_host_frame(Lock& lock, PageId id) {
  Page& page = state_.table[id];
  const std::shared_ptr<const GpuTools> tools = state_.tools;
  const CUresult result = with_pages(lock, {&id, 1}, [&] {
    SPILLWAY_TRY(state_.host_copies.obtain_frame(page.bytes, page.host));
    return tools ? poison(*tools, page.host) : CUDA_SUCCESS;
  });
  if (page.host) state_.residency.pages[id].stored = Stored::no;
  return result == CUDA_ERROR_OUT_OF_MEMORY ? kNoRoomForReach : result;
}

CUresult PageMapper::poison(const GpuTools& tools, Frame& frame) const {
  if (!state_.services.settings.poison) return CUDA_SUCCESS;
  SPILLWAY_TRY(state_.frames.ensure_alias(frame));
  return tools.fill_with_nans({frame.alias, frame.bytes});
}

CUresult PageMapper::map_in_place(Lock& lock, PageId id) {
  if (state_.residency.pages[id].is_dropped() && map_to_scratch(lock, id)) return CUDA_SUCCESS;
  if (state_.residency.pages[id].is_stored()) {
    if (state_.lower_tier->is_on()) return state_.lower_tier->restore(lock, id);
    SPILLWAY_TRY(give_host_frame(lock, id));
  }
  Page& page = state_.table[id];
  const bool resident = state_.residency.pages[id].tier == Tier::device;
  if (!resident) last_host_mapping_ = Clock::now();
  const CUresult result = with_pages(
      lock, {&id, 1}, [&] { return page.map(state_.space, resident ? page.device : page.host); });
  if (result == CUDA_SUCCESS) {
    if (!resident) page.fingerprints.clear();
    state_.residency.pages[id].blank = false;
    state_.table.set_usable(id, true);
  }
  return result;
}

CUresult PageMapper::make_usable(Lock& lock, std::span<const PageId> pages) {
  if (state_.table.unusable().empty()) return CUDA_SUCCESS;
  for (const PageId id : pages) {
    state_.changed.wait(lock, [&] {
      return !state_.table.unusable().contains(id) || !state_.residency.pages[id].moving;
    });
    if (state_.table.unusable().contains(id)) SPILLWAY_TRY(map_in_place(lock, id));
  }
  return CUDA_SUCCESS;
}

CUresult PageMapper::make_all_usable(Lock& lock, bool (*only)(const PageState&)) {
  return make_all_usable(lock, state_.table.unusable(), only);
}

CUresult PageMapper::make_stored_addresses_usable(Lock& lock) {
  return make_all_usable(lock, state_.table.unusable_with_stored_address(), nullptr);
}

CUresult PageMapper::make_all_usable(Lock& lock, const std::set<PageId>& unusable,
                                     bool (*only)(const PageState&)) {
  const auto wanted = [&](PageId id) {
    return only == nullptr || only(state_.residency.pages[id]);
  };
  const auto ready = [&](PageId id) { return wanted(id) && !state_.residency.pages[id].moving; };

  while (std::ranges::any_of(unusable, wanted)) {
    if (const auto page = std::ranges::find_if(unusable, ready); page != unusable.end()) {
      SPILLWAY_TRY(map_in_place(lock, *page));
    } else {
      state_.changed.wait(lock);
    }
  }
  return CUDA_SUCCESS;
}

void PageMapper::await_rest(Lock& lock, std::span<const PageId> pages) {
  state_.changed.wait(lock, [&] {
    return std::ranges::none_of(pages,
                                [&](PageId id) { return state_.residency.pages[id].moving; });
  });
}

void PageMapper::end_early_copy() {
  if (--early_copies_ == 0) state_.changed.notify_all();
}

void PageMapper::await_early_copies(Lock& lock) {
  state_.changed.wait(lock, [&] { return early_copies_ == 0; });
}

void PageMapper::destroy_deferred(Lock& lock) {
  for (PageTable::Remains& remains : state_.table.collect()) {
    const bool reuse_frames = state_.mode.is_observing();
    Bytes device_bytes = 0;
    Bytes host_bytes = 0;
    {
      const Unlocked unlocked(lock);
      bool all_unmapped = true;
      for (Page& page : remains.pages) {
        (page.device ? device_bytes : host_bytes) += page.bytes;
        page.stored_page.reset();
        const bool unmapped = page.unmap_for_good(state_.space);
        all_unmapped = all_unmapped && unmapped;
        for (Frame* frame : {&page.device, &page.host}) {
          if (reuse_frames && unmapped) state_.frames.keep_spare(*frame);
          state_.frames.destroy(*frame);
        }
      }
      if (all_unmapped && remains.span.bytes != 0) state_.space.return_from_program(remains.span);
    }
    state_.residency.refund(Tier::device, device_bytes);
    state_.residency.refund(Tier::host, host_bytes);
  }
}

}  // namespace spillway

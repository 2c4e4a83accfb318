#include "pager/alloc/handles.hpp"

#include <algorithm>

#include "support/base/message.hpp"

namespace spillway {
namespace {

CUresult copy_pages(DeviceState& state, const GpuTools& tools, std::span<Page* const> pages,
                    Frame& to) {
  const DriverScope scope(state.driver, tools.context);
  SPILLWAY_TRY(state.frames.ensure_alias(to));
  std::vector<kernels::CopySpan> spans;
  DeviceAddress next = to.alias;
  for (Page* page : pages) {
    Frame& from = page->device ? page->device : page->host;
    SPILLWAY_TRY(page->unmap(state.space));
    if (!from) {
      Transfer transfer{tools};
      if (page->stored_page) SPILLWAY_TRY(state.lower_tier->load(*page, next, transfer));
      next += page->bytes;
      continue;
    }
    SPILLWAY_TRY(state.frames.ensure_alias(from));
    spans.push_back({next, from.alias, page->bytes});
    next += page->bytes;
  }
  const CUresult result = tools.copy_by_engine(tools.inbound, spans);
  SPILLWAY_TRY(state.driver.finish_stream(tools.inbound));
  return result;
}

}  // namespace

CUresult Handles::create(Bytes bytes, const CUmemAllocationProp& properties, HandleId& id) {
  if (!state_.frames.can_stand_for(properties)) {
    // Programs find out what the driver supports by trying.
    HandleId trial = 0;
    const CUresult result = state_.driver.mem_create(&trial, kGranule, &properties, 0);
    if (result == CUDA_SUCCESS) state_.driver.release_for_good(trial);
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_OUT_OF_MEMORY) return result;
  }
  const auto handle = std::make_shared<Handle>(Handle{bytes, properties});
  const Lock guard = placer_.exclude();
  SPILLWAY_TRY(placer_.check_limit(bytes));
  SPILLWAY_TRY(placer_.make_pages(0, bytes, [&](std::span<const PageId> pages) {
    handle->pages.assign(pages.begin(), pages.end());
  }));
  id = handle->id();
  handle->serial = placer_.note_allocation({id, bytes}, {"kind", "handle"});
  state_.recorder.write(trace::Kind::create, {handle->serial, bytes});
  const std::lock_guard lock(list_mutex_);
  handles_.emplace(id, handle);
  return CUDA_SUCCESS;
}

std::shared_ptr<Handle> Handles::find(HandleId id) const {
  const std::lock_guard lock(list_mutex_);
  const auto found = handles_.find(id);
  return found == handles_.end() ? nullptr : found->second;
}

CUresult Handles::retain(HandleId id) {
  const Lock guard = placer_.exclude();
  const auto handle = find(id);
  if (!handle) return CUDA_ERROR_INVALID_VALUE;
  ++handle->references;
  return CUDA_SUCCESS;
}

CUresult Handles::release(HandleId id) {
  const Lock guard = placer_.exclude();
  const auto handle = find(id);
  if (!handle || handle->references == 0) return CUDA_ERROR_INVALID_VALUE;
  --handle->references;
  destroy_if_unused(*handle);
  return CUDA_SUCCESS;
}

void Handles::destroy_if_unused(Handle& handle) {
  if (handle.references != 0 || !handle.mappings.empty()) return;
  placer_.note_free({handle.id(), handle.bytes}, {"kind", "handle"});
  state_.recorder.write(trace::Kind::release, {handle.serial});
  {
    Lock lock(state_.mutex);
    state_.table.defer_free(handle.pages);
    scheduler_.await_briefly(lock, [&] { return !state_.table.has_deferred(); });
  }
  const std::lock_guard lock(list_mutex_);
  handles_.erase(handle.id());
}

CUresult Handles::lend(HandleId id, HandleId& real) {
  const Lock guard = placer_.exclude();
  const auto handle = find(id);
  if (!handle) return CUDA_ERROR_INVALID_VALUE;
  Lock lock(state_.mutex);
  state_.tensors.keep(handle->pages);
  if (!handle->lent && handle->pages.size() == 1 &&
      state_.frames.can_stand_for(handle->properties)) {
    SPILLWAY_TRY(gate_.hold_in_place(lock, handle->pages));
    handle->lent = state_.residency.pages[handle->pages.front()].tier == Tier::device;
    if (!handle->lent) gate_.let_go(handle->pages);
  }
  if (!handle->lent) SPILLWAY_TRY(merge(lock, *handle));
  real = state_.table[handle->pages.front()].device.handle;
  return CUDA_SUCCESS;
}

// Replaces the handle's pages with one, on a frame such as the program asked for.
CUresult Handles::merge(Lock& lock, Handle& handle) {
  PageTable& table = state_.table;
  if (std::ranges::any_of(handle.pages, [&](PageId id) { return table[id].holds != 0; })) {
    print_line("a handle that is registered for RDMA cannot be shared afterwards; share it first");
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  Page merged{.bytes = handle.bytes, .addresses = handle.mappings, .holds = 1};
  state_.residency.charge(Tier::device, handle.bytes);
  const auto held = state_.mode.hold_call();
  gate_.waits().await_room(lock);
  const CUresult result = move_into(lock, handle, merged);
  if (result != CUDA_SUCCESS) {
    state_.frames.destroy(merged.device);
    state_.residency.refund(Tier::device, handle.bytes);
    state_.mapper.make_usable(lock, handle.pages);
    return result;
  }

  const PageId id = table.add_page(std::move(merged));
  state_.policy->added(id);
  state_.residency.pages[id].fixed = handle.lent = true;
  for (const DeviceAddress address : handle.mappings) {
    Region& region = *table.find(address);
    table.detach(region, {address, handle.bytes});
    table.attach(region, address, {&id, 1});
  }
  for (const PageId old : handle.pages) table[old].addresses.clear();
  table.defer_free(handle.pages);
  handle.pages = {id};
  state_.mapper.destroy_deferred(lock);
  return CUDA_SUCCESS;
}

CUresult Handles::move_into(Lock& lock, const Handle& handle, Page& merged) {
  {
    const Unlocked unlocked(lock);
    SPILLWAY_TRY(state_.frames.make_to_order(handle.properties, handle.bytes, merged.device));
  }
  if (handle.mappings.empty()) {
    state_.mapper.await_rest(lock, handle.pages);
  } else if (!gate_.waits().await_idle(lock, handle.pages)) {
    print_line(
        "a handle cannot be shared while work that may reach it keeps running; share it "
        "before it is mapped");
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  const std::shared_ptr<const GpuTools> tools = state_.tools;
  if (!tools) return CUDA_ERROR_INVALID_CONTEXT;

  const std::vector<Page*> pages = state_.mapper.pages_of(handle.pages);
  for (const PageId id : handle.pages) state_.table.set_usable(id, false);
  const CUresult result = state_.mapper.with_pages(lock, handle.pages, [&] {
    SPILLWAY_TRY(copy_pages(state_, *tools, pages, merged.device));
    return merged.map(state_.space, merged.device);
  });
  for (const PageId id : handle.pages) state_.table.set_usable(id, state_.table[id].mapped);
  return result;
}

}  // namespace spillway

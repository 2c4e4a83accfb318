// The pagers of all devices, and what concerns more than one of them. Thread-safe.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "pager/memory/foreign_memory.hpp"
#include "pager/process/ipc_exports.hpp"
#include "pager/process/ipc_imports.hpp"
#include "pager/process/monitor.hpp"
#include "pager/process/pager.hpp"
#include "pager/process/sharing_thread.hpp"
#include "pager/work/graph_uses.hpp"
#include "pager/work/kernel_arguments.hpp"
#include "pager/work/texture_objects.hpp"

namespace spillway {

class Process {
 public:
  Process(const Driver& functions, const Settings& settings);

  Services services;
  const Driver& driver = services.driver;
  LoadedCode code{driver, services.origins};
  KernelArguments kernel_arguments{driver, services.log, code};
  TextureObjects textures;
  GraphUses graphs;
  ForeignMemory foreign;
  IpcExports exports{driver};
  IpcImports imports{driver, foreign};

  [[nodiscard]] const std::vector<std::unique_ptr<Pager>>& pagers() const { return pagers_; }
  // Each is null if there is none, or if the device runs unpaged.
  [[nodiscard]] Pager* pager_for(CUdevice device) const;
  [[nodiscard]] Pager* current_pager() const { return pager_for(device_of(driver, nullptr)); }
  [[nodiscard]] Pager* owner_of(DeviceAddress address) const;
  [[nodiscard]] Pager* owner_of(CUmemoryPool pool) const;
  [[nodiscard]] Pager* owner_of_handle(HandleId handle) const;
  [[nodiscard]] std::shared_ptr<const Handle> find_handle(HandleId handle) const;
  // If the handle is ours, replaces it with the driver's; see Handles::lend.
  CUresult lend(HandleId& handle) const;

  // Lets every context of a device, now or later, reach the owner's pages.
  CUresult open(Pager& owner, CUdevice peer) const;
  // The same for each device that is granted anything, unless the driver would refuse.
  CUresult open(Pager& owner, std::span<const CUmemAccessDesc> grants) const;
  void context_created(CUcontext context) const;
  // Of the current context.
  void add_variable(const Variable& variable);
  void add_unpaged(std::uint64_t key, const UnpagedAccount::Entry& entry);

  // Also if the driver refuses to say, as it will then refuse the call.
  [[nodiscard]] bool is_capturing(CUstream stream) const;

  // Appends the paged addresses that start at multiples of `step` in `bytes`. The step is 1 or 8.
  void find_pointers(std::span<const std::byte> bytes, std::size_t step,
                     std::vector<DeviceAddress>& pointers) const;

  // Runs a driver call that may end a context, and says which one it ended, if any.
  CUresult end_context(const std::function<CUresult(CUcontext& ended)>& call);

  // Runs a driver call that takes device memory, evicting and retrying while it finds too little.
  CUresult with_room(Bytes expected, auto call) const {
    const CUresult result = call();
    return result == CUDA_ERROR_OUT_OF_MEMORY ? evict_and_retry(current_pager(), expected, call)
                                              : result;
  }
  // The same, where the device need not be the current one.
  CUresult with_room_on(CUdevice device, auto call) const {
    const CUresult result = call();
    return result == CUDA_ERROR_OUT_OF_MEMORY ? evict_and_retry(pager_for(device), 0, call)
                                              : result;
  }

  bool freeze() const;  // see Pager
  void shut_down(int exit_status);

 private:
  Pager* first_pager(auto is_wanted) const;
  CUresult evict_and_retry(Pager* pager, Bytes expected,
                           const std::function<CUresult()>& call) const;

  std::vector<std::unique_ptr<Pager>> pagers_;
  Monitor monitor_{services, pagers_};
  SharingThread sharing_thread_{services, pagers_};
  Mutex mutex_{LockRank::process};
  std::atomic<bool> exiting_ = false;
};

}  // namespace spillway

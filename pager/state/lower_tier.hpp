// What lies below plain host memory. A page that is *stored* there counts as a page on the host,
// but has no frame, and so no mapping.
//
// This class is also the default, which stores nothing. CompressedAndDisk overrides it.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "pager/state/usage.hpp"
#include "pager/work/in_flight.hpp"

namespace spillway {

// No driver returns this. The program gets out-of-memory, without the retries that are for the
// driver's own.
inline constexpr auto kNoRoomForReach = static_cast<CUresult>(CUDA_ERROR_UNKNOWN + 1);

struct TransferResult {
  Bytes copied = 0;  // over the link
  Bytes read = 0;    // from the disk
  Bytes written = 0;
  Bytes compressed = 0;
  Bytes compressed_to = 0;
  int disk_error = 0;  // an errno value
  bool damaged = false;
};

enum class StorageWish : std::uint8_t {
  plain,       // on a frame of its own, if RAM has room
  compressed,  // if that pays, and else the same
  smaller,     // than the host frame that it is on
};

// What a thread needs to carry one page into the tier or out of it.
struct Transfer {
  const GpuTools& tools;
  std::function<CUresult(CUevent)> wait;  // if empty, it polls for as long as it takes
  TransferResult result;
};

class LowerTier {
 public:
  virtual ~LowerTier() = default;

  // Whether any page can be stored.
  [[nodiscard]] virtual bool is_on() const { return false; }
  // The tools' context must be current.
  virtual CUresult equip(GpuTools& /*tools*/) { return CUDA_SUCCESS; }

  // These are for the owner of a moving page, without the state's lock.

  // For an unmapped page that leaves its device frame; see PageStore::store.
  virtual CUresult store(Page& /*page*/, const std::vector<kernels::Fingerprint>& /*fingerprints*/,
                         StorageWish /*wish*/, Transfer& /*transfer*/) {
    return CUDA_SUCCESS;
  }
  // Copies out the contents of a stored page.
  virtual CUresult load(const Page& /*page*/, DeviceAddress /*to*/, Transfer& /*transfer*/) {
    return CUDA_SUCCESS;
  }
  // Gives up the compressed copy of some page that has another home: of this size, or of any if
  // that is zero. Empty if there is none.
  virtual Frame take_packed_copy(Bytes /*bytes*/) { return {}; }
  // Why promise() failed, if that was up to the disk. Empty otherwise.
  virtual std::string take_refusal() { return {}; }

  // The rest need the lock, and those that are given it may let go of it.

  [[nodiscard]] virtual StorageWish wish_for(PageId /*id*/) const { return StorageWish::plain; }
  // After a move has ended, or failed.
  virtual void settle(PageId /*id*/, const TransferResult& /*result*/) {}
  virtual void drop_copies() {}
  // By a page's size, the frame that the last such page took, where it was compressed.
  [[nodiscard]] virtual std::map<Bytes, Bytes> packed_sizes() const { return {}; }
  // Also brings Residency::lower_tier_room up to date.
  virtual StoredTotals recount() { return {}; }
  // How far allocations may exceed RAM, and how much they may take of RAM and this tier together.
  [[nodiscard]] virtual Bytes promisable() const { return 0; }
  [[nodiscard]] virtual Bytes capacity() const { return 0; }
  // True if RAM cannot hold so many more bytes of pages, and this tier will. Of those, `refused`
  // have already failed to get frames.
  virtual bool promise(Lock& /*lock*/, Bytes /*bytes*/, Bytes /*refused*/) { return false; }
  // Compresses pages on the host, where that lets an idle process get down to its budget.
  virtual void make_way_for_evictions(Lock& /*lock*/) {}

  // Makes a stored page usable. The caller keeps it from being stored again.
  virtual CUresult restore(Lock& /*lock*/, PageId /*id*/) { return CUDA_SUCCESS; }
  // Whether all pages could be mapped at one time. If not, the user is told the cause of the need.
  virtual bool everything_fits(const char* /*cause*/) { return true; }

  // For the gate; see LaunchRestorer.

  // Repeats an attempt that finds no room, for as long as other processes may yet make some.
  virtual CUresult with_room(Lock& /*lock*/, const std::function<CUresult()>& attempt) {
    return attempt();
  }
  virtual void add_to_demand(const Work& /*work*/, const Use& /*use*/,
                             std::vector<PageId>& /*demand*/) const {}
  virtual CUresult restore_reached(Lock& /*lock*/, const Work& /*work*/,
                                   InFlightWork& /*submitted*/, UnknownReach /*reason*/) {
    return CUDA_SUCCESS;
  }
  virtual CUresult narrow(Lock& /*lock*/, const Work& /*work*/, InFlightWork& /*submitted*/,
                          UnknownReach /*reason*/, bool& /*narrowed*/) {
    return CUDA_SUCCESS;
  }
};

}  // namespace spillway

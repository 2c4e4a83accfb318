// What parking needs beside the GpuTools, with which it begins and ends. Thread-safe once loaded.
#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>

#include "kernels/codec_abi.hpp"
#include "pager/disk_store.hpp"
#include "pager/gpu_tools.hpp"
#include "support/io_queue.hpp"
#include "support/lz4.hpp"

namespace spillway {

// A few things that threads take turns with.
template <typename Item>
class Shelf {
 public:
  struct Return {
    Shelf* shelf;
    void operator()(Item* item) const {
      const std::lock_guard lock(shelf->mutex_);
      shelf->idle_.push_back(item);
      shelf->returned_.notify_one();
    }
  };
  using Loan = std::unique_ptr<Item, Return>;

  template <typename... Arguments>
  Item& add(Arguments&... arguments) {
    return *idle_.emplace_back(&items_.emplace_back(arguments...));
  }

  Loan borrow() {
    std::unique_lock lock(mutex_);
    returned_.wait(lock, [&] { return !idle_.empty(); });
    Item* item = idle_.back();
    idle_.pop_back();
    return {item, Return{this}};
  }

 private:
  std::deque<Item> items_;
  std::mutex mutex_;
  std::condition_variable returned_;
  std::vector<Item*> idle_;
};

struct ParkingTools {
  // For one page at a time.
  struct Desk {
    GpuTools::Bench bench;
    kernels::Tile* tiles = nullptr;  // pinned
  };

  // Where a page's pieces wait between the disk and the link. Frames themselves are out of the
  // CPU's reach, and may be unfit for direct I/O.
  struct Dock {
    explicit Dock(ScratchFile& file) : queue(file) {}

    IoQueue queue;
    Lz4 lz4;
    std::array<std::byte*, IoQueue::kLanes> buffers{};  // pinned, a slot each
  };
  static constexpr std::size_t kDocks = kFetchers;

  static Bytes dock_bytes(const DiskStore& disk) {
    return kDocks * IoQueue::kLanes * disk.slot_bytes();
  }

  CUresult load(GpuTools& tools, Bytes page_bytes, bool compresses, DiskStore& disk);

  CUfunction measure_kernel = nullptr;
  CUfunction pack_kernel = nullptr;
  CUfunction expand_kernel = nullptr;
  Shelf<Desk> desks;
  Shelf<Dock> docks;
  bool has_ring = false;
};

}  // namespace spillway

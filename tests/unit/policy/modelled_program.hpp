// A program of buffers and launches, on the machine that `spillway replay` uses.
#pragma once

#include <algorithm>
#include <deque>

#include "tools/replay/model_machine.hpp"

namespace spillway::test {

class ModelledProgram {
 public:
  static constexpr double kLinkRate = 50e9;
  static constexpr Bytes kPage = 64 * kMiB;

  struct Buffer {
    Use::Extent extent;
    std::vector<PageId> pages;
  };
  struct Launch {
    std::uint64_t kernel;
    std::vector<const Buffer*> buffers;
    double gpu_seconds;   // when resident
    double cpu_seconds;   // before it
    double in_place = 1;  // times that it reads each page
    bool unknown_reach = false;
    bool writes = false;  // to all of its buffers
  };

  ModelledProgram(PolicyKind kind, Bytes budget)
      : residency_{.budget = budget, .rates = {.link = kLinkRate, .device = 3e12}},
        machine_(kind, residency_) {}

  const Buffer* allocate(Bytes bytes) {
    Buffer& buffer = buffers_.emplace_back();
    for (Bytes at = 0; at < bytes; at += kPage) {
      const PageId id = buffer.pages.emplace_back(PageId{pages_++});
      residency_.pages.reset(id);
      residency_.pages[id].bytes = std::min(bytes - at, kPage);
      machine_.add(id);
    }
    buffer.extent = {buffers_.size() * kTiB, bytes,
                     static_cast<std::uint32_t>(buffer.pages.size())};
    return &buffer;
  }

  // Launches each in order, then waits for the GPU.
  ModelMachine::Totals run(const std::vector<Launch>& launches) {
    const ModelMachine::Totals before = machine_.totals();
    for (const Launch& launch : launches) {
      ModelMachine::Launch modelled{
          .use = {.kernel = launch.kernel, .seconds_since_last = launch.cpu_seconds},
          .unknown_reach = launch.unknown_reach,
          .seconds = launch.gpu_seconds};
      for (const Buffer* buffer : launch.buffers) {
        modelled.use.extents.push_back(buffer->extent);
        modelled.reached.insert(modelled.reached.end(), buffer->pages.begin(), buffer->pages.end());
        modelled.in_place_bytes += launch.in_place * static_cast<double>(buffer->extent.bytes);
      }
      modelled.use.pages = modelled.reached;
      if (launch.writes) modelled.written = modelled.reached;
      machine_.think(launch.cpu_seconds);
      machine_.submit(modelled);
    }
    machine_.drain();
    return machine_.totals() - before;
  }

  [[nodiscard]] bool is_resident(const Buffer* buffer) const {
    return std::ranges::all_of(buffer->pages,
                               [&](PageId id) { return residency_.pages[id].is_settled(); });
  }
  [[nodiscard]] Bytes peak_device_bytes() const { return machine_.peak_device_bytes(); }

 private:
  Residency residency_;
  ModelMachine machine_;
  std::deque<Buffer> buffers_;
  std::uint32_t pages_ = 0;
};

}  // namespace spillway::test

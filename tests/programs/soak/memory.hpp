// Device memory from each of the driver's allocators.
#pragma once

#include <array>

#include "tests/programs/cuda/mapping.hpp"

enum class Source { plain, default_pool, own_pool, mapped };
inline constexpr std::array kSources{Source::plain, Source::default_pool, Source::own_pool,
                                     Source::mapped};

struct Memory {
  Source source;
  std::size_t bytes;
  CUdeviceptr address = 0;
};

class Allocators {
 public:
  Allocators() {
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = kFirstGpu;
    MUST(cuMemPoolCreate(&pool_, &properties));
  }
  Allocators(const Allocators&) = delete;
  Allocators& operator=(const Allocators&) = delete;
  ~Allocators() { MUST(cuMemPoolDestroy(pool_)); }

  Memory allocate(Source source, std::size_t bytes, CUstream stream) const {
    Memory memory{source, bytes};
    switch (source) {
      case Source::plain:
        MUST(cuMemAlloc(&memory.address, bytes));
        break;
      case Source::default_pool:
        MUST(cuMemAllocAsync(&memory.address, bytes, stream));
        break;
      case Source::own_pool:
        MUST(cuMemAllocFromPoolAsync(&memory.address, bytes, pool_, stream));
        break;
      case Source::mapped:
        map_in_two_handles(memory);
        break;
    }
    return memory;
  }

  // All work on the memory must be in the stream, or before it.
  static void free(const Memory& memory, CUstream stream) {
    if (memory.source == Source::default_pool || memory.source == Source::own_pool) {
      MUST(cuMemFreeAsync(memory.address, stream));
      return;
    }
    MUST(cuStreamSynchronize(stream));
    if (memory.source == Source::plain) {
      MUST(cuMemFree(memory.address));
    } else {
      MUST(cuMemUnmap(memory.address, memory.bytes));
      MUST(cuMemAddressFree(memory.address, memory.bytes));
    }
  }

 private:
  void map_in_two_handles(Memory& memory) const {
    memory.bytes = round_up(memory.bytes, granularity_);
    const std::size_t first = round_up(memory.bytes / 2, granularity_);
    MUST(cuMemAddressReserve(&memory.address, memory.bytes, 0, 0, 0));
    map_new_memory(memory.address, first);
    if (first < memory.bytes) map_new_memory(memory.address + first, memory.bytes - first);
  }

  const std::size_t granularity_ = mapping_granularity();
  CUmemoryPool pool_ = nullptr;
};

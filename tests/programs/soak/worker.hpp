// One thread of the soak: random work on buffers of its own, in several streams. Every word is
// checked before it is overwritten or freed.
#pragma once

#include <random>

#include "scripts/cuda/module.hpp"
#include "tests/programs/soak/contents.hpp"
#include "tests/programs/soak/memory.hpp"

class Worker {
 public:
  // Keeps at least `data_bytes` allocated.
  Worker(const Module& module, std::uint64_t data_bytes, std::uint64_t seed);

  void step();
  void finish();

  [[nodiscard]] std::uint64_t allocated_bytes() const { return allocated_bytes_; }
  [[nodiscard]] std::uint64_t checked_bytes() const { return checked_bytes_; }

 private:
  struct Buffer {
    Memory memory;
    Range all;
    Contents contents;
    CUevent last_use = nullptr;

    [[nodiscard]] CUdeviceptr at(std::uint64_t word) const {
      return memory.address + word * sizeof(std::uint32_t);
    }
  };

  std::uint64_t below(std::uint64_t end) { return random_() % end; }
  Range place_in(const Buffer& buffer, std::uint64_t words);
  Range part_of(const Buffer& buffer, std::uint64_t most_words);
  std::uint64_t words_in_new_buffer();

  void top_up();
  void release(std::size_t index);
  void check(const Buffer& buffer, Range range);
  void fill(Buffer& buffer, Range range);
  void rewrite(Buffer& buffer, Range range);
  void copy(Buffer& to, const Buffer& from);
  void upload(Buffer& buffer);
  void download(const Buffer& buffer);
  void stop_on_mismatch();

  // Orders the stream of the moment after the buffer's earlier work, and its later work after this.
  template <typename Work>
  void using_buffer(const Buffer& buffer, Work work) {
    MUST(cuStreamWaitEvent(stream_, buffer.last_use, 0));
    work();
    MUST(cuEventRecord(buffer.last_use, stream_));
  }

  CUfunction fill_kernel_;
  CUfunction check_kernel_;
  const std::uint64_t data_bytes_;
  std::mt19937_64 random_;
  Allocators allocators_;
  std::array<CUstream, 2> streams_{};
  CUstream stream_ = nullptr;
  CUdeviceptr mismatch_ = 0;
  std::vector<Buffer> buffers_;
  std::uint64_t live_bytes_ = 0;
  std::uint64_t allocated_bytes_ = 0;
  std::uint64_t checked_bytes_ = 0;
};

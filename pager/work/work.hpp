// A launch, copy or memset, as the gate needs to know it.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "pager/driver/address_space.hpp"
#include "pager/work/kernel.hpp"
#include "pager/work/unknown_reach.hpp"

namespace spillway {

// Work that ends only when the program's CPU code lets it.
enum class HostWait : std::uint8_t { no, callback, stream_wait };

struct Work {
  static constexpr std::size_t kMostIntegers = 48;

  CUstream stream = nullptr;
  CUcontext context = nullptr;  // the stream's
  // False if the driver only looks at the memory during the call, as when it builds a graph.
  bool runs = true;
  // The call may make or change a copy node, whose kinds of memory the driver notes.
  bool sets_node = false;
  UnknownReach unknown_reach = UnknownReach::no;  // otherwise its pointers and spans say

  std::uint64_t kernel = 0;  // zero for a copy or memset, which follows no pointer in memory
  std::uint64_t shape = 0;
  std::vector<DeviceAddress> pointers;  // each reaches its whole allocation
  std::vector<std::uint64_t> integers;  // only from a trace; see sizes()
  std::vector<Span> spans;              // each reaches only itself
  std::optional<Bytes> traffic;         // see Use
  bool copies_to_host = false;
  HostWait host_wait = HostWait::no;

  // The rest are for kernels.
  std::shared_ptr<Kernel> function;
  // The library call that launched it named its operands. They are its spans.
  bool has_operands = false;
  bool arguments_were_read = false;
  std::vector<std::byte> arguments;
  std::uint64_t threads = 0;
  std::vector<Span> unpaged;         // that its arguments point into
  std::vector<DeviceAddress> hints;  // which it will probably use, though it is not given them

  [[nodiscard]] bool is_unknown_code() const {
    return function && !function->origin.is_known && !has_operands;
  }
  // A kernel that is given memory of the host's may be polling it.
  [[nodiscard]] bool may_wait_for_host() const {
    return host_wait != HostWait::no || !unpaged.empty();
  }
  // The numbers that may be sizes: its threads, then those among its arguments.
  [[nodiscard]] std::vector<std::uint64_t> sizes() const;
  // The vectors keep their memory.
  void clear();
};

}  // namespace spillway

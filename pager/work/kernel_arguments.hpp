// Reads a launch's arguments as bytes, by the layout that the driver reports for its kernel.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "pager/work/loaded_code.hpp"
#include "support/log/event_log.hpp"

namespace spillway {

class KernelArguments {
 public:
  KernelArguments(const Driver& driver, EventLog& log, LoadedCode& code)
      : driver_(driver), log_(log), code_(code) {}

  struct Launch {
    std::shared_ptr<Kernel> kernel;
    bool readable;
  };

  Launch read(CUfunction function, void** parameters, void** extra, std::vector<std::byte>& bytes);

  // Of each argument, for a function that has been read.
  std::vector<std::size_t> offsets(CUfunction function);

  // For other work that is to count as a kernel. The log gets its name, if it has one.
  std::shared_ptr<Kernel> new_kernel(const char* name, CodeOrigin& origin);

  // After code is unloaded, its handles may come to mean other kernels.
  void forget(std::span<const void* const> functions);
  void forget_all();

 private:
  struct Parameter {
    std::size_t offset = 0;
    std::size_t bytes = 0;
  };
  struct Layout {
    std::shared_ptr<Kernel> kernel;
    bool known = false;
    bool is_library_kernel = false;
    std::vector<Parameter> parameters;
    std::size_t bytes = 0;
  };

  [[nodiscard]] Layout query(CUfunction function) const;
  [[nodiscard]] const char* name_of(CUfunction function, const Layout& layout) const;

  const Driver& driver_;
  EventLog& log_;
  LoadedCode& code_;
  std::mutex mutex_;
  std::unordered_map<const void*, Layout> layouts_;
  std::atomic<std::uint64_t> kernels_ = 0;
};

}  // namespace spillway

// Turns return addresses into functions and source lines, with libdw where it is installed.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tools/logs/names.hpp"

namespace spillway::inspect {

struct SourceFrame {
  std::string function;  // empty if unknown, like the file
  std::string file;
  int line = 0;
  std::string module;
  std::uint64_t offset = 0;

  // "main at leak.cu:12", with the module and offset in place of what is unknown.
  [[nodiscard]] std::string text() const;
};

class Symbols {
 public:
  Symbols();
  ~Symbols();

  // At most `depth` frames, inlined ones included, from the caller of the CUDA function outwards.
  std::vector<SourceFrame> callers(std::span<const ReturnAddress> stack, std::size_t depth);

  // Why some frames have no names.
  [[nodiscard]] const std::vector<std::string>& caveats() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace spillway::inspect

// Runs a process with an environment of its own and a time limit, and gathers what it left.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tests/driver/program.hpp"

using Variables = std::map<std::string, std::string>;

struct Child {
  std::vector<std::string> command;
  Variables variables;

  [[nodiscard]] Child with(const Variables& more) const;
};

// A line of the event log. Addresses count as numbers.
struct LogLine {
  std::string event;
  std::map<std::string, std::uint64_t> numbers;
};

struct Outcome {
  int status = -1;  // as a shell gives it
  std::string out, err;
  std::vector<LogLine> log;
  std::string report;  // for a failure's message: how to run it again, and what it printed

  [[nodiscard]] std::uint64_t summary(const std::string& field) const;
  [[nodiscard]] std::uint64_t events(const std::string& event) const;
  [[nodiscard]] std::uint64_t lines_with(const std::string& text) const;  // on stderr
};

Outcome run(const Child& child);
std::vector<Outcome> run_all(const std::vector<Child>& children);

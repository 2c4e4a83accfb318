// The library is preloaded into every process that a user's command starts, CUDA or not.
#include <gnu/libc-version.h>

#include <cstring>
#include <iterator>

#include "tests/driver/harness/files.hpp"
#include "tests/driver/harness/gpu.hpp"
#include "tests/driver/harness/setups.hpp"
#include "tests/driver/harness/simulator.hpp"

namespace {

// The words that a shell command prints about the library, which it knows as $0.
std::vector<std::string> words_about_library(const std::string& command) {
  const Outcome outcome = run({{"sh", "-c", command, built("libspillway.so")}, {}});
  INFO(outcome.report);
  REQUIRE_FALSE(outcome.out.empty());
  std::istringstream words(outcome.out);
  return {std::istream_iterator<std::string>(words), {}};
}

std::vector<std::string> library_exports() {
  return words_about_library(R"(nm -D --defined-only "$0" | awk '$2 != "A" { print $3 }')");
}

Outcome probe_dlsym(const std::string& preload) {
  return run(
      {{built("tests/dlsym_probe"), built("tests/libchain4.so")}, {{"LD_PRELOAD", preload}}});
}

}  // namespace

TEST_CASE("a program without CUDA runs as before with no thread and no file", "[plain]") {
  const std::vector<std::vector<std::string>> commands = {
      {"true"},
      {"sh", "-c", "echo out; echo err >&2; ls /proc/$$/task | wc -l; ls /proc/$$/fd; exit 3"},
      {"python3", "-c", "import ctypes, os; print(len(os.listdir('/proc/self/task')))"},
      {"sh", "-c", "echo 'int f() { throw 1; }' | c++ -x c++ -S -o - -"}};
  for (const auto& command : commands) {
    const ScratchFolder scratch;
    const Outcome without = run({command, {}});
    const Outcome with = run({command,
                              {{"LD_PRELOAD", built("libspillway.so")},
                               {"SPILLWAY_LOG", scratch.path("log")},
                               {"SPILLWAY_VRAM", "not even a size"}}});
    INFO(with.report);
    CHECK(without.status != 127);
    CHECK(with.status == without.status);
    CHECK(with.out == without.out);
    CHECK(with.err == without.err);
    CHECK(std::filesystem::is_empty(scratch.root()));
  }
}

TEST_CASE("the library exports only its hooks", "[sim][plain]") {
  for (const std::string& symbol : library_exports()) {
    INFO(symbol);
    CHECK((symbol == "dlsym" || symbol == "dlvsym" || symbol == "ggml_backend_tensor_alloc" ||
           symbol.starts_with("_ZN3c1027reportMemoryUsageToProfiler") ||
           symbol.find("@libcublas") != std::string::npos ||
           symbol.starts_with("nvmlDeviceGetMemoryInfo") || symbol.starts_with("ibv_cmd_re") ||
           symbol.starts_with("mlx5dv_devx_umem_reg") || symbol.starts_with("gdr_pin_buffer") ||
           (symbol.starts_with("cu") && std::isupper(symbol[2]))));
  }
}

TEST_CASE("the simulator has every function that the library hooks", "[sim][plain]") {
  for (const std::string& symbol : library_exports()) {
    INFO(symbol);
    if (!symbol.starts_with("cu") || symbol.starts_with("cuFile") || symbol.starts_with("cublas"))
      continue;
    CHECK(spillway_sim_counter(symbol.c_str()) != ~std::uint64_t{0});
  }
}

TEST_CASE("the library needs only glibc and only its public symbols", "[sim][plain]") {
  for (const auto& needed : words_about_library(R"(objdump -p "$0" | awk '/NEEDED/ {print $2}')")) {
    INFO(needed);
    const std::string stem = needed.substr(0, needed.find('.'));
    CHECK((stem == "libc" || stem == "libm" || stem == "libdl" || stem == "libpthread" ||
           stem.starts_with("ld-linux")));
  }
  const std::string installed = std::string("GLIBC_") + gnu_get_libc_version();
  for (const auto& version : words_about_library(R"(nm -Du "$0" | sed -n 's/.*@//p' | sort -u)")) {
    INFO(version);
    CHECK(version.starts_with("GLIBC_2."));
    CHECK(strverscmp(version.c_str(), installed.c_str()) <= 0);
  }
}

TEST_CASE("dlsym and dlerror answer as without the preload", "[plain]") {
  const Outcome without = probe_dlsym("");
  CHECK_THAT(without.out, ContainsSubstring("chain 21\ncudnnCreate 5 no error\n"));
  CHECK_THAT(without.out, ContainsSubstring("finds_own_symbol 1"));
  CHECK(probe_dlsym(built("libspillway.so")).out == without.out);
}

TEST_CASE("RTLD_NEXT works beside a second preload in either order", "[plain]") {
  const std::string ours = built("libspillway.so");
  const std::string other = built("tests/libchain3.so");
  CHECK_THAT(probe_dlsym(ours + ":" + other).out, ContainsSubstring("chain 213\n"));
  CHECK_THAT(probe_dlsym(other + ":" + ours).out, ContainsSubstring("chain 213\n"));
}

PROGRAM(outlive_reinstall) {
  std::ofstream(argument + ".new") << "another version";
  std::filesystem::rename(argument + ".new", argument);
  const Gpu gpu;
  Arrays arrays = twice_the_budget(gpu);
  arrays.step(1);
  arrays.verify();
}

TEST_CASE("a program survives the library being replaced on disk", "[plain]") {
  const ScratchFolder scratch;
  const std::string installed = scratch.path("libspillway.so");
  std::filesystem::copy_file(built("libspillway.so"), installed);
  check(paged(outlive_reinstall, installed).with({{"LD_PRELOAD", installed}}), evicted_and_fetched);
}

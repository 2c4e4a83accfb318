#include "interpose/base/runtime.hpp"

#include <fmt/format.h>
#include <pthread.h>

#include <cstdlib>

#include "interpose/base/entry_points.hpp"
#include "support/base/message.hpp"
#include "support/settings/settings_loader.hpp"

namespace spillway {
namespace {

void at_exit(int status, void* /*unused*/) noexcept {
  try {
    if (Process* process = active_process()) process->shut_down(status);
  } catch (const std::exception&) {
    print_line("out of memory at exit; the log has no summary");
  }
}

CUresult start(bool (*is_for_cache)()) {
  const LoadedSettings loaded = load_settings();
  for (const std::string& warning : loaded.warnings) print_line(warning);
  for (const std::string& error : loaded.errors) print_line(error);
  if (!loaded.errors.empty()) return CUDA_ERROR_INVALID_VALUE;
  if (loaded.settings.disable) return CUDA_SUCCESS;

  Driver driver;
  if (const char* missing = driver.load(driver_symbol)) {
    print_line(fmt::format("running unpaged: the driver lacks {}; CUDA 12.4 has it", missing));
    return CUDA_SUCCESS;
  }
  // Never deleted: the program's static destructors still call hooks. A forked child, which
  // cannot use CUDA, keeps the object but loses sight of it.
  [[maybe_unused]] static Process* volatile kept = nullptr;
  kept = new Process(driver, loaded.settings);
  if (loaded.settings.adapters) kept->services.is_for_cache = is_for_cache;
  g_process.store(kept, std::memory_order_release);
  pthread_atfork(nullptr, nullptr, [] { g_process = nullptr; });
  // Registered after the driver's own handlers, so it runs before them.
  on_exit(at_exit, nullptr);
  if (unknown_entry_point_was_called()) kept->freeze();
  return CUDA_SUCCESS;
}

}  // namespace

CUresult start_once(bool (*is_for_cache)()) {
  static const CUresult result = start(is_for_cache);
  return result;
}

}  // namespace spillway

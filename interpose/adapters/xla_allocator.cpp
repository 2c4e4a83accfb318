#include "interpose/adapters/xla_allocator.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

#include "interpose/adapters/pjrt_abi.hpp"
#include "interpose/adapters/pytorch_allocator.hpp"
#include "interpose/adapters/xla.hpp"
#include "interpose/base/entry_points.hpp"
#include "interpose/base/loaded_libraries.hpp"
#include "interpose/base/runtime.hpp"

namespace spillway::adapters::xla {
namespace {

using pjrt::Option;
using GetApi = const pjrt::Api* (*)();

std::atomic<GetApi> g_get_api = nullptr;

Option* option_named(std::vector<Option>& options, std::string_view name) {
  const auto found = std::ranges::find(options, name, [](const Option& option) {
    return std::string_view(option.name, option.name_size);
  });
  return found == options.end() ? nullptr : &*found;
}

Option& add_option(std::vector<Option>& options, std::string_view name, Option::Type type) {
  return options.emplace_back(Option{.name = name.data(), .name_size = name.size(), .type = type});
}

// XLA takes its limit as a fraction of the size that the card is said to have.
float fraction_for_all_tiers(const Process& process) {
  double fraction = 0;
  for (const auto& pager : process.pagers()) {
    const Card& card = pager->card();
    fraction = std::max(fraction, static_cast<double>(card.largest_size) /
                                      static_cast<double>(card.told_size.value_or(card.total)));
  }
  return static_cast<float>(fraction);
}

// False if the user has chosen how XLA allocates.
bool choose_pool(const Process& process, std::vector<Option>& options) {
  constexpr std::string_view kPool = "cuda_async";
  Option* allocator = option_named(options, "allocator");
  const Option* preallocate = option_named(options, "preallocate");
  // JAX says "default" whether or not the user did.
  // NOLINTNEXTLINE(concurrency-mt-unsafe): JAX has just read it as well
  if (allocator == nullptr || std::getenv("XLA_PYTHON_CLIENT_ALLOCATOR") != nullptr ||
      allocator->type != Option::kText ||
      std::string_view(allocator->value.text, allocator->value_size) != "default" ||
      (preallocate != nullptr && (preallocate->type != Option::kBool || preallocate->value.flag))) {
    return false;
  }
  allocator->value.text = kPool.data();
  allocator->value_size = kPool.size();
  if (preallocate == nullptr) add_option(options, "preallocate", Option::kBool).value.flag = false;
  if (option_named(options, "memory_fraction") == nullptr &&
      process.services.settings.size.kind == Size::Kind::automatic) {
    add_option(options, "memory_fraction", Option::kFloat).value.number =
        fraction_for_all_tiers(process);
  }
  return true;
}

// XLA would start CUDA in a moment anyway.
Process* started_process() {
  const auto init = reinterpret_cast<CUresult (*)(unsigned)>(driver_symbol("cuInit"));
  if (init != nullptr && init(0) == CUDA_SUCCESS) start_once(pytorch::is_allocating);
  return active_process();
}

void* create_client(pjrt::CreateClientArguments* arguments) {
  const auto real = g_get_api.load()()->create_client;
  Process* process = arguments != nullptr ? started_process() : nullptr;
  if (process == nullptr || !process->services.settings.adapters) return real(arguments);
  const std::span given(arguments->options, arguments->option_count);
  std::vector<Option> options(given.begin(), given.end());
  const auto has_known_layout = [](const Option& it) { return it.struct_size == sizeof it; };
  if (!std::ranges::all_of(given, has_known_layout) || !choose_pool(*process, options))
    return real(arguments);

  process->services.adapters.activate(Adapter::xla_allocator);
  // XLA lets its pool give up idle memory at every synchronisation, which its arena never did.
  for (const auto& pager : process->pagers()) pager->pools().ignore_thresholds();
  arguments->options = options.data();
  arguments->option_count = options.size();
  void* error = real(arguments);
  arguments->options = given.data();
  arguments->option_count = given.size();
  return error;
}

const pjrt::Api* with_own_create_client(const pjrt::Api* api) {
  if (api == nullptr || api->struct_size < sizeof *api ||
      api->version_struct_size != pjrt::kVersionStructSize || api->major != 0) {
    return api;
  }
  // Never freed: JAX calls through it until the process ends.
  auto* copy = static_cast<pjrt::Api*>(::operator new(api->struct_size));
  std::memcpy(copy, api, api->struct_size);
  copy->create_client = create_client;
  return copy;
}

const pjrt::Api* get_api() {
  static const pjrt::Api* const api = with_own_create_client(g_get_api.load()());
  return api;
}

}  // namespace

void* find_api_getter(void* handle, const char* name) noexcept {
  void* function = real_dlsym(handle, name);
  const char* library = function != nullptr ? library_holding(function) : nullptr;
  if (library == nullptr || file_name_of(library) != kXlaPlugin) return function;
  // A second copy of the plugin, as for another CUDA version, is left alone.
  GetApi first = nullptr;
  const auto found = reinterpret_cast<GetApi>(function);
  return g_get_api.compare_exchange_strong(first, found) || first == found
             ? reinterpret_cast<void*>(&get_api)
             : function;
}

}  // namespace spillway::adapters::xla

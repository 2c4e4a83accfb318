// JAX is told to allocate each buffer from a pool, unless the user has chosen otherwise.
#include <dlfcn.h>

#include "interpose/adapters/pjrt_abi.hpp"
#include "tests/driver/harness/gpu.hpp"
#include "tests/driver/harness/setups.hpp"

namespace {

namespace pjrt = spillway::adapters::pjrt;

// Passes what JAX would, if the user had made the choice that is named.
std::string options_that_reach_xla(const std::string& choice) {
  std::vector<pjrt::Option> options;
  const auto add = [&](std::string_view name, pjrt::Option::Type type) -> pjrt::Option& {
    return options.emplace_back(
        pjrt::Option{.name = name.data(), .name_size = name.size(), .type = type});
  };
  const std::string_view allocator = choice == "allocator" ? "bfc" : "default";
  add("allocator", pjrt::Option::kText).value.text = allocator.data();
  options.back().value_size = allocator.size();
  if (choice == "fraction") add("memory_fraction", pjrt::Option::kFloat).value.number = 0.5;
  if (choice.ends_with("preallocation"))
    add("preallocate", pjrt::Option::kBool).value.flag = choice == "preallocation";

  void* plugin = dlopen(built("tests/xla_cuda_plugin.so").c_str(), RTLD_NOW);
  const pjrt::Api* api = reinterpret_cast<const pjrt::Api* (*)()>(dlsym(plugin, "GetPjrtApi"))();
  pjrt::CreateClientArguments arguments{sizeof arguments, nullptr, options.data(), options.size()};
  std::string seen = static_cast<const char*>(api->create_client(&arguments));
  EXPECT(arguments.options == options.data() && arguments.option_count == options.size());
  return seen;
}

}  // namespace

PROGRAM(start_xla) {
  const std::string seen = options_that_reach_xla(argument);
  std::puts(seen.c_str());
  const Gpu gpu;
  CUdeviceptr address = 0;
  MUST(cuMemAllocAsync(&address, 4 * kMiB, nullptr));
  MUST(cuMemFreeAsync(address, nullptr));
  MUST(cuCtxSynchronize());
  CUmemoryPool pool = nullptr;
  MUST(cuDeviceGetDefaultMemPool(&pool, 0));
  cuuint64_t kept = 0;
  MUST(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &kept));
  EXPECT_EQUAL(kept != 0, seen.starts_with("allocator=cuda_async"));
}

TEST_CASE("XLA allocates from a pool unless the user has chosen", "[sim]") {
  const auto [choice, variable, seen] = GENERATE(table<std::string, std::string, std::string>({
      {"none", "", "allocator=cuda_async preallocate=no memory_fraction=3.0 "},
      {"no preallocation", "", "allocator=cuda_async preallocate=no memory_fraction=3.0 "},
      {"fraction", "", "allocator=cuda_async memory_fraction=0.5 preallocate=no "},
      {"none", "SPILLWAY_SIZE=64M", "allocator=cuda_async preallocate=no "},
      {"preallocation", "", "allocator=default preallocate=yes "},
      {"allocator", "", "allocator=bfc "},
      {"none", "XLA_PYTHON_CLIENT_ALLOCATOR=default", "allocator=default "},
      {"none", "SPILLWAY_DISABLE=1", "allocator=default "},
      {"none", "SPILLWAY_ADAPTERS=off", "allocator=default "},
  }));
  auto setup =
      preloaded(start_xla, choice).with({{"SPILLWAY_VRAM", "32M"}, {"SPILLWAY_LIMIT", "96M"}});
  if (const std::size_t equals = variable.find('='); equals != std::string::npos)
    setup = setup.with({{variable.substr(0, equals), variable.substr(equals + 1)}});
  check(setup, [&seen = seen](const Outcome& outcome) { CHECK(outcome.out == seen + "\n"); });
}

// Kernels that reach memory which is not among their arguments, under constant eviction.
#include "tests/driver/churn.hpp"
#include "tests/driver/setups.hpp"

namespace {

constexpr int kTargets = 6;
constexpr int kRounds = 3;

std::vector<CUdeviceptr> addresses_of(const Arrays& arrays) {
  std::vector<CUdeviceptr> addresses(arrays.each.size());
  std::ranges::transform(arrays.each, addresses.begin(), &Array::address);
  return addresses;
}

void check_hidden(const Program& program, const char* argument = "") {
  check_all(in_moving_modes(paged(program, argument)),
            [](const Outcome& outcome) { CHECK(outcome.summary("evictions") > 0); });
}

}  // namespace

PROGRAM(work_through_table) {
  const Gpu gpu;
  CUstream stream = new_stream();
  auto* pinned = pinned_memory<CUdeviceptr>(kTargets);
  const CUdeviceptr table = argument == "pinned" ? reinterpret_cast<CUdeviceptr>(pinned)
                                                 : device_memory(kTargets * sizeof(CUdeviceptr));
  Arrays targets(gpu, kTargets, 4 * kMiB, stream);
  const Churn churn(gpu);
  for (int round = 0; round < kRounds; ++round) {
    // Each round one entry leads somewhere new, so that an old scan of the table is not enough.
    Array& replaced = targets.each[round];
    replaced.verify(stream);
    replaced = Array(gpu, 4 * kMiB, stream);
    const auto addresses = addresses_of(targets);
    if (argument == "pinned") {
      std::ranges::copy(addresses, pinned);
    } else if (argument == "copied") {
      MUST(cuMemcpyHtoDAsync(table, addresses.data(), kTargets * sizeof(CUdeviceptr), stream));
    } else {
      for (std::uint64_t i = 0; i < kTargets; ++i) {
        gpu.launch("store_address", stream, table + i * sizeof(CUdeviceptr), addresses[i]);
      }
    }
    for (unsigned i = 0; i < 2 * kTargets; ++i) {
      Array& target = targets.each[i % kTargets];
      gpu.launch("step_through_table", stream, table, i % kTargets, target.words(), i);
      target.expect_step(i);
    }
  }
  targets.verify(stream);
}

TEST_CASE("a pointer table copied from the host", "[plain]") {
  check_hidden(work_through_table, "copied");
}
TEST_CASE("a pointer table in pinned memory") { check_hidden(work_through_table, "pinned"); }
TEST_CASE("a pointer table built by a kernel") { check_hidden(work_through_table, "built"); }

PROGRAM(work_through_global_and_texture) {
  const Gpu gpu;
  CUstream stream = new_stream();
  Array target(gpu, 4 * kMiB, stream);
  Array copy(gpu, 4 * kMiB, stream);
  CUdeviceptr global = 0;
  MUST(cuModuleGetGlobal(&global, nullptr, gpu.module(), "global_target"));
  MUST(cuMemcpyHtoDAsync(global, &target.address, sizeof target.address, stream));

  const Array texels(gpu, 4 * kMiB, stream);
  CUDA_RESOURCE_DESC resource{};
  resource.resType = CU_RESOURCE_TYPE_LINEAR;
  resource.res.linear = {texels.address, CU_AD_FORMAT_UNSIGNED_INT32, 1, texels.bytes()};
  CUDA_TEXTURE_DESC sampling{};
  sampling.flags = CU_TRSF_READ_AS_INTEGER;
  CUtexObject texture = 0;
  MUST(cuTexObjectCreate(&texture, &resource, &sampling, nullptr));

  const Churn churn(gpu);
  for (unsigned round = 0; round < 8; ++round) {
    gpu.launch("step_through_global", stream, target.words(), round);
    target.expect_step(round);
    gpu.launch("copy_from_texture", stream, copy.address, texture, copy.words());
    copy.expected = texels.expected;
    copy.step(round, stream);
    copy.verify(stream);
  }
  target.verify(stream);
}

TEST_CASE("driver: kernels reach memory through globals and textures", "[plain]") {
  check(bare(work_through_global_and_texture));
}

TEST_CASE("an address in a module's global or in a texture object") {
  check_hidden(work_through_global_and_texture);
}

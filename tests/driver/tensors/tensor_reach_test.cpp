// Where an adapter knows an arena's tensors, a trusted kernel reaches only the ones that it is
// given.
#include "tests/catch.hpp"
#include "tests/driver/harness/known_code.hpp"
#include "tests/driver/harness/sweep.hpp"
#include "tests/driver/harness/tiers.hpp"
#include "tests/driver/harness/torch_cache.hpp"
#include "tests/driver/harness/words.hpp"

namespace {

constexpr std::uint64_t kArenaTensorBytes = 2 * kMiB;
constexpr std::uint64_t kArenaTensors = 18;

// A function that has the ggml in that file place a tensor: its buffer's usage, address and bytes.
auto placer_of_ggml(const std::string& path) {
  void* ggml = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  return reinterpret_cast<bool (*)(int, std::uint64_t, std::uint64_t)>(dlsym(ggml, "place"));
}

// Fills an arena of 3 times the tight budget with tensors, as the named framework would.
CUdeviceptr arena_of_tensors(const std::string& framework) {
  constexpr std::uint64_t kBytes = kArenaTensors * kArenaTensorBytes;
  if (framework == "PyTorch") {
    TorchCache cache;
    const CUdeviceptr arena = cache.expandable_segment(kBytes);
    for (CUdeviceptr at = arena; at < arena + kBytes; at += kArenaTensorBytes)
      cache.allocate(at, kArenaTensorBytes);
    return arena;
  }
  const auto place = placer_of_ggml(built("tests/libggml-base.so"));
  const int usage = framework == "ggml's compute buffer" ? 2 : 1;
  const CUdeviceptr arena = device_memory(kBytes);
  if (framework == "ggml, placed twice") EXPECT(place(usage, arena, kBytes));
  for (CUdeviceptr at = arena; at < arena + kBytes; at += kArenaTensorBytes)
    EXPECT(place(usage, at, kArenaTensorBytes));
  return arena;
}

}  // namespace

PROGRAM(sweep_arena_beside_kernel) {
  const Gpu gpu = CodeHolder().load(Gpu());
  const CUdeviceptr arena = arena_of_tensors(argument);
  const Sweep sweep(arena);
  CUstream stream = new_stream();
  Array tensor(gpu, kTouchedBytes, stream, arena + 15 * kArenaTensorBytes);
  for (std::uint32_t clean = 0; clean < 2; ++clean) {
    tensor.step(clean, stream);
    MUST(cuStreamSynchronize(stream));
    sweep.run();
  }
  tensor.step(2, stream);
  HeldCallback callback(stream);
  tensor.step(3, stream);
  sweep.run_between_marks({tensor.address});
  callback.let_go();
  tensor.verify(stream);
  sweep.run();
}

TEST_CASE("an arena's pages move beside a kernel whose tensors are known", "[sim][threads]") {
  check(by_lru(tight(sweep_arena_beside_kernel, GENERATE("PyTorch", "ggml"))),
        others_moved_beside_it);
}

TEST_CASE("tensors that take turns at the same addresses give no bounds", "[sim]") {
  const char* framework = GENERATE("ggml's compute buffer", "ggml, placed twice");
  check(by_lru(tight(sweep_arena_beside_kernel, framework)), nothing_moved_beside_it);
}

PROGRAM(place_through_two_copies) {
  const ScratchFolder folder;
  for (const char* name : {"libggml-base.so", "libwhisper.so"}) {
    std::filesystem::copy_file(built("tests/libggml-base.so"), folder.path(name));
    EXPECT(placer_of_ggml(folder.path(name))(1, 4096, 64));
  }
}

TEST_CASE("each copy of ggml in a process gets its own calls") {
  check(preloaded(place_through_two_copies));
}

// The kernel gets only the end of its tensor, which is also the start of the next.
PROGRAM(point_to_end_of_tensor) {
  const Gpu gpu = CodeHolder().load(Gpu());
  const CUdeviceptr arena = arena_of_tensors("PyTorch");
  Evictor evictor(gpu);
  CUstream stream = new_stream();
  Array tensor(gpu, kArenaTensorBytes, stream, arena + 3 * kArenaTensorBytes);
  evictor.repeat({tensor}, stream, [&](unsigned round) {
    gpu.launch("step_span", stream,
               WordSpan{round, reinterpret_cast<std::uint32_t*>(tensor.address + tensor.bytes()),
                        tensor.words()});
    tensor.expect_step(round);
  });
  tensor.verify(stream);
}

TEST_CASE("a pointer to the end of a tensor reaches that tensor") {
  check(tight(point_to_end_of_tensor), evicted_and_fetched);
}

PROGRAM(use_arena_beyond_ram) {
  const Gpu own;
  const Gpu gpu = argument.ends_with("known") ? CodeHolder().load(own) : own;
  const CUdeviceptr arena = arena_of_tensors(argument.substr(0, argument.find(' ')));
  Arrays tensors;
  for (std::uint64_t i = 0; i < kArenaTensors; ++i)
    tensors.each.emplace_back(gpu, kTouchedBytes, nullptr, arena + i * kArenaTensorBytes);
  tensors.step(1);
  tensors.verify();
}

TEST_CASE("tiers: an arena of known tensors can be larger than device and host memory together") {
  const ScratchFolder folder;
  const char* kind = GENERATE("PyTorch", "ggml known");
  check_all(in_disk_modes(tight(use_arena_beyond_ram, kind), folder), used_the_disk);
}

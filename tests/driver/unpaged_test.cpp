// Memory that cannot be paged works beside memory that is, and the pager makes room for it.
#include "tests/driver/files.hpp"
#include "tests/driver/graphs.hpp"
#include "tests/driver/partner.hpp"
#include "tests/driver/pools.hpp"
#include "tests/driver/pressure.hpp"
#include "tests/driver/setups.hpp"

namespace {

// 2 MiB of words.
constexpr CUDA_ARRAY3D_DESCRIPTOR kFlatShape{1024, 512, 0, CU_AD_FORMAT_UNSIGNED_INT32, 1, 0};
constexpr std::uint64_t kUnpagedBytes = 2 * kMiB;

CUarray flat_array(std::uint64_t rows = kFlatShape.Height) {
  const CUDA_ARRAY_DESCRIPTOR shape{kFlatShape.Width, rows, kFlatShape.Format, 1};
  CUarray array = nullptr;
  MUST(cuArrayCreate(&array, &shape));
  return array;
}

// The array's first rows hold the data while every page moves.
void copy_through(CUarray array, Arrays& paged_arrays) {
  const Array& from = paged_arrays.each.front();
  Array& to = paged_arrays.each.back();
  CUDA_MEMCPY3D in{};
  in.WidthInBytes = kFlatShape.Width * 4;
  in.Height = from.bytes() / in.WidthInBytes;
  in.Depth = 1;
  CUDA_MEMCPY3D out = in;
  in.srcMemoryType = out.dstMemoryType = CU_MEMORYTYPE_DEVICE;
  in.dstMemoryType = out.srcMemoryType = CU_MEMORYTYPE_ARRAY;
  in.srcPitch = out.dstPitch = in.WidthInBytes;
  in.srcHeight = out.dstHeight = in.Height;
  in.srcDevice = from.address;
  out.dstDevice = to.address;
  in.dstArray = out.srcArray = array;
  const auto stored = from.expected;
  MUST(cuMemcpy3D(&in));
  paged_arrays.step(1);
  MUST(cuMemcpy3D(&out));
  to.expected = stored;
  to.verify();
}

// A graph whose scratch memory is an allocation node.
void mix_through_graph_memory(Arrays& arrays, std::uint64_t bytes, CUstream stream) {
  Array& sum = arrays.each.front();
  std::vector<Array> scratch;
  CUgraphExec executable = captured(stream, [&] {
    CUdeviceptr address = 0;
    MUST(cuMemAllocAsync(&address, bytes, stream));
    scratch.emplace_back(*sum.gpu, kTouchedBytes, stream, address);
    sum.gpu->launch("mix_words", stream, sum.address, address, sum.words());
    MUST(cuMemFreeAsync(address, stream));
  });
  for (int replay = 0; replay < 2; ++replay) {
    MUST(cuGraphLaunch(executable, stream));
    sum.expect_mix(scratch.front());
    arrays.step(1, stream);
  }
  arrays.verify(stream);
  std::uint64_t reserved = 0;
  MUST(cuDeviceGetGraphMemAttribute(0, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &reserved));
  EXPECT(reserved >= bytes);
  MUST(cuGraphExecDestroy(executable));
}

std::uint64_t bytes_of_kind(const std::vector<LogLine>& lines, const std::string& kind) {
  std::uint64_t bytes = 0;
  for (const LogLine& line : lines) {
    if (line.texts.at("kind") == kind) bytes += line.numbers.at("bytes");
  }
  return bytes;
}

void check_accounted(const Outcome& outcome, const std::string& kind, std::uint64_t least) {
  INFO(kind);
  const std::uint64_t allocated = bytes_of_kind(outcome.all("unpaged_alloc"), kind);
  CHECK(allocated >= least);
  CHECK(allocated < 2 * least);
  CHECK(bytes_of_kind(outcome.all("unpaged_free"), kind) == allocated);
}

// With no budget, so that the pager takes all of the card but the headroom.
Child on_small_card(const Program& program, const Variables& more) {
  return preloaded(program).with({{"SPILLWAY_PAGE", "2M"}, {"SPILLWAY_POLICY", "lru"}}).with(more);
}

}  // namespace

PROGRAM(use_managed_and_pinned_memory) {
  const Gpu gpu;
  Arrays arrays = pressure(gpu);
  CUdeviceptr address = 0;
  MUST(cuMemAllocManaged(&address, kUnpagedBytes, CU_MEM_ATTACH_GLOBAL));
  auto* pinned = pinned_memory<std::uint32_t>(kUnpagedBytes / 4);
  for (const CUdeviceptr unpaged : {address, reinterpret_cast<CUdeviceptr>(pinned)}) {
    Array sum(gpu, kTouchedBytes, nullptr, unpaged);
    for (const Array& array : arrays.each) sum.mix(array);
    MUST(cuCtxSynchronize());
    EXPECT(std::equal(sum.expected.begin(), sum.expected.end(),
                      reinterpret_cast<const std::uint32_t*>(unpaged)));
  }
  MUST(cuMemFree(address));
  MUST(cuMemFreeHost(pinned));
}

PROGRAM(use_cuda_arrays) {
  const Gpu gpu;
  Arrays arrays = pressure(gpu);
  CUarray flat = flat_array();
  CUarray deep = nullptr;
  auto deep_shape = kFlatShape;
  deep_shape.Depth = 4;
  deep_shape.Height /= deep_shape.Depth;
  MUST(cuArray3DCreate(&deep, &deep_shape));
  CUmipmappedArray mipmap = nullptr;
  CUarray level = nullptr;
  MUST(cuMipmappedArrayCreate(&mipmap, &kFlatShape, 3));
  MUST(cuMipmappedArrayGetLevel(&level, mipmap, 0));
  for (CUarray array : {flat, deep, level}) copy_through(array, arrays);
  MUST(cuArrayDestroy(flat));
  MUST(cuArrayDestroy(deep));
  MUST(cuMipmappedArrayDestroy(mipmap));
  arrays.verify();
}

PROGRAM(use_allocation_nodes) {
  const Gpu gpu;
  CUstream stream = new_stream();
  Arrays arrays = pressure(gpu, stream);
  mix_through_graph_memory(arrays, kUnpagedBytes, stream);
}

TEST_CASE("driver: managed memory and arrays and allocation nodes", "[plain]") {
  check_all(
      {bare(use_managed_and_pinned_memory), bare(use_cuda_arrays), bare(use_allocation_nodes)});
}

TEST_CASE("managed and pinned memory work beside paging and are in the accounts") {
  check_tight(tight(use_managed_and_pinned_memory), [](const Outcome& outcome) {
    check_accounted(outcome, "managed", kUnpagedBytes);
    check_accounted(outcome, "pinned", kUnpagedBytes);
    CHECK(outcome.summary("peak_unpaged_bytes") >= kUnpagedBytes);
  });
}

TEST_CASE("arrays work beside paging and are in the accounts", "[plain]") {
  check_tight(tight(use_cuda_arrays), [](const Outcome& outcome) {
    check_accounted(outcome, "array", 3 * kUnpagedBytes);
    CHECK(outcome.summary("peak_unpaged_bytes") >= 3 * kUnpagedBytes);
  });
}

TEST_CASE("a graph's allocation nodes work beside paging", "[plain]") {
  check_tight(tight(use_allocation_nodes));
}

// Each thing that it asks for is larger than the headroom.
PROGRAM(fill_card_then_ask_for_more) {
  const Gpu gpu;
  CUstream stream = new_stream(CU_STREAM_DEFAULT);
  Arrays arrays;
  for (int i = 0; i < 24; ++i) arrays.each.push_back(lone_array(gpu));
  const Gpu second_module(gpu.context());
  lone_array(second_module).verify();
  arrays.step(1);
  Array(gpu, kTouchedBytes, stream, pool_memory(default_pool(), 6 * kMiB, stream)).verify(stream);
  arrays.step(1);
  copy_through(flat_array(3 * kFlatShape.Height), arrays);
  mix_through_graph_memory(arrays, 6 * kMiB, stream);
}

TEST_CASE("on a full card a module loads and a pool and an array and a graph get memory", "[sim]") {
  check(on_small_card(fill_card_then_ask_for_more, {{"SPILLWAY_SIM_VRAM", "48M"},
                                                    {"SPILLWAY_SIM_MODULE", "4M"},
                                                    {"SPILLWAY_HEADROOM", "2M"}}),
        evicted_and_fetched);
}

PROGRAM(take_memory_when_asked) {
  const Channel channel(argument);
  const Gpu gpu;
  CUdeviceptr address = 0;
  while (channel.receive<bool>()) channel.send(cuMemAlloc(&address, 4 * kMiB));
}

PROGRAM(work_beside_neighbour) {
  const Partner neighbour(take_memory_when_asked, Partner::Preload::none);
  const Gpu gpu;
  Arrays arrays = pressure(gpu);
  // Only the first piece fits in the headroom. For the others the pager has to give way.
  for (int pieces = 0; pieces < 3;) {
    arrays.step(1);
    MUST(cuCtxSynchronize());
    neighbour.send(true);
    if (neighbour.receive<CUresult>() == CUDA_SUCCESS) ++pieces;
  }
  arrays.step(1);
  arrays.verify();
  neighbour.send(false);
  neighbour.expect_success();
}

TEST_CASE("the budget gives way to an unpaged neighbour that grows mid-run", "[sim]") {
  const ScratchFolder scratch;
  const Variables card = {{"SPILLWAY_SIM_VRAM", "28M"},
                          {"SPILLWAY_SIM_CARD", scratch.path("card")},
                          {"SPILLWAY_HEADROOM", "6M"}};
  check(on_small_card(work_beside_neighbour, card), [](const Outcome& outcome) {
    evicted_and_fetched(outcome);
    const std::uint64_t at_first = outcome.all("device").at(0).numbers.at("budget_bytes");
    CHECK(std::ranges::any_of(outcome.all("budget"), [&](const LogLine& line) {
      return line.numbers.at("other_bytes") >= 8 * kMiB &&
             line.numbers.at("budget_bytes") < at_first;
    }));
  });
}

// Pages below plain host memory: compressed, and on the disk.
#include "scripts/codec/samples.hpp"
#include "tests/driver/graphs.hpp"
#include "tests/driver/held_kernel.hpp"
#include "tests/driver/injection.hpp"
#include "tests/driver/pressure.hpp"
#include "tests/driver/resolve.hpp"
#include "tests/driver/setups.hpp"
#include "tests/driver/unpaged.hpp"

namespace {

constexpr std::uint64_t kSmallHost = 12 * kMiB;
// Pages of 2 MiB: a third more than the tight budget and the small host hold.
constexpr int kBeyondRam = 16;

Child with_small_host(const Child& child) {
  return child.with({{"SPILLWAY_HOST", std::to_string(kSmallHost / kMiB) + "M"}});
}
Child compressing(const Child& child) { return child.with({{"SPILLWAY_COMPRESS", "on"}}); }
Child on_disk(const Child& child, const ScratchFolder& folder) {
  return with_small_host(child).with({{"SPILLWAY_DISK", folder.root()}});
}

Child with_small_disk(Child child) {
  child.variables["LD_PRELOAD"] += ":" + built("tests/libsmall_disk.so");
  return child;
}

// Each policy once, and the disk with compression and without. Sanitized builds are slow.
std::vector<Child> in_disk_modes(const Child& child, const ScratchFolder& folder) {
  const Child plain = on_disk(child, folder);
  if (sanitized()) return {by_lru(compressing(plain))};
  return {by_lru(plain), compressing(plain)};
}

void stayed_within_limits(const Outcome& outcome) {
  CHECK(outcome.summary("peak_device_bytes") <= kTightBudget);
  CHECK(outcome.summary("peak_host_bytes") <= kSmallHost);
}

void used_the_disk(const Outcome& outcome) {
  stayed_within_limits(outcome);
  CHECK(outcome.summary("disk_written_bytes") > 0);
  CHECK(outcome.summary("disk_read_bytes") > 0);
}

// A page that starts with `filled` bytes of a kind, and is zeros after that.
Array page_of(const Gpu& gpu, samples::Kind kind, std::uint64_t filled = 256 * kKiB,
              CUdeviceptr at = 0) {
  static unsigned seed = 0;
  Array array(gpu, at != 0 ? at : device_memory(2 * kMiB), std::vector<std::uint32_t>(filled / 4));
  samples::fill(array.expected, kind, ++seed);
  MUST(cuMemsetD8(array.address, 0, 2 * kMiB));
  if (filled != 0) MUST(cuMemcpyHtoD(array.address, array.expected.data(), filled));
  return array;
}

Arrays pages_of(const Gpu& gpu, int count, samples::Kind kind, std::uint64_t filled = 256 * kKiB) {
  Arrays arrays;
  for (int i = 0; i < count; ++i) arrays.each.push_back(page_of(gpu, kind, filled));
  return arrays;
}

void free_all_but(Arrays& arrays, std::size_t kept) {
  for (; arrays.each.size() > kept; arrays.each.pop_back()) {
    MUST(cuMemFree(arrays.each.back().address));
  }
}

// Has each array used by a kernel that leaves it as it is.
void read_all(const Arrays& arrays, int rounds = 1) {
  for (int round = 0; round < rounds; ++round) {
    for (const Array& array : arrays.each) {
      array.gpu->launch("step_words", nullptr, array.address, std::uint64_t{0}, 0U);
    }
  }
  MUST(cuCtxSynchronize());
}

// The descriptor of the library's file, which has no name.
int disk_file() {
  const std::string folder = std::getenv("SPILLWAY_DISK");
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code gone;
    if (std::filesystem::read_symlink(entry, gone).string().starts_with(folder + "/")) {
      return std::stoi(entry.path().filename());
    }
  }
  return -1;
}

// Waits until the log holds so many of a text, which its thread writes every 100 ms.
void await_in_log(const std::string& text, std::uint64_t wanted) {
  std::uint64_t found = 0;
  for (int turn = 0; turn < 600 && found < wanted; ++turn) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    const std::string log = contents_of(std::getenv("SPILLWAY_LOG"));
    found = 0;
    for (auto at = log.find(text); at != std::string::npos; at = log.find(text, at + 1)) ++found;
  }
  EXPECT_AT_MOST(wanted, found);
}

}  // namespace

PROGRAM(read_weights) {
  const Gpu gpu;
  const auto kind = argument == "noise" ? samples::Kind::noise : samples::Kind::bf16;
  const Arrays weights = pages_of(gpu, 8, kind, 2 * kMiB);
  read_all(weights, 3);
  weights.verify();
  weights.free();
  release_context_and_expect_no_leak();
}

TEST_CASE("tiers: weights cross the link compressed, and are compressed once") {
  check(by_lru(compressing(tight(read_weights))), [](const Outcome& outcome) {
    const std::uint64_t plain = outcome.summary("compressed_bytes");
    CHECK(plain >= 8 * 2 * kMiB);
    // But for a page of zeros, on its way to being filled.
    CHECK(outcome.summary("written_back_bytes") <= 8 * 2 * kMiB * 7 / 10);
    CHECK(outcome.summary("evicted_bytes") >= 2 * 8 * 2 * kMiB);
    int expanded = 0;
    for (const LogLine& fetch : outcome.all("fetch")) {
      if (!fetch.texts.contains("parked") || fetch.texts.at("parked") != "compressed") continue;
      ++expanded;
      CHECK(fetch.numbers.at("copied_bytes") <= fetch.numbers.at("bytes") * 7 / 10);
    }
    CHECK(expanded >= 16);
  });
}

TEST_CASE("tiers: noise is stored plain, and with both tiers off nothing is parked", "[plain]") {
  check_all({by_lru(compressing(tight(read_weights, "noise"))), by_lru(tight(read_weights))},
            [](const Outcome& outcome) {
              evicted_and_fetched(outcome);
              CHECK(outcome.summary("compressed_to_bytes") == 0);
              CHECK(outcome.summary("written_back_bytes") <= 8 * 2 * kMiB);
            });
}

TEST_CASE("tiers: a job that fits moves nothing and takes no disk", "[plain]") {
  const ScratchFolder folder;
  check(compressing(on_disk(paged(read_weights), folder)), [](const Outcome& outcome) {
    moved_nothing(outcome);
    CHECK(outcome.events("disk") == 1);
    CHECK(outcome.summary("peak_disk_bytes") == 0);
  });
}

PROGRAM(fill_large_pages) {
  const Gpu gpu;
  std::vector<std::uint32_t> floats(2 * kMiB / 4);
  samples::fill(floats, samples::Kind::bf16, 1);
  floats.resize(8 * kMiB / 4);  // with these zeros, a page comes to one granule
  Arrays arrays;
  for (int i = 0; i < 23; ++i) {
    const Array& array = arrays.each.emplace_back(gpu, device_memory(8 * kMiB), floats);
    MUST(cuMemcpyHtoD(array.address, floats.data(), array.bytes()));
  }
  arrays.verify();
}

TEST_CASE("tiers: compressed pages take smaller frames than plain ones", "[plain]") {
  const Child child = compressing(preloaded(fill_large_pages)).with({{"SPILLWAY_VRAM", "128M"}});
  check(child.with({{"SPILLWAY_HOST", "48M"}}), [](const Outcome& outcome) {
    CHECK(outcome.summary("peak_allocated_bytes") > (128 + 48) * kMiB);
    CHECK(outcome.summary("peak_host_bytes") <= 48 * kMiB);
    CHECK(outcome.events("park") > 0);
  });
}

PROGRAM(outgrow_ram) {
  const Gpu gpu;
  Arrays arrays;
  for (int i = 0; i < kBeyondRam + 2; ++i) {
    arrays.each.push_back(
        page_of(gpu, static_cast<samples::Kind>(i % 4), i == 5 ? 2 * kMiB : 192 * kKiB));
  }
  EXPECT(disk_file() > 2);
  EXPECT(std::filesystem::is_empty(std::getenv("SPILLWAY_DISK")));
  read_all(arrays);
  arrays.verify();
  arrays.step(1);
  arrays.verify();
  arrays.free();
  release_context_and_expect_no_leak();
}

TEST_CASE("tiers: what RAM cannot hold goes to a file with no name, and comes back") {
  const ScratchFolder folder;
  auto children = in_disk_modes(tight(outgrow_ram), folder);
  if (!sanitized()) children.push_back(children[0].with({{"SPILLWAY_HOST", "0"}}));
  check_all(children, used_the_disk);
}

TEST_CASE("tiers: the disk works without direct I/O, preallocation, liburing or LZ4", "[plain]") {
  const ScratchFolder folder;
  check(with_small_disk(on_disk(tight(outgrow_ram), folder)).with({{"PLAIN_DISK", "1"}}),
        [](const Outcome& outcome) {
          used_the_disk(outcome);
          CHECK(outcome.summary("disk_written_bytes") % (2 * kMiB) == 0);
        });
}

PROGRAM(reread_beyond_ram) {
  const Gpu gpu;
  const Arrays arrays = pages_of(gpu, kBeyondRam, samples::Kind::noise, 2 * kMiB);
  read_all(arrays, std::stoi(argument));
  arrays.verify();
}

TEST_CASE("tiers: an unchanged page is written to the disk once, and read ahead", "[plain]") {
  const ScratchFolder folder;
  const Child child = on_disk(tight(reread_beyond_ram, "8"), folder);
  check_all({child, by_lru(child)}, [](const Outcome& outcome) {
    used_the_disk(outcome);
    std::map<std::uint64_t, int> writes;
    for (const char* event : {"evict", "park"}) {
      for (const LogLine& line : outcome.all(event)) {
        // A page of zeros, on its way to being filled, shrinks to almost nothing.
        const auto written = line.numbers.find("disk_bytes");
        if (written != line.numbers.end() && written->second > kMiB) {
          CHECK(++writes[line.numbers.at("address")] == 1);
        }
      }
    }
    CHECK(outcome.summary("disk_read_bytes") > 2 * outcome.summary("disk_written_bytes"));
  });
}

PROGRAM(allocate_until_refused) {
  const Gpu gpu;
  Arrays arrays;
  CUdeviceptr address = 0;
  CUresult result = CUDA_SUCCESS;
  while ((result = cuMemAlloc(&address, 2 * kMiB)) == CUDA_SUCCESS && arrays.each.size() < 40) {
    // Without a disk, the first pages are zeros and so make the room for more.
    const bool empty = argument == "no disk" && arrays.each.size() < 10;
    arrays.each.push_back(page_of(gpu, samples::Kind::noise, empty ? 0 : 2 * kMiB, address));
    if (empty) arrays.each.back().expected.resize(2 * kMiB / 4);
  }
  EXPECT_EQUAL(result, CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT(arrays.each.size() * 2 * kMiB > kTightBudget + kSmallHost);
  read_all(arrays);
  arrays.verify();
}

TEST_CASE("tiers: a full disk refuses a new allocation and harms no old one", "[plain]") {
  const ScratchFolder folder;
  check(with_small_disk(on_disk(tight(allocate_until_refused), folder)),
        [](const Outcome& outcome) {
          used_the_disk(outcome);
          CHECK(outcome.lines_with("there is no more room in") == 1);
        });
  check(on_disk(tight(allocate_until_refused), folder).with({{"SPILLWAY_DISK_SIZE", "12M"}}),
        [](const Outcome& outcome) {
          CHECK(outcome.summary("peak_disk_bytes") <= 12 * kMiB);
          CHECK(outcome.lines_with("raise SPILLWAY_DISK_SIZE") == 1);
        });
}

TEST_CASE("tiers: RAM holds more of what compresses", "[plain]") {
  check(compressing(with_small_host(tight(allocate_until_refused, "no disk"))),
        [](const Outcome& outcome) {
          stayed_within_limits(outcome);
          CHECK(outcome.lines_with("raise SPILLWAY_HOST") == 1);
        });
}

PROGRAM(fill_all_that_is_told) {
  const Gpu gpu;
  std::size_t free = 0;
  std::size_t total = 0;
  MUST(cuMemGetInfo(&free, &total));
  EXPECT_EQUAL(free, total);
  EXPECT(total > kTightBudget + kSmallHost);
  const CUdeviceptr all = device_memory(total);
  Arrays parts;
  for (std::uint64_t at = 0; at < total; at += 2 * kMiB) {
    parts.each.push_back(page_of(gpu, samples::Kind::noise, kTouchedBytes, all + at));
  }
  // One kernel can reach all of it.
  EXPECT_EQUAL(gpu.try_launch("step_words", nullptr, all, std::uint64_t{1}, 0U),
               CUDA_ERROR_OUT_OF_MEMORY);
  parts.verify();
}

TEST_CASE("tiers: one allocation can fill them, but no kernel can be given it", "[plain]") {
  const ScratchFolder folder;
  const Child child = on_disk(tight(fill_all_that_is_told), folder)
                          .with({{"SPILLWAY_SIZE", "max"}, {"SPILLWAY_DISK_SIZE", "24M"}});
  check_all({child, child.with({{"SPILLWAY_OVERLAP", "off"}})}, [](const Outcome& outcome) {
    used_the_disk(outcome);
    CHECK(outcome.events("no_room") == 1);
    CHECK(outcome.lines_with("out of memory for a call") == 1);
  });
}

TEST_CASE("tiers: a folder that cannot be used gives one line, and paging goes on", "[plain]") {
  const ScratchFolder folder;
  for (const std::string& path : {folder.path("missing"), folder.write("file", "")}) {
    check(tight(read_weights, "noise").with({{"SPILLWAY_DISK", path}}), [](const Outcome& outcome) {
      CHECK(outcome.lines_with("runs without the disk tier") == 1);
    });
  }
}

PROGRAM(spoil_the_disk) {
  const Gpu gpu;
  const auto kind =
      std::getenv("SPILLWAY_COMPRESS") != nullptr ? samples::Kind::bf16 : samples::Kind::noise;
  const Arrays arrays = pages_of(gpu, 13, kind, kMiB + 64 * kKiB);
  read_all(arrays);
  const std::string file = "/proc/self/fd/" + std::to_string(disk_file());
  const std::string intact = contents_of(file);
  const auto put = [&](const std::string& contents) {
    std::fstream(file, std::ios::in | std::ios::out | std::ios::binary) << contents;
  };
  std::string spoilt = intact;
  for (std::size_t at = 1001; at < spoilt.size(); at += kMiB / 2) spoilt[at] ^= 4;
  if (argument == "cut") std::filesystem::resize_file(file, 0);
  if (argument == "flip") put(spoilt);

  std::vector<std::uint32_t> read(arrays.each[0].words());
  int failures = 0;
  for (const Array& array : arrays.each) {
    const CUresult result = cuMemcpyDtoH(read.data(), array.address, array.bytes());
    EXPECT(result == CUDA_SUCCESS ? read == array.expected : result == CUDA_ERROR_OPERATING_SYSTEM);
    if (result != CUDA_SUCCESS) ++failures;
  }
  EXPECT(failures > 0);
  if (argument == "cut") return;

  // A fault that passes has cost nothing. Slots that were written meanwhile are left as they are.
  MUST(cuCtxSynchronize());
  std::string now = contents_of(file);
  for (std::size_t at = 1001; at < spoilt.size(); at += kMiB / 2) {
    if (now.compare(at, 64, spoilt, at, 64) == 0) now[at] = intact[at];
  }
  put(now);
  arrays.verify();
}

TEST_CASE("tiers: a bad or short read is an error, never wrong data", "[plain]") {
  const ScratchFolder folder;
  const auto child = [&](const char* damage) {
    return by_lru(on_disk(tight(spoil_the_disk, damage), folder));
  };
  check_all({child("cut"), child("flip"), compressing(child("flip"))}, [](const Outcome& outcome) {
    CHECK(outcome.events("read_failed") > 0);
    CHECK(outcome.lines_with("cannot read the page") == 1);
  });
}

PROGRAM(follow_pointers_beyond_ram) {
  const Gpu gpu;
  Arrays arrays = pages_of(gpu, kBeyondRam + 2, samples::Kind::noise, kTouchedBytes);
  const CUdeviceptr table = page_of(gpu, samples::Kind::noise, 0).address;
  const auto through = [&](CUdeviceptr from, Array& array) {
    gpu.launch("step_through_table", nullptr, from, 0U, array.words(), 3U);
    array.expect_step(3);
  };
  // The second store is one that no earlier scan could have foreseen.
  for (const int target : {0, 1}) {
    gpu.launch("store_address", nullptr, table, arrays.each[target].address);
    read_all(arrays);
    through(table, arrays.each[target]);
  }

  auto* pinned = pinned_memory<CUdeviceptr>(2);
  *pinned = arrays.each[2].address;
  read_all(arrays);
  through(reinterpret_cast<CUdeviceptr>(pinned), arrays.each[2]);

  gpu.launch("store_in_global", nullptr, arrays.each[3].address);
  CUdeviceptr variable = 0;
  MUST(cuModuleGetGlobal(&variable, nullptr, gpu.module(), "global_target"));
  read_all(arrays);
  gpu.launch("step_through_global", nullptr, arrays.each[3].words(), 4U);
  arrays.each[3].expect_step(4);
  arrays.verify();
}

TEST_CASE("tiers: a scan narrows an opaque launch to the parked pages that it can reach") {
  const ScratchFolder folder;
  check_all(in_disk_modes(tight(follow_pointers_beyond_ram), folder), [](const Outcome& outcome) {
    used_the_disk(outcome);
    CHECK(outcome.summary("narrowed_launches") >= 4);
  });
}

PROGRAM(reach_more_than_fits) {
  const Gpu gpu;
  CUstream stream = new_stream();
  Array first = page_of(gpu, samples::Kind::noise);
  CUgraphExec graph =
      captured(stream, [&] { gpu.launch("step_words", stream, first.address, first.words(), 5U); });
  Arrays arrays = pages_of(gpu, kBeyondRam, samples::Kind::noise, kTouchedBytes);
  EXPECT_EQUAL(cuGraphLaunch(graph, stream), CUDA_ERROR_OUT_OF_MEMORY);

  std::vector<CUdeviceptr> all;
  for (const Array& array : arrays.each) all.push_back(array.address);
  const CUdeviceptr table = device_memory(2 * kMiB);
  MUST(cuMemcpyHtoD(table, all.data(), all.size() * sizeof all[0]));
  EXPECT_EQUAL(gpu.try_launch("step_through_table", nullptr, table, 0U, std::uint64_t{1}, 0U),
               CUDA_ERROR_OUT_OF_MEMORY);
  arrays.verify();

  // With less allocated, the same graph brings back all that is left.
  free_all_but(arrays, 7);
  MUST(cuGraphLaunch(graph, stream));
  first.expect_step(5);
  first.verify(stream);
  arrays.verify();
}

TEST_CASE("tiers: a launch that reaches more than fits is refused, and loses nothing") {
  const ScratchFolder folder;
  check_all(in_disk_modes(tight(reach_more_than_fits), folder), [](const Outcome& outcome) {
    used_the_disk(outcome);
    CHECK(outcome.events("no_room") == 2);
    CHECK(outcome.lines_with("(graph)") == 1);
  });
}

PROGRAM(bypass_the_gate_while_parked) {
  const Gpu gpu;
  const auto set = resolved<decltype(&cuMemsetD32Async)>("cuMemsetFutureAsync", 14000);
  Arrays arrays = pages_of(gpu, kBeyondRam, samples::Kind::bf16, kTouchedBytes);
  EXPECT_EQUAL(set(arrays.each[0].address, 1, 1, nullptr), CUDA_ERROR_OUT_OF_MEMORY);
  arrays.verify();
  free_all_but(arrays, 9);
  for (Array& array : arrays.each) MUST(set(array.address, array.expected[0] = 1, 1, nullptr));
  arrays.verify();
}

TEST_CASE("tiers: an unknown function is called only once nothing is parked", "[sim][plain]") {
  const ScratchFolder folder;
  check(on_disk(tight(bypass_the_gate_while_parked), folder)
            .with({{"SPILLWAY_SIM_DRIVER_VERSION", "14000"}}),
        [](const Outcome& outcome) { CHECK(outcome.events("no_room") == 1); });
}

PROGRAM(lose_the_budget) {
  const Gpu gpu;
  const bool has_disk = std::getenv("SPILLWAY_DISK") != nullptr;
  Arrays arrays = pages_of(gpu, 10, samples::Kind::noise, has_disk ? kTouchedBytes : 0);
  for (Array& array : arrays.each) array.expected.resize(kTouchedBytes / 4);
  MUST(cuCtxSynchronize());
  CUarray unpaged = flat_array(kTightBudget / (kFlatShape.Width * 4));
  await_in_log("\"reason\":\"budget\"", kTightBudget / (2 * kMiB));
  MUST(cuArrayDestroy(unpaged));
  arrays.step(1);
  arrays.verify();
}

TEST_CASE("tiers: an idle process whose budget falls to nothing is parked whole") {
  const ScratchFolder folder;
  const Child child = tight(lose_the_budget);
  check_all(
      {on_disk(child, folder).with({{"SPILLWAY_HOST", "6M"}}), compressing(with_small_host(child))},
      stayed_within_limits);
}

PROGRAM(contend_for_room) {
  const Gpu gpu;
  // Each kernel is given more than the budget, and two of them more than fits.
  const auto work = [&] {
    gpu.make_current();
    CUstream stream = new_stream();
    Array to(gpu, kTouchedBytes, stream, device_memory(8 * kMiB));
    const Array from(gpu, kTouchedBytes, stream, device_memory(6 * kMiB));
    for (int round = 0; round < 3; ++round) to.mix(from, stream);
    to.verify(stream);
  };
  const std::array threads{std::jthread(work), std::jthread(work), std::jthread(work)};
}

TEST_CASE("tiers: launches that fit only one at a time take turns") {
  const ScratchFolder folder;
  check_all(in_disk_modes(tight(contend_for_room), folder), stayed_within_limits);
}

PROGRAM(wait_for_room) {
  const Gpu gpu;
  HeldKernel held;
  Array busy(gpu, kTouchedBytes, nullptr, device_memory(12 * kMiB));
  Array waiting(gpu, kTouchedBytes, nullptr, device_memory(12 * kMiB));
  const Arrays others = pages_of(gpu, 4, samples::Kind::noise, kTouchedBytes);
  MUST(cuCtxSynchronize());
  held.start(busy, new_stream());
  const std::jthread release = held.let_go_soon();
  waiting.step(1, new_stream());
  MUST(cuCtxSynchronize());
  for (const Array& array : {busy, waiting}) array.verify();
  others.verify();
}

TEST_CASE("tiers: a running kernel's pages are not parked for another's") {
  const ScratchFolder folder;
  check(by_lru(on_disk(tight(wait_for_room), folder)), used_the_disk);
}

PROGRAM(share_parked_memory) {
  const Gpu gpu;
  CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle handle = 0;
  CUdeviceptr mapped = 0;
  MUST(cuMemCreate(&handle, 4 * kMiB, &properties, 0));
  MUST(cuMemAddressReserve(&mapped, 8 * kMiB, 0, 0, 0));  // its kernels are opaque
  MUST(cuMemMap(mapped, 4 * kMiB, 0, handle, 0));
  MUST(cuMemSetAccess(mapped, 4 * kMiB, &access, 1));
  Arrays shared = pages_of(gpu, 1, samples::Kind::bf16);
  for (const std::uint64_t at : {0 * kMiB, 2 * kMiB}) {
    shared.each.push_back(page_of(gpu, samples::Kind::bf16, 256 * kKiB, mapped + at));
  }
  const Arrays others = pages_of(gpu, kBeyondRam, samples::Kind::noise, kTouchedBytes);
  read_all(others);
  shared.step(1);
  read_all(others);

  int exported = -1;
  MUST(cuMemExportToShareableHandle(&exported, handle, properties.requestedHandleTypes, 0));
  const unsigned on = 1;
  MUST(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, shared.each[0].address));
  read_all(others);
  shared.step(1);
  shared.verify();
  others.verify();
}

TEST_CASE("tiers: parked memory can be mapped in pieces, exported, and held in place") {
  const ScratchFolder folder;
  check_all(in_disk_modes(tight(share_parked_memory), folder), used_the_disk);
}

PROGRAM(outlive_the_context) {
  Arrays arrays;
  {
    const Gpu gpu;
    for (int i = 0; i < kBeyondRam; ++i) {
      CUdeviceptr address = 0;
      MUST(cuMemAllocAsync(&address, 2 * kMiB, nullptr));
      arrays.each.push_back(page_of(gpu, samples::Kind::bf16, kTouchedBytes, address));
    }
    // A freed block that is parked, and then used again.
    MUST(cuMemFreeAsync(arrays.each[0].address, nullptr));
    MUST(cuMemAllocAsync(&arrays.each[0].address, 2 * kMiB, nullptr));
    arrays.each[0] = page_of(gpu, samples::Kind::fp32, kTouchedBytes, arrays.each[0].address);
    read_all(arrays);
    MUST(cuDevicePrimaryCtxRelease(0));
  }
  const Gpu gpu;
  arrays.verify();
}

TEST_CASE("tiers: a pool's parked pages outlive their context", "[sim][plain]") {
  const ScratchFolder folder;
  check_all(in_disk_modes(tight(outlive_the_context), folder), used_the_disk);
}

PROGRAM(park_despite_failure) {
  const Gpu gpu;
  Arrays arrays = pages_of(gpu, 13, samples::Kind::bf16, 64 * kKiB);
  // Only one call fails, so a second attempt must work.
  const auto insist = [](auto call) {
    if (call() != CUDA_SUCCESS) MUST(call());
  };
  std::vector<std::uint32_t> read(arrays.each[0].words());
  const std::string symbol = argument.substr(0, argument.find(' '));
  for (std::uint64_t nth = 1; nth <= std::stoull(argument.substr(symbol.size())); ++nth) {
    fail_call(symbol, nth, CUDA_ERROR_UNKNOWN);
    for (std::uint64_t i = 0; i < 3; ++i) {
      Array& array = arrays.each[(3 * nth + i) % arrays.each.size()];
      if (i == 0) {
        insist([&] { return gpu.try_launch("step_words", nullptr, array.address, 8UL, 1U); });
        for (std::size_t word = 0; word < 8; ++word) {
          array.expected[word] = stepped(array.expected[word], 1);
        }
      }
      insist([&] { return cuMemcpyDtoH(read.data(), array.address, array.bytes()); });
      EXPECT(read == array.expected);
    }
  }
  fail_call(symbol, 0, CUDA_SUCCESS);
  arrays.verify();
  release_context_and_expect_no_leak();
}

TEST_CASE("tiers: a driver call that fails while pages are parked is rolled back") {
  const ScratchFolder folder;
  const auto child = [&](const char* calls) {
    return failable(by_lru(on_disk(tight(park_despite_failure, calls), folder)));
  };
  std::vector children{compressing(child("cuLaunchKernel 12"))};
  if (!sanitized()) {
    children.insert(children.end(),
                    {compressing(child("cuEventRecord 12")), compressing(child("cuMemMap 5")),
                     child("cuMemUnmap 5"), child("cuMemcpyAsync 20")});
  }
  check_all(children, [](const Outcome& outcome) {
    used_the_disk(outcome);
    CHECK(outcome.summary("failed_moves") > 0);
  });
}

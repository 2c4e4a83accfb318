// A kernel that cuBLAS launches reaches the call's operands, however the program found the
// function.
#include "tests/driver/harness/graphs.hpp"
#include "tests/driver/harness/known_code.hpp"
#include "tests/driver/harness/sweep.hpp"
#include "tests/loading/cublas_stand_in.hpp"

namespace {

// One version of the stand-in, by a route: linked, global, dlsym, default or dlvsym.
class Blas {
 public:
  Blas(const Gpu& gpu, CUstream stream, std::string route, int major)
      : gpu_(gpu), stream_(stream), route_(std::move(route)), major_(major) {
    const bool is_global = route_ == "global" || route_ == "default";
    client_ = dlopen(built("tests/libclient" + std::to_string(major) + ".so").c_str(),
                     RTLD_NOW | (is_global ? RTLD_GLOBAL : RTLD_LOCAL));
  }

  // Mixes each of `from` into the one of `to` at the same place.
  void strided(const std::vector<Array*>& to, const std::vector<Array*>& from) const {
    const auto stride = [](const std::vector<Array*>& arrays) {
      return static_cast<long long>(arrays.back()->address - arrays.front()->address) / 4;
    };
    const int words = static_cast<int>(to[0]->words());
    const stand_in::Handle handle{launch_product, this};
    const int status = find<decltype(&cublasSgemmStridedBatched)>("cublasSgemmStridedBatched")(
        &handle, 0, 0, words, 1, 1, nullptr, pointer(from[0]->address), words, stride(from),
        nullptr, 1, 0, nullptr, pointer(to[0]->address), words, stride(to),
        static_cast<int>(to.size()));
    EXPECT_EQUAL(status, major_);
    for (std::size_t i = 0; i < to.size(); ++i) to[i]->expect_mix(*from[i]);
  }

  // Mixes in the start of `from`, and then the bias.
  void lt(Array& to, const Array& from, const Array* bias = nullptr) const {
    const auto column = [](const Array& array) {
      const auto rows = static_cast<std::int64_t>(array.words());
      return stand_in::Layout{.rows = rows, .columns = 1, .leading_dimension = rows};
    };
    const stand_in::Layout layout_from = column(from);
    const stand_in::Layout layout_to = column(to);
    const stand_in::Description description{pointer(bias != nullptr ? bias->address : 0)};
    const stand_in::Handle handle{launch_product, this};
    const int status = find<decltype(&cublasLtMatmul)>("cublasLtMatmul")(
        &handle, &description, nullptr, pointer(from.address), &layout_from, nullptr, nullptr,
        nullptr, nullptr, nullptr, pointer(to.address), &layout_to, nullptr, nullptr, 0, stream_);
    EXPECT_EQUAL(status, major_);
    to.expect_mix(from);
    if (bias != nullptr) to.expect_mix(*bias);
  }

  // Steps the array that the table leads to.
  void batched(CUdeviceptr table, Array& target) const {
    const auto launch = [](const stand_in::Product& product, const void* context) {
      const Blas& blas = *static_cast<const Blas*>(context);
      blas.gpu_.launch("step_through_table", blas.stream_, product.c, 0U, product.layout_c.rows,
                       1U);
    };
    const int words = static_cast<int>(target.words());
    const stand_in::Handle handle{launch, this};
    find<decltype(&cublasSgemmBatched)>("cublasSgemmBatched")(&handle, 0, 0, words, 1, 1, nullptr,
                                                              pointer(table), words, nullptr, 1,
                                                              nullptr, pointer(table), words, 1);
    target.expect_step(1);
  }

 private:
  static const void* pointer(CUdeviceptr address) { return reinterpret_cast<const void*>(address); }

  static void launch_product(const stand_in::Product& product, const void* context) {
    const Blas& blas = *static_cast<const Blas*>(context);
    const stand_in::Layout& c = product.layout_c;
    blas.gpu_.launch("mix_strided", blas.stream_, product.c, c.batch_stride, product.a,
                     product.layout_a.batch_stride, c.rows, c.batch_count);
    if (product.bias != nullptr)
      blas.gpu_.launch("mix_words", blas.stream_, product.c, product.bias, c.rows);
  }

  template <typename Function>
  [[nodiscard]] Function find(const std::string& name) const {
    if (route_ == "linked" || route_ == "global")
      return *static_cast<Function*>(dlsym(client_, ("linked_" + name).c_str()));
    const std::string version =
        (name.starts_with("cublasLt") ? "libcublasLt.so." : "libcublas.so.") +
        std::to_string(major_);
    return reinterpret_cast<Function>(
        route_ == "dlvsym" ? dlvsym(client_, name.c_str(), version.c_str())
                           : dlsym(route_ == "dlsym" ? client_ : RTLD_DEFAULT, name.c_str()));
  }

  const Gpu& gpu_;
  CUstream stream_;
  std::string route_;
  int major_;
  void* client_;
};

}  // namespace

// The argument is a route, and then the versions to load.
PROGRAM(multiply_by_each_route) {
  const Gpu gpu;
  const Sweep sweep;
  Array to = lone_array(gpu);
  Array from = lone_array(gpu);
  std::istringstream words(argument);
  std::string route;
  words >> route;
  std::vector<Blas> versions;
  for (int major = 0; words >> major;) versions.emplace_back(gpu, nullptr, route, major);
  for (const Blas& blas : versions) {
    blas.strided({&to}, {&from});
    blas.lt(to, from);
  }
  to.verify();
}

TEST_CASE("cuBLAS 12 and 13 are known by every route, each call going to its own version",
          "[sim][threads]") {
  std::vector<Child> children;
  for (const char* route :
       {"linked 12 13", "global 13 12", "dlsym 13 12", "dlvsym 12 13", "default 13"})
    children.push_back(tight(multiply_by_each_route, route));
  check_all(children, [](const Outcome& outcome) {
    CHECK(reach_of_kernel(outcome, "mix_strided") == std::vector<std::string>{"driver"});
  });
}

TEST_CASE("cuBLAS 11 is left alone, so that its kernels reach everything", "[sim][plain]") {
  std::vector<Child> children;
  for (const char* route : {"linked 11", "dlsym 11", "dlvsym 11", "linked 13 11"})
    children.push_back(tight(multiply_by_each_route, route));
  check_all(children, [](const Outcome& outcome) {
    CHECK(reach_of_kernel(outcome, "mix_strided") ==
          std::vector<std::string>{"driver: unknown code"});
  });
}

PROGRAM(capture_products) {
  const Gpu gpu;
  CUstream stream = new_stream();
  const Blas blas(gpu, stream, "linked", 13);
  Arrays arrays = pressure(gpu, stream);
  CUgraph products = captured_graph(stream, [&] {
    for (std::size_t i = 1; i < arrays.each.size(); ++i)
      blas.lt(arrays.each[i], arrays.each[i - 1]);
  });
  CUgraph clone = nullptr;
  MUST(cuGraphClone(&clone, products));
  MUST(cuGraphDestroy(products));
  MUST(cuGraphLaunch(instantiated(clone), stream));
  arrays.verify(stream);
}

TEST_CASE("cut graphs: a captured product keeps its operands", "[sim][plain]") {
  check(tight(capture_products), [](const Outcome& outcome) {
    CHECK(outcome.all("graph").at(0).texts.at("reason") == "cut");
    CHECK(reach_of_kernel(outcome, "mix_strided") == std::vector<std::string>{"driver"});
  });
}

PROGRAM(look_for_cublas) {
  for (const auto& [name, version] : {std::pair{"cublasSgemm_v2", "libcublas.so.12"},
                                      std::pair{"cublasLtMatmul", "libcublasLt.so.13"}}) {
    for (void* scope : {RTLD_DEFAULT, RTLD_NEXT, dlopen(nullptr, RTLD_LAZY)}) {
      EXPECT(dlsym(scope, name) == nullptr);
      EXPECT(dlerror() != nullptr);  // NOLINT(concurrency-mt-unsafe): per thread in glibc
    }
    EXPECT(dlvsym(RTLD_DEFAULT, name, version) == nullptr);
  }
}

TEST_CASE("a process without cuBLAS finds none of its functions", "[sim][plain]") {
  check(preloaded(look_for_cublas));
}

PROGRAM(sweep_beside_product) {
  const Gpu gpu;
  CUstream stream = new_stream();
  const Blas blas(gpu, stream, "linked", 13);
  const CUdeviceptr arena = argument.starts_with("arena") ? device_memory(32 * kMiB) : 0;
  const Sweep sweep(arena);
  std::vector<Array> arrays;
  for (std::uint64_t i = 0; i < 3; ++i) {
    const bool fills_its_page = arena != 0 && i == 1;
    arrays.emplace_back(gpu, fills_its_page ? 2 * kMiB : kTouchedBytes, stream,
                        arena != 0 ? arena + (12 + i) * 2 * kMiB : device_memory(2 * kMiB));
  }
  const CUdeviceptr table = device_memory(sizeof(CUdeviceptr));
  MUST(cuMemcpyHtoDAsync(table, &arrays[0].address, sizeof table, stream));
  Array* const from = &arrays[0];
  std::vector operands{arrays[0].address, arrays[1].address};
  if (arena == 0) operands.push_back(arrays[2].address);
  // Brings them to the device. Only the first of a batch would be fetched for the product.
  for (const Array& array : arrays) array.verify(stream);

  HeldCallback callback(stream);
  if (argument == "forwards") blas.strided({&arrays[1], &arrays[2]}, {from, from});
  if (argument == "backwards") blas.strided({&arrays[2], &arrays[1]}, {from, from});
  if (argument == "pointers") blas.batched(table, arrays[0]);
  if (argument == "arena") blas.lt(arrays[0], arrays[1]);
  if (argument == "arena with bias") blas.lt(arrays[0], arrays[1], &arrays[2]);
  sweep.run_between_marks(operands);
  callback.let_go();
  for (const Array& array : arrays) array.verify(stream);
  sweep.run();
}

TEST_CASE("a product's strides lead into other allocations, and the rest may move",
          "[sim][plain]") {
  check(by_lru(tight(sweep_beside_product, GENERATE("forwards", "backwards"))),
        others_moved_beside_it);
}

TEST_CASE("an arena's other tiles move beside a product", "[sim]") {
  check(by_lru(tight(sweep_beside_product, "arena")), others_moved_beside_it);
}

TEST_CASE("a product on arrays of pointers reaches everything", "[sim][plain]") {
  check(by_lru(tight(sweep_beside_product, "pointers")), nothing_moved_beside_it);
}

TEST_CASE("a bias that begins where an operand ends may reach all of its arena", "[sim][plain]") {
  check(by_lru(tight(sweep_beside_product, "arena with bias")), nothing_moved_beside_it);
}

// Stand-ins for the libraries whose tensors the adapters follow. A macro chooses which.
#include <atomic>
#include <cstddef>
#include <cstdint>

#define EXPORT [[gnu::visibility("default")]]

namespace c10 {

struct Device {
  std::int8_t type;
  std::int8_t index;
};

// NOLINTNEXTLINE(readability-identifier-naming): PyTorch's name.
EXPORT void reportMemoryUsageToProfiler(void* data, std::int64_t change, std::size_t allocated,
                                        std::size_t reserved, Device device);

}  // namespace c10

#if defined(LIBRARY_c10)

std::atomic<std::size_t> g_profiled_bytes = 0;

void c10::reportMemoryUsageToProfiler(void* /*data*/, std::int64_t /*change*/,
                                      std::size_t allocated, std::size_t /*reserved*/,
                                      Device /*device*/) {
  g_profiled_bytes = allocated;
}

extern "C" EXPORT std::size_t profiled_bytes() { return g_profiled_bytes; }

#elif defined(LIBRARY_c10_cuda)

extern "C" EXPORT void report(std::uint64_t address, std::int64_t change, std::size_t allocated) {
  c10::reportMemoryUsageToProfiler(reinterpret_cast<void*>(address), change, allocated, 0, {1, 0});
}

// Makes this library the one that calls the driver.
extern "C" EXPORT int call_from_here(int (*function)(...), std::uint64_t first,
                                     std::uint64_t second, std::uint64_t third,
                                     std::uint64_t fourth) {
  const volatile int result = function(first, second, third, fourth);
  return result;
}

#else

namespace {
int g_placed = 0;  // by this copy of the library
}

// A buffer is its usage, and a tensor its size and then its address.
extern "C" EXPORT int ggml_backend_buffer_get_usage(const int* buffer) { return *buffer; }

extern "C" EXPORT std::size_t ggml_backend_buffer_get_alloc_size(const int* /*buffer*/,
                                                                 const std::uint64_t* tensor) {
  return tensor[0];
}

extern "C" EXPORT int ggml_backend_tensor_alloc(const int* /*buffer*/, std::uint64_t* tensor,
                                                std::uint64_t address) {
  tensor[1] = address;
  ++g_placed;
  return 0;
}

// As in ggml, the call comes from the library that holds the function.
extern "C" EXPORT bool place(int usage, std::uint64_t address, std::uint64_t bytes) {
  std::uint64_t tensor[] = {bytes, 0};
  const int before = g_placed;
  return ggml_backend_tensor_alloc(&usage, tensor, address) == 0 && tensor[1] == address &&
         g_placed == before + 1;
}

#endif

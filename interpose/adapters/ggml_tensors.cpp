// Where ggml puts weights and the KV cache, each of which is one allocation of many tensors.
//
// Every tensor gets its address from ggml_backend_tensor_alloc. Spillway exports that function too,
// and passes each call on. A static build of ggml never calls it.
#include "interpose/base/next_function.hpp"
#include "interpose/base/runtime.hpp"

namespace spillway::adapters::ggml {
namespace {

// A ggml_backend_buffer_usage. The tensors of such a buffer take turns at the same addresses.
constexpr int kComputeBuffer = 2;

// `real` tells which copy of ggml the buffer belongs to.
void note_placement(void* buffer, void* tensor, DeviceAddress address, const void* real) noexcept
    try {
  static constinit NextFunction get_usage("ggml_backend_buffer_get_usage", "libggml");
  // It includes the padding that kernels read after a quantized tensor's last row.
  static constinit NextFunction get_bytes("ggml_backend_buffer_get_alloc_size", "libggml");
  Process* process = active_process();
  Pager* pager = process != nullptr ? process->owner_of(address) : nullptr;
  if (pager == nullptr || !process->services.adapters.activate(Adapter::ggml_tensors)) return;
  const auto usage_of = get_usage.as<int (*)(void*)>(real);
  const auto bytes_of = get_bytes.as<std::size_t (*)(void*, void*)>(real);
  if (usage_of == nullptr || bytes_of == nullptr) {
    process->services.adapters.turn_off(Adapter::ggml_tensors);
  } else if (usage_of(buffer) != kComputeBuffer) {
    pager->report({{address, bytes_of(buffer, tensor)}, TensorReport::Kind::placed});
  }
} catch (const std::exception&) {
  // Work that points into an unknown tensor reaches its whole allocation.
}

}  // namespace

extern "C" [[gnu::visibility("default")]] int ggml_backend_tensor_alloc(void* buffer, void* tensor,
                                                                        void* address) {
  constexpr int kFailed = -1;  // a ggml_status
  static constinit NextFunction next("ggml_backend_tensor_alloc", "libggml");
  const auto real = next.as<decltype(&ggml_backend_tensor_alloc)>(__builtin_return_address(0));
  if (real == nullptr) return kFailed;
  const int status = real(buffer, tensor, address);
  note_placement(buffer, tensor, reinterpret_cast<DeviceAddress>(address),
                 reinterpret_cast<const void*>(real));
  return status;
}

}  // namespace spillway::adapters::ggml

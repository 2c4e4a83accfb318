#include "pager/work/kernel_arguments.hpp"

#include <algorithm>
#include <cstring>

namespace spillway {
namespace {

bool read_buffer(void** extra, std::vector<std::byte>& bytes) {
  const std::byte* buffer = nullptr;
  const std::size_t* size = nullptr;
  for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) {
      buffer = static_cast<const std::byte*>(extra[1]);
    } else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) {
      size = static_cast<const std::size_t*>(extra[1]);
    } else {
      return false;
    }
  }
  if (buffer == nullptr || size == nullptr) return false;
  bytes.assign(buffer, buffer + *size);
  return true;
}

}  // namespace

KernelArguments::Launch KernelArguments::read(CUfunction function, void** parameters, void** extra,
                                              std::vector<std::byte>& bytes) {
  std::unique_lock lock(mutex_);
  auto known = layouts_.find(function);
  if (known == layouts_.end()) {
    lock.unlock();  // the query may load the kernel, and wait for the GPU to do so
    Layout layout = query(function);
    layout.kernel =
        new_kernel(log_.is_on() ? name_of(function, layout) : nullptr, code_.origin_of(function));
    lock.lock();
    known = layouts_.emplace(function, std::move(layout)).first;
  }
  const Layout& layout = known->second;
  if (parameters == nullptr) return {layout.kernel, extra != nullptr && read_buffer(extra, bytes)};

  bytes.assign(layout.bytes, std::byte{0});
  for (const Parameter& parameter : layout.parameters) {
    if (*parameters == nullptr) return {layout.kernel, false};
    std::memcpy(bytes.data() + parameter.offset, *parameters++, parameter.bytes);
  }
  return {layout.kernel, layout.known};
}

std::vector<std::size_t> KernelArguments::offsets(CUfunction function) {
  const std::lock_guard lock(mutex_);
  std::vector<std::size_t> offsets;
  if (const auto known = layouts_.find(function); known != layouts_.end()) {
    for (const Parameter& parameter : known->second.parameters) offsets.push_back(parameter.offset);
  }
  return offsets;
}

// A launch takes a CUfunction or a CUkernel, and only the matching query knows it.
KernelArguments::Layout KernelArguments::query(CUfunction function) const {
  for (const bool as_kernel : {false, true}) {
    Layout layout{.is_library_kernel = as_kernel};
    CUresult result = CUDA_SUCCESS;
    while (result == CUDA_SUCCESS) {
      const std::size_t index = layout.parameters.size();
      Parameter next;
      result = as_kernel ? driver_.kernel_get_param_info(reinterpret_cast<CUkernel>(function),
                                                         index, &next.offset, &next.bytes)
                         : driver_.func_get_param_info(function, index, &next.offset, &next.bytes);
      if (result != CUDA_SUCCESS) break;
      layout.parameters.push_back(next);
      layout.bytes = std::max(layout.bytes, next.offset + next.bytes);
    }
    layout.known = result == CUDA_ERROR_INVALID_VALUE && !layout.parameters.empty();
    if (layout.known) return layout;
  }
  return {};
}

const char* KernelArguments::name_of(CUfunction function, const Layout& layout) const {
  const char* name = nullptr;
  if (!layout.is_library_kernel && driver_.func_get_name(&name, function) == CUDA_SUCCESS)
    return name;
  const CUresult result = driver_.kernel_get_name(&name, reinterpret_cast<CUkernel>(function));
  return result == CUDA_SUCCESS ? name : nullptr;
}

std::shared_ptr<Kernel> KernelArguments::new_kernel(const char* name, CodeOrigin& origin) {
  const std::uint64_t id = ++kernels_;
  if (name != nullptr) {
    log_.record("kernel",
                {{"kernel", id}, {"name", log_.keep(name)}, {"library", origin.library.c_str()}});
  }
  return std::make_shared<Kernel>(id, origin);
}

void KernelArguments::forget(std::span<const void* const> functions) {
  const std::lock_guard lock(mutex_);
  for (const void* function : functions) layouts_.erase(function);
}

void KernelArguments::forget_all() {
  const std::lock_guard lock(mutex_);
  layouts_.clear();
}

}  // namespace spillway

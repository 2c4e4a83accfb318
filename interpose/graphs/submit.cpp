#include "interpose/graphs/submit.hpp"

#include <array>
#include <utility>

#include "interpose/adapters/operands.hpp"
#include "interpose/hook_kinds.hpp"

namespace spillway::graphs {
namespace {

class Submitter {
 public:
  Submitter(Process& process, CUstream stream) : process_(process), stream_(stream) {}

  CUresult operator()(KernelStep& step) {
    CUlaunchConfig config = step.config;
    config.hStream = stream_;
    config.attrs = step.attributes.data();
    config.numAttrs = step.attributes.size();
    parameters_.clear();
    for (const std::size_t offset : step.offsets) parameters_.push_back(&step.arguments[offset]);
    std::size_t bytes = step.arguments.size();
    std::array<void*, 5> buffer{CU_LAUNCH_PARAM_BUFFER_POINTER, step.arguments.data(),
                                CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes, CU_LAUNCH_PARAM_END};
    const bool is_buffer = parameters_.empty();
    const OperandsScope scope(step.operands);
    return Launch<describe::kernel_ex>::run(process_, real(driver_.launch_kernel_ex), &config,
                                            step.function, is_buffer ? nullptr : parameters_.data(),
                                            is_buffer ? buffer.data() : nullptr);
  }

  CUresult operator()(const LinearCopy& step) const {
    return Async<describe::copy>::run(process_, real(driver_.memcpy_async), step.to, step.from,
                                      step.bytes, stream_);
  }

  CUresult operator()(const CUDA_MEMCPY3D& step) const {
    return Async<describe::copy_3d>::run(process_, real(driver_.memcpy_3d_async), &step, stream_);
  }

  CUresult operator()(const CUDA_MEMSET_NODE_PARAMS& step) const {
    if (step.elementSize == 1)
      return fill<std::uint8_t>(driver_.memset_8_async, driver_.memset_rows_8_async, step);
    if (step.elementSize == 2)
      return fill<std::uint16_t>(driver_.memset_16_async, driver_.memset_rows_16_async, step);
    return fill<std::uint32_t>(driver_.memset_32_async, driver_.memset_rows_32_async, step);
  }

  CUresult operator()(const CUDA_HOST_NODE_PARAMS& step) const {
    return Gated<describe::host_function>::run(process_, real(driver_.launch_host_func), stream_,
                                               step.fn, step.userData);
  }

  CUresult operator()(const EventStep& step) const {
    return step.waits ? driver_.stream_wait_event(stream_, step.event, 0)
                      : driver_.event_record(step.event, stream_);
  }

  // A graph that has such a step is never cut.
  CUresult operator()(std::monostate /*unknown*/) const { return CUDA_ERROR_NOT_SUPPORTED; }

 private:
  // Puts the thread back inside the library call that launched a kernel.
  class OperandsScope {
   public:
    explicit OperandsScope(const std::optional<NamedOperands>& named)
        : outer_(std::exchange(adapters::t_operands, named ? &operands_ : nullptr)) {
      if (!named) return;
      for (const Span& span : named->spans) operands_.add(span);
      for (const DeviceAddress pointer : named->pointers)
        operands_.add_pointer(reinterpret_cast<const void*>(pointer));
    }
    OperandsScope(const OperandsScope&) = delete;
    OperandsScope& operator=(const OperandsScope&) = delete;
    ~OperandsScope() { adapters::t_operands = outer_; }

   private:
    adapters::Operands operands_;
    const adapters::Operands* outer_;
  };

  template <typename Function>
  static Real<Function> real(Function function) {
    return {function, false, nullptr};
  }

  template <typename Element>
  CUresult fill(auto one_row, auto rows, const CUDA_MEMSET_NODE_PARAMS& step) const {
    const auto value = static_cast<Element>(step.value);
    if (step.height == 1) {
      return Async<describe::fill<Element>>::run(process_, real(one_row), step.dst, value,
                                                 step.width, stream_);
    }
    return Async<describe::fill_2d<Element>>::run(process_, real(rows), step.dst, step.pitch, value,
                                                  step.width, step.height, stream_);
  }

  Process& process_;
  const Driver& driver_ = process_.driver;
  CUstream stream_;
  std::vector<void*> parameters_;
};

}  // namespace

CUresult submit_steps(Process& process, GraphSteps& steps, CUstream stream) {
  Submitter submitter(process, stream);
  for (GraphStep& step : steps.in_order) {
    if (step.is_enabled) SPILLWAY_TRY(std::visit(submitter, step.action));
  }
  return CUDA_SUCCESS;
}

}  // namespace spillway::graphs

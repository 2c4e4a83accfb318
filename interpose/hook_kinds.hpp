// The kinds of hook that hook_table.inc names. Each has call(real, the entry point's arguments).
#pragma once

#include <tuple>
#include <utility>

#include "interpose/adapters/pytorch_allocator.hpp"
#include "interpose/base/entry_points.hpp"
#include "interpose/base/runtime.hpp"
#include "interpose/code.hpp"
#include "interpose/describe.hpp"
#include "interpose/graphs.hpp"
#include "interpose/lifecycle.hpp"
#include "interpose/mapping.hpp"
#include "interpose/memory.hpp"
#include "interpose/queries.hpp"
#include "interpose/sharing.hpp"
#include "interpose/stream_ordered.hpp"
#include "interpose/unpaged.hpp"
#include "pager/process/gate_scope.hpp"

namespace spillway {

struct Initialise {
  static CUresult call(auto real, unsigned flags) {
    SPILLWAY_TRY(real(flags));
    return start_once(adapters::pytorch::is_allocating);
  }
};

struct Resolve {
  static CUresult call(auto real, const char* name, void** function, auto... rest) {
    SPILLWAY_TRY(real(name, function, rest...));
    if (name != nullptr && function != nullptr) *function = substitute(name, *function);
    return CUDA_SUCCESS;
  }
};

// All other kinds have run(process, real, arguments), and only pass calls on while inactive.
template <typename Kind>
struct WhenActive {
  static CUresult call(auto real, auto... arguments) {
    Process* process = active_process();
    return process == nullptr ? real(arguments...) : Kind::run(*process, real, arguments...);
  }
};

template <auto Handler>
struct By : WhenActive<By<Handler>> {
  static CUresult run(Process& process, auto real, auto... arguments) {
    return Handler(process, real, arguments...);
  }
};

// Gives `describe` as many leading arguments as it takes.
template <typename... Parameters>
void describe_with(void (*describe)(describe::Call&, Parameters...), describe::Call& call,
                   auto... arguments) {
  [[maybe_unused]] const std::tuple all(arguments...);
  [&]<std::size_t... Index>(std::index_sequence<Index...>) {
    describe(call, std::get<Index>(all)...);
  }
  (std::index_sequence_for<Parameters...>());
}

inline CUresult pass_gate(describe::Call& call, auto real, auto... arguments) {
  if (call.overruns) return CUDA_ERROR_INVALID_VALUE;
  if (!call.watched) return real(arguments...);
  call.work.stream = real.resolve(call.work.stream);
  GateScope gate_scope(call.process, call.work);
  SPILLWAY_TRY(gate_scope.enter());
  return real(arguments...);
}

template <auto Describe, bool EndsInStream = false>
struct Gated : WhenActive<Gated<Describe, EndsInStream>> {
  static CUresult run(Process& process, auto real, auto... arguments) {
    const Bypassing bypassing(process.services.bypass);
    describe::Call call(process, !bypassing);
    if constexpr (EndsInStream) {
      call.work.stream = std::get<sizeof...(arguments) - 1>(std::tuple(arguments...));
    }
    describe_with(Describe, call, arguments...);
    return pass_gate(call, real, arguments...);
  }
};

template <auto Describe>
using Async = Gated<Describe, true>;

// A launch may load its kernel or grow local memory, and so run out of device memory.
template <auto Describe>
struct Launch : WhenActive<Launch<Describe>> {
  static CUresult run(Process& process, auto real, auto... arguments) {
    process.services.bypass.launches.fetch_add(1, std::memory_order_relaxed);
    const CUresult result = process.with_room(0, [&] {
      if (const Bypassing bypassing{process.services.bypass}) return real(arguments...);
      describe::Call call(process, true);
      describe_with(Describe, call, arguments...);
      return pass_gate(call, real, arguments...);
    });
    LaunchCounts::note_launch();
    return result;
  }
};

template <auto Describe>
struct LaunchesKernel : WhenActive<LaunchesKernel<Describe>> {
  static CUresult run(Process& process, auto real, auto... arguments) {
    SPILLWAY_TRY(Launch<Describe>::run(process, real, arguments...));
    if (!process.services.captures.any()) return CUDA_SUCCESS;
    const std::tuple all(arguments...);
    CUstream stream = nullptr;
    if constexpr ((std::is_same_v<decltype(arguments), CUstream> || ...)) {
      stream = std::get<CUstream>(all);
    } else {
      stream = std::get<const CUlaunchConfig*>(all)->hStream;
    }
    graphs::kernel_launched(process, std::get<CUfunction>(all), real.resolve(stream));
    return CUDA_SUCCESS;
  }
};

// Whether a graph call has the gate show host pages as device memory. That waits for the work in
// flight. An executable that can be cut is spared it, since its steps can take a refused change.
enum class ShowsPages : std::uint8_t { never, always, if_executable_runs_whole };

// The driver checks the addresses in a graph's copies and memsets, so they have to be mapped. The
// argument at `Index` holds or describes them.
template <std::size_t Index, ShowsPages Shows = ShowsPages::never>
struct BuildsGraph : WhenActive<BuildsGraph<Index, Shows>> {
  static CUresult run(Process& process, auto real, auto... arguments) {
    for (const auto& pager : process.pagers()) pager->prepare_for_graph();
    return process.with_room(0, [&] {
      const Bypassing bypassing(process.services.bypass);
      describe::Call call(process, !bypassing);
      call.work.runs = false;
      const std::tuple all(arguments...);
      if constexpr (Shows == ShowsPages::if_executable_runs_whole) {
        call.work.sets_node = call.watched && graphs::has_to_run_whole(process, std::get<0>(all));
      } else {
        call.work.sets_node = Shows == ShowsPages::always;
      }
      graphs::describe_part(call, std::get<Index>(all));
      return pass_gate(call, real, arguments...);
    });
  }
};

template <std::size_t Index>
using SetsNode = BuildsGraph<Index, ShowsPages::always>;

struct InstantiatesGraph : WhenActive<InstantiatesGraph> {
  static CUresult run(Process& process, auto real, CUgraphExec* executable, CUgraph graph,
                      auto... rest) {
    SPILLWAY_TRY(BuildsGraph<1>::run(process, real, executable, graph, rest...));
    graphs::instantiated(process, *executable, graph);
    return CUDA_SUCCESS;
  }
};

template <typename Kind>
struct ChangesGraph : WhenActive<ChangesGraph<Kind>> {
  static CUresult run(Process& process, auto real, CUgraphExec executable, auto... rest) {
    if constexpr (((std::is_same_v<decltype(rest), CUgraph> ||
                    std::is_same_v<decltype(rest), CUgraphNodeParams*>) ||
                   ...)) {
      graphs::await_cut_launches(process, executable);
    }
    const CUresult answer = Kind::run(process, real, executable, rest...);
    const auto repeat = [&] { return real(executable, rest...); };
    return graphs::follow({process, executable, answer, std::cref(repeat)}, rest...);
  }
};

using ChangesTransfer = ChangesGraph<BuildsGraph<2, ShowsPages::if_executable_runs_whole>>;

struct BeginsCapture : WhenActive<BeginsCapture> {
  static CUresult run(Process& process, auto real, CUstream stream, auto... rest) {
    return lifecycle::begin_capture(process, real.resolve(stream),
                                    [&] { return real(stream, rest...); });
  }
};

struct NeedsRoom : WhenActive<NeedsRoom> {
  static CUresult run(Process& process, auto real, auto... arguments) {
    return process.with_room(0, [&] { return real(arguments...); });
  }
};

struct CreatesContext : WhenActive<CreatesContext> {
  static CUresult run(Process& process, auto real, CUcontext* context, auto... rest) {
    const CUdevice device = std::get<sizeof...(rest) - 1>(std::tuple(rest...));
    SPILLWAY_TRY(process.with_room_on(device, [&] { return real(context, rest...); }));
    process.context_created(*context);
    return CUDA_SUCCESS;
  }
};

struct LoadsCode : WhenActive<LoadsCode> {
  static CUresult run(Process& process, auto real, auto* loaded, auto source, auto... rest) {
    SPILLWAY_TRY(NeedsRoom::run(process, real, loaded, source, rest...));
    const bool wants_variables = process.services.follows_stored_addresses();
    process.code.add(*loaded, code::origin_of(process, source, real.caller),
                     wants_variables ? code::variables_in(source) : std::vector<std::string>());
    return CUDA_SUCCESS;
  }
};

struct GivesFunction : WhenActive<GivesFunction> {
  static CUresult run(Process& process, auto real, auto* function, auto found_in, auto... rest) {
    SPILLWAY_TRY(NeedsRoom::run(process, real, function, found_in, rest...));
    process.code.add_function(*function, found_in);
    return CUDA_SUCCESS;
  }
};

struct CreatesTexture : WhenActive<CreatesTexture> {
  static CUresult run(Process& process, auto real, CUtexObject* texture,
                      const CUDA_RESOURCE_DESC* resource, auto... rest) {
    SPILLWAY_TRY(Gated<describe::texture_object>::run(process, real, texture, resource, rest...));
    const DeviceAddress address = describe::memory_behind(resource);
    if (process.owner_of(address) != nullptr) process.textures.add(*texture, address);
    return CUDA_SUCCESS;
  }
};

struct DestroysTexture : WhenActive<DestroysTexture> {
  static CUresult run(Process& process, auto real, CUtexObject texture) {
    process.textures.remove(texture);
    return real(texture);
  }
};

struct UnloadsCode : WhenActive<UnloadsCode> {
  static CUresult run(Process& process, auto real, auto loaded) {
    code::unloading(process, loaded);
    return real(loaded);
  }
};

template <bool Managed>
struct GivesVariable : WhenActive<GivesVariable<Managed>> {
  static CUresult run(Process& process, auto real, CUdeviceptr* address, size_t* bytes, auto loaded,
                      const char* name) {
    size_t own_bytes = 0;
    if (bytes == nullptr && address != nullptr) bytes = &own_bytes;
    SPILLWAY_TRY(NeedsRoom::run(process, real, address, bytes, loaded, name));
    // A scan of managed memory would take it from under the CPU.
    if (address != nullptr)
      code::found_variable(process, Managed ? nullptr : loaded, {*address, *bytes});
    return CUDA_SUCCESS;
  }
};

struct ReleasesUnpaged : WhenActive<ReleasesUnpaged> {
  static CUresult run(Process& process, auto real, auto memory) {
    return unpaged::release(process, unpaged::key_of(memory), [&] { return real(memory); });
  }
};

// Processes that share memory may wait for each other, so they must not be made to take turns.
template <typename Kind>
struct Joins : WhenActive<Joins<Kind>> {
  static CUresult run(Process& process, auto real, auto... arguments) {
    if (!process.services.identity.joined.exchange(true)) process.services.sharing_sync.request();
    return Kind::run(process, real, arguments...);
  }
};

struct Synchronises : WhenActive<Synchronises> {
  static CUresult run(Process& process, auto real, auto... arguments) {
    SPILLWAY_TRY(real(arguments...));
    for (const auto& pager : process.pagers()) pager->note_synchronisation();
    return CUDA_SUCCESS;
  }
};

}  // namespace spillway

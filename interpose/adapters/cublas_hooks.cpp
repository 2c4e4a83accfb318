// Turns each row of cublas_table.inc into an export, and into a function that dlsym can hand out.
//
// An export carries cuBLAS's own symbol version, and is not the default one. So only a reference
// that was linked against that very version binds to it, and a process without cuBLAS finds none.
#include "interpose/adapters/cublas_hooks.hpp"

#include <atomic>
#include <cstring>
#include <new>
#include <utility>

#include "interpose/adapters/cublas_lt.hpp"
#include "interpose/base/entry_points.hpp"
#include "interpose/base/loaded_libraries.hpp"
#include "interpose/base/next_function.hpp"
#include "interpose/base/runtime.hpp"

namespace spillway::adapters::cublas {
namespace {

// The real function, for one place that calls it. A process may hold several copies of cuBLAS.
struct Binding {
  void* function = nullptr;
  Call::GetAttribute get_layout_attribute = nullptr;
  Call::GetAttribute get_product_attribute = nullptr;
  const void* caller = nullptr;
  // One of cuBLAS's functions calls another. Only the outer call says what the memory means.
  bool is_inner = false;
  const Binding* next = nullptr;
};

struct Row {
  const char* symbol;
  const char* version;
  void* (*hook_for_dlsym)();
  std::atomic<const Binding*> linked = nullptr;  // a list
  std::atomic<const Binding*> found = nullptr;   // by dlsym
};

Binding bind(const Row& row, void* function) {
  void* library = keep_loaded(library_holding(function));
  const auto getter = [&](const char* name) {
    return reinterpret_cast<Call::GetAttribute>(find_in(library, name, row.version));
  };
  return {function, getter("cublasLtMatrixLayoutGetAttribute"),
          getter("cublasLtMatmulDescGetAttribute")};
}

Binding binding_for(Row& row, const void* caller) {
  for (const Binding* known = row.linked; known != nullptr; known = known->next) {
    if (known->caller == caller) return *known;
  }
  const char* path = library_holding(caller);
  void* function = find_next(row.symbol, row.version, path, "cublas");
  if (function == nullptr) return {};
  Binding binding = bind(row, function);
  binding.caller = caller;
  binding.is_inner = path != nullptr && file_name_of(path).starts_with("libcublas");
  if (auto* kept = new (std::nothrow) Binding(binding)) {
    kept->next = row.linked;
    while (!row.linked.compare_exchange_weak(kept->next, kept)) {
    }
  }
  return binding;
}

// A captured kernel may run long after the job has ceased to fit.
bool wants_operands() {
  const Process* process = active_process();
  return process != nullptr &&
         (process->services.bypass.watchers != 0 || process->services.captures.any());
}

template <typename... Arguments>
[[gnu::noinline]] int describe_and_call(void (*describe)(Call&, Arguments...),
                                        const Binding& binding, Arguments... arguments) {
  constexpr int kNotInitialised = 1;  // a cublasStatus_t
  const auto real = reinterpret_cast<int (*)(Arguments...)>(binding.function);
  if (real == nullptr) return kNotInitialised;
  if (binding.is_inner || !wants_operands()) return real(arguments...);
  Call call{{}, binding.get_layout_attribute, binding.get_product_attribute};
  describe(call, arguments...);
  const Operands* outer =
      std::exchange(t_operands, call.operands.is_complete() ? &call.operands : nullptr);
  const int status = real(arguments...);
  t_operands = outer;
  return status;
}

template <Row& Own, auto Describe>
struct Hook;

template <Row& Own, typename... Arguments, void (*Describe)(Call&, Arguments...)>
struct Hook<Own, Describe> {
  static int linked(Arguments... arguments) {
    return describe_and_call(Describe, binding_for(Own, __builtin_return_address(0)), arguments...);
  }
  static int found(Arguments... arguments) {
    return describe_and_call(Describe, *Own.found, arguments...);
  }
  static void* address() { return reinterpret_cast<void*>(&found); }
};

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and types.
#define SPILLWAY_CUBLAS_ROW(row, symbol, version, ...)                           \
  namespace {                                                                    \
  extern Row row;                                                                \
  using Hook_##row = Hook<row, __VA_ARGS__>;                                     \
  constinit Row row{symbol, version, &Hook_##row::address};                      \
  }                                                                              \
  extern "C" [[gnu::used]] const auto spillway_hook_##row = &Hook_##row::linked; \
  asm(".pushsection .text\n.globl spillway_" #row "\n.type spillway_" #row       \
      ", @function\n"                                                            \
      "spillway_" #row ":\nendbr64\njmp *spillway_hook_" #row                    \
      "(%rip)\n"                                                                 \
      ".symver spillway_" #row ", " symbol "@" version "\n.popsection");
// NOLINTEND(bugprone-macro-parentheses)
#include "interpose/adapters/cublas_table.inc"
#undef SPILLWAY_CUBLAS_ROW

namespace {

constexpr auto kHookRows = std::to_array<Row*>({
#define SPILLWAY_CUBLAS_ROW(row, ...) &(row),
#include "interpose/adapters/cublas_table.inc"  // NOLINT(readability-duplicate-include)
#undef SPILLWAY_CUBLAS_ROW
});

}  // namespace

bool is_hooked(const char* name) {
  return std::ranges::any_of(kHookRows,
                             [&](const Row* row) { return std::strcmp(row->symbol, name) == 0; });
}

void* substitute(const char* name, void* function) {
  for (Row* row : kHookRows) {
    if (std::strcmp(row->symbol, name) != 0 ||
        find_in(keep_loaded(library_holding(function)), name, row->version) != function) {
      continue;
    }
    const Binding* bound = row->found;
    if (bound == nullptr) {
      const auto* made = new (std::nothrow) Binding(bind(*row, function));
      if (row->found.compare_exchange_strong(bound, made)) {
        bound = made;
      } else {
        delete made;
      }
    }
    // A second copy of the same version goes unhooked, and so counts as unknown code.
    return bound != nullptr && bound->function == function ? row->hook_for_dlsym() : function;
  }
  return function;
}

}  // namespace spillway::adapters::cublas

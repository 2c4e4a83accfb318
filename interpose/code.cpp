#include "interpose/code.hpp"

#include "interpose/adapters/code_source.hpp"
#include "interpose/base/loaded_libraries.hpp"
#include "support/base/file.hpp"
#include "support/cuda/code_image.hpp"

namespace spillway::code {
namespace {

constexpr Bytes kLargestFileRead = 64 * kMiB;

std::string_view name_of_library_at(const Process& process, const void* address) {
  const char* path = library_holding(address);
  if (path == nullptr) return {};
  return *path != 0 ? file_name_of(path) : process.services.program;
}

}  // namespace

CodeOrigin& origin_of(Process& process, const void* image, const void* caller) {
  const adapters::CodeSource source{name_of_library_at(process, image),
                                    name_of_library_at(process, caller)};
  if (source.library().empty()) return process.services.origins.named("(unknown)");
  const std::optional<Adapter> adapter = adapters::adapter_for(source);
  return process.services.origins.named(source.library(),
                                        adapter && process.services.adapters.activate(*adapter));
}

// A file could hold anyone's code.
CodeOrigin& origin_of(Process& process, const char* /*path*/, const void* caller) {
  const std::string_view loader = name_of_library_at(process, caller);
  return process.services.origins.named(loader.empty() ? "(unknown)" : loader);
}

std::vector<std::string> variables_in(const void* image) { return writable_variables_in(image); }

std::vector<std::string> variables_in(const char* path) {
  const std::optional<std::string> image = read_file(path, kLargestFileRead);
  return image ? writable_variables_in(image->c_str()) : std::vector<std::string>();
}

CUresult library_module(Process& process, Real<PFN_cuLibraryGetModule_v12000> real,
                        CUmodule* module, CUlibrary library) {
  SPILLWAY_TRY(process.with_room(0, [&] { return real(module, library); }));
  process.code.add_part(*module, library);
  return CUDA_SUCCESS;
}

void found_variable(Process& process, const void* code, Span span) {
  Variable variable{.span = span, .code = process.code.whole_of(code)};
  variable.context = current_context(process.driver);
  process.add_variable(variable);
}

void unloading(Process& process, const void* code) {
  process.kernel_arguments.forget(process.code.unload(code));
  for (const auto& pager : process.pagers()) pager->forget_variables(code);
}

}  // namespace spillway::code

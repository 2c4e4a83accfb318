#include "interpose/base/loaded_libraries.hpp"

#include <link.h>
#include <unwind.h>

#include <algorithm>
#include <span>

namespace spillway {
namespace {

// Unlike dladdr, this does not search a library's symbols, which takes milliseconds in PyTorch's.
template <typename Predicate>
const char* first_library(Predicate is_wanted) {
  struct Search {
    Predicate& is_wanted;
    const char* path = nullptr;
  } search{is_wanted};
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* data) {
        Search& own = *static_cast<Search*>(data);
        if (own.is_wanted(*library)) own.path = library->dlpi_name;
        return own.path != nullptr ? 1 : 0;
      },
      &search);
  return search.path;
}

}  // namespace

const char* library_holding(const void* address) {
  return first_library([&](const dl_phdr_info& library) {
    const auto offset = reinterpret_cast<ElfW(Addr)>(address) - library.dlpi_addr;
    return std::ranges::any_of(
        std::span(library.dlpi_phdr, library.dlpi_phnum), [&](const auto& segment) {
          return segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz;
        });
  });
}

std::string_view calling_library(std::string_view skipped) {
  struct Search {
    const char* own;
    std::string_view skipped;
    std::string_view found;
  } search{library_holding(reinterpret_cast<const void*>(&calling_library)), skipped, {}};
  _Unwind_Backtrace(
      [](_Unwind_Context* context, void* data) {
        Search& own = *static_cast<Search*>(data);
        const char* path = library_holding(reinterpret_cast<const void*>(_Unwind_GetIP(context)));
        if (path == nullptr) return _URC_END_OF_STACK;
        if (path == own.own || file_name_of(path).starts_with(own.skipped)) return _URC_NO_REASON;
        own.found = file_name_of(path);
        return _URC_END_OF_STACK;
      },
      &search);
  return search.found;
}

const char* library_named(std::string_view part, int index) {
  return first_library([&](const dl_phdr_info& library) {
    return file_name_of(library.dlpi_name).find(part) != std::string_view::npos && index-- == 0;
  });
}

}  // namespace spillway

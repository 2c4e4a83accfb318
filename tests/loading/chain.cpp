// One link of a chain of libraries that each wrap the next through RTLD_NEXT. LINK is its digit.
#include <dlfcn.h>

#ifndef LINK
#define LINK 4
#endif

#pragma GCC visibility push(default)
extern "C" {

int chain() {
  const auto next = reinterpret_cast<int (*)()>(dlsym(RTLD_NEXT, "chain"));
  return (next == nullptr ? 0 : next() * 10) + LINK;
}

#if LINK == 4
// Names that begin like the driver's, in a library that is loaded privately.
int cudnnCreate() { return 5; }
int curl_easy_init() { return 6; }

// RTLD_DEFAULT searches the caller's own scope, so this too needs the caller's address.
int finds_own_symbol() { return dlsym(RTLD_DEFAULT, "cudnnCreate") != nullptr ? 1 : 0; }
#endif
}
#pragma GCC visibility pop

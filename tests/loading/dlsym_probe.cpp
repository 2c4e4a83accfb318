// A program without CUDA that prints what dlsym tells it. Its argument is a library to open.
#include <dlfcn.h>

#include <cstdio>
#include <initializer_list>

extern "C" int chain();

int main(int argc, char** argv) {
  void* library = argc == 2 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : nullptr;
  if (library == nullptr) return 2;
  std::printf("chain %d\n", chain());
  for (const char* name : {"cudnnCreate", "cuMemAlloc_v2", "curl_easy_init", "cuGetProcAddress",
                           "finds_own_symbol", "cuLaunchNothing", "no_such_name", ""}) {
    const auto function = reinterpret_cast<int (*)()>(dlsym(library, name));
    const char* error = dlerror();
    std::printf("%s %d %s\n", name, function == nullptr ? -1 : function(),
                error == nullptr ? "no error" : error);
  }
  for (void* scope : {RTLD_DEFAULT, RTLD_NEXT}) {
    const void* found = dlsym(scope, "cudnnCreate");
    const char* error = dlerror();
    std::printf("%p %s\n", found, error == nullptr ? "no error" : error);
  }
}

// Catch2's runner, compiled once for every test program and every sanitizer.
#if __has_include(<catch2/catch_session.hpp>)
#include <catch2/catch_session.hpp>
#else
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
#endif

int run_catch(int argc, char** argv) { return Catch::Session().run(argc, argv); }

// Weak, for a test program that has more to do.
[[gnu::weak]] int main(int argc, char** argv) { return run_catch(argc, argv); }

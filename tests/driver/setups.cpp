#include "tests/driver/setups.hpp"

#include <link.h>

#include "tests/driver/files.hpp"

std::string preload_list(const std::string& libraries) {
  std::string runtime;
  dl_iterate_phdr(
      [](dl_phdr_info* loaded, std::size_t, void* found) {
        const std::string name = std::filesystem::path(loaded->dlpi_name).filename();
        if (name.starts_with("libasan") || name.starts_with("libtsan")) {
          *static_cast<std::string*>(found) = name + ":";
        }
        return 0;
      },
      &runtime);
  return runtime + libraries;
}

Child bare(const Program& program, const std::string& argument) {
  return {{built("tests/driver"), "--program", program.name, argument}, {}};
}

Child preloaded(const Program& program, const std::string& argument) {
  return bare(program, argument).with({{"LD_PRELOAD", preload_list(built("libspillway.so"))}});
}

Child paged(const Program& program, const std::string& argument) {
  return preloaded(program, argument)
      .with({{"SPILLWAY_VRAM", std::to_string(kBudget / kMiB) + "M"}, {"SPILLWAY_PAGE", "2M"}});
}

std::vector<Child> in_moving_modes(const Child& child) {
  std::vector<Child> children;
  for (const char* policy : {"learned", "lru"}) {
    for (const char* overlap : {"allocations", "off"}) {
      children.push_back(child.with({{"SPILLWAY_POLICY", policy}, {"SPILLWAY_OVERLAP", overlap}}));
    }
  }
  return children;
}

std::vector<Child> in_all_modes(const Child& child) {
  auto children = in_moving_modes(child);
  for (const char* overlap : {"allocations", "off"}) {
    children.push_back(
        child.with({{"SPILLWAY_POLICY", "first-fit"}, {"SPILLWAY_OVERLAP", overlap}}));
  }
  return children;
}

void check_all(const std::vector<Child>& children, const Verdict& verdict) {
  for (const Outcome& outcome : run_all(children)) {
    INFO(outcome.report);
    CHECK(outcome.status == 0);
    if (outcome.status == 0 && verdict) verdict(outcome);
  }
}

void evicted_and_fetched(const Outcome& outcome) {
  CHECK(outcome.summary("evictions") > 0);
  CHECK(outcome.summary("fetches") + outcome.summary("prefetches") > 0);
}

void moved_nothing(const Outcome& outcome) {
  CHECK(outcome.events("alloc") > 0);
  CHECK(outcome.events("evict") + outcome.events("fetch") + outcome.events("prefetch") == 0);
  CHECK(outcome.summary("evicted_bytes") + outcome.summary("written_back_bytes") +
            outcome.summary("fetched_bytes") + outcome.summary("prefetched_bytes") ==
        0);
}

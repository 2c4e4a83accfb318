#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <random>
#include <thread>

#include "support/run/forecast.hpp"
#include "tests/catch.hpp"
#include "tests/unit/scratch_folder.hpp"
#include "tools/doctor/check.hpp"
#include "tools/live/snapshot.hpp"

namespace spillway::inspect {
namespace {

struct Forecasts {
  int made = 0;
  int alarming = 0;
  std::optional<Growth> last;
};

// Of an hour of samples, from the `first` on, under a limit of 100 GiB.
Forecasts forecast_for(const std::function<Swing(Bytes sample)>& swing_at, Bytes first = 0) {
  Forecast forecast;
  Forecasts seen;
  for (Bytes sample = 0; sample < 7200; ++sample) {
    forecast.add(swing_at(sample));
    if (sample < first || (sample > 400 && sample % 23 != 0 && sample != 7199)) continue;
    seen.last = forecast.growth(100 * kGiB);
    seen.made += seen.last ? 1 : 0;
    seen.alarming += seen.last && seen.last->is_alarming ? 1 : 0;
  }
  return seen;
}

Swing level(Bytes bytes) { return {bytes, bytes}; }

// A process that publishes ever new figures, beside a child of its own that outlives it.
class Publisher {
 public:
  explicit Publisher(const RunFolder& folder) : pid_(::fork()) {
    if (pid_ != 0) {
      while (read_statuses(folder).empty()) std::this_thread::yield();
      return;
    }
    ::setpgid(0, 0);
    ::alarm(60);
    StatusFile file(folder);
    for (int turn = 0;; ++turn) {
      file.publish(std::string(1000, static_cast<char>('a' + turn % 26)));
      if (turn == 0 && ::fork() == 0) ::_exit(static_cast<int>(::sleep(60)));
    }
  }
  ~Publisher() { ::kill(-pid_, SIGKILL); }

  [[nodiscard]] pid_t pid() const { return pid_; }
  void signal(int signal) const {
    ::kill(pid_, signal);
    ::waitpid(pid_, nullptr, WUNTRACED);
  }

 private:
  pid_t pid_;
};

PublishedStatus published(pid_t pid, const std::string& program = "job") {
  return {"file", pid,
          R"({"event":"process","version":1,"pid":1,"program":")" + program + "\"}\n" +
              R"({"event":"usage","uuid":"GPU-1","allocated_bytes":30,"resident_bytes":20,)" +
              R"("host_bytes":20,"prefetched_bytes":10,"unused_prefetched_bytes":1})"};
}

}  // namespace

TEST_CASE("forecast: steady growth gives the time that is left, also under a sawtooth") {
  const Bytes tooth = GENERATE(Bytes{1}, 7, 100);
  const Forecasts seen = forecast_for(
      [&](Bytes sample) { return level(sample * 10 * kMiB + sample % tooth * (kGiB / tooth)); });
  REQUIRE(seen.last);
  CHECK(seen.last->bytes_per_second == Approx(20 * kMiB).epsilon(0.2));
  CHECK(seen.last->seconds_left == Approx(1500).epsilon(0.2));
  CHECK(seen.last->is_alarming);
  CHECK(seen.last->has_lasted);
}

TEST_CASE("forecast: a search that doubles its batch never counts as lasting growth") {
  // Each trial takes as long as it is large.
  const Bytes samples_per_gib = GENERATE(Bytes{1}, 4, 16);
  Forecast forecast;
  for (Bytes size = 1; size <= 64; size *= 2) {
    for (Bytes sample = 0; sample < size * samples_per_gib; ++sample) {
      forecast.add(level(size * kGiB));
      REQUIRE_FALSE(forecast.growth(70 * kGiB).value_or(Growth()).has_lasted);
    }
  }
}

TEST_CASE("forecast: a slow leak shows, and is no cause for a warning") {
  const Forecasts seen = forecast_for([](Bytes sample) { return level(sample / 200 * kMiB); });
  REQUIRE(seen.last);
  CHECK(seen.last->bytes_per_second == Approx(kMiB / 100.0).epsilon(0.3));
  CHECK(seen.alarming == 0);
}

TEST_CASE("forecast: a flood after a slow leak sets the rate") {
  const Forecasts seen = forecast_for(
      [](Bytes sample) { return level(sample * kKiB + minus_or_zero(sample, 7150) * kGiB); });
  REQUIRE(seen.last);
  CHECK(seen.last->bytes_per_second == Approx(2 * kGiB).epsilon(0.01));
}

TEST_CASE("forecast: a sawtooth of any period is quiet from its first drop on") {
  const Bytes period = GENERATE(Bytes{2}, 5, 16, 17, 63, 200, 1000, 3000);
  const auto tooth = [&](Bytes sample) { return level(sample % period * (95 * kGiB / period)); };
  CHECK(forecast_for(tooth, period).made == 0);
}

TEST_CASE("forecast: noise and the loading of a model give no warning") {
  std::mt19937_64 random(1);
  const auto noise = [&](Bytes) { return Swing{random() % kGiB, 90 * kGiB + random() % kGiB}; };
  CHECK(forecast_for(noise).alarming == 0);
  const Forecasts loading =
      forecast_for([](Bytes sample) { return level(std::min<Bytes>(sample, 120) * kGiB / 2); });
  CHECK(loading.alarming == 0);
  CHECK_FALSE(loading.last);
}

TEST_CASE_METHOD(ScratchFolder, "run folder: a reader sees whole figures until their owner dies") {
  const RunFolder folder{path("run"), true};
  const Publisher publisher(folder);
  for (int turn = 0; turn < 300; ++turn) {
    // On a busy machine a file can be replaced at each try. A real one lasts half a second.
    for (const PublishedStatus& status : read_statuses(folder)) {
      REQUIRE(status.pid == publisher.pid());
      REQUIRE(status.text == std::string(1000, status.text.at(0)));
    }
  }
  publisher.signal(SIGSTOP);
  const auto stopped = read_statuses(folder);
  REQUIRE(stopped.size() == 1);
  using std::filesystem::perms;
  CHECK(std::filesystem::status(folder.path).permissions() == perms::owner_all);
  CHECK(std::filesystem::status(stopped[0].path).permissions() ==
        (perms::owner_read | perms::owner_write));
  publisher.signal(SIGKILL);
  CHECK(read_statuses(folder).empty());
  CHECK_FALSE(std::filesystem::exists(stopped[0].path));
}

TEST_CASE_METHOD(ScratchFolder, "run folder: a default one that others can write to is not used") {
  const std::string other = write("open/notes.status", "kept");
  std::filesystem::permissions(path("open"), std::filesystem::perms::all);
  std::filesystem::create_symlink(root(), path("link"));
  CHECK(StatusFile({path("open"), true}).publish("x") == EPERM);
  CHECK(StatusFile({path("link"), true}).publish("x") != 0);
  CHECK(StatusFile({path("open"), false}).publish("x") == 0);
  CHECK(read_statuses({path("open"), false}).empty());
  CHECK(std::filesystem::exists(other));

  Settings settings;
  CHECK(run_folders(settings, {{"XDG_RUNTIME_DIR", root()}}).front().path == path("spillway"));
  CHECK(run_folders(settings, {{"XDG_RUNTIME_DIR", path("gone")}}).front().path !=
        path("gone/spillway"));
  settings.run_dir = "";
  CHECK(run_folders(settings, {}).empty());
}

TEST_CASE("status: NVML's processes are joined by id, and not guessed at in a container") {
  constexpr unsigned kNobody = 1 << 30;
  const NvmlGpu card{.index = 0, .uuid = "GPU-1", .processes = {{5, kGiB}, {kNobody, kMiB}}};
  const auto joined = join_figures({card}, {published(5)}, false).gpus.at(0).processes;
  REQUIRE(joined.size() == 2);
  CHECK(joined[0].figure("device_bytes") == kGiB);
  CHECK(joined[0].figure("fragmentation") == 0.25);
  CHECK(joined[0].figure("prefetch_accuracy") == 0.9);
  CHECK(joined[1].state == ProcessStatus::State::not_paged);

  const auto apart = join_figures({card}, {published(6)}, false).gpus.at(0).processes;
  REQUIRE(apart.size() == 3);
  CHECK(apart[1].state == ProcessStatus::State::unknown);
}

TEST_CASE("status: a damaged or newer file is named and the others are shown") {
  const Snapshot snapshot = join_figures(
      {}, {{"torn", 2, "{\"ver"}, {"next", 3, R"({"version":2})"}, {"empty", 4}, published(5)},
      true);
  REQUIRE(snapshot.caveats.size() == 3);
  CHECK_THAT(snapshot.caveats[0], ContainsSubstring("torn is damaged"));
  CHECK_THAT(snapshot.caveats[1], ContainsSubstring("next is of a newer"));
  CHECK_THAT(snapshot_as_text(snapshot), ContainsSubstring("5  job"));
}

TEST_CASE("metrics: names stay inside their labels, and equal ids stay apart") {
  const auto odd = published(0, R"(a\"} 1\n\\)");
  const std::string text = snapshot_as_metrics(join_figures({}, {odd, odd}, true));
  for (const std::string pid : {"1", "1-2"})
    CHECK_THAT(text, ContainsSubstring("\nspillway_process_host_bytes{gpu=\"GPU-1\",pid=\"" + pid +
                                       R"(",program="a\"} 1\\u000a\\"} 20)" + "\n"));
}

TEST_CASE_METHOD(ScratchFolder,
                 "doctor: WSL2 and a small cgroup and a far NUMA node get remedies") {
  write("proc/meminfo", "MemTotal: 67108864 kB\nMemAvailable: 60000000 kB\n");
  LoadedSettings loaded;
  loaded.settings.run_dir = path("run");
  for (const Check& check : check_machine(loaded, root()))
    CHECK(check.verdict == Check::Verdict::ok);

  write("proc/sys/kernel/osrelease", "5.15.167.4-microsoft-standard-WSL2\n");
  write("proc/self/cgroup", "0::/\n");
  write("proc/self/mountinfo", "1 1 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n");
  write("sys/fs/cgroup/memory.max", "1073741824\n");
  loaded.settings.run_dir = path("no/such/folder");
  loaded.settings.adapters = false;
  loaded.errors = {"a bad setting"};
  const Checks checks = check_machine(loaded, root());
  for (const Check& check : checks) CHECK_FALSE(check.remedy.empty());
  CHECK(checks.at(2).finding == "memory is limited to 1 GiB of the machine's 64 GiB");

  for (const char* node : {"0", "1", "2", "3"})
    write(std::string("sys/devices/system/node/node") + node + "/x", "");
  write("proc/self/status", "Mems_allowed:\t0d\nMems_allowed_list:\t0,2-3\n");
  for (const int node : {-1, 0, 1, 2, 3})
    CHECK(check_numa(node, root()).remedy.empty() == (node != -1 && node != 1));
}

}  // namespace spillway::inspect

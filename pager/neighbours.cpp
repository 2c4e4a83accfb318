#include "pager/neighbours.hpp"

#include <sys/prctl.h>

#include <cstring>
#include <set>

#include "pager/remote_control.hpp"
#include "support/message.hpp"
#include "support/thread.hpp"

namespace spillway {
namespace {

using namespace std::chrono_literals;

constexpr auto kLongestPause = 100ms;
constexpr auto kBetweenHousekeeping = 50ms;
constexpr auto kBetweenHostReadings = 1s;
constexpr auto kBetweenHostReliefs = 10ms;
// Every ring costs every process a round, so a crowd has to take its time.
constexpr auto kRestForEachPosting = 4us;
constexpr auto kLongestRest = 150ms;

static_assert(sizeof(Claim) <= sizeof(Board::Payload) && std::is_trivially_copyable_v<Claim>);

// Whether the others should hear of the change now, rather than at their next round.
bool is_news(const Claim& now, const Claim& before, bool has_mates) {
  const auto terms = [](const Claim& it) {
    return std::tuple(it.process, it.weight, it.guarantee, it.cap, it.wanted_free, it.host_wanted,
                      it.allowance == kUnlimited);
  };
  const auto conduct = [](const Claim& it) {
    return std::tuple(it.turn, it.pages, +it.active, +it.stuck, +it.starved, +it.brief, +it.joined);
  };
  return terms(now) != terms(before) ||
         (now.allowance != kUnlimited && conduct(now) != conduct(before)) ||
         (has_mates && now.allowance < before.allowance);
}

}  // namespace

void Neighbours::start() {
  services_.rounds.set_running(true);
  try {
    thread_ = start_thread("spillway-share", [this] { run(); });
  } catch (const std::system_error&) {
    services_.rounds.set_running(false);
    print_line("cannot start a thread, so this process runs as if alone");
  }
}

void Neighbours::stop() {
  stopping_ = true;
  services_.rounds.await();
  if (thread_.joinable()) thread_.join();
}

void Neighbours::run() {
  prctl(PR_SET_TIMERSLACK, 1000);
  Rounds& rounds = services_.rounds;
  while (!stopping_) {
    Clock::duration pause = kLongestPause;
    rounds.begin();
    try {
      pause = hold_round();
    } catch (const std::bad_alloc&) {
      // The shares stay as they were until the next round.
    }
    if (stopping_) break;
    rounds.end();
    std::this_thread::sleep_for(
        std::min<Clock::duration>(kRestForEachPosting * postings_ * postings_, kLongestRest));
    if (!rounds.is_requested()) board_.wait(pause);
  }
  board_.close();
  control_.reset();
  rounds.set_running(false);
}

Clock::duration Neighbours::hold_round() {
  std::vector<Pager*> seated;
  for (const auto& pager : pagers_) {
    if (pager->share().is_seated()) seated.push_back(pager.get());
  }
  if (seated.empty()) return kLongestPause;
  keep_house(Clock::now());

  const Clock::time_point now = Clock::now();
  host_cache_ = 0;
  for (Pager* pager : seated) host_cache_ += pager->share().host_cache();
  for (Pager* pager : seated) post(pager->card().device, pager->share().observe(now));
  const std::vector<Claim> others = read_claims(now);
  follow_host(others, now);

  Clock::duration pause = kLongestPause;
  bool has_news = false;
  for (Pager* pager : seated) {
    const std::uint64_t gpu = hash_text(pager->card().uuid);
    std::vector<Claim> on_same_gpu = others;
    std::erase_if(on_same_gpu, [&](const Claim& other) { return other.gpu != gpu; });
    Claim claim = pager->share().decide(std::move(on_same_gpu));
    claim.host_wanted = services_.host.wanted();
    pause = std::min(pause, pager->share().pause());
    if (others.empty()) continue;
    post(pager->card().device, claim);
    const Claim before = std::exchange(announced_[pager->card().device], claim);
    has_news = has_news || is_news(claim, before, !services_.settings.group.empty());
  }
  if (has_news) board_.ring();
  return pause;
}

void Neighbours::keep_house(Clock::time_point now) {
  Identity& identity = services_.identity;
  if (identity.folders.empty() || now < next_housekeeping_) return;
  next_housekeeping_ = now + kBetweenHousekeeping;
  if (board_.is_lost()) {
    if (const int error = board_.open(identity.folders)) identity.warn_of_folder(error);
  }
  if (!control_) control_.emplace(identity.folders.front(), identity.file_stem);
  control_->serve([&](const ControlRequest& request) { return answer(request, pagers_); });
}

void Neighbours::post(CUdevice device, Claim claim) {
  const HostAccount& host = services_.host;
  claim.host_held = host.held();
  claim.host_cache = host_cache_;
  claim.host_wanted = host.wanted();
  claim.asks_only_party = host.is_limited_by_group();
  Board::Payload payload{};
  std::memcpy(payload.data(), &claim, sizeof claim);
  if (const int error = board_.post(device, payload)) {
    services_.identity.warn_of_folder(error);
    board_.close();
  }
}

std::vector<Claim> Neighbours::read_claims(Clock::time_point now) {
  Board::Reading reading = board_.read(now);
  postings_ = reading.postings.size();
  std::vector<Claim> claims;
  for (const auto& [payload, is_silent] : reading.postings) {
    Claim claim;
    std::memcpy(static_cast<void*>(&claim), payload.data(), sizeof claim);
    if (is_silent) claim.fall_silent();
    reading.saw_damage = reading.saw_damage || !claim.is_sane();
    if (claim.is_sane()) claims.push_back(claim);
  }
  if (reading.saw_other_version) {
    services_.identity.warn("a process in " + board_.path() +
                            " runs another version of Spillway; this one does not share with it");
  } else if (reading.saw_damage) {
    services_.identity.warn(board_.path() +
                            " is damaged; this process goes by what is whole in it");
  }
  return claims;
}

void Neighbours::follow_host(std::span<const Claim> others, Clock::time_point now) {
  HostAccount::Others figures;
  Bytes wanted = 0;
  std::set<std::uint64_t> counted;
  for (const Claim& other : others) {
    if (!counted.insert(other.process).second) continue;
    const bool is_mate = other.party == services_.identity.party;
    figures.cache += other.host_cache;
    figures.group_held += is_mate ? other.host_held : 0;
    figures.group_cache += is_mate ? other.host_cache : 0;
    wanted += is_mate || !other.asks_only_party ? other.host_wanted : 0;
  }
  services_.host.follow(figures);
  has_met_others_ = has_met_others_ || !others.empty();
  if (has_met_others_ && now >= next_host_reading_) {
    next_host_reading_ = now + kBetweenHostReadings;
    services_.host.raise_automatic_limit();
  }
  // The one that asked needs a moment to see that it was helped.
  if (wanted == 0 || now < next_host_relief_) return;
  for (const auto& pager : pagers_) {
    const Bytes dropped = wanted != 0 ? pager->share().drop_host_cache(wanted) : 0;
    wanted = minus_or_zero(wanted, dropped);
    host_cache_ = minus_or_zero(host_cache_, dropped);
  }
  next_host_relief_ = Clock::now() + kBetweenHostReliefs;
}

}  // namespace spillway

#include "policy/claimant.hpp"

#include <cmath>
#include <optional>
#include <utility>

#include "policy/division.hpp"
#include "policy/party.hpp"

namespace spillway {
namespace {

// All in seconds.
constexpr double kUntilStuck = 0.6;
constexpr double kTimeToAnswer = 0.25;
constexpr double kUntilSteady = 0.15;
constexpr double kOldestCapacity = 1;
constexpr double kShortestSlice = 0.25;
constexpr double kLongestSlice = 30;
constexpr double kLongestSwitch = 30;
constexpr double kGrowthMemory = 1;
// Back at the gate, every allocation is scanned again.
constexpr double kShortestUnwatchedSlice = 3;

constexpr double kSwitchesInASlice = 15;
constexpr double kNotableGrowth = 1.0 / 32;
constexpr Bytes kSmallestDebt = 2 * kMiB;

// What the others of a capped party leave. Each raises its allowance only into room that the rest
// have posted as given up, so that together they are never over.
Bytes room_in_party(std::span<const Claim> claims) {
  const Party party = parties_of(claims).at(claims.front().party);
  if (party.cap == kUnlimited || party.members.size() == 1) return kUnlimited;
  return minus_or_zero(party.cap, party.sum(claims, [&](const Claim& claim) -> Bytes {
    if (&claim == claims.data()) return 0;
    return claim.stuck ? claim.held : std::max(claim.held, claim.allowance);
  }));
}

}  // namespace

void Claimant::observe(const Observation& now) {
  const double seconds = now.rhythm.seconds;
  now_ += seconds;
  link_rate_ = now.link_rate;
  fetching_ = now.fetching;
  if (phase_ == Phase::switching) {
    switching_for_ += seconds;
    totals_.switch_seconds += seconds;
  } else if (claim.turn != 0) {
    claim.turn_seconds += seconds;
  }
  if (phase_ == Phase::in_turn) totals_.turn_seconds += seconds;
  if (is_charged_) {
    // A request that goes first pays for its own switch, and for the one back.
    const double price = phase_ != Phase::switching ? 1 : claim.brief && claim.turn != 0 ? 2 : 0;
    claim.service += price * seconds / claim.weight;
  }
  if (rhythm_.has_rested(now.rhythm)) growth_ = 0;
  follow_growth(seconds);
  Rhythm::Sample sample = now.rhythm;
  sample.growing = claim.growing;
  rhythm_.follow(sample, phase_, link_seconds_);
  claim.active = rhythm_.is_active() && !claim.rigid;
  claim.brief = rhythm_.is_brief();
  claim.heavy = rhythm_.is_heavy();
  claim.dormant = rhythm_.is_dormant();
  follow_debt(now);
}

void Claimant::follow_growth(double seconds) {
  const auto pages = static_cast<double>(claim.pages);
  if (phase_ != Phase::waiting) growth_ *= std::exp(-seconds / kGrowthMemory);
  growth_ += pages - static_cast<double>(std::exchange(last_pages_, claim.pages));
  claim.growing = growth_ > kNotableGrowth * pages;
}

void Claimant::follow_debt(const Observation& now) {
  const bool owes = claim.held >= claim.allowance + kSmallestDebt;
  if (!owes || claim.held < last_held_ || now.draining) last_paid_at_ = now_;
  last_held_ = claim.held;
  claim.stuck = now_ - last_paid_at_ > kUntilStuck;
  claim.yielding = owes && !claim.stuck;
}

// A claim lags behind its frames, so under pressure a reading counts only while the others hold
// still. If they never do, the middle one of a while's readings stands.
void Claimant::follow_capacity(std::span<const Claim> others, Bytes within_reach) {
  Bytes held = 0;
  for (const Claim& other : others) held += other.held;
  if (std::exchange(others_held_, held) != held) others_changed_at_ = now_;
  const bool came_or_went = std::exchange(others_, others.size()) != others.size();
  const bool is_exact = phase_ == Phase::free || came_or_went || held == 0 ||
                        now_ - others_changed_at_ > kUntilSteady;
  if (is_exact) readings_.clear();
  readings_.push_back(within_reach + held);
  if (!is_exact && now_ - capacity_read_at_ <= kOldestCapacity) return;
  std::ranges::sort(readings_);
  capacity_ = readings_[readings_.size() / 2];
  capacity_read_at_ = now_;
  readings_.clear();
}

// Time spent idle earns no credit.
void Claimant::catch_up(std::span<const Claim> others, const TurnOrder& order) {
  std::optional<double> least;
  double most = 0;
  for (std::size_t i = 0; i < others.size(); ++i) {
    const double service = others[i].service;
    most = std::max(most, service);
    if (order.competes[i + 1]) least = std::min(least.value_or(service), service);
  }
  claim.service = std::max(claim.service, least.value_or(most));
}

Grant Claimant::decide(std::span<const Claim> others, Bytes within_reach, Bytes headroom) {
  follow_capacity(others, within_reach);
  std::vector<Claim> claims{claim};
  claims.insert(claims.end(), others.begin(), others.end());
  claims.front().stuck = false;  // it keeps trying
  Bytes capacity = minus_or_zero(capacity_, headroom);
  for (const Claim& each : claims) capacity = minus_or_zero(capacity, each.wanted_free);

  TurnOrder order = order_turns(claims, capacity);
  if (!std::exchange(competed_, order.competes.front()) && competed_) {
    catch_up(others, order);
    claims.front().service = claim.service;
    order = order_turns(claims, capacity);
  }
  const std::vector<Portion> portions = divide_memory(claims, order.runs, capacity);
  const Portion own = portions.front();

  Grant grant{.allowance = std::min(own.bytes, room_in_party(claims)),
              .kept = own.pressed ? own.bytes : claim.guarantee,
              .runs = order.runs.front(),
              .pressed = own.pressed};
  withheld_ = grant.allowance + kSmallestDebt <= own.bytes;
  const bool needs_much = order.competes.front() || (claim.active && claim.never_turns);
  bool others_owe = withheld_;
  bool others_pay = false;
  for (std::size_t i = 1; i < claims.size(); ++i) {
    const Claim& other = claims[i];
    const bool owes = other.held >= portions[i].bytes + kSmallestDebt;
    others_owe = others_owe || owes;
    others_pay = others_pay || other.yielding;
    grant.contested = grant.contested || (own.pressed && needs_much && other.active);
  }
  others_owe = others_owe && own.bytes != kUnlimited && claim.active && grant.runs;
  if (!std::exchange(others_owed_, others_owe) || others_pay) others_owe_since_ = now_;
  if (others_owe && now_ - others_owe_since_ < kTimeToAnswer) grant.expected = own.bytes;

  if (order.holds.front()) {
    const auto may_need_more = [](const Claim& other) { return other.active && other.growing; };
    grant.to_yield = std::ranges::any_of(others, may_need_more)
                         ? claim.held
                         : std::min(order.overflow, claim.held);
  }
  claim.allowance = grant.allowance;
  follow_turn(order, grant);
  grant.watched = !grant.runs || (grant.contested && !may_go_unwatched());
  return grant;
}

// The gate can double the time of a program with short kernels. Without it, one that waits for the
// GPU cannot be told from an idle one, so a long silence brings the gate back for the turn.
bool Claimant::may_go_unwatched() {
  if (phase_ != Phase::in_turn || claim.brief || claim.unready) return false;
  faded_in_turn_ = faded_in_turn_ || rhythm_.is_fading();
  return !faded_in_turn_ && claim.slice_seconds >= kShortestUnwatchedSlice;
}

void Claimant::follow_turn(const TurnOrder& order, const Grant& grant) {
  const std::uint64_t turn = order.holds.front() ? order.number : 0;
  if (std::exchange(claim.turn, turn) != turn) {
    claim.turn_seconds = 0;
    faded_in_turn_ = false;
    if (turn != 0) ++totals_.turns;
  }

  const bool competes = order.competes.front();
  const bool has_rivals = competes && order.competitors > 1 && order.overflow != 0;
  const bool is_short = std::min(grant.expected, claim.need()) >= claim.held + kSmallestDebt;
  if (!grant.pressed) {
    phase_ = Phase::free;
  } else if (!grant.runs) {
    phase_ = Phase::waiting;
  } else if (claim.active && (is_short || fetching_) && switching_for_ < kLongestSwitch) {
    phase_ = Phase::switching;
  } else {
    phase_ = !has_rivals ? Phase::alone : order.number != 0 ? Phase::in_turn : Phase::sharing;
  }
  if (phase_ != Phase::switching && switching_for_ > 0) {
    last_switch_seconds_ = std::exchange(switching_for_, 0);
  }
  is_charged_ = competes && grant.pressed && grant.runs && (order.number != 0 || !has_rivals);

  if (has_rivals) {
    link_seconds_ = static_cast<double>(order.overflow) / link_rate_;
    claim.starved = rhythm_.is_starved(claim.weight / order.weight);
  }
  const double switch_seconds = std::max(link_seconds_, last_switch_seconds_);
  claim.slice_seconds =
      std::clamp(kSwitchesInASlice * switch_seconds, kShortestSlice, kLongestSlice);
}

}  // namespace spillway

#include "policy/division.hpp"

#include <array>

#include "policy/party.hpp"

namespace spillway {
namespace {

constexpr std::size_t kRounds = 6;  // the last is for what nobody asks for

struct Bid {
  double weight = 1;
  Bytes floor = 0;
  std::array<Bytes, kRounds> up_to{};  // after each round
};

Bid bid_of(const Claim& claim, bool runs) {
  const Bytes kept = std::min(claim.held, claim.want());
  Bid bid{claim.weight, claim.stuck ? claim.held : claim.immovable()};
  if (claim.active && runs) {
    const Bytes most = minus_or_zero(claim.cap, claim.unpaged);
    bid.up_to = {claim.need(), claim.need(), claim.want(), claim.want(), claim.want(), most};
  } else {
    const Bytes needed = std::min(kept, claim.need());
    bid.up_to = {0, needed, needed, claim.dormant ? 0 : kept, kept, kept};
  }
  return bid;
}

// Raises the amounts to one level of bytes for each unit of weight, as high as `total` allows.
bool fill_round(std::span<const Bid> bids, std::size_t round, Bytes total,
                std::vector<Bytes>& amounts) {
  const auto at_level = [&](std::size_t i, double level) {
    const double offered = std::min(level * bids[i].weight, static_cast<double>(kUnlimited));
    return std::max(amounts[i], std::min(static_cast<Bytes>(offered), bids[i].up_to[round]));
  };
  const auto fits = [&](double level) {
    Bytes sum = 0;
    for (std::size_t i = 0; i < bids.size(); ++i) sum += at_level(i, level);
    return sum <= total;
  };
  double high = static_cast<double>(total + 1) / std::ranges::min(bids, {}, &Bid::weight).weight;
  const bool is_met = fits(high);
  double low = is_met ? high : 0;
  for (int halvings = 0; halvings < 64 && high - low > 1e-9 * high; ++halvings) {
    const double middle = (low + high) / 2;
    (fits(middle) ? low : high) = middle;
  }
  for (std::size_t i = 0; i < bids.size(); ++i) amounts[i] = at_level(i, low);
  return is_met;
}

std::vector<Bytes> share_out(std::span<const Bid> bids, Bytes total) {
  std::vector<Bytes> amounts(bids.size());
  std::ranges::transform(bids, amounts.begin(), &Bid::floor);
  std::size_t round = 0;
  while (round < kRounds && fill_round(bids, round, total, amounts)) ++round;
  return amounts;
}

Bid joint_bid(const Party& party, std::span<const Bid> bids, Bytes floor) {
  Bid joint{party.weight};
  for (const Bid& bid : bids) {
    joint.floor += bid.floor;
    for (std::size_t round = 0; round < kRounds; ++round) {
      joint.up_to[round] =
          std::min(joint.up_to[round] + std::max(bid.up_to[round], bid.floor), party.cap);
    }
  }
  joint.floor = std::max(joint.floor, floor);
  return joint;
}

Bytes takes_up(const Claim& claim) { return std::max(claim.want(), claim.held); }

}  // namespace

std::vector<Portion> divide_memory(std::span<const Claim> claims, const std::vector<bool>& runs,
                                   Bytes capacity) {
  const std::map<std::uint64_t, Party> parties = parties_of(claims);
  std::vector<std::vector<Bid>> members_bids;
  std::vector<Bid> bids;
  Bytes wanted = 0;
  for (const auto& [key, party] : parties) {
    std::vector<Bid>& own = members_bids.emplace_back();
    for (const std::size_t i : party.members) own.push_back(bid_of(claims[i], runs[i]));
    bids.push_back(joint_bid(party, own, party.floor(claims)));
    wanted +=
        std::max(std::min(party.sum(claims, takes_up), party.cap), party.sum(claims, &Claim::held));
  }
  const bool card_is_short = claims.size() > 1 && wanted > capacity;
  const std::vector<Bytes> amounts =
      card_is_short ? share_out(bids, capacity) : std::vector<Bytes>();

  std::vector<Portion> portions(claims.size());
  std::size_t place = 0;
  for (const auto& [key, party] : parties) {
    std::vector<Bid>& own = members_bids[place];
    const Bytes amount = card_is_short ? amounts[place] : party.cap;
    ++place;
    if (!card_is_short && (own.size() == 1 || amount == kUnlimited)) continue;
    const bool pressed = card_is_short || party.sum(claims, takes_up) > amount;
    for (Bid& bid : own) {
      if (!pressed) bid.up_to.back() = kUnlimited;
    }
    const std::vector<Bytes> parts = share_out(own, amount);
    for (std::size_t i = 0; i < parts.size(); ++i) portions[party.members[i]] = {parts[i], pressed};
  }
  return portions;
}

}  // namespace spillway

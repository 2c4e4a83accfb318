// The processes that share one quota: a named group, or a process by itself.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "policy/claim.hpp"

namespace spillway {

struct Party {
  std::vector<std::size_t> members;  // places in the list of claims
  // Where members disagree, these are the largest weight and guarantee, and the smallest cap.
  double weight = 0;
  Bytes guarantee = 0;
  Bytes cap = kUnlimited;  // for pages

  [[nodiscard]] Bytes sum(std::span<const Claim> claims, auto figure) const {
    Bytes total = 0;
    for (const std::size_t member : members) total += std::invoke(figure, claims[member]);
    return total;
  }

  // What is not taken from it.
  [[nodiscard]] Bytes floor(std::span<const Claim> claims) const {
    return std::max(sum(claims, &Claim::immovable),
                    std::min({guarantee, cap, sum(claims, &Claim::want)}));
  }
};

inline std::map<std::uint64_t, Party> parties_of(std::span<const Claim> claims) {
  std::map<std::uint64_t, Party> parties;
  for (std::size_t i = 0; i < claims.size(); ++i) {
    Party& party = parties[claims[i].party];
    party.members.push_back(i);
    party.weight = std::max(party.weight, claims[i].weight);
    party.guarantee = std::max(party.guarantee, claims[i].guarantee);
    party.cap = std::min(party.cap, claims[i].cap);
  }
  for (auto& [key, party] : parties) {
    if (party.cap != kUnlimited)
      party.cap = minus_or_zero(party.cap, party.sum(claims, &Claim::unpaged));
  }
  return parties;
}

}  // namespace spillway

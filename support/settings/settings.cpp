#include "support/settings/settings.hpp"

namespace spillway {

std::optional<Bytes> Size::of(Bytes whole) const {
  if (kind == Kind::bytes) return bytes;
  if (kind == Kind::percent) return static_cast<Bytes>(static_cast<double>(whole) * percent / 100);
  return std::nullopt;
}

Size Settings::vram_for(std::size_t device) const {
  if (vram.size() == 1) return vram.front();
  return device < vram.size() ? vram[device] : Size{};
}

const char* name_of(PolicyKind policy) {
  if (policy == PolicyKind::learned) return "learned";
  return policy == PolicyKind::lru ? "lru" : "first-fit";
}

const char* name_of(Overlap overlap) {
  if (overlap == Overlap::off) return "off";
  return overlap == Overlap::automatic ? "auto" : "allocations";
}

const char* name_of(Turns turns) {
  if (turns == Turns::automatic) return "auto";
  return turns == Turns::always ? "always" : "never";
}

}  // namespace spillway

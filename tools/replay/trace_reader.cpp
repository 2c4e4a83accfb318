#include "tools/replay/trace_reader.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <cerrno>
#include <stdexcept>

#include "support/base/file.hpp"

namespace spillway {
namespace {

using trace::Kind;
using Numbers = std::span<const std::uint64_t>;

// No process has more, and a damaged size must not make a replay run for ever.
constexpr Bytes kMostAlive = 8 * kTiB;
constexpr DeviceAddress kHighestAddress = DeviceAddress{1} << 57U;
constexpr std::uint64_t kMostTicks = std::uint64_t{1} << 48U;

struct Damage {
  const char* what;
};

void require(bool condition, const char* what = "a record that makes no sense") {
  if (!condition) throw Damage{what};
}

double seconds_of(std::uint64_t ticks) {
  require(ticks < kMostTicks);
  return static_cast<double>(ticks) / trace::kTicksPerSecond;
}

// Follows what is allocated and mapped, so that a replay can trust every event.
class MemoryCheck {
 public:
  [[nodiscard]] Bytes alive() const { return alive_; }

  void check(const TracedEvent& event) {
    const auto [kind, first, second, is_for_cache] = event;
    if (kind == Kind::allocate || kind == Kind::reserve) add_region({first, second}, kind);
    if (kind == Kind::discard || kind == Kind::reuse) require(regions_.contains(first));
    if (kind == Kind::place_tensor || kind == Kind::allocate_tensor || kind == Kind::free_tensor)
      require(first < kHighestAddress && second != 0 && second <= kMostAlive);
    if (kind == Kind::free) remove_region(first);
    if (kind == Kind::map) map(first, second);
    if (kind == Kind::create) require(handles_.emplace(first, Handle{charge(second)}).second);
    if (kind == Kind::unmap) {
      const auto mapping = mappings_.extract(first);
      require(!mapping.empty());
      --handles_.at(mapping.mapped().handle).mappings;
    }
    if (kind == Kind::release) {
      const auto handle = handles_.extract(first);
      require(handle && handle.mapped().mappings == 0);
      alive_ -= handle.mapped().bytes;
    }
  }

 private:
  struct Handle {
    Bytes bytes;
    int mappings = 0;
  };
  struct Range {
    Span span;
    bool has_pages = false;
    std::uint64_t handle = 0;
  };
  using Ranges = std::map<DeviceAddress, Range>;

  static bool overlaps(const Ranges& ranges, Span span) {
    const Range* last = at_or_before(ranges, span.end() - 1);
    return last != nullptr && last->span.end() > span.address;
  }

  Bytes charge(Bytes bytes) {
    require(bytes != 0 && bytes % kGranule == 0 && bytes <= kMostAlive - alive_);
    alive_ += bytes;
    return bytes;
  }

  void add_region(Span span, Kind kind) {
    require(span.address % kGranule == 0 && span.address > kGranule &&
            span.address < kHighestAddress && span.bytes != 0 && span.bytes <= kMostAlive);
    require(!overlaps(regions_, {span.address - kGranule, span.bytes + 2 * kGranule}));
    if (kind == Kind::allocate) charge(span.bytes);
    regions_[span.address] = {span, kind == Kind::allocate};
  }

  void remove_region(DeviceAddress address) {
    const auto region = regions_.extract(address);
    require(region && !overlaps(mappings_, region.mapped().span));
    if (region.mapped().has_pages) alive_ -= region.mapped().span.bytes;
  }

  void map(DeviceAddress address, std::uint64_t handle) {
    const Range* region = at_or_before(regions_, address);
    require(handles_.contains(handle) && region != nullptr && !region->has_pages &&
            region->span.contains(address));
    const Span span{address, handles_.at(handle).bytes};
    require(span.end() <= region->span.end() && !overlaps(mappings_, span));
    ++handles_.at(handle).mappings;
    mappings_[address] = {.span = span, .handle = handle};
  }

  Ranges regions_;
  Ranges mappings_;
  std::map<std::uint64_t, Handle> handles_;
  Bytes alive_ = 0;
};

class DeviceReader {
 public:
  DeviceTrace trace;

  void read(Kind kind, Numbers numbers) {
    const auto at = [&](std::size_t index) {
      require(index < numbers.size());
      return numbers[index];
    };
    switch (kind) {
      case Kind::card:
        trace.budget = at(0);
        require(at(1) != 0);
        trace.memory_rate = static_cast<double>(at(1));
        break;
      case Kind::link:
        if (at(0) >= kMiB) trace.link_rate = static_cast<double>(at(0));
        break;
      case Kind::allocate:
      case Kind::create:
      case Kind::reserve:
      case Kind::map:
      case Kind::stored:
      case Kind::place_tensor:
      case Kind::allocate_tensor:
      case Kind::free_tensor:
        return add({kind, at(0), at(1)});
      case Kind::free:
      case Kind::release:
      case Kind::unmap:
      case Kind::wait:
      case Kind::discard:
      case Kind::reuse:
        return add({kind, at(0)});
      case Kind::work:
        return add_work(numbers);
      case Kind::forget_works:
        first_work_ = trace.works.size();
        break;
      case Kind::launch:
        require(at(0) < trace.works.size() - first_work_ && trace.memory_rate > 0);
        trace.launches.push_back({first_work_ + at(0), seconds_of(at(1)), seconds_of(at(2))});
        return add({kind, trace.launches.size() - 1});
      case Kind::timing:
        launch_back(at(0)).host_fraction =
            std::min(static_cast<double>(at(2)) / trace::kWholeShare, 1.0);
        launch_back(at(0)).seconds = seconds_of(at(1));
        break;
      case Kind::writes:
        require(at(1) <= numbers.size() - 2);
        return add_writes(launch_back(at(0)), numbers.subspan(2, at(1)));
      default:
        break;
    }
  }

 private:
  void add(const TracedEvent& event) {
    memory_.check(event);
    find_caches(event);
    trace.events.push_back(event);
    trace.peak_bytes = std::max(trace.peak_bytes, memory_.alive());
  }

  // Only the tensors that come later show that a cache made the pages.
  void find_caches(const TracedEvent& event) {
    if (event.kind == Kind::allocate) made_at_[event.first] = trace.events.size();
    if (event.kind == Kind::create) handle_made_at_[event.first] = trace.events.size();
    if (event.kind == Kind::map) made_at_[event.first] = handle_made_at_.at(event.second);
    if (event.kind == Kind::free || event.kind == Kind::unmap) made_at_.erase(event.first);
    if (event.kind != Kind::allocate_tensor) return;
    for (auto it = made_at_.lower_bound(event.first + event.second); it != made_at_.begin();) {
      TracedEvent& making = trace.events[(--it)->second];
      if (it->first + making.second <= event.first) break;
      making.is_for_cache = true;
    }
  }

  TracedLaunch& launch_back(std::uint64_t back) {
    require(back < trace.launches.size());
    return trace.launches[trace.launches.size() - 1 - back];
  }

  void add_work(Numbers numbers) {
    constexpr std::size_t kFixed = 6;
    require(numbers.size() >= kFixed);
    const std::uint64_t flags = numbers[2];
    const Numbers rest = numbers.subspan(kFixed);
    require(numbers[4] <= rest.size() && numbers[5] <= (rest.size() - numbers[4]) / 2);
    const Numbers pointers = rest.first(numbers[4]);
    Work work{.unknown_reach = (flags & trace::kUnknownReach) != 0 ? UnknownReach::as_recorded
                                                                   : UnknownReach::no,
              .kernel = numbers[0],
              .shape = numbers[1],
              .pointers = {pointers.begin(), pointers.end()},
              .copies_to_host = (flags & trace::kCopiesToHost) != 0,
              .has_operands = (flags & trace::kHasOperands) != 0};
    if (numbers[3] != 0) work.traffic = std::min(numbers[3] - 1, kMostAlive);
    for (std::size_t i = 0; i < numbers[5]; ++i) {
      work.spans.push_back({rest[pointers.size() + 2 * i], rest[pointers.size() + 2 * i + 1]});
    }
    if (const Numbers last = rest.subspan(pointers.size() + 2 * numbers[5]); !last.empty()) {
      require(last[0] < last.size());
      const Numbers integers = last.subspan(1, std::min<std::size_t>(last[0], Work::kMostIntegers));
      work.integers = {integers.begin(), integers.end()};
    }
    // A copy's pointers are whatever the program passed.
    const auto is_wild = [](DeviceAddress address) { return address >= kHighestAddress; };
    std::ranges::replace_if(work.pointers, is_wild, 0);
    require(std::ranges::none_of(work.spans, is_wild, &Span::address));
    trace.works.push_back({std::move(work), (flags & trace::kLeadsToPointers) != 0,
                           (flags & trace::kUnknownCode) != 0});
  }

  void add_writes(const TracedLaunch& launch, Numbers places) {
    const Work& work = trace.works[launch.work].work;
    std::vector<bool>& written = trace.writes[{work.kernel, work.pointers.size()}];
    written.resize(work.pointers.size());
    for (const std::uint64_t place : places) {
      require(place < written.size());
      written[place] = true;
    }
  }

  MemoryCheck memory_;
  // Places among the events, by address and by handle.
  std::map<DeviceAddress, std::size_t> made_at_;
  std::map<std::uint64_t, std::size_t> handle_made_at_;
  std::size_t first_work_ = 0;
};

std::uint64_t next_number(std::string_view& bytes) {
  const std::optional<std::uint64_t> number = trace::take_number(bytes);
  require(number || bytes.empty(), "a number that is too long");
  require(number.has_value(), "it is cut short, as when the program is killed");
  return number.value_or(0);
}

void read_header(std::string_view& bytes) {
  if (bytes.empty()) throw std::runtime_error("it is empty");
  if (!bytes.starts_with(trace::kMagic)) {
    throw std::runtime_error(bytes.starts_with("{\"t\":")
                                 ? "it is an event log; record a trace with SPILLWAY_TRACE"
                                 : "it is not a trace; record one with SPILLWAY_TRACE");
  }
  bytes.remove_prefix(trace::kMagic.size());
  const std::uint64_t version = trace::take_number(bytes).value_or(trace::kVersion);
  if (version != trace::kVersion) {
    throw std::runtime_error(fmt::format("its format is version {}, and this Spillway reads {}",
                                         version, trace::kVersion));
  }
}

}  // namespace

Trace parse_trace(std::string_view bytes) {
  const std::size_t size = bytes.size();
  read_header(bytes);
  Trace trace;
  std::map<std::uint64_t, DeviceReader> readers;
  std::size_t offset = 0;
  try {
    std::vector<std::uint64_t> numbers;
    for (std::uint64_t device = 0;;) {
      offset = size - bytes.size();
      const std::uint64_t code = next_number(bytes);
      numbers.clear();
      for (auto count = next_number(bytes); count > 0; --count)
        numbers.push_back(next_number(bytes));
      if (code > std::numeric_limits<std::underlying_type_t<Kind>>::max()) continue;
      const auto kind = static_cast<Kind>(code);
      if (kind == Kind::end) break;
      if (kind == Kind::device && !numbers.empty()) {
        device = numbers[0];
      } else {
        readers[device].read(kind, numbers);
      }
    }
    require(bytes.empty(), "it goes on past its end");
  } catch (const Damage& damage) {
    trace.damage = fmt::format("at byte {} of {}, {}", offset, size, damage.what);
  }
  for (auto& [device, reader] : readers) trace.devices[device] = std::move(reader.trace);
  return trace;
}

Trace read_trace_file(const std::string& path) {
  constexpr Bytes kLargestTrace = 16 * kGiB;
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY));
  std::string bytes;
  const auto read_to = [&](Bytes size) {
    if (!file || !read_until(file.get(), size, bytes)) throw std::runtime_error(error_text(errno));
  };
  read_to(kKiB);
  std::string_view head = bytes;
  read_header(head);
  read_to(kLargestTrace + 1);
  if (bytes.size() > kLargestTrace) throw std::runtime_error(error_text(EFBIG));
  return parse_trace(bytes);
}

}  // namespace spillway

#include "tests/programs/soak/worker.hpp"

#include <cinttypes>

#include "tests/programs/cuda/scrambled.hpp"
#include "tests/programs/soak/mismatch.hpp"

namespace {

constexpr std::uint64_t kWordBytes = sizeof(std::uint32_t);
constexpr std::uint64_t kMostWordsThroughHost = 1 << 18;
constexpr std::uint64_t kMostWordsInSmallBuffer = 1 << 19;
constexpr std::uint64_t kFewestBuffers = 8;
constexpr unsigned kBlocks = 1024;

[[noreturn]] void fail(const Mismatch& mismatch, const char* finder) {
  std::fprintf(stderr, "soak: %s found %u wrong words; 0x%" PRIx64 " holds %08x, not %08x\n",
               finder, mismatch.count, mismatch.address, mismatch.found, mismatch.expected);
  std::_Exit(1);
}

}  // namespace

Worker::Worker(const Module& module, std::uint64_t data_bytes, std::uint64_t seed)
    : fill_kernel_(module.kernel("soak_fill")),
      check_kernel_(module.kernel("soak_check")),
      data_bytes_(data_bytes),
      random_(seed) {
  for (CUstream& stream : streams_) MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  stream_ = streams_.front();
  MUST(cuMemAlloc(&mismatch_, sizeof(Mismatch)));
  MUST(cuMemsetD8Async(mismatch_, 0, sizeof(Mismatch), stream_));
  MUST(cuStreamSynchronize(stream_));
  top_up();
}

void Worker::step() {
  stream_ = streams_[below(streams_.size())];
  const std::size_t index = below(buffers_.size());
  Buffer& buffer = buffers_[index];
  const std::uint64_t percentile = below(100);
  if (percentile < 45) {
    rewrite(buffer, buffer.all);
  } else if (percentile < 55) {
    rewrite(buffer, part_of(buffer, buffer.all.words()));
  } else if (percentile < 70) {
    check(buffer, buffer.all);
  } else if (percentile < 80) {
    copy(buffer, buffers_[(index + 1 + below(buffers_.size() - 1)) % buffers_.size()]);
  } else if (percentile < 85) {
    upload(buffer);
  } else if (percentile < 90) {
    download(buffer);
  } else if (percentile < 95) {
    release(index);
    top_up();
  } else {
    stop_on_mismatch();
  }
}

void Worker::finish() {
  while (!buffers_.empty()) release(buffers_.size() - 1);
  for (CUstream stream : streams_) MUST(cuStreamSynchronize(stream));
  stop_on_mismatch();
  MUST(cuMemFree(mismatch_));
  for (CUstream stream : streams_) MUST(cuStreamDestroy(stream));
}

Range Worker::place_in(const Buffer& buffer, std::uint64_t words) {
  const std::uint64_t first = below(buffer.all.words() - words + 1);
  return {first, first + words};
}

Range Worker::part_of(const Buffer& buffer, std::uint64_t most_words) {
  return place_in(buffer, 1 + below(std::min(most_words, buffer.all.words())));
}

// Small buffers share pages. Most are large and near a few sizes, which keeps the link busy: a
// page of an unusual size needs a new host frame, and making one is far slower than filling it.
std::uint64_t Worker::words_in_new_buffer() {
  const std::uint64_t most = data_bytes_ / kFewestBuffers / kWordBytes;
  const std::uint64_t percentile = below(100);
  if (percentile < 25) return 1 + below(std::min(most, kMostWordsInSmallBuffer));
  if (percentile < 40) return 1 + below(most);
  return most / 4 * (2 + below(3)) - below(most / 256);
}

void Worker::top_up() {
  while (live_bytes_ < data_bytes_) {
    const std::uint64_t words = words_in_new_buffer();
    const Source source = kSources[below(kSources.size())];
    Buffer buffer{allocators_.allocate(source, words * kWordBytes, stream_), {0, words}};
    MUST(cuEventCreate(&buffer.last_use, CU_EVENT_DISABLE_TIMING));
    fill(buffer, buffer.all);
    live_bytes_ += buffer.all.bytes();
    allocated_bytes_ += round_up(buffer.memory.bytes, mapping_granularity());
    buffers_.push_back(buffer);
  }
}

void Worker::release(std::size_t index) {
  const Buffer& buffer = buffers_[index];
  check(buffer, buffer.all);
  Allocators::free(buffer.memory, stream_);
  MUST(cuEventDestroy(buffer.last_use));
  live_bytes_ -= buffer.all.bytes();
  buffers_.erase(buffers_.begin() + static_cast<std::ptrdiff_t>(index));
}

void Worker::check(const Buffer& buffer, Range range) {
  using_buffer(buffer, [&] {
    for (const Stretch& part : buffer.contents.within(range)) {
      launch(check_kernel_, kBlocks, stream_, buffer.at(part.range.first), part.range.words(),
             part.seed, mismatch_);
      checked_bytes_ += part.range.bytes();
    }
  });
}

void Worker::fill(Buffer& buffer, Range range) {
  const std::uint64_t seed = random_();
  using_buffer(buffer, [&] {
    launch(fill_kernel_, kBlocks, stream_, buffer.at(range.first), range.words(), seed);
  });
  buffer.contents.write({range, seed});
}

void Worker::rewrite(Buffer& buffer, Range range) {
  check(buffer, range);
  fill(buffer, range);
}

void Worker::copy(Buffer& to, const Buffer& from) {
  const Range target = part_of(to, from.all.words());
  const Range source = place_in(from, target.words());
  check(to, target);
  using_buffer(from, [&] {
    using_buffer(to, [&] {
      MUST(cuMemcpyDtoDAsync(to.at(target.first), from.at(source.first), target.bytes(), stream_));
    });
  });
  for (const Stretch& part : from.contents.within(source)) {
    const std::uint64_t first = target.first + (part.range.first - source.first);
    to.contents.write({{first, first + part.range.words()}, part.seed});
  }
}

void Worker::upload(Buffer& buffer) {
  const Stretch written{part_of(buffer, kMostWordsThroughHost), random_()};
  std::vector<std::uint32_t> words(written.range.words());
  for (std::uint64_t i = 0; i < words.size(); ++i) words[i] = scrambled(written.seed + i);
  check(buffer, written.range);
  MUST(cuMemcpyHtoDAsync(buffer.at(written.range.first), words.data(), written.range.bytes(),
                         stream_));
  MUST(cuStreamSynchronize(stream_));
  buffer.contents.write(written);
}

void Worker::download(const Buffer& buffer) {
  const Range range = part_of(buffer, kMostWordsThroughHost);
  std::vector<std::uint32_t> words(range.words());
  using_buffer(buffer, [&] {
    MUST(cuMemcpyDtoHAsync(words.data(), buffer.at(range.first), range.bytes(), stream_));
  });
  MUST(cuStreamSynchronize(stream_));
  for (const Stretch& part : buffer.contents.within(range)) {
    for (std::uint64_t word = part.range.first; word < part.range.end; ++word) {
      const std::uint32_t found = words[word - range.first];
      const std::uint32_t expected = scrambled(part.seed + (word - part.range.first));
      if (found != expected) fail({1, found, expected, buffer.at(word)}, "a download");
    }
  }
}

void Worker::stop_on_mismatch() {
  Mismatch mismatch{};
  MUST(cuMemcpyDtoHAsync(&mismatch, mismatch_, sizeof mismatch, stream_));
  MUST(cuStreamSynchronize(stream_));
  if (mismatch.address != 0) fail(mismatch, "a kernel");
}

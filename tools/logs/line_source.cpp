#include "tools/logs/line_source.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <stdexcept>

#include <fmt/format.h>

namespace spillway::inspect {
namespace {

[[noreturn]] void fail_to_read(const std::string& path) {
  throw std::runtime_error(fmt::format("cannot read {}: {}", path, error_text(errno)));
}

}  // namespace

LineSource::LineSource(const std::string& path)
    : path_(path),
      file_(path == "-" ? duplicate(STDIN_FILENO)
                        : FileDescriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY))) {
  if (!file_ || ::fstat(file_.get(), &identity_) != 0) fail_to_read(path_);
}

bool LineSource::fill() {
  constexpr std::size_t kBlock = 64 * kKiB;
  buffer_.erase(0, std::exchange(taken_, 0));
  const std::size_t kept = buffer_.size();
  buffer_.resize(kept + kBlock);
  ssize_t count = 0;
  while ((count = ::read(file_.get(), &buffer_[kept], kBlock)) < 0)
    if (errno != EINTR) fail_to_read(path_);
  buffer_.resize(kept + count);
  bytes_read_ += count;
  return count > 0;
}

std::optional<std::string_view> LineSource::next() {
  do {
    const std::string_view rest = std::string_view(buffer_).substr(taken_);
    const std::size_t end = rest.find('\n');
    std::string_view line = rest.substr(0, end);
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (line.size() > kLongestLine)
      throw std::runtime_error(
          fmt::format("{}:{}: the line is over 1 MiB long, so this is no log of Spillway's", path_,
                      lines_ + 1));
    if (end != std::string_view::npos) {
      taken_ += end + 1;
      ++lines_;
      return line;
    }
  } while (fill());
  return std::nullopt;
}

std::string_view LineSource::take_rest() {
  const std::string_view rest = std::string_view(buffer_).substr(taken_);
  taken_ = buffer_.size();
  if (!rest.empty()) ++lines_;
  return rest;
}

std::string_view LineSource::peek() {
  if (taken_ == buffer_.size()) fill();
  return std::string_view(buffer_).substr(taken_);
}

bool LineSource::is_superseded() const {
  struct stat named {};
  if (path_ == "-" || ::stat(path_.c_str(), &named) != 0) return false;
  return !same_file(named, identity_) || static_cast<Bytes>(named.st_size) < bytes_read_;
}

}  // namespace spillway::inspect

// The server behind `spillway metrics --listen`, in a library that the command loads on need.
#pragma once

#include <functional>
#include <string>

namespace spillway::http {

struct Request {
  std::string host;
  int port = 0;  // 0 for any that is free
  std::function<void(int port)> on_listening;
  std::function<std::string()> metrics;  // called on the server's threads
};

// Returns only on failure, with an errno value or 0.
using Serve = int(const Request&);

inline constexpr const char* kLibrary = "libspillway-http.so";
inline constexpr const char* kEntry = "spillway_serve_v1";

}  // namespace spillway::http

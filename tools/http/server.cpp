#include "tools/http/server.hpp"

#include <httplib.h>

#include <cerrno>

extern "C" [[gnu::visibility("default")]] int spillway_serve_v1(
    const spillway::http::Request& request) {
  httplib::Server server;
  server.set_payload_max_length(0);
  // In place of SO_REUSEPORT, under which a second server would quietly share the port.
  server.set_socket_options([](int socket) {
    const int on = 1;
    ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });
  server.Get("/metrics", [&](const httplib::Request& /*asked*/, httplib::Response& response) {
    response.set_content(request.metrics(), "text/plain; version=0.0.4; charset=utf-8");
  });
  server.Get("/", [](const httplib::Request& /*asked*/, httplib::Response& response) {
    response.set_redirect("/metrics");
  });

  errno = 0;
  int port = request.port;
  if (port == 0)
    port = server.bind_to_any_port(request.host);
  else if (!server.bind_to_port(request.host, port))
    port = -1;
  if (port < 0) return errno;
  request.on_listening(port);
  server.listen_after_bind();
  return errno;
}

#include "tools/live/screen.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>

namespace spillway::inspect {

Screen::Screen() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH})
    sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  signals_ = FileDescriptor(::signalfd(-1, &signals, SFD_CLOEXEC));
  enter();
}

// The second screen, no cursor, and no wrapping of long lines.
void Screen::enter() {
  if (termios modes{}; ::tcgetattr(STDIN_FILENO, &modes) == 0) {
    usual_modes_ = modes;
    modes.c_lflag &= ~(ICANON | ECHO);
    ::tcsetattr(STDIN_FILENO, TCSANOW, &modes);
  }
  write_all(STDOUT_FILENO, "\x1b[?1049h\x1b[?25l\x1b[?7l");
}

void Screen::leave() {
  write_all(STDOUT_FILENO, "\x1b[?7h\x1b[?25h\x1b[?1049l");
  if (usual_modes_) ::tcsetattr(STDIN_FILENO, TCSAFLUSH, &*usual_modes_);
}

void Screen::draw(std::string_view text) {
  winsize size{};
  ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  std::string frame = "\x1b[H";
  int lines = 1;
  for (const char c : text) {
    if (c == '\n' && lines++ == size.ws_row) break;
    if (c == '\n') frame += "\x1b[K";
    frame += c;
  }
  write_all(STDOUT_FILENO, frame + "\x1b[J");
}

Screen::Wish Screen::wait(std::chrono::duration<double> longest) {
  std::array<pollfd, 2> sources{
      {{signals_.get(), POLLIN}, {usual_modes_ ? STDIN_FILENO : -1, POLLIN}}};
  ::poll(sources.data(), sources.size(), static_cast<int>(longest.count() * 1000));
  if (signalfd_siginfo signal{};
      sources[0].revents != 0 && ::read(signals_.get(), &signal, sizeof signal) > 0) {
    if (signal.ssi_signo == SIGWINCH) return Wish::redraw;
    if (signal.ssi_signo != SIGTSTP) return Wish::quit;
    leave();
    std::raise(SIGSTOP);
    enter();
  } else if (char key = 0; sources[1].revents != 0) {
    if (::read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q') return Wish::quit;
  }
  return Wish::redraw;
}

}  // namespace spillway::inspect

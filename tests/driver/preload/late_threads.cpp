// Preloaded, this makes the pager's threads start late, as they do on a busy machine. Each begins
// by setting its timer slack.
#include <linux/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#pragma GCC visibility push(default)
int control_late(int option, long first, long second, long third, long fourth) asm("prctl");
#pragma GCC visibility pop

int control_late(int option, long first, long second, long third, long fourth) {
  if (option == PR_SET_TIMERSLACK) usleep(150'000);
  return static_cast<int>(syscall(SYS_prctl, option, first, second, third, fourth));
}

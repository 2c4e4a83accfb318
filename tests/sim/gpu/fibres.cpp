#include "tests/sim/gpu/fibres.hpp"

#include <array>
#include <cstdint>
#include <cstdlib>
#include <mutex>

// swapcontext makes a system call each time, and sanitizers take longjmp for their own.
extern "C" void sim_switch_stack(void** leaving, void* entering);
asm(R"(
  .pushsection .text
  .globl sim_switch_stack
  .hidden sim_switch_stack
sim_switch_stack:
  .irp register, rbx, rbp, r12, r13, r14, r15
  push %\register
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbp, rbx
  pop %\register
  .endr
  ret
  .popsection
)");

namespace sim::fibres {

Index thread_index;
Index block_index;
Index grid_size;

namespace {

constexpr unsigned kMostThreads = 1024;
constexpr unsigned kSavedRegisters = 6;

struct alignas(64) Fibre {
  std::array<std::uintptr_t, 1024> stack;
  void* top;
};

struct Block {
  std::array<Fibre, kMostThreads> fibres;
  const std::function<void()>* kernel;
  void* scheduler;
  unsigned threads;
  unsigned turn;  // how many have run since the last barrier
  unsigned ended;
  bool backwards;
  bool all_voted;
  bool outcome;
};
Block block;

void* next_stack() {
  if (block.turn == block.threads) return block.scheduler;
  thread_index.x = block.backwards ? block.threads - 1 - block.turn : block.turn;
  ++block.turn;
  return block.fibres[thread_index.x].top;
}

void give_way() {
  void** own = &block.fibres[thread_index.x].top;
  sim_switch_stack(own, next_stack());
}

void begin_fibre() {
  (*block.kernel)();
  ++block.ended;
  give_way();
}

void run_block() {
  for (unsigned i = 0; i < block.threads; ++i) {
    // As if begin_fibre had been called: one word above its address keeps the stack aligned.
    std::uintptr_t* start = block.fibres[i].stack.end() - 2;
    start[0] = reinterpret_cast<std::uintptr_t>(&begin_fibre);
    block.fibres[i].top = start - kSavedRegisters;
  }
  static std::uint32_t shuffle = 1;
  for (block.ended = 0; block.ended == 0; block.outcome = block.all_voted) {
    shuffle = shuffle * 1664525U + 1013904223U;
    block.backwards = shuffle >> 31U != 0;
    block.turn = 0;
    block.all_voted = true;
    sim_switch_stack(&block.scheduler, next_stack());
  }
  if (block.ended != block.threads) std::abort();
}

}  // namespace

void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  static std::mutex running;
  const std::lock_guard lock(running);
  block.kernel = &kernel;
  block.threads = threads;
  grid_size.x = blocks;
  for (block_index.x = 0; block_index.x < blocks; ++block_index.x) run_block();
}

bool barrier(bool vote) {
  block.all_voted = block.all_voted && vote;
  give_way();
  return block.outcome;
}

}  // namespace sim::fibres

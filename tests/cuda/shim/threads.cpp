// Runs a grid one block at a time, with a fiber for each thread. A warp goes all the way to its
// next barrier before another starts, which is the order most likely to expose a missing one.
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

#include <iterator>

#include "runtime.h"

namespace shim {
namespace {

constexpr unsigned WARP = 32;
constexpr unsigned MAX_THREADS = 1024;
constexpr int FAULTS[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};

enum Stop { EXITED, BLOCK_BARRIER, WARP_BARRIER, EXCHANGE };

struct Fiber {
  jmp_buf place;
  bool started;
  Stop stop;
  int line;
  alignas(16) char stack[64 << 10];
};

Fiber fibers[MAX_THREADS];
jmp_buf scheduler, abandon;
char message[512];

void (*kernel)(void**);
void** arguments;
unsigned thread, block, threads, blocks;
bool backwards;
unsigned long long given[WARP], received[WARP];

void pause(Stop stop, int line) {
  Fiber& fiber = fibers[thread];
  fiber.stop = stop;
  fiber.line = line;
  if (!_setjmp(fiber.place)) _longjmp(scheduler, 1);
}

void fiber_main() {
  for (;;) {
    kernel(arguments);
    pause(EXITED, 0);
  }
}

// Only a fiber's first start goes through ucontext, whose every switch is a system call.
void resume(unsigned number) {
  thread = number;
  Fiber& fiber = fibers[number];
  if (_setjmp(scheduler)) return;
  if (fiber.started) _longjmp(fiber.place, 1);
  fiber.started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack, .ss_flags = 0, .ss_size = sizeof fiber.stack};
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

unsigned in_order(unsigned i, unsigned count) { return backwards ? count - 1 - i : i; }

// Where some threads stopped, which must be one place.
Stop common_stop(unsigned first, unsigned count) {
  const Fiber& leader = fibers[first];
  for (thread = first; thread < first + count; ++thread)
    if (fibers[thread].stop != leader.stop || fibers[thread].line != leader.line)
      fail("divergent barrier or shuffle: thread %u is at line %d and this one at line %d (0: exit)",
           first, leader.line, fibers[thread].line);
  return leader.stop;
}

void run_warp(unsigned warp) {
  for (;;) {
    for (unsigned lane = 0; lane < WARP; ++lane) resume(warp * WARP + in_order(lane, WARP));
    const Stop stop = common_stop(warp * WARP, WARP);
    if (stop == WARP_BARRIER) warp_synchronized(warp);
    else if (stop == EXCHANGE) memcpy(received, given, sizeof given);
    else return;
  }
}

void run_block() {
  block_began();
  do {
    for (unsigned warp = 0; warp < threads / WARP; ++warp) run_warp(in_order(warp, threads / WARP));
    block_synchronized();
  } while (common_stop(0, threads) != EXITED);
}

void on_fault(int signal) {
  if (signal == SIGSEGV || signal == SIGBUS) fail("access outside any buffer");
  if (signal == SIGFPE) fail("integer division by zero");
  fail("trap: an array index out of range, a misaligned access or a signed overflow");
}

}  // namespace

unsigned thread_number() { return thread; }
unsigned block_number() { return block; }
unsigned block_size() { return threads; }
unsigned grid_size() { return blocks; }

void block_barrier(int line) { pause(BLOCK_BARRIER, line); }
void warp_barrier(int line) { pause(WARP_BARRIER, line); }

const unsigned long long* exchange(unsigned mask, unsigned long long bits, int line) {
  if (mask != ~0u) fail("line %d: a shuffle or vote must name the whole warp", line);
  given[thread % WARP] = bits;
  pause(EXCHANGE, line);
  return received;
}

void fail(const char* format, ...) {
  const int length = snprintf(message, sizeof message, "block %u, thread %u: ", block, thread);
  va_list values;
  va_start(values, format);
  vsnprintf(message + length, sizeof message - length, format, values);
  va_end(values);
  _longjmp(abandon, 1);
}

// Runs the grid's blocks from `first_block` on. Returns what went wrong, or null.
extern "C" const char* shim_launch(void (*entry)(void**), void** values, const void* shared_anchor,
                                   unsigned first_block, unsigned grid, unsigned size,
                                   bool reversed) {
  kernel = entry;
  arguments = values;
  blocks = grid;
  threads = size;
  backwards = reversed;
  message[0] = 0;

  struct sigaction handler = {}, previous[std::size(FAULTS)];
  handler.sa_handler = on_fault;
  handler.sa_flags = SA_NODEFER;
  for (size_t i = 0; i < std::size(FAULTS); ++i) sigaction(FAULTS[i], &handler, &previous[i]);
  if (_setjmp(abandon)) {
    for (Fiber& fiber : fibers) fiber.started = false;
  } else {
    launch_began(shared_anchor);
    for (unsigned i = 0; i < grid - first_block; ++i) {
      block = first_block + in_order(i, grid - first_block);
      run_block();
    }
  }
  for (size_t i = 0; i < std::size(FAULTS); ++i) sigaction(FAULTS[i], &previous[i], nullptr);
  return message[0] ? message : nullptr;
}

}  // namespace shim

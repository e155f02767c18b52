// What the kernels, the scheduler (threads.cpp) and the race detector (memory.cpp) share.
#pragma once

#include <stddef.h>

namespace shim {

struct Dim { unsigned x; };

// Constant for as long as a thread runs a kernel.
[[gnu::const]] unsigned thread_number();
[[gnu::const]] unsigned block_number();
[[gnu::const]] unsigned block_size();
[[gnu::const]] unsigned grid_size();

void block_barrier(int line);
void warp_barrier(int line);
// Waits for the whole warp, and returns what each lane gave.
const unsigned long long* exchange(unsigned mask, unsigned long long bits, int line);
// Abandons the launch.
[[noreturn, gnu::format(printf, 1, 2)]] void fail(const char* format, ...);

void note_atomic(const void* address, size_t size);
bool is_shared(const void* address);

// The scheduler tells the race detector of everything that orders accesses.
void launch_began(const void* shared_anchor);
void block_began();
void block_synchronized();
void warp_synchronized(unsigned warp);

}  // namespace shim

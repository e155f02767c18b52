// Buffers between guard pages, and the race detector. Kernels are compiled with
// -fsanitize=thread but linked with the hooks below, so every access comes through here first.
#include <link.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <vector>

#include "runtime.h"

namespace shim {
namespace {

constexpr size_t GUARD_BYTES = 1 << 20;
constexpr size_t ALIGNMENT = 16;
constexpr unsigned WARP = 32;

// Time moves on at each launch, block and barrier.
uint64_t now, launch_start, block_start, block_barrier_time, warp_barrier_time[32];

struct Access {
  uint64_t time : 52, thread : 12;
};

// Of one byte. Of two readers from different threads, any writer differs from at least one.
struct History {
  Access write, read, other_read;
};

struct Allocation {
  char* mapping;
  size_t mapped;
  char* start;
  size_t size;
  History* history;
  bool read_only;
};

std::map<const char*, Allocation> allocations;  // by the end of the mapping
const char* shared_start;
std::vector<History> shared_history;
size_t shared_size;

enum Kind { READ, WRITE, ATOMIC };

void* reserve(size_t size, int protection) {
  return mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

Allocation* allocation_around(const void* address) {
  const auto found = allocations.upper_bound(static_cast<const char*>(address));
  return found != allocations.end() && found->second.mapping <= address ? &found->second : nullptr;
}

// Whether every thread that can be running now is sure to see `access` as done.
bool settled(Access access, bool shared) {
  if (access.time < block_start) return shared || access.time < launch_start;
  return access.time < block_barrier_time;
}

bool precedes(Access access, Access mine, bool shared) {
  if (settled(access, shared)) return true;
  if (access.time < block_start) return false;
  const unsigned warp = mine.thread / WARP;
  return access.thread == mine.thread ||
         (access.thread / WARP == warp && access.time < warp_barrier_time[warp]);
}

// An atomic counts as a read: it clashes with plain writes, but not with other atomics.
void record(History& history, Kind kind, Access mine, bool shared) {
  const char* place = shared ? "shared" : "global";
  if (!precedes(history.write, mine, shared))
    fail("race in %s memory with a write by thread %u", place, unsigned(history.write.thread));
  if (kind == WRITE) {
    for (Access read : {history.read, history.other_read})
      if (!precedes(read, mine, shared))
        fail("race in %s memory with a read by thread %u", place, unsigned(read.thread));
    history.write = mine;
  } else if (precedes(history.read, mine, shared)) {
    history.read = mine;
  } else if (precedes(history.other_read, mine, shared) ||
             history.other_read.thread / WARP == history.read.thread / WARP) {
    history.other_read = mine;
  }
}

void watch(const void* pointer, size_t size, Kind kind) {
  char* address = static_cast<char*>(const_cast<void*>(pointer));
  if (is_shared(address)) {
    for (size_t i = 0; i < size; ++i) {
      History& history = shared_history[address + i - shared_start];
      // A new block finds rubbish, not what the last one left.
      if (history.write.time < block_start && history.read.time < block_start) address[i] = -1;
      record(history, kind, {now, thread_number()}, true);
    }
  } else if (const Allocation* buffer = allocation_around(address)) {
    const ptrdiff_t offset = address - buffer->start;
    if (offset < 0 || offset + size > buffer->size)
      fail("access outside a buffer: %zu bytes at offset %td of %zu", size, offset, buffer->size);
    if (buffer->read_only && kind != READ) fail("write to an input");
    if (buffer->read_only || !buffer->history) return;
    for (size_t i = 0; i < size; ++i)
      record(buffer->history[offset + i], kind, {now, thread_number()}, false);
  }
}

int find_shared_memory(dl_phdr_info* library, size_t, void* anchor) {
  const char* start = static_cast<const char*>(library->dlpi_tls_data);
  for (int i = 0; start && i < library->dlpi_phnum; ++i) {
    const auto& segment = library->dlpi_phdr[i];
    if (segment.p_type == PT_TLS && start <= anchor && anchor < start + segment.p_memsz) {
      shared_start = start;
      shared_size = segment.p_memsz;
      return true;
    }
  }
  return false;
}

}  // namespace

bool is_shared(const void* address) {
  return uintptr_t(address) - uintptr_t(shared_start) < shared_size;
}

void note_atomic(const void* address, size_t size) { watch(address, size, ATOMIC); }

void launch_began(const void* shared_anchor) {
  if (!dl_iterate_phdr(find_shared_memory, const_cast<void*>(shared_anchor)))
    fail("the shim cannot find the kernel's shared memory");
  if (shared_history.size() < shared_size) shared_history.resize(shared_size);
  launch_start = ++now;
}

void block_began() { block_start = ++now; }
void block_synchronized() { block_barrier_time = ++now; }
void warp_synchronized(unsigned warp) { warp_barrier_time[warp] = ++now; }

extern "C" {

// Pages take memory only once they are touched. Races go unwatched in a buffer past 1 GiB.
void* shim_allocate(size_t size) {
  const size_t page = getpagesize(), padded = (size + page - 1) / page * page;
  const size_t mapped = padded + 2 * GUARD_BYTES;
  char* mapping = static_cast<char*>(reserve(mapped, PROT_NONE));
  if (mapping == MAP_FAILED) return nullptr;
  if (mprotect(mapping + GUARD_BYTES, padded, PROT_READ | PROT_WRITE)) {
    munmap(mapping, mapped);
    return nullptr;
  }
  char* start = mapping + GUARD_BYTES + (padded - size) / ALIGNMENT * ALIGNMENT;
  void* history = size && size < 1 << 30 ? reserve(size * sizeof(History), PROT_READ | PROT_WRITE)
                                         : nullptr;
  allocations[mapping + mapped] = {mapping, mapped, start, size, static_cast<History*>(history)};
  return start;
}

void shim_protect(void* start) { allocation_around(start)->read_only = true; }

void shim_free(void* start) {
  const Allocation buffer = *allocation_around(start);
  allocations.erase(buffer.mapping + buffer.mapped);
  munmap(buffer.mapping, buffer.mapped);
  if (buffer.history) munmap(buffer.history, buffer.size * sizeof(History));
}

#define HOOKS(SIZE)                                                                  \
  void __tsan_read##SIZE(void* address) { watch(address, SIZE, READ); }              \
  void __tsan_write##SIZE(void* address) { watch(address, SIZE, WRITE); }            \
  void __tsan_unaligned_read##SIZE(void* address) { watch(address, SIZE, READ); }    \
  void __tsan_unaligned_write##SIZE(void* address) { watch(address, SIZE, WRITE); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)

void __tsan_read_range(void* address, size_t size) { watch(address, size, READ); }
void __tsan_write_range(void* address, size_t size) { watch(address, size, WRITE); }
void __tsan_init() {}

}  // extern "C"
}  // namespace shim

// CUDA's built-ins for g++. Included ahead of a kernel's source, which then compiles unchanged.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>
#include <string.h>

#include <utility>

#include "runtime.h"

#undef __device__
#undef __forceinline__
#undef __global__
#undef __launch_bounds__
#undef __shared__
#define __device__
#define __forceinline__ inline
#define __global__
#define __launch_bounds__(...)
// Thread-local only so that the race detector can tell shared memory by its address.
#define __shared__ static thread_local

// The runtime's own reads and writes are no business of the race detector.
#define UNWATCHED __attribute__((no_sanitize("thread"), no_profile_instrument_function))

#define threadIdx shim::Dim{shim::thread_number()}
#define blockIdx shim::Dim{shim::block_number()}
#define blockDim shim::Dim{shim::block_size()}
#define gridDim shim::Dim{shim::grid_size()}

inline void __syncthreads(int line = __builtin_LINE()) { shim::block_barrier(line); }
inline void __syncwarp(int line = __builtin_LINE()) { shim::warp_barrier(line); }

namespace shim {

inline int lane() { return thread_number() % 32; }

template <class T> T shuffle(unsigned mask, T value, int from, int line) {
  static_assert(sizeof(T) <= 8);
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof(T));
  memcpy(&value, exchange(mask, bits, line) + from, sizeof(T));
  return value;
}

template <class T, class Op> UNWATCHED T atomic(T* address, Op op) {
  note_atomic(address, sizeof(T));
  const T old = *address;
  *address = op(old);
  return old;
}

template <class T> struct Exactly { using type = T; };

template <class... Parameters, size_t... N>
UNWATCHED void unpack(void (*kernel)(Parameters...), void** arguments, std::index_sequence<N...>) {
  kernel(*static_cast<Parameters*>(arguments[N])...);
}

template <class... Parameters> void call(void (*kernel)(Parameters...), void** arguments) {
  unpack(kernel, arguments, std::index_sequence_for<Parameters...>());
}

}  // namespace shim

template <class T>
T __shfl_sync(unsigned mask, T value, int from, int width = 32, int line = __builtin_LINE()) {
  return shim::shuffle(mask, value, shim::lane() / width * width + (from & (width - 1)), line);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int line = __builtin_LINE()) {
  return shim::shuffle(mask, value, (shim::lane() ^ bits) & 31, line);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, int by, int width = 32, int line = __builtin_LINE()) {
  return shim::shuffle(mask, value, shim::lane() - (shim::lane() % width >= by) * by, line);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, int by, int width = 32, int line = __builtin_LINE()) {
  return shim::shuffle(mask, value, shim::lane() + (shim::lane() % width + by < width) * by, line);
}

inline unsigned __ballot_sync(unsigned mask, bool vote, int line = __builtin_LINE()) {
  const unsigned long long* votes = shim::exchange(mask, vote, line);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= votes[lane] << lane;
  return ballot;
}

inline bool __any_sync(unsigned mask, bool vote, int line = __builtin_LINE()) {
  return __ballot_sync(mask, vote, line) != 0;
}

inline bool __all_sync(unsigned mask, bool vote, int line = __builtin_LINE()) {
  return __ballot_sync(mask, vote, line) == ~0u;
}

template <class T> T atomicAdd(T* address, typename shim::Exactly<T>::type value) {
  return shim::atomic(address, [&](T old) -> T {
    if constexpr (std::is_integral_v<T>) return std::make_unsigned_t<T>(old) + value;
    else return old + value;
  });
}

// As on a card, where it flushes subnormals in global memory whatever the compiler's flags.
inline float atomicAdd(float* address, float value) {
  const bool flushes = !shim::is_shared(address);
  auto flush = [&](float x) { return flushes && fpclassify(x) == FP_SUBNORMAL ? 0 * x : x; };
  return shim::atomic(address, [&](float old) { return flush(flush(old) + flush(value)); });
}

template <class T> T atomicMax(T* address, typename shim::Exactly<T>::type value) {
  return shim::atomic(address, [&](T old) { return old < value ? value : old; });
}

template <class T> T atomicMin(T* address, typename shim::Exactly<T>::type value) {
  return shim::atomic(address, [&](T old) { return old < value ? old : value; });
}

template <class T> T atomicOr(T* address, typename shim::Exactly<T>::type value) {
  return shim::atomic(address, [&](T old) { return old | value; });
}

template <class T> T atomicExch(T* address, typename shim::Exactly<T>::type value) {
  return shim::atomic(address, [&](T) { return value; });
}

template <class T>
T atomicCAS(T* address, typename shim::Exactly<T>::type expected,
            typename shim::Exactly<T>::type value) {
  return shim::atomic(address, [&](T old) { return old == expected ? value : old; });
}

template <class T> T __ldg(const T* address) { return *address; }
template <class T> T __ldcs(const T* address) { return *address; }
template <class T> void __stcs(T* address, T value) { *address = value; }
template <class T> void __stwb(T* address, T value) { *address = value; }

inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
  return (1ull * high << 32 | low) >> (by & 31);
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choice) {
  const unsigned long long bytes = 1ull * high << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (choice >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

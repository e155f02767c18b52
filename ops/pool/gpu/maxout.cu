// The gradient of maxout in one pass: groups do not overlap, so whoever finds a group's first
// match can write all of its cells.
#include "windows.cuh"

constexpr int THREADS = 256;

// x is (outer, groups, inner), and out is (outer, inner).
template <class T, bool PACKED>
__global__ void __launch_bounds__(THREADS)
    maxout_gradient(const T* __restrict__ x, const T* __restrict__ out,
                    const T* __restrict__ out_grad, T* __restrict__ x_grad, Lanes<int> lanes,
                    Lanes<int> out_lanes, int jobs, int groups, Divisor<int> inner) {
  constexpr int N = PACK_LENGTH<T>;
  const int job = first_thread<int>();
  if (job >= jobs) return;
  const int o = job * (PACKED ? N : 1);
  const int first = o + inner.quotient(o) * (groups - 1) * inner.value;
  const Pack<T, N> wanted = out_lanes.read<N, PACKED>(out, o);
  Pack<T, N> unspent = out_lanes.read<N, PACKED>(out_grad, o);
  for (int member = 0; member < groups; ++member) {
    Pack<T, N> cells = lanes.read<N, PACKED>(x, first + member * inner.value);
#pragma unroll
    for (int n = 0; n < N; ++n) {
      const bool matches = widen(cells[n]) == widen(wanted[n]);
      cells[n] = matches ? unspent[n] : narrow<T>(0);
      unspent[n] = matches ? narrow<T>(0) : unspent[n];
    }
    lanes.write<PACKED>(x_grad, first + member * inner.value, cells);
  }
}

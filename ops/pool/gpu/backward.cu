// Gradients of the pools. Neither kernel uses atomics, so every run adds in the same order.
//
// For a maximum, `winners` holds the position that each window's gradient goes to, or -1.
#include "windows.cuh"

constexpr int THREADS = 256;

// The sum of terms whose number is either known to be small, or LONG.
template <bool LONG, class A> struct Summation : Running<Sum, A> {};
template <class A> struct Summation<false, A> {
  A total = 0;
  INLINE void add(A term) { total += term; }
  INLINE A value() const { return total; }
};

template <class T, class Ix> struct Gradients {
  const T* out_grad;
  T* x_grad;
  Lanes<Ix> out_lanes;
  Lanes<Ix> lanes;
};

template <bool LONG, bool MEAN, int N, bool PACKED, class T, class P, class Ix>
INLINE void gather_cell(const Gradients<T, Ix>& tensors, const P* winners,
                        const Windows<Ix>& windows, Ix cell) {
  using A = Acc<T>;
  const Point<Ix> at = windows.input_at(cell);
  const auto [depths, heights, widths] = windows.windows_over(at).along;
  const Ix plane = at.plane * windows.out_plane_size + at.inner;
  const Ix position = windows.position(at.along[DEPTH], at.along[HEIGHT], at.along[WIDTH]);

  Summation<LONG, A> sums[N];
#pragma unroll 1
  for (Ix d = depths.start; d < depths.stop; ++d)
#pragma unroll 1
    for (Ix h = heights.start; h < heights.stop; ++h)
#pragma unroll 1
      for (Ix w = widths.start; w < widths.stop; ++w) {
        const Ix o = plane + windows.out_position(d, h, w) * windows.inner.value;
        const auto terms = tensors.out_lanes.template read<N, PACKED>(tensors.out_grad, o);
        if constexpr (MEAN) {
          const A share = 1 / windows.template divisor<A>({0, {d, h, w}, 0});
#pragma unroll
          for (int n = 0; n < N; ++n) sums[n].add(widen(terms[n]) * share);
        } else {
          const auto named = tensors.out_lanes.template read<N, PACKED>(winners, o);
#pragma unroll
          for (int n = 0; n < N; ++n) sums[n].add(named[n] == position ? widen(terms[n]) : 0);
        }
      }

  Pack<T, N> pack;
#pragma unroll
  for (int n = 0; n < N; ++n) pack[n] = narrow<T>(sums[n].value());
  tensors.lanes.template write<PACKED>(tensors.x_grad, cell, pack);
}

// Any layout: a thread visits the windows over one input cell in each of its N lanes.
template <class T, bool MEAN, class P, int N, bool PACKED, class Ix>
__global__ void __launch_bounds__(THREADS, 4)
    gather_gradient(Gradients<T, Ix> tensors, const P* __restrict__ winners, Windows<Ix> windows,
                    Ix jobs, bool long_sums) {
  const Ix job = first_thread<Ix>();
  if (job >= jobs) return;
  const Ix cell = job * (PACKED ? N : 1);
  if (long_sums) gather_cell<true, MEAN, N, PACKED>(tensors, winners, windows, cell);
  else gather_cell<false, MEAN, N, PACKED>(tensors, winners, windows, cell);
}

constexpr int TILE_CELLS = 4096;
constexpr int HELD = 6;  // windows that a thread holds in registers at a time

// The outermost axis that is more than a single cell, with the size of one step along it.
struct Slabs {
  Axis<int> axis;
  Divisor<int> cells;
  int outputs;

  // Flat output offsets that take in every window over the cells from `first` to `last`.
  INLINE Span<int> windows_over(int first, int last) const {
    first = cells.quotient(first), last = cells.quotient(last);
    const int start = axis.windows_over(axis.length.peel(first)).start;
    const int stop = axis.windows_over(axis.length.peel(last)).stop;
    const int length = axis.out_length.value;
    return {(first * length + lesser(start, length)) * outputs, (last * length + stop) * outputs};
  }
};

// Windows whose coordinates are equal modulo `periods` share no cell, and are given one turn.
struct Turns {
  int count;
  Divisor<int> periods[AXES];

  INLINE int of(const Windows<int>& windows, Point<int> at) const {
    int turn = 0;
#pragma unroll
    for (int a = 0; a < AXES; ++a)
      if (windows.uses(a)) turn = turn * periods[a].value + periods[a].peel(at.along[a]);
    return turn;
  }
};

// Maxima, channels first: a block builds TILE_CELLS consecutive cells in shared memory, where the
// windows over them take turns to add their gradients. That is work per window, not per cell.
// It does nothing if `*strays` is set: then some winner lies outside its window.
template <class T>
__global__ void __launch_bounds__(THREADS, 4)
    route_gradient(const T* __restrict__ out_grad, const int* __restrict__ winners,
                   T* __restrict__ x_grad, Windows<int> windows, Slabs slabs, Turns turns, int size,
                   const int* strays) {
  using A = Acc<T>;
  constexpr int N = PACK_LENGTH<T>;
  __shared__ Pack<A, TILE_CELLS> sums;
  if (strays && *strays) return;

  const int first = blockIdx.x * TILE_CELLS, cells = lesser(TILE_CELLS, size - first);
#pragma unroll
  for (int i = 0; i < TILE_CELLS; i += THREADS * PACK_LENGTH<A>)
    store(&sums[i + threadIdx.x * PACK_LENGTH<A>], Pack<A, PACK_LENGTH<A>>{});
  __syncthreads();

  const Span<int> outputs = slabs.windows_over(first, first + cells - 1);
  for (int batch = outputs.start; batch < outputs.stop; batch += HELD * THREADS) {
    T terms[HELD];
    int cell[HELD], turn[HELD];
#pragma unroll
    for (int i = 0; i < HELD; ++i) {
      const int o = batch + i * THREADS + threadIdx.x;
      cell[i] = o < outputs.stop ? winners[o] : -1;
      if (o < outputs.stop) terms[i] = out_grad[o];
    }
#pragma unroll
    for (int i = 0; i < HELD; ++i) {
      turn[i] = -1;
      if (cell[i] < 0) continue;
      const Point<int> at = windows.locate<true>(batch + i * THREADS + threadIdx.x, WIDTH);
      cell[i] += at.plane * windows.plane_size - first;
      if (u32(cell[i]) < u32(cells)) turn[i] = turns.of(windows, at);
    }
#pragma unroll 1
    for (int now = 0; now < turns.count; ++now) {
#pragma unroll
      for (int i = 0; i < HELD; ++i)
        if (turn[i] == now) sums[cell[i]] += widen(terms[i]);
      __syncthreads();
    }
  }

  for (int i = threadIdx.x * N; i < cells; i += THREADS * N) {
    const Pack<A, N> wide = load<N>(&sums[i]);
    Pack<T, N> pack;
#pragma unroll
    for (int n = 0; n < N; ++n) pack[n] = narrow<T>(wide[n]);
    if (i + N <= cells) store(x_grad + first + i, pack);
    else Lanes<int>{1, size}.write<false>(x_grad, first + i, pack);
  }
}

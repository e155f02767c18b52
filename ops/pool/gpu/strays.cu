// A Mask entry outside its own window is a stray. No forward op writes one, but the gradient
// honours it. The pools' kernels do not, so these two look for strays and, if need be, redo the
// work.
#include "windows.cuh"

constexpr int THREADS = 256;
constexpr int LANES = 8;

template <class Ix>
__global__ void __launch_bounds__(THREADS)
    find_strays(const int* __restrict__ mask, Windows<Ix> windows, Lanes<Ix> lanes, int* strays) {
  const Ix o = first_thread<Ix>();
  if (o >= lanes.stride) return;
  const Pack<int, LANES> named = lanes.template read<LANES, false>(mask, o);
  const Box<Ix> box = windows.cells(windows.output_at(o));
  bool found = false;
#pragma unroll
  for (int n = 0; n < LANES; ++n) {
    const bool names_a_cell = (o + n * lanes.stride < lanes.size) & (named[n] >= 0);
    found |= names_a_cell & !windows.holds(box, greater(named[n], 0));
  }
  if (found) atomicExch(strays, 1);
}

// Every cell reads all of its plane's Mask.
template <class T>
__global__ void __launch_bounds__(THREADS)
    redo_with_strays(const T* __restrict__ out_grad, const int* __restrict__ mask,
                     T* __restrict__ x_grad, Divisor<i64> plane_size, i64 out_plane_size, i64 size,
                     const int* strays) {
  if (!*strays) return;
  for (i64 cell = first_thread<i64>(); cell < size; cell += all_threads<i64>()) {
    i64 plane = cell;
    const int position = plane_size.peel(plane);
    Running<Sum, Acc<T>> sum;
    for (i64 o = plane * out_plane_size; o < (plane + 1) * out_plane_size; ++o)
      if (mask[o] == position) sum.add(widen(out_grad[o]));
    x_grad[cell] = narrow<T>(sum.value());
  }
}

// transpose. A block moves one tile: a box of the tensor that has long runs of neighbours both in
// the source and in the target. planning.py shapes it.
#include "common.cuh"

constexpr int THREADS = 256;
constexpr int MAX_AXES = 9;
// What a thread has in flight, unless that is more than MAX_STEPS words.
constexpr int THREAD_BYTES = 64;
constexpr int MAX_STEPS = 32;
// Shared memory holds a tile and one part in so many more, as padding against bank conflicts.
constexpr int PADDING_SHARE = 8;

// One axis of the grid of tiles. The strides lead from a tile to the next.
template <class Ix> struct GridAxis {
  Divisor<Ix> tiles;
  Ix source_stride;
  Ix target_stride;
  int last_extent;
  int extent;
};

// Only along the first two axes can the tensor's edge cut a tile short.
template <class Ix> struct Grid {
  GridAxis<Ix> axes[MAX_AXES];
  int rank;
};

template <class Ix> struct Tile {
  Ix source = 0, target = 0;
  int extents[2];

  INLINE Tile(const Grid<Ix>& grid) {
    Ix number = blockIdx.x;
#pragma unroll
    for (int d = 0; d < MAX_AXES; ++d) {
      if (d >= 2 && d == grid.rank) break;
      const GridAxis<Ix>& axis = grid.axes[d];
      const Ix at = axis.tiles.peel(number);
      source += at * axis.source_stride;
      target += at * axis.target_stride;
      if (d < 2) extents[d] = at + 1 == axis.tiles.value ? axis.last_extent : axis.extent;
    }
  }
};

// ---- Any tile, through shared memory

// One axis of the slab: the part of a tile that the threads cover at once.
template <class Ix> struct SlabAxis {
  Divisor<int> extent;
  Ix stride;
  int shared_stride;
  int grid_axis;
  int tile_extent;
};

// How the threads go through a tile on one side: the slab, moved in steps along one of its axes.
template <class Ix> struct Sweep {
  SlabAxis<Ix> axes[MAX_AXES];
  int rank;
  int moving_axis;
  Divisor<int> step;
  Ix step_stride;
  int step_shared_stride;
};

// Where one thread starts a sweep, and how many of the steps lie inside the tensor.
template <class Ix> struct Track {
  Ix start = 0;
  int shared_start = 0, steps;

  INLINE Track(const Sweep<Ix>& sweep, const Tile<Ix>& tile) {
    int rest = threadIdx.x, ahead = 0;
    bool inside = true;
#pragma unroll
    for (int d = 0; d < MAX_AXES; ++d) {
      if (d == sweep.rank) break;
      const SlabAxis<Ix>& axis = sweep.axes[d];
      const int at = axis.extent.peel(rest);
      const int extent = axis.grid_axis == 0   ? tile.extents[0]
                         : axis.grid_axis == 1 ? tile.extents[1]
                                               : axis.tile_extent;
      start += at * axis.stride;
      shared_start += at * axis.shared_stride;
      inside &= at < extent;
      if (d == sweep.moving_axis) ahead = extent - at;
    }
    steps = inside && rest == 0 ? sweep.step.quotient(ahead + sweep.step.value - 1) : 0;
  }
};

// Unrolled, and with one test for every four steps: a test for each costs as much as the step.
template <int MOST, int FIRST = 0, class Step> INLINE void for_steps(int steps, Step step) {
  if constexpr (FIRST < MOST) {
    if (steps >= FIRST + 4) {
#pragma unroll
      for (int k = FIRST; k < FIRST + 4; ++k) step(k);
      for_steps<MOST, FIRST + 4>(steps, step);
    } else {
#pragma unroll
      for (int k = FIRST; k < FIRST + 3; ++k)
        if (k < steps) step(k);
    }
  }
}

template <class W, class Ix>
__global__ void __launch_bounds__(THREADS)
    transpose_tiles(const W* __restrict__ source, W* __restrict__ target, Grid<Ix> grid,
                    Sweep<Ix> reading, Sweep<Ix> writing) {
  constexpr int STEPS = THREAD_BYTES / sizeof(W) < MAX_STEPS ? THREAD_BYTES / sizeof(W) : MAX_STEPS;
  __shared__ W staged[THREADS * STEPS + THREADS * STEPS / PADDING_SHARE];

  const Tile<Ix> tile(grid);
  const Track<Ix> in(reading, tile);
  const W* from = source + (tile.source + in.start);
  W words[STEPS];
  for_steps<STEPS>(in.steps, [&](int k) {
    words[k] = *from;
    from += reading.step_stride;
  });
  const Track<Ix> out(writing, tile);
  for_steps<STEPS>(in.steps, [&](int k) {
    staged[in.shared_start + k * reading.step_shared_stride] = words[k];
  });
  __syncthreads();
  W* to = target + (tile.target + out.start);
  for_steps<STEPS>(out.steps, [&](int k) {
    words[k] = staged[out.shared_start + k * writing.step_shared_stride];
  });
  for_steps<STEPS>(out.steps, [&](int k) {
    *to = words[k];
    to += writing.step_stride;
  });
}

// ---- Tiles whose two axes are whole packs, in registers

// Each thread turns one N by N square. Here the grid counts squares, and its first axis is the
// one that is contiguous in the source. Threads lie `across` it in strips that are `down` long.
template <class W, int N>
__global__ void __launch_bounds__(THREADS)
    transpose_squares(const W* __restrict__ source, W* __restrict__ target, Grid<i64> grid,
                      Divisor<int> across, Divisor<int> down, i64 source_pitch, i64 target_pitch) {
  int strip = threadIdx.x;
  const int in_strip = across.peel(strip);
  const int row = down.peel(strip);
  const int column = strip * across.value + in_strip;

  const Tile<i64> tile(grid);
  if (column >= tile.extents[0] || row >= tile.extents[1]) return;
  const W* from = source + (tile.source + (row * source_pitch + column) * N);
  W* to = target + (tile.target + (column * target_pitch + row) * N);
  Pack<W, N> rows[N];
#pragma unroll
  for (int r = 0; r < N; ++r) rows[r] = load<N>(from + r * source_pitch);
#pragma unroll
  for (int c = 0; c < N; ++c) {
    Pack<W, N> turned;
#pragma unroll
    for (int r = 0; r < N; ++r) turned[r] = rows[r][c];
    store_unsplit(to + c * target_pitch, turned);
  }
}

// Three ways to share the cells of windows among threads. forward.py chooses between them.
#include "folds.cuh"

constexpr int THREADS = 256;
constexpr int IN_FLIGHT = 4;  // loads that a thread issues before it uses the first

// Where windows are too few to fill the card, each is cut into `count` parts along one axis. The
// parts' states go to `states`, as (part, output), and merge_parts finishes them.
template <class Ix> struct Parts {
  Ix count;
  int axis;
  Ix length;
  u64* states;

  INLINE Box<Ix> cut(Box<Ix> box, Ix part) const {
    if (count == 1) return box;
#pragma unroll
    for (int a = 0; a < AXES; ++a) {
      const Ix start = box.along[a].start + part * length;
      if (a == axis) box.along[a] = box.along[a].within(start, start + length);
    }
    return box;
  }
};

template <Kind K, bool PACKED, class T, class Ix, class States>
INLINE void deliver(const Pool<T, Ix>& pool, const Parts<Ix>& parts, Ix part, Ix o,
                    const Point<Ix>& at, const States& states) {
  using F = Fold<K, T, Ix>;
  if (parts.count == 1) {
    F::template write<PACKED>(pool, o, pool.windows.template divisor<Acc<T>>(at), states);
  } else {
    auto* of_part = reinterpret_cast<typename F::State*>(parts.states) + part * pool.out_lanes.size;
    pool.out_lanes.template write<false>(of_part, o, states);
  }
}

// A team is a run of threads, a power of two up to a warp. Those past the last job repeat it, so
// that whole warps can shuffle, but have no leader.
template <class Ix> struct Team {
  Ix job;
  int member;
  bool leads;

  INLINE Team(int size, Ix jobs) {
    const Ix number = first_thread<i64>() >> (__ffs(size) - 1);
    job = lesser<Ix>(number, jobs - 1);
    member = threadIdx.x & (size - 1);
    leads = member == 0 && number < jobs;
  }
};

template <class T, Kind K, class Ix>
__global__ void __launch_bounds__(THREADS, 3)
    merge_parts(Pool<T, Ix> pool, Parts<Ix> parts, int team_size) {
  using F = Fold<K, T, Ix>;
  using State = typename F::State;
  const Team<Ix> team(team_size, pool.out_lanes.size);
  const State* states = reinterpret_cast<const State*>(parts.states) + team.job;
  Total<K, T, Ix> total;
  for (Ix part = team.member; part < parts.count; part += team_size)
    total.add(states[part * pool.out_lanes.size]);
  const Pack<State, 1> state = {warp_reduce(total.value(), F::merge, team_size)};
  const auto divisor = pool.windows.template divisor<Acc<T>>(pool.windows.output_at(team.job));
  if (team.leads) F::template write<false>(pool, team.job, divisor, state);
}

// Any layout: a thread walks one window in each of its N lanes.
template <class T, Kind K, int N, bool PACKED, class Ix>
__global__ void __launch_bounds__(THREADS, 3)
    pool_lanes(Pool<T, Ix> pool, Parts<Ix> parts, Divisor<Ix> jobs) {
  using F = Fold<K, T, Ix>;
  using State = typename F::State;
  using Bits = Word<N * sizeof(T)>;
  constexpr int BATCH = PACKED || N == 1 ? IN_FLIGHT : 1;
  const Windows<Ix>& windows = pool.windows;

  Ix part = first_thread<Ix>();
  const Ix o = jobs.peel(part) * (PACKED ? N : 1);
  if (part >= parts.count) return;
  const Point<Ix> at = windows.output_at(o);
  const Box<Ix> box = parts.cut(windows.cells(at), part);
  const Span<Ix> columns = box.along[WIDTH];
  const Ix plane = at.plane * windows.plane_size + at.inner;

  Total<K, T, Ix> totals[N];
  windows.rows_backwards(box, [&](Ix row) {
#pragma unroll 1
    for (Ix w = columns.stop - 1; w >= columns.start; w -= BATCH) {
      Bits cells[BATCH] = {};
#pragma unroll
      for (int b = 0; b < BATCH && w - b >= columns.start; ++b) {
        const Ix first = plane + (row + w - b) * windows.inner.value;
        cells[b] = bit_cast<Bits>(pool.lanes.template read<N, PACKED>(pool.x, first));
      }
      State states[N];
#pragma unroll
      for (int b = 0; b < BATCH && w - b >= columns.start; ++b) {
        const auto pack = bit_cast<Pack<T, N>>(cells[b]);
#pragma unroll
        for (int n = 0; n < N; ++n)
          states[n] = F::add(b ? states[n] : F::start(), pack[n], row + w - b);
      }
#pragma unroll
      for (int n = 0; n < N; ++n) totals[n].add(states[n]);
    }
  });

  Pack<State, N> states;
#pragma unroll
  for (int n = 0; n < N; ++n) states[n] = totals[n].value();
  deliver<K, PACKED>(pool, parts, part, o, at, states);
}

// Channels first, wide windows: a team reads each row of a window as the aligned packs around it.
template <class T, Kind K>
__global__ void __launch_bounds__(THREADS, 3)
    pool_runs(Pool<T, int> pool, Parts<int> parts, Divisor<int> outputs, int team_size) {
  using F = Fold<K, T, int>;
  using State = typename F::State;
  constexpr int N = PACK_LENGTH<T>;
  const Windows<int>& windows = pool.windows;

  const Team<int> team(team_size, outputs.value * parts.count);
  int part = team.job;
  const int o = outputs.peel(part);
  const Point<int> at = windows.output_at(o);
  const Box<int> box = parts.cut(windows.cells(at), part);
  const int plane = at.plane * windows.plane_size, step = team_size * N;

  Total<K, T, int> total;
  windows.rows_backwards(box, [&](int row) {
    const Span<int> run = box.along[WIDTH].moved(plane + row);
    const int stop = lesser(run.stop, pool.lanes.size & -N);  // x may end in less than a pack
#pragma unroll 1
    for (int cell = greater(run.start, stop) + team.member; cell < run.stop; cell += team_size)
      total.add(F::add(F::start(), pool.x[cell], cell - plane));
#pragma unroll 1
    for (int first = (run.start & -N) + team.member * N; first < stop; first += IN_FLIGHT * step) {
      u128 cells[IN_FLIGHT] = {};
#pragma unroll
      for (int b = 0; b < IN_FLIGHT && first + b * step < stop; ++b)
        cells[b] = bit_cast<u128>(load<N>(pool.x + (first + b * step)));
      State state = F::start();
#pragma unroll
      for (int b = IN_FLIGHT - 1; b >= 0; --b) {
        const int offset = first + b * step;
        if (offset >= stop) continue;  // as a branch, this also keeps the loads above together
        const auto pack = bit_cast<Pack<T, N>>(cells[b]);
        const Span<int> inside = Span<int>{run.start, stop}.moved(-offset).within(0, N);
        const u32 chosen = ((1 << inside.size()) - 1) << inside.start;
#pragma unroll
        for (int n = N - 1; n >= 0; --n)
          if (chosen >> n & 1) state = F::add(state, pack[n], offset + n - plane);
      }
      total.add(state);
    }
  });

  const Pack<State, 1> state = {warp_reduce(total.value(), F::merge, team_size)};
  if (team.leads) deliver<K, false>(pool, parts, part, o, at, state);
}

// The pack at `offset`; if need be, shifted out of the two aligned ones that hold it. The tensor's
// `last` pack stands in for any beyond it.
template <bool ALIGNED, class T>
INLINE Pack<T, PACK_LENGTH<T>> load_from(const T* x, int offset, int last) {
  constexpr int N = PACK_LENGTH<T>;
  if (ALIGNED) return load<N>(x + lesser(offset, last));
  const Pack<Pack<T, N>, 2> both = {
      {load<N>(x + lesser(offset & -N, last)), load<N>(x + lesser((offset & -N) + N, last))}};
  auto words = bit_cast<Pack<u32, 8>>(both);
  const int bytes = (offset & (N - 1)) * sizeof(T);
#pragma unroll
  for (int by = 2; by > 0; by /= 2)
#pragma unroll
    for (int i = 0; i + by < 8; ++i) words[i] = bytes & 4 * by ? words[i + by] : words[i];
  Pack<u32, 4> shifted;
#pragma unroll
  for (int i = 0; i < 4; ++i) shifted[i] = __funnelshift_r(words[i], words[i + 1], bytes % 4 * 8);
  return bit_cast<Pack<T, N>>(shifted);
}

constexpr int TILE_PACKS = 128;  // and threads
constexpr int TILE_PLANES = 4;

// A tile is `rows` output rows by `columns` outputs, which need `packs` packs of an input row.
struct Tiles {
  int all_rows;
  int rows;
  Divisor<int> across;
  Divisor<int> columns;
  Divisor<int> packs;
};

// Channels first, small windows, in two steps. Each thread folds one pack's columns over the rows
// of a window; then each output merges its columns. Both do so for TILE_PLANES planes at once.
template <class T, Kind K, bool ALIGNED>
__global__ void __launch_bounds__(TILE_PACKS, 4) pool_tiles(Pool<T, int> pool, Tiles tiles) {
  using F = Fold<K, T, int>;
  using State = typename F::State;
  constexpr int N = PACK_LENGTH<T>, HELD = TILE_PLANES * N;
  // The padding spreads neighbouring columns over the banks.
  __shared__ State folded[TILE_PLANES][N][TILE_PACKS + WARP / N];
  __shared__ Acc<T> row_divisors[TILE_PACKS];
  const Windows<int>& windows = pool.windows;
  const Axis<int>& width = windows.axes[WIDTH];

  int band = blockIdx.x;
  const int first_column = tiles.across.peel(band) * tiles.columns.value;
  const int first_row = band * tiles.rows, rows = lesser(tiles.rows, tiles.all_rows - first_row);
  const int origin = lesser(width.cells(first_column).start, width.length.value - 1) & -N;

  int row = threadIdx.x;
  const int column = origin + tiles.packs.peel(row) * N;
  if (row < rows && column < width.length.value) {
    const Point<int> at = windows.output_row(first_row + row);
    if (column == origin) row_divisors[row] = windows.template divisor<Acc<T>>(at, WIDTH);
    State states[HELD];
#pragma unroll
    for (State& state : states) state = F::start();
    windows.rows_backwards(windows.cells(at), [&](int position) {
      const int first = at.plane * windows.plane_size + position + column;
      Pack<T, N> packs[TILE_PLANES];
#pragma unroll
      for (int p = 0; p < TILE_PLANES; ++p)
        packs[p] = load_from<ALIGNED>(pool.x, first + p * pool.lanes.stride, pool.lanes.size - N);
#pragma unroll
      for (int i = 0; i < HELD; ++i)
        states[i] = F::add(states[i], packs[i / N][i % N], position + column + i % N);
    });
#pragma unroll
    for (int i = 0; i < HELD; ++i) folded[i / N][i % N][threadIdx.x] = states[i];
  }
  __syncthreads();

  for (int i = threadIdx.x; i < rows * tiles.columns.value; i += TILE_PACKS) {
    row = i;
    const int out_column = first_column + tiles.columns.peel(row);
    if (out_column >= width.out_length.value) continue;
    const Span<int> span = width.cells(out_column).moved(row * tiles.packs.value * N - origin);
    Pack<State, TILE_PLANES> states;
#pragma unroll
    for (State& state : states.items) state = F::start();
#pragma unroll 1
    for (int cell = span.start; cell < span.stop; ++cell)
#pragma unroll
      for (int p = 0; p < TILE_PLANES; ++p)
        states[p] = F::merge(states[p], folded[p][u32(cell) % N][u32(cell) / N]);
    const int o = (first_row + row) * width.out_length.value + out_column;
    F::template write<false>(pool, o, row_divisors[row] * width.count(out_column), states);
  }
}

// segment_pool and its gradient, on rows of `width` values that are read in packs of V.
//
// A few threads reduce each column of a segment. So that a long segment does not leave them to
// work alone, earlier launches reduce every aligned chunk of rows that lies inside one segment,
// and then every such chunk of chunks. A segment is thus some rows, some chunks and some rows.
#include "common.cuh"

constexpr int THREADS = 256;
// Rows that a thread loads before it uses any.
constexpr int BATCH = 4;
constexpr int MAX_LEVELS = 2;
constexpr int GRADIENT_BATCH = 4;

// One of the two is null.
struct Ids {
  const int* narrow;
  const i64* wide;

  INLINE i64 operator[](i64 row) const { return narrow ? narrow[row] : wide[row]; }
};

// Writes the first row of each segment and the row past its last. An empty one keeps two zeros.
template <class Id>
__global__ void __launch_bounds__(THREADS)
    find_bounds(const Id* __restrict__ ids, i64* __restrict__ bounds, i64 rows) {
  const i64 row = first_thread<i64>();
  if (row >= rows) return;
  const i64 id = ids[row];
  const bool starts = row == 0 || ids[row - 1] != id, ends = row + 1 == rows || ids[row + 1] != id;
  if (starts) bounds[2 * id] = row;
  if (ends) bounds[2 * id + 1] = row + 1;
}

// Shares out `jobs`, each one pack of one result row. A job has `lanes` threads of one warp.
struct Teams {
  Divisor<i64> packs;
  i64 jobs;
  int lanes;
  int jobs_per_warp_log2;

  INLINE int jobs_per_warp() const { return 1 << jobs_per_warp_log2; }
  INLINE int lane() const { return threadIdx.x % WARP >> jobs_per_warp_log2; }
  INLINE i64 job() const {
    return (first_thread<i64>() / WARP << jobs_per_warp_log2) + (threadIdx.x & (jobs_per_warp() - 1));
  }
};

// One lane's share of the reduction of a column of packs.
template <class Op, class A, int V> struct Column {
  const Teams& teams;
  Running<Op, A> totals[V];

  template <class T> INLINE void add_rows(const T* column, i64 begin, i64 end) {
    constexpr int ROWS = V * sizeof(T) > PACK_BYTES ? BATCH / 2 : BATCH;
    const i64 width = teams.packs.value * V, step = teams.lanes * width;
    const T* from = column + (begin + teams.lane()) * width;
    for (int left = end - begin - teams.lane(); left > 0; left -= ROWS * teams.lanes) {
      Pack<T, V> rows[ROWS];
#pragma unroll
      for (int k = 0; k < ROWS; ++k, from += step)
        if (k == 0 || k * teams.lanes < left) rows[k] = load<V>(from);
      A batch[V];
#pragma unroll
      for (int k = 0; k < ROWS; ++k)
#pragma unroll
        for (int v = 0; v < V; ++v)
          if (k == 0) batch[v] = widen(rows[k][v]);
          else if (k * teams.lanes < left) batch[v] = Op()(batch[v], A(widen(rows[k][v])));
#pragma unroll
      for (int v = 0; v < V; ++v) totals[v].add(batch[v]);
    }
  }

  INLINE Pack<A, V> of_team() const {
    Pack<A, V> result;
#pragma unroll
    for (int v = 0; v < V; ++v) result[v] = totals[v].value();
    for (int mask = WARP / 2; mask >= teams.jobs_per_warp(); mask /= 2)
#pragma unroll
      for (int v = 0; v < V; ++v) result[v] = Op()(result[v], shuffle_xor(result[v], mask));
    return result;
  }
};

// Reduces each `chunk` rows of `x` that belong to one segment. They stand for `span` rows of ids.
template <class T, int V, class Op>
__global__ void __launch_bounds__(THREADS, 4)
    reduce_chunks(const T* __restrict__ x, Ids ids, Acc<T>* __restrict__ chunks, Teams teams,
                  int chunk, i64 span) {
  const i64 job = teams.job();
  i64 number = job;
  const i64 offset = teams.packs.peel(number) * V;
  const bool wanted = job < teams.jobs && ids[number * span] == ids[(number + 1) * span - 1];
  Column<Op, Acc<T>, V> column{teams};
  if (wanted) column.add_rows(x + offset, number * chunk, (number + 1) * chunk);
  const auto result = column.of_team();
  if (wanted && teams.lane() == 0) store(chunks + job * V, result);
}

template <class T> INLINE Acc<T> share(Acc<T> total, i64 count) {
  if constexpr (is_float<T>) return total / Acc<T>(count);
  else return total / count;
}

// As many as leave reduce_segments the registers not to spill.
template <class T, int V>
constexpr int RESIDENT_BLOCKS = V == 8 ? 3 - same<T, bf16> : sizeof(T) * V * V == 32 ? 3 : 4;

// With `counts`, the result is the mean. `coarse` has a row for each chunk of the rows of `fine`.
template <class T, int V, class Op>
__global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS<T, V>)
    reduce_segments(const T* __restrict__ x, const Acc<T>* __restrict__ fine,
                    const Acc<T>* __restrict__ coarse, const i64* __restrict__ bounds,
                    T* __restrict__ out, T* __restrict__ counts, Teams teams, int chunk_log2) {
  const i64 job = teams.job();
  i64 segment = job;
  const i64 offset = teams.packs.peel(segment) * V;
  const Pack<i64, 2> rows = job < teams.jobs ? load<2>(bounds + 2 * segment) : Pack<i64, 2>{};

  Column<Op, Acc<T>, V> column{teams};
  i64 begin = rows[0], end = rows[1];
#pragma unroll 1
  for (int level = 0; begin < end; ++level) {
    const i64 first_chunk = ((begin - 1) >> chunk_log2) + 1, end_chunk = end >> chunk_log2;
    const bool has_chunks = level < MAX_LEVELS && first_chunk < end_chunk;
#pragma unroll 1
    for (int tail = 0; tail <= has_chunks; ++tail) {
      const i64 from = tail ? end_chunk << chunk_log2 : begin;
      const i64 to = has_chunks && !tail ? first_chunk << chunk_log2 : end;
      if (level == 0) column.add_rows(x + offset, from, to);
      else column.add_rows((level == 1 ? fine : coarse) + offset, from, to);
    }
    if (!has_chunks) break;
    begin = first_chunk;
    end = end_chunk;
  }
  auto totals = column.of_team();
  if (job >= teams.jobs || teams.lane() != 0) return;

  const i64 count = rows[1] - rows[0];
  if (same<Op, Sum> && counts) {
    if (offset == 0) counts[segment] = narrow<T>(count);
#pragma unroll
    for (int v = 0; v < V; ++v) totals[v] = share<T>(totals[v], greater<i64>(count, 1));
  }
  Pack<T, V> result;
#pragma unroll
  for (int v = 0; v < V; ++v) result[v] = narrow<T>(count ? totals[v] : 0);
  store(out + job * V, result);
}

enum Spread { WHOLE, SHARED_OUT, TO_EXTREMES };

// Each pack of `x_grad` gathers from its segment's row of `out_grad`.
template <class T, int V, Spread HOW>
__global__ void __launch_bounds__(THREADS)
    spread_gradient(const T* __restrict__ x, const T* __restrict__ out,
                    const T* __restrict__ out_grad, Ids ids, const i64* __restrict__ bounds,
                    T* __restrict__ x_grad, Divisor<i64> packs_in_row, i64 packs) {
  const i64 first = i64(blockIdx.x) * THREADS * GRADIENT_BATCH + threadIdx.x;
  if (first >= packs) return;
  Pack<T, V> values[GRADIENT_BATCH], grads[GRADIENT_BATCH];
  i64 segments[GRADIENT_BATCH], columns[GRADIENT_BATCH];
#pragma unroll
  for (int k = 0; k < GRADIENT_BATCH; ++k) {
    // Past the end a thread repeats its first pack, so that no load needs a branch.
    i64 row = first + k * THREADS < packs ? first + k * THREADS : first;
    if constexpr (HOW == TO_EXTREMES) values[k] = load<V>(x + row * V);
    columns[k] = packs_in_row.peel(row);
    segments[k] = ids[row];
  }
#pragma unroll
  for (int k = 0; k < GRADIENT_BATCH; ++k) {
    const i64 at = (segments[k] * packs_in_row.value + columns[k]) * V;
    grads[k] = load<V>(out_grad + at);
    if constexpr (HOW == SHARED_OUT) {
      const auto rows = load<2>(bounds + 2 * segments[k]);
#pragma unroll
      for (int v = 0; v < V; ++v)
        grads[k][v] = narrow<T>(share<T>(widen(grads[k][v]), rows[1] - rows[0]));
    } else if constexpr (HOW == TO_EXTREMES) {
      const auto extremes = load<V>(out + at);
#pragma unroll
      for (int v = 0; v < V; ++v)
        if (widen(values[k][v]) != widen(extremes[v])) grads[k][v] = narrow<T>(0);
    }
  }
#pragma unroll
  for (int k = 0; k < GRADIENT_BATCH; ++k)
    if (first + k * THREADS < packs) store(x_grad + (first + k * THREADS) * V, grads[k]);
}

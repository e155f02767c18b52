// put_along_axis, its gradient and take_along_axis's, in steps: tally the sources by target, write
// each target from its tally, and for a gradient write each source's from its target's.
#include "regions.cuh"
#include "tally.cuh"

enum Reduce { ASSIGN, ADD, MEAN, MULTIPLY, LARGEST, SMALLEST };
enum Step { TALLY, WRITE_TARGETS, WRITE_SOURCES };

// A tensor that the call does not need is null, and reads as zeros.
template <class T> struct Put {
  int reduce;
  bool include_self;
  Indices indices;
  const T* x;
  const T* value;
  const T* out;
  const T* out_grad;
  T* by_target;
  T* by_source;

  INLINE bool selects() const { return reduce == LARGEST || reduce == SMALLEST; }
};

template <class T, class Ix> INLINE T read(const T* tensor, Ix offset) {
  return tensor ? tensor[offset] : narrow<T>(0);
}

// Counts hold the number of sources; but for ASSIGN, one more than the number of the last.
// The gradient of a selection keeps in `totals` how many sources equal the result.
template <bool GRADIENT, class T, class Region, class Count>
INLINE void tally_sources(const Put<T>& put, const Region& region, const Tally<Count>& tally) {
  using Ix = decltype(region.targets);
  const auto fetch = [&](const Source<Ix>& source) { return read(put.value, source.in_value); };
  for_each_source(region, put.indices, fetch, [&](Ix i, const Source<Ix>&, Ix slot, T value) {
    const Wide<T> term = to_wide(value);
    if (put.reduce == ASSIGN) return void(atomicMax(tally.counts + slot, Count(i + 1)));
    if (put.reduce == MULTIPLY) return tally.multiply(slot, term);
    if (tally.counts) atomicAdd(tally.counts + slot, Count(1));
    if constexpr (GRADIENT) {
      if (put.selects() && term == to_wide(put.out[region.in_x(slot)])) atomicAdd(tally.totals + slot, 1ull);
    } else {
      if (put.selects()) atomicMax(tally.totals + slot, key_of(term, put.reduce == SMALLEST));
      else tally.template add<T>(slot, term);
    }
  });
}

template <class T> INLINE Wide<T> mean(Wide<T> sum, i64 terms) {
  if constexpr (is_float<T>) return sum / terms;
  else return T(sum) / terms - (T(sum) % terms < 0);  // the sum wraps, and the mean rounds down
}

template <class T, class Region, class Count, class Ix>
INLINE T result(const Put<T>& put, const Region& region, const Tally<Count>& tally, Ix slot, T own) {
  using W = Wide<T>;
  if (tally.counts && !tally.counts[slot]) return own;
  if (put.reduce == ASSIGN) return put.value[region.source(tally.counts[slot] - 1).in_value];
  if (put.reduce == MULTIPLY) {
    const auto self = Product<W>::of(put.include_self ? to_wide(own) : 1);
    return from_wide<T>(tally.template product<W>(slot).times(self).value());
  }
  if (put.selects()) {
    const bool minimum = put.reduce == SMALLEST;
    if (put.include_self && key_of(to_wide(own), minimum) >= tally.totals[slot]) return own;
    return from_wide<T>(value_of<W>(tally.totals[slot], minimum));
  }
  const W others = tally.template sum<T>(slot), sum = put.include_self ? Sum()(to_wide(own), others) : others;
  if (put.reduce == MEAN) return from_wide<T>(mean<T>(sum, i64(tally.counts[slot]) + put.include_self));
  // Uncounted, a target may have no source, and must then keep the sign of its zero.
  return put.include_self && others == 0 ? own : from_wide<T>(sum);
}

// The gradient of one of a target's terms, for every reduction but ASSIGN.
template <class T, class Count, class Ix>
INLINE T share(const Put<T>& put, const Tally<Count>& tally, Ix slot, Ix in_x, T gradient, T term) {
  using W = Wide<T>;
  if (put.reduce == ADD) return gradient;
  if (put.reduce == MULTIPLY) {
    const auto self = Product<W>::of(put.include_self ? to_wide(put.x[in_x]) : 1);
    const W others = tally.template product<W>(slot).times(self).without(Product<W>::of(to_wide(term))).value();
    return from_wide<T>(is_float<T> ? to_wide(gradient) * others : W(u64(to_wide(gradient)) * u64(others)));
  }
  i64 sharers = i64(tally.counts[slot]) + put.include_self;
  if (put.selects()) {
    const W result = to_wide(put.out[in_x]);
    if (to_wide(term) != result) return narrow<T>(0);
    sharers = tally.totals[slot] + (put.include_self && to_wide(put.x[in_x]) == result);
  }
  return from_wide<T>(to_wide(gradient) / sharers);
}

template <bool GRADIENT, class T, class Region, class Count>
INLINE void write_targets(const Put<T>& put, const Region& region, const Tally<Count>& tally) {
  using Ix = decltype(region.targets);
  const auto fetch = [&](Ix slot) { return read(GRADIENT ? put.out_grad : put.x, region.in_x(slot)); };
  for_each(region, region.targets, fetch, [&](Ix slot, T item) {
    const Ix in_x = region.in_x(slot);
    if constexpr (!GRADIENT) {
      item = result(put, region, tally, slot, item);
    } else if (tally.counts[slot]) {
      const bool is_term = put.include_self && put.reduce != ASSIGN;
      item = is_term ? share(put, tally, slot, in_x, item, read(put.x, in_x)) : narrow<T>(0);
    }
    put.by_target[in_x] = item;
  });
}

template <class T, class Region, class Count>
INLINE void write_sources(const Put<T>& put, const Region& region, const Tally<Count>& tally) {
  using Ix = decltype(region.targets);
  const auto fetch = [&](const Source<Ix>& source) { return read(put.value, source.in_value); };
  for_each_source(region, put.indices, fetch, [&](Ix i, const Source<Ix>& source, Ix slot, T value) {
    const Ix in_x = region.in_x(slot);
    T gradient = put.out_grad[in_x];
    if (put.reduce != ASSIGN) gradient = share(put, tally, slot, in_x, gradient, value);
    else if (tally.counts[slot] != Count(i + 1)) gradient = narrow<T>(0);
    put.by_source[source.in_value] = gradient;
  });
}

// One launch for each step, with the tally in global memory.
template <class T, bool GRADIENT>
__global__ void __launch_bounds__(THREADS, 1)
put_directly(Put<T> put, Whole<i64> whole, Tally<u64> tally, int step) {
  if (step == TALLY) tally_sources<GRADIENT>(put, whole, tally);
  else if (step == WRITE_TARGETS) write_targets<GRADIENT>(put, whole, tally);
  else if constexpr (GRADIENT) write_sources(put, whole, tally);
}

// Where the tables of a tile's tally start, in 8-byte words, or -1; and the words that they fill.
struct Tables {
  int totals;
  int extras;
  int counts;
  int words;
};

// All steps in one launch, with the tally in shared memory.
template <class T, bool GRADIENT>
__global__ void __launch_bounds__(THREADS, GRADIENT ? 2 : 3)
put_in_tiles(Put<T> put, Tiles tiles, Tables tables) {
  __shared__ u64 words[TILE_BYTES / sizeof(u64)];
  const Tally<u32> tally = {words + tables.totals, words + tables.extras,
                            tables.counts < 0 ? nullptr : reinterpret_cast<u32*>(words + tables.counts)};
  const Tile tile = tiles[blockIdx.x];
  for (int i = threadIdx.x; i < tables.words; i += THREADS) words[i] = 0;
  __syncthreads();
  tally_sources<GRADIENT>(put, tile, tally);
  __syncthreads();
  write_targets<GRADIENT>(put, tile, tally);
  if constexpr (GRADIENT) write_sources(put, tile, tally);
}

// put_along_axis, its gradient and take_along_axis's, in phases: tally the sources by target, write
// each target from its tally, and for a gradient write each source's from its target's.
#include "regions.cuh"
#include "tally.cuh"

// The commonest reductions have kernels of their own. One for ANY reads the reduction at run time.
enum Reduce { ASSIGN, ADD, MEAN, MULTIPLY, LARGEST, SMALLEST, ANY };
enum Phase { TALLY, WRITE_TARGETS, WRITE_SOURCES };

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
};

template <class T, bool GRADIENT, Reduce R, class Region, class Count> struct Phases {
  using Ix = decltype(Region::targets);
  using W = Wide<T>;
  static constexpr bool UNROLLED = R != ANY;

  const Put<T>& put;
  const Region& region;
  const Tally<Count>& tally;

  INLINE bool is(Reduce reduce) const { return reduce == (R == ANY ? put.reduce : R); }
  INLINE bool selects() const { return is(LARGEST) || is(SMALLEST); }
  static INLINE T read(const T* tensor, Ix offset) {
    return tensor ? tensor[offset] : narrow<T>(0);
  }

  // Calls `use(i, source, slot, value)` for each source whose target is in the region.
  template <class Use> INLINE void for_each_source(Use use) const {
    struct Fetched {
      Source<Ix> source;
      Ix entry;
      T value;
    };
    const auto fetch = [&](Ix i) {
      const Source<Ix> source = region.source(i);
      return Fetched{source, put.indices.at(source.in_index), read(put.value, source.in_value)};
    };
    for_each<UNROLLED>(region, region.sources, fetch, [&](Ix i, const Fetched& got) {
      const Ix slot = slot_of(region, got.source, got.entry);
      if (0 <= slot && slot < region.targets) use(i, got.source, slot, got.value);
    });
  }

  // `counts` holds the number of sources; but for ASSIGN, one more than the number of the last.
  // The gradient of a selection keeps in `totals` how many sources equal the result.
  INLINE void tally_sources() const {
    for_each_source([&](Ix i, const Source<Ix>&, Ix slot, T value) {
      const W term = to_wide(value);
      if (is(ASSIGN)) return void(atomicMax(tally.counts + slot, Count(i + 1)));
      if (is(MULTIPLY)) return tally.multiply(slot, term);
      if (tally.counts) atomicAdd(tally.counts + slot, Count(1));
      if constexpr (GRADIENT) {
        if (selects() && term == to_wide(put.out[region.in_x(slot)]))
          atomicAdd(tally.totals + slot, 1ull);
      } else if (selects()) {
        atomicMax(tally.totals + slot, key_of(term, is(SMALLEST)));
      } else {
        tally.template add<T>(slot, term);
      }
    });
  }

  INLINE void write_targets() const {
    const auto fetch = [&](Ix slot) {
      if (GRADIENT || !is(ASSIGN)) return read(GRADIENT ? put.out_grad : put.x, region.in_x(slot));
      const Ix last = Ix(tally.counts[slot]) - 1;
      return *(last < 0 ? put.x + region.in_x(slot) : put.value + region.source(last).in_value);
    };
    for_each<UNROLLED>(region, region.targets, fetch, [&](Ix slot, T item) {
      const Ix in_x = region.in_x(slot);
      if (!tally.counts || tally.counts[slot]) {
        if constexpr (!GRADIENT) item = result(slot, item);
        else if (is(ASSIGN) || !put.include_self) item = narrow<T>(0);
        else item = share(slot, item, read(put.x, in_x));
      }
      put.by_target[in_x] = item;
    });
  }

  INLINE void write_sources() const {
    for_each_source([&](Ix i, const Source<Ix>& source, Ix slot, T value) {
      T gradient = put.out_grad[region.in_x(slot)];
      if (!is(ASSIGN)) gradient = share(slot, gradient, value);
      else if (tally.counts[slot] != Count(i + 1)) gradient = narrow<T>(0);
      put.by_source[source.in_value] = gradient;
    });
  }

  INLINE i64 terms(Ix slot) const { return i64(tally.counts[slot]) + put.include_self; }

  INLINE Product<W> product(Ix slot, T own) const {
    return tally.template product<W>(slot).times(
        Product<W>::of(put.include_self ? to_wide(own) : 1));
  }

  INLINE T result(Ix slot, T own) const {
    if (is(ASSIGN)) return own;  // the last value was fetched in its place
    if (is(MULTIPLY)) return from_wide<T>(product(slot, own).value());
    if (selects()) {
      if (put.include_self && key_of(to_wide(own), is(SMALLEST)) >= tally.totals[slot]) return own;
      return from_wide<T>(value_of<W>(tally.totals[slot], is(SMALLEST)));
    }
    const W others = tally.template sum<T>(slot);
    const W sum = put.include_self ? Sum()(to_wide(own), others) : others;
    // Where nothing is counted, a target may have no source, and must keep the sign of its zero.
    if (is(ADD)) return put.include_self && others == 0 ? own : from_wide<T>(sum);
    if constexpr (is_float<T>) return from_wide<T>(sum / terms(slot));
    else return T(sum) / terms(slot) - (T(sum) % terms(slot) < 0);  // wrapped, then rounded down
  }

  // The gradient of one of a target's terms, for every reduction but ASSIGN.
  INLINE T share(Ix slot, T gradient, T term) const {
    if (is(ADD)) return gradient;
    const T own = read(put.x, region.in_x(slot));
    if (is(MULTIPLY)) {
      const W others = product(slot, own).without(Product<W>::of(to_wide(term))).value();
      if constexpr (is_float<T>) return from_wide<T>(to_wide(gradient) * others);
      else return T(u64(gradient) * u64(others));
    }
    i64 sharers = terms(slot);
    if (selects()) {
      const W result = to_wide(put.out[region.in_x(slot)]);
      if (to_wide(term) != result) return narrow<T>(0);
      sharers = tally.totals[slot] + (put.include_self && to_wide(own) == result);
    }
    return from_wide<T>(to_wide(gradient) / sharers);
  }
};

// One launch for each phase, with the tally in global memory.
template <class T, bool GRADIENT>
__global__ void __launch_bounds__(THREADS, 1)
    put_directly(Put<T> put, Whole<i64> whole, Tally<u64> tally, int phase) {
  const Phases<T, GRADIENT, ANY, Whole<i64>, u64> phases = {put, whole, tally};
  if (phase == TALLY) phases.tally_sources();
  else if (phase == WRITE_TARGETS) phases.write_targets();
  else if constexpr (GRADIENT) phases.write_sources();
}

// Where the tables of a tile's tally start, in 8-byte words, and the words that they fill.
struct Tables {
  int totals;
  int extras;
  int counts;  // -1 if there are none
  int words;
};

// All phases in one launch, with the tally in shared memory.
template <class T, bool GRADIENT, Reduce R>
__global__ void __launch_bounds__(THREADS, R == ANY ? 2 : 3)
    put_in_tiles(Put<T> put, Tiles tiles, Tables tables) {
  __shared__ u64 words[TILE_BYTES / sizeof(u64)];
  u32* counts = tables.counts < 0 ? nullptr : reinterpret_cast<u32*>(words + tables.counts);
  const Tally<u32> tally = {words + tables.totals, words + tables.extras, counts};
  const Tile tile = tiles[blockIdx.x];
  const Phases<T, GRADIENT, R, Tile, u32> phases = {put, tile, tally};

#pragma unroll 1
  for (int i = threadIdx.x; i < tables.words; i += THREADS) words[i] = 0;
  __syncthreads();
  phases.tally_sources();
  __syncthreads();
  phases.write_targets();
  if constexpr (GRADIENT) phases.write_sources();
}

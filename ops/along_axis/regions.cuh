// The two ways in which threads are given targets (elements of x) and sources (positions of Index).
// A region numbers each from 0; a target's number is also its slot in a table about the region.
#pragma once

#include "common.cuh"

constexpr int THREADS = 512;
constexpr int IN_FLIGHT = 4;  // loads that a thread issues before it uses the first
constexpr int TILE_BYTES = 49152;
constexpr int MAX_RANK = 9;

// One of the pointers is null. The choice costs less at run time than as twice the kernels.
struct Indices {
  const int* of_int32;
  const i64* of_int64;

  template <class Ix> INLINE Ix at(Ix offset) const {
    return of_int32 ? Ix(of_int32[offset]) : Ix(of_int64[offset]);
  }
};

// A source, before its entry of Index has moved it along the axis.
template <class Ix> struct Source {
  Ix in_index;
  Ix in_value;
  Ix first_slot;
};

template <class Region, class Ix>
INLINE Ix slot_of(const Region& region, const Source<Ix>& source, Ix entry) {
  return source.first_slot + (entry < 0 ? entry + region.length : entry) * region.slot_stride();
}

// Calls `use(i, fetch(i))` for this thread's share of [0, count), with several fetches under way.
template <class Region, class Ix, class Fetch, class Use>
INLINE void for_each(const Region& region, Ix count, Fetch fetch, Use use) {
  const Ix step = region.threads();
  for (Ix first = region.thread(); first < count; first += IN_FLIGHT * step) {
    decltype(fetch(first)) fetched[IN_FLIGHT];
#pragma unroll
    for (int b = 0; b < IN_FLIGHT; ++b) fetched[b] = fetch(lesser(first + b * step, count - 1));
    // Unrolled, this would hold every reduction's code several times over.
#pragma unroll 1
    for (Ix i = first; i < lesser(first + IN_FLIGHT * step, count); i += step) {
      use(i, fetched[0]);
#pragma unroll
      for (int b = 1; b < IN_FLIGHT; ++b) fetched[b - 1] = fetched[b];
    }
  }
}

// Calls `use(i, source, slot, fetch(source))` for each source whose target is in the region.
template <class Region, class Fetch, class Use>
INLINE void for_each_source(const Region& region, const Indices& indices, Fetch fetch, Use use) {
  using Ix = decltype(region.targets);
  struct Fetched {
    Source<Ix> source;
    Ix entry;
    decltype(fetch(source)) extra;
  };
  for_each(
      region, region.sources,
      [&](Ix i) {
        const Source<Ix> source = region.source(i);
        return Fetched{source, indices.at(source.in_index), fetch(source)};
      },
      [&](Ix i, const Fetched& got) {
        const Ix slot = slot_of(region, got.source, got.entry);
        if (0 <= slot && slot < region.targets) use(i, got.source, slot, got.extra);
      });
}

// All of x, shared by the grid. Index and Value may have any shapes that the op allows.
template <class Ix> struct Whole {
  Ix targets;
  Ix sources;
  Ix length;
  Ix axis_stride;
  int rank;
  Divisor<Ix> index_shape[MAX_RANK];  // innermost first
  Ix x_strides[MAX_RANK];             // 0 along the axis
  Ix value_strides[MAX_RANK];

  INLINE Ix thread() const { return first_thread<Ix>(); }
  INLINE Ix threads() const { return all_threads<Ix>(); }
  INLINE Ix slot_stride() const { return axis_stride; }
  INLINE Ix in_x(Ix slot) const { return slot; }

  INLINE Source<Ix> source(Ix i) const {
    Source<Ix> source = {i, 0, 0};
#pragma unroll 1
    for (int d = 0; d < rank; ++d) {
      const Ix coordinate = index_shape[d].peel(i);
      source.in_value += coordinate * value_strides[d];
      source.first_slot += coordinate * x_strides[d];
    }
    return source;
  }
};

// A block's piece of x, which is (outer, length, inner): some whole outers, or a stretch of the
// axis in one, by some columns of the inner size. Its sources are all that could aim at it.
struct Tile {
  int targets;
  int sources;
  int length;
  int inner;
  int first_target;
  int first_source;
  int skipped;  // cells of the axis before the stretch
  Divisor<int> index_length;
  Divisor<int> columns;

  INLINE int thread() const { return threadIdx.x; }
  INLINE int threads() const { return THREADS; }
  INLINE int slot_stride() const { return columns.value; }
  INLINE int spread(int i) const { return i + columns.quotient(i) * (inner - columns.value); }
  INLINE int in_x(int slot) const { return first_target + spread(slot); }

  INLINE Source<int> source(int i) const {
    const int offset = first_source + spread(i), column = columns.peel(i);
    return {offset, offset, (index_length.quotient(i) * length - skipped) * columns.value + column};
  }
};

// For an Index and a Value that are (outer, index_length, inner).
struct Tiles {
  int outer;
  int length;
  int inner;
  Divisor<int> index_length;
  int outers_each;
  int stretch;
  Divisor<int> stretches;
  Divisor<int> across;
  Divisor<int> columns;
  Divisor<int> last_columns;

  INLINE Tile operator[](int which) const {
    const int skipped = stretches.peel(which) * stretch, place = across.peel(which);
    const int first_outer = which * outers_each, first_column = place * columns.value;
    const Divisor<int> width = place + 1 < across.value ? columns : last_columns;
    const int lines = lesser(outers_each, outer - first_outer) * width.value;
    return {lines * lesser(stretch, length - skipped),
            lines * index_length.value,
            length,
            inner,
            (first_outer * length + skipped) * inner + first_column,
            first_outer * index_length.value * inner + first_column,
            skipped,
            index_length,
            width};
  }
};

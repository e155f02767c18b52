// The two ways in which threads are given targets (elements of x) and sources (positions of Index).
// A region numbers each from 0; a target's number is also its slot in a table about the region.
#pragma once

#include "common.cuh"

constexpr int THREADS = 512;
constexpr int IN_FLIGHT = 4;  // loads that a thread issues before it uses the first
constexpr int TILE_BYTES = 49152;
constexpr int MAX_LOOPS = 10;  // one for each dimension, and one over slabs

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
// A long `use` is not worth compiling UNROLLED.
template <bool UNROLLED = true, class Region, class Ix, class Fetch, class Use>
INLINE void for_each(const Region& region, Ix count, Fetch fetch, Use use) {
#pragma unroll 1
  for (Ix first = region.first(); first < count; first += region.step()) {
    decltype(fetch(first)) fetched[IN_FLIGHT];
#pragma unroll
    for (int b = 0; b < IN_FLIGHT; ++b) fetched[b] = fetch(lesser(first + b * THREADS, count - 1));
#pragma unroll(UNROLLED ? IN_FLIGHT : 1)
    for (int b = 0; b < IN_FLIGHT; ++b) {
      if (first + b * THREADS < count) use(first + b * THREADS, fetched[0]);
      // Registers cannot be indexed at run time, so the queue moves up instead.
#pragma unroll
      for (int next = 1; next < IN_FLIGHT; ++next) fetched[next - 1] = fetched[next];
    }
  }
}

// A dimension of Index, and how far a step along it moves in each tensor.
template <class Ix> struct Loop {
  Divisor<Ix> size;
  Ix in_index;
  Ix in_value;
  Ix in_x;  // 0 for the axis
};

// All of x, shared by the grid. Index and Value may have any shapes that the op allows.
template <class Ix> struct Whole {
  Ix targets;
  Ix sources;
  Ix length;
  Ix axis_stride;
  int depth;
  Loop<Ix> loops[MAX_LOOPS];  // innermost first

  INLINE Ix first() const { return Ix(blockIdx.x) * IN_FLIGHT * THREADS + threadIdx.x; }
  INLINE Ix step() const { return Ix(gridDim.x) * IN_FLIGHT * THREADS; }
  INLINE Ix slot_stride() const { return axis_stride; }
  INLINE Ix in_x(Ix slot) const { return slot; }

  INLINE Source<Ix> source(Ix i) const {
    Source<Ix> source = {};
#pragma unroll 1
    for (int d = 0; d < depth; ++d) {
      const Ix coordinate = loops[d].size.peel(i);
      source.in_index += coordinate * loops[d].in_index;
      source.in_value += coordinate * loops[d].in_value;
      source.first_slot += coordinate * loops[d].in_x;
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

  INLINE int first() const { return threadIdx.x; }
  INLINE int step() const { return IN_FLIGHT * THREADS; }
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

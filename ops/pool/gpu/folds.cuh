// What a window is reduced to. The kernels of forward.cu only decide who visits which cell.
//
// `add` takes one cell, and relies on being given cells from the last to the first. `merge` joins
// two states in any order. `write` stores the results of N lanes, the first at `o`.
#pragma once

#include "windows.cuh"

enum class Kind { MAX, MEAN, MAX_WITH_MASK, FIRST_MATCH };

// Each kind uses only some of the pointers after `x`.
template <class T, class Ix> struct Pool {
  const T* x;
  T* out;
  int* mask;
  const T* wanted;
  Ix* matches;
  Lanes<Ix> lanes;
  Lanes<Ix> out_lanes;
  Windows<Ix> windows;
};

template <class T> INLINE T max_of_empty_window() { return narrow<T>(-3.4028234663852886e38f); }

template <Kind K, class T, class Ix> struct Fold;

template <class T, class Ix> struct Fold<Kind::MAX, T, Ix> {
  using State = T;

  static INLINE State start() { return narrow<T>(lowest<Acc<T>>()); }
  static INLINE State add(State state, T cell, Ix) { return merge(state, cell); }
  static INLINE State merge(State a, State b) {
    if constexpr (is_half<T>) return __hmax_nan(a, b);
    else return Max()(a, b);
  }

  template <bool PACKED, int N>
  static INLINE void write(const Pool<T, Ix>& pool, Ix o, Acc<T> divisor, Pack<State, N> states) {
    if (divisor == 0) {
#pragma unroll
      for (int i = 0; i < N; ++i) states[i] = max_of_empty_window<T>();
    }
    pool.out_lanes.template write<PACKED>(pool.out, o, states);
  }
};

template <class T, class Ix> struct Fold<Kind::MEAN, T, Ix> {
  using State = Acc<T>;

  static INLINE State start() { return 0; }
  static INLINE State add(State state, T cell, Ix) { return state + widen(cell); }
  static INLINE State merge(State a, State b) { return a + b; }

  template <bool PACKED, int N>
  static INLINE void write(const Pool<T, Ix>& pool, Ix o, Acc<T> divisor,
                           const Pack<State, N>& states) {
    const State share = 1 / divisor;
    Pack<T, N> means;
#pragma unroll
    for (int i = 0; i < N; ++i) means[i] = narrow<T>(states[i] * share);
    pool.out_lanes.template write<PACKED>(pool.out, o, means);
  }
};

// The largest cell that is not NaN, and its first position; -1 if there is none.
template <class T, class Ix> struct FirstLargest {
  struct alignas(8) State {
    Acc<T> value;
    Ix position;
  };

  static INLINE State start() { return {lowest<Acc<T>>(), -1}; }
  static INLINE State add(State state, T cell, Ix position) {
    return widen(cell) >= state.value ? State{widen(cell), position} : state;
  }
  static INLINE State merge(State a, State b) {
    using Unsigned = Word<sizeof(Ix)>;  // so that -1 comes last
    const bool earlier = Unsigned(b.position) < Unsigned(a.position);
    return (b.value > a.value) | ((b.value == a.value) & earlier) ? b : a;
  }
};

template <class T, class Ix> struct Fold<Kind::MAX_WITH_MASK, T, Ix> : FirstLargest<T, Ix> {
  using State = typename FirstLargest<T, Ix>::State;

  template <bool PACKED, int N>
  static INLINE void write(const Pool<T, Ix>& pool, Ix o, Acc<T> divisor,
                           const Pack<State, N>& states) {
    Pack<T, N> values;
    Pack<int, N> mask;
    bool lacking = false;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      values[i] = narrow<T>(states[i].value);
      mask[i] = int(states[i].position);
      lacking |= mask[i] < 0;
    }
    if (lacking) {  // the window is empty, or all NaN
      const auto [d, h, w] = pool.windows.cells(pool.windows.output_at(o)).along;
      const bool empty = divisor == 0;
#pragma unroll
      for (int i = 0; i < N; ++i)
        if (mask[i] < 0) {
          values[i] = empty ? max_of_empty_window<T>() : narrow<T>(not_a_number<Acc<T>>());
          mask[i] = empty ? -1 : int(pool.windows.position(d.start, h.start, w.start));
        }
    }
    pool.out_lanes.template write<PACKED>(pool.out, o, values);
    pool.out_lanes.template write<PACKED>(pool.mask, o, mask);
  }
};

// The first cell that equals `wanted`, or -1. That is the first largest unless `wanted` is stale.
template <class T, class Ix> struct Fold<Kind::FIRST_MATCH, T, Ix> : FirstLargest<T, Ix> {
  using State = typename FirstLargest<T, Ix>::State;

  template <bool PACKED, int N>
  static INLINE void write(const Pool<T, Ix>& pool, Ix o, Acc<T>, const Pack<State, N>& states) {
    const Pack<T, N> wanted = pool.out_lanes.template read<N, PACKED>(pool.wanted, o);
    Pack<Ix, N> matches;
    u32 stale = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      matches[i] = widen(wanted[i]) == states[i].value ? states[i].position : -1;
      stale |= u32(widen(wanted[i]) < states[i].value) << i;
    }
    pool.out_lanes.template write<PACKED>(pool.matches, o, matches);
    for (; stale; stale &= stale - 1) {
      const Ix lane = o + (__ffs(stale) - 1) * pool.out_lanes.stride;
      if (lane < pool.out_lanes.size) pool.matches[lane] = search(pool, lane);
    }
  }

  static INLINE Ix search(const Pool<T, Ix>& pool, Ix o) {
    const Windows<Ix>& windows = pool.windows;
    const Acc<T> wanted = widen(pool.wanted[o]);
    const Point<Ix> at = windows.output_at(o);
    const Box<Ix> box = windows.cells(at);
    const T* plane = pool.x + at.plane * windows.plane_size + at.inner;
    Ix match = -1;
    windows.rows_backwards(box, [&](Ix row) {
#pragma unroll 1
      for (Ix w = box.along[WIDTH].stop - 1; w >= box.along[WIDTH].start; --w)
        if (widen(plane[(row + w) * windows.inner.value]) == wanted) match = row + w;
    });
    return match;
  }
};

// Merges any number of states, without the error of a sum growing with that number.
template <Kind K, class T, class Ix> struct Total {
  using F = Fold<K, T, Ix>;
  typename F::State state = F::start();

  INLINE void add(typename F::State part) { state = F::merge(state, part); }
  INLINE typename F::State value() const { return state; }
};

template <class T, class Ix> struct Total<Kind::MEAN, T, Ix> : Running<Sum, Acc<T>> {};

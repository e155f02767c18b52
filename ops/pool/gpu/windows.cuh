// Where windows lie. A tensor is (plane, depth, height, width, inner): channels first has a plane
// for each channel and an inner size of 1, and channels last has the channels as its inner size.
#pragma once

#include "common.cuh"

constexpr int AXES = 3;
constexpr int DEPTH = 0;
constexpr int HEIGHT = 1;
constexpr int WIDTH = 2;

// Empty unless start < stop.
template <class Ix> struct Span {
  Ix start;
  Ix stop;

  INLINE Span within(Ix low, Ix high) const { return {greater(start, low), lesser(stop, high)}; }
  INLINE Span moved(Ix by) const { return {start + by, stop + by}; }
  INLINE Ix size() const { return greater<Ix>(stop - start, 0); }
  INLINE bool holds(Ix i) const { return (start <= i) & (i < stop); }
};

// Window o covers [o * step / scale, (o * step + reach) / scale) of the padded axis. A sliding
// window has a scale of 1, and an adaptive one moves by the fraction step / scale.
template <class Ix> struct Axis {
  Divisor<Ix> length;
  Divisor<Ix> out_length;
  Divisor<Ix> step;
  Divisor<Ix> scale;
  Ix reach;
  Ix pad;
  Span<Ix> counted;  // the cells that count towards an average's divisor

  INLINE Span<Ix> padded(Ix o) const {
    return {scale.quotient(o * step.value) - pad, scale.quotient(o * step.value + reach) - pad};
  }
  INLINE Span<Ix> cells(Ix o) const { return padded(o).within(0, length.value); }
  INLINE Ix count(Ix o) const { return padded(o).within(counted.start, counted.stop).size(); }

  INLINE Span<Ix> windows_over(Ix cell) const {
    const Ix edge = (cell + pad + 1) * scale.value + step.value - 1;
    return {step.quotient(greater<Ix>(edge - reach, 0)),
            lesser(step.quotient(edge), out_length.value)};
  }
};

template <class Ix> struct Point {
  Ix plane;
  Ix along[AXES];
  Ix inner;
};

template <class Ix> struct Box {
  Span<Ix> along[AXES];
};

template <class Ix> struct Windows {
  Axis<Ix> axes[AXES];
  Divisor<Ix> inner;
  Ix plane_size;
  Ix out_plane_size;
  int rank;  // the axes before the last `rank` are a single cell, and need no arithmetic

  INLINE bool uses(int a) const { return a == WIDTH || a >= AXES - rank; }

  // `number` counts steps along the axis `last`.
  template <bool OUTPUT> INLINE Point<Ix> locate(Ix number, int last, Ix inner = 0) const {
    Point<Ix> point = {0, {}, inner};
#pragma unroll
    for (int a = last; a >= 0; --a)
      if (uses(a)) point.along[a] = (OUTPUT ? axes[a].out_length : axes[a].length).peel(number);
    point.plane = number;
    return point;
  }
  INLINE Point<Ix> input_at(Ix offset) const {
    const Ix within = inner.peel(offset);
    return locate<false>(offset, WIDTH, within);
  }
  INLINE Point<Ix> output_at(Ix offset) const {
    const Ix within = inner.peel(offset);
    return locate<true>(offset, WIDTH, within);
  }
  INLINE Point<Ix> output_row(Ix row) const { return locate<true>(row, HEIGHT); }

  INLINE Box<Ix> cells(const Point<Ix>& output) const {
    Box<Ix> box;
#pragma unroll
    for (int a = 0; a < AXES; ++a)
      box.along[a] = uses(a) ? axes[a].cells(output.along[a]) : Span<Ix>{0, 1};
    return box;
  }

  INLINE Box<Ix> windows_over(const Point<Ix>& input) const {
    Box<Ix> box;
#pragma unroll
    for (int a = 0; a < AXES; ++a)
      box.along[a] = uses(a) ? axes[a].windows_over(input.along[a]) : Span<Ix>{0, 1};
    return box;
  }

  template <class A> INLINE A divisor(const Point<Ix>& output, int first_axes = AXES) const {
    A product = 1;
#pragma unroll
    for (int a = 0; a < first_axes; ++a)
      if (uses(a)) product *= A(axes[a].count(output.along[a]));
    return product;
  }

  // A cell's number in its plane, which is what Mask holds.
  INLINE Ix position(Ix d, Ix h, Ix w) const {
    return (d * axes[HEIGHT].length.value + h) * axes[WIDTH].length.value + w;
  }
  INLINE Ix out_position(Ix d, Ix h, Ix w) const {
    return (d * axes[HEIGHT].out_length.value + h) * axes[WIDTH].out_length.value + w;
  }

  INLINE bool holds(const Box<Ix>& box, Ix position) const {
    bool inside = true;
#pragma unroll
    for (int a = WIDTH; a >= 0; --a)
      if (uses(a)) inside &= box.along[a].holds(axes[a].length.peel(position));
    return inside;
  }

  // Calls `visit` with the position of column 0 of each row in the box, from the last to the first.
  template <class Visit> INLINE void rows_backwards(const Box<Ix>& box, Visit visit) const {
#pragma unroll 1
    for (Ix d = box.along[DEPTH].stop - 1; d >= box.along[DEPTH].start; --d)
#pragma unroll 1
      for (Ix h = box.along[HEIGHT].stop - 1; h >= box.along[HEIGHT].start; --h)
        visit(position(d, h, 0));
  }
};

// A thread works on N elements that have the same windows, and so finds those only once. They are
// either PACKED, as neighbouring channels are, or `stride` apart, in different planes.
template <class Ix> struct Lanes {
  Ix stride;
  Ix size;  // of the tensor; a lane beyond it reads the last element and writes nothing

  template <int N, bool PACKED, class T> INLINE Pack<T, N> read(const T* tensor, Ix first) const {
    Pack<T, N> pack;
    if constexpr (PACKED) {
      pack = load<N>(tensor + first);
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) pack[i] = tensor[lesser(first + i * stride, size - 1)];
    }
    return pack;
  }

  template <bool PACKED, int N, class T>
  INLINE void write(T* tensor, Ix first, const Pack<T, N>& pack) const {
    if constexpr (PACKED) {
      store(tensor + first, pack);
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i)
        if (first + i * stride < size) tensor[first + i * stride] = pack[i];
    }
  }
};

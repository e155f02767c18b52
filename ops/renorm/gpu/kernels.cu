// renorm and its gradient, on a tensor of (outer, slices, inner) that is read in packs of V.
//
// A team of threads takes one part of a slice through some stages. A slice of one part goes
// through all of them in one launch, and is read again from the cache. Otherwise each stage is a
// launch, with `merge_parts` between them. The arithmetic is in double for both dtypes.
#include "common.cuh"

constexpr int MAX_THREADS = 512;
// Packs of `x` and `out_grad` that a thread loads before it uses any.
constexpr int BATCH = 4;

// The stages, as bits. The first is only for where the powers could otherwise leave the range.
constexpr int FIND_LARGEST = 1;
constexpr int ADD_UP = 2;
constexpr int RESCALE = 4;

// What is known of a slice or of a part. The sums are over x / unit; see `Norm::unit`.
struct Measures {
  double largest;
  double powers;  // with p = inf, the number of elements of the largest magnitude
  double dot;     // with out_grad

  static INLINE Measures read(const double* from, i64 at) {
    return {from[3 * at], from[3 * at + 1], from[3 * at + 2]};
  }

  INLINE void write(double* to, i64 at) const {
    to[3 * at] = largest;
    to[3 * at + 1] = powers;
    to[3 * at + 2] = dot;
  }
};

// A team is some lanes of a warp, or else the whole block.
template <class T, class Op> INLINE T team_reduce(T value, Op op, int lanes) {
  return lanes <= WARP ? warp_reduce(value, op, lanes) : block_reduce(value, op);
}

template <class T> OUT_OF_LINE double power(double base, double exponent) {
  if (exponent >= 0 && exponent <= 8 && exponent == int(exponent)) {
    double product = 1;
    for (int i = 0; i < int(exponent); ++i) product *= base;
    return product;
  }
  // The second is several times as fast, and loses only digits that a float lacks.
  return same<T, double> ? pow(base, exponent) : exp2(exponent * log2(base));
}

// The p-norm of a slice of T. EUCLID says that p is 2.
template <class T, bool EUCLID> struct Norm {
  double p;
  // Powers are taken of x / unit. For p = 1 and 2 it is a power of two, which costs no rounding:
  // a norm that equals max_norm must not come out above it.
  double unit = 1, inverse_unit = 1;

  INLINE bool is_maximum() const { return !EUCLID && p == infinity<double>(); }

  INLINE void scale_by(double largest) {
    if (largest == 0 || !is_finite(largest)) return;
    constexpr i64 EXPONENT_BITS = 0x7ffll << 52, SMALLEST_NORMAL = 1ll << 52;
    const i64 bits = greater(bit_cast<i64>(largest) & EXPONENT_BITS, SMALLEST_NORMAL);
    unit = EUCLID || p == 1 ? bit_cast<double>(bits) : largest;
    inverse_unit = 1 / unit;
  }

  INLINE double scaled(double x) const { return EUCLID ? x * inverse_unit : unit == 1 ? x : x / unit; }

  INLINE double term(double scaled_x) const {
    if (EUCLID) return scaled_x * scaled_x;
    return is_maximum() ? fabs(scaled_x) == 1 : power<T>(fabs(scaled_x), p);
  }

  INLINE double value(const Measures& slice) const {
    if (is_maximum() || !is_finite(slice.largest)) return slice.largest;
    return unit * (EUCLID ? sqrt(slice.powers) : power<double>(slice.powers, 1 / p));
  }

  // Of the norm with respect to x, where `ratio` is x / norm.
  INLINE double derivative(double x, double ratio, const Measures& slice) const {
    if (EUCLID) return ratio;
    if (x == 0) return p == 1;
    if (is_maximum()) return fabs(x) == slice.largest ? copysign(1 / slice.powers, x) : 0;
    return copysign(power<T>(fabs(ratio), p - 1), x);
  }
};

// The threads of all parts take turns at a slice's packs. Offsets and sizes count packs.
struct Walk {
  Divisor<i64> slices;
  Divisor<i64> inner;
  i64 parts;
  i64 size;
  i64 step;        // to a thread's next pack,
  i64 step_inner;  // which is this much further along `inner`, or that less `inner`
  int lanes_log2;
};

// One thread's packs of one slice.
template <class T, int V> struct Track {
  const Walk& walk;
  i64 start, start_inner;

  // Calls `visit(values, grads, offset)` on each pack.
  template <bool WITH_GRAD, class Visit>
  INLINE void for_each(const T* x, const T* out_grad, Visit visit) const {
    constexpr int N = (V == 1 ? BATCH + 2 : BATCH) / (WITH_GRAD ? 2 : 1);
    const i64 other_slices = (walk.slices.value - 1) * walk.inner.value;
    for (i64 at = start, inner = start_inner; at < walk.size;) {
      Pack<T, V> values[N], grads[N];
      i64 offsets[N];
#pragma unroll
      for (int k = 0; k < N; ++k) {
        offsets[k] = at;
        if (at < walk.size) values[k] = load<V>(x + at * V);
        if (WITH_GRAD && at < walk.size) grads[k] = load<V>(out_grad + at * V);
        at += walk.step;
        inner += walk.step_inner;
        if (inner >= walk.inner.value) {
          inner -= walk.inner.value;
          at += other_slices;
        }
      }
#pragma unroll
      for (int k = 0; k < N; ++k)
        if (offsets[k] < walk.size) visit(values[k], grads[k], offsets[k] * V);
    }
  }
};

template <class T, int V, bool EUCLID, bool GRAD>
__global__ void __launch_bounds__(MAX_THREADS, EUCLID ? 2 : 1)
    renorm(const T* __restrict__ x, const T* __restrict__ out_grad, T* __restrict__ result,
           const double* __restrict__ of_slices, double* __restrict__ of_parts, Walk walk,
           int stages, double p, T max_norm) {
  using Packed = Pack<T, V>;
  const int lanes = 1 << walk.lanes_log2, lane = threadIdx.x & (lanes - 1);
  const i64 teams = walk.slices.value * walk.parts;
  const i64 team = first_thread<i64>() >> walk.lanes_log2;
  const bool idle = team >= teams;
  // What the launch before read last is still in the cache, so this one starts there.
  i64 part = idle ? 0 : stages == RESCALE ? teams - 1 - team : team;
  const i64 slice = walk.slices.peel(part);
  i64 outer = part * lanes + lane;
  const i64 inner = walk.inner.peel(outer);
  const i64 start = (outer * walk.slices.value + slice) * walk.inner.value + inner;
  const Track<T, V> track{walk, idle ? walk.size : start, inner};

  Measures known = of_slices ? Measures::read(of_slices, slice) : Measures{};
  if (stages & FIND_LARGEST) {
    T largest = 0;
    track.template for_each<false>(x, nullptr, [&](Packed values, Packed&, i64) {
#pragma unroll
      for (int v = 0; v < V; ++v) largest = Max()(largest, T(fabs(values[v])));
    });
    known.largest = team_reduce(largest, Max(), lanes);
  }
  Norm<T, EUCLID> norm{p};
  norm.scale_by(known.largest);

  if (stages & ADD_UP) {
    Running<Sum, double> powers, dot;
    track.template for_each<GRAD>(x, out_grad, [&](Packed values, Packed& grads, i64) {
      double pack_powers = 0, pack_dot = 0;
#pragma unroll
      for (int v = 0; v < V; ++v) {
        const double scaled = norm.scaled(values[v]);
        pack_powers += norm.term(scaled);
        if constexpr (GRAD) pack_dot += scaled * grads[v];
      }
      powers.add(pack_powers);
      if constexpr (GRAD) dot.add(pack_dot);
    });
    known.powers = team_reduce(powers.value(), Sum(), lanes);
    if constexpr (GRAD) known.dot = team_reduce(dot.value(), Sum(), lanes);
  }

  if (!(stages & RESCALE)) {
    if (!idle && lane == 0) known.write(of_parts, slice * walk.parts + part);
    return;
  }
  const double n = norm.value(known), scale = max_norm / n, unit_over_n = norm.unit / n;
  const bool clipped = T(n) > max_norm;
  const bool finite = is_finite(known.largest) && is_finite(known.powers);
  const double pull = known.dot * unit_over_n;
  track.template for_each<GRAD>(x, out_grad, [&](Packed values, Packed& grads, i64 at) {
#pragma unroll
    for (int v = 0; v < V; ++v) {
      if (GRAD && !finite) {
        values[v] = not_a_number<T>();
      } else if (!clipped) {
        if constexpr (GRAD) values[v] = max_norm > 0 ? grads[v] : 0;
      } else if constexpr (GRAD) {
        const double d = norm.derivative(values[v], norm.scaled(values[v]) * unit_over_n, known);
        values[v] = scale * (grads[v] - d * pull);
      } else {
        values[v] = scale * values[v];
      }
    }
    store(result + at, values);
  });
}

// Merges each run of `parts` measures into one.
__global__ void __launch_bounds__(MAX_THREADS)
    merge_parts(const double* __restrict__ of_parts, double* __restrict__ merged, i64 runs,
                int parts, int lanes_log2) {
  const int lanes = 1 << lanes_log2, lane = threadIdx.x & (lanes - 1);
  const i64 run = first_thread<i64>() >> lanes_log2;
  double largest = 0;
  Running<Sum, double> powers, dot;
  for (int part = lane; run < runs && part < parts; part += lanes) {
    const Measures measures = Measures::read(of_parts, run * parts + part);
    largest = Max()(largest, measures.largest);
    powers.add(measures.powers);
    dot.add(measures.dot);
  }
  const Measures all{team_reduce(largest, Max(), lanes), team_reduce(powers.value(), Sum(), lanes),
                     team_reduce(dot.value(), Sum(), lanes)};
  if (run < runs && lane == 0) all.write(merged, run);
}

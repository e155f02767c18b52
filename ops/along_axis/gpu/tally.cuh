// What is known of the terms that aim at each target. It is gathered with atomics, in 64 bits, and
// starts as all zero bytes.
#pragma once

#include "common.cuh"

// Doubles, so that a sum of millions of narrower terms stays accurate in any order.
template <class T> using Wide = Either<is_float<T>, double, i64>;

template <class T> INLINE Wide<T> to_wide(T value) { return widen(value); }
template <class T> INLINE T from_wide(Wide<T> value) { return narrow<T>(Acc<T>(value)); }

// A product that a factor can be taken out of again, though it be zero, and that neither overflows
// nor underflows on the way: unit * 2^exponent, where the unit has an inverse.
template <class W> struct Product;

template <> struct Product<double> {
  double unit = 1;
  i64 exponent = 0;
  int zeros = 0;  // NaN counts as both
  int infinities = 0;

  static INLINE Product of(double term) {
    if (term == 0 || !is_finite(term))
      return {copysign(1.0, term), 0, !(fabs(term) > 0), !is_finite(term)};
    int exponent;
    const double unit = frexp(term, &exponent);
    return {unit, exponent};
  }
  INLINE Product times(const Product& other) const {
    const Product both = of(unit * other.unit);
    return {both.unit, both.exponent + exponent + other.exponent, zeros + other.zeros,
            infinities + other.infinities};
  }
  INLINE Product without(const Product& factor) const {
    return {unit / factor.unit, exponent - factor.exponent, zeros - factor.zeros,
            infinities - factor.infinities};
  }
  INLINE double value() const {
    if (zeros || infinities) return unit * (zeros ? 0 : 1) * (infinities ? infinity<double>() : 1);
    return ldexp(unit, int(greater(lesser(exponent, 4096ll), -4096ll)));
  }
};

// Modulo 2^64, where the odd numbers have inverses and zero is 2^64.
template <> struct Product<i64> {
  u64 unit = 1;
  i64 exponent = 0;

  static INLINE Product of(i64 term) {
    if (term == 0) return {1, 64};
    const int twos = __ffsll(term) - 1;
    return {u64(term >> twos), twos};
  }
  INLINE Product times(const Product& other) const {
    return {unit * other.unit, exponent + other.exponent};
  }
  INLINE Product without(const Product& factor) const {
    u64 inverse = factor.unit;  // right in 3 bits; each of Newton's steps doubles that
    for (int step = 0; step < 5; ++step) inverse *= 2 - factor.unit * inverse;
    return {unit * inverse, exponent - factor.exponent};
  }
  INLINE i64 value() const { return exponent < 64 ? unit << exponent : 0; }
};

constexpr u64 SIGN = 1ull << 63;

// Keys are ordered as their values are, or the other way round for a minimum. NaN is the highest.
template <class W> INLINE u64 key_of(W value, bool minimum) {
  const u64 bits = bit_cast<u64>(value);
  const u64 key = is_float<W> && bits & SIGN ? ~bits : bits ^ SIGN;
  return value != value ? ~0ull : minimum ? ~key : key;
}

template <class W> INLINE W value_of(u64 key, bool minimum) {
  if (minimum) key = ~key;
  return bit_cast<W>(is_float<W> && !(key & SIGN) ? ~key : key ^ SIGN);
}

// A table that the reduction has no use for is null.
template <class Count> struct Tally {
  u64* totals;
  u64* extras;
  Count* counts;

  template <class T, class Ix> INLINE void add(Ix slot, Wide<T> term) const {
    if constexpr (is_float<T>) {
      const double before = atomicAdd(reinterpret_cast<double*>(totals + slot), term);
      if constexpr (same<T, double>) {  // with no wider type, keep what the addition rounded off
        const double after = before + term, taken = after - before;
        const double lost = (before - (after - taken)) + (term - taken);
        if (lost != 0 && is_finite(lost)) atomicAdd(reinterpret_cast<double*>(extras + slot), lost);
      }
    } else {
      atomicAdd(totals + slot, u64(term));
    }
  }

  template <class T, class Ix> INLINE Wide<T> sum(Ix slot) const {
    const auto total = bit_cast<Wide<T>>(totals[slot]);
    if constexpr (same<T, double>) return total + bit_cast<double>(extras[slot]);
    else return total;
  }

  // For a product, `counts` holds flags: one for any term, and two each that count up to 2.
  static constexpr Count TOUCHED = 1, ZEROS = 2, INFINITIES = 8;

  template <class W, class Ix> INLINE void multiply(Ix slot, W term) const {
    Product<W> mine = Product<W>::of(term);
    Count flags = TOUCHED;
    if constexpr (is_float<W>) flags |= mine.zeros * ZEROS | mine.infinities * INFINITIES;
    const Count again = atomicOr(counts + slot, flags) & flags & ~TOUCHED;
    if (again) atomicOr(counts + slot, again << 1);
    // Whoever displaces a unit carries it on. Unlike compare-and-swap, every round then gets
    // something done, however many threads aim at one target.
    using Unit = decltype(mine.unit);
    while (const u64 displaced = atomicExch(totals + slot, bit_cast<u64>(mine.unit))) {
      mine.unit = bit_cast<Unit>(displaced);
      if (const u64 held = atomicExch(totals + slot, 0)) mine = mine.times({bit_cast<Unit>(held)});
    }
    if (mine.exponent) atomicAdd(extras + slot, u64(mine.exponent));
  }

  template <class W, class Ix> INLINE Product<W> product(Ix slot) const {
    Product<W> product;
    if (totals[slot]) product = {bit_cast<decltype(product.unit)>(totals[slot]), i64(extras[slot])};
    if constexpr (is_float<W>) {
      product.zeros = __popc(counts[slot] & 3 * ZEROS);
      product.infinities = __popc(counts[slot] & 3 * INFINITIES);
    }
    return product;
  }
};

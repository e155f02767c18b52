// What every kernel is written with. It compiles under NVRTC, which has no standard library, and
// under g++ on the host shim. Grids and blocks are one-dimensional, and blocks are whole warps.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;
using u128 = uint4;
using f16 = __half;
using bf16 = __nv_bfloat16;

#define INLINE __device__ __forceinline__
#define OUT_OF_LINE __device__ __attribute__((noinline))

constexpr int WARP = 32;
constexpr int PACK_BYTES = 16;

// ---- Types

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;

template <bool FIRST, class A, class B> struct Choice { using type = A; };
template <class A, class B> struct Choice<false, A, B> { using type = B; };
template <bool FIRST, class A, class B> using Either = typename Choice<FIRST, A, B>::type;

template <class T> constexpr bool is_half = same<T, f16> || same<T, bf16>;
template <class T> constexpr bool is_float = is_half<T> || same<T, float> || same<T, double>;

// The type that arithmetic on T runs in.
template <class T> struct Accumulator { using type = Either<is_half<T>, float, T>; };
template <class T> using Acc = typename Accumulator<T>::type;

// The unsigned type of so many bytes, or of 16 if there are more.
template <int BYTES>
using Word = Either<BYTES == 1, u8,
                    Either<BYTES == 2, u16, Either<BYTES == 4, u32, Either<BYTES == 8, u64, u128>>>>;

template <class To, class From> INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// ---- Values

template <class T> INLINE T widen(T value) { return value; }
INLINE float widen(f16 value) { return __half2float(value); }
INLINE float widen(bf16 value) { return __bfloat162float(value); }

template <class T> INLINE T narrow(Acc<T> value) { return value; }
template <> INLINE f16 narrow<f16>(float value) { return __float2half_rn(value); }
template <> INLINE bf16 narrow<bf16>(float value) { return __float2bfloat16_rn(value); }

template <class A> INLINE A infinity() { return bit_cast<float>(0x7f800000); }
template <class A> INLINE A not_a_number() { return bit_cast<float>(0x7fc00000); }
template <class A> INLINE bool is_finite(A value) { return fabs(value) < infinity<A>(); }

template <class A> INLINE A highest() {
  if constexpr (is_float<A>) return infinity<A>();
  else return A(~0ull >> (64 - 8 * sizeof(A) + (A(-1) < 0)));
}

template <class A> INLINE A lowest() {
  if constexpr (is_float<A>) return -infinity<A>();
  else return A(~highest<A>());
}

// Operations on accumulators. Integers wrap, and an extreme is NaN if either operand is.
struct Sum {
  template <class A> static INLINE A identity() { return 0; }
  template <class A> INLINE A operator()(A a, A b) const {
    if constexpr (is_float<A>) return a + b;
    else return A(u64(a) + u64(b));
  }
};

struct Max {
  template <class A> static INLINE A identity() { return lowest<A>(); }
  template <class A> INLINE A operator()(A a, A b) const { return a >= b || a != a ? a : b; }
};

struct Min {
  template <class A> static INLINE A identity() { return highest<A>(); }
  template <class A> INLINE A operator()(A a, A b) const { return a <= b || a != a ? a : b; }
};

// Folds any number of terms. A float sum is Kahan's: what one addition rounds off joins the next
// term, so that the error does not grow with their number. Where time matters, add a few terms
// plainly first.
template <class Op, class A> struct Running {
  A total = Op::template identity<A>();
  A lost = 0;

  INLINE void add(A term) {
    if constexpr (same<Op, Sum> && is_float<A>) {
      const A owed = term + lost, next = total + owed;
      lost = is_finite(next) ? owed - (next - total) : 0;
      total = next;
    } else {
      total = Op()(total, term);
    }
  }

  INLINE A value() const { return total; }
};

// ---- Packs: neighbours that are loaded and stored as one

template <class T> constexpr int PACK_LENGTH = PACK_BYTES / sizeof(T);

template <class T, int N>
struct alignas(sizeof(Word<N * sizeof(T)>)) Pack {
  T items[N];
  INLINE T& operator[](int i) { return items[i]; }
  INLINE const T& operator[](int i) const { return items[i]; }
};

// N is a power of two, and the address a multiple of the pack's size or of 16 bytes.
template <int N, class T> INLINE Pack<T, N> load(const T* from) {
  using W = Word<N * sizeof(T)>;
  constexpr int WORDS = N * sizeof(T) / sizeof(W);
  Pack<W, WORDS> words;
#pragma unroll
  for (int i = 0; i < WORDS; ++i) words[i] = reinterpret_cast<const W*>(from)[i];
  return bit_cast<Pack<T, N>>(words);
}

template <int N, class T> INLINE void store(T* to, const Pack<T, N>& pack) {
  using W = Word<N * sizeof(T)>;
  constexpr int WORDS = N * sizeof(T) / sizeof(W);
  const auto words = bit_cast<Pack<W, WORDS>>(pack);
#pragma unroll
  for (int i = 0; i < WORDS; ++i) reinterpret_cast<W*>(to)[i] = words[i];
}

// For global memory, where the compiler is seen to split a plain `store` into four.
template <int N, class T> INLINE void store_unsplit(T* to, const Pack<T, N>& pack) {
  using W = Word<N * sizeof(T)>;
  __stwb(reinterpret_cast<W*>(to), bit_cast<W>(pack));
}

// ---- Indices. I is int or i64.

template <class I> INLINE I first_thread() { return I(blockIdx.x) * I(blockDim.x) + I(threadIdx.x); }
template <class I> INLINE I all_threads() { return I(gridDim.x) * I(blockDim.x); }

template <class I> INLINE I lesser(I a, I b) { return a < b ? a : b; }
template <class I> INLINE I greater(I a, I b) { return a < b ? b : a; }

// Divides numbers that are not negative with one multiplication. The launch works out the fields.
template <class I> struct Divisor {
  I value;
  I magic;
  int shift;

  INLINE I quotient(I n) const {
    if constexpr (sizeof(I) == 4) return (__umulhi(n, magic) + u32(n)) >> shift;
    else return (__umul64hi(n, magic) + u64(n)) >> shift;
  }

  // Leaves the quotient in `n` and returns the remainder: the next coordinate of a flat index.
  INLINE I peel(I& n) const {
    const I whole = n;
    n = quotient(whole);
    return whole - n * value;
  }
};

// ---- Reductions. Every thread of the warp or block must take part, and each gets the result.

// The value of the lane whose number differs in the bits of `mask`. T may be a struct.
template <class T> INLINE T shuffle_xor(T value, int mask) {
  u32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (u32& word : words) word = __shfl_xor_sync(0xffffffff, word, mask);
  memcpy(&value, words, sizeof(T));
  return value;
}

// Over each run of `lanes` neighbours, a power of two. `op` must be commutative.
template <class T, class Op> INLINE T warp_reduce(T value, Op op, int lanes = WARP) {
#pragma unroll
  for (int mask = WARP / 2; mask > 0; mask /= 2)
    if (mask < lanes) value = op(value, shuffle_xor(value, mask));
  return value;
}

// The block's size must be a power of two.
template <class T, class Op> INLINE T block_reduce(T value, Op op) {
  __shared__ T of_warp[WARP];
  const int warps = blockDim.x / WARP;
  value = warp_reduce(value, op);
  __syncthreads();  // the previous call may still be reading
  if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
  __syncthreads();
  return warp_reduce(of_warp[threadIdx.x & (warps - 1)], op, warps);
}

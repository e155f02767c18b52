// Small kernels that are right, unless told which fault to have.
#include "common.cuh"

enum Fault {
  NONE, NO_BARRIER, NO_LOOP_BARRIER, BARRIER_IN_BRANCH, SHARED_OVERRUN, UNWRITTEN_SHARED,
  OVERRUN, UNDERRUN, FAR_OVERRUN, MISALIGNED, UNWRITTEN, INPUT_WRITTEN, NO_ATOMIC, LANE_EXITS,
};

// Reverses each row of 64.
template <Fault FAULT>
__global__ void reverse_rows(const float* x, float* out, int rows) {
  __shared__ float row[64];
  const int t = threadIdx.x;
  for (int r = blockIdx.x; r < rows; r += gridDim.x) {
    if (FAULT != UNWRITTEN_SHARED || r == 0) row[t + (FAULT == SHARED_OVERRUN)] = x[r * 64 + t];
    if (FAULT != NO_BARRIER) __syncthreads();
    out[r * 64 + t] = row[63 - t];
    if (FAULT != NO_LOOP_BARRIER) __syncthreads();
  }
  if (FAULT == BARRIER_IN_BRANCH && t < 32) __syncthreads();
}

template <Fault FAULT>
__global__ void scale(const float* x, float* out, int count, float factor) {
  const i64 shift = FAULT == UNDERRUN ? -1 : FAULT == FAR_OVERRUN ? 1ll << 44 : 0;
  const int end = count + (FAULT == OVERRUN) - (FAULT == UNWRITTEN);
  for (int i = first_thread<int>(); i < end; i += all_threads<int>()) {
    out[i + shift] = factor * (FAULT == MISALIGNED ? load<4>(x + 1)[0] : x[i % count]);
    if (FAULT == INPUT_WRITTEN) const_cast<float*>(x)[i] = 0;
  }
}

template <Fault FAULT>
__global__ void total(const float* x, float* out) {
  if (FAULT == LANE_EXITS && threadIdx.x == 5) return;
  const float sum = warp_reduce(x[first_thread<int>()], Sum());
  if (threadIdx.x % WARP != 0) return;
  if (FAULT == NO_ATOMIC) *out += sum;
  else atomicAdd(out, sum);
}

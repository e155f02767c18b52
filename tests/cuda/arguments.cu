// Kernels that show what their arguments were.
#include "common.cuh"

struct Mixed {
  bool flag;
  i64 wide;
  int few[3];
  const float* values;
};

__global__ void echo(double* out, float single, i64 wide, Mixed mixed) {
  if (threadIdx.x != 0) return;
  const double all[] = {single, double(wide), double(mixed.flag), double(mixed.wide),
                        double(mixed.few[1]), double(mixed.few[2]), mixed.values[1]};
  for (int i = 0; i < 7; ++i) out[i] = all[i];
}

template <class Ix>
__global__ void divide(const Ix* x, Ix* quotients, Ix* remainders, Divisor<Ix> by) {
  Ix n = x[threadIdx.x];
  remainders[threadIdx.x] = by.peel(n);
  quotients[threadIdx.x] = n;
}

// Its parameter looks like a float to anything but a compiler.
#define float double
__global__ void disguised(float factor) {}
#undef float

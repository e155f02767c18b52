// take_along_axis moves bits, so W is the unsigned type of an element's size.
#include "regions.cuh"

template <class W, class Region>
INLINE void take(const Region& region, const Indices& indices, const W* table, W* out) {
  using Ix = decltype(region.targets);
  const Ix end = region.sources + threadIdx.x % WARP;  // for whole warps
#pragma unroll 1
  for (Ix first = region.first(); first < end; first += region.step()) {
    Source<Ix> sources[IN_FLIGHT];
    Ix entries[IN_FLIGHT];
    W items[IN_FLIGHT];
#pragma unroll
    for (int b = 0; b < IN_FLIGHT; ++b)
      sources[b] = region.source(lesser(first + b * THREADS, region.sources - 1));
#pragma unroll
    for (int b = 0; b < IN_FLIGHT; ++b) entries[b] = indices.at(sources[b].in_index);
#pragma unroll
    for (int b = 0; b < IN_FLIGHT; ++b) items[b] = table[slot_of(region, sources[b], entries[b])];
    __syncwarp();  // or the compiler puts off a load until the store that needs it
#pragma unroll
    for (int b = 0; b < IN_FLIGHT; ++b)
      if (first + b * THREADS < region.sources) out[sources[b].in_index] = items[b];
  }
}

template <class W, class Ix>
__global__ void __launch_bounds__(THREADS, 3)
    take_directly(const W* x, Indices indices, W* out, Whole<Ix> whole) {
  take(whole, indices, x, out);
}

// Random reads cost a sector each in global memory, but little in shared memory. Tiles must hold
// the whole axis.
template <class W>
__global__ void __launch_bounds__(THREADS, 3)
    take_in_tiles(const W* x, Indices indices, W* out, Tiles tiles) {
  __shared__ W staged[TILE_BYTES / sizeof(W)];
  const Tile tile = tiles[blockIdx.x];
  for_each(
      tile, tile.targets, [&](int slot) { return x[tile.in_x(slot)]; },
      [&](int slot, W item) { staged[slot] = item; });
  __syncthreads();
  take(tile, indices, staged, out);
}

// take_along_axis moves bits, so W is the unsigned type of an element's size.
#include "regions.cuh"

template <class W, class Region>
INLINE void take(const Region& region, const Indices& indices, const W* table, W* out) {
  using Ix = decltype(region.targets);
  struct Taken {
    Ix offset;
    W item;
  };
  for_each(
      region, region.sources,
      [&](Ix i) {
        const Source<Ix> source = region.source(i);
        return Taken{source.in_index, table[slot_of(region, source, indices.at(source.in_index))]};
      },
      [&](Ix, const Taken& taken) { out[taken.offset] = taken.item; });
}

template <class W, class Ix>
__global__ void __launch_bounds__(THREADS)
take_directly(const W* __restrict__ x, Indices indices, W* __restrict__ out, Whole<Ix> whole) {
  take(whole, indices, x, out);
}

// Random reads cost a sector each in global memory, but little in shared memory. Tiles must hold
// the whole axis.
template <class W>
__global__ void __launch_bounds__(THREADS)
take_in_tiles(const W* __restrict__ x, Indices indices, W* __restrict__ out, Tiles tiles) {
  __shared__ W staged[TILE_BYTES / sizeof(W)];
  const Tile tile = tiles[blockIdx.x];
  for_each(
      tile, tile.targets, [&](int slot) { return x[tile.in_x(slot)]; },
      [&](int slot, W item) { staged[slot] = item; });
  __syncthreads();
  take(tile, indices, staged, out);
}

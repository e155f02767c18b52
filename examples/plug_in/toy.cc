// A Paddle custom device, "toy", whose memory is the host's. It has two float32 kernels: a right
// transpose, and a maxout with a bug for oprun to find. `build` compiles it.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "paddle/phi/backends/device_ext.h"
#include "paddle/phi/capi/all.h"

namespace toy {

// Every call is finished when it returns, so streams and events have nothing to do.
template <typename... Arguments>
C_Status Idle(Arguments...) {
  return C_SUCCESS;
}

template <typename T>
C_Status Report(T* where, T value) {
  *where = value;
  return C_SUCCESS;
}

C_Status Allocate(C_Device, void** block, size_t bytes) {
  *block = std::malloc(bytes);
  return *block ? C_SUCCESS : C_FAILED;
}

C_Status Release(C_Device, void* block, size_t) {
  std::free(block);
  return C_SUCCESS;
}

C_Status Copy(C_Device, void* to, const void* from, size_t bytes) {
  std::memmove(to, from, bytes);
  return C_SUCCESS;
}

C_Status MemoryStats(C_Device, size_t* total, size_t* unused) {
  *total = *unused = size_t{2} << 30;
  return C_SUCCESS;
}

int64_t SizeAfter(const std::vector<int64_t>& shape, size_t axis) {
  int64_t size = 1;
  while (++axis < shape.size()) size *= shape[axis];
  return size;
}

template <typename T>
void Transpose(const phi::Context& context, const phi::DenseTensor& x, const std::vector<int>& axis,
               phi::DenseTensor* out) {
  T* written = context.template Alloc<T>(out);
  const auto shape = x.dims();
  const int rank = shape.size();
  for (int64_t place = 0, count = out->numel(); place < count; ++place) {
    int64_t rest = place, source = 0;
    for (int i = rank - 1; i >= 0; --i) {
      const int from = (axis[i] + rank) % rank;
      source += rest % shape[from] * SizeAfter(shape, from);
      rest /= shape[from];
    }
    written[place] = x.data<T>()[source];
  }
}

template <typename T>
void Maxout(const phi::Context& context, const phi::DenseTensor& x, int groups, int axis,
            phi::DenseTensor* out) {
  T* written = context.template Alloc<T>(out);
  const int64_t inner = SizeAfter(x.dims(), (axis + 4) % 4);
  for (int64_t place = 0, count = out->numel(); place < count; ++place) {
    const T* group = x.data<T>() + place / inner * groups * inner + place % inner;
    T largest = 0;  // The bug: a group of negative values gives 0.
    for (int member = 0; member < groups; ++member)
      largest = std::max(largest, group[member * inner]);
    written[place] = largest;
  }
}

}  // namespace toy

void InitPlugin(CustomRuntimeParams* runtime) {
  using namespace toy;
  PADDLE_CUSTOM_RUNTIME_CHECK_VERSION(runtime);
  static char type[] = "toy", model[] = "host";
  runtime->device_type = type;
  runtime->sub_device_type = model;

  C_DeviceInterface& device = *runtime->interface = {};
  device.get_device_count = [](size_t* count) { return Report<size_t>(count, 1); };
  device.get_device_list = [](size_t* numbers) { return Report<size_t>(numbers, 0); };
  device.get_device = [](C_Device current) { return Report(&current->id, 0); };
  device.set_device = Idle;
  device.synchronize_device = Idle;

  device.device_memory_allocate = Allocate;
  device.device_memory_deallocate = Release;
  device.device_memory_stats = MemoryStats;
  device.device_min_chunk_size = [](C_Device, size_t* bytes) { return Report<size_t>(bytes, 256); };
  device.memory_copy_h2d = Copy;
  device.memory_copy_d2h = Copy;
  device.memory_copy_d2d = Copy;

  device.create_stream = [](C_Device, C_Stream* made) { return Report<C_Stream>(made, nullptr); };
  device.destroy_stream = Idle;
  device.synchronize_stream = Idle;
  device.stream_wait_event = Idle;
  device.create_event = Idle;
  device.record_event = Idle;
  device.synchronize_event = Idle;
  device.destroy_event = Idle;
}

PD_BUILD_PHI_KERNEL(transpose, toy, ALL_LAYOUT, toy::Transpose, float) {}
PD_BUILD_PHI_KERNEL(maxout, toy, ALL_LAYOUT, toy::Maxout, float) {}

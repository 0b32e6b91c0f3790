// Kernels whose DRAM reads are known, since each reads memory that L2 does not hold. It prints 42 three times.
// `once` reads 512 MiB, `brief` 16 MiB and, after a pause, `later` 256 MiB. `wide` and `narrow` then take turns, and
// read 192 and 64 MiB. Each `consume` waits up to 50 ms for a `produce` on another stream, and runs only beside it.
#include <cstdio>
#include <unistd.h>

constexpr size_t MIB = 1 << 20;

__device__ unsigned long long now() {
  unsigned long long time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__device__ void read(const uint4* data, size_t bytes, unsigned* out) {
  unsigned sum = 0;
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < bytes / 16; i += gridDim.x * blockDim.x) {
    uint4 words = data[i];
    sum += words.x + words.y + words.z + words.w;
  }
  if (sum) *out = sum;
}

#define READER(name) \
  __global__ void name(const uint4* data, size_t bytes, unsigned* out) { read(data, bytes, out); }
READER(once) READER(brief) READER(later) READER(wide) READER(narrow)

__global__ void consume(volatile int* flag, int* got) {
  for (auto end = now() + 50000000; !*flag && now() < end;) {}
  *got = *flag;
}

__global__ void produce(volatile int* flag) {
  for (auto end = now() + 2000000; now() < end;) {}
  *flag = 42;
}

int main() {
  uint4* data;
  int *flags, got[3];
  unsigned* out;
  cudaStream_t first, second;
  cudaFuncAttributes loaded;
  cudaMalloc(&data, 2048 * MIB), cudaMalloc(&flags, 24), cudaMalloc(&out, 4);
  cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking), cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
  cudaFuncGetAttributes(&loaded, consume), cudaFuncGetAttributes(&loaded, produce);
  cudaMemset(flags, 0, 24), cudaMemset(data, 0, 2048 * MIB), cudaDeviceSynchronize();
  auto at = [&](size_t mebibytes) { return data + mebibytes * MIB / 16; };

  once<<<2048, 512>>>(at(0), 512 * MIB, out);
  brief<<<2048, 512>>>(at(512), 16 * MIB, out);
  cudaDeviceSynchronize();
  usleep(500000);
  later<<<2048, 512>>>(at(768), 256 * MIB, out);
  for (int i = 0; i < 4; i++) {
    wide<<<2048, 512>>>(at(1024 + 256 * i), 192 * MIB, out);
    narrow<<<2048, 512>>>(at(1216 + 256 * i), 64 * MIB, out);
  }
  for (int i = 0; i < 3; i++) {
    cudaDeviceSynchronize();
    consume<<<1, 1, 0, first>>>(flags + i, flags + 3 + i);
    produce<<<1, 1, 0, second>>>(flags + i);
  }
  cudaDeviceSynchronize();
  cudaMemcpy(got, flags + 3, sizeof got, cudaMemcpyDeviceToHost);
  printf("%d %d %d\n", got[0], got[1], got[2]);
}

// A victim that chases pointers through 4 MiB, first alone and then beside an enemy that streams through 1 GiB.
// Each is on a stream of its own, and the victim reads 524,288 sectors in each of the two ranges. It prints "0".
#include <cstdio>
#include <nvtx3/nvToolsExt.h>

constexpr unsigned kWords = 1 << 20, kLaps = 4, kThreads = 2048;

struct Table {
  int laps;
  const unsigned* words;
};

// Each load's address depends on the last one's value, which is 0, so the victim comes back to its data slowly.
__global__ void lookup(Table table, unsigned* out) {
  unsigned value = 0;
  for (int lap = 0; lap < table.laps; ++lap)
    for (unsigned at = blockIdx.x * blockDim.x + threadIdx.x; at < kWords; at += kThreads)
      value = __ldcg(table.words + at + value);
  if (value) *out = value;
}

__global__ void flood(const uint4* data, size_t count, unsigned* out) {
  unsigned sum = 0;
  for (int lap = 0; lap < 8; ++lap)
    for (size_t at = blockIdx.x * blockDim.x + threadIdx.x; at < count; at += gridDim.x * blockDim.x)
      sum += __ldcg(data + at).x;
  if (sum) *out = sum;
}

int main() {
  const size_t count = 1 << 26;
  unsigned *words, *out, result;
  uint4* data;
  cudaMalloc(&words, kWords * sizeof *words);
  cudaMalloc(&out, sizeof *out);
  cudaMalloc(&data, count * sizeof *data);
  cudaMemset(words, 0, kWords * sizeof *words);
  cudaMemset(out, 0, sizeof *out);
  cudaMemset(data, 0, count * sizeof *data);
  cudaStream_t left, right;
  cudaStreamCreate(&left);
  cudaStreamCreate(&right);
  auto victim = [&] { lookup<<<kThreads / 64, 64, 0, left>>>({kLaps, words}, out); };
  auto enemy = [&] { flood<<<128, 1024, 0, right>>>(data, count, out); };
  enemy();
  cudaDeviceSynchronize();
  victim();
  cudaDeviceSynchronize();

  nvtxRangePushA("alone");
  victim();
  cudaDeviceSynchronize();
  nvtxRangePop();

  nvtxRangePushA("beside");
  enemy();
  victim();
  cudaDeviceSynchronize();
  nvtxRangePop();

  cudaMemcpy(&result, out, sizeof result, cudaMemcpyDeviceToHost);
  printf("%u\n", result);
}

// `many LAUNCHES STEPS` launches that many kernels in each NVTX range "step", and prints their total.
// Launch number n of a step, from 0, asks L1 for 32 * (1 + n % 97) sectors.
#include <cstdio>
#include <cstdlib>
#include <nvtx3/nvToolsExt.h>

__device__ int data[97 * 256];
__global__ void count() { data[blockIdx.x * blockDim.x + threadIdx.x] += 1; }

int main(int, char** arguments) {
  for (int step = 0; step < atoi(arguments[2]); step++) {
    nvtxRangePushA("step");
    for (int launch = 0; launch < atoi(arguments[1]); launch++) count<<<1 + launch % 97, 256>>>();
    nvtxRangePop();
  }
  int total;
  cudaMemcpyFromSymbol(&total, data, sizeof total);
  printf("%d\n", total);
}

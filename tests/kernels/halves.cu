// Kernels whose FP16 operations are known. Compilers also use FP16 instructions to load constants, and to convert.
#include <cuda_fp16.h>

#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

extern "C" __global__ void integers(int* data) { data[THREAD] = data[THREAD] * 3 + 1; }
extern "C" __global__ void multiply(float* data) { data[THREAD] *= 1.5f; }
extern "C" __global__ void widen(const __half* from, float* to) { to[THREAD] = __half2float(from[THREAD]); }
extern "C" __global__ void fused(const __half2* x, __half2* y) { y[THREAD] = __hfma2(x[THREAD], x[THREAD], y[THREAD]); }

extern "C" __global__ void looped(__half2* data, int rounds) {
  __half2 value = data[THREAD];
#pragma unroll 1
  for (int round = 0; round < rounds; round++) value = __hfma2(value, value, value);
  data[THREAD] = value;
}

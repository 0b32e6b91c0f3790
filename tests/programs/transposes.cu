// Transposes a matrix twice, badly, and prints one of its elements: "1".
#include <cstdio>

#include "../kernels/lines.cu"

int main() {
  const int n = 4096;
  float *first, *second, value = 1;
  cudaMalloc(&first, n * n * sizeof value);
  cudaMalloc(&second, n * n * sizeof value);
  cudaMemset(first, 0, n * n * sizeof value);
  cudaMemcpy(first + 5, &value, sizeof value, cudaMemcpyHostToDevice);
  naive<<<dim3(128, 128), dim3(32, 32)>>>(first, second, n);
  tiled<<<dim3(128, 128), dim3(32, 32)>>>(second, first, n);
  cudaMemcpy(&value, first + 5, sizeof value, cudaMemcpyDeviceToHost);
  printf("%g\n", value);
}

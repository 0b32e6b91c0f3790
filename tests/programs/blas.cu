// Power iteration with cuBLAS: a few of the library's kernels, and one of its own. It prints the largest eigenvalue.
#include <cstdio>
#include <cublas_v2.h>

__global__ void fill(float* a, size_t count, float scale) {
  size_t i = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
  if (i < count) a[i] = scale * (1 + i % 7);
}

int main() {
  const int n = 4096;
  const float one = 1, zero = 0;
  float *a, *squared, *x, *y, norm = 0;
  cudaMalloc(&a, sizeof(float) * n * n);
  cudaMalloc(&squared, sizeof(float) * n * n);
  cudaMalloc(&x, sizeof(float) * n);
  cudaMalloc(&y, sizeof(float) * n);
  fill<<<n * n / 256, 256>>>(a, n * n, 1.f / n);
  fill<<<n / 256, 256>>>(x, n, 1);

  cublasHandle_t blas;
  cublasCreate(&blas);
  cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_T, n, n, n, &one, a, n, a, n, &zero, squared, n);
  for (int step = 0; step < 2; ++step) {
    cublasSgemv(blas, CUBLAS_OP_N, n, n, &one, squared, n, x, 1, &zero, y, 1);
    cublasSnrm2(blas, n, y, 1, &norm);
    const float inverse = 1 / norm;
    cublasSscal(blas, n, &inverse, y, 1);
    cublasScopy(blas, n, y, 1, x, 1);
  }
  cublasDestroy(blas);
  printf("%.9g\n", norm);
  return cudaDeviceSynchronize();
}

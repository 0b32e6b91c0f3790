// The host writes 64 MiB of managed memory, and two kernels add to it: the first has to fetch it.
// It prints a sum, and on stderr each kernel's milliseconds.
#include <cstdio>

const int N = 1 << 24;

__global__ void fetches(int* data) { data[blockIdx.x * blockDim.x + threadIdx.x] += 1; }
__global__ void finds(int* data) { data[blockIdx.x * blockDim.x + threadIdx.x] += 2; }

void timed(void (*kernel)(int*), int* data) {
  cudaEvent_t start, end;
  cudaFuncAttributes loaded;
  float milliseconds;
  cudaEventCreate(&start), cudaEventCreate(&end), cudaFuncGetAttributes(&loaded, kernel);
  cudaEventRecord(start), kernel<<<N / 256, 256>>>(data), cudaEventRecord(end);
  cudaEventSynchronize(end), cudaEventElapsedTime(&milliseconds, start, end);
  fprintf(stderr, "%f\n", milliseconds);
}

int main() {
  int* data;
  cudaMallocManaged(&data, N * sizeof(int));
  for (int i = 0; i < N; i++) data[i] = i % 4;
  timed(fetches, data), timed(finds, data);
  long sum = 0;
  for (int i = 0; i < N; i++) sum += data[i];
  printf("%ld\n", sum);
}

// Matrix products and sums, from naive to tuned. Most have one fault, which is in their name.
// It runs each once, and prints whether the result is right.
#include <cstdio>
#include <vector>

// Each computes c = a b. `a` is n by depth, `b` depth by n.

__global__ void gemm_uncoalesced(const float* a, const float* b, float* c, int n, int depth) {
  int row = blockIdx.x * 32 + threadIdx.x, column = blockIdx.y * 32 + threadIdx.y;
  float sum = 0;
  for (int k = 0; k < depth; k++) sum += a[row * depth + k] * b[k * n + column];  // a stride of a row, and a broadcast
  c[row * n + column] = sum;
}

// A block computes 128 by 128 results, and a thread 8 by 8 of them, in pieces of 4 by 4 that are APART columns apart.
template <int APART, bool IN_REGISTERS>
__device__ void tiled(const float* a, const float* b, float* c, int n, int depth) {
  __shared__ __align__(16) float of_a[2][8][132], of_b[2][8][128];
  const int thread = threadIdx.x, step = APART == 4 ? 8 : 4, x = thread % 16 * step, y = thread / 16 * step;
  a += (blockIdx.y * 128 + thread / 2) * depth + thread % 2 * 4;
  b += thread / 32 * n + blockIdx.x * 128 + thread % 32 * 4;
  float sums[8][8] = {};
  float4 next_a = *(const float4*)a, next_b = *(const float4*)b;
  for (int start = 0, side = 0; start < depth; start += 8, side ^= 1) {
    for (int k = 0; k < 4; k++) of_a[side][thread % 2 * 4 + k][thread / 2] = (&next_a.x)[k];
    *(float4*)&of_b[side][thread / 32][thread % 32 * 4] = next_b;
    __syncthreads();
    if (start + 8 < depth) next_a = *(const float4*)(a + start + 8), next_b = *(const float4*)(b + (start + 8) * n);
#pragma unroll
    for (int k = 0; k < 8; k++) {
      __align__(16) float left[8], right[8];
      for (int piece = 0; piece < 2; piece++) {
        *(float4*)&left[4 * piece] = *(float4*)&of_a[side][k][y + piece * APART];
        *(float4*)&right[4 * piece] = *(float4*)&of_b[side][k][x + piece * APART];
      }
#pragma unroll(IN_REGISTERS ? 8 : 1)
      for (int i = 0; i < 8; i++)
        for (int j = 0; j < 8; j++) sums[i][j] += left[i] * right[j];
    }
  }
  c += (blockIdx.y * 128 + y) * n + blockIdx.x * 128 + x;
#pragma unroll
  for (int i = 0; i < 8; i++)
    for (int piece = 0; piece < 2; piece++) {
      const float* four = &sums[i][4 * piece];
      *(float4*)&c[(i / 4 * APART + i % 4) * n + piece * APART] = {four[0], four[1], four[2], four[3]};
    }
}

// With rows of 34 words, threads 16 apart read one bank.
template <int ROW>
__device__ void plainly_tiled(const float* a, const float* b, float* c, int n, int depth) {
  __shared__ volatile float of_b[32][ROW];
  __shared__ float of_a[32][32];
  const int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 32 + y, column = blockIdx.x * 32 + x;
  float sum = 0;
  for (int start = 0; start < depth; start += 32) {
    of_a[y][x] = a[row * depth + start + x], of_b[x][y] = b[(start + y) * n + column];
    __syncthreads();
    for (int k = 0; k < 32; k++) sum += of_a[y][k] * of_b[x][k];
    __syncthreads();
  }
  c[row * n + column] = sum;
}

#define GEMM(name, threads, ...) \
  __global__ void __launch_bounds__(threads, 2) name(const float* a, const float* b, float* c, int n, int depth) { \
    __VA_ARGS__(a, b, c, n, depth); \
  }
GEMM(gemm_bank_conflicts, 1024, plainly_tiled<34>)
GEMM(gemm_padded, 1024, plainly_tiled<33>)
GEMM(gemm_spills, 256, tiled<64, false>)
GEMM(gemm_few_blocks, 256, tiled<64, true>)
GEMM(gemm_adjacent, 256, tiled<4, true>)  // whose pieces then share banks
GEMM(gemm_tuned, 256, tiled<64, true>)

// Each adds the n numbers of `data` to `total`.

__device__ void add_up(int own, int* total) {
  for (int distance = 16; distance; distance /= 2) own += __shfl_down_sync(~0u, own, distance);
  if (threadIdx.x % 32 == 0) atomicAdd(total, own);
}

__global__ void sum_uncoalesced(const int* data, int* total, int n) {
  int each = n / (gridDim.x * blockDim.x), own = 0;
  for (int i = 0; i < each; i++) own += data[(blockIdx.x * blockDim.x + threadIdx.x) * each + i];
  add_up(own, total);
}

__global__ void sum_divergence(const int* data, int* total, int n) {
  __shared__ int parts[256];
  parts[threadIdx.x] = data[blockIdx.x * blockDim.x + threadIdx.x];
  for (int distance = 1; distance < blockDim.x; distance *= 2) {
    __syncthreads();
    if (threadIdx.x % (2 * distance) == 0) parts[threadIdx.x] += parts[threadIdx.x + distance];
  }
  if (!threadIdx.x) atomicAdd(total, parts[0]);
}

__global__ void sum_bank_conflicts(const int* data, int* total, int n) {
  __shared__ int parts[256];
  parts[threadIdx.x] = data[blockIdx.x * blockDim.x + threadIdx.x];
  for (int distance = 1; distance < blockDim.x; distance *= 2) {
    __syncthreads();
    int at = 2 * distance * threadIdx.x;
    if (at < blockDim.x) parts[at] += parts[at + distance];
  }
  if (!threadIdx.x) atomicAdd(total, parts[0]);
}

__device__ void sum_by_fours(const int* data, int* total, int n) {
  int own = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n / 4; i += gridDim.x * blockDim.x) {
    int4 four = ((const int4*)data)[i];
    own += four.x + four.y + four.z + four.w;
  }
  add_up(own, total);
}

__global__ void sum_few_blocks(const int* data, int* total, int n) { sum_by_fours(data, total, n); }
__global__ void sum_tuned(const int* data, int* total, int n) { sum_by_fours(data, total, n); }

const int NUMBERS = 1 << 25, SIDE = 2048, DEPTH = 512;
float *a, *b, *c;
int *data, *total;

template <typename T>
T* filled(int count, int period) {
  std::vector<T> values(count);
  for (int i = 0; i < count; i++) values[i] = i % period;
  T* memory;
  cudaMalloc(&memory, count * sizeof(T));
  cudaMemcpy(memory, values.data(), count * sizeof(T), cudaMemcpyHostToDevice);
  return memory;
}

template <typename Kernel>
void multiply(Kernel kernel, int n, int tile) {
  kernel<<<dim3(n / tile, n / tile), tile == 32 ? dim3(32, 32) : dim3(256)>>>(a, b, c, n, DEPTH);
  const int row = n - 59, column = n - 35;
  float found, expected = 0;
  cudaMemcpy(&found, c + row * n + column, sizeof found, cudaMemcpyDeviceToHost);
  for (int k = 0; k < DEPTH; k++) expected += (row * DEPTH + k) % 7 * ((k * n + column) % 5);
  cudaMemset(c, 0, n * n * sizeof(float));
  puts(found == expected ? "right" : "wrong");
}

template <typename Kernel>
void sum(Kernel kernel, int blocks) {
  int found;
  cudaMemset(total, 0, sizeof found);
  kernel<<<blocks, 256>>>(data, total, NUMBERS);
  cudaMemcpy(&found, total, sizeof found, cudaMemcpyDeviceToHost);
  puts(found == NUMBERS / 4 * 6 ? "right" : "wrong");
}

int main() {
  a = filled<float>(SIDE * DEPTH, 7), b = filled<float>(SIDE * DEPTH, 5), c = filled<float>(SIDE * SIDE, 1);
  data = filled<int>(NUMBERS, 4), total = filled<int>(1, 1);
  multiply(gemm_uncoalesced, SIDE / 2, 32);
  multiply(gemm_bank_conflicts, SIDE, 32);
  multiply(gemm_padded, SIDE, 32);
  multiply(gemm_spills, SIDE, 128);
  multiply(gemm_few_blocks, SIDE / 4, 128);
  multiply(gemm_adjacent, SIDE, 128);
  multiply(gemm_tuned, SIDE, 128);
  sum(sum_uncoalesced, 1024);
  sum(sum_divergence, NUMBERS / 256);
  sum(sum_bank_conflicts, NUMBERS / 256);
  sum(sum_few_blocks, 8);
  sum(sum_tuned, 1024);
}

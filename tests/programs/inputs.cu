// Kernels whose inputs are hard to follow. The argument chooses which run, and it prints 0.
//   apart N   N times, `both` reads two arrays that lie far apart: 8 MiB of each on one stream, then 2 on another
//   reused    `gather` reads a million sectors by indices, which are then zeroed before `scan` runs
//   waiting   `scan` runs, and then the process waits for its stdin to end
#include <cstdio>
#include <cstdlib>
#include <cstring>

constexpr unsigned MIB = 1 << 20;

__global__ void both(const uint4* first, const uint4* second, unsigned* out) {
  unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
  uint4 one = first[at], other = second[at];
  if (one.x + one.y + one.z + one.w + other.x + other.y + other.z + other.w) *out = 1;
}

__global__ void number(unsigned* indices, unsigned step) {
  unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
  indices[at] = at * step;
}

__global__ void gather(const unsigned* indices, const unsigned* table, unsigned* out) {
  if (__ldcg(table + indices[blockIdx.x * blockDim.x + threadIdx.x])) *out = 1;
}

__global__ void scan(const uint4* data, unsigned* out) {
  uint4 words = data[blockIdx.x * blockDim.x + threadIdx.x];
  if (words.x + words.y + words.z + words.w) *out = 1;
}

template <typename T> T* zeros(unsigned bytes) {
  T* data;
  cudaMalloc(&data, bytes), cudaMemset(data, 0, bytes), cudaDeviceSynchronize();
  return data;
}

int main(int, char** words) {
  uint4 *first = zeros<uint4>(32 * MIB), *between = zeros<uint4>(256 * MIB), *second = zeros<uint4>(32 * MIB);
  unsigned *indices = zeros<unsigned>(4 * MIB), *out = zeros<unsigned>(4), found;
  cudaStream_t mine, theirs;
  cudaStreamCreate(&mine), cudaStreamCreate(&theirs);
  for (int left = strcmp(words[1], "apart") ? 0 : atoi(words[2]); left--; cudaDeviceSynchronize()) {
    both<<<8 * MIB / 16 / 256, 256, 0, mine>>>(first, second, out);
    both<<<2 * MIB / 16 / 256, 256, 0, theirs>>>(first, second, out);
  }
  if (!strcmp(words[1], "reused")) {
    number<<<MIB / 256, 256, 0, mine>>>(indices, 8);
    gather<<<MIB / 256, 256, 0, mine>>>(indices, (unsigned*)first, out);
    number<<<MIB / 256, 256, 0, mine>>>(indices, 0);
  }
  if (strcmp(words[1], "apart")) scan<<<256 * MIB / 16 / 256, 256, 0, theirs>>>(between, out);
  cudaMemcpy(&found, out, 4, cudaMemcpyDeviceToHost);
  printf("%u\n", found), fflush(stdout);
  while (!strcmp(words[1], "waiting") && getchar() != EOF) {}
}

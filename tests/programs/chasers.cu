// A victim follows pointers in 8 MiB: five times alone, then five times beside an enemy that does so in 256 MiB.
// On stderr it gives each of the victim's times by CUDA events, in milliseconds.
#include <cstdio>

struct Node { unsigned next, unused[31]; };
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

__global__ void make_chain(Node* chain, unsigned nodes) {
  for (unsigned at = THREAD; at < nodes; at += gridDim.x * blockDim.x) chain[at].next = (at * 1664525u + 1013904223u) % nodes;
}

__device__ void follow(const Node* chain, unsigned nodes, int steps, unsigned* ends) {
  unsigned at = THREAD * 2654435761u % nodes;
  while (steps--) at = __ldcg(&chain[at].next);
  ends[THREAD] = at;
}

__global__ void victim(const Node* chain, unsigned nodes, int steps, unsigned* ends) { follow(chain, nodes, steps, ends); }
__global__ void enemy(const Node* chain, unsigned nodes, int steps, unsigned* ends) { follow(chain, nodes, steps, ends); }

struct Side {
  Node* chain;
  unsigned nodes, *ends;
  cudaStream_t stream;

  explicit Side(unsigned nodes) : nodes(nodes) {
    cudaMalloc(&chain, nodes * sizeof(Node)), cudaMalloc(&ends, 1 << 20);
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    make_chain<<<256, 256>>>(chain, nodes);
  }
};

int main() {
  Side small(1 << 16), large(1 << 21);
  cudaEvent_t start, end;
  cudaFuncAttributes loaded;
  cudaEventCreate(&start), cudaEventCreate(&end);
  cudaFuncGetAttributes(&loaded, victim), cudaFuncGetAttributes(&loaded, enemy);
  for (int round = 0; round < 10; round++) {
    float milliseconds;
    cudaDeviceSynchronize();
    if (round >= 5) enemy<<<100, 1024, 0, large.stream>>>(large.chain, large.nodes, 12000, large.ends);
    cudaEventRecord(start, small.stream);
    victim<<<32, 8, 0, small.stream>>>(small.chain, small.nodes, 10240, small.ends);
    cudaEventRecord(end, small.stream), cudaDeviceSynchronize(), cudaEventElapsedTime(&milliseconds, start, end);
    fprintf(stderr, "victim %f\n", milliseconds);
  }
}

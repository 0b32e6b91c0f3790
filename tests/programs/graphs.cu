// Graphs of each kind, by name: `graphs captured child updated switched set swapped host allocating`.
// Each prints the sum of its data.
// `add` and `clustered` read 8 MiB of `a`, and `scale` 4 MiB of `b`.
#include <cooperative_groups.h>
#include <cstdio>
#include <string>
#include <vector>

const int N = 1 << 21;
int *a, *b;
cudaStream_t left, right;

__global__ void add(int* data, int step) { data[blockIdx.x * blockDim.x + threadIdx.x] += step; }
__global__ void scale(int* data) { data[blockIdx.x * blockDim.x + threadIdx.x] *= 3; }

// It adds the size of its cluster, so the output shows whether it had one.
__global__ void clustered(int* data) {
#if __CUDA_ARCH__ >= 900
  data[blockIdx.x * blockDim.x + threadIdx.x] += cooperative_groups::this_cluster().num_blocks();
#else
  data[blockIdx.x * blockDim.x + threadIdx.x] += 1;
#endif
}

void launch_add(int step) { add<<<N / 256, 256, 0, left>>>(a, step); }

void launch_clustered() {
  int major;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
  cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {4, 1, 1};
  cudaLaunchConfig_t config = {dim3(N / 256), dim3(256), 0, left, &cluster, major >= 9};
  cudaLaunchKernelEx(&config, clustered, a);
}

template <typename Work>
cudaGraph_t capture(Work work) {
  cudaGraph_t graph;
  cudaStreamBeginCapture(left, cudaStreamCaptureModeGlobal);
  work();
  cudaStreamEndCapture(left, &graph);
  return graph;
}

void fill_fork_and_copy() {
  cudaEvent_t forked, joined;
  cudaEventCreate(&forked);
  cudaEventCreate(&joined);
  cudaMemsetAsync(b, 1, N / 2 * sizeof(int), left);
  cudaEventRecord(forked, left);
  cudaStreamWaitEvent(right, forked);
  launch_add(5);
  scale<<<N / 512, 256, 0, right>>>(b);
  cudaEventRecord(joined, right);
  cudaStreamWaitEvent(left, joined);
  cudaMemcpyAsync(a, b, 1024, cudaMemcpyDeviceToDevice, left);
  launch_clustered();
}

cudaGraph_t graph_of(const std::string& kind) {
  if (kind == "captured") return capture(fill_fork_and_copy);
  if (kind == "child" || kind == "swapped") {
    cudaGraph_t parent;
    cudaGraphNode_t node;
    cudaGraphCreate(&parent, 0);
    cudaGraphAddChildGraphNode(&node, parent, nullptr, 0, capture([] { launch_add(1), launch_add(2); }));
    return parent;
  }
  return capture([&] {
    void* spare;
    launch_add(1);
    if (kind == "host") cudaLaunchHostFunc(left, [](void*) { puts("called"); }, nullptr);
    if (kind == "allocating") cudaMallocAsync(&spare, 1024, left), cudaFreeAsync(spare, left);
    launch_add(2);
  });
}

void change(const std::string& kind, cudaGraphExec_t executable, cudaGraph_t graph) {
  if (kind == "updated") {
    cudaGraphExecUpdateResultInfo outcome;
    cudaGraphExecUpdate(executable, capture([] { launch_add(10), launch_add(20); }), &outcome);
    return;
  }
  cudaGraphNode_t first;
  size_t one = 1;
  cudaGraphGetRootNodes(graph, &first, &one);
  if (kind == "switched") cudaGraphNodeSetEnabled(executable, first, 0);
  if (kind == "swapped") cudaGraphExecChildGraphNodeSetParams(executable, first, capture([] { launch_add(3), launch_add(4); }));
  if (kind == "set") {  // to add 7 to half of `a`
    int step = 7;
    void* arguments[] = {&a, &step};
    cudaKernelNodeParams half = {(void*)add, N / 512, 256, 0, arguments};
    cudaGraphExecKernelNodeSetParams(executable, first, &half);
  }
}

int main(int count, char** kinds) {
  cudaMalloc(&a, N * sizeof(int));
  cudaMalloc(&b, N / 2 * sizeof(int));
  cudaMemset(a, 0, N * sizeof(int));
  cudaStreamCreate(&left);
  cudaStreamCreate(&right);
  std::vector<int> copy(N);
  for (int at = 1; at < count; at++) {
    cudaGraph_t graph = graph_of(kinds[at]);
    cudaGraphExec_t executable;
    cudaGraphInstantiate(&executable, graph);
    change(kinds[at], executable, graph);
    cudaGraphDestroy(graph);
    cudaGraphLaunch(executable, left);
    cudaMemcpy(copy.data(), a, N * sizeof(int), cudaMemcpyDeviceToHost);
    cudaGraphExecDestroy(executable);
    long sum = 0;
    for (int each : copy) sum += each;
    printf("%s %ld %s\n", kinds[at], sum, cudaGetErrorName(cudaGetLastError()));
  }
}

// Two streams, a graph, templates, a kernel that prints, and NVTX ranges of each kind. It prints "hello" and "7 4".
// A kernel over `a` reads 1,048,576 sectors, and one over `b` 524,288.
#include <cstdio>
#include <nvtx3/nvToolsExt.h>

namespace tiles {
template <typename T, int Width>
__global__ void tile_add(T* __restrict__ data, const T* step) {
  __shared__ T shared[Width];
  if (threadIdx.x < Width) shared[threadIdx.x] = step ? *step : 1;
  __syncthreads();
  data[blockIdx.x * blockDim.x + threadIdx.x] += shared[threadIdx.x % Width];
}
}  // namespace tiles

namespace {
__global__ void greet() { printf("hello\n"); }
}  // namespace

int main() {
  nvtxRangePushA("main");  // before CUDA has started
  const int n = 1 << 23;
  float *a, *b, first, second;
  cudaMalloc(&a, n * sizeof(float));
  cudaMalloc(&b, n / 2 * sizeof(float));
  cudaMemset(a, 0, n * sizeof(float));
  cudaMemset(b, 0, n / 2 * sizeof(float));
  cudaStream_t left, right;
  cudaStreamCreate(&left);
  cudaStreamCreate(&right);
  auto add_to_a = [&] { tiles::tile_add<float, 32><<<n / 256, 256, 0, left>>>(a, nullptr); };
  auto add_to_b = [&] { tiles::tile_add<float, 64><<<n / 256, 128, 4096, right>>>(b, nullptr); };

  nvtxRangePushA("overlap");
  add_to_a();
  add_to_b();
  nvtxRangePop();

  nvtxRangeId_t request = nvtxRangeStartA("request");
  add_to_a();
  nvtxRangeId_t reply = nvtxRangeStartA("reply");
  add_to_b();
  nvtxRangeEnd(request);
  add_to_b();
  nvtxRangeEnd(reply);

  nvtxDomainHandle_t solver = nvtxDomainCreateA("solver");
  nvtxEventAttributes_t sweep = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  sweep.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  sweep.message.registered = nvtxDomainRegisterStringA(solver, "sweep");
  nvtxDomainRangePushEx(solver, &sweep);
  add_to_a();
  add_to_b();
  nvtxDomainRangePop(solver);

  cudaGraph_t graph;
  cudaGraphExec_t twice;
  cudaStreamBeginCapture(left, cudaStreamCaptureModeGlobal);
  add_to_a();
  add_to_a();
  cudaStreamEndCapture(left, &graph);
  cudaGraphInstantiate(&twice, graph);
  cudaGraphLaunch(twice, left);
  cudaGraphLaunch(twice, left);

  greet<<<1, 1>>>();
  cudaMemcpy(&first, a, sizeof first, cudaMemcpyDeviceToHost);
  cudaMemcpy(&second, b, sizeof second, cudaMemcpyDeviceToHost);
  cudaDeviceSynchronize();
  printf("%g %g\n", first, second);
  nvtxRangePop();
}

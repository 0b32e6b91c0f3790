// Blocks that wait for each other. Each kernel reads its input once, and traps if it was launched in another way.
#include <cooperative_groups.h>

namespace cg = cooperative_groups;

__device__ __noinline__ void wait_for_all() { cg::this_grid().sync(); }

__device__ void copy(const float* in, float* out, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) out[i] = in[i];
}

__global__ void whole_grid(const float* in, float* out, int n) {
    copy(in, out, n);
    wait_for_all();
}

__global__ void alone(const float* in, float* out) {
    auto i = cg::this_grid().thread_rank();
    out[i] = in[i];
}

__device__ void require_cluster(unsigned blocks) {
    cg::this_cluster().sync();
    if (cg::this_cluster().num_blocks() != blocks) __trap();
}

__global__ void __cluster_dims__(2, 1, 1) in_pairs(const float* in, float* out, int n) {
    copy(in, out, n);
    require_cluster(2);
}

__global__ void __cluster_dims__() in_any_cluster(const float* in, float* out, int n, unsigned blocks) {
    copy(in, out, n);
    require_cluster(blocks);
}

__global__ void maybe_in_cluster(const float* in, float* out, int n, unsigned blocks) {
    copy(in, out, n);
    require_cluster(blocks);
}

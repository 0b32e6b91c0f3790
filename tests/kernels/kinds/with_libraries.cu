// CUB in the kernel, Thrust in main(), and C++20. Both libraries bring kernels of their own.
#include <thrust/device_vector.h>
#include <thrust/fill.h>

#include <concepts>
#include <cub/block/block_reduce.cuh>

template <std::floating_point T>
__device__ T block_sum(T value) {
    __shared__ typename cub::BlockReduce<T, 256>::TempStorage room;
    return cub::BlockReduce<T, 256>(room).Sum(value);
}

__global__ void sums(const float* in, float* out) {
    float sum = block_sum(in[blockIdx.x * 256 + threadIdx.x]);
    if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

int main() {
    thrust::device_vector<float> in(256), out(1);
    thrust::fill(in.begin(), in.end(), 1.0f);
    sums<<<1, 256>>>(in.data().get(), out.data().get());
}

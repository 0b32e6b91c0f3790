// A kernel that launches another, which needs the device runtime.
__global__ void child(const float* in, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = in[i];
}

__global__ void parent(const float* in, float* out) { child<<<4096, 256>>>(in, out); }

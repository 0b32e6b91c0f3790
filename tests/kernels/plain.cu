// Ordinary CUDA C, as users write it.

// y = a * x + y
__global__ void saxpy(const float* x, float* y, float a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}

// Reads x `laps` times, and writes only if the sum is 1, which it never is.
__global__ void scan(const float4* x, float* out, long n, int laps) {
    float sum = 0;
    for (int lap = 0; lap < laps; ++lap)
        for (long i = blockIdx.x * (long)blockDim.x + threadIdx.x; i < n; i += gridDim.x * (long)blockDim.x) {
            float4 v = x[i];
            sum += v.x + v.y + v.z + v.w;
        }
    if (sum == 1.f) *out = sum;
}

// The same with streaming loads (ld.global.cs).
__global__ void scan_streaming(const float4* x, float* out, long n) {
    float sum = 0;
    for (long i = blockIdx.x * (long)blockDim.x + threadIdx.x; i < n; i += gridDim.x * (long)blockDim.x) {
        float4 v = __ldcs(x + i);
        sum += v.x + v.y + v.z + v.w;
    }
    if (sum == 1.f) *out = sum;
}

// Traps unless every word has the expected value.
extern "C" __global__ void expect(const unsigned* x, unsigned value) {
    if (x[blockIdx.x * blockDim.x + threadIdx.x] != value) __trap();
}

extern "C" __global__ void poke(float* x, long offset) { x[offset] = 1; }

extern "C" __global__ void spin(unsigned long long nanoseconds) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < nanoseconds);
}

struct View {
    const float* data;
    int count;
    double scale;
};

__global__ void by_value(View view, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (view.scale != 0.5) __trap();
    if (i < view.count) out[i] = view.data[i] * view.scale;
}

// Needs as much dynamic shared memory as it is told.
__global__ void staged(const float* x, float* out, int words) {
    extern __shared__ float tile[];
    for (int i = threadIdx.x; i < words; i += blockDim.x) tile[i] = x[blockIdx.x * words + i];
    __syncthreads();
    if (tile[words - 1 - threadIdx.x] == 1.f) *out = 1;
}

__global__ void __launch_bounds__(128) bounded(unsigned char small, short medium) {}

namespace maths {
template <typename T>
__global__ void scale(T* x, T factor) { x[threadIdx.x] *= factor; }
template __global__ void scale<float>(float*, float);
template __global__ void scale<double>(double*, double);
}  // namespace maths

static __global__ void hidden(int* x) { *x = 1; }
void keep_hidden(int* x) { hidden<<<1, 1>>>(x); }

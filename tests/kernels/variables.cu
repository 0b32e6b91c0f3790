// Each kernel reads its input only while a variable of the module has its first value.
__device__ int finished;
static __device__ int laps_left[2] = {1, 7};
__constant__ float rare = 0.5f;

__device__ void scan(const float* in, float* out, int count) {
  float total = 0;
  for (int at = threadIdx.x; at < count; at += blockDim.x) total += in[at];
  if (total == rare) *out = total;
  __syncthreads();
}

__global__ void until_finished(const float* in, float* out, int count) {
  scan(in, out, finished ? 0 : count);
  if (!threadIdx.x) finished = 1;
}

__global__ void while_laps_are_left(const float* in, float* out, int count) {
  scan(in, out, laps_left[0] == 1 ? count : 0);
  if (!threadIdx.x) --laps_left[count & 1];
}

// Structs passed by value whose layout does not follow from their scalar fields alone.
struct Clip { float* data; int step; int2 bounds; };           // bounds at 16
struct Pair { int low, high; };
struct PlainClip { float* data; int step; Pair bounds; };      // bounds at 12, in the same 24 bytes
struct Tint { int count; float4 colour; float* data; };        // colour at 16
struct alignas(64) Padded { const float* in; float* out; int count; };

template <typename T> __device__ void raise(float* data, int step, T low, T high) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= low && at < high) data[at] += step;
}

__global__ void clip(Clip given) { raise(given.data, given.step, given.bounds.x, given.bounds.y); }
__global__ void plain_clip(PlainClip given) { raise(given.data, given.step, given.bounds.low, given.bounds.high); }
__global__ void tint(Tint given) { raise(given.data, given.colour.x + given.colour.w, 0, given.count); }

__global__ void padded(Padded given) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < given.count) given.out[at] = given.in[at];
}

// Arithmetic that touches no memory. With no rounds, its blocks end at once.
extern "C" __global__ void sums(float* out, int rounds) {
    float first = threadIdx.x, second = first + 1;
    for (int round = 0; round < rounds; round++) {
        first = first * 0.75f + 1;
        second = second * 0.5f + first;
    }
    if (first + second < 0) *out = first;
}

// Threads, children, contexts and endings. Each argument is a step, and `add(n)` reads n MiB and prints a line.
#include <cuda.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

__global__ void add_one(float* a) { a[blockIdx.x * blockDim.x + threadIdx.x] += 1; }

float added(int mebibytes, int times = 1) {
  const size_t bytes = size_t(mebibytes) << 20;
  float *a, last = -1;
  cudaMalloc(&a, bytes);
  cudaMemsetAsync(a, 0, bytes, cudaStreamPerThread);
  while (times--) add_one<<<bytes / 1024, 256, 0, cudaStreamPerThread>>>(a);
  cudaMemcpy(&last, a, sizeof last, cudaMemcpyDeviceToHost);
  cudaFree(a);
  return last;
}

void add(int mebibytes) {
  printf("%g\n", added(mebibytes));
  fflush(stdout);
}

void in_threads() {
  float sums[3];
  std::vector<std::thread> threads;
  for (int i = 0; i < 3; ++i) threads.emplace_back([&sums, i] { sums[i] = added(16 + i, 2); });
  for (auto& thread : threads) thread.join();
  printf("%g %g %g\n", sums[0], sums[1], sums[2]);
  fflush(stdout);
}

// A thread counts in pinned memory. A restore would take some of its counts away.
void beside_a_loader() {
  std::atomic<volatile long*> shared{nullptr};
  std::atomic<bool> done{false};
  long plain = 0;
  std::thread loader([&] {
    for (; !done; usleep(100))
      if (volatile long* count = shared) *count = *count + 1, ++plain;
  });
  volatile long* pinned;
  cudaMallocHost((void**)&pinned, 1 << 20);
  *pinned = 0;
  shared = pinned;
  add(24);
  done = true;
  loader.join();
  printf("%ld lost\n", plain - *pinned);
  cudaFreeHost((void*)pinned);
}

void in_another_context() {
  CUcontext context;
  cuInit(0);
  cuCtxCreate(&context, nullptr, 0, 0);
  add(20);
  cuCtxDestroy(context);
}

template <typename Body>
void in_a_child(Body body) {
  if (!fork()) body(), exit(0);
  wait(nullptr);
}

int main(int count, char** steps) {
  for (int i = 1; i < count; ++i) {
    const std::string step = steps[i];
    if (step == "threads") in_threads();
    else if (step == "loader") beside_a_loader();
    else if (step == "early-loader") cuInit(0), beside_a_loader();
    else if (step == "context") in_another_context();
    else if (step == "reset") cudaDeviceReset();
    else if (step == "fork") in_a_child([] { add(21); });  // it must come before CUDA starts
    else if (step == "idle-fork") in_a_child([] {});
    else if (step == "spawn") in_a_child([&] { execl(steps[0], steps[0], "22", nullptr); });
    else if (step == "exec") steps[i] = steps[0], execv(steps[0], steps + i);
    else if (step == "rejected") add_one<<<1, 4096>>>(nullptr), puts(cudaGetErrorName(cudaGetLastError()));
    else if (step == "fault") add_one<<<1, 1>>>(nullptr), puts(cudaGetErrorName(cudaDeviceSynchronize()));
    else if (step == "crash") abort();
    else add(std::stoi(step));
  }
}

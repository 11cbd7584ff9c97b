#include "kernel.h"

#include <cmath>

namespace {

constexpr int TILE = 32;
constexpr int TILE_ROWS = 8;
constexpr int WARP = 32;
constexpr int ROWS_PER_BLOCK = 4;

// Goes through shared memory, so that both the reads and the writes are coalesced.
__global__ void transpose_kernel(const float* in, float* out, int rows, int cols) {
  __shared__ float tile[TILE][TILE + 1];  // The spare column avoids bank conflicts.
  const int row0 = blockIdx.y * TILE, col0 = blockIdx.x * TILE;
  const int x = threadIdx.x;
  for (int y = threadIdx.y; y < TILE; y += TILE_ROWS) {
    if (row0 + y < rows && col0 + x < cols) tile[y][x] = in[(row0 + y) * cols + col0 + x];
  }
  __syncthreads();
  for (int y = threadIdx.y; y < TILE; y += TILE_ROWS) {
    if (col0 + y < cols && row0 + x < rows) out[(col0 + y) * rows + row0 + x] = tile[x][y];
  }
}

__device__ float warp_max(float value) {
  for (int step = WARP / 2; step > 0; step /= 2) {
    value = fmaxf(value, __shfl_xor_sync(0xffffffff, value, step));
  }
  return value;
}

__device__ float warp_sum(float value) {
  for (int step = WARP / 2; step > 0; step /= 2) {
    value += __shfl_xor_sync(0xffffffff, value, step);
  }
  return value;
}

// One warp for each row.
__global__ void softmax_kernel(const float* in, float* out, int rows, int cols) {
  const int row = blockIdx.x * ROWS_PER_BLOCK + threadIdx.y;
  if (row >= rows) return;
  in += row * cols;
  out += row * cols;

  float largest = -INFINITY;
  for (int i = threadIdx.x; i < cols; i += WARP) largest = fmaxf(largest, in[i]);
  largest = warp_max(largest);

  float sum = 0;
  for (int i = threadIdx.x; i < cols; i += WARP) sum += expf(in[i] - largest);
  sum = warp_sum(sum);

  for (int i = threadIdx.x; i < cols; i += WARP) out[i] = expf(in[i] - largest) / sum;
}

}  // namespace

void transpose(const float* in, float* out, int rows, int cols, cudaStream_t stream) {
  const dim3 grid((cols + TILE - 1) / TILE, (rows + TILE - 1) / TILE);
  transpose_kernel<<<grid, dim3(TILE, TILE_ROWS), 0, stream>>>(in, out, rows, cols);
}

void softmax(const float* in, float* out, int rows, int cols, cudaStream_t stream) {
  const int blocks = (rows + ROWS_PER_BLOCK - 1) / ROWS_PER_BLOCK;
  softmax_kernel<<<blocks, dim3(WARP, ROWS_PER_BLOCK), 0, stream>>>(in, out, rows, cols);
}

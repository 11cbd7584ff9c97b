#pragma once

#include <cuda_runtime.h>

// Matrices are row-major. Each function queues one kernel on `stream`.
void transpose(const float* in, float* out, int rows, int cols, cudaStream_t stream);
void softmax(const float* in, float* out, int rows, int cols, cudaStream_t stream);

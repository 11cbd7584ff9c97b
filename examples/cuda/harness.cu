// Checks and times the kernels, and writes nightbench's JSON Lines.
//
// NIGHTBENCH_RESULTS  the file to write; standard output when unset
// NIGHTBENCH_CASES    the names to run, one to a line; all when unset

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <random>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernel.h"

#define CHECK(call)                                                                   \
  do {                                                                                \
    const cudaError_t status = (call);                                                \
    if (status != cudaSuccess) {                                                      \
      throw std::runtime_error(std::string(#call ": ") + cudaGetErrorString(status)); \
    }                                                                                 \
  } while (0)

namespace {

constexpr int ROWS = 2048, COLS = 1024, SIZE = ROWS * COLS;
constexpr size_t BYTES = SIZE * sizeof(float);
constexpr int SEED = 0, WARM_UPS = 3, SAMPLES = 15, CALLS = 64;
constexpr double RTOL = 1e-4, ATOL = 1e-8;
// About 0.2 ms: time for the host to queue a graph before the GPU gets to it.
constexpr long long SLEEP_CYCLES = 400000;

using Floats = std::vector<float>;
using Doubles = std::vector<double>;

Doubles transpose_reference(const Floats& in) {
  Doubles out(SIZE);
  for (int i = 0; i < SIZE; ++i) out[i % COLS * ROWS + i / COLS] = in[i];
  return out;
}

Doubles softmax_reference(const Floats& in) {
  Doubles out(SIZE);
  for (int start = 0; start < SIZE; start += COLS) {
    const double largest = *std::max_element(&in[start], &in[start] + COLS);
    double sum = 0;
    for (int i = start; i < start + COLS; ++i) sum += out[i] = std::exp(in[i] - largest);
    for (int i = start; i < start + COLS; ++i) out[i] /= sum;
  }
  return out;
}

struct Case {
  const char* name;
  void (*kernel)(const float*, float*, int, int, cudaStream_t);
  Doubles (*reference)(const Floats&);
};

const Case CASES[] = {
    {"transpose", transpose, transpose_reference},
    {"softmax", softmax, softmax_reference},
};

struct Outcome {
  std::string status = "ok", reason;
  double error_ratio = NAN;
  Doubles wall_us, device_us;
};

Floats make_input() {
  std::mt19937 generator(SEED);
  std::uniform_real_distribution<float> uniform(-8, 8);
  Floats in(SIZE);
  for (float& value : in) value = uniform(generator);
  return in;
}

__global__ void sleep_kernel(long long cycles) {
  const long long start = clock64();
  while (clock64() - start < cycles) {
  }
}

// One case's buffers on the device.
struct Bench {
  const Case& of;
  float *in, *out;
  cudaStream_t stream;

  void launch(int calls) const {
    for (int i = 0; i < calls; ++i) {
      of.kernel(in, out, ROWS, COLS, stream);
      CHECK(cudaGetLastError());
    }
  }

  bool verify(const Doubles& expected, Outcome& outcome) const {
    // All ones is a NaN, so an element that the kernel skips cannot pass.
    CHECK(cudaMemsetAsync(out, 0xff, BYTES, stream));
    launch(1);
    Floats actual(SIZE);
    CHECK(cudaMemcpyAsync(actual.data(), out, BYTES, cudaMemcpyDeviceToHost, stream));
    CHECK(cudaStreamSynchronize(stream));

    int worst = 0;
    double worst_ratio = 0;
    for (int i = 0; i < SIZE; ++i) {
      double ratio = std::abs(actual[i] - expected[i]) / (ATOL + RTOL * std::abs(expected[i]));
      if (std::isnan(ratio)) ratio = INFINITY;
      if (ratio > worst_ratio) worst = i, worst_ratio = ratio;
    }
    outcome.error_ratio = std::fmax(outcome.error_ratio, worst_ratio);
    if (worst_ratio <= 1) return true;
    std::ostringstream reason;
    reason << "element " << worst << " is " << actual[worst] << ", expected " << expected[worst]
           << " (seed " << SEED << ")";
    outcome.status = "incorrect";
    outcome.reason = reason.str();
    return false;
  }

  Doubles wall_us() const {
    using Clock = std::chrono::steady_clock;
    Doubles samples;
    for (int i = -WARM_UPS; i < SAMPLES; ++i) {
      const auto start = Clock::now();
      launch(CALLS);
      CHECK(cudaStreamSynchronize(stream));
      const std::chrono::duration<double, std::micro> elapsed = Clock::now() - start;
      if (i >= 0) samples.push_back(elapsed.count() / CALLS);
    }
    return samples;
  }

  Doubles device_us() const {
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    launch(CALLS);
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiateWithFlags(&replay, graph, 0));
    cudaEvent_t start, end;
    CHECK(cudaEventCreate(&start));
    CHECK(cudaEventCreate(&end));

    Doubles samples;
    for (int i = -WARM_UPS; i < SAMPLES; ++i) {
      sleep_kernel<<<1, 1, 0, stream>>>(SLEEP_CYCLES);
      CHECK(cudaGetLastError());
      CHECK(cudaEventRecord(start, stream));
      CHECK(cudaGraphLaunch(replay, stream));
      CHECK(cudaEventRecord(end, stream));
      CHECK(cudaEventSynchronize(end));
      float ms;
      CHECK(cudaEventElapsedTime(&ms, start, end));
      if (i >= 0) samples.push_back(1e3 * ms / CALLS);
    }

    CHECK(cudaEventDestroy(start));
    CHECK(cudaEventDestroy(end));
    CHECK(cudaGraphExecDestroy(replay));
    CHECK(cudaGraphDestroy(graph));
    return samples;
  }
};

Outcome measure(const Case& of, const Floats& input) {
  Bench bench{of};
  CHECK(cudaStreamCreate(&bench.stream));
  CHECK(cudaMalloc(&bench.in, BYTES));
  CHECK(cudaMalloc(&bench.out, BYTES));
  CHECK(cudaMemcpy(bench.in, input.data(), BYTES, cudaMemcpyHostToDevice));

  const Doubles expected = of.reference(input);
  Outcome outcome;
  if (bench.verify(expected, outcome)) {
    outcome.wall_us = bench.wall_us();
    outcome.device_us = bench.device_us();
    bench.verify(expected, outcome);
  }

  CHECK(cudaFree(bench.in));
  CHECK(cudaFree(bench.out));
  CHECK(cudaStreamDestroy(bench.stream));
  return outcome;
}

void write(std::ostream& file, const Case& of, const Outcome& outcome) {
  for (const bool wall : {true, false}) {
    file << R"({"case":")" << of.name << R"(","backend":"cuda","clock":")"
         << (wall ? "wall" : "device") << R"(","status":")" << outcome.status << '"';
    if (outcome.status == "ok") {
      const char* separator = R"(,"samples_us":[)";
      for (const double sample : wall ? outcome.wall_us : outcome.device_us) {
        file << separator << sample;
        separator = ",";
      }
      file << R"(],"details":{"method":")" << (wall ? "wall_batch" : "cuda_graph") << R"("})";
    } else {
      file << R"(,"reason":")" << outcome.reason << '"';
    }
    // JSON has no infinity.
    if (std::isfinite(outcome.error_ratio)) file << R"(,"error_ratio":)" << outcome.error_ratio;
    file << "}" << std::endl;
  }
}

bool selected(const Case& of) {
  const char* names = std::getenv("NIGHTBENCH_CASES");
  if (!names || !*names) return true;
  std::istringstream lines(names);
  for (std::string line; std::getline(lines, line);) {
    if (line == of.name) return true;
  }
  return false;
}

}  // namespace

int main() {
  const char* path = std::getenv("NIGHTBENCH_RESULTS");
  std::ofstream file;
  if (path) file.open(path);
  std::ostream& results = path ? file : std::cout;

  const Floats input = make_input();
  for (const Case& of : CASES) {
    if (!selected(of)) continue;
    try {
      write(results, of, measure(of, input));
    } catch (const std::runtime_error& error) {
      // The context may be broken, and the next case would take the blame: stop here.
      write(results, of, {"error", std::string("crash: ") + error.what()});
      std::cerr << of.name << ": " << error.what() << "\n";
      return 1;
    }
  }
  if (!results) {
    std::cerr << "cannot write " << (path ? path : "the results") << "\n";
    return 1;
  }
  return 0;
}

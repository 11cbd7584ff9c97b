NVCC ?= nvcc
# Name the architecture (ARCH=sm_90) when the build machine has no GPU.
ARCH ?= native

bench: harness.cu kernel.cu kernel.h
	$(NVCC) -O3 -std=c++17 -arch=$(ARCH) $(NVCCFLAGS) -o $@ harness.cu kernel.cu

.PHONY: clean
clean:
	rm -f bench

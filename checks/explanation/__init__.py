"""Why did it change? Kernels, host stacks, memory and outputs."""

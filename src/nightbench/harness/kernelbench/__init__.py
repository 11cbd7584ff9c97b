"""KernelBench problems and solutions, run unchanged. docs/kernelbench.md gives the method."""

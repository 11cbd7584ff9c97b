"""An NVIDIA GPU. Nothing outside this folder calls NVML, CUPTI or the driver."""

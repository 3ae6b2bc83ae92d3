"""The kernels for NVIDIA GPUs. Only `Metric` imports them, once a task has that device."""

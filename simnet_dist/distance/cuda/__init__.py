"""The kernels for NVIDIA GPUs. Only `Metric` imports them; `plan` needs no extra."""

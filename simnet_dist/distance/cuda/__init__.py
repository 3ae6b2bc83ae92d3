"""The kernels for NVIDIA GPUs. Only `Metric` imports them; `choice` and `plan` need no extra."""

"""Learn a metric from a target: column weights, warps of numbers, and places of levels."""

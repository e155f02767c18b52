"""One folder per op family: its spec, its reference, and its CPU and GPU kernels."""

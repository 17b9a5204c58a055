"""The lowest layer: devices, their memory, discovery, forks and the kernel cache."""

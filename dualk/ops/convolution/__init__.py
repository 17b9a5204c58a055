"""conv2d, its gradients and its transpose."""

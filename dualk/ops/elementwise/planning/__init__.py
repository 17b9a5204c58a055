"""The plans of reset, copy and elementwise_inc. A back end brings only the kernels."""

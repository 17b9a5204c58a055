"""matmul, which runs on the convolution's products and on multi_gemv."""

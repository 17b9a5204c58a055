"""Plans for convolution that both back ends share. The back ends supply only the kernels."""

"""dualk's OpenCL back end: OpenCL C 1.2 kernels, launched through PyOpenCL."""

"""The planner of matmul, which has no kernels of its own.

`correlations` states a product in the convolution's terms, and `thin` in multi_gemv's. `variants`
chooses among their methods.
"""

"""reset, copy and elementwise_inc. Each is a *move*: `dst = term`, or `dst += term`.

The *term* is a scalar, a source `a`, its triangle, or the scaled product of sources `a` and `x`.
Users' own elementwise functions are in `dualk.ops.fused`.
"""

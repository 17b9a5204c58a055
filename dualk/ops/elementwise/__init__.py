"""What reset, copy and elementwise_inc share. Each is a move: `dst = term`, or `dst += term`.

The term is a scalar, a source, the triangle of a source, or a scaled product of sources.
"""

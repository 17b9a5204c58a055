"""multi_gemv: many matrix-vector products of any shapes, in one launch."""

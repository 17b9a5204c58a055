// The parameters that every correlation has, and its end:
// `out = activation(alpha * sum + beta * out + bias)`.
// Operands are T, sums are REAL, and `out` is OUT.

#define EPILOGUE_PARAMETERS                                                                        \
    POINTER(OUT, out), POINTER(T, bias), POINTER(T, alpha_at), POINTER(T, beta_at), REAL alpha,    \
        REAL beta
#define OPEN_EPILOGUE                                                                              \
    OPEN(OUT, out);                                                                                \
    OPEN(T, bias);                                                                                 \
    OPEN(T, alpha_at);                                                                             \
    OPEN(T, beta_at);                                                                              \
    alpha *= alpha_at_buffer ? LOAD(T, alpha_at, 0) : 1;                                           \
    beta *= beta_at_buffer ? LOAD(T, beta_at, 0) : 1

#define CORRELATION_PARAMETERS POINTER(T, image), POINTER(T, weights), EPILOGUE_PARAMETERS
#define OPEN_CORRELATION                                                                           \
    OPEN(T, image);                                                                                \
    OPEN(T, weights);                                                                              \
    OPEN_EPILOGUE

// These take vectors too. A NaN passes through each.
#define ACTIVATE(z) JOIN(ACTIVATE_, ACTIVATION)(z)
#define ACTIVATE_NONE(z) (z)
#define ACTIVATE_RELU(z) ((z) < (REAL)0 ? (REAL)0 : (z))
#define ACTIVATE_TANH(z) tanh(z)
#define ACTIVATE_SIGMOID(z) ((REAL)1 / ((REAL)1 + exp(-(z))))

INLINE void finish(__global OUT *target, REAL sum, REAL alpha, REAL beta, REAL bias)
{
    REAL value = alpha * sum + bias;
    if (beta != 0)
        value += beta * LOAD(OUT, target, 0);
    STORE(OUT, target, 0, ACTIVATE(value));
}

// The same for the first `count` of `length` sums, which go `step` apart.
INLINE void finish_column(__global OUT *target, long step, REAL *sums, int length, int count,
                          REAL alpha, REAL beta, REAL bias)
{
    UNROLL for (int i = 0; i < length; i++)
        sums[i] = alpha * sums[i] + bias;
    if (beta != 0) {
        UNROLL for (int i = 0; i < length; i++)
            if (i < count)
                sums[i] += beta * LOAD(OUT, target, i * step);
    }
    UNROLL for (int i = 0; i < length; i++)
        if (i < count)
            STORE(OUT, target, i * step, ACTIVATE(sums[i]));
}

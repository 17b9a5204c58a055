// What the elementwise kernels share: their operands, the arithmetic of a term, and the walk along
// axes. The macros are the fields of dualk.ops.elementwise.planning.config.KernelConfig.

#define OPERANDS                                                                          \
    POINTER(DST, dst), POINTER(A, a), POINTER(X, x), POINTER(DST, factors),               \
        const long factor_step, const int has_factors, const SCALAR scalar
#define OPEN_OPERANDS OPEN(DST, dst); OPEN(A, a); OPEN(X, x); OPEN(DST, factors)

// One array's loops: where they start, the strides of two axes, and a table of the other axes.
#define NEST                                                                              \
    const INDEX dst_start, const INDEX a_start, const INDEX x_start,                      \
        const INDEX dst_step, const INDEX a_step, const INDEX x_step,                     \
        const INDEX dst_pitch, const INDEX a_pitch, const INDEX x_pitch,                  \
        POINTER(Axis, axes), const int rank

RECORD(Axis, INDEX);

#define SCALE_OF(item) \
    (SCALED && has_factors ? scalar * LOAD(DST, factors, (item) * factor_step) : scalar)

// What is written or added. It ignores absent operands.
INLINE VALUE term(const VALUE scale, const A_VALUE a, const X_VALUE x)
{
    if (SOURCES == 0)
        return scale;
    if (!SCALED)
        return IS_BOOL ? a != 0 : (VALUE)a;
    return SOURCES == 1 ? scale * (VALUE)a : scale * (VALUE)a * (VALUE)x;
}

INLINE VALUE plus(const VALUE sum, const VALUE term)
{
    return IS_BOOL ? sum || term : sum + term;
}

typedef struct {
    INDEX dst, a, x;
} Offsets;

INLINE Offsets moved(const Offsets at, const INDEX count, const Offsets strides)
{
    const Offsets result = {
        at.dst + count * strides.dst, at.a + count * strides.a, at.x + count * strides.x};
    return result;
}

INLINE Offsets strides_of(__global const Axis *axis)
{
    const Offsets strides = {axis->dst, axis->a, axis->x};
    return strides;
}

// Cheaper than signed division.
INLINE INDEX quotient(const INDEX dividend, const INDEX divisor)
{
    return (JOIN(u, INDEX))dividend / (JOIN(u, INDEX))divisor;
}

// Takes `count` steps through a table of axes, and returns how often that went all the way round.
INLINE INDEX walk(__global const Axis *axis, int rank, INDEX count, Offsets *at)
{
    _Pragma("unroll 1") for (; rank > 0; rank--, axis++) {
        const INDEX rounds = quotient(count, axis->length);
        *at = moved(*at, count - rounds * axis->length, strides_of(axis));
        count = rounds;
    }
    return count;
}

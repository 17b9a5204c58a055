// What the kernels of a move share. The macros are the fields of dualk.ops.elementwise.planning.Recipe.

#define OPERANDS                                                                          \
    POINTER(DST, dst), POINTER(A, a), POINTER(X, x), POINTER(DST, factors),               \
        const long factor_step, const int has_factors, const SCALAR scalar
#define OPEN_OPERANDS OPEN(DST, dst); OPEN(A, a); OPEN(X, x); OPEN(DST, factors)

// One array's loops: where they start, the strides of two axes, and a table of the other axes.
#define NEST                                                                              \
    const INDEX dst_start, const INDEX a_start, const INDEX x_start,                      \
        const INDEX dst_step, const INDEX a_step, const INDEX x_step,                     \
        const INDEX dst_pitch, const INDEX a_pitch, const INDEX x_pitch,                  \
        POINTER(INDEX, axes), const int rank

// The tables of dualk.ops.elementwise.planning.pieces.
#define TABLES                                                                            \
    POINTER(INDEX, groups), POINTER(INDEX, pieces), POINTER(long, terms),                 \
        POINTER(INDEX, nests), const int nest_size
#define OPEN_TABLES OPEN(INDEX, groups); OPEN(INDEX, pieces); OPEN(long, terms); OPEN(INDEX, nests)

#define SCALE_OF(item) \
    (SCALED && has_factors ? scalar * LOAD(DST, factors, (item) * factor_step) : scalar)

// What is written or added. It ignores what the move does not have.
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

INLINE Offsets strides_of(__global const INDEX *axis)
{
    const Offsets strides = {axis[1], axis[2], axis[3]};
    return strides;
}

// Cheaper than signed division.
INLINE INDEX quotient(const INDEX dividend, const INDEX divisor)
{
    return (JOIN(u, INDEX))dividend / (JOIN(u, INDEX))divisor;
}

// Takes `count` steps through a table of axes, and returns how often that went all the way round.
INLINE INDEX walk(__global const INDEX *axis, int rank, INDEX count, Offsets *at)
{
    _Pragma("unroll 1") for (; rank > 0; rank--, axis += 4) {
        const INDEX rounds = quotient(count, axis[0]);
        *at = moved(*at, count - rounds * axis[0], strides_of(axis));
        count = rounds;
    }
    return count;
}

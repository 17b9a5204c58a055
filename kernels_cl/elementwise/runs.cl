// What the CPU kernels share: how a work-item applies a range of the elements of one term. It goes
// run by run along the innermost axis, with vectors where dst is contiguous. Include terms.cl first.

#define LANES 8
#define VECTOR(T) JOIN(T, LANES)
#define TO_VALUES JOIN(convert_, VECTOR(VALUE))
// For a source whose step is 0 or 1.
#define READ(T, p, step) \
    (step ? TO_VALUES(LOAD_UNALIGNED(T, LANES, p)) : (VECTOR(VALUE))((VALUE)LOAD(T, p, 0)))

#if defined(__has_builtin) && !INC && FORMAT(DST) == 0
#if __has_builtin(__builtin_nontemporal_store)
#define CAN_STREAM 1
#endif
#endif

typedef struct {
    __global DST *dst;
    __global const A *a;
    __global const X *x;
    VALUE scale;
    bool streamed;
} Context;

INLINE void apply_elements(const Context context, Offsets at, const Offsets steps, long count)
{
    for (; count > 0; count--, at = moved(at, 1, steps)) {
        const A_VALUE a = SOURCES > 0 && !(MASKED && at.x > 0) ? LOAD(A, context.a, at.a) : 0;
        const VALUE value = term(context.scale, a, SOURCES > 1 ? LOAD(X, context.x, at.x) : 0);
        STORE(DST, context.dst, at.dst, INC ? plus(LOAD(DST, context.dst, at.dst), value) : value);
    }
}

INLINE VECTOR(VALUE) vector_at(const Context context, const Offsets at, const Offsets steps)
{
    VECTOR(VALUE) values = context.scale;
    if (SCALED)
        values *= READ(A, context.a + at.a, steps.a);
    else if (SOURCES > 0 && !(MASKED && at.x > 0))
        values = READ(A, context.a + at.a, steps.a);
    if (SOURCES > 1)
        values *= READ(X, context.x + at.x, steps.x);
    if (INC)
        values += READ(DST, context.dst + at.dst, 1);
    return values;
}

// Applies `count` elements, a multiple of LANES. The steps of the sources are constants.
INLINE void apply_vectors(const Context context, const Offsets at, const long count,
                          const int a_step, const int x_step)
{
    const Offsets steps = {1, a_step, x_step};
    _Pragma("unroll 2") for (long done = 0; done < count; done += LANES) {
        const Offsets here = moved(at, done, steps);
        STORE_UNALIGNED(DST, LANES, context.dst + here.dst, vector_at(context, here, steps));
    }
}

// A triangle keeps either all of the run or none. Its scalar is 0.
INLINE void apply_run(const Context context, Offsets at, const Offsets steps, long count)
{
    const bool is_dense = steps.dst == 1 && (ulong)steps.a <= 1 && (MASKED || (ulong)steps.x <= 1);
#if CAN_STREAM
    // Stores that pass the cache by need not read dst first, if they fill whole cache lines.
    const long line = 64 / sizeof(DST);
    if (is_dense && !IS_BOOL && context.streamed && count >= 4 * line) {
        const long head = -(size_t)(context.dst + at.dst) % 64 / sizeof(DST);
        apply_elements(context, at, steps, head);
        at = moved(at, head, steps);
        count -= head;
        for (const long tail = count % line; count > tail; count -= LANES) {
            __global VECTOR(DST) *const target = (__global VECTOR(DST) *)(context.dst + at.dst);
            __builtin_nontemporal_store(vector_at(context, at, steps), target);
            at = moved(at, LANES, steps);
        }
    }
#endif
    if (is_dense && !IS_BOOL) {
        const long body = count & -LANES;
        const bool a_moves = SOURCES > 0 && steps.a, x_moves = SOURCES > 1 && steps.x;
        if (a_moves && x_moves)
            apply_vectors(context, at, body, 1, 1);
        else if (a_moves)
            apply_vectors(context, at, body, 1, 0);
        else if (x_moves)
            apply_vectors(context, at, body, 0, 1);
        else
            apply_vectors(context, at, body, 0, 0);
        at = moved(at, body, steps);
        count -= body;
    }
    apply_elements(context, at, steps, count);
}

// How many elements come before the run crosses the triangle's edge. Levels change by 1 at most.
INLINE long before_edge(const long level, const long step, const long count)
{
    if (step > 0 && level <= 0)
        return min(count, 1 - level);
    return step < 0 && level > 0 ? min(count, level) : count;
}

// A term's loops: lines of `length` elements, planes of `height` lines, and a table of the rest.
typedef struct {
    Offsets first, steps, pitches;
    long length, height, rank;
    __global const Axis *axes;
} Loops;

// Applies the elements from `next` up to `stop`.
INLINE void apply_term(const Context context, const Loops loops, long next, const long stop)
{
    while (next < stop) {
        // Only the start of a plane takes divisions, and that of a term none.
        const long line = next ? quotient(next, loops.length) : 0;
        const long plane = line ? quotient(line, loops.height) : 0;
        long column = next - line * loops.length, row = line - plane * loops.height;
        Offsets line_start = moved(loops.first, row, loops.pitches);
        walk(loops.axes, plane ? loops.rank : 0, plane, &line_start);
        while (row < loops.height && next < stop) {
            const Offsets at = moved(line_start, column, loops.steps);
            long count = min(loops.length - column, stop - next);
            if (MASKED)
                count = before_edge(at.x, loops.steps.x, count);
            apply_run(context, at, loops.steps, count);
            next += count;
            column += count;
            if (column == loops.length) {
                column = 0;
                line_start = moved(line_start, 1, loops.pitches);
                row++;
            }
        }
    }
}

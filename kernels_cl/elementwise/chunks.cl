// The CPU kernel for any elementwise op.
//
// A work-item takes a chunk's worth of pieces, and applies their terms in order. It walks a term
// run by run along the innermost axis, with vectors where dst is contiguous.

#include "elementwise/pieces.cl"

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
    if (is_dense && !IS_BOOL)
        for (; count >= LANES; count -= LANES, at = moved(at, LANES, steps))
            STORE_UNALIGNED(DST, LANES, context.dst + at.dst, vector_at(context, at, steps));
    apply_elements(context, at, steps, count);
}

// How many elements come before the run crosses the triangle's edge. Levels change by 1 at most.
INLINE long before_edge(const long level, const long step, const long count)
{
    if (step > 0 && level <= 0)
        return min(count, 1 - level);
    return step < 0 && level > 0 ? min(count, level) : count;
}

// The elements from `next` to `stop` of one term, which starts at `first`.
INLINE void apply_term(
    const Context context, const Offsets first, __global const INDEX *nest, long next, const long stop)
{
    __global const Axis *const inner = (__global const Axis *)(nest + 1);
    const long rank = nest[0], length = inner->length;
    __global const Axis *const outer = rank > 1 ? inner + 1 : inner;
    const long height = rank > 1 ? outer->length : 1;
    const Offsets steps = strides_of(inner), pitches = strides_of(outer);
    while (next < stop) {
        // Only the start of a plane takes divisions, and that of a term none.
        const long line = next ? quotient(next, length) : 0;
        long column = next - line * length, lines_left = line ? height - line % height : height;
        Offsets line_start = first;
        walk(outer, line ? rank - 1 : 0, line, &line_start);
        while (lines_left > 0 && next < stop) {
            const Offsets at = moved(line_start, column, steps);
            long count = min(length - column, stop - next);
            if (MASKED)
                count = before_edge(at.x, steps.x, count);
            apply_run(context, at, steps, count);
            next += count;
            column += count;
            if (column == length) {
                column = 0;
                line_start = moved(line_start, 1, pitches);
                lines_left--;
            }
        }
    }
}

KERNEL chunks(OPERANDS, TABLES)
{
    OPEN_OPERANDS;
    OPEN_TABLES;
    __global const Chunk *const mine = MY_RECORD(Chunk);
    for (long number = mine->first; number < mine->end; number++) {
        const Piece piece = FIND_PIECE(mine, number);
        for (long each = piece.first_term; each < piece.end_term; each++) {
            const Term starts = find_term(pieces, terms, each);
            const Context context = {dst, a, x, SCALE_OF(starts.item), mine->streamed};
            const Offsets first = {starts.dst, starts.a, starts.x};
            // Indices often pick single values, which need no loops.
            if (PICK_WIDTH && piece.stop == 1)
                apply_elements(context, first, first, 1);
            else
                apply_term(context, first, NEST_OF(starts.item), piece.start, piece.stop);
        }
    }
}

// For CPUs: any move, from the tables of dualk.ops.elementwise.planning.pieces.
//
// A work-item takes a chunk's worth of pieces, and applies their terms in order. It walks a term
// run by run along the innermost axis, with vectors where dst is contiguous.

#include "elementwise/terms.cl"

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
} Move;

INLINE void move_elements(const Move move, Offsets at, const Offsets steps, long count)
{
    for (; count > 0; count--, at = moved(at, 1, steps)) {
        const A_VALUE a = SOURCES > 0 && !(MASKED && at.x > 0) ? LOAD(A, move.a, at.a) : 0;
        const VALUE value = term(move.scale, a, SOURCES > 1 ? LOAD(X, move.x, at.x) : 0);
        STORE(DST, move.dst, at.dst, INC ? plus(LOAD(DST, move.dst, at.dst), value) : value);
    }
}

INLINE VECTOR(VALUE) vector_at(const Move move, const Offsets at, const Offsets steps)
{
    VECTOR(VALUE) values = move.scale;
    if (SCALED)
        values *= READ(A, move.a + at.a, steps.a);
    else if (SOURCES > 0 && !(MASKED && at.x > 0))
        values = READ(A, move.a + at.a, steps.a);
    if (SOURCES > 1)
        values *= READ(X, move.x + at.x, steps.x);
    if (INC)
        values += READ(DST, move.dst + at.dst, 1);
    return values;
}

// A triangle keeps either all of the run or none. Its scalar is 0.
INLINE void move_run(const Move move, Offsets at, const Offsets steps, long count)
{
    const bool is_dense = steps.dst == 1 && (ulong)steps.a <= 1 && (MASKED || (ulong)steps.x <= 1);
#if CAN_STREAM
    // Stores that pass the cache by need not read dst first, if they fill whole cache lines.
    const long line = 64 / sizeof(DST);
    if (is_dense && !IS_BOOL && move.streamed && count >= 4 * line) {
        const long head = -(size_t)(move.dst + at.dst) % 64 / sizeof(DST);
        move_elements(move, at, steps, head);
        at = moved(at, head, steps);
        count -= head;
        for (const long tail = count % line; count > tail; count -= LANES) {
            __global VECTOR(DST) *const target = (__global VECTOR(DST) *)(move.dst + at.dst);
            __builtin_nontemporal_store(vector_at(move, at, steps), target);
            at = moved(at, LANES, steps);
        }
    }
#endif
    if (is_dense && !IS_BOOL)
        for (; count >= LANES; count -= LANES, at = moved(at, LANES, steps))
            STORE_UNALIGNED(DST, LANES, move.dst + at.dst, vector_at(move, at, steps));
    move_elements(move, at, steps, count);
}

// How many elements come before the run crosses the triangle's edge. Levels change by 1 at most.
INLINE long before_edge(const long level, const long step, const long count)
{
    if (step > 0 && level <= 0)
        return min(count, 1 - level);
    return step < 0 && level > 0 ? min(count, level) : count;
}

// The elements from `next` to `stop` of one term, which starts at `first`.
INLINE void move_term(
    const Move move, const Offsets first, __global const long *nest, long next, const long stop)
{
    const long rank = nest[0], length = nest[1];
    __global const long *const outer = nest + (rank > 1 ? 5 : 1);
    const long height = rank > 1 ? outer[0] : 1;
    const Offsets steps = strides_of(nest + 1), pitches = strides_of(outer);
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
            move_run(move, at, steps, count);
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

KERNEL runs(OPERANDS, TABLES)
{
    OPEN_OPERANDS;
    OPEN_TABLES;
    __global const long *const mine = groups + 3 * get_group_id(0);
    for (long number = mine[0]; number < mine[1]; number++) {
        __global const long *const piece = pieces + 4 * number;
        for (long each = piece[0]; each < piece[1]; each++) {
            __global const long *const row = terms + 4 * each;
            const Move move = {dst, a, x, SCALE_OF(row[0]), mine[2]};
            const Offsets first = {row[1], row[2], row[3]};
            move_term(move, first, nests + row[0] * nest_size, piece[2], piece[3]);
        }
    }
}

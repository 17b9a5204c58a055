// The kernel for many arrays, or for rows that indices pick.
//
// A group is split into teams of equal size, and each team takes one piece of an output. A work-item
// holds a few of its elements in registers, and adds the piece's terms to them in order.

#include "elementwise/pieces.cl"

// Finds each element in dst, a and x. Those past `stop` repeat the first, to need no guard.
INLINE void locate(
    Offsets *at, __global const INDEX *nest, const INDEX start, const INDEX hop, const INDEX stop)
{
    INDEX counts[DEPTH];
    UNROLL for (int k = 0; k < DEPTH; k++) {
        counts[k] = start + k * hop < stop ? start + k * hop : start;
        at[k].dst = at[k].a = at[k].x = 0;
    }
    __global const Axis *axis = (__global const Axis *)(nest + 1);
    _Pragma("unroll 1") for (int rank = nest[0]; rank > 1; rank--, axis++)
        UNROLL for (int k = 0; k < DEPTH; k++)
            counts[k] = walk(axis, 1, counts[k], at + k);
    UNROLL for (int k = 0; k < DEPTH; k++)
        at[k] = moved(at[k], counts[k], strides_of(axis));
}

KERNEL teams(OPERANDS, TABLES)
{
    OPEN_OPERANDS;
    OPEN_TABLES;
    __global const Group *const mine = MY_RECORD(Group);
    const int shift = mine->team_shift, team = 1 << shift;
    const INDEX number = mine->first + (get_local_id(0) >> shift);
    if (number >= mine->end)
        return;
    const Piece piece = FIND_PIECE(mine, number);
    const long first = piece.first_term, end = INC ? piece.end_term : first + 1;
    const INDEX stop = piece.stop;
    __global DST *const output = dst + find_term(pieces, terms, first).dst;

    const int member = get_local_id(0) & (team - 1);
    for (INDEX start = piece.start + member; start < stop; start += DEPTH * team) {
        Offsets at[DEPTH];
        VALUE sums[DEPTH];
        for (long each = first; each < end; each++) {
            const Term starts = find_term(pieces, terms, each);
            locate(at, NEST_OF(starts.item), start, team, stop);
            A_VALUE a_values[DEPTH];
            X_VALUE x_values[DEPTH];
            UNROLL for (int k = 0; k < DEPTH; k++) {
                if (INC && each == first)
                    sums[k] = LOAD(DST, output, at[k].dst);
                const bool is_read = SOURCES > 0 && !(MASKED && starts.x + at[k].x > 0);
                a_values[k] = is_read ? LOAD(A, a + starts.a, at[k].a) : 0;
                x_values[k] = SOURCES > 1 ? LOAD(X, x + starts.x, at[k].x) : 0;
            }
            const VALUE scale = SCALE_OF(starts.item);
            UNROLL for (int k = 0; k < DEPTH; k++) {
                const VALUE value = term(scale, a_values[k], x_values[k]);
                sums[k] = INC ? plus(sums[k], value) : value;
            }
        }
        UNROLL for (int k = 0; k < DEPTH; k++)
            if (start + k * team < stop)
                STORE(DST, output, at[k].dst, sums[k]);
    }
}

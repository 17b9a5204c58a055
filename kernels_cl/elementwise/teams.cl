// Many arrays, or rows that indices pick, from the tables of dualk.ops.elementwise.planning.pieces.
//
// A group is split into teams of equal size, and each team takes one piece. A work-item holds a few
// elements of the output in registers, and adds the output's terms to them in order.

#include "elementwise/terms.cl"

// The elements past `stop` repeat the first, and so need no guard.
INLINE void locate(
    Offsets *at, __global const INDEX *nest, const INDEX start, const INDEX hop, const INDEX stop)
{
    INDEX counts[DEPTH];
    UNROLL for (int k = 0; k < DEPTH; k++) {
        counts[k] = start + k * hop < stop ? start + k * hop : start;
        at[k].dst = at[k].a = at[k].x = 0;
    }
    __global const INDEX *axis = nest + 1;
    _Pragma("unroll 1") for (int rank = nest[0]; rank > 1; rank--, axis += 4)
        UNROLL for (int k = 0; k < DEPTH; k++)
            counts[k] = walk(axis, 1, counts[k], at + k);
    UNROLL for (int k = 0; k < DEPTH; k++)
        at[k] = moved(at[k], counts[k], strides_of(axis));
}

KERNEL teams(OPERANDS, TABLES)
{
    OPEN_OPERANDS;
    OPEN_TABLES;
    __global const INDEX *const mine = groups + 3 * get_group_id(0);
    const int shift = mine[2], team = 1 << shift;
    const INDEX number = mine[0] + (get_local_id(0) >> shift);
    if (number >= mine[1])
        return;
    __global const INDEX *const piece = pieces + 4 * (long)number;
    const long first = piece[0], end = INC ? piece[1] : first + 1;
    const INDEX stop = piece[3];
    __global DST *const output = dst + terms[4 * first + 1];

    const int member = get_local_id(0) & (team - 1);
    for (INDEX start = piece[2] + member; start < stop; start += DEPTH * team) {
        Offsets at[DEPTH];
        VALUE sums[DEPTH];
        for (long each = first; each < end; each++) {
            const long item = terms[4 * each], a_start = terms[4 * each + 2];
            const long x_start = terms[4 * each + 3];
            locate(at, nests + item * nest_size, start, team, stop);
            A_VALUE a_values[DEPTH];
            X_VALUE x_values[DEPTH];
            UNROLL for (int k = 0; k < DEPTH; k++) {
                if (INC && each == first)
                    sums[k] = LOAD(DST, output, at[k].dst);
                const bool is_read = SOURCES > 0 && !(MASKED && x_start + at[k].x > 0);
                a_values[k] = is_read ? LOAD(A, a + a_start, at[k].a) : 0;
                x_values[k] = SOURCES > 1 ? LOAD(X, x + x_start, at[k].x) : 0;
            }
            const VALUE scale = SCALE_OF(item);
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

// The CPU kernel for many arrays, or for rows that indices pick. A work-item takes a chunk's worth
// of pieces, and applies their terms in order.

#include "elementwise/pieces.cl"
#include "elementwise/runs.cl"

INLINE Loops loops_of(const Offsets first, __global const INDEX *nest)
{
    const long rank = nest[0];
    __global const Axis *const line = (__global const Axis *)(nest + 1);
    __global const Axis *const rows = rank > 1 ? line + 1 : line;
    const Loops loops = {first, strides_of(line), strides_of(rows),
                         line->length, rank > 1 ? rows->length : 1, rank - 2, rows + 1};
    return loops;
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
                apply_term(context, loops_of(first, NEST_OF(starts.item)), piece.start, piece.stop);
        }
    }
}

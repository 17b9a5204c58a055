// The kernel for one array whose source is transposed, which goes tile by tile.
//
// A group reads a tile with its work-items along the source's innermost axis (down the rows), and
// writes it from local memory with them along that of dst (across the columns). The tile's sides
// are powers of two that suit the plane. A gap in every 32 or more values spreads the banks.

#include "elementwise/tiling.cl"

// How far a value is along a side of `1 << shift`, and across it; and its cell in local memory.
// Each is a sum of a part for the work-item and a part for the step, which all work-items share.
#define ALONG(number, shift) ((number) & ((1 << shift) - 1))
#define ACROSS(number, shift) ((number) >> shift)
#define SPREAD(number) ((number) + ((number) >> max(ROW_SHIFT, 5)))
#define TRANSPOSED(number) \
    SPREAD((ALONG(number, COLUMN_SHIFT) << ROW_SHIFT) + ACROSS(number, COLUMN_SHIFT))

KERNEL tiles(OPERANDS, NEST, TILING)
{
    OPEN_OPERANDS;
    OPEN_TILE;
    __local VALUE cells[THREADS * DEPTH + THREADS * DEPTH / 32];
    const int me = get_local_id(0);

    Tile mine = from_cell(tile, ACROSS(me, ROW_SHIFT), ALONG(me, ROW_SHIFT));
    A_VALUE a_values[DEPTH];
    X_VALUE x_values[DEPTH];
    UNROLL for (int k = 0; k < DEPTH; k++) {
        const int row = ALONG(k * THREADS, ROW_SHIFT), column = ACROSS(k * THREADS, ROW_SHIFT);
        const Offsets at = offsets_in(mine, column, row);
        const bool is_read = is_in(mine, column, row) && !(MASKED && at.x > 0);
        a_values[k] = is_read ? LOAD(A, a, at.a) : 0;
        x_values[k] = is_read && SOURCES > 1 && !LATE ? LOAD(X, x, at.x) : 1;
    }
    const VALUE scale = SCALE_OF(0);
    UNROLL for (int k = 0; k < DEPTH; k++)
        cells[SPREAD(me) + SPREAD(k * THREADS)] = term(scale, a_values[k], x_values[k]);
    barrier(CLK_LOCAL_MEM_FENCE);

    mine = from_cell(tile, ALONG(me, COLUMN_SHIFT), ACROSS(me, COLUMN_SHIFT));
    VALUE olds[DEPTH];
    UNROLL for (int k = 0; k < DEPTH; k++) {
        const int column = ALONG(k * THREADS, COLUMN_SHIFT);
        const int row = ACROSS(k * THREADS, COLUMN_SHIFT);
        const Offsets at = offsets_in(mine, column, row);
        x_values[k] = LATE && is_in(mine, column, row) ? LOAD(X, x, at.x) : 1;
        olds[k] = INC && is_in(mine, column, row) ? LOAD(DST, dst, at.dst) : 0;
    }
    UNROLL for (int k = 0; k < DEPTH; k++) {
        const int column = ALONG(k * THREADS, COLUMN_SHIFT);
        const int row = ACROSS(k * THREADS, COLUMN_SHIFT);
        const VALUE cell = cells[TRANSPOSED(me) + TRANSPOSED(k * THREADS)];
        const VALUE value = finished(cell, x_values[k], olds[k]);
        if (is_in(mine, column, row))
            STORE(DST, dst, offsets_in(mine, column, row).dst, value);
    }
}

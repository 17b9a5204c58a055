// The CPU kernel for one array whose source is transposed.
//
// A work-item reads a tile along the source's innermost axis into an array that stays in the
// nearest cache, and writes it along that of dst. Each cache line of both is used in full, at once.

#include "elementwise/tiling.cl"

KERNEL blocks(OPERANDS, NEST, TILING)
{
    OPEN_OPERANDS;
    OPEN_TILE;
    VALUE cells[DEPTH];
    const VALUE scale = SCALE_OF(0);
    for (int column = 0; column < tile.columns; column++)
        for (int row = 0; row < tile.rows; row++) {
            const Offsets at = offsets_in(tile, column, row);
            const X_VALUE x_value = SOURCES > 1 && !LATE ? LOAD(X, x, at.x) : 1;
            // Intel's vectoriser can crash on a cast of a load that is behind a condition.
            const VALUE value = term(scale, LOAD(A, a, at.a), x_value);
            cells[(column << ROW_SHIFT) + row] = MASKED && at.x > 0 ? 0 : value;
        }
    for (int row = 0; row < tile.rows; row++)
        for (int column = 0; column < tile.columns; column++) {
            const Offsets at = offsets_in(tile, column, row);
            const VALUE cell = cells[(column << ROW_SHIFT) + row];
            const X_VALUE x_value = LATE ? LOAD(X, x, at.x) : 1;
            STORE(DST, dst, at.dst, finished(cell, x_value, INC ? LOAD(DST, dst, at.dst) : 0));
        }
}

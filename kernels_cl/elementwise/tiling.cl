// What the transposing kernels share: which tile is a group's own, and what becomes of a value.

#include "elementwise/terms.cl"

// A plane's size, in elements and in tiles.
#define TILING const INDEX columns, const INDEX rows, const INDEX across, const INDEX down

typedef struct {
    Offsets corner, steps, pitches;
    int columns, rows;  // Fewer than its sides, at the edge of a plane.
} Tile;

#define OPEN_TILE                                                                         \
    OPEN(Axis, axes);                                                                     \
    const INDEX band = quotient(get_group_id(0), across), plane = quotient(band, down);   \
    const INDEX left = ((INDEX)get_group_id(0) - band * across) << COLUMN_SHIFT;          \
    const INDEX top = (band - plane * down) << ROW_SHIFT;                                 \
    Tile tile = {                                                                         \
        {dst_start, a_start, x_start}, {dst_step, a_step, x_step},                        \
        {dst_pitch, a_pitch, x_pitch},                                                    \
        min(columns - left, (INDEX)1 << COLUMN_SHIFT),                                    \
        min(rows - top, (INDEX)1 << ROW_SHIFT)};                                          \
    walk(axes, rank, plane, &tile.corner);                                                \
    tile.corner = offsets_in(tile, left, top)

INLINE Offsets offsets_in(const Tile tile, const INDEX column, const INDEX row)
{
    return moved(moved(tile.corner, column, tile.steps), row, tile.pitches);
}

INLINE bool is_in(const Tile tile, const int column, const int row)
{
    return column < tile.columns && row < tile.rows;
}

// What is left of a tile from one of its cells on.
INLINE Tile from_cell(Tile tile, const int column, const int row)
{
    tile.corner = offsets_in(tile, column, row);
    tile.columns -= column;
    tile.rows -= row;
    return tile;
}

// A value that has been transposed, with what was read in the order of dst.
INLINE VALUE finished(const VALUE transposed, const X_VALUE x, const VALUE old)
{
    const VALUE value = LATE ? transposed * (VALUE)x : transposed;
    return INC ? plus(old, value) : value;
}
